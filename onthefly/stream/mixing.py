"""Ways to mix corpora. Each is a pure function from the corpora's progress to their shares."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

from onthefly.config.problems import suggest
from onthefly.config.stream import MixOptions
from onthefly.errors import ConfigError
from onthefly.user_code import import_object


@dataclass(frozen=True)
class Source:
    """A corpus that may be drawn from now."""

    name: str
    weight: float  # in this stage; positive
    size: int  # in `weight_unit`
    lines: int  # in one epoch
    position: int  # lines drawn so far


@dataclass(frozen=True)
class Mix:
    shares: Mapping[str, float]  # by name, in `weight_unit`; their sum does not matter
    lines: int | None = None  # after how many lines to ask again; otherwise only when the stage or the corpora change


Mixing = Callable[[Sequence[Source]], Mix | Mapping[str, float]]


def weighted(sources: Sequence[Source]) -> Mix:
    return Mix({source.name: source.weight for source in sources})


def temperature(sources: Sequence[Source], value: float) -> Mix:
    largest = max(source.size for source in sources)
    # The last digits of a power differ between machines, and must not reach the stream.
    return Mix({s.name: float(f"{s.weight * (s.size / largest) ** (1 / value):.9g}") for s in sources})


def sequential(sources: Sequence[Source]) -> Mix:
    """One epoch of each corpus in turn, in the order of their names."""
    source = min(sources, key=lambda source: source.position // source.lines)
    return Mix({source.name: 1}, source.lines - source.position % source.lines)


def mixing_of(options: MixOptions) -> Mixing:
    known: dict[str, Mixing] = {
        "weighted": weighted,
        "temperature": partial(temperature, value=options.mixing_temperature),
        "sequential": sequential,
    }
    if options.mixing not in known and ":" not in options.mixing:
        choices = f"Use {', '.join(known)} or file.py:function."
        raise ConfigError(f'mixing: there is no "{options.mixing}".{suggest(options.mixing, known)} {choices}')
    return known.get(options.mixing) or import_object(options.mixing)


def ask(mixing: Mixing, sources: Sequence[Source]) -> tuple[dict[str, Fraction], int | None]:
    """The mixing's positive shares, exactly as they are written in decimal, and its number of lines."""
    try:
        answer = mixing(sources)
        mix = answer if isinstance(answer, Mix) else Mix(answer)
        shares = {name: Fraction(str(share)) for name, share in sorted(mix.shares.items()) if share}
        lines = None if mix.lines is None else int(mix.lines)
    except Exception as error:
        raise ConfigError(f"mixing: the function failed: {type(error).__name__}: {error}") from error
    names = [source.name for source in sources]
    if not shares or min(shares.values()) < 0 or shares.keys() - names or (lines is not None and lines < 1):
        raise ConfigError(f"mixing: the function must give positive shares to some of {names}, not {answer}.")
    return shares, lines
