"""Chains whose tokenizer takes the text as it stands."""

import json
import logging
import random
import sysconfig
from itertools import islice
from pathlib import Path

import pytest
import zstandard
from streams import TOY, config, signatures
from text_support import CODE, TEXTS, TINY, language_model, rows_of, write_jsonl

import onthefly
from onthefly import ConfigError, Loader
from onthefly.buckets import pipeline
from onthefly.chain.words import origins
from onthefly.cli.vocab_job import build_vocab
from onthefly.report.trace import Tracer
from onthefly.stream import phases
from onthefly.subwords.learn import learn
from onthefly.translation.codec import Codec
from onthefly.vocab.planning import open_plan

tokenizers = pytest.importorskip("tokenizers")
GPT2, SMOL, BERT = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "google-bert/bert-base-cased"
LIBRARY = tokenizers.Tokenizer.from_file(TINY)


def decoded(settings, field="tgt"):
    rows = rows_of(settings, field)
    return [LIBRARY.decode(row if field == "src" else row[1:-1], skip_special_tokens=False) for row in rows]


def folder_of(hub_file, repo):
    hub_file(repo, "tokenizer_config.json")
    return str(hub_file(repo, "tokenizer.json").parent)


@pytest.mark.parametrize("repo", [GPT2, SMOL, BERT, "google-t5/t5-small"])
def test_documents_and_code_get_the_ids_of_transformers(shared, hub_file, repo):
    folder = folder_of(hub_file, repo)
    with zstandard.open(shared / "data/documents/peps.jsonl.zst", "rt") as lines:
        texts = [json.loads(line)["text"] for line in islice(lines, 3)]
    texts += [(Path(sysconfig.get_path("stdlib")) / "bisect.py").read_text(), *TEXTS, "a <unk> b[MASK] <extra_id_0>"]
    theirs = pytest.importorskip("transformers").PreTrainedTokenizerFast(tokenizer_file=f"{folder}/tokenizer.json")
    rows = rows_of(language_model(texts, src_subword_model=folder))
    assert [row[1:-1] for row in rows] == theirs(texts, add_special_tokens=False)["input_ids"]


def test_collapse_gives_the_ids_of_the_words():
    assert decoded(language_model([CODE], whitespace="collapse")) == ["def f(x): if x: \t\treturn 1 return 2"]
    assert decoded(language_model([*TEXTS, " \n ", ""])) == TEXTS


def test_a_tokenizer_brings_its_own_start_end_and_pad_and_they_stay_text(hub_file, caplog):
    text = "a<|im_start|>b<|im_end|>\n<|endoftext|>\nc"
    settings = language_model([text], src_subword_model=folder_of(hub_file, SMOL))
    vocabulary, (row,) = Loader(settings).vocabs.tgt, rows_of(settings)
    assert (vocabulary.bos, vocabulary.eos, vocabulary.pad) == (1, 2, 2) == (row[0], row[-1], 2)
    assert min(row[1:-1]) > 16
    assert "<|endoftext|> in the text is only text. To make it the token, add it to default_specials" in caplog.text
    (row,) = rows_of(onthefly.load_config(settings, default_specials=["<|endoftext|>"]))
    assert [number for number in row[1:-1] if number < 17] == [0]


def test_docify_and_masks_use_the_tokens_that_the_tokenizer_has(hub_file, caplog):
    settings = language_model(["a  b", "c", "", "d"], transforms=["docify", "huggingface"])
    assert decoded(settings) == ["a  b\nc", "d"]
    assert len(Loader(settings).vocabs.tgt) == LIBRARY.get_vocab_size()
    keys = {"transforms": ["huggingface", "bart"], "mask_ratio": 1}
    assert rows_of(language_model(["a b"], src_subword_model=folder_of(hub_file, BERT), **keys)) == [
        [101, 103, 103, 102]
    ]
    assert "lacks" not in caplog.text
    Loader(language_model(["a b"], **keys))
    assert "The tokenizer lacks <mask>" in caplog.text


