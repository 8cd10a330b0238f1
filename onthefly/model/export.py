"""Writing a checkpoint as a CTranslate2 model."""

import json
import re
import tempfile
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from torch import Tensor, nn

from onthefly.config.schema import Config
from onthefly.config.training import ALIBI, ROTARY
from onthefly.errors import ConfigError, DataError, import_extra
from onthefly.files import expand, naming_write_errors
from onthefly.model.checkpoint import Checkpoint
from onthefly.model.lacking_pieces import warn_of_lacking_pieces
from onthefly.model.layers import Layer, activation_of
from onthefly.model.positions import sinusoids
from onthefly.model.transformer import Stack
from onthefly.tokens.vocabulary import unspeakable

MANIFEST, MANIFEST_VERSION = "onthefly.json", 1
WEIGHTS = "model.bin"
VOCABULARIES = ("vocabulary.json", "shared_vocabulary.json", "source_vocabulary.json", "target_vocabulary.json")
ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "gelu-tanh": "GELUTanh", "silu": "SWISH"}
POSITIONS = 4096  # the length of the table of sinusoids, and so of the longest sequence
NEVER = -1e4  # a logit that rules a token out, and that fp16 can hold


def export(path: str, output: str, quantization: str | None = None, overwrite: bool = False) -> None:
    """Write the folder `output`. It has its weights only once it is whole."""
    folder = expand(output)
    with naming_write_errors(output):
        if folder.exists() and any(folder.iterdir()) and not overwrite:
            raise ConfigError(f"{output} is not empty. Choose another folder, or use -overwrite.")
        checkpoint = Checkpoint.read(path)
        spec = _model_spec(checkpoint)
        warn_of_lacking_pieces(checkpoint)
        spec.validate()
        spec.optimize(quantization)
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as partial:
            spec.save(partial)
            _write_text_processing(checkpoint, Path(partial))
            for name in (WEIGHTS, *VOCABULARIES):  # CTranslate2 would prefer an old vocabulary with another name
                (folder / name).unlink(missing_ok=True)
            for file in sorted(Path(partial).iterdir(), key=lambda file: file.name == WEIGHTS):
                file.replace(folder / file.name)


def _write_text_processing(checkpoint: Checkpoint, folder: Path) -> None:
    """The subword models and other files that transforms read, and a manifest of how they were used."""
    taken, files = {MANIFEST, WEIGHTS, "config.json", "vmap.txt", *VOCABULARIES}, {}
    for stored, content in checkpoint.assets.files.items():
        name = re.sub(r"[^\w.-]", "_", PurePosixPath(stored).name, flags=re.ASCII)[-100:].lstrip(".") or "file"
        while name.lower() in taken:
            name = f"_{name}"
        taken.add(name.lower())
        files[stored] = name
        (folder / name).write_bytes(content)
    config = checkpoint.config
    corpora = {
        name: {"transforms": config.transforms_of(name)} | (corpus.model_extra or {})
        for name, corpus in config.data.items()
    }
    manifest = {"version": MANIFEST_VERSION, "files": files, "options": config.model_extra, "data": corpora}
    manifest |= {"start_token": _start_token(checkpoint), "src_seq_length_trunc": config.src_seq_length_trunc}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")


def _start_token(checkpoint: Checkpoint) -> str | None:
    """The token before each target in training. A conversation's template writes its own."""
    config, tgt = checkpoint.config, checkpoint.vocabs.tgt
    chats = all(config.data[name].messages_field for name in config.names("train"))
    return None if chats else next((tgt.tokens[number] for number in tgt.start(config.decoder_start_token)), None)


def _refuse_inexpressible(config: Config) -> None:
    relative = config.max_relative_positions
    refusals = {
        "position_encoding together with max_relative_positions": relative and config.sinusoidal,
        "ALiBi (max_relative_positions: -2) in an encoder": relative == ALIBI and config.has_target,
        f"ALiBi with heads: {config.heads}, which is no power of two": relative == ALIBI
        and config.heads.bit_count() > 1,
        "enc_layers: 0": config.has_target and not config.encoder_layers,
    }
    for feature, used in refusals.items():
        if used:
            raise DataError(f"CTranslate2 cannot express {feature}. Use `onthefly translate` for this model.")


