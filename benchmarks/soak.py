"""A producer's private memory over a long run on ever-new words, with BPE-dropout and with unigram sampling at once.

Every word of the generated corpus is made up, and it has dozens of times as many as a producer's symbol table holds.
Memory rises and falls as that table fills and is cleared, so the table gives the peak in each part of the run.
"""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

from harness import workloads
from harness.drivers.timing import Settings
from harness.processes import cpu_seconds, private_megabytes, producers
from harness.results import note, parser_for, print_table, save
from harness.text import generated

import onthefly

WORKLOADS = ["multi30k-bpe", "multi30k-unigram"]
WORDS = 12
PARTS = 6
SAMPLE_SECONDS = 0.05  # short enough to catch a producer in the middle of a bucket


class Sample(NamedTuple):
    second: int
    pairs: int
    megabytes: float  # the peak in that second


class Soaked:
    """A loader with one producer, and that producer's memory second by second."""

    def __init__(self, settings: Settings) -> None:
        others = set(producers())
        self.loader = onthefly.Loader(settings)
        self.pairs = len(next(self.loader).line)
        [self.producer] = set(producers()) - others
        self.samples: dict[int, Sample] = {}

    def take_bucket(self) -> None:
        bucket = self.loader.state_dict()["bucket"]
        while self.loader.state_dict()["bucket"] == bucket:
            self.pairs += len(next(self.loader).line)

    def sample(self, second: int) -> None:
        earlier = self.samples[second].megabytes if second in self.samples else 0
        self.samples[second] = Sample(second, self.pairs, max(earlier, private_megabytes(self.producer)))


def soak(runs: list[Soaked], seconds: float, duty: float) -> None:
    """A producer whose batches are not taken soon rests, so the pace of taking sets the use of the CPU."""

    def used() -> float:
        return time.process_time() + sum(cpu_seconds(run.producer) for run in runs)

    began, used_before = time.monotonic(), used()
    while (elapsed := time.monotonic() - began) < seconds:
        if used() - used_before < duty * elapsed:
            for run in runs:
                run.take_bucket()
        time.sleep(SAMPLE_SECONDS)
        for run in runs:
            run.sample(int(elapsed))


def settings_of(name: str, folder: Path, corpus: Settings) -> Settings:
    same_corpus = {key: corpus[key] for key in ("data", "cache_dir")}
    return workloads.prepare(name, folder) | same_corpus | {"num_workers": 1, "output": "numpy"}


def measure(folder: Path, args: argparse.Namespace) -> dict[str, list[Sample]]:
    corpus = generated(workloads.read(WORKLOADS[0]), folder, args.pairs, WORDS, new_share=1)
    runs = {name: Soaked(settings_of(name, folder, corpus)) for name in WORKLOADS}
    note(f"Running for {args.minutes:g} minutes")
    soak(list(runs.values()), 60 * args.minutes, args.duty)
    return {name: list(run.samples.values()) for name, run in runs.items()}


def row(name: str, samples: list[Sample], minutes: float) -> dict[str, str]:
    peaks: dict[str, float] = {}
    for sample in samples:
        part = int(sample.second / (60 * minutes) * PARTS) + 1
        label = f"To minute {minutes * part / PARTS:.3g}"
        peaks[label] = max(peaks.get(label, 0), sample.megabytes)
    words = {"Workload": name, "Words read": f"{2 * WORDS * samples[-1].pairs:,}"}
    return words | {label: f"{peak:.0f} MB" for label, peak in peaks.items()}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="the length of the run")
    parser.add_argument("--duty", type=float, default=1.0, help="the cores to use on average, in all; 0.2 is a fifth")
    parser.add_argument("--pairs", type=int, default=2_000_000, help="the size of the corpus")
    args = parser.parse_args()
    with workloads.scratch() as folder:
        results = measure(folder, args)
    print_table([row(name, samples, args.minutes) for name, samples in results.items()])
    save("soak", args, {name: [sample._asdict() for sample in samples] for name, samples in results.items()})


if __name__ == "__main__":
    main()
