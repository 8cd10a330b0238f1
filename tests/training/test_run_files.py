"""What a run writes besides its checkpoints: nothing that ends it when the disk is full, and no secrets."""

import errno
import json
import os
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from onthefly.cli.main import main
from onthefly.errors import DataError
from onthefly.training.reporting import RecordFile

needs_full_device = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@needs_full_device
def test_a_run_outlives_the_disk_of_its_log_metrics_board_and_translations(job, monkeypatch, caplog, capsys):
    pytest.importorskip("tensorboard")

    def full(descriptor, content, write=os.write):
        if Path(f"/proc/self/fd/{descriptor}").resolve().is_relative_to(job.folder):
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(descriptor, content)

    monkeypatch.setattr(os, "write", full)
    (job.folder / "valid_step_6.txt").symlink_to("/dev/full")
    job.keys |= {"valid_steps": 6, "valid_metrics": "chrf", "dump_preds": str(job.folder)}
    job.train("run", log_file=str(job.folder / "log"), tensorboard=True, tensorboard_log_dir=str(job.folder / "board"))
    assert job.steps("run") == [6] and "Traceback" not in capsys.readouterr().err
    assert [caplog.text.count(name) for name in ("/log: No space", "jsonl: No space", "No space")] == [1, 1, 4]


def test_a_record_is_whole_or_absent_and_writing_goes_on_once_there_is_room(tmp_path):
    script = """
import pathlib, resource, sys
from onthefly.training.reporting import RecordFile
file = RecordFile(pathlib.Path(sys.argv[1]))
for number, room in enumerate([100, 20, 20, 100]):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
    file.write(b'{"number": %d}\\n' % number)
"""
    done = subprocess.run([sys.executable, "-B", "-c", script, tmp_path / "a"], capture_output=True, check=True)
    assert [json.loads(line)["number"] for line in (tmp_path / "a").read_text().splitlines()] == [0, 3]
    assert done.stderr.count(b"Cannot write") == 1


def test_a_path_that_can_never_be_written_is_an_error(tmp_path):
    with pytest.raises(DataError, match="Choose another log_file"):
        RecordFile(tmp_path, "log_file")


@needs_full_device
def test_a_full_disk_under_the_standard_streams_leaves_the_status_to_the_command(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "onthefly"]
        assert (
            subprocess.run([*command, "train", "-config", tmp_path / "no"], stderr=full, env=environment).returncode
            == 2
        )
        done = subprocess.run(
            [*command, "init", tmp_path / "new"], stdout=full, stderr=subprocess.PIPE, env=environment
        )
    assert done.returncode == 2 and b"cannot write standard output" in done.stderr


def test_a_signature_reaches_neither_checkpoint_nor_log_nor_report(job, capsys, caplog, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    config = ["-config", str(job.folder / "run_config.yaml")]
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=job.folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/toy.src"
        job.keys["data"]["toy"]["path_src"] = f"{url}?sig=hush"
        stored = job.train("run", train_steps=2, log_file=str(job.folder / "log"))["config"]
        assert main(["debug_transforms", *config, "-step", "2"]) == main(["cache", "list", *config]) == 0
        assert main(["inspect", *config, "-output", str(job.folder / "report.html")]) == 0
        server.shutdown()
    assert stored["data"]["toy"]["path_src"] == [f"{url}?<hidden>"] and "Using the given config" not in caplog.text
    assert [path.name for path in job.folder.iterdir() if b"sig=hush" in path.read_bytes()] == ["run_config.yaml"]
    assert "hush" not in "".join(capsys.readouterr()) + caplog.text


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        """Stay quiet."""
