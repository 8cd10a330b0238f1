import gzip
import io
import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from subword_nmt.apply_bpe import BPE
from subword_support import Rig, assert_alike, lines_of, words_of

from onthefly.errors import ConfigError, DataError, OnTheFlyError
from onthefly.subwords.bpe.transform import Bpe

REPEATS = "#version: 0.2\na a\naa aa\na b\nb a\nab a</w>\na a</w>\naa a</w>\naa aa</w>\nab ab\na ba\naa b\n"
OLD = "a a\nb </w>\na b\naa </w>\nab a\na b</w>\naa aa\n"


def rig(merges, **options):
    content = merges if isinstance(merges, bytes) else merges.encode()
    return Rig(Bpe, files={"merges": content}, src_subword_model="merges", **options)


def library(merges, **options):
    return BPE(io.StringIO(merges), **options)


def random_merges(rng, version):
    """Merges in any order, so that a merge may need a later one, and a piece may have several."""
    inner, last, lines = ["a", "b"], ["a</w>", "b</w>"] if version == "0.2" else ["</w>"], []
    for _ in range(14):
        left, right = rng.choice(inner), rng.choice(inner + last)
        (last if right in last else inner).append(left + right)
        lines.append(f"{left} {right}\n")
    rng.shuffle(lines)
    return f"#version: {version}\n" + "".join(lines)


@pytest.mark.parametrize(("model", "files"), [("multi30k.bpe", "multi30k/*"), ("ntrex.bpe", "ntrex/*.txt")])
def test_equals_subword_nmt_on_every_word_of_the_corpora(shared, model, files):
    merges = (shared / "data/subwords" / model).read_text(encoding="utf-8")
    lines = [line for path in sorted((shared / "data").glob(files)) for line in lines_of(path)]
    words = list(dict.fromkeys(word for line in lines for word in words_of(line)))
    reference = library(merges)
    assert rig(merges)([" ".join(words)])[0] == reference.segment_tokens(words)
    assert rig(merges)(lines[::50]) == [reference.segment_tokens(words_of(line)) for line in lines[::50]]


@pytest.mark.parametrize("version", ["0.1", "0.2"])
def test_equals_subword_nmt_with_random_merges_on_short_and_long_words(version):
    rng = random.Random(1)
    for _ in range(30):
        merges = random_merges(rng, version)
        words = ["".join(rng.choices("aaab", k=length)) for length in [*range(1, 12), 40, 61, 62, 63, 64, 150]]
        assert rig(merges)(words) == [library(merges).segment_tokens([word]) for word in words]


@pytest.mark.parametrize("padding", ["", "x" * 70], ids=["short", "long"])
@pytest.mark.parametrize("dropout", [0.1, 0.5])
@pytest.mark.parametrize("merges", [REPEATS, OLD, random_merges(random.Random(4), "0.2")], ids=["new", "old", "random"])
def test_dropout_follows_subword_nmt(merges, dropout, padding):
    random.seed(1)
    ours, reference = rig(merges, src_subword_alpha=dropout), library(merges)
    for word in ("aaaa", "aaaaaaa", "ababaab"):
        theirs = Counter(tuple(reference.segment_tokens([word], dropout)) for _ in range(2500))
        sample = Counter()
        for pieces, count in ours.sample(padding + word, 2500 if padding else 20_000).items():
            sample[pieces[len(padding) :]] += count
        assert_alike(sample, theirs)


def test_full_dropout_gives_characters_and_only_in_training():
    assert rig(REPEATS, src_subword_alpha=1)(["aaaa"]) == [["a@@", "a@@", "a@@", "a"]]
    for mode in ("valid", "count", "translate"):
        assert rig(REPEATS, src_subword_alpha=1, mode=mode)(["aaaa"]) == [library(REPEATS).segment_tokens(["aaaa"])]


@pytest.mark.parametrize("dropout", [0, 0.1, 0.9])
def test_a_word_of_100000_characters_is_segmented(dropout):
    word = "a" * 50_000 + "ab" * 25_000
    tokenizer = rig(REPEATS, src_subword_alpha=dropout)
    (pieces,) = tokenizer([word])
    assert tokenizer.undo(pieces) == [word]
    assert dropout or pieces == library(REPEATS).segment_tokens([word])


