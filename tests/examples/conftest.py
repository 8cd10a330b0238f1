import runpy
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A working directory that looks like the repository's root to the examples, and takes what they write."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "onthefly").mkdir()
    (tmp_path / "onthefly" / "starter").symlink_to(ROOT / "onthefly" / "starter")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def script(checkout, monkeypatch):
    """Runs an example as `python examples/NAME.py --key value` would, but in this process. Gives its globals."""
    monkeypatch.syspath_prepend(ROOT / "examples")

    def run(name, **flags):
        monkeypatch.setattr(sys, "argv", [name, *(f"--{key}={value}" for key, value in flags.items())])
        return runpy.run_path(f"examples/{name}.py", run_name="__main__")

    return run
