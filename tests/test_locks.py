"""Two opens of one file contend for its lock as two processes do."""

import errno
import fcntl

import pytest

from onthefly import locks


@pytest.fixture
def opened(tmp_path):
    with (tmp_path / "file").open("w") as first, (tmp_path / "file").open("a") as second:
        yield first, second


@pytest.mark.parametrize("take", [locks.try_lock, locks.lock_shared])
def test_a_lock_keeps_a_writer_out_until_it_is_given_up(opened, take):
    first, second = opened
    take(first)
    assert not locks.try_lock(second) and not locks.try_lock(second, best_effort=True)
    assert not locks.wait_for_lock(second, give_up=lambda: True)
    assert locks.wait_for_lock(second, give_up=lambda: locks.unlock(first))
    assert not locks.try_lock(first)


def test_only_best_effort_goes_on_when_flock_is_refused(opened, monkeypatch):
    def refuse(file, operation):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert locks.try_lock(opened[0], best_effort=True)
    with pytest.raises(OSError, match="No locks"):
        locks.try_lock(opened[0])
