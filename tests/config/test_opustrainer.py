"""OpusTrainer's configs, from the file to the lines of `onthefly stream`."""

import gzip
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import sentencepiece
from transform_support import assert_follows

from onthefly import ConfigError, Loader, load_config
from onthefly.cli import pipe
from onthefly.subwords.learn import learn

ONE = "datasets: {a: a.tsv}\nstages: [only]\nonly: [a 1, until a 1]\n"
THREE = """
datasets:
  clean: clean.tsv.gz
  web: web.tsv
  spare: missing.tsv
stages: [warm, mixed, last]
loud: &loud
  - UpperCase: 1
modifiers:
  - Prefix: 1
    max_words: 2
warm:
  - clean 1
  - web 0
  - until clean 2
mixed:
  mix: [clean 0.25, web 0.75, until web 1]
  modifiers:
    - Prefix: 1.0
      max_words: 2
      template: "hint {trg} "
    - *loud
last:
  mix: [clean 1, until clean 1]
  modifiers: []
seed: 7
num_fields: 2
trainer: touch ran
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The config is not in the working folder, since its paths are relative to itself."""
    monkeypatch.chdir(tmp_path)
    Path("job").mkdir()


def write(name, text):
    path = Path("job", name)
    path.write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return path


def streamed(text, **keys):
    with open("out.tsv", "w+b") as file:
        pipe.write_stream(load_config(write("c.yml", text), num_workers=0, **keys), file.fileno())
        file.seek(0)
        return [line.split("\t") for line in file.read().decode().split("\n")[:-1]]


@pytest.fixture
def three():
    write("clean.tsv.gz", "".join(f"c{n}\tü v\t0-0\n" for n in range(40)))
    write("web.tsv", "".join(f"w{n}\tü v\n" for n in range(30)))
    return write("c.yml", THREE)


def test_each_stage_has_its_mix_and_modifiers_and_the_last_ends_the_stream(three):
    command = [sys.executable, "-m", "onthefly", "stream", "-config", str(three), "-num_workers", "1"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, check=True)
    lines = [re.sub(r"\d+", "", line) for line in done.stdout.splitlines()]
    assert set(lines[:80]) == {"__start__ ü v __end__ c\tü v"}
    assert Counter(lines[80:120]) == {"HINT Ü V W\tÜ V": 30, "HINT Ü V C\tÜ V": 10}
    assert lines[120:] == ["c\tü v"] * 40
    assert re.search(r"No effect here: trainer \(it is never run.*loud.*datasets.spare", done.stderr)
    assert not list(Path().rglob("ran"))


def test_a_loader_resumes_in_any_stage_and_ends_where_the_stream_does(three):
    def loader():
        return Loader(load_config(three, num_workers=0, output="numpy", batch_size=20))

    whole, states, rows = loader(), [], []
    for batch in whole:
        states.append(whole.state_dict())
        rows.append(batch.line.tolist())
    assert sum(map(len, rows)) == 160
    for taken in (2, 5, 7, len(rows)):
        resumed = loader()
        resumed.load_state_dict(states[taken - 1])
        assert [batch.line.tolist() for batch in resumed] == rows[taken:]


def test_loading_reads_no_data_and_our_keys_may_stand_beside_theirs(caplog):
    text = ONE.replace("[only]", "[only, later]").replace("until a 1", "until a inf") + "later: [a 1, until a 1]\n"
    text += "modifiers: [TitleCase: 0.1]\ntransforms: [filtertoolong]\ndata: {valid: {path_tsv: v.tsv}}\n"
    config = load_config(write("c.yml", text), seed=3)
    assert (config.seed, config.until, config.schedule, config.names("valid")) == (3, None, [], ["valid"])
    assert config.transforms_of("a") == [{"titlecase": {"prob": 0.1}}, "filtertoolong"]
    assert "later (never reached)" in caplog.text and "add -num_fields 3" in caplog.text
    assert load_config(config.to_dict()) == config


