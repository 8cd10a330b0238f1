"""Our byte-level BPE against the `tokenizers` library."""

import json
import unicodedata
from functools import cache
from itertools import accumulate, pairwise
from random import Random

import numpy as np
import pytest
import zstandard
from hypothesis import given, settings

pytest.importorskip("tokenizers")

import library_unicode
from bytelevel_support import EVERYTHING, FAMILIES, Twins, code, jumbles, opened, pre_tokenizer, small, texts
from tokenizers import AddedToken, Regex, Tokenizer, normalizers

from onthefly.subwords.bytelevel.file import read_byte_level
from onthefly.subwords.bytelevel.normalizing import FORMS, normalized_rows
from onthefly.subwords.bytelevel.splitting import find_edges, padded
from onthefly.subwords.bytelevel.unicode import TABLE, kinds_of_characters, ranges_of
from onthefly.tokens.ragged import Ragged

PUBLISHED = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "openai/whisper-tiny"]
MANY = 30 if EVERYTHING else 1


@cache
def twins(family):
    return Twins(small(family))


@pytest.fixture(scope="module")
def real_text(shared):
    documents, sentences = [], []
    for path in sorted((shared / "data/documents").glob("*.zst")):
        with zstandard.open(path, "rt", encoding="utf-8") as lines:
            documents += [json.loads(line)["text"] for line in lines]
    for path in sorted((shared / "data/ntrex").iterdir()):
        sentences += [line.decode() for line in path.read_bytes().splitlines(keepends=True)]
    if EVERYTHING:
        return documents + code() + sentences
    return [text[:3000] for text in documents[::40] + code()[::12]] + sentences[::120]


@pytest.mark.parametrize("name", PUBLISHED + FAMILIES)
def test_real_text_has_the_librarys_ids(name, real_text, hub_file):
    both = twins(name) if name in FAMILIES else Twins(hub_file(name, "tokenizer.json").read_bytes())
    both.check(real_text + jumbles(Random(0), 200, ["<|endoftext|>", "<|im_start|>", "<|0.02|>", "\x04", "\U00040000"]))


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=40 * MANY, deadline=None)
@given(rows=texts())
def test_any_text_has_the_librarys_ids(family, rows):
    twins(family).check(rows)


def test_a_split_that_keeps_only_the_matches_is_the_same():
    """As the files of Dolma 2 and Granite spell Llama 3's pattern."""
    file = small("llama3")
    file["pre_tokenizer"]["pretokenizers"][0].update(behavior="Removed", invert=True)
    Twins(file).check(jumbles(Random(0), 200))


def check_words(family, rows):
    pattern, text = read_byte_level(small(family)).pattern, Ragged.from_strings(rows)
    kinds, edges = kinds_of_characters(family == "smollm2"), np.empty(len(text.values) + 200, np.int64)
    edges = edges[: 1 + find_edges(padded(text.values), text.offsets, 0, kinds, pattern, edges)]
    split = pre_tokenizer(family).pre_tokenize_str
    for row, (first, last) in zip(rows, pairwise(np.searchsorted(edges, text.offsets)), strict=True):
        assert np.diff(edges[first : last + 1]).tolist() == [len(word) for word, _ in split(row)], ascii(row)


@pytest.mark.parametrize("family", FAMILIES)
def test_words_are_the_librarys(family):
    check_words(family, jumbles(Random(1), 2000 * MANY))


def test_the_stored_classes_are_the_librarys_on_every_code_point():
    assert json.loads(TABLE.read_bytes()) == library_unicode.ask(), "run tests/library_unicode.py"


@pytest.mark.parametrize("family", FAMILIES)
def test_characters_of_every_class_split_as_in_the_library(family):
    edges = {edge for name in ("upper", "caseless", "mark", "digit", "space") for of in ranges_of(name) for edge in of}
    characters = library_unicode.CHARACTERS if EVERYTHING else map(chr, sorted(edges))
    check_words(family, [f"a{c}A{c}a1{c}.{c}  {c}'{c}" for c in characters])


