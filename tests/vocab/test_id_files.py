"""Vocabularies that fix the ids: reading those of other tools, and writing ours."""

import json
import random

import pytest
import yaml
from streams import TOY, config, take, write_lines
from text_support import TEXTS, TINY, language_model, rows_of

from onthefly import Loader, OnTheFlyError
from onthefly.cli.vocab_job import build_vocab
from onthefly.subwords.learn import learn
from onthefly.tokens.id_file import write_ids
from onthefly.tokens.vocabulary import Vocabulary
from onthefly.tokens.vocabulary_file import read_vocabulary

# Each token as Marian 1.12 spells it.
MARIAN = {"</s>": "</s>", "<unk>": "<unk>", "a": "a", "null": '"null"', "true": "true", "1e3": "1e3", "007": "007"}
MARIAN |= {
    '"a"': r'"\"a\""',
    "#": '"#"',
    "---": "---",
    "<<": "<<",
    "=": "=",
    "\\": "\\",
    "a:": '"a:"',
    "\x07": r'"\x07"',
}
MARIAN |= {"a\u2028": "a\u2028", "\u00a0": "\u00a0", "a\x85b": "a\x85b", "x" * 1500: "x" * 1500, "it's": "it's"}


@pytest.fixture
def marian(tmp_path):
    return write_lines(tmp_path / "vocab.yml", [f"{key}: {number}" for number, key in enumerate(MARIAN.values())])


def test_marians_ids_are_kept_whatever_the_limits(marian, caplog):
    data = {"a": {"src": ["null true 1e3 new"], "tgt": ["007"]}}
    loader = Loader(config(data, src_vocab=marian, src_vocab_size=5, transforms=["suffix"], src_suffix="</s>"))
    batch = next(loader)
    assert loader.vocabs.src.tokens == list(MARIAN)
    assert (batch.src.tolist(), batch.tgt.tolist()) == ([[3, 4, 5, 1, 0]], [[0, 6, 0]])
    assert [record.getMessage()[:28] for record in caplog.records] == ["src_vocab_size has no effect"]


def test_the_ids_equal_those_of_transformers(tmp_path):
    transformers = pytest.importorskip("transformers")
    spm = pytest.importorskip("sentencepiece")
    src, tgt = ((TOY / name).read_text().splitlines() for name in ("valid.en", "valid.toy"))
    model, vocab = tmp_path / "both.spm", tmp_path / "vocab.json"
    model.write_bytes(learn("sentencepiece", src + tgt, 90, {}))
    pieces = spm.SentencePieceProcessor(str(model))
    tokens = [*map(pieces.id_to_piece, range(90)), "<pad>", ">>toy<<"]
    tokens.remove("<s>")
    random.Random(0).shuffle(tokens)
    vocab.write_text(json.dumps({token: number for number, token in enumerate(tokens)}, sort_keys=True))
    theirs = transformers.MarianTokenizer(str(model), str(model), str(vocab))
    keys = {"transforms": ["sentencepiece", "prefix", "suffix"], "src_prefix": ">>toy<<", "src_suffix": "</s>"}
    keys |= {"src_subword_model": str(model), "src_vocab": str(vocab), "batch_size": 200}
    with pytest.raises(OnTheFlyError, match="is a SentencePiece model"):
        build_vocab(config({"a": {"src": src}}, src_vocab=str(model), overwrite=True))
    batch = next(Loader(config({"a": {"src": src, "tgt": tgt}}, **keys)))
    lines = batch.line - 1
    expected = theirs([f">>toy<< {src[n]}" for n in lines], text_target=[tgt[n] for n in lines], padding=True)
    assert batch.src.tolist() == expected["input_ids"]
    assert batch.tgt.tolist() == [[theirs.pad_token_id, *row] for row in expected["labels"]]


@pytest.mark.parametrize(
    ("name", "text", "tokens", "specials"),
    [
        ("v.json", '{"eos": 0, "UNK": 1, "a": 2}', ["</s>", "<unk>", "a"], (1, 0, 0, 0)),
        ("v.yml", "a: 2\n'it''s': 3 # note\n", ["</s>", "<unk>", "a", "it's"], (1, 0, 0, 0)),
        ("v.json", '["<s>", "<pad>", "</s>", "<unk>", "a"]', ["<s>", "<pad>", "</s>", "<unk>", "a"], (3, 1, 0, 2)),
        ("v", "</s>: 0\r\n<unk>: 1\r\na: 3\r\n", ["</s>", "<unk>", "averyunlikelytoken2", "a"], (1, 0, 0, 0)),
    ],
)
def test_specials_stand_anywhere_or_nowhere(tmp_path, name, text, tokens, specials):
    (tmp_path / name).write_bytes(text.encode("utf-8-sig"))
    found = Loader(config({"a": {"src": ["a"]}}, src_vocab=str(tmp_path / name))).vocabs.src
    assert (found.tokens, (found.unk, found.pad, found.bos, found.eos)) == (tokens, specials)
    assert set(found.ordinary()) <= {"a", "it's"}


