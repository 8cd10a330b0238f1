"""The kernels' files on disk: whatever happens to them, the right code runs."""

import errno
import os
import runpy
from pathlib import Path

import numba
import pytest
from numba.core import codegen, compiler, config, cpu

from onthefly.kernels import compiler as our_compiler
from onthefly.kernels import machine_code

SOURCE = """
from onthefly.kernels.kernel import helper, kernel

@helper
def step(number):
    return number + {step} + TABLE[0]

@kernel
def answer(number):
    return step(number)
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Defines the kernel anew, as a new process does. Gives its result, and whether its code came from disk."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(config, "CACHE_DIR", "")
    monkeypatch.setattr(machine_code.KernelCache, "_warned", False)

    def start(step=1, table=(0,)):
        (tmp_path / "own.py").write_text(SOURCE.format(step=step))
        answer = runpy.run_path(str(tmp_path / "own.py"), {"TABLE": table}, "builtins")["answer"]
        return answer(0), bool(answer.compiled.stats.cache_hits)

    return start


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda old: old[:-9], lambda old: old[:999] + b"?" * 64 + old[1063:]]
)
def test_a_damaged_file_is_compiled_again(start, tmp_path, damage):
    start()
    (path,) = tmp_path.rglob("*.kernel")
    path.write_bytes(damage(path.read_bytes()))
    assert [start(), start()] == [(1, False), (1, True)]


def test_a_full_disk_gives_one_warning_and_never_the_old_code(start, tmp_path, monkeypatch, caplog):
    def full(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    start()
    monkeypatch.setattr(Path, "write_bytes", full)
    assert [start(2), start(2), start(1)] == [(2, False), (2, False), (1, True)]
    assert caplog.text.count("No space left") == 1 and len(list(tmp_path.rglob("*.kernel"))) == 1


def test_the_home_folder_serves_where_the_package_cannot_be_written(start, tmp_path):
    (tmp_path / "__pycache__").touch()
    assert [start(), start()] == [(1, False), (1, True)] and list(tmp_path.glob("home/**/*.kernel"))


def test_processors_versions_and_constants_each_have_their_own_file(start, monkeypatch):
    start()
    for owner, name, value in [(codegen.CPUCodegen, "magic_tuple", lambda _: "other"), (numba, "__version__", "0")]:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, value)
            assert [start(), start()] == [(1, False), (1, True)]
    assert [start(table=(5,)), start()] == [(6, False), (1, True)]


def test_the_files_unused_for_longest_make_room(start, tmp_path, monkeypatch):
    monkeypatch.setattr(machine_code, "MOST_FILES", 3)
    (folder := tmp_path / "__pycache__").mkdir()
    for age, name in enumerate(["other.pyc", "a.kernel", "b.kernel", "c.kernel", "d.kernel"]):
        (folder / name).touch()
        os.utime(folder / name, (age, age))
    start()
    assert sorted(path.name.partition(".")[0] for path in folder.iterdir()) == ["c", "d", "other", "own"]


@pytest.mark.parametrize(("owner", "name"), [(compiler.CompileResult, "_reduce"), (cpu, "CPUTargetOptions")])
def test_without_numbas_private_names_kernels_still_run(start, tmp_path, monkeypatch, caplog, owner, name):
    start()
    monkeypatch.setattr(our_compiler, "_cache_class", our_compiler._cache_class.__wrapped__)
    with monkeypatch.context() as patch:
        patch.delattr(owner, name)
        found = our_compiler._cache_class()
    monkeypatch.setattr(our_compiler, "_cache_class", lambda: found)
    assert start() == (1, False) and "has changed" in caplog.text
