"""Several consumers, in real processes."""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch

import onthefly
from onthefly.config.training import DeviceOptions
from onthefly.errors import ConfigError, DataError
from onthefly.training.distributed import ranks
from onthefly.training.distributed.launch import Placement
from onthefly.training.job import train

SMOOTH = {"optim": "sgd", "valid_steps": 6}  # Adam would blow rounding up where a gradient is nearly zero


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("consumers", [1, 2, 3])
def test_a_restart_halfway_gives_bit_identical_weights(job, consumers):
    job.keys |= {"world_size": consumers, "train_steps": 20, "save_checkpoint_steps": 10, "accum_count": 2}
    job.train("straight")
    job.finish(job.start("resumed", train_from=job.path("straight", 10), num_workers=1))
    job.assert_identical(job.load("resumed", 20), job.load("straight", 20))


def test_four_ranks_resume_on_two_or_one_with_more_accumulation(job):
    job.keys |= SMOOTH
    job.train("four", world_size=4, save_checkpoint_steps=3)
    job.train("two", world_size=2, accum_count=2, train_from=job.path("four", 3))
    job.train("one", accum_count=4, train_from=job.path("four", 3))
    job.train("alone", accum_count=4)
    for name in ("two", "one", "alone"):
        torch.testing.assert_close(job.load(name)["model"], job.load("four")["model"])
        # Three validation batches on four ranks: each example counts once, and a rank may have none.
        assert job.metrics(name, "valid")[0]["ppl"] == pytest.approx(job.metrics("four", "valid")[0]["ppl"], rel=1e-5)


def test_four_ranks_resume_on_three_with_the_same_batches(job):
    job.keys |= SMOOTH
    job.train("four", world_size=4, train_steps=2)
    three = job.train("three", world_size=3, train_from=job.path("four"))
    job.train("alone", accum_count=[4, 3], accum_steps=[0, 2])
    torch.testing.assert_close(three["model"], job.load("alone")["model"])


@pytest.mark.skipif(torch.cuda.is_available(), reason="autograd does not survive a fork there")
def test_a_failure_of_one_rank_is_reported_and_not_its_echoes(job):
    (job.folder / "run_step_3.pt").mkdir()
    with pytest.raises(DataError, match=r"cannot write .*run_step_3\.pt"):
        train(onthefly.load_config(job.config("run", world_size=3, save_checkpoint_steps=3, overwrite=True)))


def test_two_machines_by_gpu_ranks_finish_uneven_data_with_fillers(job):
    job.keys |= SMOOTH | {"data": {"toy": job.corpus("few", 35)}, "batch_size": 5, "epochs": 1}
    keys = {"world_size": 2, "device": "cpu", "master_ip": "127.0.0.1", "master_port": free_port()}
    job.finish(*(job.start("run", gpu_ranks=[rank], **keys) for rank in (1, 0)))
    torch.testing.assert_close(job.load("run", 4)["model"], job.train("alone", accum_count=2)["model"])


def test_a_machine_stops_when_the_other_dies(job):
    job.keys |= {"world_size": 2, "device": "cpu", "master_port": free_port(), "train_steps": 0}
    first, second = (job.start("run", gpu_ranks=[rank]) for rank in (0, 1))
    job.wait_for(first, lambda: job.metrics("run", "train"))
    second.kill()
    assert first.wait(10) == 2
    assert "another rank has died or cannot be reached: rank 1" in first.log.read_text()


def test_ranks_that_differ_are_caught_at_the_start(job):
    keys = {"world_size": 2, "device": "cpu", "master_port": free_port()}
    other = {"data": {"toy": job.corpus("other", 300)}, "label_smoothing": 0}
    log = job.finish(
        job.start("run", gpu_ranks=[0], **keys), job.start("run", gpu_ranks=[1], **keys, **other), status=2
    )
    assert "ranks 0 and 1 differ" in log and "toy" in log and "label_smoothing" in log and "Traceback" not in log


