"""The training loop. All ranks run it in step, and rank 0 writes the files."""

import logging
import time
from dataclasses import asdict
from itertools import islice

from onthefly.batch import Batch
from onthefly.buckets.plan import Plan
from onthefly.errors import DataError, OnTheFlyError, TransformError
from onthefly.loader import Loader
from onthefly.model.checkpoint import Checkpoint
from onthefly.runtime.ranks import LostRank
from onthefly.runtime.signals import on_stop_signal
from onthefly.training.distributed.ranks import Ranks
from onthefly.training.inputs import Inputs
from onthefly.training.learner import Learner
from onthefly.training.optimizer import learning_rate
from onthefly.training.reporting import NOTABLE_WAIT, Journal, Sums
from onthefly.training.starting_point import StartingPoint
from onthefly.training.stopping import Standing
from onthefly.training.store import Lineage, Store
from onthefly.training.validation import Validation
from onthefly.wording import counted

log = logging.getLogger(__name__)


class Trainer:
    def __init__(self, plan: Plan, start: StartingPoint, ranks: Ranks, loader: Loader, journal: Journal) -> None:
        self.plan, self.config, self.ranks, self.loader, self.journal = plan, plan.config, ranks, loader, journal
        checkpoint = start.checkpoint
        self.learner = Learner(self.config, plan.vocabs, ranks, checkpoint)
        self.validation = None
        if self.config.names("valid") and self.config.valid_steps:
            self.validation = Validation(plan, self.learner.objective, ranks, self.learner.upload)
        self.store, self.sums = Store(self.config.save_model), Sums(ranks)
        self.step = checkpoint.step if checkpoint else 0
        self.standing, self.lineage = Standing(), Lineage()
        self.owed_stage: int | None = None  # of the schedule, if a validation is due but has not been finished
        self.warm = self.unsaved = self.signalled = self.stopping = False
        if checkpoint and checkpoint.loader and checkpoint.trainer:
            loader.load_state_dict(checkpoint.loader)
            self.owed_stage = checkpoint.trainer["owed_stage"]
            if not start.new_vocabulary:
                self.standing = Standing(**checkpoint.trainer["standing"])
            if start.same_run:
                self.lineage = Lineage(**checkpoint.trainer["lineage"])
            if start.branches:
                self.lineage.started = time.time()

    def run(self) -> None:
        self.journal.start(self.step)
        self._prune()
        with on_stop_signal(self._note_signal):
            self._validate()
            while not (reason := self._reason_to_stop()):
                if not self._update():
                    reason = "the data has ended"
                    break
                if self.step % self.config.report_every == 0:
                    self._report()
                self._validate()
                if _is_multiple(self.step, self.config.save_checkpoint_steps):
                    self._save()
            self._report()
            self._save()
            self.ranks.gather(None)  # no rank may leave while rank 0 still saves: its launcher would take it for done
        best = f" The best validation was at update {self.standing.best_step}." if self.standing.best_step else ""
        log.info("Stopped after update %d: %s.%s", self.step, reason, best)

    def _note_signal(self, number: int) -> None:
        self.signalled = True

    def _reason_to_stop(self) -> str | None:
        if self.stopping:
            return "a signal asked for it. To continue, run again with -resume auto"
        if 0 < self.config.train_steps <= self.step:
            return f"train_steps is {self.config.train_steps}"
        if self.standing.exhausts(self.config.early_stopping) and self._standing_counts():
            return f"early stopping, as {counted(self.config.early_stopping, 'validation')} did not improve"
        return None

    def _standing_counts(self) -> bool:
        """Not so once the weights of the validation sets have changed."""
        return self.validation is not None and self.standing.basis == self.validation.basis(self.loader.stage)

    def _update(self) -> bool:
        began = time.perf_counter()
        taken = self._take(self.config.accumulation(self.step))
        if not self.warm:  # the first wait is for producers to start, and says nothing about their speed
            self.warm, began = True, time.perf_counter()
        self.sums.waited += time.perf_counter() - began
        if not taken:
            return False
        batches = [Inputs.of(batch) for batch in taken]
        by_tokens = self.config.normalization == "tokens"
        own = sum(inputs.tgt_tokens if by_tokens else inputs.examples for inputs in batches)
        total, signalled = self.ranks.sum(own, self.signalled)
        self.step += 1
        self.learner.update(self.step, batches, max(total, 1), self.sums)  # masks may leave nothing to learn
        self.unsaved, self.stopping = True, signalled > 0
        self.owed_stage = self.loader.stage if _is_multiple(self.step, self.config.valid_steps) else None
        self.sums.seconds += time.perf_counter() - began
        return True

    def _take(self, count: int) -> list[Batch]:
        """An update's batches. An error of the data reaches all ranks at the same update, and before any is taken."""
        try:
            self.loader._wait_for(count)
        except LostRank:
            raise
        except Exception:
            self._save()
            self.ranks.gather(None)  # a launcher ends all ranks once one has failed, also one that still saves
            raise
        return list(islice(self.loader, count))

    def _report(self) -> None:
        if not self.sums.batches:
            return
        self.sums.require_finite()
        figures = self.sums.take() | {"learning_rate": learning_rate(self.config, self.step)}
        slowest = self.loader.slowest_stage() if figures["wait"] > NOTABLE_WAIT else None
        self.journal.training(self.step, figures, self.loader.stats(), slowest)

    def _validate(self) -> None:
        if self.validation is None or self.owed_stage is None or self.stopping:
            return
        self.sums.require_finite()
        try:
            with self.learner.average.applied():
                results = self.validation.run(self.step, lambda: self.signalled)
        except Exception as error:  # a faulty validation set must not cost the updates since the last checkpoint
            if self.unsaved:
                self._write()
            if isinstance(error, DataError | TransformError):  # every rank builds all validation batches
                self.ranks.gather(None)
            raise
        if results is None:
            self.stopping = True
            return
        stage, self.owed_stage, self.unsaved = self.owed_stage, None, True
        overall = self.validation.overall(results, stage)
        self.journal.validation(self.step, results, overall)
        self.standing = self.standing.on(self.validation.basis(stage))
        if overall:
            self.standing.enter(self.step, {name: overall[name] for name in self.config.early_stopping_criteria})
        if self.standing.best_step == self.step:
            is_regular = _is_multiple(self.step, self.config.save_checkpoint_steps) or self._reason_to_stop()
            self._save(only_as_best=not is_regular)

    def _save(self, only_as_best: bool = False) -> None:
        if not self.unsaved:
            return
        self.sums.require_finite()
        self._write(only_as_best)

    def _write(self, only_as_best: bool = False) -> None:
        """This asks nothing of the other ranks, so it works when they have failed."""
        self.unsaved = False
        if not all(parameter.isfinite().all() for parameter in self.learner.model.parameters()):
            raise OnTheFlyError(
                f"the weights are not finite after update {self.step}, so they were not saved. Lower learning_rate, "
                f"or look at the data with debug_transforms -step {self.step}."
            )
        if self.ranks.rank or not self.config.keep_checkpoint:
            return
        if self.step not in self.lineage.regular + self.lineage.only_as_best:
            (self.lineage.only_as_best if only_as_best else self.lineage.regular).append(self.step)
        self._checkpoint().write(self.store.path(self.step))
        log.info(
            "Saved %s%s", self.store.path(self.step), " (the best so far)" * (self.standing.best_step == self.step)
        )
        self._prune()

    def _checkpoint(self) -> Checkpoint:
        learner, plan = self.learner, self.plan
        with learner.average.applied():
            weights = learner.weights()
        state = {
            "unaveraged": learner.weights() if learner.average.weights else None,
            "standing": asdict(self.standing),
            "owed_stage": self.owed_stage,
            "lineage": asdict(self.lineage),
        }
        optimizer, loader = learner.optimizer.state_dict(), self.loader.state_dict()
        return Checkpoint(weights, self.config.to_dict(), plan.vocabs, plan.assets, self.step, optimizer, loader, state)

    def _prune(self) -> None:
        if self.ranks.rank == 0:
            self.store.prune(self.lineage, self.config.keep_checkpoint, self.standing.best_step)


def _is_multiple(step: int, every: int) -> bool:
    return every > 0 and step % every == 0
