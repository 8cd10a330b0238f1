"""Generate the toy language pair in onthefly/starter: simple English, and an invented language.

The invented language puts the verb last, adjectives after their nouns, and marks number, case and tense with suffixes.
So a model must learn to reorder, and subwords help it.
"""

import random
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "onthefly" / "starter"
SIZES = {"train": 5000, "valid": 200, "test": 20, "mono": 1000}


def lexicon(text: str) -> list[tuple[str, str]]:
    return [(english, toy) for english, toy in (entry.split(":") for entry in text.split())]


NOUNS = lexicon(
    "cat:miru dog:hauko bird:siva horse:heppa king:runo girl:tyla farmer:pelto baker:leiva teacher:opera sailor:meru "
    "rabbit:pupu goat:vuho doctor:laka painter:maalu frog:kurna"
)
ADJECTIVES = lexicon("small:pini big:suro old:vanu young:nori happy:ilo tired:vesy quiet:hilu brave:urho")
VERBS = lexicon("follow:sera help:auta call:kutsu paint:vari greet:terve visit:kyla lift:nosta thank:kiito")
PLACES = lexicon("garden:tarha forest:metsu village:kylo kitchen:keito market:tori")


def noun_phrase(rng: random.Random, case: str) -> tuple[str, str, bool]:
    (english, toy), plural = rng.choice(NOUNS), rng.random() < 0.4
    english, toy = english + "s" * plural, toy + "ki" * plural + case
    if rng.random() < 0.5:
        adjective, translation = rng.choice(ADJECTIVES)
        english, toy = f"{adjective} {english}", f"{toy} {translation}"
    return f"the {english}", toy, plural


def sentence(rng: random.Random) -> tuple[str, str]:
    subject, toy_subject, plural = noun_phrase(rng, "")
    thing, toy_thing, _ = noun_phrase(rng, "ta")
    (verb, toy_verb), past = rng.choice(VERBS), rng.random() < 0.4
    english = [subject, verb + ("ed" if past else "" if plural else "s"), thing]
    toy = [toy_subject, toy_thing, toy_verb + ("sim" if past else "m")]
    if rng.random() < 0.4:
        place, toy_place = rng.choice(PLACES)
        english.append(f"in the {place}")
        toy.insert(0, f"{toy_place}ssu")
    return " ".join(english) + " .", " ".join(toy) + " ."


def main() -> None:
    rng, pairs = random.Random(1), {}
    while len(pairs) < sum(SIZES.values()):
        pairs.update([sentence(rng)])
    distinct = iter(pairs.items())
    for name, size in SIZES.items():
        english, toy = zip(*(next(distinct) for _ in range(size)), strict=True)
        for suffix, lines in {"en": english, "toy": toy}.items():
            if (name, suffix) != ("mono", "en"):
                (FOLDER / f"{name}.{suffix}").write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    main()
