import bz2
import gzip
import math
from collections import Counter

import pytest
import sentencepiece
from hypothesis import given, settings
from hypothesis import strategies as st
from subword_support import Rig, assert_follows, segmentations

from onthefly.errors import ConfigError, DataError, OnTheFlyError
from onthefly.subwords.learn import learn
from onthefly.subwords.morfessor import DeterministicSegmentation, MorfessorEm
from onthefly.subwords.pretokenize import Pretokenize
from onthefly.subwords.taboo.transform import MorfessorEmTaboo, MorfessorEmTabooReordered, Taboo

COUNTS = {
    "▁": 9.5,
    "a": 7.3,
    "b": 4.1,
    "n": 5.7,
    "▁b": 3.2,
    "an": 6.6,
    "na": 2.9,
    "ana": 1.4,
    "▁ban": 2.3,
    "▁banana": 0.2,
}
LEXICON = "# a comment\n\n0 unused\n" + "".join(f"{count} {morph}\n" for morph, count in COUNTS.items())


def rig(*classes, model=LEXICON, **options):
    content = model if isinstance(model, bytes) else model.encode()
    return Rig(*classes, files={"model": content}, segmentation_model="model", **options)


def scores_for(word, theta=0.5):
    letters = Counter("".join(COUNTS))
    size, familiarity = len(word) + 1, sum(math.log(max(1, letters[letter])) for letter in word)
    unknown = 1 + size * math.log(letters.total() + size) - math.log(len(COUNTS) + 1) - familiarity
    known = {morph: theta * math.log(count) - math.log(sum(COUNTS.values())) for morph, count in COUNTS.items()}
    return dict.fromkeys(word, -unknown) | known


def best(word, n, scores):
    return sorted(segmentations(word, scores), key=lambda way: -way[1])[:n]


def chances_of_pairs(word, n, scores, power=1.0):
    """Brute force over every choice of a partner for each of the n best."""
    choices = [(1.0, [])]
    for first, score in best(word, n, scores):
        left = {morph: value for morph, value in scores.items() if len(morph) == 1 or morph not in first}
        partners = {pieces: math.exp(power * value) for pieces, value in segmentations(word, left)}
        choices = [
            (chance * weight / sum(partners.values()), [*pairs, ((first, partner), weight * math.exp(power * score))])
            for chance, pairs in choices
            for partner, weight in partners.items()
        ]
    chances = Counter()
    for chance, pairs in choices:
        for pair, weight in pairs:
            chances[pair] += chance * weight / sum(weight for _, weight in pairs)
    return chances


@pytest.mark.parametrize(("word", "n", "theta"), [("▁bana", 5, 0.5), ("▁banana", 100, 0.1), ("▁bxana", 3, 1.0)])
def test_each_occurrence_draws_among_the_best_by_cost(word, n, theta):
    tokenizer = rig(MorfessorEm, seg_n_samples=n, seg_theta=theta, reserved=["<|>"])
    halves = [" ".join(pieces).split(" <|> ") for pieces in tokenizer([f"{word} <|> {word}"] * 4000)]
    weights = {" ".join(pieces): math.exp(score) for pieces, score in best(word, n, scores_for(word, theta))}
    assert_follows(Counter(map(tuple, halves)), {(a, b): weights[a] * weights[b] for a in weights for b in weights})


def test_an_unlisted_letter_costs_what_the_formula_says():
    lexicon = "5 ab\n5 b\n"  # a: 1 + 3 ln(3 + 3) - ln 3 - ln 1 - ln 2
    cost_of_a, cost_of_listed = 1 + 3 * math.log(6) - math.log(3) - math.log(2), math.log(10) - 0.5 * math.log(5)
    weights = {("ab",): math.exp(-cost_of_listed), ("a", "b"): math.exp(-cost_of_a - cost_of_listed)}
    assert_follows(rig(MorfessorEm, model=lexicon).sample("ab", 60_000), weights)


@pytest.mark.parametrize("options", [{"mode": "valid"}, {"seg_n_samples": 1}])
def test_without_sampling_a_word_gets_its_cheapest_segmentation(options):
    (pieces, _), *_ = best("▁bnana", 1, scores_for("▁bnana"))
    assert rig(MorfessorEm, **options).sample("▁bnana", 20) == {pieces: 20}


def test_raw_text_goes_through_pretokenize_and_comes_back():
    pytest.importorskip("pyonmttok")
    tokenizer = rig(Pretokenize, MorfessorEm, vocabulary=[*"▁ban,()", "an"])
    for pieces in tokenizer(["ban, (banana) nab"] * 50):
        assert set(pieces) <= {*"▁ban,()", "an"}
        assert tokenizer.undo(pieces) == ["ban,", "(banana)", "nab"]


def test_counting_warns_of_text_without_spacers(caplog):
    rig(MorfessorEm, mode="count")(["ba" * size for size in range(1, 40)])
    assert "pretokenize" in caplog.text