def test_a_tag_that_the_file_lacks_is_named(marian, caplog):
    loader = Loader(config({"a": {"src": ["a"]}}, src_vocab=marian, transforms=["prefix"], src_prefix="<2de>"))
    assert next(loader).src.tolist() == [[len(MARIAN), 2]]
    assert "vocab.yml lacks <2de>" in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("v.json", '{"a": 0, "b": 0}', "both have id 0"),
        ("v.json", '{"a": 0, "a": 1}', "both id 0 and id 1"),
        ("v.json", '{"a": 0, "b"', "not valid JSON"),
        ("v.json", '{"version": "1.0"}', "transform huggingface"),
        ("v.json", '{"a": 99999999999}', "only 1 tokens"),
        ("v.yml", "a: 0\nb 1\n", "line 2: expected `token: id`"),
        ("v.yml", "</s>: 0\n<unk>: 1\nb: 2\n", "100% of the src tokens .* Use that tokenizer"),
    ],
)
def test_a_faulty_file_is_explained_and_never_replaced(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    settings = config({"a": {"src": ["c"]}}, src_vocab=str(tmp_path / name), overwrite=True)
    with pytest.raises(OnTheFlyError, match=message):
        build_vocab(settings)
        take(Loader(settings), 1)
    assert (tmp_path / name).read_text() == text


def test_only_the_side_without_fixed_ids_is_built(marian, tmp_path):
    keys = {"src_vocab": marian, "tgt_vocab": str(tmp_path / "counts.json"), "share_vocab": False}
    for _ in range(2):
        build_vocab(config({"a": {"src": ["a"], "tgt": ["b: b:"]}}, overwrite=True, **keys))
    assert list(read_vocabulary(marian).counts) == list(MARIAN)
    assert read_vocabulary(keys["tgt_vocab"]).counts == {"b:": 2}


@pytest.mark.parametrize(("extension", "load"), [("json", json.loads), ("yml", yaml.safe_load)])
def test_saved_ids_give_the_same_batches(tmp_path, extension, load):
    data = {"a": {"src": [" ".join(MARIAN), "a"], "tgt": ["x \x7f y", "z"]}}
    keys = {"share_vocab": False, "transforms": ["prefix"], "src_prefix": "<t>"}
    ours = config(data, src_vocab=str(tmp_path / "s"), tgt_vocab=str(tmp_path / "t"), **keys)
    build_vocab(ours)
    build_vocab(ours, str(tmp_path / f"ids.{extension}"))
    files = {f"{side}_vocab": tmp_path / f"ids.{side}.{extension}" for side in ("src", "tgt")}
    first, second = Loader(ours), Loader(config(data, **files, **keys))
    assert [load(path.read_text()) for path in files.values()] == [each.ids for each in first.vocabs]
    one, other = next(first), next(second)
    assert (one.src.tolist(), one.tgt.tolist()) == (other.src.tolist(), other.tgt.tolist())
    with pytest.raises(OnTheFlyError, match="is the config's vocabulary"):
        build_vocab(config(data, overwrite=True, **files, **keys), str(tmp_path / f"ids.{extension}"))


@pytest.mark.parametrize("name", ["ids.json", "ids.yml"])
def test_any_tokens_are_read_back(tmp_path, name):
    rng, alphabet = random.Random(0), "a1:#'\"\\{}[]?- \t\r\n\x00\x7f\x85\u00a0\u2028\ufeff😀"
    counts = {"".join(rng.choices(alphabet, k=rng.randint(1, 5))): 1 for _ in range(2000)}
    vocabulary = Vocabulary.build(counts, [])
    write_ids(str(tmp_path / name), vocabulary)
    assert list(read_vocabulary(str(tmp_path / name)).counts) == vocabulary.tokens


def test_marians_spelling_of_del_is_read(tmp_path):
    (tmp_path / "v.yml").write_bytes(b'</s>: 0\n<unk>: 1\n"\xc1\xbf": 2')
    assert list(read_vocabulary(str(tmp_path / "v.yml")).counts)[2] == "\x7f"


def test_the_default_size_limit_tells_what_it_cuts(caplog):
    Loader(config({"a": {"src": [f"w{number}" for number in range(40_000)]}}))
    assert "32,768 tokens: src_vocab_size: 32768 cut 7,236 of the 40,000 listed. Those are 18.1%" in caplog.text


def test_pieces_with_white_space_keep_their_ids(tmp_path, caplog):
    keys = {"transforms": ["characters"], "whitespace": "keep", "src_subword_model": None}
    ours = language_model(TEXTS, src_vocab=str(tmp_path / "counts"), **keys)
    build_vocab(ours, str(tmp_path / "ids.yml"))
    assert rows_of(language_model(TEXTS, src_vocab=str(tmp_path / "ids.yml"), **keys)) == rows_of(ours)
    assert "3 tokens with white space, such as '\\n', which `onthefly stream` writes as ｟newline｠" in caplog.text


def test_what_a_tokenizers_own_ids_overrule_is_named(caplog):
    data = {"a": {"src": ["a"]}, "b": {"src": ["b"], "transforms": []}, "c": {"src": ["c"]}}
    Loader(config(data, transforms=["huggingface"], src_subword_model=TINY, src_vocab="vocab.json"))
    assert 'tokenizer of corpus "a", which corpus "b" does not use' in caplog.text
    assert "src_vocab has no effect" in caplog.text


@pytest.mark.parametrize(
    ("start", "pad", "notice"), [("<blank>", "<pad>", True), ("<blank>", "<blank>", False), ("</s>", "<pad>", False)]
)
def test_a_state_notices_a_start_that_was_once_looked_up_by_its_spelling(
    tmp_path, monkeypatch, caplog, start, pad, notice
):
    path = write_lines(tmp_path / "v.json", [json.dumps(["</s>", "<unk>", pad, "a"])])
    settings = config({"a": {"src": ["a"]}}, src_vocab=path, decoder_start_token=start)
    with monkeypatch.context() as patch:
        patch.setattr(Vocabulary, "start_revision", lambda self, token: [])
        state = Loader(settings).state_dict()
    loader = Loader(settings)
    loader.load_state_dict(state)
    assert ("the vocabulary changed" in caplog.text) == notice
    assert next(loader).tgt[0, 0] == (2 if start == "<blank>" else 0)
