"""A user's loop under torchrun, in fresh interpreters."""

import json
import os
import subprocess
import sys
from pathlib import Path

from jobs import free_port
from streams import signatures, write_lines

from onthefly import Loader

SCRIPT = """
import json, os, sys
from pathlib import Path

import torch.distributed as dist
from streams import signatures

import onthefly

settings, folder = json.loads(sys.argv[1]), Path(sys.argv[2])
attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
store, rank, size = next(dist.rendezvous("env://"))
dist.init_process_group("gloo", store=dist.PrefixStore(attempt, store), rank=rank, world_size=size)
loader = onthefly.Loader(settings, group=dist.group.WORLD)
if attempt != "0":
    loader.load_state_dict(json.loads((folder / "state").read_text()))
seen = signatures(loader, 7 if attempt == "0" else None)
(folder / f"{attempt}.{rank}").write_text(json.dumps(seen))
if rank == 0:
    (folder / "state").write_text(json.dumps(loader.state_dict()))
dist.barrier()
if attempt == "0":
    os._exit(9) if rank else signatures(loader)
# The loader is never closed.
"""


def test_a_restarted_job_goes_on_to_the_end_and_exits_cleanly_without_close(noisy, tmp_path):
    settings = noisy | {"epochs": 1, "schedule": [10]}
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--max-restarts=1"]
    command += ["--master-addr=127.0.0.1", f"--master-port={free_port()}", write_lines(tmp_path / "loop.py", [SCRIPT])]
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run(
        [*command, json.dumps(settings), tmp_path], env=environment, capture_output=True, text=True, timeout=240
    )
    assert result.returncode == 0, result.stderr
    for rank in range(2):
        before, after = (json.loads((tmp_path / f"{attempt}.{rank}").read_text()) for attempt in range(2))
        assert before + after == signatures(Loader(settings, rank, 2))
