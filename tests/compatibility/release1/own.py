"""A user's own code. The stored states hold digests of this text: never change it."""

import numpy as np

import onthefly

ARTICLES = ("the", "a")


@onthefly.transform(when="train")
def drop_articles(example, rng, ratio: float = 0.5):
    example.src = [word for word in example.src if word not in ARTICLES or rng.random() >= ratio]
    return example


def favour_the_least_read(sources):
    least = min(sources, key=lambda source: source.position / source.lines)
    return onthefly.Mix({source.name: 3 if source is least else 1 for source in sources}, lines=160)


class Stutter(onthefly.Transform):
    """Repeats some source tokens."""

    when = "train"

    class Options(onthefly.Options):
        stutter_prob: float = 0.05
        """The share of tokens that are repeated."""

    def __call__(self, chunk, random):
        src = chunk.src
        chosen = random.per_token(src).uniform() < self.options.stutter_prob
        places = np.flatnonzero(chosen & (src.values >= self.symbols.reserved_count))
        return chunk.with_sides(src=src.insert(src.rows()[places], src.positions()[places], src.values[places]))