def test_lines_without_their_fields_are_skipped_and_alignments_pass_through():
    write("a.tsv", "a b\tB A\t0-1 1-0\n" * 5 + "a\tA\n\tA\t0-0\n")
    assert streamed(ONE + "modifiers: false\n", num_fields=3) == [["a b", "B A", "0-1 1-0"]] * 5


def test_merge_may_differ_by_stage_and_stand_anywhere():
    write("a.tsv", "a\tA\t0-0\n" * 12)
    text = ONE.replace("[only]", "[only, plain]") + "plain: {mix: [a 1, until a 1], modifiers: }\nnum_fields: 3\n"
    rows = streamed(text + "modifiers: [TitleCase: 1, {Merge: 1, min_lines: 3, max_lines: 3}]")
    assert rows == [["A A A", "A A A", "0-0 1-1 2-2"]] * 4 + [["a", "A", "0-0"]] * 12


def test_naming_one_kind_of_typo_turns_off_the_others():
    write("a.tsv", "aa b\tA\n" * 2000)
    assert_follows((src for src, _ in streamed(ONE + "modifiers: [{Typos: 0.5, unichar: 0.5}]")), {"aa b": 3, "a b": 1})


def test_tags_detokenize_by_stage_and_leave_the_alignments_out():
    pytest.importorskip("sacremoses")
    write("a.tsv", "good , cat\t好 猫 &amp;\t2-1\n")
    text = ONE.replace("[only]", "[only, joined]") + "modifiers: [Tags: 1]\njoined:\n  mix: [a 1, until a 1]\n"
    rows = streamed(text + "  modifiers: [{Tags: 0, custom_detok_src: en, custom_detok_trg: 'moses:zh'}]")
    assert rows == [["good , __source__ cat __target__ 猫 __done__", "好 猫 &amp;"], ["good, cat", "好猫 &"]]


def test_noise_in_text_with_spacers_stands_between_spaces():
    write("a.tsv", "my ▁ cat .\t我 的 猫 。\t2-2\n" * 50)
    rows = streamed(
        ONE + "modifiers: [{Tags: 1, augment: 1, tag: 0, custom_detok_src: icu:en, custom_detok_trg: icu:zh}]"
    )
    assert len({src for src, _ in rows}) == 50
    assert all(tgt == f"我的猫 {re.fullmatch(r'my cat (.+) .', src)[1]} 。" for src, tgt in rows)


def test_with_models_the_text_is_raw_and_links_count_the_pieces_that_the_library_makes():
    options = {"byte_fallback": True, "hard_vocab_limit": False, "character_coverage": 1.0}
    model = write("v.spm", "")
    model.write_bytes(learn("sentencepiece", ["my fine cat. a cat, my cats", "我的 猫 。 我的"] * 9, 290, options))
    write("a.tsv", "my ▁ ﬁne ▁ cat .\t我的 好 猫 。\t0-0 2-1 4-2 5-3\n")
    tags = "{Tags: 0, custom_detok_src: icu:en, custom_detok_trg: icu:zh, spm_vocab_src: v.spm, spm_vocab_trg: v.spm}"
    [(src, tgt, links)] = streamed(f"{ONE}modifiers: [{tags}]")
    assert (src, tgt) == ("my fine cat.", "我的好猫。")

    def pieces_of(text, word):
        library, start = sentencepiece.SentencePieceProcessor(model_file=str(model)), text.index(word)
        ids = library.encode(text)
        ends = [len(library.decode(ids[: n + 1]).replace("\ufffd", "")) for n in range(len(ids))]
        ends = [
            max(end, before + library.is_byte(each)) for each, before, end in zip(ids, [0, *ends], ends, strict=False)
        ]
        is_text = [library.id_to_piece(each) != "▁" for each in ids]
        return [n for n, end in enumerate(ends) if is_text[n] and start < end <= start + len(word)]

    words = [("my", "我的"), ("fine", "好"), ("cat", "猫"), (".", "。")]
    assert len(pieces_of(tgt, "好")) == 3
    assert links.split() == [f"{i}-{j}" for a, b in words for i in pieces_of(src, a) for j in pieces_of(tgt, b)]


