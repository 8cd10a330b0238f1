"""Reading a model folder of eole. Its config holds only the keys that were set."""

import json
import logging
from pathlib import Path, PureWindowsPath
from typing import Any

from torch import Tensor

from onthefly.config.foreign.eole_keys import SINUSOIDS
from onthefly.config.foreign.opennmt import LACKING, OFF
from onthefly.config.training import ALIBI, ROTARY
from onthefly.conversion.foreign import OWN_FOLDER, ForeignModel, Inexpressible, read_safetensors, refuse_features
from onthefly.conversion.weights import ATTENTION_NAMES, with_our_names
from onthefly.errors import DataError
from onthefly.files import decode, read_bytes
from onthefly.tokens.reserved import BOS, EOS, PAD, UNK
from onthefly.tokens.scheme import Pair

log = logging.getLogger(__name__)

DEFAULTS: dict[str, Any] = {
    "hidden_size": 512, "heads": 8, "transformer_ff": 2048, "mlp_activation_fn": "relu", "layer_norm": "standard",
    "norm_eps": 1e-5,
}  # fmt: skip
AS_IN_OPENNMT = "generator_function num_experts parallel_residual relative_positions_buckets sliding_window"
FEATURES: dict[str, tuple[str, tuple[object, ...]]] = {key: LACKING[key] for key in AS_IN_OPENNMT.split()} | {
    "add_estimator": ("a quality estimator", OFF),
    "attn_scaling": ("another scale of attention scores", ()),
    "embedding_layer_norm": ("a norm on the embeddings", OFF),
    "embedding_type": ("RoBERTa's embeddings", ("standard",)),
    "encoder_layer_style": ("post-norm layers", ("standard",)),
    "ffn_layernorm": ("norms after the sublayers", OFF),
    "final_encoder_layer_norm": ("an encoder without a final norm", (True,)),
    "key_norm": ("a norm on attention keys", OFF),
    "layer_norm": ("another kind of norm", ("standard", "standardFP32", "rms")),
    "layer_types": ("layers of several kinds", OFF),
    "LM_type": ("attention in both directions within a prompt", ("causal",)),
    "mlp_activation_fn": (
        "another activation",
        ("relu", "gelu", "gelu-tanh", "silu", "gated-gelu", "gated-gelu-tanh", "gated-silu"),
    ),
    "num_mtp_heads": ("multi-token prediction", OFF),
    "position_encoding_type": ("learned positions", (*SINUSOIDS, "Relative", "Rotary", "Alibi")),
    "q_gating": ("gated attention", OFF),
    "query_norm": ("a norm on attention queries", OFF),
    "value_norm": ("a norm on attention values", OFF),
}
ROTARY_FEATURES: dict[str, tuple[str, tuple[object, ...]]] = {
    "interleave_local": ("local and global rotary positions", OFF),
    "multidimensional_rope": ("rotary positions in several dimensions", OFF),
    "partial_rotary_factor": (LACKING["rotary_dim"][0], (0, 1)),
    "rotary_theta": LACKING["rotary_theta"],
    "scaling_type": ("scaled rotary positions", OFF),
    "tmax_index": ("shifted rotary positions", OFF),
    "xdrope_section": ("rotary positions in several dimensions", OFF),
}
# The other keys of a model that eole 0.6.4 has, and that are read below, show in the weights, or change nothing alone.
HARMLESS = """
    aan_useffn adapter_bias add_ffnbias add_final_linear_bias add_key_bias add_qkvbias alignment_heads
    alignment_layer architecture coverage_attn decoder decoder_type embeddings encoder encoder_type eole_version
    estimator_type first_k_dense_replace freeze_word_vecs_dec freeze_word_vecs_enc full_context_alignment
    generator_bias global_attention global_attention_function head_dim heads_kv huggingface_model input_feed
    interpolate_mode lambda_align lambda_coverage layers left_pad max_position_embeddings moe_renormalize
    moe_softmax_after moe_transformer_ff mtp_emb_norm mtp_lambda n_positions normalize num_experts_per_tok
    num_shared_experts position_encoding position_shift projector_activation_fn qk_norm_post_rope rope_config
    share_decoder_embeddings share_embeddings shared_expert_gate shared_layer_norm spatial_merge_size
    src_word_vec_size tgt_word_vec_size token_type_vocab_size with_cross_attn word_vec_size"""
NAMES = (
    (r".*\.(pe\.pe|layer_scalar)$", ""),  # eole scales only layers with ffn_layernorm
    (r"^src_emb\.", "encoder."),
    (r"^tgt_emb\.", "decoder."),
    (r"\.transformer_layers\.", ".layers."),
    (r"\.input_layernorm\.", ".self_norm."),
    (r"\.precontext_layernorm\.", ".cross_norm."),
    (r"\.post_attention_layernorm\.", ".feed_forward_norm."),
    (r"\.mlp\.gate_up_proj\.", ".feed_forward.expand."),
    (r"\.mlp\.down_proj\.", ".feed_forward.contract."),
    (r"\.mlp\.up_proj\.", ".feed_forward.linear."),
    *ATTENTION_NAMES,
)
SPECIAL_KEYS = {UNK: "unk_token", PAD: "pad_token", BOS: "bos_token", EOS: "eos_token"}


