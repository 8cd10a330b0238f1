"""Tags as the other tools gave them to the model, which is not always as their configs spell them."""

import logging
from typing import Any

from onthefly.chain.assets import Assets
from onthefly.config.load import load_config
from onthefly.conversion.foreign import EMPTY, Inexpressible, alias_of
from onthefly.conversion.text import TAGS, TOKENIZERS
from onthefly.tokens.scheme import SIDES, Pair, SideName
from onthefly.tokens.vocabulary import Vocabulary
from onthefly.translation.codec import Codec
from onthefly.translation.pairs import PairCodec

log = logging.getLogger(__name__)


def as_trained(name: str, settings: dict[str, Any], vocabs: Pair[Vocabulary], assets: Assets) -> dict[str, Any]:
    """A corpus's entry with its tags after its tokenizer, which has split those that came before it."""
    entry = settings["data"][name]
    steps = [next(iter(step.items())) for step in entry["transforms"]]
    at = next((number for number, (kind, _) in enumerate(steps) if kind in TOKENIZERS), -1)
    tags = []
    for number, (kind, options) in enumerate(steps):
        if kind not in TAGS:
            continue
        spelled = {key: tag for key, tag in options.items() if number > at or tag != EMPTY}
        for side in SIDES:
            key = f"{side}_{kind}"
            if number < at and key in spelled:
                bare = settings | {"data": {name: entry | {"transforms": [entry["transforms"][at]]}}}
                codec = PairCodec(Codec(load_config(bare), vocabs, assets))
                spelled[key] = _in_pieces(spelled[key], side, codec, vocabs.of(side))
            if key in spelled and (spelled[key] != options[key] or options[key] == EMPTY):
                _tell(name, key, spelled[key], vocabs.of(side))
        tags.append({kind: spelled})
    return entry | {"transforms": [{kind: options} for kind, options in steps if kind not in TAGS] + tags}


def _in_pieces(tag: str, side: SideName, codec: PairCodec, vocabulary: Vocabulary) -> str:
    """The tokenizers of OpenNMT-py leave the end token whole."""
    pieces, end = list[str](), vocabulary.tokens[vocabulary.eos]
    for part in tag.split(end):
        for pair in codec.encode([part], [part]):
            ids = pair.src if side == "src" and pair.src else pair.tgt[len(codec.start) : -1]
            pieces += [vocabulary.tokens[number] for number in ids]
        pieces.append(end)
    return " ".join(piece if piece in (end, *tag.split()) else alias_of(piece) for piece in pieces[:-1])


def _tell(corpus: str, key: str, tag: str, vocabulary: Vocabulary) -> None:
    if key == "tgt_suffix" and any(token not in vocabulary.ids for token in tag.split()):
        raise Inexpressible("a tgt_suffix that is no token of its own (leave out suffix with -transforms)")
    log.warning('corpus "%s": the model was given %s: "%s" after the tokenizer. Fine-tune it so.', corpus, key, tag)
