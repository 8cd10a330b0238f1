"""One file for all that has a `state_dict`. A loader is saved and restored like a model or an optimizer."""

from pathlib import Path
from typing import Any

import torch


class CheckpointFile:
    def __init__(self, folder: Path, **parts: Any) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.path, self.parts = folder / "checkpoint.pt", parts

    def restore_if_present(self) -> None:
        if self.path.exists():
            for name, state in torch.load(self.path, map_location="cpu").items():
                self.parts[name].load_state_dict(state)

    def save(self) -> None:
        new = self.path.with_suffix(".new")
        torch.save({name: part.state_dict() for name, part in self.parts.items()}, new)
        new.replace(self.path)  # a kill during the save leaves the old file
