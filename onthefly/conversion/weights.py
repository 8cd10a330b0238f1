"""Rewriting another tool's weights so that our Transformer computes the same function."""

import logging
import re
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from onthefly.config.schema import Config
from onthefly.config.training import ALIBI, ROTARY
from onthefly.conversion.foreign import ForeignModel, Inexpressible, alias_of
from onthefly.errors import DataError
from onthefly.model.checkpoint import build_model
from onthefly.model.export import NEVER
from onthefly.tokens.scheme import Pair
from onthefly.tokens.vocabulary import Vocabulary

log = logging.getLogger(__name__)
Weights = dict[str, Tensor]
SOURCE, TARGET, OUTPUT = "encoder.embeddings.weight", "decoder.embeddings.weight", "generator.weight"
# What eole has kept of OpenNMT-py's names.
ATTENTION_NAMES = (
    (r"\.self_attn\.", ".self_attention."),
    (r"\.context_attn\.", ".cross_attention."),
    (r"\.linear_query\.", ".query."),
    (r"\.linear_keys\.", ".key."),
    (r"\.linear_values\.", ".value."),
    (r"\.final_linear\.", ".output."),
    (r"\.relative_positions_embeddings\.", ".relative."),
    (r"^(encoder|decoder)\.layer_norm\.", r"\1.norm."),
)


def with_our_names(weights: Mapping[str, Tensor], names: Iterable[tuple[str, str]]) -> Weights:
    """Apply each substitution in turn. A tensor whose name becomes empty is left out."""
    found = {}
    for name, tensor in weights.items():
        for pattern, replacement in names:
            name = re.sub(pattern, replacement, name)
        if not tensor.is_floating_point():
            raise Inexpressible(f"quantised layers ({name} is {tensor.dtype})")
        found[name] = tensor.detach().float()
    found.pop("", None)
    return found


def biases_of(weights: Weights) -> dict[str, bool]:
    """The keys for biases. Which projections have one has changed between the tools' releases."""
    parts = {"add_qkvbias": "_attention.", "add_ffnbias": ".feed_forward."}
    return {key: any(part in name and name.endswith(".bias") for name in weights) for key, part in parts.items()}


def rewritten(model: ForeignModel, config: Config, vocabs: Pair[Vocabulary]) -> Weights:
    if config.max_relative_positions == ALIBI and config.heads.bit_count() > 1:
        raise Inexpressible(f"the slopes of ALiBi for {config.heads} heads, which is no power of two")
    weights = dict(model.weights)
    _rewrite_tables(weights, model, config, vocabs)
    if any(name.endswith(".key.weight") and len(tensor) < config.width for name, tensor in weights.items()):
        log.info("Heads that shared their keys and values each get a copy.")
    for prefix in [name.removesuffix("query.weight") for name in weights if name.endswith(".query.weight")]:
        _rewrite_attention(weights, prefix, config, model.rotates_halves)
    for stack, layers in {
        "decoder": config.decoder_layers,
        "encoder": config.encoder_layers * config.has_target,
    }.items():
        if layers:  # before so many are built
            _needed(weights, f"{stack}.layers.{layers - 1}.self_norm.weight")
    with torch.device("meta"):
        wanted = build_model(config, vocabs).state_dict()
    for name, tensor in wanted.items():
        if name.endswith("attention.output.bias"):
            weights.setdefault(name, torch.zeros(tensor.shape))
    _check_shapes(weights, wanted)
    return weights


def _rewrite_tables(weights: Weights, model: ForeignModel, config: Config, vocabs: Pair[Vocabulary]) -> None:
    """Our embeddings are always scaled. Where they are also the output projection, the last norm makes up for that."""
    shared = config.has_target and config.share_embeddings
    if shared:  # eole stores a table only once
        weights.setdefault(TARGET, _needed(weights, SOURCE))
    scale = 1 if model.scales_embeddings else config.width**0.5
    sizes = Pair(*map(len, model.tokens))
    weights[TARGET] = _grown(_needed(weights, TARGET), sizes.tgt, vocabs.tgt) / scale
    if config.has_target:
        weights[SOURCE] = weights[TARGET] if shared else _grown(_needed(weights, SOURCE), sizes.src, vocabs.src) / scale
    if config.share_decoder_embeddings:
        weights[OUTPUT] = weights[TARGET]
        weights |= {name: weights[name] * scale for name in weights if name.startswith("decoder.norm.")}
    else:
        weights[OUTPUT] = _grown(_needed(weights, OUTPUT), sizes.tgt, vocabs.tgt)
    never = torch.full([len(vocabs.tgt) - sizes.tgt], NEVER)
    weights["generator.bias"] = torch.cat([weights.get("generator.bias", torch.zeros(sizes.tgt)), never])


def _grown(table: Tensor, size: int, vocabulary: Vocabulary) -> Tensor:
    """With rows for the tokens that were added. The other tool read those as their piece, as unknown, or as id 0."""
    if len(table) != size:
        raise DataError(f"a vocabulary has {size:,} tokens, but its table has {len(table):,} rows. Copy both again.")
    pieces = {alias_of(token): number for number, token in enumerate(vocabulary.tokens[:size])}
    unknown = vocabulary.unk if vocabulary.unk < size else 0
    return torch.cat([table, table[[pieces.get(token, unknown) for token in vocabulary.tokens[size:]]]])


def _rewrite_attention(weights: Weights, prefix: str, config: Config, rotates_halves: bool) -> None:
    """Join the projections that we compute together."""
    crosses, head = "cross_attention" in prefix, config.width // config.heads
    turns = rotates_halves and config.max_relative_positions == ROTARY and not crosses
    for kind in ("weight", "bias")[: 1 + config.add_qkvbias]:
        parts = []
        for part in ("query", "key", "value"):
            name = f"{prefix}{part}.{kind}"
            if kind == "bias":
                weights.setdefault(name, torch.zeros(config.width))
            heads = _needed(weights, name).unflatten(0, (-1, head))
            del weights[name]
            if turns and part != "value":  # the same order for queries and keys leaves their products as they are
                heads = heads.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)
            parts.append(heads.repeat_interleave(config.heads // len(heads), dim=0).flatten(0, 1))
        if crosses:
            weights |= {f"{prefix}query.{kind}": parts[0], f"{prefix}key_value.{kind}": torch.cat(parts[1:])}
        else:
            weights[f"{prefix}query_key_value.{kind}"] = torch.cat(parts)


def _needed(weights: Weights, name: str) -> Tensor:
    if name not in weights:
        raise DataError(f"it lacks the weights for {name}, as when those were frozen. Add them from its base model.")
    return weights[name]


def _check_shapes(weights: Weights, wanted: Weights) -> None:
    if others := sorted(weights.keys() - wanted.keys()):
        raise Inexpressible(f"a part with the weights {others[0]}")
    for name, tensor in wanted.items():
        if _needed(weights, name).shape != tensor.shape:
            raise Inexpressible(
                f"{name} of shape {list(weights[name].shape)}, where its keys give {list(tensor.shape)}"
            )
