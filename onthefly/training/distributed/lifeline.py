"""Ending a consumer that has lost another rank, wherever it is waiting."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch.distributed as dist

from onthefly.config.stream import RuntimeOptions
from onthefly.runtime.ranks import LostRank
from onthefly.runtime.sharing.team import Team
from onthefly.runtime.supply import PARTING_SECONDS

log = logging.getLogger(__name__)
STUCK_SECONDS = 5
"""After a rank is lost, how long the loop has to notice that by itself."""
REMEDY = "To continue from the last checkpoint, run again with -resume auto."


@contextmanager
def teaming_up(options: RuntimeOptions) -> Iterator[Team]:
    """All ranks as a team. Nothing can wake a thread that sums gradients with a lost one, so that ends the process."""
    team, done = Team(dist.group.WORLD, options.rank_timeout, logs_losses=False), threading.Event()

    def end_if_stuck() -> None:
        if (failure := team.outcome()) and not done.wait(STUCK_SECONDS):
            log.error("%s %s", failure.message, REMEDY)
            os._exit(2)

    threading.Thread(target=end_if_stuck, name="onthefly-lifeline", daemon=True).start()
    try:
        with noticing_lost_ranks(team):
            yield team
    finally:
        done.set()
        team.close(PARTING_SECONDS)


@contextmanager
def noticing_lost_ranks(team: Team | None = None) -> Iterator[None]:
    """Put into words gloo's report that a peer has gone, which is a plain RuntimeError. A team knows which."""
    try:
        yield
    except LostRank as error:
        if REMEDY in str(error):
            raise
        raise LostRank(f"{error} {REMEDY}") from error
    except RuntimeError as error:
        if not any(sign in str(error) for sign in ("by peer", "Broken pipe", "Timed out waiting")):
            raise
        failure = team.cause() if team else None
        unnamed = f"another rank has died or does not answer; its own log says why. ({str(error)[:200]})"
        raise LostRank(f"{failure.message if failure else unnamed} {REMEDY}") from error
