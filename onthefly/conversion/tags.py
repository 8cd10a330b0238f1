"""Tags as the other tools gave them to the model, which is not always as their configs spell them."""

import logging
from typing import Any

from onthefly.chain.assets import Assets
from onthefly.config.load import load_config
from onthefly.conversion.text import TAGS, TOKENIZERS
from onthefly.tokens.scheme import SIDES, Pair, SideName
from onthefly.tokens.vocabulary import Vocabulary
from onthefly.translation.codec import Codec
from onthefly.translation.pairs import PairCodec

log = logging.getLogger(__name__)
EMPTY = "｟empty｠"
"""Our name for the token without characters, which OpenNMT-py 3.5 adds for a tag that is left empty."""


def without_empty_token(tokens: list[str]) -> list[str]:
    return [token or EMPTY for token in tokens]


def as_trained(name: str, settings: dict[str, Any], vocabs: Pair[Vocabulary], assets: Assets) -> dict[str, Any]:
    """A corpus's entry with its tags after its tokenizer, which has split those that came before it."""
    entry = settings["data"][name]
    steps = [next(iter(step.items())) for step in entry["transforms"]]
    at = next((number for number, (kind, _) in enumerate(steps) if kind in TOKENIZERS), -1)
    others, tags = [], []
    for number, (kind, options) in enumerate(steps):
        if kind not in TAGS:
            others.append({kind: options})
            continue
        spelled = {}
        for side in SIDES[: 1 + ("path_tgt" in entry)]:
            tag = options.get(f"{side}_{kind}", "")
            if number < at and tag:
                bare = settings | {"data": {name: entry | {"transforms": [entry["transforms"][at]]}}}
                tag = _in_pieces(tag, side, PairCodec(Codec(load_config(bare), vocabs, assets)), vocabs.of(side))
            elif number > at and not tag and EMPTY in vocabs.of(side).ids:
                tag = EMPTY
            if tag != options.get(f"{side}_{kind}", ""):
                log.warning(
                    'corpus "%s": the model was given %s_%s: "%s" after the tokenizer. Use that to fine-tune it.',
                    *(name, side, kind, tag),
                )
            spelled[f"{side}_{kind}"] = tag
        tags.append({kind: spelled})
    return entry | {"transforms": others + tags}


def _in_pieces(tag: str, side: SideName, codec: PairCodec, vocabulary: Vocabulary) -> str:
    """The tokenizers of OpenNMT-py leave the end token whole."""
    pieces, end = list[str](), vocabulary.tokens[vocabulary.eos]
    for part in tag.split(end):
        for pair in codec.encode([part], [part]):
            ids = pair.src if side == "src" and pair.src else pair.tgt[len(codec.start) : -1]
            pieces += [vocabulary.tokens[number] for number in ids]
        pieces.append(end)
    return " ".join(pieces[:-1])
