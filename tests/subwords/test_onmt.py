from collections import Counter

import pydantic
import pytest
from subword_support import Rig, assert_alike, lines_of, words_of

from onthefly.errors import ConfigError
from onthefly.subwords.detokenizers import Detokenize
from onthefly.subwords.learn import learn
from onthefly.subwords.onmt.transform import OnmtTokenize
from onthefly.subwords.pretokenize import Pretokenize
from onthefly.tokens.ragged import Ragged

pyonmttok = pytest.importorskip("pyonmttok")

TEXT = ["Banana, (bandana) and ANANAS: 3.5% of WiFi-nab", "an ana ban nana aaaa aaaaaa किताब किताबें", "Nab BAN BANANA"]
ODD = ["", "a￭b c▁d ｟ph x｠nab, ｟x｠", "\tz é́ ́ban ☃☃k", "a\u00a0ban nab\u200d", "(☃) x\x01y"]
SETTINGS = [
    {"mode": "aggressive", "joiner_annotate": True},
    {"mode": "aggressive", "joiner_annotate": True, "case_markup": True, "segment_numbers": True},
    {"mode": "aggressive", "joiner_annotate": True, "case_markup": True, "soft_case_regions": True},
    {"mode": "conservative", "joiner_annotate": True, "joiner_new": True, "preserve_placeholders": True},
    {"mode": "conservative", "joiner_annotate": True, "joiner": "@@"},
    {"mode": "aggressive", "spacer_annotate": True},
    {"mode": "aggressive", "spacer_annotate": True, "spacer_new": True},
    {"mode": "space", "joiner_annotate": True},
    {"mode": "aggressive"},
]
PATH_KEYS = {"bpe": "bpe_model_path", "sentencepiece": "sp_model_path"}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    (folder / "bpe").write_bytes(learn("bpe", TEXT, 40, {"min_frequency": 1}))
    (folder / "sentencepiece").write_bytes(learn("sentencepiece", TEXT * 5, 55, {"hard_vocab_limit": False}))
    return {kind: str(folder / kind) for kind in PATH_KEYS} | {"none": ""}


def rig(kind, path, settings, **options):
    return Rig(
        OnmtTokenize, src_subword_type=kind, src_subword_model=path, src_onmttok_kwargs=repr(settings), **options
    )


def library(kind, path, settings, **options):
    return pyonmttok.Tokenizer(**settings, **({PATH_KEYS[kind]: path} if path else {}), **options)


@pytest.mark.parametrize("settings", SETTINGS, ids=repr)
@pytest.mark.parametrize("kind", ["none", "bpe", "sentencepiece"])
def test_equals_pyonmttok_and_undoes_as_it_does(models, kind, settings):
    ours, theirs = rig(kind, models[kind], settings), library(kind, models[kind], settings)
    expected = [theirs(line) for line in TEXT + ODD]
    assert ours(TEXT + ODD) == expected
    assert [ours.undo(tokens) for tokens in expected] == [words_of(theirs.detokenize(tokens)) for tokens in expected]


@pytest.mark.parametrize(
    ("kind", "model", "settings"),
    [
        ("bpe", "ntrex.bpe", SETTINGS[1]),
        ("bpe", "ntrex.bpe", SETTINGS[7]),
        ("sentencepiece", "ntrex-unigram.model", {"mode": "none"}),
    ],
)
def test_equals_pyonmttok_on_real_text(shared, kind, model, settings):
    lines = [
        " ".join(words_of(line)) for path in sorted(shared.glob("data/ntrex/*.txt")) for line in lines_of(path)[:100]
    ]
    path = str(shared / "data/subwords" / model)
    assert rig(kind, path, settings)(lines) == library(kind, path, settings).tokenize_batch(lines)[0]


@pytest.mark.parametrize(
    ("kind", "line", "nbest"),
    [
        ("bpe", "aaaaaa, ban", 1),
        ("bpe", "x" * 70 + "aaaaa", 1),
        ("sentencepiece", "(Banana)", -1),
        ("sentencepiece", "nana ban", 2),
    ],
)
def test_sampling_follows_pyonmttok(models, kind, line, nbest):
    pyonmttok.set_random_seed(1)
    sampling = {"bpe_dropout": 0.3} if kind == "bpe" else {"sp_nbest_size": nbest, "sp_alpha": 0.3}
    theirs = library(kind, models[kind], SETTINGS[1], **sampling).tokenize_batch([line] * 4000)[0]
    options = {"src_subword_alpha": 0.3, "src_subword_nbest": nbest}
    assert_alike(rig(kind, models[kind], SETTINGS[1], **options).sample(line, 4000), Counter(map(tuple, theirs)))
    assert len(rig(kind, models[kind], SETTINGS[1], mode="valid", **options).sample(line, 50)) == 1


