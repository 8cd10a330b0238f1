"""Options of a tokenizer that are set, but do nothing without a second one."""

import logging
from collections.abc import Iterator

from onthefly.chain.step import Step
from onthefly.config.chains import StepFinder
from onthefly.config.schema import Config
from onthefly.tokens.scheme import SPACER, SideName, sides_of

log = logging.getLogger(__name__)


def warn_of_idle_options(config: Config) -> None:
    # Many corpora differ only in their files, and looking up each one's options would slow the start.
    entries = ((name, config.data[name]) for name in config.names("train"))
    distinct = {repr((entry.transforms, _tokenizer_keys(entry.model_extra))): name for name, entry in entries}
    finder = StepFinder(config)
    steps = [step for name in distinct.values() for step in finder.in_stage(name, 0)[0] if not step.is_users]
    found = (message for step in steps for side in sides_of(config.has_target) for message in _idle(step, side))
    for message in dict.fromkeys(found):
        log.warning("%s", message)


def _tokenizer_keys(options: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in options.items() if "_subword_" in key or key.endswith("_vocab_threshold")}


def _idle(step: Step, side: SideName) -> Iterator[str]:
    own = {key.removeprefix(f"{side}_"): value for key, value in step.options if key.startswith(f"{side}_")}
    is_sentencepiece = own.get("subword_type") == "sentencepiece" or getattr(step.kind, "scheme", None) == SPACER
    if is_sentencepiece and own.get("subword_alpha") and own.get("subword_nbest") in (0, 1):
        yield f"{side}_subword_alpha has no effect on {step.name} until {side}_subword_nbest is -1 or above 1."
    if own.get("vocab_threshold") and not own.get("subword_vocab"):
        yield f"{side}_vocab_threshold has no effect without {side}_subword_vocab."
    if own.get("subword_vocab") and own.get("vocab_threshold") == 0:
        yield f"{side}_subword_vocab has no effect until {side}_vocab_threshold is 1 or more."
