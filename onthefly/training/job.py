"""A whole training job on this machine."""

import gc
import importlib
from collections.abc import Callable
from functools import cache

from onthefly.config.schema import Config
from onthefly.importing import without_collection
from onthefly.training.distributed.launch import Placement, launch


def train(config: Config) -> None:
    """Train as the config says, until the last step, the end of the data, early stopping or a stop signal."""
    launch(config, _load_consumer)


@cache
def _load_consumer() -> Callable[[Config, Placement], None]:
    with without_collection():
        importlib.import_module("torch._dynamo")  # torch's optimizers import it on their first use
        from onthefly.training.consumer import consume

        gc.freeze()
    return consume