def test_threshold_equals_subword_nmt(shared):
    merges = (shared / "data/subwords/multi30k.bpe").read_text(encoding="utf-8")
    lines = lines_of(shared / "data/multi30k/val.de")
    counts = Counter(piece for pieces in rig(merges)(lines) for piece in pieces)
    files = {"merges": merges.encode(), "counts": "".join(f"{piece} {n}\n" for piece, n in counts.items()).encode()}
    ours = Rig(Bpe, files=files, src_subword_model="merges", src_subword_vocab="counts", src_vocab_threshold=3)
    reference = library(merges, vocab={piece for piece, count in counts.items() if count >= 3})
    assert ours(lines) == [reference.segment_tokens(words_of(line)) for line in lines]


def test_a_threshold_file_without_counts_is_named():
    files = {"merges": REPEATS.encode(), "counts": b"a 3\nb\n"}
    with pytest.raises(DataError, match="counts, line 2"):
        Rig(Bpe, files=files, src_subword_model="merges", src_subword_vocab="counts", src_vocab_threshold=3)


@pytest.mark.parametrize("merges", [REPEATS, OLD])
def test_dropout_stays_within_the_inventory_and_within_a_smaller_vocabulary(merges):
    lines = ["aaaa abaab baaaaaaa c abc aa"] * 300
    made = {piece for pieces in rig(merges, src_subword_alpha=0.3)(lines) for piece in pieces}
    assert made <= rig(merges).inventory("abc")
    assert not any("b" in piece for piece in rig(merges).inventory("a"))
    small = {"a", "b", "c", "a@@", "b@@", "c@@", "aa@@"}
    limited = rig(merges, src_subword_alpha=0.3, vocabulary=small)
    for pieces in limited(lines):
        assert set(pieces) <= small
        assert limited.undo(pieces) == lines[0].split()


def test_tags_stay_whole_and_are_never_made_from_pieces():
    tokenizer = rig("#version: 0.2\n< a\n<a ></w>\n", reserved=["<a>"])
    assert tokenizer(["<a> x<a> </s>"]) == [["<a>", "x@@", "<a@@", ">", "<@@", "/@@", "s@@", ">"]]
    assert tokenizer.undo(["x@@", "<a>", "y@@", "z", "w@@"]) == ["x", "<a>", "yz", "w"]


def test_a_word_that_ends_like_a_piece_is_a_word():
    merges = "#version: 0.2\n@ @</w>\nb @@</w>\na b\n"
    assert rig(merges)(["ab@@ abc"]) == [library(merges).segment_tokens(["ab@@", "abc"])]


@pytest.mark.parametrize("merges", [REPEATS, OLD])
def test_pieces_remember_their_word(merges):
    origins = rig(merges, vocabulary=["a@@", "b@@", "a", "b"]).origins("aab b")
    assert origins == [("a@@", 0), ("a@@", 0), ("b", 0), ("b", 1)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_the_same_pieces(encoding):
    saved = (REPEATS + "\n").replace("\n", "\r\n").encode(encoding)
    assert rig(saved)(["aaaa abab"]) == rig(REPEATS)(["aaaa abab"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a b\nc\n", "line 2"),
        ("#version: 0.3\n", "version"),
        ("", "empty"),
        (gzip.compress(b"a b", mtime=0), "sentencepiece"),
    ],
)
def test_a_bad_file_is_explained(content, message):
    with pytest.raises(DataError, match=message):
        rig(content)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(["a", "b", " ", " ", "\n", "\r", "</w>", "@@", "#version: 0.2\n", "é", "\0"])))
def test_any_file_gives_a_model_or_a_message(parts):
    try:
        tokenizer = rig("".join(parts), src_subword_alpha=0.2, vocabulary=["a"])
    except OnTheFlyError as error:
        assert "merges" in str(error)
    else:
        assert tokenizer.undo(tokenizer(["abab aé"])[0]) == ["abab", "aé"]


def test_each_side_needs_a_model_and_a_chain_takes_one():
    with pytest.raises(ConfigError, match="tgt_subword_model"):
        rig(REPEATS, has_target=True)
    with pytest.raises(ConfigError, match="one subword model"):
        Rig(Bpe, Bpe, files={"merges": REPEATS.encode()}, src_subword_model="merges")
