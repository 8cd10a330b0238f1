"""Time the indexing of a plain file that is in the page cache, beside `wc -l`, and then the reading of random lines.

python benchmarks/indexing.py ../shared/data/multi30k/train.de ../shared/data/ntrex/rus.txt
"""

import argparse
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np

from onthefly.corpus.corpus import Corpus, open_corpus
from onthefly.corpus.options import CorpusFiles, ReadOptions

ROWS = 30_000


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def median_of(repeats: int, work: Callable[[], object]) -> tuple[float, float]:
    """Wall time and CPU time."""
    walls, cpus = [], []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), cpu_seconds()
        work()
        walls.append(time.perf_counter() - wall)
        cpus.append(cpu_seconds() - cpu)
    return median(walls), median(cpus)


def index(path: Path, folder: Path) -> Corpus:
    cache = ReadOptions(cache_dir=tempfile.mkdtemp(dir=folder))
    return open_corpus(path.name, CorpusFiles(path_src=[str(path)]), cache)


def measure(sample: Path, megabytes: int, repeats: int, folder: Path) -> None:
    text, path = sample.read_bytes(), folder / sample.name
    with path.open("wb") as file:
        while file.tell() < megabytes * 10**6:
            file.write(text)
    gigabytes, corpus = path.stat().st_size / 1e9, index(path, folder)  # which also loads the kernels
    print(f"{sample.name}, repeated to {gigabytes:.2f} GB and {corpus.size:,} lines")
    counting = median_of(repeats, lambda: subprocess.run(["wc", "-l", path], check=True, capture_output=True))
    indexing = median_of(repeats, lambda: index(path, folder))
    for clock, theirs, ours in zip(("wall", "CPU"), counting, indexing, strict=True):
        print(
            f"  {clock:>4} time: wc -l {gigabytes / theirs:.2f} GB/s, index {gigabytes / ours:.2f} GB/s, "
            f"{ours / theirs:.1f} times as long"
        )
    random = np.random.default_rng(0)
    reading, _ = median_of(50, lambda: corpus.read(random.integers(corpus.size, size=ROWS)))
    print(f"  {ROWS:,} random lines: {reading * 1000:.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("samples", nargs="+", type=Path, help="text files, each repeated up to the size")
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--repeats", type=int, default=7)
    args = parser.parse_args()
    for sample in args.samples:
        with tempfile.TemporaryDirectory() as folder:
            measure(sample, args.megabytes, args.repeats, Path(folder))


if __name__ == "__main__":
    main()