@pytest.mark.parametrize("settings", [SETTINGS[1], SETTINGS[3], SETTINGS[5], SETTINGS[6]], ids=repr)
@pytest.mark.parametrize("kind", ["bpe", "sentencepiece"])
def test_sampling_stays_within_the_vocabulary_and_can_be_undone(models, kind, settings):
    text = "".join(TEXT).replace(" ", "")
    inventory = rig(kind, models[kind], settings).inventory(text + text.lower())
    for vocabulary in (inventory, {piece for piece in inventory if len(piece.strip("￭▁")) != 2}):
        tokenizer = rig(
            kind,
            models[kind],
            settings,
            src_subword_alpha=0.2,
            src_subword_nbest=-1,
            vocabulary=vocabulary,
            reserved=["<2de>"],
        )
        lines = [f"<2de> {line}" for line in TEXT] * 30
        for line, pieces in zip(lines, tokenizer(lines), strict=True):
            assert set(pieces) <= vocabulary | set(tokenizer.symbols.reserved)
            assert tokenizer.undo(pieces) == line.split()


@pytest.mark.parametrize("settings", [SETTINGS[0], SETTINGS[0] | {"soft_case_regions": True}])
def test_pieces_remember_their_word(settings):
    origins = rig("none", "", settings, reserved=["<2de>"]).origins("(a) <2de> b,\u00a0c d")
    assert origins == [("(￭", 0), ("a", 0), ("￭)", 0), ("<2de>", 1), ("b", 2), ("￭,", 2), ("c", 2), ("d", 3)]


def test_a_model_is_learned_from_unmarked_tokens():
    options = OnmtTokenize.Options(src_subword_type="bpe", src_subword_model="to learn", src_onmttok_kwargs=SETTINGS[1])
    assert Rig(OnmtTokenize, **OnmtTokenize.before_model(options))(["(Ban)"]) == [
        ["(", "｟mrk_case_modifier_C｠", "ban", ")"]
    ]


def test_byte_fallback_is_marked_and_undone(tmp_path):
    (tmp_path / "model").write_bytes(
        learn("sentencepiece", TEXT, 300, {"byte_fallback": True, "hard_vocab_limit": False})
    )
    ours = rig("sentencepiece", str(tmp_path / "model"), SETTINGS[0])
    (pieces,) = ours(["ban ☃ñ"])
    assert pieces == library("sentencepiece", str(tmp_path / "model"), SETTINGS[0])("ban ☃ñ")
    assert ours.undo(pieces) == ["ban", "☃ñ"]


def test_gpt2_pretok_spells_bytes_and_merges_them():
    files = {"merges": "#version: 0.2\nĠ t\nh e\nĠt he\nÃ ¶\n".encode()}
    tokenizer = rig("bpe", "merges", {"mode": "none"}, gpt2_pretok=True, files=files)
    (pieces,) = tokenizer(["the the\tö｟newline｠ the"])
    assert pieces == ["t", "he", "Ġthe", "ĉ", "Ã¶", "Ċ", "Ġthe"]
    assert tokenizer.undo(pieces) == ["the", "the\tö｟newline｠", "the"]


@pytest.mark.parametrize(
    "text", ["dict(mode='space')", "{'mode': ", "[1]", "{'bpe_dropout': 0.1}", "{'case_feature': True}"]
)
def test_the_arguments_are_a_literal_without_subword_settings(text):
    with pytest.raises(pydantic.ValidationError):
        OnmtTokenize.Options(src_onmttok_kwargs=text)


@pytest.mark.parametrize("settings", [{"mode": "fast"}, {"mode": "space", "joiner_anotate": True}])
def test_arguments_that_pyonmttok_refuses_are_explained(settings):
    with pytest.raises(ConfigError, match="onmttok_kwargs"):
        rig("none", "", settings)


def test_pretokenize_equals_pyonmttok_and_detokenize_undoes_it():
    theirs, lines = (
        pyonmttok.Tokenizer("aggressive", spacer_annotate=True, segment_alphabet_change=True),
        [*TEXT, "abcабв"],
    )
    assert Rig(Pretokenize)(lines + ODD) == [theirs(line) for line in lines + ODD]
    assert Rig(Pretokenize, Detokenize)(lines) == [line.split() for line in lines]


def test_detokenize_removes_spaces_and_turns_spacers_into_them():
    lines = ["▁a b ▁ c▁d ▁▁e ▁", "a b", "▁", ""]
    assert Rig(Detokenize)(lines) == [line.replace(" ", "").replace("▁", " ").split() for line in lines]
    assert Rig(Detokenize, reserved=["<2de>"])(["a <2de> b c"]) == [["a", "<2de>", "bc"]]


def test_detokenize_keeps_the_links_of_all_parts():
    joiner = Rig(Detokenize, has_target=True)
    chunk = joiner.chunk(["▁a b ▁c", "▁ ▁x"], ["▁d ▁e f▁g", "▁y"])
    chunk = joiner.apply(chunk.with_links(Ragged.from_lists([[0, 1, 1, 0, 1, 1, 2, 2], [0, 0, 1, 0]])))
    assert joiner.symbols.tokens(chunk.tgt) == [["d", "ef", "g"], ["y"]]
    assert chunk.alignment().lists() == [[0, 0, 0, 1, 1, 1, 1, 2], [0, 0]]