def _model_spec(checkpoint: Checkpoint) -> Any:
    config, (src, tgt) = checkpoint.config, checkpoint.vocabs
    _refuse_inexpressible(config)
    specs = import_extra("ctranslate2.specs", "export", "Exporting")
    model = checkpoint.model().requires_grad_(False)
    function, gated = activation_of(config)
    common = {
        "num_heads": config.heads,
        "activation": specs.Activation[ACTIVATIONS[function]],
        "ffn_glu": gated,
        "rms_norm": config.layer_norm == "rms",
        "relative_position": config.max_relative_positions > 0,
    } | ({"rotary_dim": 0} if config.max_relative_positions == ROTARY else {})
    alibi = config.max_relative_positions == ALIBI
    decoder = specs.TransformerDecoderSpec(
        config.decoder_layers, with_encoder_attention=config.has_target, alibi=alibi, **common
    )
    _copy_stack(model.decoder, decoder, decoder.embeddings, config)
    decoder.projection.weight = model.generator.weight.data
    decoder.projection.bias = model.generator.bias.index_fill(
        0, torch.tensor(unspeakable(tgt), dtype=torch.long), NEVER
    )
    if model.encoder is None:
        spec = specs.TransformerDecoderModelSpec(decoder)
        spec.register_vocabulary(tgt.tokens)
    else:
        encoder = specs.TransformerEncoderSpec(config.encoder_layers, **common)
        _copy_stack(model.encoder, encoder, encoder.embeddings[0], config)
        spec = specs.TransformerSpec(encoder, decoder)
        spec.register_source_vocabulary(src.tokens)
        spec.register_target_vocabulary(tgt.tokens)
        spec.config.decoder_start_token = _start_token(checkpoint)
    spec.config.unk_token, spec.config.bos_token = tgt.tokens[tgt.unk], tgt.tokens[tgt.bos]
    spec.config.eos_token, spec.config.layer_norm_epsilon = tgt.tokens[tgt.eos], config.norm_eps
    return spec


def _copy_stack(stack: Stack, spec: Any, embeddings: Any, config: Config) -> None:
    embeddings.weight = stack.embeddings.weight.data
    if not config.max_relative_positions:  # given no table, CTranslate2 would add sinusoids of its own
        table = sinusoids(torch.arange(POSITIONS), stack.width, stack.sinusoid_kind)
        spec.position_encodings.encodings = table if stack.sinusoidal else torch.zeros_like(table)
    for layer, layer_spec in zip(stack.layers, spec.layer, strict=True):
        assert isinstance(layer, Layer)
        _copy_layer(layer, layer_spec)
    _copy_norm(stack.norm, spec.layer_norm)


def _copy_layer(layer: Layer, spec: Any) -> None:
    attention, feed_forward = layer.self_attention, layer.feed_forward
    _copy_norm(layer.self_norm, spec.self_attention.layer_norm)
    _copy_linears([attention.query_key_value, attention.output], spec.self_attention.linear)
    if attention.relative is not None:
        table: Tensor = attention.relative.weight.data
        spec.self_attention.relative_position_keys = spec.self_attention.relative_position_values = table
    if hasattr(layer, "cross_attention"):
        cross = layer.cross_attention
        _copy_norm(layer.cross_norm, spec.attention.layer_norm)
        _copy_linears([cross.query, cross.key_value, cross.output], spec.attention.linear)
    _copy_norm(layer.feed_forward_norm, spec.ffn.layer_norm)
    _copy_linears([feed_forward.expand, feed_forward.contract], [spec.ffn.linear_0, spec.ffn.linear_1])
    if feed_forward.linear is not None:
        _copy_linears([feed_forward.linear], [spec.ffn.linear_0_noact])


def _copy_linears(linears: list[nn.Linear], specs: list[Any]) -> None:
    for linear, spec in zip(linears, specs, strict=True):
        spec.weight = linear.weight.data
        if linear.bias is not None:
            spec.bias = linear.bias.data


def _copy_norm(norm: nn.Module, spec: Any) -> None:
    spec.gamma = norm.weight.data
    if isinstance(norm, nn.LayerNorm):
        spec.beta = norm.bias.data
