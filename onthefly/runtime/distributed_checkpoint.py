"""Reading a loader's state, of any format, from one of torch's distributed checkpoints."""

import os
from typing import Any

from onthefly.errors import DataError


def read_state(path: str | os.PathLike[str], key: str) -> dict[str, Any]:
    """torch loads the keys that it is asked for, so ask for those that the checkpoint has."""
    from torch.distributed.checkpoint import FileSystemReader
    from torch.distributed.checkpoint._nested_dict import unflatten_state_dict
    from torch.distributed.checkpoint.state_dict_loader import _load_state_dict

    reader = FileSystemReader(path)
    try:
        paths = reader.read_metadata().planner_data or {}
    except OSError as error:
        raise DataError(
            f"{path} is not a distributed checkpoint ({error}). Name the folder that torch wrote."
        ) from error
    found = {
        name.removesuffix(".stream_version"): len(paths[name]) - 1 for name in paths if name.endswith(".stream_version")
    }
    if key not in found:
        remedy = f"Pass one of these as key: {', '.join(found)}." if found else "It has none under any other."
        raise DataError(f'{path} has no loader state under the key "{key}". {remedy}')
    inside = {name: parts[found[key] :] for name, parts in paths.items() if name.startswith(f"{key}.")}
    values: dict[str, Any] = dict.fromkeys(inside)
    _load_state_dict(values, reader, no_dist=True)
    return unflatten_state_dict(values, inside)
