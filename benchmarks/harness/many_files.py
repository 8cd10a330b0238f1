"""The cost of many files, and of remote shards that the cache cannot hold. All times are CPU time of the loader."""

import argparse
from pathlib import Path
from statistics import median

from harness import workloads
from harness.drivers.timing import Settings
from harness.results import note, print_table, save
from harness.shards import PACKERS, cut, serve
from harness.systems import System
from harness.text import generated

FILES = System("onthefly", "files")
PAIRS = 6_000_000
WORDS = 12  # as in Multi30k
SHARDS, REMOTE_SHARDS, WINDOW = 2000, 60, 2
STARTS = 5  # one is too short to time


def report(args: argparse.Namespace) -> None:
    pairs, repeats = size(args)
    with workloads.scratch() as folder:
        whole = generated(workloads.prepare("multi30k-bpe", folder), folder, pairs, WORDS, new_share=0)
        rows = _many(whole, folder.absolute(), pairs, repeats) | _remote(whole, folder.absolute(), pairs, repeats)
    print_ratios(rows)
    save("scale-files", args, rows)


def size(args: argparse.Namespace) -> tuple[int, int]:
    """The number of pairs, and of runs."""
    return (PAIRS // 10, 1) if args.quick else (PAIRS, args.repeats)


def print_ratios(rows: dict[str, tuple[float, float]]) -> None:
    print_table(
        [
            {"Measure": key, "Base": f"{base:,.2f}", "Measured": f"{value:,.2f}", "Ratio": _ratio(base, value)}
            for key, (base, value) in rows.items()
        ]
    )


def _ratio(base: float, value: float) -> str:
    """A small start may fit into memory that the process already holds, and so add none."""
    return f"{value / base:.2f}" if base > 0 else "-"


def _many(whole: Settings, folder: Path, pairs: int, repeats: int) -> dict[str, tuple[float, float]]:
    note("Cutting and indexing local shards")
    few, many = (_sharded(whole, folder / f"{count}", count) for count in (SHARDS // 10, SHARDS))
    cold = [FILES.run("start", settings=settings) for settings in (few, many)]
    rounds = [[FILES.run("start", settings=settings) for settings in (few, many)] for _ in range(STARTS)]
    warm = [{key: median(run[key] for run in runs) for key in runs[0]} for runs in zip(*rounds, strict=True)]
    tenfold = f"{SHARDS:,} shards against {SHARDS // 10}"
    return {
        f"Pairs/s, {SHARDS:,} shards against one file": speeds(whole, many, pairs, repeats),
        f"Seconds to index, {tenfold}": (cold[0]["seconds"], cold[1]["seconds"]),
        f"Seconds to start, {tenfold}": (warm[0]["seconds"], warm[1]["seconds"]),
        f"MB after the start, {tenfold}": (warm[0]["megabytes"], warm[1]["megabytes"]),
    }


def _remote(whole: Settings, folder: Path, pairs: int, repeats: int) -> dict[str, tuple[float, float]]:
    """Local shards are read where they lie. Remote ones are fetched, unpacked and indexed again in each epoch."""
    local, url, rows = _sharded(whole, folder / "local", REMOTE_SHARDS), serve(folder), {}
    local["data"]["generated"]["shuffle_shards"] = WINDOW
    text = sum(file.stat().st_size for file in (folder / "local").rglob("*.txt"))
    for packing in PACKERS:
        note(f"Counting and reading remote shards, {packing}")
        _sharded(whole, folder / packing, REMOTE_SHARDS, packing)
        corpus = {f"path_{side}": f"{url}/{packing}/{side}/*" for side in ("src", "tgt")} | {"shuffle_shards": WINDOW}
        remote = local | {"data": {"generated": corpus}, "max_cache_bytes": text // 10}
        remote["cache_dir"] = str(folder / f"{packing}-cache")
        key = f"Pairs/s, remote {packing} shards of ten times the cache against local ones"
        rows[key] = speeds(local, remote, pairs, repeats)
    return rows


def _sharded(whole: Settings, folder: Path, count: int, packing: str = "plain") -> Settings:
    corpus = whole["data"]["generated"]
    sides = (cut(Path(corpus[f"path_{side}"]), folder / side, count, packing) for side in ("src", "tgt"))
    return workloads.on_corpus(whole, *sides)


def speeds(base: Settings, other: Settings, pairs: int, repeats: int) -> tuple[float, float]:
    """They take turns, so that a drifting machine affects both alike."""
    rounds = [[FILES.run("speed", settings=each, pairs=pairs) for each in (base, other)] for _ in range(repeats)]
    first, second = map(median, zip(*rounds, strict=True))
    return first, second
