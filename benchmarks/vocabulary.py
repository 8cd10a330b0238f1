"""Wall time of build_vocab on Multi30k, repeated to a million pairs, with the BPE-dropout workload's config.

Each time is that of a whole process, with its imports and, for onthefly, the indexing of the corpus. All get the
same number of processes. The peers count sampled pieces; onthefly counts unsampled ones and adds the model's others.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from harness import workloads
from harness.drivers.timing import Settings
from harness.results import note, parser_for, print_table, save
from harness.systems import ONTHEFLY, PEERS


def repeated(settings: Settings, folder: Path, pairs: int) -> Settings:
    [corpus] = settings["data"].values()
    sides = ("path_src", "path_tgt")
    for side in sides:
        with open(corpus[side], "rb") as lines, (folder / side).open("wb") as file:
            file.writelines(islice(cycle(lines), pairs))
    return workloads.on_corpus(settings, *(folder / side for side in sides))


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def measure(folder: Path, args: argparse.Namespace) -> dict[str, float]:
    settings = repeated(workloads.prepare("multi30k-bpe", folder), folder, args.pairs)
    settings |= {"n_sample": -1, "num_threads": args.processes}
    unindexed = [settings | {"cache_dir": str(folder / f"cache{run}")} for run in range(args.repeats)]
    seconds = {ONTHEFLY.name: median(seconds_of(partial(workloads.build_vocab, run)) for run in unindexed)}
    for peer in map(PEERS.__getitem__, args.peers):
        peer.python()  # installing is not to be timed
        note(f"{peer.name}, which takes a minute or so for a million pairs")
        seconds[peer.name] = seconds_of(partial(peer.run, "count", settings=workloads.fastest_route(settings)))
    return seconds


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--pairs", type=int, default=1_000_000, help="the size of the corpus")
    parser.add_argument("--processes", type=int, default=2, help="num_threads, for all")
    parser.add_argument("--repeats", type=int, default=3, help="runs of onthefly; a peer runs once")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="whom to compare with")
    args = parser.parse_args()
    with workloads.scratch() as folder:
        results = measure(folder, args)
    print_table(
        [
            {
                "build_vocab": name,
                "Seconds": f"{seconds:.1f}",
                "Pairs/s": f"{args.pairs / seconds:,.0f}",
                "onthefly's lead": "" if name == ONTHEFLY.name else f"{seconds / results[ONTHEFLY.name]:.1f}×",
            }
            for name, seconds in results.items()
        ]
    )
    save("vocabulary", args, results)


if __name__ == "__main__":
    main()
