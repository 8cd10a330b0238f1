"""The keys that say what a corpus is made of, and how all corpora are read."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ByteSize,
    Field,
    ModelWrapValidatorHandler,
    PositiveInt,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    ValidationError,
    model_serializer,
    model_validator,
)

from onthefly.corpus.formats import table
from onthefly.corpus.formats.format import Format, Paths, PathText
from onthefly.options import Options

BadLines = Literal["error", "skip"]
SCORE = "sco"  # the field of `path_sco`


def _in_bytes(size: Any) -> Any:
    return int(TypeAdapter(ByteSize).validate_python(size)) if isinstance(size, str) else size


Bytes = Annotated[PositiveInt, BeforeValidator(_in_bytes)]


class ReadOptions(Options):
    """How all corpora are read."""

    cache_dir: PathText | None = None
    """The folder for line indexes and unpacked files. By default `onthefly` in `$XDG_CACHE_HOME` or `~/.cache`."""
    bad_lines: BadLines = "error"
    """What a line with a bad encoding, field or alignment does: stop with an `error`, or `skip` it and count it."""
    max_line_bytes: int = Field(default=8 << 20, gt=0, le=1 << 30)
    """A longer line is dropped and counted, without being held in memory."""
    max_unpacked_bytes: PositiveInt | None = None
    """The most that one compressed file may unpack to. By default 200 times its size, and at least 1 GiB."""
    max_cache_bytes: Bytes | None = None
    """The most that the cache may hold, in bytes or as in `200GB`. What was not needed for longest makes room. It must
    hold all corpora without `shuffle_shards` and a window of each other one; with room for two windows, the next is
    fetched ahead. Give all jobs that share a cache the same limit."""


class CorpusFiles(Options, extra="allow"):
    """What one corpus is made of: the keys below, and those of one format. Every format's keys are attributes.

    The table of formats may grow after this class is made, so pydantic holds their values among the extra keys.
    """

    path_align: Paths | None = None
    """Word alignments, line-parallel to the corpus: `i-j` links source word `i` to target word `j`, both from 0."""
    path_sco: Paths | None = None
    """A number for each line, line-parallel to the corpus, which becomes its field `sco`. Whatever follows a tab is
    ignored."""
    max_lines: PositiveInt | None = None
    """Take only this many lines from the start. The rest is not indexed."""
    bad_lines: BadLines | None = None
    """Overrides the top-level `bad_lines` for this corpus."""
    shuffle_shards: PositiveInt | None = None
    """Shuffle the shards, and then the lines within each window of this many shards. Only the current window need be
    in the cache; see `max_cache_bytes`. With `shuffle: false` the windows follow the order of the files. Fetching a
    window must take less than `producer_timeout`."""

    _parallel: bool  # for producers, which lack a registered format

    @classmethod
    def known_keys(cls) -> set[str]:
        return {*cls.model_fields, *table.owners()}

    @property
    def model_extra(self) -> dict[str, Any]:
        """The keys that are neither fields nor a format's."""
        return {key: value for key, value in (super().model_extra or {}).items() if key not in table.owners()}

    @property
    def format(self) -> Format:
        return table.format_of(super().model_extra or {})

    @property
    def parallel(self) -> bool:
        """Whether the corpus has a target side of its own."""
        known = any((self.__pydantic_extra__ or {}).get(key) is not None for key in table.formats())
        return self.format.parallel if known else self._parallel

    @property
    def aligned(self) -> bool:
        return self.path_align is not None or self.align_column is not None

    @property
    def field_names(self) -> list[str]:
        """The names of the numbers that each line has."""
        return [*self.fields, *[SCORE] * bool(self.path_sco)]

    def __getattr__(self, key: str) -> Any:
        try:
            return super().__getattr__(key)  # type: ignore[misc]  # pydantic hides it from type checkers
        except AttributeError:
            if key not in table.owners():
                raise
            return table.default_of(key)

    def __repr_args__(self) -> Iterable[tuple[str | None, Any]]:
        hidden = {key for key, kinds in table.owners().items() if not kinds[0].model_fields[key].repr}
        return [(key, value) for key, value in super().__repr_args__() if key not in hidden]

    @model_serializer(mode="wrap")
    def _with_all_keys(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> dict[str, Any]:
        """A dump has the formats' keys as if they were fields."""
        if info.exclude_unset or info.exclude_defaults or info.exclude_none or info.include is not None:
            return dump(self)
        keys = table.owners().keys() - set(info.exclude or ())
        return {key: table.default_of(key) for key in sorted(keys)} | dump(self)

    @model_validator(mode="wrap")
    @classmethod
    def _check_files(cls, values: Any, check_fields: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(values, Mapping):
            return check_fields(values)
        others = {key: value for key, value in values.items() if key not in table.owners()}
        try:
            format = table.format_of(values)
        except ValueError as error:
            try:
                check_fields(others)
            except ValidationError as more:  # one message lists all of a config's problems
                found: list[Any] = error.errors() if isinstance(error, ValidationError) else []
                raise ValidationError.from_exception_data(more.title, found + more.errors()) from None
            raise
        files = check_fields(format.model_dump(exclude_defaults=True) | others)
        files._parallel = format.parallel
        if files.aligned and not files.parallel:
            raise ValueError("path_align needs a corpus with a source and a target side")
        if files.path_align and files.align_column is not None:
            raise ValueError("path_align and align_column both give alignments. Remove one")
        if files.path_sco and SCORE in files.fields:
            raise ValueError(f"path_sco and fields both give {SCORE}. Remove one")
        return files
