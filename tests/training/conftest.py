import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
import yaml

import onthefly
from onthefly.training.job import train

WORDS = [f"w{number}" for number in range(20)]


class Job:
    """A tiny model that learns to turn "w3 w7" into "W3 W7", in a folder of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.started = []
        self.keys = {
            "data": {"toy": self.corpus("toy", 300), "valid": self.corpus("valid", 5)},
            "src_vocab": self.write("vocab", [*WORDS, *map(str.upper, WORDS)]),
            "share_vocab": True,
            "transforms": ["tokendrop"],
            "tokendrop_temperature": 3,
            "bucket_size": 64,
            "batch_size": 8,
            "valid_batch_size": 2,
            "num_workers": 0,
            "layers": 1,
            "hidden_size": 16,
            "heads": 2,
            "transformer_ff": 32,
            "warmup_steps": 10,
            "learning_rate": 0.2,
            "train_steps": 6,
            "valid_steps": 0,
            "report_every": 1,
        }

    def write(self, name, lines):
        (self.folder / name).write_text("".join(f"{line}\n" for line in lines))
        return str(self.folder / name)

    def corpus(self, name, size, **keys):
        rng = random.Random(name)
        lines = [" ".join(rng.choices(WORDS, k=rng.randint(2, 5))) for _ in range(size)]
        sides = {"src": lines, "tgt": map(str.upper, lines)}
        return {f"path_{side}": self.write(f"{name}.{side}", text) for side, text in sides.items()} | keys

    def config(self, name, **keys):
        return self.keys | {"save_model": str(self.folder / name)} | keys

    def train(self, name, **keys):
        """In this process or its forks, which saves the imports. Gives the last checkpoint."""
        config = onthefly.load_config(self.config(name, **keys))
        if config.world_size > 1 and torch.cuda.is_available():  # there, autograd does not survive a fork
            self.finish(self.start(name, **keys))
        else:
            train(config)
        return self.load(name)

    def start(self, name, launcher=(), **keys):
        """In a new interpreter."""
        path = self.folder / f"config{len(self.started)}.yaml"
        path.write_text(yaml.safe_dump(self.config(name, **keys)))
        with path.with_suffix(".log").open("w") as log:
            process = psutil.Popen(
                [sys.executable, *launcher, "-m", "onthefly", "train", "-config", path],
                stdout=log,
                stderr=subprocess.STDOUT,
                env=os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"},
                start_new_session=True,
            )
        process.log = path.with_suffix(".log")
        self.started.append(process)
        return process

    def finish(self, *processes, status=0):
        for process in processes:
            assert process.wait(240) == status, process.log.read_text()
        return "".join(process.log.read_text() for process in processes)

    def wait_for(self, process, condition):
        deadline = time.monotonic() + 240
        while not condition():
            assert process.poll() is None and time.monotonic() < deadline, process.log.read_text()
            time.sleep(0.02)

    def steps(self, name):
        return sorted(int(path.stem.rpartition("_")[2]) for path in self.folder.glob(f"{name}_step_*.pt"))

    def path(self, name, step=None):
        return str(self.folder / f"{name}_step_{step or self.steps(name)[-1]}.pt")

    def load(self, name, step=None):
        return torch.load(self.path(name, step), weights_only=True)

    def metrics(self, name, kind):
        path = Path(self.folder / f"{name}_metrics.jsonl")
        records = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else [])
        return [record for record in records if record["kind"] == kind]

    @staticmethod
    def assert_identical(first, second):
        torch.testing.assert_close(first["model"], second["model"], rtol=0, atol=0)


@pytest.fixture
def job(tmp_path):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    job = Job(tmp_path)
    yield job
    torch.set_num_threads(threads)
    for process in job.started:
        if process.poll() is None:
            process.kill()
            process.wait()
