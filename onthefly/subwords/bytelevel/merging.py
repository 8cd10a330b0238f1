"""Merging the bytes of one word, of any length, with or without dropout.

A piece is known by the place of its first byte. Its *bid* is the rank of its merge with the next piece, above its place
in its block of 32, so one vector instruction finds a block's best merge. A longer word has a tree of its blocks' best.

Dropout is subword-nmt's. In each round every possible merge is dropped with the same chance, and the best pair that
is left is merged wherever it survived. A round in which nothing survives is the last.
"""

import numpy as np

from onthefly.kernels.instructions import least_of_32
from onthefly.kernels.kernel import Array, helper, kernel
from onthefly.subwords.bytelevel.ranks import NO_ID, NO_RANK, rank_of
from onthefly.tokens.random import uniform

BLOCK = 32
_NO_BID = NO_RANK << 5
# For each piece: its id and its neighbours' places. `dropped` is a list of its own, of places.
PIECE = np.dtype([("id", np.uint32), ("before", np.uint32), ("after", np.uint32), ("dropped", np.uint32)])


def scratch_for(length: int) -> tuple[Array, Array, Array]:
    """The `pieces`, `bids` and `tree` for words of up to this many bytes."""
    return np.empty(length + 1, PIECE), np.empty(length + 2 * BLOCK, np.uint32), np.empty(length // 16 + 4, np.int64)


@helper
def _bid(ranks: Array, pieces: Array, at: int) -> int:
    piece = pieces[np.uint64(at)]
    return rank_of(ranks, piece.id, pieces[piece.after].id) << 5 | at & 31


@helper
def _best_in(bids: Array, block: int) -> int:
    """The block's best merge, as `rank << 32 | place`."""
    bid = np.int64(least_of_32(bids, block * BLOCK))
    return bid >> 5 << 32 | block * BLOCK | bid & 31  # type: ignore[return-value]


@helper
def _update(tree: Array, blocks: int, bids: Array, at: int) -> None:
    """Bring the tree up to date with the bids of a place's block."""
    if at >> 5 < blocks:
        node, best = blocks + (at >> 5), _best_in(bids, at >> 5)
        while node > 1:
            tree[np.uint64(node)] = best
            best, node = min(best, tree[np.uint64(node ^ 1)]), node >> 1
        tree[1] = best


@helper
def _lay_out(word: Array, byte_ids: Array, ranks: Array, pieces: Array, bids: Array) -> int:
    """Make a piece of each byte that has an id, and return their number. One more piece stands for both ends."""
    size = 0
    for byte in word:
        piece = pieces[np.uint64(size)]
        piece.id, piece.before, piece.after = byte_ids[byte], size - 1, size + 1
        size += byte_ids[byte] != NO_ID
    pieces[size].id, pieces[size].after, pieces[0].before = NO_ID, size, size
    for at in range(BLOCK):
        bids[np.uint64((size & -BLOCK) + at)] = _NO_BID
    for at in range(size - 1):
        bids[at] = rank_of(ranks, pieces[at].id, pieces[at + 1].id) << 5 | at & 31
    bids[np.uint64(max(size - 1, 0))] = _NO_BID
    return size


@helper
def _join(at: int, whole: int, ranks: Array, pieces: Array, bids: Array, tree: Array, blocks: int) -> int:
    """Merge a piece with the next, and return the best merge after that."""
    piece = pieces[np.uint64(at)]
    before, gone = np.int64(piece.before), np.int64(piece.after)
    after = pieces[gone].after
    bids[before] = bids[np.uint64(at)] = bids[gone] = _NO_BID
    left = rank_of(ranks, pieces[before].id, whole)
    right = rank_of(ranks, whole, pieces[after].id)
    piece.id, piece.after, pieces[after].before, pieces[gone].id = whole, after, at, NO_ID
    others = _best_in(bids, 0)  # while the two ranks are on their way from memory
    bids[before], bids[np.uint64(at)] = left << 5 | before & 31, right << 5 | at & 31
    if blocks == 1:
        return min(others, left << 32 | before, right << 32 | at)  # type: ignore[return-value]
    _update(tree, blocks, bids, at)
    for other in (before, gone):
        if other >> 5 != at >> 5:
            _update(tree, blocks, bids, other)  # type: ignore[arg-type]
    return tree[1]


@kernel
def merge_word(
    word: Array, byte_ids: Array, ranks: Array, wholes: Array, survival: float, key: np.uint64,
    pieces: Array, bids: Array, tree: Array, out: Array,
) -> int:  # fmt: skip
    """Write the word's ids to `out` and return their number. `wholes` has the id that each rank's merge makes.

    One random number decides how many merges in a row survive: n of them, if it is below `survival ** n`.
    """
    size = _lay_out(word, byte_ids, ranks, pieces, bids)
    blocks = max(size + BLOCK - 1 >> 5, 1)
    for block in range(blocks):
        tree[blocks + block] = _best_in(bids, block)
    for node in range(blocks - 1, 0, -1):
        tree[node] = min(tree[2 * node], tree[2 * node + 1])
    best, merged, dropped, draws, luck, chance = tree[1], -1, 0, 0, uniform(key, 0), 1.0
    while True:
        rank, at = best >> 32, best & 0xFFFFFFFF
        if dropped and merged >= 0 and rank != merged:  # a new round, in which the dropped merges are back
            for i in range(dropped):
                back = pieces[i].dropped
                bids[back] = _bid(ranks, pieces, back)
                _update(tree, blocks, bids, back)
            best, merged, dropped = tree[1], -1, 0
            continue
        if rank == NO_RANK:
            break
        chance *= survival
        if luck < chance:
            best, merged = _join(at, wholes[np.uint64(rank)], ranks, pieces, bids, tree, blocks), rank
        else:
            merged = merged if rank == merged else -1
            pieces[dropped].dropped, bids[at], dropped, draws = at, _NO_BID, dropped + 1, draws + 1
            _update(tree, blocks, bids, at)
            best, luck, chance = tree[1], uniform(key, draws), 1.0
    count = at = 0
    while at < size:
        piece = pieces[np.uint64(at)]
        out[np.uint64(count)], count, at = piece.id, count + 1, piece.after
    return count