@pytest.mark.parametrize(
    "chain",
    [
        *("prefix", "suffix", "lang_prefix_both reverse", "merge", "filtertoolong", "uppercase", "typos", "tokendrop"),
        *("prefix suffix tokendrop", "prefix suffix insertion", "prefix suffix bart"),
        *("prefix tokenmask", "insertion", "reorder", "bart", "copy_noise", "duplicate_mono window", "clean"),
    ],
)
def test_on_single_spaced_text_both_settings_give_the_same_batches(chain):
    src, tgt = ((TOY / name).read_text().splitlines()[:40] for name in ("valid.en", "valid.toy"))
    src[3] = f"<2de> {src[3]} <2de> <2de> end"
    keys = {"src_prefix": "<2de> say this:", "tgt_suffix": "over </s>", "src_lang": "en", "tgt_lang": "de", "prob": 0.5}
    keys |= {"src_seq_length": 6, "size": 4, "mask_ratio": 0.3, "replace_length": 1, "rotate_ratio": 0.5}
    keys |= {"transforms": [*chain.split(), "huggingface"], "src_subword_model": TINY, "epochs": 1}
    kept, collapsed = (
        signatures(Loader(config({"a": {"src": src, "tgt": tgt}}, default_specials=["<2de>"], whitespace=each, **keys)))
        for each in ("keep", "collapse")
    )
    assert kept == collapsed != []


def test_transforms_of_words_leave_the_white_space_as_it_is():
    def through(*chain, **keys):
        return decoded(language_model(TEXTS, transforms=[*chain, "huggingface"], **keys))

    assert through("filtertoolong", src_seq_length=2) == [text for text in TEXTS if text in TEXTS[1:4] + TEXTS[5:]]
    assert through("filter_regex", pattern=r"\n\t\t") == TEXTS[1:]
    assert through("uppercase", prob=1)[0] == CODE.upper()
    assert through("window", size=4, stride=4)[:2] == ["def f(x):\n    if x:\n", "\t\treturn 1\n    return  2\n"]
    shorter = through("tokendrop", tokendrop_temperature=0.1)[0]
    assert len(shorter.split()) < len(CODE.split())
    assert set(shorter.split()) <= set(CODE.split())
    assert "\n    " in shorter


def indent(example, rng):
    example.src_text = example.src_text.replace("    ", "\t")
    return example


def paragraphs(example, rng):
    return [example.replace(src_text=part) for part in example.src_text.split("\n\n")]


def without_if(example, rng):
    example.src = ["#", *(word for word in example.src if word != "if")]
    return example


def without_code(example, rng):
    example.src_text = "" if "def" in example.src_text else example.src_text
    return example


def anew(example, rng):
    return onthefly.Example(example.src, example.tgt)


def test_functions_set_the_text_or_change_the_words():
    def through(texts, *chain, **keys):
        return decoded(language_model(texts, transforms=[*chain, "huggingface"], **keys))

    assert through([CODE], "prefix", indent, src_prefix="Code:") == ["Code: " + CODE.replace("    ", "\t")]
    assert sorted(through(["a    b\n\nc\n    d"], paragraphs, indent)) == ["a\tb", "c\n\td"]
    assert through(["a    b"], indent, whitespace="collapse") == ["a\tb"]
    assert through(TEXTS, anew) == TEXTS
    assert through([CODE, "a"], without_code) == through([CODE, "a"], without_code, whitespace="collapse") == ["a"]
    assert through([CODE], without_if) == ["# " + CODE.replace("if ", "")]


def test_the_words_of_a_long_document_are_traced_through_a_functions_edits():
    rng = random.Random(0)
    before = rng.choices(range(50), k=20_000)  # so each is too common for difflib to look at
    kept = [place for place in range(len(before)) if place % 40 != 7 and not 5000 < place < 6000]
    after = [before[place] for place in kept]
    after[100], after[300:300] = 50, [51, 52]
    found = origins(before, after)
    assert (found[100], found[300:302]) == (kept[100], [-1, -1])
    del found[300:302]
    assert found == sorted(set(found))
    assert sum(map(int.__ne__, found, kept)) < 50  # either of two equal neighbours may be the one that went
    assert [before[place] for place in found] == [before[place] for place in kept]


