"""Our byte-level BPE behind the transform huggingface: its dropout, and what a start leaves alone."""

import json
import logging
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from streams import TOY, signatures
from subword_cases import tokenizer_json
from text_support import TINY, language_model, rows_of, write_jsonl

import onthefly
from onthefly import ConfigError, Loader

tokenizers = pytest.importorskip("tokenizers")
LINES = (TOY / "valid.en").read_text().splitlines()[:60]
DROPOUT = {"src_subword_alpha": 0.3}


def decoded(ids):
    return tokenizers.Tokenizer.from_file(TINY).decode(ids, skip_special_tokens=False)


def test_dropout_splits_the_same_text_anew_but_not_in_validation():
    plain = rows_of(language_model(LINES))
    settings = language_model(LINES, epochs=2, **DROPOUT)
    rows = rows_of(settings)
    assert list(map(decoded, rows[::2])) == list(map(decoded, rows[1::2])) == list(map(decoded, plain))
    assert rows[::2] != rows[1::2] and sum(map(len, rows)) > 2.2 * sum(map(len, plain))
    data = {"a": {"src": LINES}, "valid": {"src": LINES}}
    assert rows_of(onthefly.load_config(settings, data=data), split="valid") == plain


def test_a_fresh_interpreter_resumes_dropout_from_the_hubs_cache_without_any_library(tmp_path, monkeypatch):
    model = tmp_path / "hub" / "models--some--model"
    for name, content in {"refs/main": "abc", "snapshots/abc/tokenizer_config.json": "{}"}.items():
        (model / name).parent.mkdir(parents=True)
        (model / name).write_text(content)
    shutil.copy(TINY, model / "snapshots/abc/tokenizer.json")
    (model / ".no_exist/abc").mkdir(parents=True)
    (model / ".no_exist/abc/chat_template.jinja").touch()
    monkeypatch.setenv("HF_HUB_CACHE", str(model.parent))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    settings = {"data": {"a": {"src": LINES}}, "model_task": "lm", "transforms": ["huggingface"], "batch_size": 4}
    settings |= {"src_subword_model": "some/model", "num_workers": 0, "output": "numpy", **DROPOUT}
    loader = Loader(settings)
    signatures(loader, 25)
    program = """if True:
        import json, sys, onthefly, streams
        settings, state = json.load(sys.stdin)
        loader = onthefly.Loader(settings)
        loader.load_state_dict(state)
        found = streams.signatures(loader, 20)
        print(json.dumps([found, list({"tokenizers", "huggingface_hub", "jinja2", "torch"} & set(sys.modules))]))
    """
    monkeypatch.setenv("PYTHONPATH", ":".join(str(folder) for folder in Path(__file__).parents[1:3]))
    printed = subprocess.check_output(
        [sys.executable, "-c", program], input=json.dumps([settings, loader.state_dict()]).encode()
    )
    assert json.loads(printed) == [signatures(loader, 20), []]


def test_dropout_leaves_the_same_text_to_learn_in_a_chat(tmp_path):
    pytest.importorskip("jinja2")
    chats = [
        {"messages": [{"role": role, "content": LINES[first + n]} for n, role in enumerate(["user", "assistant"] * 2)]}
        for first in range(0, 40, 4)
    ]
    template = (
        "{% for m in messages %}{% if m.role == 'user' %}Q: {{ m.content }}\nA:"
        "{% else %}{% generation %} {{ m.content }}.{% endgeneration %}{{ '\n' }}{% endif %}{% endfor %}"
    )
    corpus = {"path_jsonl": write_jsonl(tmp_path / "chats.jsonl", chats), "messages_field": "messages"}
    keys = {"transforms": ["chat", "huggingface"], "chat_template": template}
    settings = language_model(corpus, **keys, **DROPOUT)
    rows = rows_of(settings)
    assert rows != rows_of(language_model(corpus, **keys))
    for chat, ids, mask in zip(chats, rows, rows_of(settings, "loss_mask"), strict=True):
        learned = [number for number, counts in zip(ids, mask, strict=True) if counts]
        assert decoded(learned) == "".join(f" {message['content']}." for message in chat["messages"][1::2])


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"whitespace": "collapse", **DROPOUT}, "needs whitespace: keep"), ({"src_subword_nbest": -1}, "no Unigram")],
)
def test_sampling_that_cannot_work_is_refused(keys, message):
    with pytest.raises(ConfigError, match=message):
        Loader(language_model(LINES, **keys))


def test_the_log_says_once_why_a_tokenizer_goes_through_the_library(tmp_path, caplog):
    (tmp_path / "tokenizer.json").write_text(tokenizer_json({"▁": 3, "a": 2}, specials=["<unk>"]))
    data = {name: {"src": ["a a"]} for name in ("a", "b", "valid")}
    with caplog.at_level(logging.INFO, "onthefly"):
        for model in (TINY, str(tmp_path)):
            next(Loader(onthefly.load_config(language_model(LINES, src_subword_model=model), data=data)))
    [message] = [message for message in caplog.messages if "library" in message]
    assert message.startswith(str(tmp_path)) and "its model is not BPE" in message
