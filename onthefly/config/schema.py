"""The whole config."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import Field

from onthefly.config.stream import (
    BatchOptions,
    CorpusConfig,
    CountingOptions,
    MixOptions,
    PipeOptions,
    RuntimeOptions,
    TestFiles,
    VocabularyOptions,
)
from onthefly.config.training import TrainingOptions
from onthefly.corpus.options import ReadOptions

Split = Literal["train", "valid"]


class Config(
    MixOptions,
    BatchOptions,
    VocabularyOptions,
    CountingOptions,
    PipeOptions,
    RuntimeOptions,
    ReadOptions,
    TrainingOptions,
    extra="allow",
):
    """Every top-level key, as an attribute. Keys that are not fields are options of transforms."""

    data: dict[str, CorpusConfig]
    """The corpora, by name."""
    path_test: TestFiles = Field([])
    """Test sets, which `decontaminate` keeps out of a corpus as it does the validation sets. Each is a path as for
    `path_src`, or the keys of any format, as in `{path_sgm: test.en.sgm}`."""

    def __repr_args__(self) -> Iterable[tuple[str | None, Any]]:
        """Only the keys that were set, of some two hundred."""
        return [(key, value) for key, value in super().__repr_args__() if key in self.model_fields_set]

    def names(self, split: Split) -> list[str]:
        """The corpora of a split, sorted, so that their order in the file means nothing."""
        return sorted(name for name in self.data if self.split_of(name) == split)

    def split_of(self, name: str) -> Split:
        return self.data[name].split or ("valid" if name == "valid" else "train")

    def valid_weights(self, stage: int) -> dict[str, float]:
        return {name: self.data[name].weight_at(stage) for name in self.names("valid")}

    def transforms_of(self, name: str) -> list[Any]:
        """The corpus's own list, or else the top-level one."""
        own = self.data[name].transforms
        return self.transforms if own is None else own

    def is_reversed(self, name: str) -> bool:
        """Whether the corpus's sides are swapped before its transforms."""
        entry = self.data[name]
        return entry.reverse != (self.reverse and entry.parallel)

    @property
    def has_one_vocabulary(self) -> bool:
        return self.share_vocab or not self.has_target

    def to_dict(self) -> dict[str, Any]:
        """The keys that were set, as plain values, from which `load_config` makes an equal config."""
        return self.model_dump(mode="json", exclude_unset=True)
