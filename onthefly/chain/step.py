"""A transform as a config lists it: plain values, which pass between processes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from onthefly.chain import registry
from onthefly.chain.transform import Joiner, Transform
from onthefly.errors import ConfigError
from onthefly.tokens.scheme import UNSEGMENTED, Pair, Scheme


@dataclass(frozen=True)
class Step:
    name: str
    occurrence: int  # how many steps of this name come before it
    values: dict[str, Any]  # the options that were set

    def __reduce__(self) -> tuple[Any, ...]:
        return Step, (self.name, self.occurrence, self.values)

    @cached_property
    def kind(self) -> type[Transform]:
        """Found once in each process, so that a running job does not depend on the user's file staying as it was."""
        return registry.find(self.name)

    @property
    def is_users(self) -> bool:
        return self.name not in registry.built_in()

    @property
    def definition(self) -> Callable[..., Any]:
        """The class, or the function that it was made from."""
        return getattr(self.kind, "function", self.kind)

    @cached_property
    def key(self) -> str:
        """The same for equal steps."""
        return repr((self.name, self.occurrence, self.values))

    @cached_property
    def options(self) -> Any:
        return self.kind.Options(**self.values)

    @property
    def label(self) -> str:
        """Its name in statistics and in its random keys."""
        return short(self.name) + (f"#{self.occurrence + 1}" if self.occurrence else "")


def short(name: str) -> str:
    """A function's name without its file, which may move without changing the noise."""
    return name.rpartition(":")[2]


def distinct(stages: Iterable[list[Step]]) -> list[list[Step]]:
    """A corpus's chains without the repeats: stages in which no option differs have the very same list."""
    return list({id(steps): steps for steps in stages}.values())


def schemes_along(steps: Sequence[Step]) -> list[Pair[Scheme]]:
    """What the sides hold before each step, and after the last."""
    schemes = [UNSEGMENTED]
    for step in steps:
        schemes.append(step.kind.schemes(step.options, schemes[-1]))
    return schemes


def keeper(steps: Sequence[Step]) -> Step | None:
    """The tokenizer, if it keeps white space."""
    return next((step for step in steps if step.kind.keeps_whitespace(step.options)), None)


def template_of(steps: Sequence[Step]) -> Step | None:
    return next((step for step in steps if step.kind.fills_template), None)


def frame_of(steps: Sequence[Step], start_token: str) -> tuple[int, int]:
    """How many tokens a batch adds before and after the target. A conversation's template has written its own."""
    return (0, 0) if any(step.kind.reads == "messages" for step in steps) else (int(bool(start_token)), 1)


def check_chain(stages: Sequence[list[Step]], aligned: bool) -> None:
    """Refuse a corpus's chain, given for each stage, if it cannot work whatever the files hold."""
    for steps in distinct(stages):
        schemes, template = schemes_along(steps), template_of(steps)
        if aligned and keeper(steps):
            raise ConfigError(
                "alignments link words, so they need whitespace: collapse. Set that, or remove path_align."
            )
        for number, step in enumerate(steps):
            if step.kind.fills_template and (step is not template or schemes[number] != UNSEGMENTED):
                raise ConfigError(f"{step.name} writes the text of a row, so it comes once, and before the tokenizer.")
            if step.kind.reads == "messages" and issubclass(steps[0].kind, Joiner):
                raise ConfigError(f"{steps[0].name} cannot join conversations. Remove it; pack puts several in a row.")
            if issubclass(step.kind, Joiner) and number:
                raise ConfigError(f"{step.name} joins lines, so it must come first, and only one transform may do so.")
            if issubclass(step.kind, Joiner) and step not in stages[0]:
                raise ConfigError(f"{step.name} makes fixed groups, so its options cannot differ by stage.")
            if aligned and not step.kind.keeps_alignment:
                raise ConfigError(f"{step.name} cannot keep alignments right. Remove it, or remove path_align.")
