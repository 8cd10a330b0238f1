"""Seconds from creating a Loader to its first batch, each time in a fresh interpreter that has imported torch.

A start and a resume after 20 million batches find the line index and the compiled kernels on disk. The very first
start has two producers and neither of those.
"""

import argparse
from statistics import median

from harness import workloads
from harness.results import note, parser_for, print_table, save
from harness.systems import ONTHEFLY


def measure(name: str, args: argparse.Namespace) -> dict[str, float]:
    note(name)
    seconds = {}
    with workloads.scratch() as folder:
        settings = workloads.prepare(name, folder)
        late = ONTHEFLY.run("late_state", settings=settings)  # which also fills the caches
        for workers in (0, 2):
            for label, state in (("Start", None), ("Resume", late)):
                seconds[f"{label}, {workers} producers"] = median(
                    ONTHEFLY.run("first_batch", settings=settings | {"num_workers": workers}, state=state)
                    for _ in range(args.repeats)
                )
        if not args.no_compile:
            empty = settings | {"num_workers": 2, "cache_dir": str(folder / "cache")}
            kernels = {"NUMBA_CACHE_DIR": str(folder.absolute() / "kernels")}
            seconds["Very first start"] = ONTHEFLY.run("first_batch", env=kernels, settings=empty)
    return seconds


def main() -> None:
    parser, names = parser_for(__doc__), workloads.LOADER_WORKLOADS
    usual = ["multi30k-bpe", "ntrex-bpe", "multi30k-noise"]
    parser.add_argument("--workloads", nargs="+", choices=names, default=usual, help="which to run")
    parser.add_argument("--repeats", type=int, default=5, help="starts of each warm kind")
    parser.add_argument("--no-compile", action="store_true", help="leave out the very first start")
    args = parser.parse_args()
    results = {name: measure(name, args) for name in args.workloads}
    print_table(
        [
            {"Workload": name} | {label: f"{value:.2f} s" for label, value in seconds.items()}
            for name, seconds in results.items()
        ]
    )
    save("startup", args, results)


if __name__ == "__main__":
    main()
