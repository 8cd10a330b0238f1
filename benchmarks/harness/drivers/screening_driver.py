"""Opening a corpus with `dedup` or `decontaminate`."""

import threading
import time
from typing import Any

import psutil

import onthefly
from harness.drivers.timing import Settings, serve
from harness.processes import private_megabytes
from onthefly.buckets.recipe import open_recipe

SAMPLE_SECONDS = 0.005
TINY = {"tiny": {"src": ["a", "a"], "dedup": "src", "decontaminate": True}, "valid": {"src": ["b"]}}


def prepare(settings: Settings) -> None:
    """Index the corpus."""
    open_recipe(onthefly.load_config(settings))


def screen(settings: Settings, keys: dict[str, Any]) -> dict[str, float]:
    """The time leaves out imports and loading the kernels. The memory is the whole process's."""
    open_recipe(onthefly.load_config(settings | {"data": TINY, "cache_dir": f"{settings['cache_dir']}{sorted(keys)}"}))
    config = onthefly.load_config(settings | {"data": settings["data"] | {"dirty": settings["data"]["dirty"] | keys}})
    process, done = psutil.Process(), threading.Event()
    peak = private_megabytes(process)

    def watch() -> None:
        nonlocal peak
        while not done.wait(SAMPLE_SECONDS):
            peak = max(peak, private_megabytes(process))

    threading.Thread(target=watch, daemon=True).start()
    began = time.thread_time()
    drops = open_recipe(config).drops["dirty"]
    seconds = time.thread_time() - began
    done.set()
    return {"seconds": seconds, "megabytes": peak, "dropped": sum(found.count for found in drops.values())}


if __name__ == "__main__":
    serve(prepare, screen)
