"""The data side of skip-gram. It is a file of its own so that the producers need not import torch."""

from collections.abc import Iterator

from numpy.random import Generator

import onthefly
from onthefly import Example


@onthefly.transform(when="train")  # so that build_vocab counts the plain text
def subsample(example: Example, rng: Generator, frequent: float = 500) -> Example:
    """Drop unknown words, and keep a word that occurs n > `frequent` times with the chance sqrt(frequent / n)."""
    vocabulary = example.vocabs.src
    known = [word for word in example.src if word in vocabulary.ids]
    example.src = [word for word in known if rng.random() ** 2 * vocabulary.counts[vocabulary.ids[word]] < frequent]
    return example


@onthefly.transform(when="train")
def contexts(example: Example, rng: Generator, window: int = 5) -> Iterator[Example]:
    """An example for each word, with its neighbours as the target. A random reach favours the near ones."""
    words = example.src
    for centre, reach in enumerate(rng.integers(1, window + 1, len(words))):
        if neighbours := words[max(0, centre - reach) : centre] + words[centre + 1 : centre + 1 + reach]:
            yield example.replace(src=[words[centre]], tgt=neighbours)
