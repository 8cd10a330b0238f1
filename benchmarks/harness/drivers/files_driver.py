"""Drives onthefly on many files and corpora. The clock is the CPU time of all threads and helper processes."""

import os
import pickle
import time

import psutil

import onthefly
from harness.drivers.timing import Settings, serve
from harness.processes import private_megabytes
from onthefly.buckets.recipe import open_recipe
from onthefly.importing import without_collection
from onthefly.vocab.planning import open_plan

WARM_UP_BUCKETS = 3


def _clock() -> float:
    return time.process_time() + sum(os.times()[2:4])


def speed(settings: Settings, pairs: int) -> float:
    """Pairs per second over whole buckets, for about `pairs` pairs."""
    with onthefly.Loader(settings | {"num_workers": 0}) as loader:
        while loader.state_dict()["bucket"] < WARM_UP_BUCKETS:
            next(loader)
        size = loader.state_dict()["bucket_size"]
        began, taken = _clock(), 0
        while taken < pairs // size * size:
            taken += next(loader).line.shape[0]
        return taken / (_clock() - began)


def start(settings: Settings) -> dict[str, float]:
    """What opening the corpora and sending them to a producer adds to a start, without imports and vocabularies."""
    config = onthefly.load_config(settings)
    began, memory = _clock(), private_megabytes(psutil.Process())
    recipe = open_recipe(config)
    sent = pickle.dumps(recipe)
    with without_collection():  # as in a producer that starts
        pickle.loads(sent)
    return {"seconds": _clock() - began, "megabytes": private_megabytes(psutil.Process()) - memory}


def first_batch(settings: Settings) -> dict[str, float]:
    """From the settings to the first batch, its state and its counts, with the plan's way to a producer."""
    began, memory = _clock(), private_megabytes(psutil.Process())
    with without_collection():  # as in a loader that starts
        config = onthefly.load_config(settings | {"num_workers": 0, "output": "numpy"})
        plan = pickle.loads(pickle.dumps(open_plan(config)))
    with onthefly.Loader(plan) as loader:
        next(loader)
        loader.state_dict()
        loader.stats()
        return {"seconds": _clock() - began, "megabytes": private_megabytes(psutil.Process()) - memory}


if __name__ == "__main__":
    serve(speed, start, first_batch)
