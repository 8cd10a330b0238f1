"""Changing the weights in the middle of a stream."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any

from onthefly.config.problems import suggest
from onthefly.errors import ConfigError
from onthefly.stream.phases import Phases
from onthefly.stream.state import Place, State

CALLS = "steered"  # their count, among the totals of a state


def steer(state: State, phases: Phases, weights: Mapping[str, float]) -> State:
    """The same place, in a stream that has these weights from the first bucket that has not been begun."""
    weights, tally = _checked(weights, phases), state.tally.copy()
    tally.add(1, "", CALLS)
    place = state.place.past_ended_stages(phases, state.updates, tally)
    if place.untaken == 0 and not place.phase.has(place.bucket + 1):
        following = phases.following(place.phase, place.bucket + 1)
        if following.stage != place.phase.stage:  # the stage is over, so the call is meant for the next
            place = place.leave(following, tally).past_ended_stages(phases, state.updates, tally)
    phase, begun = place.phase, place.bucket + (place.untaken is not None)
    weights = {**phase.steering.weights, **weights}
    if not phases.has_weight(phase.stage, weights):
        raise ConfigError("set_weights: every corpus would have the weight 0. Give one a positive weight.")
    lines = Fraction(begun * phase.bucket_size)
    length = lines if phase.length is None else min(lines, phase.length)
    phase = replace(phase, length=length, steering=replace(phase.steering, weights=weights))
    following = phases.following(phase, begun)  # a mixing function that refuses the weights does so now
    if place.untaken is None:
        return replace(state, place=Place(following, 0, place.index, place.index), tally=tally)
    return replace(state, place=replace(place, phase=phase), tally=tally)


def was_steered(stored: Mapping[str, Any]) -> bool:
    """Whether the weights were ever set on the way to a stored state."""
    return CALLS in dict(stored["totals"])


def _checked(weights: Mapping[str, Any], phases: Phases) -> dict[str, float]:
    if phases.split != "train":
        raise ConfigError("set_weights: a validation loader reads every line once, and has no weights.")
    if not isinstance(weights, Mapping) or not weights:
        raise ConfigError(f'set_weights takes weights by name, as in {{"{phases.names[0]}": 2}}, not {weights!r}.')
    known = set(phases.names)
    for name in weights:
        if name not in known:
            hint = suggest(str(name), phases.names)
            raise ConfigError(f'set_weights: there is no training corpus "{name}".{hint} See loader.corpus_names.')
    return {name: _number(name, weight) for name, weight in weights.items()}


def _number(name: str, weight: Any) -> float:
    """Losses come as tensors and NumPy's scalars, so whatever is one number will do."""
    with suppress(TypeError, ValueError, RuntimeError, OverflowError):
        if not isinstance(weight, str | bytes | bool) and 0 <= (number := float(weight)) < math.inf:
            return number
    raise ConfigError(f'set_weights: the weight of "{name}" must be a finite number of at least 0, not {weight!r}.')
