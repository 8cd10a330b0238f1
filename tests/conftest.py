import gc
import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL would report each trainer. It is read on import.


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests, and the processes they start, out of the user's cache folder and on one thread each."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(user_cache / "huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


@pytest.fixture(scope="module")
def frozen_heap():
    """Other libraries' trainers collect garbage at each start, which takes far longer than a tiny run."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the corpora in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def hub_file(private_cache):
    def download(repo, filename):
        hub = pytest.importorskip("huggingface_hub")
        try:
            return Path(hub.hf_hub_download(repo, filename))
        except OSError as error:
            pytest.skip(f"cannot download {filename} of {repo}: {error}")

    return download


@pytest.fixture(scope="session")
def noisy(tmp_path_factory, private_cache):
    """The settings of `streams.noisy_settings`, with the files that they need."""
    from streams import TOY, noisy_settings

    import onthefly
    from onthefly.cli.vocab_job import build_vocab
    from onthefly.subwords.learn import learn

    folder = tmp_path_factory.mktemp("noisy")
    text = [line for name in ("valid.en", "valid.toy") for line in (TOY / name).read_text().splitlines()]
    (folder / "merges.bpe").write_bytes(learn("bpe", text, 120, {}))
    (folder / "unigram.model").write_bytes(learn("sentencepiece", text, 90, {}))
    settings = noisy_settings(folder)
    build_vocab(onthefly.load_config(settings))
    return settings
