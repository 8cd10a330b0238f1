"""Running the manual's shell commands on the CPU, with a tiny model and few updates.

`your-trainer`, which the manual leaves to the reader, is the one program that is made up here. Commands that cannot run
in this shell are left out by name in tests/docs/test_manual.py.
"""

import multiprocessing
import os
import runpy
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from streams import rows, take

import onthefly
from onthefly.cli.main import main

TINY = {"layers": 1, "hidden_size": 16, "heads": 2, "transformer_ff": 16, "batch_size": 256, "num_workers": 0}
STEPS = 3
BRIEFLY = [word for key, value in (TINY | {"train_steps": STEPS}).items() for word in (f"-{key}", str(value))]

# Bash runs the pages, with their loops, pipes and redirections. It hands each call of onthefly or of a script to this
# process, which has done the slow imports, and waits for the status.
SHELL = r"""
set -eo pipefail
call() (
    exec 8<&0 9>&1
    { printf '%s\0' $BASHPID "$@"; echo; } >&$CALLS
    read -u $STATUSES status
    exit $status
)
onthefly() { call onthefly "$@"; }
python() { call "$@"; }
for script in bin/*.py; do eval "$script() { test -x $script && call $script \"\$@\"; }"; done
sacrebleu() { "$PYTHON" -m sacrebleu "$@"; }
torchrun() {  # two nodes of two ranks
    local nodes=() words=("${@/first:29400/127.0.0.1:$PORT}")
    words=("${words[@]/#4/2}")
    for node in 1 2; do
        "$PYTHON" -m torch.distributed.run --local-addr 127.0.0.1 "${words[@]/cuda/cpu}" $BRIEFLY & nodes+=($!)
    done
    for node in "${nodes[@]}"; do wait $node; done
}

your-trainer() { head -n 100 | grep -cP '\t'; }
"""


def on_a_small_cpu(arguments):
    """The command without a GPU, and with an end in sight."""
    if "-gpu" in arguments:
        del arguments[(at := arguments.index("-gpu")) : at + 2]
    if "-step" in arguments and "-line" in arguments:  # a line that this update really has
        loader = onthefly.Loader("data.yaml")
        drawn = rows(loader, take(loader, int(arguments[arguments.index("-step") + 1]))[-1:])
        return [*arguments[:-1], str(max(drawn)[1])]
    return arguments + BRIEFLY if arguments[0] == "train" else arguments


def give_the_last_checkpoint_its_name(arguments):
    """The name that it would have after the config's whole run."""
    whole = onthefly.load_config(arguments[arguments.index("-config") + 1] if "-config" in arguments else "data.yaml")
    last, name = (Path(f"{whole.save_model}_step_{step}.pt") for step in (STEPS, whole.train_steps))
    if last.exists() and not name.exists():
        shutil.copy(last, name)


class Shell:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as server:
            self.port = str(server.getsockname()[1])
        self.machines = []

    def run(self, script):
        (calls, caller), (listener, statuses) = os.pipe(), os.pipe()
        names = {"CALLS": str(caller), "STATUSES": str(listener), "PORT": self.port, "PYTHON": sys.executable}
        bash = subprocess.Popen(
            ["bash", "-c", SHELL + script.replace(" &\n", "\n")],  # one call at a time
            env=os.environ | names | {"BRIEFLY": " ".join(BRIEFLY), "GLOO_SOCKET_IFNAME": "lo"},
            stdin=subprocess.DEVNULL,
            pass_fds=(caller, listener),
            start_new_session=True,
        )
        os.close(caller)
        os.close(listener)
        try:
            with open(calls) as lines, open(statuses, "w") as answers:
                for line in lines:
                    print(self.answer(*line.split("\0")[:-1]), file=answers, flush=True)
            return bash.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(bash.pid, signal.SIGTERM)

    def answer(self, pid, program, *arguments):
        """Runs a call with the caller's folder, input and output."""
        with pytest.MonkeyPatch.context() as patch, ExitStack() as files:
            patch.chdir(f"/proc/{pid}/cwd")
            if "-master_ip" in arguments:
                return self.start_machine(["localhost" if word == "first" else word for word in arguments])
            patch.setattr(sys, "stdin", files.enter_context(open(f"/proc/{pid}/fd/8")))
            patch.setattr(sys, "stdout", files.enter_context(open(f"/proc/{pid}/fd/9", "a")))
            if program != "onthefly":
                return self.run_script(program, list(arguments), patch)
            if "-output" in arguments and "inspect" in arguments:
                pytest.importorskip("matplotlib")
            if "export" in arguments:
                pytest.importorskip("ctranslate2")
            status = main(on_a_small_cpu(list(arguments)))
            if arguments[0] == "train" and status == 0:
                give_the_last_checkpoint_its_name(arguments)
            return status

    def run_script(self, path, arguments, patch):
        briefly = ["--steps", "1"] if path.startswith("examples/") else BRIEFLY if path == "bin/train.py" else []
        patch.setattr(sys, "argv", [path, *arguments, *briefly])
        patch.syspath_prepend(Path(path).parent.resolve())
        try:
            runpy.run_path(path, run_name="__main__")
        except SystemExit as ended:
            return ended.code or 0
        return 0

    def start_machine(self, arguments):
        """In a fork, and without waiting: the next command may be for the other machine."""
        arguments += [*BRIEFLY, "-device", "cpu", "-master_port", self.port]
        self.machines.append(multiprocessing.get_context("fork").Process(target=lambda: sys.exit(main(arguments))))
        self.machines[-1].start()
        return 0
