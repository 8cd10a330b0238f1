"""Whether a corpus, its chain and the batches suit each other."""

import logging

from onthefly.chain.step import Step, frame_of, schemes_along, template_of
from onthefly.config.schema import Config
from onthefly.errors import ConfigError
from onthefly.tokens.scheme import WORDS

log = logging.getLogger(__name__)


def check_corpus(config: Config, name: str, stages: list[list[Step]]) -> None:
    """Refuse what cannot work, and warn of what would be lost."""
    if fault := _fault(config, name, stages[0]):
        raise ConfigError(f'corpus "{name}": {fault}')
    entry = config.data[name]
    has_two_sides = entry.parallel and (entry.path_tgt is None or entry.path_tgt != entry.path_src)
    if has_two_sides and not config.has_target and not template_of(stages[0]):
        log.warning(
            'corpus "%s": model_task: lm reads only the source side. To learn the target after it, put the transform '
            "prompt before the tokenizer.",
            name,
        )
    if config.split_of(name) == "train":
        found = [_pieces_as_words(stages[0]), *(_windows_too_long(config, steps) for steps in stages)]
        for advice in dict.fromkeys(filter(None, found)):
            log.warning('corpus "%s": %s', name, advice)


def _fault(config: Config, name: str, steps: list[Step]) -> str | None:
    entry, template = config.data[name], template_of(steps)
    reads = template.kind.reads if template else "lines"
    if entry.messages_field and reads != "messages":
        return "messages_field needs a template to make text of it. Set transforms: [chat, huggingface]."
    if template is None:
        return None
    if config.has_target:
        return f"{template.name} makes the rows of a language model. Set model_task: lm."
    if reads == "pairs" and not entry.parallel:
        return f"{template.name} needs a source and a target. Give it both, or transforms of its own."
    if reads == "messages" and not entry.messages_field:
        return f"{template.name} needs conversations. Set messages_field, or give it transforms of its own."
    for step in steps[: steps.index(template)] if reads == "messages" else ():
        is_filter = step.kind.when == "corpus" and not step.kind.cuts_to(step.options)
        if not (is_filter or step.is_users):
            return f"{step.name} would change the JSON of the conversations. Put it after {template.name}."
    return None


def _pieces_as_words(steps: list[Step]) -> str | None:
    """Noise takes the marks off the pieces that it draws for words, which it cannot where it does not know them."""
    *before, last = (schemes.src for schemes in schemes_along(steps))
    if last == WORDS or last.starts or last.continues:
        return None
    for step, scheme in zip(steps, before, strict=True):
        if step.kind.needs_vocabulary and scheme == WORDS and not step.is_users:
            return f"{step.name} draws pieces such as Ġthe, and writes them as words. Put it after the tokenizer."
    return None


def _windows_too_long(config: Config, steps: list[Step]) -> str | None:
    limits = {"pack": config.pack, "batch_size": config.batch_size * (config.batch_type == "tokens")}
    key = "pack" if config.pack else "batch_size"
    if not limits[key] or config.pack_mode != "whole":
        return None
    for number, step in enumerate(steps):
        if size := step.kind.cuts_to(step.options):
            tags = sum(
                len([*later.kind.reserves(later.options)]) for later in steps[number:] if later.kind.when != "train"
            )
            fitting = limits[key] - sum(frame_of(steps, config.decoder_start_token)) - tags
            if min(size, config.src_seq_length_trunc or size) > fitting:
                return (
                    f"with the tokens that are added to it, a {step.name} of {size} is longer than {key}, "
                    f"{limits[key]}, so every full one is dropped. Set its size to {fitting}."
                )
    return None
