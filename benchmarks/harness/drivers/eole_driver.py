"""Drives eole, whose config is OpenNMT-py's with the keys in groups."""

from typing import Any

from eole.config.run import BuildVocabConfig, TrainConfig
from eole.inputters.dynamic_iterator import build_dynamic_dataset_iter
from eole.inputters.inputter import build_vocab
from eole.transforms import get_specials, get_transforms_cls, make_transforms

from harness.drivers.timing import Settings, enough, peer_buckets, serve


def _known(settings: Settings, schema: Any) -> Settings:
    return {key: value for key, value in settings.items() if key in schema.model_fields}


def _grouped(settings: Settings, schema: Any) -> Settings:
    transforms = get_transforms_cls(settings["transforms"])
    options = {name: _known(settings, transform.config_model) for name, transform in transforms.items()}
    return _known(settings, schema) | {"transforms_configs": options}


def load(settings: Settings, seconds: float, repeats: int) -> list[dict[str, Any]]:
    training = {key: settings[key] for key in ("bucket_size", "batch_type", "batch_size", "num_workers")}
    config = TrainConfig(**_grouped(settings, TrainConfig), training=training, model={"architecture": "transformer"})
    config._validate_data_config()
    if "bart" in settings["transforms"]:  # eole 0.6.4's bart reads this option, which its schema lacks
        object.__setattr__(config.transforms_configs.bart, "src_subword_type", settings["src_subword_type"])
    classes = get_transforms_cls(config._all_transform)
    vocabs = build_vocab(config, get_specials(config, classes))
    dataset = build_dynamic_dataset_iter(config, make_transforms(config, classes, vocabs), vocabs)
    return enough(peer_buckets(dataset, vocabs["src"]["<unk>"]), seconds, repeats)


def count(settings: Settings) -> None:
    from eole.bin.run.build_vocab import build_vocab_main

    build_vocab_main(BuildVocabConfig(**_grouped(settings, BuildVocabConfig)))


if __name__ == "__main__":
    serve(load, count)
