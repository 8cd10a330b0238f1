"""What `decontaminate` takes for the same text."""

import random
import unicodedata

import pytest
import regex

from onthefly.corpus.screening.folding import BLANK, folded_hashes
from onthefly.tokens.ragged import Ragged


def hashes(texts):
    return folded_hashes(Ragged.from_strings(texts)).tolist()


@pytest.mark.parametrize(
    "texts",
    [
        ["It's a dog.", "IT ’S A DOG", "``it´s adog''", "it\u00a0s\ta\u200b d\u00adog\r\n"],
        ["„Die Straße“", "DIE STRASSE"],
        ["Привет, мир!", "«ПРИВЕТ — МИР»"],
        ["Ο κόσμος;", "ο κόσμοσ", "Ο ΚΌΣΜΟΣ"],
        ["Işık İyi", "ışık iyi", "IŞIK İYİ", "Işık İyi".lower()],
        ["你好，世界。２０", "你 好 世界 20", "「你好」\u3000世界２0"],
        ["ｶﾞｲﾄﾞ", "ガイド・"],
        ["مرحبا، كيف؟", "\u200fمرحـــبا كيف"],
        ["यह घर है।", "यह घर है"],
        ["Việt", "Vie\u0323\u0302t", "Viê\u0323t"],
        ["한국", unicodedata.normalize("NFD", "한 국")],
        ["𐐀𐐁", "𐐨 𐐩"],
        ["...", ". . .", "…"],
    ],
)
def test_case_punctuation_and_spacing_are_ignored(texts):
    assert len(set(hashes(texts))) == 1


def test_letters_marks_digits_and_bare_punctuation_count():
    texts = [
        "",
        "ab",
        "ba",
        "aab",
        "schon",
        "schön",
        "éa",
        "eá",
        "कम",
        "काम",
        "ไม่",
        "ไม้",
        "1",
        "11",
        "...",
        "!!!",
        "🙂",
        "🙁",
    ]
    assert len(set(hashes(texts))) == len(texts)
    assert hashes(["", " \t", "\u3000"]) == [BLANK] * 3


def test_the_hashes_group_texts_as_plain_normalizing_does():
    draw = random.Random(0)
    texts = ["".join(draw.choices("aAsSßéeΣς世ﬁf .,。-\u0301", k=draw.randint(1, 5))) + "x" for _ in range(20_000)]
    plain = [regex.sub(r"[\p{P}\s]", "", unicodedata.normalize("NFKD", text.casefold())) for text in texts]
    found = hashes(texts)
    assert len(set(plain)) == len(set(found)) == len(set(zip(plain, found, strict=True))) < len(set(texts)) / 2
