"""The cost of many corpora, each with a tag of its own. All times are CPU time of the loader."""

import argparse
from pathlib import Path

from harness import workloads
from harness.drivers.timing import Settings
from harness.many_files import FILES, WORDS, print_ratios, size, speeds
from harness.results import note, save
from harness.shards import cut
from harness.text import generated

CORPORA, MOST_CORPORA = 1000, 5000


def report(args: argparse.Namespace) -> None:
    pairs, repeats = size(args)
    with workloads.scratch() as folder:
        whole = generated(workloads.prepare("multi30k-bpe", folder), folder, pairs, WORDS, new_share=0)
        note("Cutting and indexing the corpora")
        few, some, many = (tagged(whole, folder / f"{n}", n) for n in (MOST_CORPORA // 10, CORPORA, MOST_CORPORA))
        for settings in few, many:  # which fills the cache
            FILES.run("first_batch", settings=settings)
        note("Measuring")
        rows = {f"Pairs/s, {CORPORA:,} tagged corpora against one file": speeds(whole, some, pairs, repeats)}
        for measure, what in ("start", "to open"), ("first_batch", "to the first batch"):
            small, large = (FILES.run(measure, settings=settings) for settings in (few, many))
            for key, unit in ("seconds", "Seconds"), ("megabytes", "MB"):
                rows[f"{unit} {what}, {MOST_CORPORA:,} corpora against {MOST_CORPORA // 10}"] = small[key], large[key]
    print_ratios(rows)
    save("scale-corpora", args, rows)


def tagged(whole: Settings, folder: Path, count: int) -> Settings:
    """The same text as `count` corpora."""
    corpus = whole["data"]["generated"]
    paths = {f"path_{side}": cut(Path(corpus[f"path_{side}"]), folder / side, count) for side in ("src", "tgt")}
    data = {
        f"corpus{n}": {key: str(path / f"{n}.txt") for key, path in paths.items()} | {"src_prefix": f"<2x{n}>"}
        for n in range(count)
    }
    return whole | {"data": data, "transforms": ["prefix", *whole["transforms"]]}
