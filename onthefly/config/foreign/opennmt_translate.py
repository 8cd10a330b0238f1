"""The keys of OpenNMT-py's `translate` that `onthefly translate` does not have."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

from onthefly.config.foreign.opennmt import is_opennmt_key
from onthefly.config.stream import transform_names

log = logging.getLogger(__name__)
OFF = ("none", "false", "0", "0.0", "-0.0", "", "[]")
TRAINING_MEANINGS = (("resume", "auto"), ("output", "torch"), ("output", "numpy"))  # of keys that both commands have

INERT = {
    "fp32", "verbose", "report_time", "log_file", "log_file_level", "shard_size", "save_config", "profile",
    "world_size", "gpu_ranks", "parallel_mode", "gpu_backend", "gpu_verbose_level", "master_ip", "master_port",
    "timeout", "self_attn_type", "bucket_size", "data_type", "src_feats_defaults", "beta", "stepwise_penalty",
    "max_sent_length", "quant_type", "dynamic_dict", "share_vocab",
}  # fmt: skip

QUANTIZE = "`onthefly export -quantization int8` writes a quantized model"
UNKNOWN_WORDS = "Subword models make it unnecessary; -ban_unk_token avoids <unk>"
LACKING = {
    "coverage_penalty": "a coverage penalty. -alpha steers the length",
    "ratio": "a stopping rule by length ratio. -max_length_ratio limits the length",
    "replace_unk": f"replacement of unknown words. {UNKNOWN_WORDS}",
    "phrase_table": f"replacement of unknown words. {UNKNOWN_WORDS}",
    "tgt": "scoring or forcing of references. `onthefly score` gives their log-probabilities",
    "tgt_file_prefix": "a forced start for each line. -transforms_from chooses a corpus's tags",
    "report_align": "alignments in the output. Remove the key",
    "gold_align": "alignments in the output. Remove the key",
    "align_debug": "alignments in the output. Remove the key",
    "attn_debug": "attention weights in the output. Remove the key",
    "dump_beam": "a dump of the beam. -n_best and -with_score show its results",
    "int8": f"int8 arithmetic. {QUANTIZE}",
    "quant_layers": f"quantized layers. {QUANTIZE}",
    "n_src_feats": "source features. Remove the key",
    "src_feats": "source features. Remove the key",
}


def adapted(values: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """The values without the keys that have no effect. The user's own transforms that they list are trusted."""
    own = [name for names in transform_names(values).values() for name in names if ":" in name]
    values = {key: value for key, value in values.items() if (key, value) != ("precision", "")}
    if own:  # OpenNMT-py's stopping rule has a name that is far more likely to be their option
        values.pop("ratio", None)
    if refused := [key for key in values if key in LACKING.keys() - set(known) and str(values[key]).lower() not in OFF]:
        raise ValueError(". ".join(f"{key} asks for what onthefly lacks: {LACKING[key]}" for key in refused))
    if "data" in values:
        values = _without_training_keys(values, known)

    others = values.keys() - set(known)
    if inert := sorted(others & INERT):
        log.warning("No effect here: %s", ", ".join(inert))
    others -= INERT | LACKING.keys()
    if others or "transforms" in values:
        stored = values.keys() & _transform_keys() | (others if own else set())  # their options can have any name
        if stored:
            log.warning("No effect, because the checkpoint's own transforms are applied: %s", ", ".join(sorted(stored)))
        others -= stored
    if own:
        values["trust"] = [*_as_list(values.get("trust", [])), *own]
    return {key: value for key, value in values.items() if key in known or key in others}


def _without_training_keys(values: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    from onthefly.config.schema import Config

    log.info("This is a training config. Only its keys that `translate` has apply; the rest is the checkpoint's.")
    training = (Config.model_fields.keys() | {"allow_unknown_keys", "single_pass"}) - set(known) | _transform_keys()
    return {
        key: value
        for key, value in values.items()
        if key not in training and (key, value) not in TRAINING_MEANINGS and (key in known or not is_opennmt_key(key))
    }


def _transform_keys() -> set[str]:
    from onthefly.chain.registry import built_in

    keys = {"transforms", "src_subword_type"}.union(*(kind.Options.model_fields for kind in built_in().values()))
    return keys - {"src_lang", "tgt_lang"}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
