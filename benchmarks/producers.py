"""What producers cost: CPU time over all processes against in-process, the consumer's part, and private memory.

The consumer takes batches as fast as they come. Its cost is the CPU time of the thread that asks for them; the
column beside it adds the dealer's thread.
"""

import argparse
from statistics import median

from harness import workloads
from harness.drivers.timing import Settings
from harness.results import note, parser_for, print_table, save
from harness.systems import ONTHEFLY


def once(settings: Settings, seconds: float) -> dict[str, float]:
    alone, fed = (ONTHEFLY.run("flow", settings=settings | {"num_workers": n}, seconds=seconds) for n in (0, 2))
    in_process = 1e6 * alone["consumer"] / alone["pairs"]
    with_producers = 1e6 * (fed["consumer"] + fed["producers"]) / fed["pairs"]
    return {
        "In-process, CPU µs/pair": in_process,
        "Two producers, CPU µs/pair": with_producers,
        "Ratio": with_producers / in_process,
        "Two producers, pairs/s": fed["pairs"] / fed["wall"],
        "Taking a batch, µs": 1e6 * fed["thread"] / fed["batches"],
        "With the dealer, µs": 1e6 * fed["consumer"] / fed["batches"],
        "Producer, MB": fed["producer_megabytes"],
    }


def measure(name: str, args: argparse.Namespace) -> dict[str, float]:
    note(name)
    with workloads.scratch() as folder:
        settings = workloads.prepare(name, folder)
        runs = [once(settings, args.seconds) for _ in range(args.repeats)]
    return {key: median(run[key] for run in runs) for key in runs[0]}


def main() -> None:
    parser, names = parser_for(__doc__), workloads.LOADER_WORKLOADS
    parser.add_argument("--workloads", nargs="+", choices=names, default=["multi30k-bpe", "ntrex-bpe"], help="to run")
    parser.add_argument("--seconds", type=float, default=5, help="the length of each run")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each kind")
    args = parser.parse_args()
    results = {name: measure(name, args) for name in args.workloads}
    print_table(
        [
            {"Workload": name} | {key: f"{value:,.{2 if value < 20 else 0}f}" for key, value in figures.items()}
            for name, figures in results.items()
        ]
    )
    save("producers", args, results)


if __name__ == "__main__":
    main()
