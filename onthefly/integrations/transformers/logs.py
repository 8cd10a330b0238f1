"""What the trainer's logs say of the data."""

from collections import Counter

from onthefly.loader import Loader

MOST_CORPORA = 32  # each entry of the log is kept in every later checkpoint


class DataLog:
    """Made at the start of a run."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._first = self._last = loader.stats()

    def entry(self) -> dict[str, float]:
        """The corpora's shares of the tokens and the wait, since the last entry; and the padding of the stream."""
        last, self._last = self._last, (now := self._loader.stats())
        tokens = Counter(
            {name: own["tokens"] - last["corpora"][name]["tokens"] for name, own in now["corpora"].items()}
        )
        total = max(1, tokens.total())
        return {f"mix/{name}": count / total for name, count in sorted(tokens.most_common(MOST_CORPORA))} | {
            "padding": now["padding"],
            "waited_seconds": round(now["waited_seconds"] - last["waited_seconds"], 3),
        }

    def examples(self) -> int:
        """Those of this run."""
        return self._loader.stats()["examples"] - self._first["examples"]