def test_rows_without_a_start_token(tmp_path):
    (tmp_path / "links").write_text("0-1 1-0\n")
    pair = {"src": ["a b"], "tgt": ["b c"], "path_align": str(tmp_path / "links")}
    with_start, without = (
        next(iter(Loader(config({"a": pair}, dynamic_dict=True, decoder_start_token=token)))) for token in ("<s>", "")
    )
    assert without.tgt.tolist() == with_start.tgt[:, 1:].tolist()
    assert without.tgt_copy.tolist() == [[3, 0, 0]]
    assert sorted(without.align.tolist()) == [[0, 0, 1], [0, 1, 0]]
    ids = LIBRARY.encode(CODE).ids
    assert rows_of(language_model([CODE], decoder_start_token="", pack=len(ids) + 1)) == [[*ids, 3]]
    with pytest.raises(ConfigError, match="alignments link words"):
        config({"a": pair}, transforms=["huggingface"], src_subword_model=TINY, whitespace="keep")


def test_each_file_can_be_one_document(tmp_path):
    for number, text in enumerate([CODE, "\n  x " * 5000, "y" * 30_000]):
        (tmp_path / f"{number}.py").write_text(text)
    whole = language_model({"path_txt": str(tmp_path), "txt_block_size": 0}, max_line_bytes=28_000)
    assert decoded(whole) == [CODE, "\n  x " * 5000]
    assert "".join(decoded(language_model({"path_txt": str(tmp_path / "0.py"), "txt_block_size": 9}))) == CODE


@pytest.mark.parametrize("chain", ["huggingface", "characters", "sentencepiece", "onmt_tokenize"])
def test_text_comes_back_from_its_ids(chain, tmp_path):
    texts = [*TEXTS, *(TOY / "valid.en").read_text().splitlines()[:30]]
    keys = {
        "transforms": ["prefix", chain],
        "whitespace": "keep",
        "src_prefix": "<t>",
        "tgt_prefix": "<u>",
        "epochs": 1,
    }
    if chain == "huggingface":
        keys["src_subword_model"] = TINY
    elif chain != "characters":
        keys |= {"src_subword_model": str(tmp_path / "model"), "learn_subwords": True, "learn_subwords_size": 90}
    if chain == "onmt_tokenize":
        keys |= {"gpt2_pretok": True, "src_subword_type": "bpe"}
    settings = config({"a": {"src": texts, "tgt": texts}}, src_vocab=str(tmp_path / "vocab"), num_threads=1, **keys)
    if chain != "huggingface":
        build_vocab(settings)
    plan = open_plan(settings)
    codec, rows = Codec(settings, plan.vocabs, plan.assets), rows_of(settings)
    assert [codec.decode(row[1:-1]) for row in rows] == texts
    assert codec.encode(texts) == rows_of(settings, "src")
    assert codec.target_prefix == rows[0][1:2]
    if chain == "sentencepiece":
        import sentencepiece

        theirs = sentencepiece.SentencePieceProcessor(str(tmp_path / "model")).encode(texts, out_type=str)
        assert [[plan.vocabs.tgt.tokens[number] for number in row[2:-1]] for row in rows] == theirs


def test_split_tags_gives_back_the_white_space_around_tags():
    texts = ["<b>\n  <b>a</b>, b <b> c\r\n</b>\r\n<b>d</b>\n</b>"]
    keys = {"transforms": ["split_tags", "huggingface"], "default_specials": ["<b>", "</b>"]}
    plan = open_plan(settings := language_model(texts, **keys))
    (row,) = rows_of(settings)
    assert [row.count(plan.vocabs.tgt.ids[tag]) for tag in ("<b>", "</b>")] == [4, 4]
    assert [Codec(settings, plan.vocabs, plan.assets).decode(row[1:-1])] == texts


def test_long_documents_are_cut_up_to_learn_from():
    words = (TOY / "train.en").read_text().replace("\n", " ")[:90_000]
    assert b"farmer" in learn("sentencepiece", [words], 60, {})


