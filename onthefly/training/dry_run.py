"""`train` without the training: it writes no checkpoint and claims no device."""

import logging

from onthefly.config.schema import Config
from onthefly.loader import Loader
from onthefly.report.samples import write_samples
from onthefly.stream.plan import Plan
from onthefly.training.checkpoint import build_model
from onthefly.training.initial import load_pretrained
from onthefly.training.launch import local_ranks
from onthefly.training.origin import Origin

log = logging.getLogger(__name__)


def check(config: Config) -> None:
    """Open what training would open, and build the first batches."""
    local_ranks(config)
    plan = _plan(config)
    for split in ("train", "valid"):
        if plan.config.names(split):
            with Loader(plan, rank=0, world_size=1, split=split) as loader:
                next(iter(loader), None)
    if not config.train_from:
        load_pretrained(build_model(plan.config, plan.vocabs), plan.config, plan.vocabs)
    log.info("The config and the data are in order")


def sample(config: Config) -> None:
    """Write `n_sample` examples of each corpus, as training would see them."""
    write_samples(_plan(config))


def _plan(config: Config) -> Plan:
    origin = Origin.find(config.model_copy(update={"overwrite": True}))  # checkpoints that exist are in no danger
    return origin.open_plan(origin.config.model_copy(update={"seed": origin.seed(), "num_workers": 0}))