def test_only_sentencepiece_can_be_written_as_text():
    write("a.tsv", "a\tA\n")
    with pytest.raises(ConfigError, match=r'stream_pieces: false .* corpus "a" has none'):
        streamed(ONE, stream_pieces=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ONE.replace("a.tsv", "{dataset0}"), r"line 1: datasets.a: \{dataset0\} is a blank"),
        (ONE.replace("{a: a.tsv}", "[a.tsv]"), "line 1: datasets: it must give each dataset a name"),
        (ONE.replace("[only]", "[onyl]"), 'line 2: stages: there is no key "onyl".* Did you mean only'),
        (ONE.replace("[only]", "3"), "line 2: stages: it must list"),
        (ONE.replace("[a 1", "[b 1"), 'line 3: only: there is no dataset "b"'),
        (ONE.replace("[a 1", "[a -1"), "line 3: only: 'a -1' is not a dataset and a weight"),
        (ONE.replace("[a 1", "[a: 1"), "line 3: only: .* is not a dataset and a weight"),
        (ONE.replace("[a 1", "[a 0"), "line 3: only: the stage would never end"),
        (ONE.replace(", until a 1", ""), "line 3: only: a stage must end in `until"),
        (ONE.replace("until a 1", "until a 0"), "every stage ends after 0 epochs"),
        (ONE.replace("[a 1, until a 1]", "{mix: [a 1, until a 1], modifers: []}"), "only.modifers: unknown key"),
        (ONE + "modifiers:\n- TitleCase: 0\n- Uppercase: 1", "line 6: modifiers.Uppercase: .* Did you mean UpperCase"),
        (ONE + "modifiers:\n- UpperCase: 5", "line 5: modifiers.UpperCase: input should be less than or equal to 1"),
        (ONE + "modifiers:\n- UpperCase", "line 5: modifiers: 'UpperCase' is no modifier with a probability"),
        (ONE + "modifiers:\n- UpperCase: 1\n  TitleCase: 1", "line 6: modifiers.TitleCase: .* with a dash"),
        (ONE + "modifiers:\n- Noise: 1\n  max_words: 0", "line 6: modifiers.max_words: input should be greater"),
        (ONE + "modifiers:\n- Merge: 1\n  min_lines: 5", "modifiers.Merge: min_lines, 5, is above max_lines, 4"),
        (ONE + "modifiers: [Merge: 1, Merge: 1]", "modifiers.Merge: a stage can have this modifier only once"),
        (ONE + "modifiers:\n- Tags: 1\n  num_tags: 6", "line 6: modifiers.num_tags: Tags has no such option"),
        (ONE + "modifiers:\n- Tags: 1\n  template: '{src}'", r"line 6: modifiers.template: it must have \{src\} and"),
        (ONE + "modifiers:\n- Tags: 1\n  custom_detok_trg: 'icu:{trg}'", "line 6: modifiers.custom_detok_trg: 'icu"),
        (ONE + "modifiers: [{Tags: 1, spm_vocab_src: v}]", "spm_vocab_src and spm_vocab_trg go together"),
        (ONE + "modifiers: [{Tags: 1, spm_vocab: v}, Typos: 1]", "modifiers.Typos: it would spoil the alignments"),
        (ONE + "modifiers: [Tags: 1]\nnum_fields: 2", "line 5: num_fields: Tags needs the alignments"),
        (ONE + "modifiers: [Retokenize: 0]", "modifiers.Retokenize: onthefly does not have this modifier"),
        (ONE + "num_fields: 4", "line 4: num_fields: onthefly reads 2 columns, or 3"),
        (ONE + "version: 2", "line 4: version: "),
        (ONE + "seed: x", "line 4: seed: "),
        (ONE + "schedule: [5]", "line 4: schedule: stages already say"),
        (ONE + "modifers: 1", "line 4: modifers: unknown key"),
        (ONE + "modifers: [UpperCase: 1]", "line 4: modifers: .* Did you mean modifiers"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_mistake_is_named_as_it_was_written(text, message):
    with pytest.raises(ConfigError, match=message):
        load_config(write("c.yml", text))
