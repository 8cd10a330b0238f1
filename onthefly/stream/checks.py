"""Speaking up when a stream loses or repeats more than its user would expect."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from onthefly.buckets.bucket import Bucket
from onthefly.buckets.first_look import LEAST_EVIDENCE, all_dropped
from onthefly.chain.tally import TYPED, Tally, describe_drops
from onthefly.errors import DataError
from onthefly.stream.phases import Phase

log = logging.getLogger(__name__)
MOST_EVIDENCE = 500_000  # lines


class StreamCheck:
    def __init__(self, sizes: Mapping[str, int], shuffled: Collection[str], warn_of_empty: bool) -> None:
        """`sizes` has the corpora in the order of their numbers."""
        self._sizes, self._shuffled, self._warn_of_empty = sizes, shuffled, warn_of_empty
        self._said: set[tuple[str, str]] = set()
        self._begin(0)

    def restart(self) -> None:
        """Forget what was read ahead, but not what has been said."""
        self._begin(self._stage)

    def _begin(self, stage: int) -> None:
        """Each stage is judged on its own, because its filters may be stricter."""
        self._stage, self._tally, self._kept = stage, Tally(), Counter[str]()
        self._needed: dict[str, int] = {}  # the lines after which every line of a corpus has had its chance

    def see(self, phase: Phase, number: int, bucket: Bucket) -> None:
        contents = bucket.contents
        for warning in contents.tally.warnings:
            log.warning("%s", warning)
        if phase.stage != self._stage:
            self._begin(phase.stage)
        self._tally.merge(contents.tally)
        names = list(self._sizes)
        self._kept.update({names[corpus]: kept for corpus, kept, _ in contents.sums(0, len(bucket))[0].tolist()})
        counts = self._tally.nested()
        for name, share in phase.shares.items():
            size = self._sizes[name]
            if name not in self._needed:
                needed = max(size + -phase.positions(number)[name] % size, LEAST_EVIDENCE)
                # Only shuffled lines are a fair sample: a file sorted by score may have a long run of bad ones.
                self._needed[name] = min(needed, MOST_EVIDENCE) if name in self._shuffled else needed
            if phase.bucket_size * share > size + 1:
                times = f"{float(phase.bucket_size * share / size):,.1f}"
                self._say(name, "repeats", f"each line is drawn {times} times for one bucket, so batches hold copies")
            self._judge(name, counts.get(name, {}))
        for name, *_, counted in contents.tally.counts:
            if (token := counted.removeprefix(TYPED)) != counted:
                self._say(
                    name, token, f"{token} in the text is only text. To make it the token, add it to default_specials"
                )

    def end(self, index: int) -> None:
        """The stream has ended without a batch since it was taken up at `index`."""
        if index == 0:
            dropped = "; ".join(
                f'corpus "{name}": {describe_drops(counts)}' for name, counts in self._tally.nested().items()
            )
            raise DataError(f"every line was dropped ({dropped}). Check those transforms and limits.")

    def _judge(self, name: str, counts: dict[str, Any]) -> None:
        lines, dropped = counts.get("lines", 0), counts.get("dropped", {})
        if lines >= self._needed[name] and not self._kept[name]:
            raise all_dropped(name, lines, describe_drops(counts))
        lost = sum(dropped.values())
        if lines >= min(self._sizes[name], 1000) and lost > max(self._kept[name], lines / 2):
            self._say(name, "most", f"{lost:,} of the first {lines:,} lines were dropped ({describe_drops(counts)})")
        if cut := counts.get("truncated"):
            self._say(name, "truncated", f"*_seq_length_trunc cut the end off {cut:,} of the first {lines:,} lines")
        if "empty" in dropped and self._warn_of_empty:
            self._say(name, "empty", "examples with an empty side are dropped and counted")

    def _say(self, name: str, topic: str, message: str) -> None:
        if (name, topic) not in self._said:
            self._said.add((name, topic))
            log.warning('corpus "%s": %s.', name, message)
