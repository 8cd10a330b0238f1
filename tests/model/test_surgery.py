"""`onthefly checkpoint`."""

import os
from dataclasses import replace

import pytest
import torch

from onthefly import Translator
from onthefly.cli.main import main
from onthefly.model.checkpoint import Checkpoint

TIED = {"share_embeddings": True, "share_decoder_embeddings": True}


@pytest.fixture
def output(tmp_path):
    return str(tmp_path / "new.pt")


def test_info_describes_the_model(make_checkpoint, capsys):
    path = make_checkpoint(step=1200, tags=["<2de>"], files={"a/codes": b"12345"}, transforms=["gone.py:fn"], **TIED)
    assert main(["checkpoint", "info", path]) == 0
    shown = capsys.readouterr().out
    parameters = sum(weights.numel() for weights in Checkpoint.read(path).model().parameters())
    for fact in ("1,200", f" {parameters:,}\n", "16 tokens", "<2de>", "a/codes (5 bytes)", "corpus: gone.py:fn"):
        assert fact in shown


def test_info_escapes_stored_text(make_checkpoint, capsys):
    odd = "é\x1b[2J\x9b\r\nforged\u202e"
    path = make_checkpoint(tags=[odd], files={odd: b""}, data={odd: {"path_src": odd, "transforms": [odd]}})
    assert main(["checkpoint", "info", path, "-with_config"]) == 0
    lines = capsys.readouterr().out.split("\n")
    assert all(line.isprintable() and not line.startswith("forged") for line in lines)
    assert sum("é" in line for line in lines) >= 3 and "hidden_size: 16" in lines


def test_average_is_the_mean_of_the_weights(make_checkpoint, output):
    paths = [make_checkpoint(f"{step}.pt", seed=step, step=step, **TIED) for step in (1, 3, 2)]
    replace(Checkpoint.read(paths[1]), optimizer={"state": 1}, loader={"batch": 1}).write(paths[1])
    assert main(["checkpoint", "average", *paths, "-output", output]) == 0
    averaged, parts = Checkpoint.read(output), [Checkpoint.read(path).weights for path in paths]
    for name, weights in averaged.model().state_dict().items():
        torch.testing.assert_close(weights, torch.stack([part[name] for part in parts]).mean(0))
    assert (averaged.step, averaged.optimizer, averaged.loader) == (3, None, None)
    assert averaged.weights["generator.weight"].data_ptr() == averaged.weights["encoder.embeddings.weight"].data_ptr()


@pytest.mark.parametrize("settings", [{}, TIED], ids=["separate", "tied"])
def test_combine_takes_each_half_from_its_checkpoint(make_checkpoint, output, settings):
    first = make_checkpoint("first.pt", layers=-1, enc_layers=1, dec_layers=2, **settings)
    second = make_checkpoint("second.pt", seed=1, **settings)
    assert main(["checkpoint", "combine", first, second, "-output", output]) == 0
    encoder, decoder, combined = (Checkpoint.read(path).model().state_dict() for path in (first, second, output))
    assert combined.keys() == decoder.keys()
    for name, weights in combined.items():
        assert weights.equal((encoder if name.startswith("encoder") else decoder)[name])
    assert Translator(output).translate(["a b"], min_length=1, max_length=3)[0]


@pytest.mark.parametrize("action", ["average", "combine"])
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"words": "hgfedcba"}, "src vocabularies differ"),
        ({"hidden_size": 32}, "hidden_size is 16 in one and 32"),
        ({"heads": 4}, "heads is 2 in one and 4"),
        ({"transformer_ff": 8}, "[32, 16] in one and [8, 16]"),
        ({"layers": 2}, "encoder.layers.1"),
        ({"model_task": "lm"}, "two.pt"),
    ],
)
def test_checkpoints_that_do_not_fit_are_refused(make_checkpoint, output, capsys, action, settings, message):
    paths = make_checkpoint("one.pt"), make_checkpoint("two.pt", **settings)
    assert main(["checkpoint", action, *paths, "-output", output]) == 2
    assert message in capsys.readouterr().err
    assert not os.path.exists(output)


def test_a_file_is_replaced_only_on_request(make_checkpoint, capsys):
    one, two = make_checkpoint("one.pt"), make_checkpoint("two.pt", seed=1, step=2)
    assert main(["checkpoint", "average", one, two, "-output", one]) == 2
    assert "-overwrite" in capsys.readouterr().err and Checkpoint.read(one).step == 1
    assert main(["checkpoint", "average", one, two, "-output", one, "-overwrite"]) == 0
    assert Checkpoint.read(one).step == 2