def test_only_the_long_s_folds_into_a_contraction():
    others = "".join(library_unicode.CHARACTERS[128:])
    left = normalizers.Replace(Regex("(?i:s|t|re|ve|m|ll|d|r|v|e|l)"), "").normalize_str(others)
    assert left == others.replace("ſ", "")


@pytest.mark.parametrize("form", FORMS)
def test_normal_forms_are_the_librarys(form):
    random, library = Random(2), getattr(normalizers, form)()
    active = [c for c in library_unicode.CHARACTERS if unicodedata.combining(c) or unicodedata.decomposition(c)]
    marks = [c for c in active if unicodedata.combining(c)]
    characters = library_unicode.CHARACTERS if EVERYTHING else active
    rows = [f"{c} a{c}\u0323 {unicodedata.normalize('NFD', c)} {c}{random.choice(marks)}" for c in characters]
    rows += ["a" + "".join(random.choices(of, k=3000)) for of in ("\u0301\u0323\u0344\u0f73", "\u0301\u0323é한ﬁ")]
    rows = [part for row in rows for part in row.split(" ")] + jumbles(random, 500)
    for row, found in zip(rows, normalized_rows(Ragged.from_strings(rows), form)[0].strings(), strict=True):
        assert found == library.normalize_str(row), ascii(row)


def with_added_tokens(random):
    """A tokenizer with random options, and its added tokens."""
    family = random.choice(FAMILIES)
    tokenizer = Tokenizer.from_str(json.dumps(small(family)))
    tokenizer.normalizer = getattr(normalizers, random.choice(FORMS))() if random.random() < 0.6 else None
    if family == "gpt2":
        tokenizer.pre_tokenizer.add_prefix_space = True
    strips = random.random() < 0.6
    contents = [
        "<a>",
        "<a>b",
        "a>",
        "<",
        "the",
        "e\u0301x",
        "ﬁ1",
        "中",
        "b \n",
        *([] if strips else ["  ", "   ", "\n"]),
    ]
    for content in random.sample(contents, 6):
        flags = {name: random.random() < 0.4 for name in ("lstrip", "normalized", "special", *["rstrip"] * strips)}
        (tokenizer.add_special_tokens if flags["special"] else tokenizer.add_tokens)([AddedToken(content, **flags)])
    return Twins(tokenizer.to_str().encode()), contents


@pytest.mark.parametrize("seed", range(20 * MANY))
def test_added_tokens_normalizers_and_the_prefix_space(seed):
    both, contents = with_added_tokens(Random(seed))
    both.check(["", *jumbles(Random(seed), 80, contents * 3), ""])


@pytest.mark.parametrize("seed", range(20))
def test_ends_are_the_librarys(seed):
    """Within ASCII, since the library counts characters. It gives a lone prefix space the next one; we give it none."""
    both, contents = with_added_tokens(Random(seed))
    rows = jumbles(Random(seed), 40, contents * 3)
    ids, ends = both.ours.encode_with_ends(Ragged.from_strings(rows))
    for row, found in zip(rows, ids.with_values(ends).lists(), strict=True):
        assert found == sorted(found)
        assert found[-1:] == ([len(row.encode())] if row else [])
        places = list(accumulate((len(c.encode()) for c in row), initial=0))
        encoding = both.library.encode(row, add_special_tokens=False)
        for (start, end), token, (_, expected) in zip(
            pairwise([0, *found]), encoding.tokens, encoding.offsets, strict=True
        ):
            if (token, start) != ("Ġ", end) and row[max(expected - 1, 0) : expected + 1].isascii():
                assert end == places[expected], ascii(row)


def test_an_end_in_a_changed_character_is_that_characters_end():
    file = small("qwen2")
    file["model"]["merges"] = []
    ids, ends = Twins(file).ours.encode_with_ends(Ragged.from_strings(["é", "ae\u0301é\u0958\u1112\u1161b"]))
    assert ids.with_values(ends).lists() == [[1, 2], [1, 4, 4, 5, 6, *[9] * 6, *[15] * 3, 16]]


