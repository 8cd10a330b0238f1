"""Tokens per second from raw JSON lines to packed rows of 2,048, beside `datasets`, Zephon and fastokens.

Each system runs in a fresh process that is pinned to one core. Figures are for the first epoch, by CPU time, without
loading the tokenizer. onthefly parses the JSON once, when it indexes the file, so its lead is also given with that.
Then come padding, the time to load GPT-2's tokenizer, and a producer's peak private memory.
"""

import argparse
import math
import sys
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from harness import documents, workloads
from harness.results import note, parser_for, print_table, save
from harness.systems import DATASETS, DOCUMENTS, FASTOKENS, ZEPHON, System
from huggingface_hub import hf_hub_download

GPT2, SMOLLM2, T5 = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small"
SPECIALS = {GPT2: [50256], SMOLLM2: [0, 1, 2]}  # each system frames and pads in its own way
PEERS = {peer.key: peer for peer in (DATASETS, ZEPHON, FASTOKENS)}
# The share of all tokens that may differ. The peers drop what does not fill a row, and the library's dropout
# gives a dropped merge more chances than subword-nmt's, which is ours. Without any dropout 60% would differ.
SAME_WORK, SAME_DROPOUT = 0.01, 0.3
Work = dict[str, Any]


class Workload(NamedTuple):
    corpus: str
    model: str = GPT2
    dropout: float = 0
    peers: tuple[System, ...] = (DATASETS,)


WORKLOADS = {
    "prose": Workload("prose", peers=tuple(PEERS.values())),
    "code": Workload("code"),
    "dropout": Workload("prose", dropout=0.1),
    "chats": Workload("chats", SMOLLM2),
}
MEMORY = {
    "prose": ("prose", GPT2),
    "documents of 4 MB": ("long_documents", GPT2),
    "one token a byte": ("token_a_byte", GPT2),
    "documents of 4 MB, T5 through the library": ("long_documents", T5),
}


class Benchmark:
    def __init__(self, folder: Path, args: argparse.Namespace) -> None:
        self.folder, self.args, self._paths = folder, args, dict[str, str]()

    def path(self, corpus: str) -> str:
        if corpus not in self._paths:
            records = getattr(documents, corpus)()
            self._paths[corpus] = documents.written(records, self.folder / corpus, self.args.megabytes)
        return self._paths[corpus]

    def epoch(self, system: System, name: str, **keys: Any) -> Work:
        note(f"{name}: {system.name}")
        corpus, model, dropout, _ = WORKLOADS[name]
        task = {"path": self.path(corpus), "model": folder_of(model), "specials": SPECIALS[model], "dropout": dropout}
        ours = {"repeats": self.args.repeats, "cache_dir": str(self.folder / "cache")} if system is DOCUMENTS else {}
        return system.run("epoch", cores=1, chat=corpus == "chats", **task, **ours, **keys)

    def speeds(self, name: str) -> dict[str, Work]:
        works = {DOCUMENTS.name: self.epoch(DOCUMENTS, name)}
        for peer in WORKLOADS[name].peers:
            if peer.key in self.args.peers:
                works[peer.name] = self.epoch(peer, name)
                require_same_work(works[DOCUMENTS.name], works[peer.name], peer.name, WORKLOADS[name].dropout)
        return {system: {key: work[key] for key in work.keys() - {"counts"}} for system, work in works.items()}

    def others(self) -> dict[str, str]:
        found = {}
        for mode in ("concat", "split"):
            found[f"Padding of prose with `{mode}`"] = (
                f"{self.epoch(DOCUMENTS, 'prose', pack_mode=mode)['padding']:.2%}"
            )
        loads = [DOCUMENTS.run("load_tokenizer", cores=1, model=folder_of(GPT2)) for _ in range(self.args.repeats)]
        found["Loading GPT-2's tokenizer, with Numba and the kernels"] = f"{median(loads):.2f} s"
        for label, (corpus, model) in list(MEMORY.items())[: self.args.memory_cases]:
            note(f"memory: {label}")
            task = {"path": self.path(corpus), "model": folder_of(model), "cache_dir": str(self.folder / "cache")}
            peak = DOCUMENTS.run("peak_memory", bucket=4 if model == GPT2 else 0, **task)
            found[f"A producer's peak private memory: {label}"] = f"{peak:.0f} MB"
        return found


@cache
def folder_of(model: str) -> str:
    for name in ("config.json", "tokenizer_config.json", "tokenizer.json"):
        path = hf_hub_download(model, name)
    return str(Path(path).parent)


def require_same_work(ours: Work, theirs: Work, peer: str, dropout: float) -> None:
    """Each id must have come as often, and as many tokens must carry loss."""
    other = np.abs(np.subtract(ours["counts"], theirs["counts"])).sum() / ours["tokens"]
    masks = abs(ours["learned"] - theirs["learned"]) / max(1, ours["learned"])
    if max(other, masks) > (SAME_DROPOUT if dropout else SAME_WORK):
        sys.exit(f"{peer} did other work: its counts of ids differ by {other:.1%}, and its loss masks by {masks:.1%}.")


def rows(name: str, works: dict[str, Work]) -> list[dict[str, str]]:
    """The lead is by the time for the same text, since with dropout onthefly makes more tokens of it."""
    ours = works[DOCUMENTS.name]
    return [
        {
            "Workload": name if work is ours else "",
            "System": system,
            "Tokens": f"{work['tokens']:,}",
            "Tokens/s": f"{work['tokens'] / work['seconds']:,.0f}",
            "onthefly's lead": "" if work is ours else f"{work['seconds'] / ours['seconds']:#.3g}×",
            "With indexing": "" if work is ours else f"{work['seconds'] / (ours['seconds'] + ours['indexing']):#.3g}×",
        }
        for system, work in works.items()
    ]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--workloads", nargs="*", choices=WORKLOADS, default=list(WORKLOADS), help="which to time")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="whom to compare with")
    parser.add_argument("--repeats", type=int, default=5, help="onthefly's epochs and starts")
    parser.add_argument("--megabytes", type=float, default=math.inf, help="take only so much of each corpus")
    parser.add_argument("--memory-cases", type=int, default=len(MEMORY), help="measure only the first few")
    parser.add_argument("--only-speed", action="store_true", help="leave out the second table")
    args = parser.parse_args()
    with workloads.scratch() as folder:
        benchmark = Benchmark(folder, args)
        speeds = {name: benchmark.speeds(name) for name in args.workloads}
        if speeds:
            print_table([row for name, works in speeds.items() for row in rows(name, works)])
        if others := {} if args.only_speed else benchmark.others():
            print_table([{"Measure": label, "onthefly": value} for label, value in others.items()])
    save("documents", args, speeds | others)


if __name__ == "__main__":
    main()
