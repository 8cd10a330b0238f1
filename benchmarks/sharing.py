"""What sharing the work among ranks costs, and what steering the mix costs. Linux only.

Ranks are forked, have one producer each, and only take batches. CPU time is that of all ranks and producers, from one
moment at which they have read as far ahead as they may to another, so a few cores can stand in for many.
"""

import multiprocessing
import os
import socket
import struct
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from statistics import median

import psutil
import torch
import torch.distributed as dist
from harness import workloads
from harness.drivers.timing import Settings
from harness.processes import cpu_seconds, producers
from harness.results import note, parser_for, print_table, save

import onthefly

WORKLOAD = "multi30k-bpe"
WARM_UP_BUCKETS = 2  # for each producer
STEERING_EVERY = 10  # buckets
TCP_BYTES_RECEIVED = 128  # where Linux has it in `tcp_info`
FORK = multiprocessing.get_context("fork")


def own_cpu_seconds(children: list[psutil.Process]) -> float:
    """Finding the producers takes a look at every process of the machine, which must not count."""
    return time.process_time() + sum(map(cpu_seconds, children))


def received_bytes() -> int:
    """By the kernel's count, over all of this process's TCP connections."""
    total = 0
    for connection in psutil.Process().net_connections("tcp"):
        with suppress(OSError), socket.socket(fileno=os.dup(connection.fd)) as copy:
            info = copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256)
            total += struct.unpack_from("Q", info, TCP_BYTES_RECEIVED)[0]
    return total


def settle(children: list[psutil.Process]) -> None:
    """Wait until no rank's producer works any more."""
    while True:
        before = sum(map(cpu_seconds, children))
        time.sleep(1)
        dist.all_reduce(busy := torch.tensor(sum(map(cpu_seconds, children)) - before))
        if not busy:
            return


def one_rank(settings: Settings, buckets: int) -> list[float]:
    """The rank's CPU seconds with its producers and without, and its bytes received, pairs and batches."""
    size = dist.get_world_size()
    with onthefly.Loader(settings | {"num_workers": 1}, group=dist.group.WORLD) as loader:
        while (state := loader.state_dict())["bucket"] < WARM_UP_BUCKETS * size:
            next(loader)
        rounds = buckets * state["bucket_index"] // state["bucket"] // size
        settle(children := producers())
        received, seconds, in_rank = received_bytes(), own_cpu_seconds(children), time.process_time()
        pairs = sum(len(batch.line) for batch in islice(loader, rounds))
        settle(children)
        seconds, in_rank = own_cpu_seconds(children) - seconds, time.process_time() - in_rank
        return [seconds, in_rank, received_bytes() - received, pairs, rounds]


def job(settings: Settings, size: int, buckets: int) -> dict[str, float]:
    results = FORK.SimpleQueue()

    def run(rank: int, store: str) -> None:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        dist.init_process_group("gloo", f"file://{store}", world_size=size, rank=rank)
        results.put(one_rank(settings, buckets))

    with tempfile.TemporaryDirectory() as folder:
        ranks = [FORK.Process(target=run, args=[rank, f"{folder}/store"]) for rank in range(size)]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join()
    if any(rank.exitcode for rank in ranks):
        raise SystemExit("A rank failed.")
    seconds, in_ranks, received, pairs, batches = map(sum, zip(*(results.get() for _ in ranks), strict=True))
    return {
        "cpu_microseconds_per_pair": 1e6 * seconds / pairs,
        "of_those_in_ranks": 1e6 * in_ranks / pairs,
        "bytes_per_batch": received / batches,
    }


def measure_ranks(settings: Settings, sizes: Sequence[int], buckets: int) -> dict[int, dict[str, float]]:
    results = {}
    for size in sizes:
        results[size] = job(settings, size, buckets)
        note(f"With {size}: {results[size]}")
    return results


def rank_rows(results: dict[int, dict[str, float]]) -> list[dict[str, str]]:
    """A rank builds one in `size` of its own batches, and those do not travel."""
    first = next(iter(results.values()))["cpu_microseconds_per_pair"]
    return [
        {
            "Ranks": str(size),
            "CPU per pair, µs": f"{found['cpu_microseconds_per_pair']:.2f}",
            "Ratio": f"{found['cpu_microseconds_per_pair'] / first:.2f}",
            "Of that in the ranks, µs": f"{found['of_those_in_ranks']:.2f}",
            "Bytes received per batch": f"{found['bytes_per_batch']:,.0f}",
            "Per batch that travels": f"{found['bytes_per_batch'] * size / (size - 1):,.0f}" if size > 1 else "",
        }
        for size, found in results.items()
    ]


def take_buckets(loader: onthefly.Loader, buckets: int) -> int:
    """The pairs up to the first batch of the bucket that many further on."""
    pairs = 0
    for _ in range(buckets):
        left = loader.state_dict()["untaken"] or 0
        while left >= 0:
            rows = len(next(loader).line)
            pairs, left = pairs + rows, left - rows
    return pairs


def measure_steering(settings: Settings, buckets: int, repeats: int) -> dict[str, float]:
    """Pairs/s with a call in every ten buckets, as a share of those without: by the clock, and by CPU time."""
    [corpus] = settings["data"].values()
    with onthefly.Loader(settings | {"data": {"one": corpus, "two": corpus}, "num_workers": 2}) as loader:

        def speeds(steers: bool) -> tuple[float, float]:
            pairs, began, seconds = 0, time.perf_counter(), own_cpu_seconds(children)
            for call in range(max(1, buckets // STEERING_EVERY)):
                if steers:
                    loader.set_weights({"one": 1 + call % 2 / 10})
                pairs += take_buckets(loader, STEERING_EVERY)
            return pairs / (time.perf_counter() - began), pairs / (own_cpu_seconds(children) - seconds)

        take_buckets(loader, STEERING_EVERY)
        children = producers()
        turns = [(speeds(True), speeds(False)) for _ in range(repeats)]
    return {
        name: median(steered[number] / plain[number] for steered, plain in turns)
        for number, name in enumerate(("by the clock", "by CPU time"))
    }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--ranks", nargs="*", type=int, default=[1, 4, 16], help="the sizes of the jobs")
    parser.add_argument("--buckets", type=int, default=100, help="in each measurement")
    parser.add_argument("--repeats", type=int, default=3, help="of the measurement of steering; 0 leaves it out")
    args = parser.parse_args()
    with workloads.scratch() as folder:
        settings = workloads.prepare(WORKLOAD, folder)
        ranks = measure_ranks(settings, args.ranks, args.buckets)
        steering = measure_steering(settings, args.buckets, args.repeats) if args.repeats else {}
    if ranks:
        print_table(rank_rows(ranks))
    if steering:
        shares = {name.capitalize(): f"{share:.2f}" for name, share in steering.items()}
        print_table([{"Measure": "Pairs/s, steered against plain", **shares}])
    save("sharing", args, {"ranks": ranks, "steering": steering})


if __name__ == "__main__":
    main()
