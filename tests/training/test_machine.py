import threading
from concurrent.futures import ThreadPoolExecutor

from streams import signatures

import onthefly
from onthefly import Loader
from onthefly.runtime.dealer import Dealer
from onthefly.training.distributed.machine import MachineLoader
from onthefly.vocab.planning import open_plan


def test_one_dealer_serves_all_the_ranks_of_a_machine(noisy, monkeypatch):
    plan = open_plan(onthefly.load_config(noisy, epochs=1, queue_size=1))
    barrier, offered, dealers, start = threading.Barrier(3, timeout=60), [None] * 3, [], Dealer.__init__
    monkeypatch.setattr(Dealer, "__init__", lambda self, *arguments: dealers.append(self) or start(self, *arguments))

    def consume(rank):
        def gather(value):
            offered[rank] = value
            barrier.wait()
            return offered

        with MachineLoader(plan, rank, 3, gather) as loader:
            return signatures(loader)

    with ThreadPoolExecutor(3) as threads:
        shares = list(threads.map(consume, range(3)))
    assert shares == [signatures(Loader(plan, rank, 3)) for rank in range(3)]
    assert len(dealers) == 1
