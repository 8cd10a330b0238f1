"""Making a shard again in any process: after the cache has let it go, or its file was touched."""

import pickle
from functools import cached_property
from typing import Any

from onthefly.corpus.index.indexer import Indexer, Part
from onthefly.corpus.index.shard import Shard
from onthefly.errors import DataError

Parts = dict[str, list[Part]]


class Remaker:
    """It is unpickled only when it is needed, so that a producer imports no format or file system before then."""

    def __init__(self, indexer: Indexer, parts: Parts) -> None:
        has_files = any(found[0].sources for found in parts.values())
        self._means: tuple[Indexer, Parts] | None = (indexer, parts) if has_files else None

    def __call__(self, key: str, number: int, shard: Shard) -> Shard:
        try:
            indexer, parts = self._means = self._means or pickle.loads(self._pickled)
        except Exception as error:  # importing a registered format may fail in any way
            raise DataError(
                f"{shard.label} must be indexed again, since it was touched or has left the cache, but this process "
                "cannot import its format. Start the job again. With shuffle_shards, define the format in a module."
            ) from error
        return indexer.again(parts[key][number], shard)

    def __getstate__(self) -> dict[str, Any]:
        return {"_means": None, "_pickled": self._pickled}

    @cached_property
    def _pickled(self) -> bytes:
        try:
            return pickle.dumps(self._means)
        except (pickle.PicklingError, AttributeError, TypeError):
            return b""
