"""Numbers of things in messages."""


def counted(number: int, noun: str) -> str:
    """As in `1 line` and `2,000 lines`."""
    return f"{number:,} {noun}{'s' * (number != 1)}"
