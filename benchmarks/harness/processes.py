"""What this process's producers use. Linux only."""

import re
from pathlib import Path

import psutil


def producers() -> list[psutil.Process]:
    return psutil.Process().children()


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def private_megabytes(process: psutil.Process) -> float:
    """Resident memory that no file backs. Mapped corpora are left out: they are the page cache's, and shared."""
    [kibibytes] = re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(kibibytes) * 1024 / 1e6
