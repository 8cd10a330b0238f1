"""The command line, the tables and the JSON files of the benchmarks."""

import argparse
import json
import os
import platform
import sys
from collections.abc import Mapping, Sequence
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

FOLDER = Path("build/benchmarks")
FORMAT_VERSION = 1


def parser_for(description: str | None) -> argparse.ArgumentParser:
    class Formatter(argparse.RawDescriptionHelpFormatter, argparse.ArgumentDefaultsHelpFormatter):
        pass

    return argparse.ArgumentParser(description=description, formatter_class=Formatter)


def note(message: str) -> None:
    """Progress goes to stderr, so that stdout holds only the tables."""
    print(message, file=sys.stderr, flush=True)


def print_table(rows: Sequence[Mapping[str, str]]) -> None:
    """Markdown, with the first column on the left and the others, which hold figures, on the right."""
    names = list(rows[0])
    lines = [names, ["---"] + ["---:"] * (len(names) - 1), *([row[name] for name in names] for row in rows)]
    print(*(f"| {' | '.join(line)} |" for line in lines), sep="\n", end="\n\n")


def save(name: str, args: argparse.Namespace, results: Any) -> None:
    path = FOLDER / f"{name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    record = {"version": FORMAT_VERSION, "date": str(date.today()), "machine": _machine(), "options": vars(args)}
    path.write_text(json.dumps(record | {"results": results}, indent=1, default=str) + "\n")
    note(f"Wrote {path}")


def _machine() -> dict[str, Any]:
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    return {
        "processor": models[0].partition(": ")[2] if models else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "load": os.getloadavg()[0],
        "python": platform.python_version(),
        **{package: version(package) for package in ("torch", "numpy", "numba")},
    }
