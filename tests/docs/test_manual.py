"""The manual's commands, configs, code and links work.

test_benchmarks_page.py runs the benchmarks, tests/training the chaos test, and tests/examples the code of library.md.
"""

import gzip
import re
import shutil
import tomllib
from contextlib import chdir
from pathlib import Path

import pytest
import torch
import yaml
from manual_shell import STEPS, TINY, Shell
from streams import TOY, config, take, texts, write_lines

import onthefly
from onthefly.cli.main import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), ROOT / "examples/README.md"]
CLUSTERS = ROOT / "docs/clusters.md"
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
PROGRAMS = ("onthefly", "python", "make", "pip", "cp")
ONLY_NAMED = ("onmt_build_vocab", "onmt_train", "onmt_translate", "kill", "wc", "srun", "debug_transforms")


def blocks(page, language):
    return [text for kind, text in FENCED.findall(page.read_text()) if kind == language]


def inline_commands(page):
    """Those between backticks, unless they only name a command that some block spells out."""
    spelled_out = "".join(f"\n{block}" for other in PAGES for block in blocks(other, "sh"))
    spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", FENCED.sub("", page.read_text()))]
    return [
        span
        for span in dict.fromkeys(spans)
        if re.match(rf"({'|'.join(PROGRAMS)}) |[a-z][\w./]* -", span)
        and not span.startswith((*ONLY_NAMED, "python benchmarks/"))
        and (" -" in span or not re.search(rf"^{re.escape(span)}\s", spelled_out, re.MULTILINE))
    ]


def is_for_several_machines(block):
    return "torchrun" in block or "-master_ip" in block


def named(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The starter with a smaller model and SentencePiece, and every file that the pages name."""
    folder = tmp_path_factory.mktemp("manual")
    with chdir(folder):
        assert main(["init"]) == 0
        text = Path("data.yaml").read_text().replace("subwords.bpe", "unigram.model").replace("run/", "tiny/")
        settings = yaml.safe_load(text.replace("bpe, ", "sentencepiece, ")) | TINY
        settings |= {"learn_subwords_size": 120, "bucket_size": 2048, "train_steps": STEPS - 1}
        for name in ("data.yaml", "medical.yaml"):
            Path(name).write_text(yaml.safe_dump(settings))
            settings["save_model"] = "run/medical"
        Path("c.yaml").write_text("extends: data.yaml\nsrc_vocab: c.vocab\nlearn_subwords: false\n")
        assert main(["build_vocab"]) == main(["train"]) == 0
        Path("run").mkdir()
        for name in ["m", "back", "encoder", "decoder", "general_step_100000"]:
            shutil.copy(f"tiny/model_step_{STEPS - 1}.pt", f"{name}.pt")
        for step in (4000, 5000, 6000):
            shutil.copy("m.pt", f"run/model_step_{step}.pt")
        Path("news.fi.zst").write_bytes(gzip.compress(b"the cat .\n" * 4))
        for name in ("test.en", "raw.txt"):
            write_lines(folder / name, ["the cat ."])
    return folder


@pytest.fixture
def shell(clone):
    shell, threads = Shell(), torch.get_num_threads()
    torch.set_num_threads(1)
    yield shell
    torch.set_num_threads(threads)
    for machine in shell.machines:
        machine.kill()


def test_every_block_is_of_a_kind_that_is_tested():
    kinds = {kind for page in PAGES for kind, _ in FENCED.findall(page.read_text())}
    assert kinds <= {"sh", "python", "yaml", "toml", "mermaid", ""}  # the last two are a diagram and a log line


@named([page for page in PAGES if blocks(page, "sh") or inline_commands(page)])
def test_commands_and_code_succeed(page, trained, clone, shell, request):
    if page.name == "benchmarks.md":
        for path in request.getfixturevalue("small_shared").glob("data/multi30k/test*"):
            shutil.copy(path, clone)
    elif page.name != "README.md":  # those start from a bare clone
        shutil.copytree(trained, clone, dirs_exist_ok=True)
    assert shell.run("".join(block for block in blocks(page, "sh") if not is_for_several_machines(block))) == 0
    for command in inline_commands(page):
        assert shell.run(command) == 0, command
    if page.name != "library.md":
        exec("\n".join(blocks(page, "python")), {})


@pytest.mark.parametrize(
    "block", [*filter(is_for_several_machines, blocks(CLUSTERS, "sh"))], ids=lambda block: block.split()[0]
)
def test_two_machines_train_together(block, trained, clone, shell):
    if torch.cuda.is_available() and "torchrun" not in block:
        pytest.skip("autograd does not survive a fork on a machine with a GPU")
    shutil.copytree(trained, clone, dirs_exist_ok=True, ignore=shutil.ignore_patterns("model_*"))
    assert shell.run(block) == 0
    for machine in shell.machines:
        machine.join(240)
        assert machine.exitcode == 0
    ranks = 4 if "torchrun" in block else 8
    assert torch.load(f"tiny/model_step_{STEPS}.pt", weights_only=True)["loader"]["index"] == STEPS * ranks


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


def test_the_entry_point_offers_the_transform_by_name(tmp_path, monkeypatch):
    page = ROOT / "docs/transforms.md"
    [(group, names)] = tomllib.loads(*blocks(page, "toml"))["project"]["entry-points"].items()
    write_lines(tmp_path / "my_package.py", blocks(page, "python"))
    (installed := tmp_path / "my_package-1.dist-info").mkdir()
    write_lines(installed / "entry_points.txt", [f"[{group}]", *map(" = ".join, names.items())])
    monkeypatch.syspath_prepend(tmp_path)
    loader = onthefly.Loader(config({"a": {"src": ["hey"]}}, transforms=["stutter"], stutter_prob=1))
    assert [*texts(loader, take(loader, 1)).values()] == [["hey", "hey"]]


@named(PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