@pytest.mark.parametrize(
    "save", [gzip.compress, bz2.compress, lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")]
)
def test_a_lexicon_may_be_compressed_or_saved_on_windows(save):
    assert rig(MorfessorEm, model=save(LEXICON.encode()))(["▁banana"] * 9) == rig(MorfessorEm)(["▁banana"] * 9)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 a\nb 2\n", "line 2"),
        ("nan a\n", "line 1"),
        ("# nothing\n", "no morphs"),
        (gzip.compress(b"1 a", mtime=0)[:-9], "unpack"),
    ],
)
def test_a_bad_lexicon_is_explained(content, message):
    with pytest.raises(DataError, match=message):
        rig(MorfessorEm, model=content)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(
    st.lists(
        st.sampled_from(["1 ", "1e-320 ", "9e99 ", "0 ", "-1 ", "a", "ab", "a" * 31, "\n", "\n", "\t", "#", "<unk>"])
    )
)
def test_any_lexicon_gives_pieces_or_a_message(parts):
    try:
        ((source, target),) = rig(Taboo, model="".join(parts), has_target=True).pairs(["aab"], ["aab"])
    except OnTheFlyError as error:
        assert "model" in str(error)
    else:
        assert "".join(source[1:]) == "".join(target) == "aab"


@pytest.mark.parametrize("kind", [MorfessorEmTaboo, MorfessorEmTabooReordered, Taboo])
def test_taboo_pairs_follow_the_formula(kind):
    pairs = rig(kind, has_target=True, seg_n_samples=3, src_lang="fi").pairs(["▁bana"] * 8000, ["▁bana"] * 8000)
    assert {source[0] for source, _ in pairs} == {"<TABOO_AE_fi>"}
    # Half of one word is none, so the target always has the first segmentation.
    sample = Counter((tuple(target), tuple(source[1:])) for source, target in pairs)
    assert_follows(sample, chances_of_pairs("▁bana", 3, scores_for("▁bana")))


def test_taboo_pairs_of_a_sentencepiece_model_follow_the_formula():
    model = learn("sentencepiece", ["banana bandana ananas nab ban an na ana"] * 9, 16, {"hard_vocab_limit": False})
    library = sentencepiece.SentencePieceProcessor(model_proto=model)
    scores = {library.id_to_piece(number): library.get_score(number) for number in range(3, len(library))}
    pairs = rig(Taboo, model=model, has_target=True, seg_n_samples=2, seg_theta=0.2).pairs(
        ["ban"] * 4000, ["ban"] * 4000
    )
    sample = Counter((tuple(target), tuple(source[1:])) for source, target in pairs)
    assert len(sample) > 1
    assert_follows(sample, chances_of_pairs("▁ban", 2, scores, power=0.2))


def test_taboo_refuses_a_bpe_model():
    with pytest.raises(ConfigError, match="unigram"):
        rig(Taboo, model=learn("sentencepiece", ["banana"], 10, {"model_type": "bpe"}))


def test_a_random_half_of_the_words_has_its_first_segmentation_on_the_source():
    line = "ab <2de> ab ab ab ab"
    tokenizer = rig(MorfessorEmTaboo, model="9 ab\n1 a\n1 b\n", has_target=True, seg_n_samples=1, reserved=["<2de>"])
    halves = Counter()
    for source, target in tokenizer.pairs([line] * 2000, [line] * 2000):
        source, target = (" ".join(side).replace("a b", "_").split() for side in (source[1:], target))
        assert [{*pair} for pair in zip(source, target, strict=True)] == [{"ab", "_"}, {"<2de>"}, *[{"ab", "_"}] * 4]
        halves[tuple(place for place, word in enumerate(source) if word == "ab")] += 1
    assert_follows(halves, {(i, j): 1 for i in (0, 2, 3, 4) for j in (2, 3, 4, 5) if i < j})


@pytest.mark.parametrize("kind", [MorfessorEmTaboo, MorfessorEmTabooReordered])
def test_reordered_words_draw_once_for_each_type(kind):
    def words(pieces):
        return ["▁" + word.rstrip() for word in " ".join(pieces).split("▁")[1:]]

    for source, target in rig(kind, has_target=True).pairs(
        ["▁na ▁banana ▁banana"] * 200, ["▁banana ▁ban ▁banana ▁na"] * 200
    ):
        (na, one, two), (three, ban, four, other_na) = words(source[1:]), words(target)
        assert (one, three, ban.replace(" ", "")) == (two, four, "▁ban")
        assert all(len(morph) == 1 for morph in {*one.split()} & {*three.split()})
        assert "na" not in {*na.split()} & {*other_na.split()}


def test_taboo_gives_both_sides_the_best_segmentation_in_validation():
    tokenizer = rig(MorfessorEmTaboo, has_target=True, mode="valid")
    assert tokenizer.pairs(["▁banana"], ["▁banana"]) == [(["<TABOO_AE>", "▁banana"], ["▁banana"])]
    assert tokenizer.undo(["<TABOO_AE>", "▁ban", "ana"]) == ["banana"]


def test_a_table_gives_each_word_its_pieces():
    table = "▁cats\t▁cat s\r\n\n▁a\tb\t▁ab\n"
    tokenizer = rig(DeterministicSegmentation, model=table, reserved=["<2de>"])
    assert tokenizer.origins("<2de> ▁cats ▁a\tb") == [("<2de>", 0), ("▁cat", 1), ("s", 1), ("▁ab", 2)]
    with pytest.raises(DataError, match="does not list the word 'dogs'"):
        tokenizer(["dogs"])
    with pytest.raises(DataError, match="line 2"):
        rig(DeterministicSegmentation, model="a\ta\nb b\n")
