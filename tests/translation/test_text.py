"""Models whose tokenizer keeps white space, and those of the first release, whose did not."""

import json

import pytest
import torch
from text_support import CODE, TINY, language_model, write_jsonl

import onthefly
from onthefly import Translator
from onthefly.cli.main import main
from onthefly.model.checkpoint import Checkpoint
from onthefly.training.starting_point import StartingPoint
from onthefly.translation.codec import Codec
from onthefly.vocab.planning import open_plan

tokenizers = pytest.importorskip("tokenizers")
LIBRARY = tokenizers.Tokenizer.from_file(TINY)
PAIR = {"src": ["a\n b", "a b"], "tgt": ["x\n\t y\n", "z"]}
MODEL = {"layers": 1, "hidden_size": 32, "heads": 2, "transformer_ff": 32, "dropout": 0, "attention_dropout": 0}
RUN = {"optim": "adam", "learning_rate": 0.01, "decay_method": "none", "train_steps": 60, "num_workers": 0}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The settings and the checkpoint of a model that knows two pairs by heart, which differ in white space."""
    stem = tmp_path_factory.mktemp("run") / "model"
    keys = {"data": {"a": PAIR}, "transforms": ["huggingface"], "src_subword_model": TINY, "share_vocab": True}
    settings = onthefly.load_config(keys | MODEL | RUN, save_model=str(stem))
    (stem.parent / "data.yaml").write_text(json.dumps(settings.to_dict()))
    assert main(["train", "-config", str(stem.parent / "data.yaml")]) == 0
    return settings, f"{stem}_step_60.pt"


def test_line_breaks_go_in_and_come_back(trained, tmp_path):
    assert Translator(trained[1]).translate(PAIR["src"]) == PAIR["tgt"]
    (tmp_path / "in").write_bytes("a｟newline｠ b\r\na b\r\n".encode())
    main(["translate", "-model", trained[1], "-src", str(tmp_path / "in"), "-output", str(tmp_path / "out")])
    assert (tmp_path / "out").read_text() == "x｟newline｠\t y｟newline｠\nz\n"


def test_a_checkpoint_of_the_first_release_goes_on_getting_words(trained, tmp_path, caplog):
    settings, path = trained
    stored = torch.load(path)
    del stored["keeps_whitespace"]
    torch.save(stored, tmp_path / "released.pt")
    Checkpoint.read(tmp_path / "released.pt").write(tmp_path / "rewritten.pt")
    for name in ("released.pt", "rewritten.pt"):
        old = Checkpoint.read(tmp_path / name)
        assert Codec(old.config, old.vocabs, old.assets).encode(["a  b"]) == [LIBRARY.encode("a b").ids]
    keys = {"train_from": str(tmp_path / "released.pt"), "save_model": str(tmp_path / "next")}
    for given, keeps in (({}, False), ({"whitespace": "keep"}, True)):
        start = StartingPoint.find(onthefly.load_config(settings, **keys, **given))
        assert start.open_plan(start.config).keeps_whitespace("a") == keeps
    assert "Keeping the checkpoint's whitespace: collapse" in caplog.text


def test_a_line_for_a_chat_model_is_a_users_message(tmp_path):
    template = "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
    template += "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
    path = write_jsonl(tmp_path / "chats", [{"m": [{"role": "user", "content": "a"}]}])
    keys = {"transforms": ["chat", "huggingface"], "chat_template": template}
    plan = open_plan(language_model({"path_jsonl": path, "messages_field": "m"}, **keys))
    codec = Codec(plan.config, plan.vocabs, plan.assets)
    assert [codec.start + ids for ids in codec.encode([CODE])] == [
        LIBRARY.encode(f"<s>user\n{CODE}</s><s>assistant\n").ids
    ]


def test_input_that_is_cut_as_in_training_is_mentioned_once(caplog):
    plan = open_plan(language_model(["a"], src_seq_length_trunc=3))
    codec = Codec(plan.config, plan.vocabs, plan.assets)
    codec.encode(["a"])
    assert not caplog.records
    assert codec.encode([CODE]) == codec.encode([CODE]) == [LIBRARY.encode(CODE).ids[:3]]
    assert caplog.text.count("Only the first 3 tokens") == 1