def test_bytes_without_a_token_are_left_out():
    file = small("gpt2")
    file["model"] |= {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]}
    both, rows = Twins(file), ["xaxbxa b", "x", "", "x" * 40 + "ab" * 20]
    both.check(rows)
    assert both.ours.encode_with_ends(Ragged.from_strings(rows[:3]))[1].tolist() == [4, 6, 8]


@pytest.mark.parametrize("ignore_merges", [False, True])
@pytest.mark.parametrize("spelling", [list, " ".join])
def test_merges_in_any_order_with_repeats_and_gaps(ignore_merges, spelling):
    file, random = small("gpt2"), Random(3)
    merges = random.choices(file["model"]["merges"], k=4000)
    file["model"] |= {"merges": [spelling(merge) for merge in merges], "ignore_merges": ignore_merges}
    Twins(file).check(jumbles(random, 300))


def test_long_words():
    random, both = Random(4), twins("llama3")
    both.check(["".join(random.choices(["x", "the", "a", "s"], k=size)) for size in range(300)])
    both.check(["x" * 1_000_000, " " * 100_001, "".join(random.choices(["the", "中", "a", "é"], k=50_000))])


def test_a_full_cache_changes_nothing():
    """Whole tokens must be entered again, too. Many short words fill the slots, and many long ones the spill."""
    file, random = small("llama3"), np.random.default_rng(5)
    del file["model"]["merges"][::2]
    both, rows = Twins(file), jumbles(Random(5), 50)
    for count, length in ((600_000, 7), (30_000, 200)):
        letters = random.integers(97, 123, (count, length), np.uint8)
        letters[:, 0] = 32
        text = Ragged.from_lengths(letters.ravel(), np.full(count, length))
        sample = np.arange(0, count, count // 200)
        expected = [both.library.encode(word).ids for word in text.select(sample).strings()]
        assert both.ours.encode(text).select(sample).lists() == expected
        both.check(rows)


def added(content, **flags):
    off = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    return {"id": 3000, "content": content, **off, **flags}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda file: file["model"].update(type="Unigram"), "not BPE"),
        (lambda file: file["model"].update(end_of_word_suffix="</w>"), "end_of_word_suffix"),
        (lambda file: file["model"]["vocab"].update(gap=5000), "gaps"),
        (lambda file: file["model"]["vocab"].pop("a"), "bytes have no token"),
        (lambda file: file["model"]["merges"].append(["a", "b", "c"]), "two parts"),
        (lambda file: file["model"]["merges"].append(["a", "unheard"]), "unheard"),
        (lambda file: file.update(normalizer={"type": "Lowercase"}), "Lowercase"),
        (lambda file: file.update(pre_tokenizer=None), "ByteLevel"),
        (lambda file: file["pre_tokenizer"]["pretokenizers"][0].update(pattern={"Regex": r"\w+"}), "split text"),
        (lambda file: file["pre_tokenizer"]["pretokenizers"][0].update(behavior="Removed"), "split text"),
        (lambda file: file["pre_tokenizer"]["pretokenizers"][1].update(add_prefix_space=True), "split text"),
        (lambda file: file["pre_tokenizer"]["pretokenizers"][1].update(use_regex=True), "split text"),
        (lambda file: file.update(added_tokens=[added("<x>", single_word=True)]), "single_word"),
        (lambda file: file.update(added_tokens=[added("<x>", id=3001)]), "id"),
        (lambda file: file.update(added_tokens=[added("<x>"), added("<x>", id=3001)]), "alike"),
        (lambda file: file.update(added_tokens=[added(" <x>", rstrip=True)]), "white space"),
        (dict.clear, "laid out"),
    ],
)
def test_what_would_differ_is_refused(change, reason):
    file = small("llama3")
    change(file)
    assert reason in opened(file)
