"""Real ranks for the tests of shared work. They are forked, because importing torch takes seconds."""

import multiprocessing
import os
import socket
import time
import traceback
from datetime import timedelta

import torch
import torch.distributed as dist
from streams import signature, take, without_wait

FORK = multiprocessing.get_context("fork")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_ranks(size, work, prepare=None, address=None, timeout=120):
    """What `work(rank)` returns in each rank of a gloo world; None for one that died. `prepare(rank)` comes first."""
    address, pipes = address or f"127.0.0.1:{free_port()}", [FORK.Pipe(duplex=False) for _ in range(size)]

    def main(rank):
        torch.set_num_threads(1)  # OpenMP's threads do not come along in a fork
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        try:
            if prepare:
                prepare(rank)
            dist.init_process_group("gloo", f"tcp://{address}", timedelta(seconds=timeout), size, rank)
            dist.barrier()
            pipes[rank][1].send((work(rank), None))
        except BaseException:
            pipes[rank][1].send((None, f"rank {rank}: {traceback.format_exc()}"))

    processes = [FORK.Process(target=main, args=[rank]) for rank in range(size)]
    try:
        for process in processes:
            process.start()
        deadline, results = time.monotonic() + timeout, {}
        while len(results) < size:
            assert time.monotonic() < deadline, f"ranks hang; these did not: {results}"
            for rank, (process, (pipe, _)) in enumerate(zip(processes, pipes, strict=True)):
                has_ended = process.exitcode is not None
                if rank not in results and (pipe.poll(0.01) or has_ended):
                    results[rank], error = pipe.recv() if pipe.poll() else (None, None)
                    assert error is None, error
        return [results[rank] for rank in range(size)]
    finally:
        for process in processes:
            process.kill()
            process.join()


def follow(loader, script):
    """The batch, the state and the counts after each step. A step is a number of batches, or weights to set."""
    seen = []
    for step in script:
        if isinstance(step, dict):
            loader.set_weights(step)
        for _ in range(1 if isinstance(step, dict) else step):
            batches = [] if isinstance(step, dict) else [signature(batch) for batch in take(loader, 1)]
            seen.append((batches, without_wait(loader.state_dict()), without_wait(loader.stats())))
    return seen
