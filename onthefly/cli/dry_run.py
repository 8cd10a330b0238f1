"""`train` without the training: it writes no checkpoint and claims no device."""

import logging

from onthefly.buckets.first_look import warn_of_text
from onthefly.buckets.plan import Plan
from onthefly.config.schema import Config
from onthefly.loader import Loader
from onthefly.model.checkpoint import build_model
from onthefly.report.samples import write_samples
from onthefly.training.distributed.launch import local_ranks
from onthefly.training.initial import load_pretrained
from onthefly.training.scoring import bleu
from onthefly.training.starting_point import StartingPoint

log = logging.getLogger(__name__)


def check(config: Config) -> None:
    """Open what training would open, and build the first batches."""
    local_ranks(config)
    plan = _plan(config)
    for split in ("train", "valid"):
        if plan.config.names(split):
            with Loader(plan, rank=0, world_size=1, split=split) as loader:
                next(iter(loader), None)
    warn_of_text(plan.pipeline("valid"))
    if config.bleu_tokenize:
        bleu(config.bleu_tokenize)
    if not config.train_from:
        load_pretrained(build_model(plan.config, plan.vocabs), plan.config, plan.vocabs)
    log.info("The config and the data are in order")


def sample(config: Config) -> None:
    """Write `n_sample` examples of each corpus, as training would see them."""
    write_samples(_plan(config))


def _plan(config: Config) -> Plan:
    start = StartingPoint.find(config.model_copy(update={"overwrite": True}))  # checkpoints that exist are in no danger
    return start.open_plan(start.config.model_copy(update={"seed": start.seed(), "num_workers": 0}))
