"""Two hosts, in network namespaces with a cable between them."""

import ctypes
import os
import subprocess
import time

import pytest
import torch.distributed as dist
from jobs import FORK, follow, run_ranks
from streams import config, numbered, take

import onthefly
from onthefly import Loader
from onthefly.cli.main import main
from onthefly.training.job import _load_consumer
from onthefly.vocab.planning import open_plan

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


class Hosts:
    """Ranks 0 and 1 live on the first, and the others on the second."""

    address = "10.77.0.1:29500"

    def __init__(self):
        self.names = [f"onthefly-{os.getpid()}-{number}" for number in range(2)]

    def make(self):
        for name in self.names:
            self.run(f"ip netns add {name}")
        self.run(f"ip link add cable netns {self.names[0]} type veth peer name cable netns {self.names[1]}")
        for number, name in enumerate(self.names, 1):
            self.run(f"ip -n {name} address add 10.77.0.{number}/24 dev cable")
            self.run(f"ip -n {name} link set cable up")
            self.run(f"ip -n {name} link set lo up")

    def enter(self, rank):
        with open(f"/var/run/netns/{self.names[rank >= 2]}") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
        os.environ["GLOO_SOCKET_IFNAME"] = "cable"

    def cut(self):
        self.run(f"ip -n {self.names[1]} link set cable down")

    def slow_down(self):
        for name in self.names:
            self.run(f"tc -n {name} qdisc add dev cable root tbf rate 1mbit burst 4kb latency 200ms")

    @staticmethod
    def run(command):
        subprocess.run(command.split(), check=True, capture_output=True)


def or_skip(action):
    try:
        action()
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"needs iproute2 and the right to make and shape networks: {getattr(error, 'stderr', error)}")


@pytest.fixture
def hosts():
    hosts = Hosts()
    try:
        or_skip(hosts.make)
        yield hosts
    finally:
        for name in hosts.names:
            if os.path.exists(f"/var/run/netns/{name}"):
                hosts.run(f"ip netns delete {name}")


@pytest.fixture(scope="module")
def plan():
    plan = open_plan(config({"a": numbered("a", 2500)}, bucket_size=500, batch_size=50, epochs=2, rank_timeout=3))
    take(Loader(plan, 0, 2), 1)  # the forks inherit the kernels
    return plan


def test_a_slow_link_changes_nothing(hosts, plan):
    or_skip(hosts.slow_down)

    def work(rank):
        with Loader(plan, group=dist.group.WORLD) as loader:
            return follow(loader, [40])

    expected = [follow(Loader(plan, rank, 3), [40]) for rank in range(3)]
    assert run_ranks(3, work, hosts.enter, hosts.address) == expected


def test_a_cut_link_ends_both_sides_and_each_names_a_rank_of_the_other(hosts, plan):
    barrier = FORK.Barrier(4)  # one of gloo's could itself be cut

    def work(rank):
        with pytest.raises(onthefly.OnTheFlyError) as caught, Loader(plan, group=dist.group.WORLD) as loader:
            take(loader, 2)
            barrier.wait()
            if rank == 0:
                hosts.cut()
            for _ in loader:
                time.sleep(1)  # the queue would last for longer than the timeout
        return str(caught.value)

    errors = run_ranks(4, work, hosts.enter, hosts.address)
    for error, lost in zip(errors, (3, 3, 1, 1), strict=True):
        assert f"rank {lost} on " in error and "silent for 3 seconds (rank_timeout)" in error


def test_a_cut_link_ends_train_while_it_sums_gradients(hosts, tmp_path):
    _load_consumer()
    (tmp_path / "text").write_text("a b c\n" * 50)
    keys = f"data: {{a: {{path_src: {tmp_path / 'text'}}}}}\nsave_model: {tmp_path / 'run'}\n"
    keys += "layers: 1\nhidden_size: 8\nheads: 1\ntransformer_ff: 8\ntrain_steps: 0\nreport_every: 1\nnum_workers: 0\n"
    (tmp_path / "config.yaml").write_text(f"{keys}world_size: 2\ndevice: cpu\nmaster_ip: 10.77.0.1\nrank_timeout: 2\n")

    def machine(rank):
        hosts.enter(2 * rank)
        with (tmp_path / f"{rank}.log").open("w", buffering=1) as log, pytest.MonkeyPatch.context() as patch:
            patch.setattr("sys.stderr", log)
            os._exit(main(["train", "-config", str(tmp_path / "config.yaml"), "-gpu_ranks", str(rank)]))

    machines, metrics = [FORK.Process(target=machine, args=[rank]) for rank in range(2)], tmp_path / "run_metrics.jsonl"
    try:
        for process in machines:
            process.start()
        while all(process.is_alive() for process in machines) and not (
            metrics.exists() and "loss" in metrics.read_text()
        ):
            time.sleep(0.05)
        hosts.cut()
        for rank, process in enumerate(machines):
            process.join(60)
            log = (tmp_path / f"{rank}.log").read_text()
            assert process.exitcode == 2 and f"cannot be reached: rank {1 - rank} on " in log, log
    finally:
        for process in machines:
            process.kill()
