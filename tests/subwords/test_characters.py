from subword_support import Rig

from onthefly.subwords.characters import Characters


def test_words_become_characters_after_a_spacer_and_come_back():
    tokenizer = Rig(Characters, reserved=["<2de>"])
    origins = tokenizer.origins("<2de> añ ☃")
    assert origins == [("<2de>", 0), ("▁", 1), ("a", 1), ("ñ", 1), ("▁", 2), ("☃", 2)]
    assert tokenizer.undo([piece for piece, _ in origins]) == ["<2de>", "añ", "☃"]


def test_the_longest_atom_matches_first():
    assert Rig(Characters, character_atoms=["sc", "sch", "ch", "."])(["schach sca"]) == [
        ["▁", "sch", "a", "ch", "▁", "sc", "a"]
    ]


def test_an_atom_that_the_vocabulary_lacks_is_split():
    assert Rig(Characters, character_atoms=["sch", "ch"]).inventory("ch") == {"▁", "c", "h", "ch"}
    assert Rig(Characters, character_atoms="ch", vocabulary="▁ch")(["ch"]) == [["▁", "c", "h"]]