def read_eole(folder: Path) -> ForeignModel:
    config, vocab = _json(folder / "config.json"), _json(folder / "vocab.json")
    if not isinstance(config.get("model"), dict):
        raise DataError(f"{folder / 'config.json'} is not eole's. Only models of eole and OpenNMT-py can be imported.")
    model = config["model"]
    refuse_features(
        config.get("training", {}), {key: LACKING[key] for key in ("lora_layers", "lora_embedding", "quant_layers")}
    )
    stacks = _stacks(model)
    decoder, weights = stacks["decoder"], _weights(folder)
    is_recent = any(name.endswith(".layer_scalar") for name in weights)  # no folder names its release
    if "norm_eps" not in decoder and not is_recent:
        log.warning(
            'norm_eps is taken to be 1e-5. For a model of eole 0.1 or older, add "norm_eps": 1e-6 to its config.'
        )
    if decoder["position_encoding_type"] == "Relative":
        if not is_recent:
            raise Inexpressible("the relative positions of an eole before 0.5.3, whose scale depends on the release")
        weights = _with_unscaled_distances(weights, DEFAULTS | decoder)
    specials, options = vocab.get("specials", {}), config.get("transforms_configs", {})
    return ForeignModel(
        _architecture(stacks),
        with_our_names(weights, NAMES),
        scales_embeddings=decoder["position_encoding_type"] in SINUSOIDS or bool(decoder.get("normalize")),
        rotates_halves=not decoder["rope_config"].get("rotary_interleave", True),
        tokens=Pair(list(vocab["src"]), list(vocab["tgt"])),
        specials={ours: specials[key] for ours, key in SPECIAL_KEYS.items() if specials.get(key)},
        start_token=vocab.get("decoder_start_token", BOS),
        text={key: config.get(key) for key in ("share_vocab", "transforms", "data")},
        options=lambda transform: options.get(transform, {}),
        places=lambda name: [Path(name), folder / PureWindowsPath(name).name][name.startswith(OWN_FOLDER) :],
    )


def _json(path: Path) -> Any:
    try:
        return json.loads(decode(read_bytes(path, "Give the folder of an eole model, or a .pt of OpenNMT-py."), path))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON ({error}). Copy it again.") from error


def _weights(folder: Path) -> dict[str, Tensor]:
    if not (files := sorted(folder.glob("model.*.safetensors"))):
        raise DataError(f"{folder} has no model.00.safetensors. Copy it there; a link to it may have been lost.")
    return read_safetensors(files)


def _with_unscaled_distances(weights: dict[str, Tensor], keys: dict[str, Any]) -> dict[str, Tensor]:
    """eole scales a query's product with a key but not that with a distance. We scale both, so queries must grow."""
    root = (keys["hidden_size"] // keys["heads"]) ** 0.5
    factors = {".self_attn.linear_query.": root, ".self_attn.linear_keys.": 1 / root}
    return weights | {
        name: weights[name].float() * by for part, by in factors.items() for name in weights if part in name
    }


def _stacks(model: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The keys of the decoder and of any encoder, each with those of the model and of its embeddings."""
    if not model.get("decoder"):
        raise Inexpressible("an encoder without a decoder")
    embeddings = {"position_encoding_type": "SinusoidalInterleaved"} | model | model.get("embeddings", {})
    positions = {key: embeddings[key] for key in ("position_encoding_type", "n_positions") if key in embeddings}
    stacks = {name: embeddings | model[name] | positions for name in ("decoder", "encoder") if model.get(name)}
    for name, keys in stacks.items():
        # A stack that names rotary positions itself does not inherit their settings.
        owner = model[name] if model[name].get("position_encoding_type") == "Rotary" else keys
        keys["rope_config"] = (keys["position_encoding_type"] == "Rotary" and owner.get("rope_config")) or {}
        _check_stack(name, DEFAULTS | keys)
    shapes = [DEFAULTS | {"rotary_interleave": True} | keys | keys["rope_config"] for keys in stacks.values()]
    for key in (*DEFAULTS, "rotary_interleave"):
        if shapes[0][key] != shapes[-1][key]:
            raise Inexpressible(f"an encoder and a decoder that differ in {key}")
    return stacks


def _check_stack(name: str, keys: dict[str, Any]) -> None:
    if (kind := keys.get(f"{name}_type")) not in ("transformer", "transformer_lm"):
        raise Inexpressible(f"a network that is no Transformer for text ({name}_type: {kind!r:.60})")
    head = keys["hidden_size"] // keys["heads"]
    refuse_features(keys, FEATURES | {"head_dim": ("heads of another width than hidden_size / heads", (head,))})
    refuse_features(keys["rope_config"], ROTARY_FEATURES | {"rotary_dim": (LACKING["rotary_dim"][0], (0, head))})
    if keys["position_encoding_type"] in SINUSOIDS:
        refuse_features(keys, {"normalize": ("embeddings that are scaled twice", OFF)})
    known = {*DEFAULTS, *FEATURES, *HARMLESS.split()}
    refuse_features(keys, {key: ("a setting", ()) for key in keys if key not in known})


def _architecture(stacks: dict[str, dict[str, Any]]) -> dict[str, Any]:
    keys = DEFAULTS | stacks["decoder"]
    kind, activation = keys["position_encoding_type"], keys["mlp_activation_fn"]
    relative = {"Relative": keys.get("n_positions"), "Rotary": ROTARY, "Alibi": ALIBI}
    return (
        {key: keys[key] for key in ("hidden_size", "heads", "transformer_ff", "norm_eps")}
        | {key: keys.get(key, False) for key in ("share_embeddings", "share_decoder_embeddings")}
        | {f"{name[:3]}_layers": stack.get("layers", 2) for name, stack in stacks.items()}
        | ({"position_encoding_type": SINUSOIDS[kind]} if kind in SINUSOIDS else {})
        | {
            "model_task": "seq2seq" if "encoder" in stacks else "lm",
            "position_encoding": kind in SINUSOIDS,
            "max_relative_positions": relative.get(kind, 0),
            "pos_ffn_activation_fn": "ungated-silu" if activation == "silu" else activation,
            "layer_norm": "rms" if keys["layer_norm"] == "rms" else "standard",
        }
    )
