"""What a format is: its keys, and the way from a file to records.

Checking any config imports every file of this folder, so a format imports its parser inside `records`.
"""

import os
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import IO, TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, Protocol, Self

from pydantic import BeforeValidator, Field

from onthefly.options import Many, Options

if TYPE_CHECKING:
    from onthefly.kernels.kernel import Array
    from onthefly.tokens.ragged import Ragged

NOT_UTF8 = "not valid UTF-8. Save the file as UTF-8"


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


PathText = Annotated[str, Field(min_length=1), BeforeValidator(_as_text)]
Paths = Annotated[Many[PathText], Field(min_length=1)]


class Record(NamedTuple):
    """One example. Without texts it is blank, bad or too long, and still keeps its number in the corpus."""

    place: int  # where it begins in its file, in the format's `unit`, from 1
    texts: Sequence[bytes] = ()  # valid UTF-8: the source, then any target, then any alignment
    numbers: Sequence[float] = ()  # one for each entry of `fields`
    fault: str = ""  # what makes it a bad line, and the remedy
    too_long: bool = False


class RecordBlock(NamedTuple):
    """Consecutive records as arrays, which spares a fast parser a Python object for each."""

    places: "Array"  # int64
    sides: Sequence["Ragged"]  # valid UTF-8
    numbers: Sequence["Array"]  # float64, for each entry of `fields`
    others: Mapping[int, Record]  # in order: the rows for which these records count instead of the arrays


Records = Iterator[Record | RecordBlock]


class BadRecord(Exception):
    """Says what is wrong with a record, and the remedy."""


class FileLine(NamedTuple):
    number: int  # from 1
    text: bytes  # without the line's end; empty if it is invalid or too long
    invalid: bool  # as UTF-8
    too_long: bool


class LineBlock(NamedTuple):
    """Consecutive lines, checked."""

    first: int  # the number of the first
    text: bytes  # each line and an LF; an invalid or too long one is empty
    invalid: "Array"  # bool, for each line
    too_long: "Array"

    def line(self, row: int, text: bytes) -> FileLine:
        return FileLine(self.first + row, text, bool(self.invalid[row]), bool(self.too_long[row]))

    def lines(self) -> Iterator[FileLine]:
        numbers = range(self.first, self.first + len(self.invalid))
        return map(FileLine, numbers, self.text.split(b"\n"), self.invalid.tolist(), self.too_long.tolist())


class OpenFile(Protocol):
    """A file to be read once, wherever it lies and however it is packed."""

    label: str  # its name in messages
    longest: int  # `max_line_bytes`
    most_records: int | None  # what is left of `max_lines`. No more are taken, so only looking ahead must heed it
    most_unpacked: int  # `max_unpacked_bytes`, for a format that unpacks its content itself
    head: bytes  # the start of the text, once reading has begun
    direction: str  # such as "en to de", set by a format that knows. Shards that differ in it get a warning

    def chunks(self) -> Iterator[bytes]:
        """The content as UTF-8, unchecked and cut anywhere."""

    def lines(self, most: int | None = None) -> Iterator[FileLine]:
        """The first `most` lines, checked."""

    def line_blocks(self, most: int | None = None) -> Iterator[LineBlock]:
        """The same lines, many at a time."""

    def seekable(self) -> AbstractContextManager[IO[bytes]]:
        """The unpacked bytes in a local file, for a format that is not text."""

    def warn(self, kind: str, message: str) -> None:
        """Warn whenever the corpus is opened. The message follows the file's name, and replaces one of its kind."""


class Format(Options):
    """A format's fields are keys of a corpus. It derives from one of the three kinds below."""

    key: ClassVar[str]  # the field that chooses this format
    unit: ClassVar[str] = "line"  # what the place of a record counts
    running: ClassVar[bool] = False  # whether records are blocks of running text, each with the gap before it
    revision: ClassVar[int] = 0  # raise it when the same file gives other records, or the cache serves the old ones
    order: ClassVar[int] = 100  # among the formats, in messages and in the reference
    borrowed: ClassVar[tuple[str, ...]] = ()  # fields that are options of transforms, and so go with any corpus

    @property
    @abstractmethod
    def parallel(self) -> bool:
        """Whether records have a target side."""

    @property
    def sides(self) -> int:
        """How many texts a record has."""
        return 1 + self.parallel

    def inheriting(self, top_level: Mapping[str, Any]) -> Self:
        """With the top level's values for the borrowed keys that the corpus leaves unset."""
        unset = [key for key in self.borrowed if key in top_level and not getattr(self, key)]
        return self.model_copy(update={key: str(top_level[key]) for key in unset})


class FileFormat(Format):
    """Records are parsed out of the files that `key` names. The cache keeps them, for these values of the keys."""

    # If true, an archive stands for all its members, and all files make one shard, since there may be far more of them
    # than a process can map.
    files_are_documents: ClassVar[bool] = False

    @property
    def paths(self) -> dict[str, list[str]]:
        """The keys that name files, with their paths. Several keys have a side each."""
        return {self.key: getattr(self, self.key)}

    @property
    def between_cells(self) -> str | None:
        """What separates columns, in a format that has them."""
        return None

    @abstractmethod
    def records(self, file: OpenFile) -> Records:
        """The file's records in order. A fault of the file as a whole raises `DataError`."""


class LineFormat(Format):
    """Each side has files of its own, with one example a line. Nothing is parsed, so they can be read in place."""

    @property
    @abstractmethod
    def paths(self) -> dict[str, list[str]]:
        """The key and the paths of each side."""


class InlineFormat(Format):
    """The records are in the config itself."""

    label: ClassVar[str]  # stands for a file's name in messages

    @abstractmethod
    def records(self, longest: int) -> Records:
        """The records in order. One with a side of more than `longest` bytes is too long."""

    @abstractmethod
    def about(self, most_records: int | None) -> str:
        """What `onthefly cache list` calls the first records."""


def parse_lines(lines: Iterable[FileLine], parse: Callable[[int, bytes], Record]) -> Iterator[Record]:
    """Make a record of each line. `parse` gets those that are usable and not blank, and may raise `BadRecord`."""
    for number, text, invalid, too_long in lines:
        try:
            if invalid:
                raise BadRecord(NOT_UTF8)
            yield parse(number, text) if text.strip() else Record(number, too_long=too_long)
        except BadRecord as fault:
            yield Record(number, fault=str(fault))


def judged(record_of: Callable[[int, Any], Record], place: int, value: Any, longest: int) -> Record:
    """The record that a function makes of a value, unless it raises `BadRecord` or a side is too long."""
    try:
        record = record_of(place, value)
    except BadRecord as fault:
        return Record(place, fault=str(fault))
    return Record(place, too_long=True) if any(len(text) > longest for text in record.texts) else record


def most_held(longest: int) -> int:
    """The size at which a parser gives up on a record whose end it cannot find without holding it."""
    return 2 * max(longest, 1 << 20)


def encoded(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise BadRecord(f"{text[error.start]!a} is half of a surrogate pair, not a character. Remove it") from None
