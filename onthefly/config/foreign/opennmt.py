"""OpenNMT-py's keys that are not ours: old names, keys with no effect here, and features that we lack."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

from onthefly.config.problems import KeyPath, Problems
from onthefly.errors import ConfigError

log = logging.getLogger(__name__)
GUIDE = "docs/opennmt.md shows how to rewrite it."

RENAMED = {
    "rnn_size": "hidden_size",
    "enc_rnn_size": "enc_hid_size",
    "dec_rnn_size": "dec_hid_size",
    "override-opts": "override_opts",
}

NO_EFFECT = {
    "they tune a loader or a trainer that works differently": """
        apex_opt_level bucket_size_increment bucket_size_init data_type dump_fields dump_transforms exp exp_host
        gpu_verbose_level log_file_level max_generator_batches model_type pool_factor prefetch_factor save_config
        scoring_debug timeout train_eval_steps train_metrics use_ckpting verbose vocab_sample_queue_size""",
    "OpenNMT-py ignores them too": "config",
    "as in OpenNMT-py, they need src_ or tgt_ in front": "subword_alpha subword_nbest",
    "they belong to translation": """
        align_debug alpha attn_debug avg_raw_probs ban_unk_token beam_size beta block_ngram_repeat coverage_penalty
        dump_beam fp32 gold_align gpu ignore_when_blocking int8 length_penalty max_length max_length_ratio
        max_sent_length min_length model n_best phrase_table precision profile random_sampling_temp random_sampling_topk
        random_sampling_topp ratio replace_unk report_align report_time shard_size src stepwise_penalty tgt
        tgt_file_prefix with_score""",
    "they set up a model or a transform that is not in use": """
        aan_useffn bidir_edges bridge bridge_extra_node cnn_kernel_width context_gate copy_attn_force copy_attn_type
        copy_loss_by_seqlength feat_merge feat_vec_exponent feat_vec_size fuzzy_corpus_ratio fuzzy_threshold fuzzy_token
        fuzzymatch_max_length fuzzymatch_min_length global_attention global_attention_function group_size input_feed
        isolated_tag lambda_prior_tau lm_prior_model lm_prior_tau lora_alpha lora_dropout lora_rank max_tags
        n_edge_types n_node n_steps num_experts_per_tok paired_etag paired_stag prior_tokenization quant_type residual
        response_patterns reuse_copy_attn reversible_tokenization rnn_type shared_layer_norm src_delimiter
        src_feats_defaults src_ggnn_size src_spacy_language_model src_term_stoken state_dim tags_corpus_ratio
        tags_dictionary_path term_corpus_ratio term_example_ratio term_source_delimiter termbase_path
        tgt_spacy_language_model tgt_term_etoken tgt_term_stoken tm_delimiter tm_path w_bit""",
}

OFF: tuple[object, ...] = (False, 0, "", [], {}, "false", "no", "off", "0")
# Each key with what its other values ask for, and the values that ask for nothing.
LACKING: dict[str, tuple[str, tuple[object, ...]]] = {
    "brnn": ("a recurrent encoder", OFF),
    "copy_attn": ("copy attention (dynamic_dict gives your own model the ids for it)", OFF),
    "coverage_attn": ("coverage attention", OFF),
    "generator_function": ("sparsemax", ("softmax",)),
    "gpuid": ("an older way to choose GPUs (use gpu_ranks)", ([],)),
    "lambda_coverage": ("a coverage loss", OFF),
    "lambda_prior_lambda": ("a language model prior", OFF),
    "lm_prior_lambda": ("a language model prior", OFF),
    "lora_embedding": ("LoRA", OFF),
    "lora_layers": ("LoRA", OFF),
    "multiquery": ("multi-query attention", OFF),
    "n_src_feats": ("source features", OFF),
    "num_experts": ("a mixture of experts", OFF),
    "num_kv": ("grouped-query attention", OFF),
    "parallel_mode": ("tensor parallelism", ("data_parallel",)),
    "parallel_residual": ("parallel residual layers", OFF),
    "quant_layers": ("quantised layers", OFF),
    "relative_positions_buckets": ("bucketed relative positions", OFF),
    "rotary_dim": ("rotary positions on part of each head", OFF),
    "rotary_interleave": ("rotary positions on halves of each head", (True, "true", "yes", "on")),
    "rotary_theta": ("another base for rotary positions", (10000, "10000")),
    "save_format": ("safetensors checkpoints", ("pytorch",)),
    "self_attn_type": ("average attention", ("scaled-dot", "scaled-dot-flash")),
    "sliding_window": ("sliding-window attention", OFF),
    "src_feats_vocab": ("source features", OFF),
    "truncated_decoder": ("truncated backpropagation", OFF),
}
DEFAULTS = "their values ask for nothing more than the default"
PROMPT_LOSS = "zero_out_prompt_loss"
LACKING_TRANSFORMS = "filterfeats fuzzymatch inferfeats inlinetags terminology"


def is_opennmt_key(key: str) -> bool:
    return key in (*RENAMED, *LACKING, PROMPT_LOSS) or any(key in keys.split() for keys in NO_EFFECT.values())


def refuse_other_formats(values: Mapping[str, Any], name: str) -> None:
    if any(isinstance(values.get(key), Mapping) for key in ("training", "model", "transforms_configs")):
        raise ConfigError(f"{name} is an eole config, with nested blocks. onthefly reads flat keys: {GUIDE}")
    if "tasks" in values and ("meta" in values or "inputs" in values):
        raise ConfigError(f"{name} is a data config of the dynamicdata prototype. {GUIDE}")
    if isinstance(values.get("data"), str) or values.keys() & {"train_src", "data_config"}:
        raise ConfigError(f"{name} is an OpenNMT-py 1.x config, which names preprocessed data. {GUIDE}")
    if "datasets" in values and "stages" in values:
        raise ConfigError(f"{name} is an OpusTrainer config. {GUIDE}")


def renamed(values: Mapping[str, Any], places: dict[KeyPath, str]) -> dict[str, Any]:
    """With 3.x names for those of 2.x. Where a file has both, the new one counts, as it does in 3.x."""
    result = {key: value for key, value in values.items() if key not in RENAMED}
    for old, new in RENAMED.items():
        if old in values and result.get(new) is None:
            result[new] = values[old]
            if (old,) in places:
                places[new,] = places[old,]
    return result


def adapt(values: dict[str, Any], in_use: Collection[str], problems: Problems) -> dict[str, Any]:
    """Without the keys that have no effect, which are noted, and those that ask for what we lack, which are refused.

    The options `in_use` stay: a user's transform may have one that is called like a key of OpenNMT-py.
    """
    options = {key: value for key, value in values.items() if key in in_use and is_opennmt_key(key)}
    values = {key: value for key, value in values.items() if key not in options}
    notes = {reason: keys.split() for reason, keys in NO_EFFECT.items()}
    notes[DEFAULTS] = [key for key, (_, inert) in LACKING.items() if key in values and _plain(values[key]) in inert]
    templated = not {"prompt_template", "chat_template"}.isdisjoint(in_use)
    if _plain(values.get(PROMPT_LOSS, False)) in OFF:
        reason = "prompt and chat never learn a prompt" if templated else DEFAULTS
        notes.setdefault(reason, []).append(PROMPT_LOSS)
    elif values.pop(PROMPT_LOSS) is not None and not templated:
        remedy = "Put the transform prompt, chat or insert_mask_before_placeholder before the tokenizer."
        problems.add((PROMPT_LOSS,), f"nothing says where a prompt ends. {remedy}")
    noted = []
    for reason, keys in notes.items():
        if present := [key for key in keys if values.pop(key, None) is not None]:
            noted.append(f"{', '.join(present)} ({reason})")
    if noted:
        log.warning("No effect here: %s.", "; ".join(noted))
    for key in [key for key in values if key in LACKING]:
        problems.add((key,), f"{values.pop(key)!r:.60} asks for {LACKING[key][0]}, which onthefly does not have.")
    if _plain(values.pop("single_pass", False)) not in OFF:
        values |= {"epochs": 1, "train_steps": 0}
    if isinstance(data := values.get("data"), dict):
        values["data"] = {name: _adapt_corpus(name, entry, problems) for name, entry in data.items()}
    return values | options


def _adapt_corpus(name: str, entry: Any, problems: Problems) -> Any:
    if not isinstance(entry, dict):
        return entry
    if entry.get("src_feats"):
        problems.add(("data", name, "src_feats"), "this asks for source features, which onthefly does not have.")
    return {key: value for key, value in entry.items() if key != "src_feats"}


def _plain(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value
