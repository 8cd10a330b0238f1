"""The manual's commands, configs, code and links work."""

import gzip
import io
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from streams import TOY, config, rows, take, texts, write_lines

import onthefly
from onthefly.cli.main import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), ROOT / "examples/README.md"]
# The shell expands each block, but only notes down the calls of onthefly, which then run in this process.
SHELL = """
onthefly() { printf '%s\\0' "$PWD" "$@" $'\\n' >> "$CALLS"; [ "$1" != init ] || mkdir -p "$2"; }
torchrun() { while [ "$1" != onthefly ]; do shift; done; "$@"; }
srun() { shift 3; bash -c "${1/exec /}" "${@:2}"; }
scontrol() { echo first; }
export -f onthefly; export SLURM_NNODES=2 SLURM_NODEID=1
for other in make pip python cat sacrebleu your-trainer; do eval "$other() { :; }"; done
"""
TINY = {"layers": 1, "hidden_size": 16, "heads": 2, "transformer_ff": 16, "batch_size": 128, "num_workers": 0}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def named(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The starter with a smaller model, and every file that the pages name."""
    folder = tmp_path_factory.mktemp("manual")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(["init"]) == 0
        settings = yaml.safe_load(Path("data.yaml").read_text()) | TINY | {"train_steps": 2}
        Path("data.yaml").write_text(yaml.safe_dump(settings))
        Path("medical.yaml").write_text("extends: data.yaml\nsave_model: run/medical\n")
        assert main(["build_vocab"]) == main(["train"]) == 0
        for name in ["back", "encoder", "decoder", "general_step_100000"]:
            shutil.copy("run/model_step_2.pt", f"{name}.pt")
        for step in (4000, 5000, 6000):
            shutil.copy("run/model_step_2.pt", f"run/other_step_{step}.pt")
        Path("news.fi.zst").write_bytes(gzip.compress(b"the cat .\n" * 4))
        write_lines(folder / "test.en", ["the cat ."])
    return folder


def on_a_small_cpu(arguments):
    """The command for this machine: without a GPU, other machines or an end that never comes."""
    if "-gpu" in arguments:
        del arguments[(at := arguments.index("-gpu")) : at + 2]
    if "-master_ip" in arguments or "cuda" in arguments:  # tests/training runs jobs on several nodes
        return [*arguments, "-check"]
    if arguments[0] == "train" and "-config" not in arguments:
        return [*arguments, *(word for key, value in TINY.items() for word in (f"-{key}", str(value)))]
    if "-step" in arguments and "-line" in arguments:  # a line that this update really has
        loader = onthefly.Loader("data.yaml")
        drawn = rows(loader, take(loader, int(arguments[arguments.index("-step") + 1]))[-1:])
        return [*arguments[:-1], str(max(drawn)[1])]
    if arguments[0] == "stream":
        return [*arguments, "-epochs", "1"]
    return [re.sub(r"model(_step_\d000)", r"other\1", word) for word in arguments]


# The tests of examples/ run the commands of its recipes, and those of the benchmarks page take hours.
@named([page for page in PAGES[:-1] if blocks(page, "sh") and page.name != "benchmarks.md"])
def test_commands_succeed(page, trained, tmp_path, monkeypatch, capfd):
    folder, calls = shutil.copytree(trained, tmp_path / "copy"), tmp_path / "calls"
    script = SHELL + "\n".join(blocks(page, "sh")).replace(" &\n", "\n")
    subprocess.run(["bash", "-ec", script], cwd=folder, env=os.environ | {"CALLS": str(calls)}, check=True)
    commands = [call.split("\0")[:-1] for call in calls.read_text().split("\n\0")[:-1]]
    assert commands
    for directory, *arguments in commands:
        if "-output" in arguments and "inspect" in arguments:
            pytest.importorskip("matplotlib")
        if "export" in arguments:
            pytest.importorskip("ctranslate2")
        monkeypatch.chdir(directory)
        with (folder / "test.en").open("rb") as lines:
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(lines))
            assert main(on_a_small_cpu(arguments)) == 0, (arguments, capfd.readouterr().err)


@named([page for page in PAGES if blocks(page, "yaml")])
def test_configs_load(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my_noise.py").write_text(blocks(ROOT / "docs/transforms.md", "python")[0])
    Path("base.yaml").write_text(blocks(ROOT / "docs/config.md", "yaml")[0])
    for text in blocks(page, "yaml"):
        text = text.replace("  # ... training corpora ...", "  a: {path_src: a}")
        Path("c.yaml").write_text(text if "data:" in text else f"{text}data: {{a: {{path_src: a}}}}\n")
        assert onthefly.load_config("c.yaml").names("train")


def test_the_readmes_loop_runs(trained, monkeypatch):
    monkeypatch.chdir(trained)
    exec(blocks(ROOT / "README.md", "python")[0], names := {})
    assert names["state"]["index"] == 1


def test_the_transforms_and_the_mixing_of_the_manual_do_what_they_say(tmp_path):
    code = write_lines(
        tmp_path / "mine.py",
        [*blocks(ROOT / "docs/transforms.md", "python"), *blocks(ROOT / "docs/mixing.md", "python")],
    )
    keys = {"ratio": 1, "stutter_prob": 1, "mixing": f"{code}:least_seen"}
    data = {"a": {"src": ["hey"], "tgt": ["HEY"]}, "b": {"path_src": str(TOY / "test.en"), "weight": 0}}
    loader = onthefly.Loader(config(data, transforms=[f"{code}:shout", f"{code}:Stutter"], **keys))
    assert [*texts(loader, take(loader, 1)).values()] == [["<loud>", "HEY", "HEY"]]


@named(PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
