"""A reproducible streaming data loader for translation and language models.

Names are imported on first use, so that `import onthefly` is instant and does not load torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from onthefly.errors import ConfigError, DataError, OnTheFlyError, TransformError
from onthefly.importing import without_collection

if TYPE_CHECKING:
    from onthefly.batch import Batch
    from onthefly.chain.chunk import Chunk
    from onthefly.chain.function import Example, transform
    from onthefly.chain.transform import Transform
    from onthefly.config.load import load_config
    from onthefly.config.schema import Config
    from onthefly.loader import Loader
    from onthefly.options import Options
    from onthefly.stream.mixing import Mix, Source
    from onthefly.tokens.ragged import Ragged
    from onthefly.tokens.random import Random
    from onthefly.translation.translator import Translator

_HOMES = {
    "Batch": "batch",
    "Chunk": "chain.chunk",
    "Config": "config.schema",
    "Example": "chain.function",
    "Loader": "loader",
    "Mix": "stream.mixing",
    "Options": "options",
    "Ragged": "tokens.ragged",
    "Random": "tokens.random",
    "Source": "stream.mixing",
    "Transform": "chain.transform",
    "Translator": "translation.translator",
    "load_config": "config.load",
    "transform": "chain.function",
}
__all__ = [
    "Batch",
    "Chunk",
    "Config",
    "ConfigError",
    "DataError",
    "Example",
    "Loader",
    "Mix",
    "OnTheFlyError",
    "Options",
    "Ragged",
    "Random",
    "Source",
    "Transform",
    "TransformError",
    "Translator",
    "load_config",
    "transform",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'onthefly' has no attribute {name!r}")
    with without_collection():
        value = getattr(importlib.import_module(f"onthefly.{_HOMES[name]}"), name)
    if name == "Loader":
        importlib.import_module("onthefly.runtime.ranks").register_dataset(value)
    return value


def __dir__() -> list[str]:
    return __all__
