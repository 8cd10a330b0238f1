"""Looking into checkpoints, and making new ones from old ones."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from onthefly.config.yaml_file import as_yaml
from onthefly.errors import DataError
from onthefly.model.checkpoint import Checkpoint
from onthefly.terminal import printable
from onthefly.tokens.scheme import SIDES, SideName
from onthefly.urls import with_hidden_urls
from onthefly.wording import counted

ENCODER = "encoder."
# Settings that change what weights mean without changing their shapes.
MEANINGS = ("heads", "max_relative_positions", "position_encoding_type", "pos_ffn_activation_fn", "norm_eps")


def describe(path: str, with_config: bool = False) -> str:
    """A summary for a terminal, on which none of the checkpoint's own text can have an effect."""
    checkpoint = Checkpoint.read(path)
    config, vocabs = checkpoint.config, checkpoint.vocabs
    layers = counted(config.decoder_layers, "layer")
    if config.has_target:
        layers = f"{config.encoder_layers} + {config.decoder_layers} layers"
    sizes = f"{len(vocabs.src):,} source and {len(vocabs.tgt):,} target tokens"
    rows = [
        ("checkpoint", path),
        ("updates", f"{checkpoint.step:,}"),
        ("model", f"{config.model_task}, {layers}, width {config.width}, {counted(config.heads, 'head')}"),
        ("parameters", f"{_parameters(checkpoint.weights):,}"),
        ("vocabulary", f"{len(vocabs.tgt):,} tokens" if vocabs.src is vocabs.tgt else sizes),
        ("reserved", " ".join(dict.fromkeys(vocabs.src.reserved + vocabs.tgt.reserved))),
        ("resumable", "yes" if checkpoint.optimizer and checkpoint.loader else "no, it has only the weights"),
        *(("file", f"{name} ({len(content):,} bytes)") for name, content in checkpoint.assets.files.items()),
    ]
    for name in config.data:
        names = [entry if isinstance(entry, str) else ", ".join(entry) for entry in config.transforms_of(name)]
        rows.append(("corpus", f"{name}: {', '.join(names) or 'no transforms'}"))
    lines = [f"{label + ':':<12}{value}" for label, value in rows]
    if with_config:
        lines += ["", *as_yaml(with_hidden_urls(config.to_dict())).split("\n")[:-1]]
    return "\n".join(map(printable, lines))


def average(paths: Sequence[str]) -> Checkpoint:
    """The mean of the weights, with the config of the checkpoint that has the most updates."""
    latest = _for_translation(Checkpoint.read(paths[0]))
    # Not swa_utils, whose running mean rounds at each checkpoint, and is longer and no faster in double precision.
    sums = {name: tensor.double() for name, tensor in latest.weights.items()}
    for path in paths[1:]:
        other = _for_translation(Checkpoint.read(path))
        _check_alike(latest, other, f"cannot average {paths[0]} and {path}", SIDES, prefix="")
        for name, tensor in other.weights.items():
            sums[name] = sums[name] + tensor
        latest = other if other.step >= latest.step else latest
    means = {name: (sums[name] / len(paths)).to(tensor.dtype) for name, tensor in latest.weights.items()}
    return replace(latest, weights=_tied(means))


def combine(encoder_path: str, decoder_path: str) -> Checkpoint:
    """The encoder and the source embeddings of one checkpoint, with everything else from the other."""
    donor, host = Checkpoint.read(encoder_path), _for_translation(Checkpoint.read(decoder_path))
    for path, checkpoint in ((encoder_path, donor), (decoder_path, host)):
        if not checkpoint.config.has_target:
            raise DataError(f"{path} is a language model. Only encoder-decoder models can be combined.")
    _check_alike(donor, host, f"cannot combine {encoder_path} and {decoder_path}", ("src",), prefix=ENCODER)
    encoder = {name: tensor for name, tensor in donor.weights.items() if name.startswith(ENCODER)}
    untied = {"share_embeddings": False} if host.config.share_embeddings else {}  # the two tables now differ
    return replace(host, weights=host.weights | encoder, settings=host.settings | untied)


def _for_translation(checkpoint: Checkpoint) -> Checkpoint:
    """The optimizer's moments and the trainer's records would not describe the new weights."""
    return replace(checkpoint, optimizer=None, loader=None, trainer=None)


def _check_alike(first: Checkpoint, second: Checkpoint, refusal: str, sides: Sequence[SideName], prefix: str) -> None:
    """Raise unless the vocabularies of `sides`, and the weights whose names begin with `prefix`, correspond."""
    for side in sides:
        ours, theirs = first.vocabs.of(side).tokens, second.vocabs.of(side).tokens
        if ours != theirs:
            sizes = f"{len(ours):,} and {len(theirs):,} tokens" if len(ours) != len(theirs) else "the same size"
            raise DataError(f"{refusal}: their {side} vocabularies differ ({sizes}). Train both with one vocabulary.")
    these, those = _architecture(first, prefix), _architecture(second, prefix)
    for key in these | those:
        if these.get(key) != those.get(key):
            found = f"{these.get(key, 'missing')} in one and {those.get(key, 'missing')} in the other"
            raise DataError(f"{refusal}: {key} is {found}. Train both with one architecture.")


def _architecture(checkpoint: Checkpoint, prefix: str) -> dict[str, Any]:
    config = checkpoint.config
    settings = {"hidden_size": config.width, "position_encoding": config.sinusoidal}
    keys = MEANINGS if prefix else (*MEANINGS, "share_embeddings", "share_decoder_embeddings")
    shapes = {name: list(tensor.shape) for name, tensor in checkpoint.weights.items() if name.startswith(prefix)}
    return settings | {key: getattr(config, key) for key in keys} | shapes


def _parameters(weights: dict[str, Tensor]) -> int:
    """A table that is tied to another counts once."""
    return sum({tensor.data_ptr(): tensor.numel() for tensor in weights.values()}.values())


def _tied(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """With equal tables stored once, as tied embeddings were."""
    table = weights["decoder.embeddings.weight"]
    return {name: table if tensor.equal(table) else tensor for name, tensor in weights.items()}
