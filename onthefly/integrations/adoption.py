"""Fitting a loader to the trainer that takes it."""

import torch.distributed

from onthefly.errors import ConfigError
from onthefly.loader import Loader


def adopt(loader: Loader, world_size: int, accumulation: int, argument: str) -> None:
    """Count updates as the trainer does, whose `argument` gave `accumulation`, and share the work among its ranks."""
    if loader._phases.split != "train":
        raise ConfigError('a validation loader cannot be trained on. Leave out split="valid".')
    counts = set(loader.config.accum_count)
    if len(counts) > 1:
        raise ConfigError(f"this trainer cannot follow an accum_count that changes. Remove it, and set {argument}.")
    if "accum_count" in loader.config.model_fields_set and counts != {accumulation}:
        raise ConfigError(
            f"the config has accum_count: {min(counts)}, but the trainer has {argument}={accumulation}. Make them "
            "equal, or remove accum_count."
        )
    loader._accumulate(accumulation)
    if world_size > 1:
        if not torch.distributed.is_initialized():
            raise ConfigError("the trainer's processes do not use torch.distributed. Launch them with torchrun.")
        loader._share(torch.distributed.group.WORLD)
    elif (ranks := loader._rank()[1]) > 1:
        raise ConfigError(
            f"the loader is one of {ranks} ranks, but the trainer runs alone, and would miss the others' batches. "
            "Leave out rank and world_size, or set the trainer up for all processes."
        )


def whole_validation(loader: Loader) -> Loader:
    """A loader of all ranks' batches of the validation sets in this loader's config."""
    return Loader(loader._phases.plan, rank=0, world_size=1, split="valid")
