"""What torch knows about this process, without importing torch for it."""

import logging
import math
import os
import secrets
import sys
import traceback
from typing import Any

from onthefly.errors import ConfigError, OnTheFlyError

log = logging.getLogger(__name__)


class LostRank(OnTheFlyError):
    """The echo of another rank's failure."""


def rank_in(group: Any, rank: int | None, world_size: int | None) -> tuple[int, int]:
    """This process's rank in a process group, and the group's size. Those that were given must agree."""
    distributed = _process_group()
    if distributed is None or not isinstance(group, distributed.ProcessGroup):
        raise ConfigError(
            f"group must be a process group with this rank in it, such as torch.distributed.group.WORLD, not {group!r}."
        )
    found = distributed.get_rank(group), distributed.get_world_size(group)
    if rank not in (None, found[0]) or world_size not in (None, found[1]):
        raise ConfigError(f"in its group this is rank {found[0]} of {found[1]}. Leave out rank and world_size.")
    return found


def _process_group() -> Any:
    distributed = sys.modules.get("torch.distributed")
    return distributed if distributed and distributed.is_available() and distributed.is_initialized() else None


def resolve_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    group = _process_group()
    if group is None and world_size is None and os.environ.get("WORLD_SIZE", "1") != "1":
        log.warning("WORLD_SIZE is set but torch.distributed is not initialised: every process gets the same batches.")
    if rank is None:
        rank = group.get_rank() if group else 0
    if world_size is None:
        world_size = group.get_world_size() if group else 1
    if not 0 <= rank < world_size:
        raise ConfigError(f"rank must be at least 0 and below world_size ({world_size}), not {rank}.")
    return rank, world_size


def resolve_seed(seed: int, world_size: int) -> int:
    """Draw one for `seed: -1`, the same on every rank."""
    if seed >= 0:
        return seed
    drawn = [secrets.randbelow(2**31)]
    if world_size > 1:
        group = _process_group()
        if group is None or group.get_world_size() != world_size:
            raise ConfigError("with seed: -1 each rank would draw another seed. Set a seed.")
        group.broadcast_object_list(drawn)
    log.warning("Drew the seed %d.", drawn[0])
    return drawn[0]


def refuse_copies() -> None:
    data = sys.modules.get("torch.utils.data")
    if data and data.get_worker_info() is not None:
        raise OnTheFlyError(
            "a Loader cannot run in the workers of a DataLoader: each would repeat the same batches. Use "
            "DataLoader(loader, batch_size=None) with num_workers=0, and set num_workers in the config."
        )


def refuse_wrappers(is_training: bool, world_size: int | None) -> None:
    """Raise if the caller is a wrapper that divides the batches among ranks again, or takes them ahead of the state.

    A wrapper leaves no mark on the loader, so only the stack shows it.
    """
    group = _process_group()
    is_divided = (world_size or (group.get_world_size() if group else 1)) > 1
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = str(frame.f_globals.get("__name__"))
        if module == "accelerate.data_loader" and (is_training or is_divided):
            raise OnTheFlyError(
                "Accelerate's DataLoader would divide a Loader's batches among the ranks again, and read ahead of its "
                "state. With Transformers or TRL, use the Trainer or LoaderMixin of onthefly.integrations.transformers."
                " In your own loop, iterate the loader itself, and call accelerator.register_for_checkpointing(loader)."
            )
        fetcher: Any = frame.f_locals.get("self") if module.endswith(".loops.fetchers") else None
        if is_training and _prefetches(fetcher):
            fetcher.setup(None)  # or Lightning's clean-up fails on what never started, and buries this message
            raise OnTheFlyError(
                "Lightning would read ahead of the Loader's state, and skip a batch at each resume. Pass "
                "onthefly.integrations.lightning.DataModule(loader) to fit."
            )


def _prefetches(fetcher: Any) -> bool:
    """Lightning's does, unless a limit tells it the length."""
    return bool(getattr(fetcher, "prefetch_batches", 0)) and math.inf in (fetcher.combined_loader.limits or ())


def register_dataset(loader_class: type) -> None:
    """Make the class an `IterableDataset` once torch is loaded. Inheriting would load torch for everyone."""
    if dataset := getattr(sys.modules.get("torch.utils.data"), "IterableDataset", None):
        dataset.register(loader_class)
