"""Warning of the pieces that a subword model makes but a checkpoint's vocabulary lacks."""

import logging
from collections.abc import Iterator

from onthefly.chain.chain import Chain
from onthefly.chain.step import Step
from onthefly.chain.transform import Context
from onthefly.config.chains import listed, steps_of
from onthefly.config.schema import Config
from onthefly.errors import OnTheFlyError
from onthefly.model.checkpoint import Checkpoint
from onthefly.subwords.tokenizer import Tokenizer
from onthefly.tokens.scheme import SIDES, UNSEGMENTED, Pair
from onthefly.tokens.symbols import Symbols

log = logging.getLogger(__name__)


def warn_of_lacking_pieces(checkpoint: Checkpoint) -> None:
    """onthefly splits such pieces further, but the subword model alone does not."""
    try:
        chains = {repr(steps): (name, steps) for name, steps in _tokenizers(checkpoint.config)}.values()
        lacking = sorted({piece for name, steps in chains for piece in _lacking(checkpoint, name, steps)})
    except OnTheFlyError as error:
        log.warning("Cannot check whether the vocabulary has every piece of the subword model: %s", error)
        return
    if lacking:
        log.warning(
            "The vocabulary lacks %s pieces of the subword model, such as %s. onthefly splits them further, but "
            "CTranslate2 reads them as <unk>. Keep your tokenizer within the exported vocabulary, or train with "
            "one that has every piece and src_vocab_size: 0.",
            f"{len(lacking):,}",
            ", ".join(map(repr, lacking[:: -(-len(lacking) // 3)])),
        )
    if any(step.values.get(f"{side}_vocab_threshold") for _, steps in chains for step in steps for side in SIDES):
        log.warning("Training split the pieces below vocab_threshold. Give your tokenizer the same subword_vocab.")


def _tokenizers(config: Config) -> Iterator[tuple[str, list[Step]]]:
    """Each training corpus's tokenizer, with the steps that swap its sides. No code of the user's is imported."""
    for name in config.names("train"):
        built_in = [{kind: inline} for kind, inline, _ in listed(config, name) if ":" not in kind]
        entry = config.data[name].model_copy(update={"transforms": built_in})
        steps = steps_of(config.model_copy(update={"data": {name: entry}}), name, config.stages - 1)
        yield name, [step for step in steps if issubclass(step.kind, Tokenizer) or step.kind.swaps_sides]


def _lacking(checkpoint: Checkpoint, name: str, steps: list[Step]) -> set[str]:
    """Of the pieces that the source's characters allow. A character that was never seen is unknown here too."""
    vocabs, has_target = checkpoint.vocabs, checkpoint.config.has_target
    context = Context("count", Symbols(vocabs.src.reserved), checkpoint.assets, UNSEGMENTED, None, has_target)
    chain = Chain(name, steps, context)
    pieces = chain.inventory(Pair(*(set("".join(vocabulary.ordinary())) for vocabulary in vocabs))).src
    return {piece for piece in pieces - vocabs.src.ids.keys() if not chain.schemes.src.is_character(piece)}