@pytest.mark.parametrize(("other", "named"), [({"device": "cpu"}, "device"), ({"gpu_backend": "gloo"}, "gpu_backend")])
def test_ranks_with_different_backends_are_caught_before_they_form_a_group(monkeypatch, other, named):
    monkeypatch.setattr(ranks, "claim_device", lambda options, *place: torch.device(options.device))
    listener = socket.create_server(("127.0.0.1", 0))
    master = listener.getsockname()

    def join(rank):
        options = DeviceOptions(**{"device": "cuda"} | (other if rank == 2 else {}))
        with pytest.raises(ConfigError, match=f"ranks 0 and 2 differ in: {named}"):
            ranks.Ranks(options, Placement(rank, 3, master=master, listener=None if rank else listener))

    processes = [multiprocessing.get_context("fork").Process(target=join, args=[rank]) for rank in range(3)]
    with listener:
        for process in processes:
            process.start()
    for process in processes:
        process.join(60)
        process.kill()
    assert [process.exitcode for process in processes] == [0, 0, 0]


def test_two_torchrun_nodes_survive_the_death_of_a_rank(job):
    job.keys |= SMOOTH | {"train_steps": 60, "save_checkpoint_steps": 5, "resume": "auto"}
    torchrun = ["-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1", "--max-restarts=3"]
    torchrun += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}", "--local-addr=127.0.0.1"]
    nodes = [job.start("run", torchrun) for _ in range(2)]
    job.wait_for(nodes[0], lambda: job.steps("run"))
    nodes[1].children()[0].kill()
    job.finish(*nodes)
    assert len(job.metrics("run", "start")) > 1
    torch.testing.assert_close(
        job.load("run", 60)["model"], job.train("alone", accum_count=2)["model"], rtol=0, atol=1e-3
    )


def test_ctrl_c_makes_all_ranks_save_and_stop(job):
    parent = job.start("run", world_size=2, num_workers=1, train_steps=0)
    job.wait_for(parent, lambda: job.metrics("run", "train"))
    family = parent.children(recursive=True)
    os.killpg(parent.pid, signal.SIGINT)
    assert "Traceback" not in job.finish(parent)
    assert job.steps("run") == [job.metrics("run", "train")[-1]["step"]]
    assert len(family) >= 3 and not any(map(is_alive, family))


def test_a_transforms_exception_ends_every_rank_and_names_its_cause(job):
    code = ["def fail(example, rng):", "    raise KeyError('no such word')"]
    parent = job.start("run", world_size=2, num_workers=1, transforms=[job.write("mine.py", code) + ":fail"])
    log = job.finish(parent, status=2)
    assert "no such word" in log and "toy" in log and "another rank" not in log


@pytest.mark.skipif(torch.cuda.is_available(), reason="autograd does not survive a fork there")
@pytest.mark.parametrize("consumers", [1, 2])
def test_an_error_of_the_data_first_saves_the_last_complete_update(job, consumers):
    code = ["import os", "def fail(example, rng, marker: str):"]
    code += ["    return 1 / 0 if example.epoch and os.path.exists(marker) else example"]
    marker = job.write("marker", [])
    job.keys |= {"transforms": [{job.write("mine.py", code) + ":fail": {"marker": marker}}], "train_steps": 14}
    job.keys |= {"world_size": consumers, "accum_count": 6 // consumers}
    with pytest.raises(onthefly.TransformError, match="ZeroDivisionError"):
        job.train("run")
    assert job.steps("run") == [5]  # the fifth bucket reaches the next epoch, and four have 32 batches
    assert job.load("run")["loader"]["index"] == 30
    os.remove(marker)
    job.assert_identical(job.train("run", resume="auto"), job.train("unbroken"))


def test_a_store_is_opened_where_torchs_newer_server_takes_no_socket(monkeypatch):
    store = torch.distributed.TCPStore

    def as_in_torch_2_6(*arguments, master_listen_fd, use_libuv=True):
        if use_libuv:
            raise NotImplementedError("The libuv TCPStore backend does not support initialization with an listen fd.")
        return store(*arguments, master_listen_fd=master_listen_fd, use_libuv=False)

    monkeypatch.setattr(torch.distributed, "TCPStore", as_in_torch_2_6)
    listener = socket.create_server(("127.0.0.1", 0))
    master = listener.getsockname()
    server = ranks._meet(Placement(0, 1, master=master, listener=listener))
    server.set("key", "value")
    assert store(*master).get("key") == b"value"


def test_the_short_chaos_run_ends_with_the_unbroken_weights():
    script = Path(__file__).parents[2] / "benchmarks" / "chaos.py"
    command = [sys.executable, script, "--kills", "4", "--seed", "1"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0 and "bit-identical" in result.stdout, result.stdout + result.stderr
