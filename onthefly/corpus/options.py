"""The keys that say what a corpus is made of, and how all corpora are read."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, field_validator, model_validator

from onthefly.options import Many, Options
from onthefly.wording import counted


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


PathText = Annotated[str, Field(min_length=1), BeforeValidator(_as_text)]
Paths = Annotated[Many[PathText], Field(min_length=1)]
BadLines = Literal["error", "skip"]

_FORMATS = ("path_src", "path_tsv", "path_jsonl", "path_txt", "src")
_BELONGS_TO = {
    "path_tgt": ("path_src",),
    "tgt": ("src",),
    "columns": ("path_tsv",),
    "header": ("path_tsv",),
    "src_field": ("path_jsonl",),
    "tgt_field": ("path_jsonl",),
    "separator": ("path_jsonl",),
    "fields": ("path_tsv", "path_jsonl"),
    "txt_block_size": ("path_txt",),
}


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


class CorpusFiles(Options):
    """What one corpus is made of."""

    path_src: Paths | None = None
    """Source text, one example a line: a file, glob, folder, `ARCHIVE::MEMBER` or URL, or a list of these."""
    path_tgt: Paths | None = None
    """Target text, line-parallel to `path_src`. Without it the corpus is its own target."""
    path_align: Paths | None = None
    """Word alignments, line-parallel to the corpus: `i-j` links source word `i` to target word `j`, both from 0."""
    path_tsv: Paths | None = None
    """Tab-separated text without quoting, one example a line."""
    columns: Annotated[Many[PositiveInt | str], Field(min_length=1, max_length=2)] = Field(default=[1, 2])
    """The source and target columns of `path_tsv`, by number from 1 or by name. One column is monolingual."""
    header: bool = False
    """The first line of each file of `path_tsv` names the columns. Choosing a column by name implies this."""
    path_jsonl: Paths | None = None
    """One JSON object a line."""
    src_field: str | None = None
    """The field of `path_jsonl` that holds the source. Dots lead into nested objects, as in `translation.en`."""
    tgt_field: str | None = None
    """The field of `path_jsonl` that holds the target, if there is one."""
    separator: str = " "
    """What joins the strings of a JSON field that is a list, such as the turns of a dialogue."""
    fields: dict[str, PositiveInt | str] = Field(default={})
    """Numbers for `batch.extra`: each name with its TSV column or JSON field, or a list of column or field names."""
    path_txt: Paths | None = None
    """Running text, which is cut into blocks between words. Each file of a folder or an archive is one document."""
    txt_block_size: PositiveInt = 8192
    """The most characters in a block of `path_txt`."""
    src: list[str] | None = Field(default=None, repr=False)
    """The source lines themselves, in place of a file."""
    tgt: list[str] | None = Field(default=None, repr=False)
    """The target lines that go with `src`."""
    max_lines: PositiveInt | None = None
    """Take only this many lines from the start. The rest is not indexed."""
    bad_lines: BadLines | None = None
    """Overrides the top-level `bad_lines` for this corpus."""

    @property
    def parallel(self) -> bool:
        """Whether the corpus has a target side of its own."""
        if self.path_tsv:
            return len(self.columns) == 2
        return any(side is not None for side in (self.path_tgt, self.tgt_field, self.tgt))

    @property
    def aligned(self) -> bool:
        return self.path_align is not None

    @field_validator("fields", mode="before")
    @classmethod
    def _name_fields(cls, value: Any) -> Any:
        names = [value] if isinstance(value, str) else value
        if not isinstance(names, list | tuple):
            return value
        if not all(isinstance(name, str) for name in names):
            raise ValueError("a list must hold names. To take a column by number, name it, as in {score: 3}")
        return {name: name for name in names}

    @model_validator(mode="after")
    def _check_files(self) -> Self:
        given = [key for key in _FORMATS if getattr(self, key) is not None]
        if len(given) != 1:
            found = " and ".join(given) or "none"
            raise ValueError(f"a corpus needs exactly one of {', '.join(_FORMATS)}, but has {found}")
        for key, formats in _BELONGS_TO.items():
            if given[0] not in formats and getattr(self, key) != CorpusFiles.model_fields[key].default:
                raise ValueError(f"{key} goes with {' or '.join(formats)}, not with {given[0]}")
        if self.path_jsonl and self.src_field is None:
            raise ValueError("path_jsonl needs src_field, such as `text` or `translation.en`")
        if self.aligned and not self.parallel:
            raise ValueError("path_align needs a corpus with a source and a target side")
        if self.src is not None and self.tgt is not None and len(self.src) != len(self.tgt):
            raise ValueError(
                f"src has {counted(len(self.src), 'line')} but tgt has {len(self.tgt):,}. They must be equally long"
            )
        return self
