"""The loader's state in the trainer's checkpoints.

It is an entry of trainer_state.json, which the trainer writes last and cannot resume without.
"""

import json
import logging
import os
from pathlib import Path
from typing import Any

from onthefly.errors import DataError
from onthefly.loader import Loader

log = logging.getLogger(__name__)
ENTRY = "onthefly"  # among the stateful_callbacks


def newest_checkpoint(output_dir: str) -> str:
    """The last that is whole. The trainer would take one that a kill has cut short, and fail."""
    folders = {path.name.removeprefix("checkpoint-"): path for path in Path(output_dir).glob("checkpoint-*")}
    for step in sorted(filter(str.isdecimal, folders), key=int, reverse=True):
        try:
            _trainer_state(folders[step])
        except DataError:
            log.warning("Passing over %s, which was not saved to its end.", folders[step])
        else:
            return str(folders[step])
    raise DataError(f"{output_dir} has no whole checkpoint. To start afresh, leave out resume_from_checkpoint.")


def restore_loader(loader: Loader, checkpoint: str | os.PathLike[str], may_lack_state: bool) -> None:
    state = (_trainer_state(checkpoint).get("stateful_callbacks") or {}).get(ENTRY)
    if state is not None:
        loader.load_state_dict(state)
    elif not may_lack_state:
        raise DataError(
            f"{checkpoint} has no loader state, since another trainer wrote it. To go on from its weights with the "
            "stream's first batch, set ignore_data_skip=True."
        )


def _trainer_state(checkpoint: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        return json.loads(Path(checkpoint, "trainer_state.json").read_bytes())
    except (OSError, ValueError) as error:
        raise DataError(f"{checkpoint} is not a whole checkpoint ({error}). Name an earlier one.") from error
