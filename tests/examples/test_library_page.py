import re
import runpy
from argparse import Namespace
from pathlib import Path

import pytest

import onthefly
from onthefly.cli import init
from onthefly.cli.vocab_job import build_vocab

PAGE = (Path(__file__).resolve().parents[2] / "docs" / "library.md").read_text()
BLOCKS = re.findall(r"^```python\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


@pytest.fixture
def starter(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    init.run(Namespace(folder="."))
    build_vocab(onthefly.load_config("data.yaml"))
    return tmp_path


@pytest.mark.filterwarnings("ignore:::lightning")
def test_the_page_runs_as_one_script_without_a_main_guard(starter, frozen_heap, capfd):
    """In this process, which has imported the trainers already. A producer that ran the script would print too."""
    pytest.importorskip("lightning")
    pytest.importorskip("transformers")
    assert 2 * len(BLOCKS) == PAGE.count("```")
    (starter / "page.py").write_text("\n".join(['print("started")', *BLOCKS]))
    for value in runpy.run_path("page.py", run_name="__main__").values():
        if isinstance(value, onthefly.Loader):
            value.close()
    assert "".join(capfd.readouterr()).count("started") == 1


def test_the_page_names_every_count():
    loader = onthefly.Loader({"data": {"one": {"src": ["a b"]}}, "num_workers": 0})
    next(loader)
    stats = loader.stats()
    names = [*stats, *stats["corpora"]["one"]]
    assert [name for name in names if not re.search(rf"`{name}\b", PAGE)] == []
