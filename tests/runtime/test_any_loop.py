import copy
import multiprocessing
import pickle

import pytest
import torch
from streams import signatures, take
from torch.distributed.checkpoint.stateful import Stateful
from torch.utils.data import DataLoader, IterableDataset

import onthefly


@pytest.fixture
def settings(noisy):
    return onthefly.load_config(noisy, output="torch")


def test_batches_are_int64_tensors_that_move_together(settings):
    (batch,) = take(onthefly.Loader(settings), 1)
    moved = batch.to("meta", non_blocking=True)
    for name in ("src", "tgt", "src_lengths", "tgt_lengths", "corpus", "line", "epoch"):
        assert (getattr(batch, name).dtype, getattr(batch, name).device.type) == (torch.int64, "cpu")
        assert getattr(moved, name).device.type == "meta"
    assert moved.index == batch.index


def test_a_loader_is_a_stateful_iterable_dataset_that_works_in_a_data_loader(settings, noisy):
    loader = onthefly.Loader(settings)
    assert isinstance(loader, IterableDataset)
    assert isinstance(loader, Stateful)
    assert signatures(DataLoader(loader, batch_size=None), 5) == signatures(onthefly.Loader(noisy), 5)
    assert loader.state_dict()["index"] == 5


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_workers_of_a_data_loader_are_refused(settings):
    with pytest.raises(onthefly.OnTheFlyError, match="would repeat the same batches"):
        take(DataLoader(onthefly.Loader(settings), batch_size=None, num_workers=2), 1)


def test_a_copy_goes_on_from_the_same_place(settings):
    loader = onthefly.Loader(settings)
    take(loader, 7)
    copies = [pickle.loads(pickle.dumps(loader)), copy.deepcopy(loader)]
    assert signatures(copies[0], 20) == signatures(copies[1], 20) == signatures(loader, 20)


@pytest.mark.filterwarnings("ignore:.*single process")
def test_torchs_distributed_checkpoint_saves_and_loads_the_state(settings, tmp_path):
    import torch.distributed.checkpoint as checkpoints

    loader, again = onthefly.Loader(settings), onthefly.Loader(settings)
    take(loader, 23)
    checkpoints.save({"loader": loader}, checkpoint_id=tmp_path)
    checkpoints.load({"loader": again}, checkpoint_id=tmp_path)
    assert signatures(again, 10) == signatures(loader, 10)


def test_rank_and_world_size_are_those_of_the_process_group_at_the_first_batch(settings, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def run(rank):
        torch.set_num_threads(1)  # OpenMP's threads do not come along in a fork
        loader = onthefly.Loader(settings)
        torch.distributed.init_process_group("gloo", (tmp_path / "group").as_uri(), rank=rank, world_size=3)
        assert [batch.index for batch in take(loader, 2)] == [rank, rank + 3]
        torch.distributed.barrier()

    processes = [multiprocessing.get_context("fork").Process(target=run, args=[rank]) for rank in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
        process.kill()
    assert [process.exitcode for process in processes] == [0, 0, 0]


def test_a_rank_outside_the_world_is_refused(settings):
    with pytest.raises(onthefly.ConfigError, match="below world_size"):
        onthefly.Loader(settings, rank=2, world_size=2)
