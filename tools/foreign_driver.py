"""Runs in the environment of OpenNMT-py or eole, for foreign_models.py: `foreign_driver.py TOOL FOLDER...`.

In each folder the tool builds a vocabulary, trains and translates, by its own commands. The log-probabilities are
those of its last validation, which has one pair in each batch.
"""

import json
import multiprocessing
import os
import re
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import torch

COMMANDS = {
    "opennmt2": ("onmt.bin.build_vocab", "onmt.bin.train", "onmt.bin.translate_dynamic"),
    "opennmt": ("onmt.bin.build_vocab", "onmt.bin.train", "onmt.bin.translate"),
    "eole": ("eole.bin.main build_vocab", "eole.bin.main train", "eole.bin.main predict"),
}
POSITIONS = 4  # rows to keep of each stored table of sinusoids, which has 5,000


def run(command: str, config: str) -> None:
    module, *words = command.split()
    sys.argv = [module, *words, "-config", config]
    import_module(module).main()


def record_validation(tool: str) -> dict[int, tuple[float, int]]:
    """Gets each line's log-probability and its number of tokens."""
    losses = import_module("eole.utils.loss" if tool == "eole" else "onmt.utils.loss")
    owner, name = (losses.LossComputeBase, "__call__") if tool == "opennmt2" else (losses.LossCompute, "forward")
    compute, found = getattr(owner, name), {}

    def recording(self, batch, *arguments, **keywords):
        result = compute(self, batch, *arguments, **keywords)
        if not torch.is_grad_enabled():
            (line,) = batch.indices.tolist() if tool == "opennmt2" else batch["cid_line_number"]
            found[line] = -float(result[1].loss), int(result[1].n_tokens if tool == "eole" else result[1].n_words)
        return result

    setattr(owner, name, recording)
    return found


def validate_at_the_end() -> None:
    """OpenNMT-py 2.3 validates only on a GPU."""
    trainer = import_module("onmt.trainer").Trainer
    train = trainer.train

    def train_and_validate(self, *arguments, valid_iter, **keywords):
        train(self, *arguments, **keywords)
        self.validate(valid_iter)

    trainer.train = train_and_validate


def shrink() -> None:
    """Leave out what would make a fixture large: the optimizer's moments, and most of the sinusoids."""

    def short(weights):
        return {
            name: value[:POSITIONS].clone() if name.endswith(".pe.pe") else value for name, value in weights.items()
        }

    for path in Path().glob("**/*.safetensors"):
        if not path.is_symlink():
            from safetensors.torch import load_file, save_file

            save_file({name: value.clone() for name, value in short(load_file(path)).items()}, path)
    for path in Path().glob("model_step_*.pt"):
        stored = torch.load(path, weights_only=False)
        stored["optim"]["optimizer"]["state"] = {}
        torch.save(stored | ({"model": short(stored["model"])} if "model" in stored else {}), path)


def joined(line: str) -> str:
    """OpenNMT-py 2.3 leaves its output in pieces, unless they are those of onmt_tokenize."""
    return (line.replace(" ", "").replace("▁", " ") if "▁" in line else re.sub("@@( |$)", "", line)).strip()


def make(tool: str, folder: str) -> None:
    os.chdir(folder)
    with open("log.txt", "w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    build_vocab, train, translate = COMMANDS[tool]
    if not Path("src.vocab").exists():
        run(build_vocab, "vocab.yaml")
    scores = record_validation(tool)
    if tool == "opennmt2":
        validate_at_the_end()
    run(train, "train.yaml")
    expected = {"scores": [scores[line] for line in sorted(scores)]}
    if Path("translate.yaml").exists():
        for path in Path().glob("*.safetensors"):  # OpenNMT-py looks for another name than it writes
            path.with_suffix(".00.safetensors").symlink_to(path)
        run(translate, "translate.yaml")
        for path in Path().glob("*.00.safetensors"):
            path.unlink()
        expected["translations"] = list(map(joined, Path("pred.txt").read_text().splitlines()))
    shrink()
    Path("expected.json").write_text(json.dumps(expected, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    tool, *folders = sys.argv[1:]
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # OpenNMT-py reads its own checkpoints as old torches did
    for command in COMMANDS[tool]:
        import_module(command.split()[0])
    with suppress(ImportError):
        import_module("torch._dynamo")  # which every optimizer loads, slowly
    for folder in folders:
        process = multiprocessing.get_context("fork").Process(target=make, args=(tool, folder))
        process.start()
        process.join()
