import json
import math
from collections import Counter

import pytest
from streams import TOY
from subword_cases import tokenizer_json
from subword_support import Rig, assert_follows, lines_of, segmentations, words_of
from text_support import CODE, language_model, rows_of

from onthefly.chain.assets import Assets
from onthefly.errors import ConfigError, DataError
from onthefly.subwords.huggingface import model
from onthefly.subwords.huggingface.encoder import LibraryEncoder
from onthefly.subwords.huggingface.transform import HuggingFace
from onthefly.transforms.tags import Prefix

tokenizers = pytest.importorskip("tokenizers")

COUNTS = Counter({"▁": 9, "a": 7, "b": 4, "n": 5, "▁b": 3, "an": 6, "na": 2, "▁ban": 8, "<": 1, "/": 1, "s": 1, ">": 1})
T5, GPT2, BERT = "google-t5/t5-small", "openai-community/gpt2", "google-bert/bert-base-cased"
ODD = ["", "a\t b\u00a0 c", "\u200b first", "x<extra_id_0> y [MASK] z", "☃ ☃☂ a▁b \ufffd ¨ x"]


def rig(content=None, *before, **options):
    files = {"tokenizer": content or tokenizer_json(COUNTS).encode()}
    return Rig(*before, HuggingFace, files=files, src_subword_model="tokenizer", **options)


def vocabulary_of(name, assets=None):
    return HuggingFace.own_vocabulary(HuggingFace.Options(src_subword_model=str(name)), assets or Assets(), "tgt")


def library_ids(content, lines):
    library = tokenizers.Tokenizer.from_str(content.decode())
    library = library.compile() if hasattr(library, "compile") else library
    return [encoding.ids for encoding in library.encode_batch(lines, add_special_tokens=False)]


def our_ids(content, lines, *before, **options):
    tokenizer, vocabulary = rig(content, *before, **options), vocabulary_of("file", Assets({"file": content}))
    pieces = tokenizer.apply(tokenizer.chunk(lines)).src
    return pieces.with_values(vocabulary.encoder(tokenizer.symbols)(pieces.values)).lists()


@pytest.mark.parametrize("repo", [T5, GPT2, BERT])
def test_gives_the_ids_of_published_tokenizers(shared, hub_file, repo):
    content = hub_file(repo, "tokenizer.json").read_bytes()
    lines = [
        " ".join(words_of(line)) for path in sorted(shared.glob("data/ntrex/*.txt")) for line in lines_of(path)[:60]
    ]
    assert our_ids(content, lines + ODD) == library_ids(content, lines + ODD)


@pytest.mark.parametrize(
    ("repo", "size", "specials"),
    [(T5, 32100, (2, 0, 0, 1)), (GPT2, 50257, (50256,) * 4), (BERT, 28996, (100, 0, 101, 102))],
)
def test_a_name_on_the_hub_gives_its_special_tokens_and_is_kept_among_the_assets(hub_file, repo, size, specials):
    content, assets = hub_file(repo, "tokenizer.json").read_bytes(), Assets()
    vocabulary = vocabulary_of(repo, assets)
    assert (len(vocabulary), (vocabulary.unk, vocabulary.pad, vocabulary.bos, vocabulary.eos)) == (size, specials)
    assert assets.files[repo] == content


def test_t5_gets_its_prefix_as_text_and_samples_the_same_text(hub_file):
    content, prefix, line = hub_file(T5, "tokenizer.json").read_bytes(), "translate English to German:", "Two ﬁne dogs."
    assert our_ids(content, [line], Prefix, src_prefix=prefix) == library_ids(content, [f"{prefix} {line}"])
    tokenizer = rig(content, src_subword_nbest=-1, src_subword_alpha=0.1)
    sample = tokenizer.sample(f"{line} a☃b <extra_id_0>", 50)
    assert len(sample) > 25
    assert {"".join(pieces) for pieces in sample} == {"▁Two▁fine▁dogs.▁a<unk>b<extra_id_0>"}
    assert {" ".join(tokenizer.undo(list(pieces))) for pieces in tokenizer.sample(line, 20)} == {"Two fine dogs."}


@pytest.mark.parametrize("nbest", [-1, 4])
def test_sampling_follows_the_formula(nbest):
    scores = {piece: math.log(count / COUNTS.total()) for piece, count in COUNTS.items()}
    ways = sorted(segmentations("▁bana▁an", scores), key=lambda way: -way[1])[: nbest if nbest > 0 else None]
    sample = rig(src_subword_nbest=nbest, src_subword_alpha=0.4).sample("bana an", 4000)
    assert_follows(sample, {pieces: math.exp(0.4 * score) for pieces, score in ways})


def test_tags_stay_whole_and_the_end_token_is_only_text():
    tokenizer = rig(reserved=["<2de>"])
    origins = tokenizer.origins("ban <2de> </s> an")
    assert origins == [("▁ban", 0), ("<2de>", 1), *((piece, 2) for piece in "▁</s>"), ("▁", 3), ("an", 3)]
    assert tokenizer.undo([piece for piece, _ in origins]) == ["ban", "<2de>", "</s>", "an"]


def test_a_token_that_spans_a_space_is_found():
    spec = json.loads(tokenizer_json(COUNTS + Counter({"▁ban▁an": 20})))
    spec["pre_tokenizer"] = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": False}
    assert rig(json.dumps(spec).encode())(["ban an b"]) == [["▁ban▁an", "▁b"]]


def test_special_tokens_that_the_tokenizer_lacks_come_after_its_own(tmp_path):
    (tmp_path / "tokenizer.json").write_text(tokenizer_json(COUNTS, specials=["<unk>"]))
    vocabulary = vocabulary_of(tmp_path)
    assert vocabulary.tokens == ["<unk>", *COUNTS, "</s>", "<blank>", "<s>"]
    assert [vocabulary.tokens[number] for number in (vocabulary.pad, vocabulary.bos)] == ["<blank>", "<s>"]


def test_the_library_does_not_drop_merges(hub_file):
    with pytest.raises(ConfigError, match="cannot drop merges"):
        rig(hub_file(BERT, "tokenizer.json").read_bytes(), src_subword_alpha=0.1)


@pytest.mark.parametrize("content", [b"{", b"[]", b"{}", b'{"model": {}}', b'{"model": {"vocab": 1}}', b"\xff"])
def test_a_bad_file_is_explained(content):
    with pytest.raises(DataError, match="tokenizer"):
        rig(content)


def test_a_missing_file_is_not_taken_for_a_name(tmp_path):
    with pytest.raises(DataError, match="cannot read"):
        vocabulary_of(tmp_path / "tokenizer.json")


@pytest.mark.parametrize("repo", [T5, BERT])
def test_a_long_document_has_the_same_ids_though_the_library_gets_it_in_parts(hub_file, monkeypatch, repo):
    path, sizes = hub_file(repo, "tokenizer.json"), []
    text = "\n".join(
        [CODE, "Größe  猫 a\u00a0b <extra_id_1> [MASK] x ﬁn, 12 3.", *(TOY / "valid.en").read_text().split("\n")]
    )
    encode = LibraryEncoder.encode
    monkeypatch.setattr(
        LibraryEncoder, "encode", lambda self, rows: sizes.append(rows.lengths.max()) or encode(self, rows)
    )
    monkeypatch.setattr(model, "BYTES_AT_ONCE", 40)
    texts = ["a\tb", text, "short", text[::-1]]
    rows = rows_of(language_model(texts, src_subword_model=str(path)))
    assert [row[1:-1] for row in rows] == library_ids(path.read_bytes(), texts) and max(sizes) < 200
