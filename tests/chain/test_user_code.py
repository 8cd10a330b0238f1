"""What a user's transform sets or adds is not lost, and an edit of its code is noticed."""

import json
import logging
import shutil
from importlib.metadata import EntryPoint
from pathlib import Path

import numpy as np
import pytest
from streams import config, numbered, signatures, take

import onthefly.transforms as transforms
from onthefly import ConfigError, Loader, OnTheFlyError, TransformError
from onthefly.chain import registry

CODE = """
import onthefly
from beside_{unique} import WORD

TIMES = 1


def repeat(example, rng):
    example.src += [WORD] * TIMES
    return example


def mix(sources):
    return {{source.name: TIMES for source in sources}}


def noisy(example, rng, dropout=0.0):
    return example


def weigh(example, rng, value: float | str = 0.5):
    if example.line % 2:
        example.fields["w"] = value
    return example


def end(example, rng, token="</s>"):
    return example.replace(src=[*example.src, token])


@onthefly.transform(reserves=["</s>"])
def declared_end(example, rng):
    return end(example, rng)


def swap(example, rng):
    return example.replace(src=example.tgt, tgt=example.src + example.src[-1:])


def lower(example, rng):
    return example.replace(src=[word.lower() for word in example.src])
"""
DATA = {"a": numbered("a", 40)}


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(CODE.format(unique=tmp_path.name))
    Path(f"beside_{tmp_path.name}.py").write_text("WORD = 'x'\n")
    return tmp_path / "mine.py"


def resumed(before, after, caplog, between=lambda: None):
    """The warnings on resuming with other keys, and whether the batches are those of an unbroken run."""
    loader = Loader(config(DATA, batch_size=4, **before))
    take(loader, 2)
    state, expected = json.loads(json.dumps(loader.state_dict())), signatures(loader, 12)
    between()
    loader = Loader(config(DATA, batch_size=4, **after))
    caplog.clear()
    loader.load_state_dict(state)
    return caplog.text, signatures(loader, 12) == expected


@pytest.mark.parametrize("keys", [{"transforms": ["mine.py:repeat"]}, {"mixing": "mine.py:mix"}])
@pytest.mark.parametrize(("file", "old", "new"), [("mine.py", "TIMES = 1", "TIMES = 2"), ("beside_*.py", "x", "y")])
def test_an_edited_constant_is_noticed_on_resuming(mine, caplog, keys, file, old, new):
    (path,) = mine.parent.glob(file)
    notice, _ = resumed(keys, keys, caplog, lambda: path.write_text(path.read_text().replace(old, new)))
    assert f"the {next(iter(keys))} changed" in notice


