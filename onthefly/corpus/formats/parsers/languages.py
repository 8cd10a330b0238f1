"""Which texts of a multilingual unit are the source and the target."""

from functools import lru_cache

from onthefly.corpus.formats.fields import brief
from onthefly.corpus.formats.format import OpenFile
from onthefly.corpus.formats.parsers.xml_units import Unit
from onthefly.errors import DataError

Places = tuple[int | None, int | None]


class LanguageChoice:
    """A language that neither key names is taken from the file, and must then stay the same."""

    def __init__(self, src_lang: str, tgt_lang: str, file: OpenFile) -> None:
        self._given = (_normal(src_lang), _normal(tgt_lang))
        self._wanted, self._file, self._line = list(self._given), file, 0
        self._seen: set[str] = set()
        self._places = lru_cache(1024)(self._find_places)

    def sides(self, unit: Unit) -> tuple[str | None, str | None]:
        """None for both, if the unit lacks either."""
        self._line, _, languages, texts, source, directed = unit
        src, tgt = self._places(languages, source, directed)
        if src is None or tgt is None or not (texts[src] and texts[tgt]):
            return None, None
        return texts[src], texts[tgt]

    @property
    def direction(self) -> str:
        """Without regions, and empty until both languages are known."""
        return " to ".join(name.partition("-")[0] for name in self._wanted) if all(self._wanted) else ""

    def explain(self) -> str:
        return f"It has the languages {brief(sorted(self._seen))}. Check src_lang, tgt_lang and its translations."

    def _find_places(self, spelled: tuple[str, ...], source: str, directed: bool) -> Places:
        languages, source = [_normal(language) for language in spelled], _normal(source)
        if len(self._seen) < 100:
            self._seen.update(languages)
        if directed:
            return self._directed_places(*languages)
        if not self._wanted[0] and not (source == self._wanted[1] or _is_variant(source, self._wanted[1])):
            self._wanted[0] = source
        places = [self._place(languages, side) for side in (0, 1)]
        for side in (0, 1):
            if places[side] is None and not self._given[side] and not (side == 0 and self._wanted[0] == source != ""):
                places[side] = self._remaining(languages, side, places[1 - side])
        if places[0] == places[1] is not None:
            raise self._error(f"both sides would be {languages[places[0] or 0]}")
        return places[0], places[1]

    def _place(self, languages: list[str], side: int) -> int | None:
        wanted, other = self._wanted[side], self._wanted[1 - side]
        found = [name for name in languages if name == wanted != ""] or [
            name for name in languages if name != other and _is_variant(name, wanted)
        ]
        if len(set(found)) > 1:
            raise self._error(f"{wanted} may be any of {brief(found)}")
        if len(found) > 1:
            self._file.warn("several", f"has units with several texts in {found[0]}. The first of each is used.")
        return languages.index(found[0]) if found else None

    def _remaining(self, languages: list[str], side: int, taken: int | None) -> int | None:
        """The one language besides that of the other side."""
        others = {name for name in languages if taken is None or name != languages[taken]}
        if not others or (taken is None and (self._wanted[1 - side] or len(others) == 1)):
            return None
        if len(others) > 1 or self._wanted[side]:
            raise self._error(
                f"the {('source', 'target')[side]} may be any of {brief(sorted({*others, self._wanted[side]} - {''}))}"
            )
        self._wanted[side] = others.pop()
        return self._place(languages, side)

    def _directed_places(self, source: str, target: str) -> Places:
        """The file's own direction, unless the keys plainly ask for the opposite."""

        def fits(*pair: str) -> bool:
            both = zip(pair, self._wanted, strict=True)
            return all(not name or not wanted or name == wanted or _is_variant(name, wanted) for name, wanted in both)

        if fits(source, target):
            self._wanted = [self._wanted[0] or source, self._wanted[1] or target]
        elif fits(target, source) and source and target:
            return 1, 0
        else:
            wanted = " to ".join(name or "any" for name in self._wanted)
            self._file.warn("direction", f"has units from {source!r} to {target!r}, not {wanted}. They are read too.")
        return 0, 1

    def _error(self, fault: str) -> DataError:
        return DataError(f"{self._file.label}, line {self._line:,}: {fault}. Choose with src_lang and tgt_lang.")


def _normal(language: str) -> str:
    return language.strip().lower().replace("_", "-")


def _is_variant(one: str, other: str) -> bool:
    return one.startswith(f"{other}-") or other.startswith(f"{one}-")
