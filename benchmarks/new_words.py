"""Loader speed without the help of per-word caches, which the small corpora of loader.py flatter.

The first table has the first bucket of a new loader, which has seen no word: on Multi30k that is the first epoch.
The second has generated text, in which a share of the words is made up and no line is read twice if --pairs allows.
"""

import argparse
from pathlib import Path

from harness import speed, workloads
from harness.drivers.timing import Settings
from harness.results import note, parser_for, print_table, save
from harness.systems import ONTHEFLY
from harness.text import generated

TOKENIZER_WORKLOADS = ["multi30k-bpe", "multi30k-unigram"]
WORDS = 12  # in a line, as in Multi30k


def cold_and_warm(name: str, settings: Settings) -> dict[str, speed.Speed]:
    note(f"{name}: cold and warm")
    cold = speed.summary(ONTHEFLY.run("load_cold", cores=1, settings=settings, repeats=speed.OUR_REPEATS))
    return {"cold": cold, "warm": speed.our_speed(settings)}


def cold_row(name: str, speeds: dict[str, speed.Speed]) -> dict[str, str]:
    cold, warm = (speeds[state]["pairs_per_second"] for state in ("cold", "warm"))
    return {
        "Workload": name,
        "First bucket, pairs/s": f"{cold:,.0f}",
        "Warm, pairs/s": f"{warm:,.0f}",
        "Ratio": f"{cold / warm:.2f}",
    }


def changing(
    name: str, settings: Settings, folder: Path, args: argparse.Namespace
) -> dict[str, dict[str, speed.Speed]]:
    labels = {f"{name}, {share:.0%} new words": share for share in args.shares}
    return {
        label: speed.compare(label, generated(settings, folder, args.pairs, WORDS, share), args)
        for label, share in labels.items()
    }


def main() -> None:
    parser, names = parser_for(__doc__), [*TOKENIZER_WORKLOADS, "ntrex-bpe"]
    parser.add_argument("--workloads", nargs="+", choices=names, default=names, help="which to run")
    parser.add_argument("--shares", nargs="*", type=float, default=[0.05, 1.0], help="the shares of made-up words")
    parser.add_argument("--pairs", type=int, default=1_000_000, help="the size of the generated corpora")
    speed.add_arguments(parser, peers=["eole"])
    args = parser.parse_args()
    cold: dict[str, dict[str, speed.Speed]] = {}
    new: dict[str, dict[str, speed.Speed]] = {}
    for name in args.workloads:
        with workloads.scratch() as folder:
            settings = workloads.prepare(name, folder)
            cold[name] = cold_and_warm(name, settings)
            if name in TOKENIZER_WORKLOADS:
                new |= changing(name, settings, folder, args)
    print_table([cold_row(name, speeds) for name, speeds in cold.items()])
    if new:
        print_table([row for label, speeds in new.items() for row in speed.rows(label, speeds)])
    save("new_words", args, {"cold": cold, "new_words": new})


if __name__ == "__main__":
    main()