@pytest.mark.parametrize(
    ("before", "after", "notice"),
    [
        (("a  b", "keep"), ("a  b", "keep"), False),
        (("a\nb", "keep"), ("a b", "keep"), True),
        (("a\nb", "collapse"), ("a b", "collapse"), False),
        (("a b", "collapse"), ("a b", "keep"), False),
        (("a  b", "collapse"), ("a  b", "keep"), True),
        (("a <unk>", "collapse"), ("a <unk>", "keep"), True),
        (("a  b", "keep"), ("a  b", "collapse"), True),
    ],
)
def test_a_resume_notices_white_space_where_it_matters_and_keeps_its_place(before, after, notice, caplog):
    first, second = (
        Loader(language_model([text] * 12, whitespace=how, batch_size=2, bucket_size=4))
        for text, how in (before, after)
    )
    seen = [line for batch in islice(first, 2) for line in batch.line.tolist()]
    with caplog.at_level(logging.WARNING):
        second.load_state_dict(first.state_dict())
    assert ("white space that the tokenizer gets changed" in caplog.text) == notice == ("Resuming" in caplog.text)
    assert sorted(seen + [line for batch in second for line in batch.line.tolist()]) == list(range(1, 13))


def test_buckets_and_chunks_are_bounded_by_bytes_in_every_format(tmp_path, monkeypatch):
    texts = [f"{number:099}" for number in range(50)]
    (tmp_path / "crlf").write_bytes("".join(f"{text}\r\n" for text in texts).encode())
    lines = {"path_jsonl": write_jsonl(tmp_path / "json", [{"text": text} for text in texts]), "src_field": "text"}
    monkeypatch.setattr(phases, "BUCKET_BYTES", 1000)
    for corpus in (texts, lines, {"path_src": str(tmp_path / "crlf")}):
        assert Loader(language_model(corpus)).state_dict()["bucket_size"] == 10
    assert Loader(language_model(texts, bucket_size=32768)).state_dict()["bucket_size"] == 50
    assert Loader(json.loads(json.dumps(language_model(texts).to_dict()))).state_dict()["bucket_size"] == 10
    expected = signatures(Loader(language_model(texts)))
    monkeypatch.setattr(pipeline, "CHUNK_BYTES", 300)
    assert open_plan(language_model(texts)).pipeline("train").chunk_size("a") == 3
    assert signatures(Loader(language_model(texts))) == expected


def test_what_would_be_lost_is_named_at_the_start(tmp_path, caplog):
    pairs = {"path_jsonl": write_jsonl(tmp_path / "pairs", [{"p": "a", "c": "b"}]), "src_field": "p", "tgt_field": "c"}
    Loader(language_model(pairs, transforms=["huggingface", "window"], size=64, pack=64))
    assert "put the transform prompt" in caplog.text
    assert "Set its size to 62" in caplog.text


def test_noise_that_would_write_pieces_as_words_is_named(caplog):
    Loader(language_model(["a"], transforms=["huggingface", "switchout"]))
    assert not caplog.text
    Loader(language_model(["a"], transforms=["switchout", "huggingface"]))
    assert "Put it after the tokenizer" in caplog.text


@pytest.mark.parametrize(
    ("text", "alarm"), [("Title\n##Heading\n<b>\nx", False), ("end.<own>Next", False), ("a\n<b>Start", True)]
)
def test_the_first_look_sees_the_text_as_the_tokenizer_does(text, alarm, tmp_path, caplog):
    library = tokenizers.Tokenizer.from_file(TINY)
    library.add_special_tokens(["<own>"])
    library.save(str(tmp_path / "tokenizer.json"))
    list(Loader(language_model([text], src_subword_model=str(tmp_path), default_specials=["<own>", "<b>"])))
    assert ('corpus "a"' in caplog.text) == alarm


def test_the_debug_view_quotes_text():
    tracer = Tracer(open_plan(language_model([CODE], transforms=["prefix", "huggingface"], src_prefix="<t>")))
    (trace,) = tracer.traces(tracer.at_lines("a", [1]))
    assert [step.examples for step in trace.steps[:2]] == [
        [{"src": [json.dumps(CODE)]}],
        [{"src": ["<t>", json.dumps(CODE)]}],
    ]
