"""Reading a loader's state, of any format, from one of torch's distributed checkpoints."""

import os
from typing import Any

from onthefly.errors import DataError


def read_state(path: str | os.PathLike[str], key: str) -> dict[str, Any]:
    """torch loads the keys that it is asked for, so ask for those that the checkpoint has."""
    from torch.distributed.checkpoint import DefaultLoadPlanner, FileSystemReader

    reader, planner = FileSystemReader(path), DefaultLoadPlanner()
    try:
        metadata = reader.read_metadata()
    except OSError as error:
        raise DataError(
            f"{path} is not a distributed checkpoint ({error}). Name the folder that torch wrote."
        ) from error
    paths = metadata.planner_data or {}
    found = {name.rpartition(".")[0]: parts[:-1] for name, parts in paths.items() if parts[-1] == "stream_version"}
    if key not in found:
        remedy = f"Pass one of these as key: {', '.join(found)}." if found else "It has none under any other."
        raise DataError(f'{path} has no loader state under the key "{key}". {remedy}')
    depth = len(found[key])
    values: dict[str, Any] = {name: None for name, parts in paths.items() if parts[:depth] == found[key]}
    # The steps of torch's `load`, which would also wait for all other ranks.
    planner.set_up_planner(values, metadata)
    reader.set_up_storage_reader(metadata, True)
    reader.read_data(planner.create_local_plan(), planner).wait()
    return _nested({paths[name][depth:]: value for name, value in values.items()})


def _nested(values: dict[tuple[Any, ...], Any]) -> dict[str, Any]:
    state: dict[str, Any] = {}
    for (*inside, leaf), value in values.items():
        node = state
        for part in inside:
            node = node.setdefault(part, {})
        node[leaf] = value
    if isinstance(corpora := state["corpora"], dict):  # torch has taken format 1's list apart
        state["corpora"] = [corpora[number] for number in sorted(corpora)]
    return state
