"""Counter-based random numbers: each is a hash of a key and a counter, so nothing has state."""

import hashlib
from dataclasses import dataclass

import numpy as np

from onthefly.kernels.kernel import Array, helper, kernel
from onthefly.tokens.ragged import Ragged


def key_of(*labels: str | int) -> int:
    """A 64-bit key that depends on the labels alone."""
    return int.from_bytes(hashlib.blake2b(repr(labels).encode(), digest_size=8).digest(), "little")


@helper
def bits(key: np.uint64, counter: int) -> np.uint64:
    """64 random bits: output number `counter` of the SplitMix64 generator that starts at `key`."""
    z = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@helper
def uniform(key: np.uint64, counter: int) -> float:
    """A number in [0, 1), for use in kernels."""
    return float(np.int64(bits(key, counter) >> np.uint64(11))) * 2.0**-53


@dataclass(frozen=True, eq=False)
class Random:
    """One key for each example of a chunk. The same call gives the same numbers, so `fork` for each purpose."""

    keys: Array  # uint64 [examples]

    @staticmethod
    def from_key(key: int, counters: Array) -> "Random":
        return Random(np.full(len(counters), key, np.uint64)).child(counters)

    def fork(self, label: str | int) -> "Random":
        """Independent keys for the purpose that `label` names, such as a side."""
        return self.child(np.full(len(self.keys), key_of(label) >> 1))

    def child(self, numbers: Array) -> "Random":
        """Independent keys, each made from an example's key and its entry of `numbers`."""
        keys = np.empty(len(self.keys), np.uint64)
        _derive(self.keys, np.ascontiguousarray(numbers, np.int64), keys)
        return Random(keys)

    def select(self, rows: Array) -> "Random":
        return Random(self.keys[rows])

    def per_token(self, side: Ragged) -> "Random":
        """One key for each token of a side, from its example and its position."""
        return self.select(side.rows()).child(side.positions())

    def at(self, side: Ragged, places: Array) -> "Random":
        """The keys of `per_token` for just these places of `side.values`."""
        rows = np.searchsorted(side.offsets, places, "right") - 1
        return self.select(rows).child(places - side.offsets[rows])

    def uniform(self) -> Array:
        """A number in [0, 1) for each key."""
        return (self.keys >> np.uint64(11)).astype(np.int64) * 2.0**-53

    def integers(self, below: Array | int) -> Array:
        """An integer in [0, below) for each key."""
        return (self.uniform() * below).astype(np.int64)


@kernel
def _derive(keys: Array, numbers: Array, out: Array) -> None:
    """Hash each key with its number. The second round keeps the new keys apart from the old ones' outputs."""
    for i in range(len(keys)):
        out[i] = bits(bits(keys[i], numbers[i]), -2)
