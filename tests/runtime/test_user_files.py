"""A running loader and the files that hold a user's code."""

import os
import pickle
import subprocess
import sys

import pytest
from streams import config, numbered, signatures, take, without_wait, write_lines

from onthefly import Loader

CODE = ["def same(example, rng):", "    return example", "def even(sources):", "    return {'a': 1}"]


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "my.py", CODE)
    return config({"a": numbered("a", 50)}, transforms=["my.py:same"], mixing="my.py:even", schedule=[1])


@pytest.mark.parametrize("change", ["edit", "leave"])
def test_a_loader_goes_on_and_saves_after_the_file_is_edited_or_the_folder_is_left(settings, tmp_path, change):
    unbroken, loader = Loader(settings), Loader(settings)
    expected, state = signatures(unbroken, 3), without_wait(unbroken.state_dict())
    if change == "edit":
        write_lines(tmp_path / "my.py", ["def half_written("])
    else:
        os.chdir(tmp_path.parent)
    assert signatures(loader, 3) == expected
    assert without_wait(loader.state_dict()) == state


def test_a_pickled_loader_finds_the_code_in_a_fresh_interpreter(settings):
    loader = Loader(settings)
    take(loader, 2)
    program = "import pickle, sys; print(next(pickle.load(sys.stdin.buffer)).line.tolist())"
    done = subprocess.run([sys.executable, "-c", program], input=pickle.dumps(loader), capture_output=True, check=True)
    assert done.stdout.decode().strip() == str(next(loader).line.tolist())


def test_a_producer_runs_the_code_and_may_have_all_the_time_in_the_world(settings):
    with Loader(settings.to_dict() | {"num_workers": 1, "producer_timeout": 1e30}) as loader:
        assert signatures(loader, 3) == signatures(Loader(settings), 3)
