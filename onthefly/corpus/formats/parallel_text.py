"""Line-parallel text."""

from onthefly.corpus.formats.format import LineFormat, Paths


class ParallelText(LineFormat):
    key = "path_src"
    order = 1

    path_src: Paths | None = None
    """Source text, one example a line: a file, glob, folder, `ARCHIVE::MEMBER` or URL, or a list of these."""
    path_tgt: Paths | None = None
    """Target text, line-parallel to `path_src`. Without it the corpus is its own target."""

    @property
    def parallel(self) -> bool:
        return self.path_tgt is not None

    @property
    def paths(self) -> dict[str, list[str]]:
        return self.model_dump(exclude_none=True)
