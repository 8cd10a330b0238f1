"""The n best ways through a run of lattices of losses.

Every way is the best one with some detours, and its loss is the sum of theirs. So each way but the best is a better
one plus a last detour, and listing them in order takes one walk for each.
"""

import numpy as np

from onthefly.kernels.kernel import Array, helper, kernel
from onthefly.subwords.unigram.lattice import END, best_edge

# The last detour of a way is `edge` in `word`. Without it the way would be number `parent`.
PATH = np.dtype([("loss", np.float32), ("parent", np.int32), ("word", np.int32), ("edge", np.int32)], align=True)


@helper
def _offer(paths: Array, size: int, loss: np.float32, parent: int, word: int, edge: int) -> int:
    """Insert a way behind its parent in the sorted `paths`, if it is good enough. Returns their new number."""
    if size == len(paths) and not loss < paths[size - 1].loss:
        return size
    at = min(size, len(paths) - 1)
    while at > parent + 1 and paths[at - 1].loss > loss:
        paths[at] = paths[at - 1]
        at -= 1
    paths[at].loss, paths[at].parent, paths[at].word, paths[at].edge = loss, parent, word, edge
    return min(size + 1, len(paths))


@kernel
def list_paths(edges: Array, starts: Array, paths: Array) -> int:
    """Fill `paths` with the best ways through the words whose lattices are at `starts`. Returns their number."""
    paths[0].loss, paths[0].word = 0, 0
    done, size = 0, 1
    while done < min(size, len(paths) - 1):
        path = paths[done]
        for word in range(path.word, len(starts)):
            at = path.edge + edges[path.edge].jump if done and word == path.word else starts[word]
            while edges[at].piece != END:
                best = best_edge(edges, at)
                while True:
                    if at != best:
                        size = _offer(paths, size, path.loss + edges[at].value, done, word, at)
                    if edges[at].jump == 1:
                        break
                    at += 1
                at = best + edges[best].jump
        done += 1
    return size


@kernel
def follow(edges: Array, starts: Array, paths: Array, chosen: int, trail: Array, taken: Array, offsets: Array) -> None:
    """Write the edges of a way to `taken` from `offsets[0]` on, and each word's end to the other `offsets`."""
    detours, written = 0, offsets[0]
    while chosen:
        trail[detours], chosen = chosen, paths[chosen].parent
        detours += 1
    for word in range(len(starts)):
        at = starts[word]
        while edges[at].piece != END:
            last = at
            while edges[last].jump != 1:
                last += 1
            detour = paths[trail[detours - 1] if detours else 0]
            if detours and detour.word == word and detour.edge <= last:
                at, detours = detour.edge, detours - 1
            else:
                at = best_edge(edges, at)
            taken[written] = at
            at, written = at + edges[at].jump, written + 1
        offsets[word + 1] = written


@kernel
def sample_nbest(
    edges: Array, starts: Array, spans: Array, lucks: Array, alpha: float, paths: Array, trail: Array,
    pieces: Array, offsets: Array,
) -> None:  # fmt: skip
    """For each span of words, choose among its `len(paths)` best ways by its luck, which is in [0, 1)."""
    for span in range(len(lucks)):
        first, last = spans[span], spans[span + 1]
        size, total = list_paths(edges, starts[first:last], paths), 0.0
        for number in range(size):
            total += np.exp(-alpha * paths[number].loss)
        chosen, rest = 0, lucks[span] * total - 1
        while rest >= 0 and chosen + 1 < size:
            chosen += 1
            rest -= np.exp(-alpha * paths[chosen].loss)
        follow(edges, starts[first:last], paths, chosen, trail, pieces, offsets[first:])
        for at in range(offsets[first], offsets[last]):
            pieces[at] = edges[pieces[at]].piece
