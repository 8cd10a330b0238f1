"""The counts that a loader shows its user."""

from typing import Any

from onthefly.stream.phases import Phases
from onthefly.stream.state import State


def statistics(state: State, phases: Phases) -> dict[str, Any]:
    """What all ranks together have consumed."""
    counts, place = state.tally.nested(), state.place
    # The batches of a bucket are shuffled, so its corpora advance together.
    left = {name: (place.untaken or 0) * float(share) for name, share in place.phase.shares.items()}
    positions = {name: max(0, position - left.get(name, 0)) for name, position in place.positions().items()}
    totals = counts.get("", {})
    corpora = {
        name: {"epoch": positions[name] / phases.sizes[name], "lines": 0, "examples": 0, "tokens": 0, "unknown": 0}
        | {"truncated": 0, "dropped": {}, "transforms": {}}
        | counts.get(name, {})
        for name in phases.names
    }
    tokens = sum(corpus["tokens"] for corpus in corpora.values())
    return {
        "batches": state.place.index,
        "updates": state.updates.update_at(state.place.index),
        "examples": sum(corpus["examples"] for corpus in corpora.values()),
        "tokens": tokens,
        "padding": totals.get("padding", 0) / totals.get("cells", 1),
        "set_aside": totals.get("set_aside", 0),
        "waited_seconds": round(state.waited, 3),
        "corpora": corpora,
    }