@pytest.mark.parametrize(
    ("reference", "edited"), [("maker.py:f", "maker.py"), ("{package}.noise:f", "{package}/constants.py")]
)
def test_a_constant_given_to_a_factory_or_kept_in_a_package_counts(mine, caplog, monkeypatch, reference, edited):
    monkeypatch.syspath_prepend(mine.parent)
    package = f"package_{mine.parent.name}"
    Path(package).mkdir()
    files = {
        "maker.py": f"from {package}.factory import make\nf = make('x')",
        f"{package}/__init__.py": "",
        f"{package}/factory.py": "def make(word):\n    return lambda example, rng: example.replace(src=[word])",
        f"{package}/constants.py": "WORD = 'x'",
        f"{package}/noise.py": f"from {package}.constants import WORD\ndef f(example, rng):\n    return example",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    keys, path = {"transforms": [reference.format(package=package)]}, Path(edited.format(package=package))
    notice, _ = resumed(keys, keys, caplog, lambda: path.write_text(path.read_text().replace("'x'", "'y'")))
    assert "the transforms changed" in notice


def test_an_edit_that_this_process_has_not_imported_gets_a_warning(mine, caplog):
    for path, stale in ((None, False), (mine, False), (next(mine.parent.glob("beside_*.py")), True)):
        if path:
            path.write_text(path.read_text() + "# edited")
        Loader(config(DATA, transforms=["mine.py:repeat"]))
        assert ("was edited after it was imported" in caplog.text) == stale


def test_code_counts_by_its_content_and_not_by_its_path(mine, caplog):
    def save_elsewhere_on_windows():
        Path("moved.py").write_bytes(b"\xef\xbb\xbf" + mine.read_bytes().replace(b"\n", b"\r\n"))

    before, after = ({"transforms": [f"{p}:repeat"], "mixing": f"{p}:mix"} for p in (mine, "./moved.py"))
    assert resumed(before, after, caplog, save_elsewhere_on_windows) == ("", True)


def test_a_new_producer_refuses_an_edited_constant(mine):
    with Loader(config(DATA, transforms=["mine.py:repeat"], num_workers=1)) as loader:
        next(loader)
        loader.close()
        mine.write_text(mine.read_text().replace("TIMES = 1", "TIMES = 2"))
        with pytest.raises(OnTheFlyError, match="was edited while the job ran"):
            next(loader)


def test_an_option_that_is_a_key_of_the_config_gets_a_warning(mine, caplog):
    config(DATA, transforms=[{"mine.py:noisy": {"dropout": 0.2}}], dropout=0.3)
    config(DATA, transforms=["mine.py:noisy"])
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    config(DATA, transforms=["mine.py:noisy"], dropout=0.3)
    assert "dropout is a key of the config" in caplog.text
    assert '{"mine.py:noisy": {dropout: VALUE}}' in caplog.text


def test_a_field_that_a_function_sets_reaches_the_batch_and_later_steps(mine):
    data = DATA | {"b": numbered("b", 40, transforms=[])}
    (batch,) = Loader(config(data, transforms=["mine.py:weigh", "mine.py:noisy"], epochs=1, batch_size=80))
    np.testing.assert_array_equal(batch.extra["w"], np.where((batch.corpus == 0) & (batch.line % 2 == 1), 0.5, np.nan))
    (batch,) = Loader(config(DATA, transforms=["mine.py:weigh", "filter_field"], field="w", min=0.1, epochs=1))
    assert sorted(batch.line) == list(range(1, 41, 2))


def test_a_chunk_in_which_no_example_has_the_field_is_filtered_like_any_other(mine):
    keys = {"field": "w", "min": 0.1, "epochs": 1, "bucket_size": 1}
    batches = take(Loader(config(DATA, transforms=["mine.py:weigh", "filter_field"], **keys)))
    assert sorted(batch.line[0] for batch in batches) == list(range(1, 41, 2))


def test_a_field_that_is_no_number_is_an_error(mine):
    with pytest.raises(TransformError, match=r"line 1: .*example.fields\['w'\] must be a number, not 'high'"):
        Loader(config(DATA, transforms=[{"mine.py:weigh": {"value": "high"}}]))


def test_an_end_token_that_a_function_adds_is_that_token_or_an_error(mine, hub_file):
    keys = {"src_subword_model": str(hub_file("google-t5/t5-small", "tokenizer.json"))}
    for steps in (["mine.py:end", "huggingface"], ["huggingface", {"mine.py:end": {"token": "<pad>"}}]):
        with pytest.raises(TransformError, match=r"it added .* the transform suffix"):
            next(Loader(config(DATA, transforms=steps, **keys)))
    batch = next(Loader(config(DATA, transforms=["mine.py:declared_end", "huggingface"], **keys)))
    assert set(batch.src[np.arange(len(batch.line)), batch.src_lengths - 1]) == {1}


def test_an_end_token_that_a_function_moves_or_copies_is_still_that_token(mine):
    loader = Loader(
        config({"a": {"src": ["a"], "tgt": ["b"]}}, transforms=["suffix", "mine.py:swap"], src_suffix="</s>")
    )
    assert next(loader).tgt[0, -3:].tolist() == [loader.vocabs.tgt.eos] * 3


def test_an_end_token_that_comes_from_the_line_stays_text(mine):
    loader = Loader(config({"a": {"src": ["a </S>", "b </s>"]}}, transforms=["mine.py:lower"]))
    assert loader.vocabs.src.eos not in next(loader).src


def test_a_second_transform_with_a_built_in_name_is_an_error(tmp_path, monkeypatch):
    offered = EntryPoint("prefix", "theirs:Prefix", registry.ENTRY_POINT_GROUP)
    monkeypatch.setattr(registry, "entry_points", lambda group: [offered])
    with pytest.raises(ConfigError, match='"prefix" is built in, but a package offers theirs:Prefix'):
        config(DATA, transforms=["prefix"])
    shutil.copy(Path(transforms.__file__).with_name("sides.py"), tmp_path / "second.py")
    monkeypatch.setattr(transforms, "__path__", [*transforms.__path__, str(tmp_path)])
    with pytest.raises(ConfigError, match=r'two transforms are named "reverse": .*sides.Reverse and .*second.Reverse'):
        registry.built_in.__wrapped__()
