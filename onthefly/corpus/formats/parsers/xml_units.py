"""The units of TMX, XLIFF and WMT's XML, from expat's events. No tree is built, and nothing outside is loaded."""

import re
from collections.abc import Iterator
from xml.parsers import expat

from onthefly.corpus.formats.format import OpenFile, most_held
from onthefly.errors import DataError
from onthefly.importing import without_collection

MOST_DEPTH = 100
_NATIVE_CODE = {"bpt", "ept", "it", "ph", "ut"}
_REMEDIES = {
    expat.errors.XML_ERROR_BAD_CHAR_REF: "XML forbids control characters: remove it",
    expat.errors.XML_ERROR_JUNK_AFTER_DOC_ELEMENT: "Give each document a file",
    expat.errors.XML_ERROR_MISPLACED_XML_PI: "Remove what stands before <?xml",
}
_USUAL_REMEDY = "Check the encoding, remove control characters, and write & and < in text as &amp; and &lt;"
Attributes = dict[str, str]
# Its line, its attributes, its languages, a text for each, the language that the file calls the source, and whether the
# texts are a source and its target whatever their languages. A class would cost a tenth of the time.
Unit = tuple[int, Attributes, tuple[str, ...], list[str], str, bool]


class _Dialect:
    """Hears of the elements outside any text. `start` says whether one holds a text, which then comes to `text`."""

    def __init__(self, units: list[Unit]) -> None:
        self.units, self.source, self.language, self.line = units, "", "", 0
        self.attributes: Attributes = {}

    def start(self, name: str, parent: str, attributes: Attributes, line: int) -> bool:
        raise NotImplementedError

    def text(self, name: str, text: str) -> None:
        raise NotImplementedError

    def end(self, name: str) -> None:
        raise NotImplementedError


class _Tmx(_Dialect):
    """A unit's `prop` elements count among its attributes."""

    def __init__(self, units: list[Unit]) -> None:
        super().__init__(units)
        self.languages: list[str] = []
        self.texts: list[str] = []
        self.property = ""

    def start(self, name: str, parent: str, attributes: Attributes, line: int) -> bool:
        if name == "tuv":
            self.language = attributes.get("xml:lang") or attributes.get("lang", "")
        elif name == "tu":
            self.line, self.attributes, self.languages, self.texts = line, attributes, [], []
        elif name == "prop" and parent == "tu":
            self.property = attributes.get("type", "")
            return True
        elif name == "header":
            self.source = attributes.get("srclang", "").replace("*all*", "")
        return name == "seg"

    def text(self, name: str, text: str) -> None:
        if name == "prop":
            self.attributes[self.property] = text
        else:
            self.languages.append(self.language)
            self.texts.append(text)

    def end(self, name: str) -> None:
        if name == "tu":
            self.units.append((self.line, self.attributes, tuple(self.languages), self.texts, self.source, False))


class _Xliff(_Dialect):
    """A unit is a `trans-unit` in version 1 and a `segment` in version 2. Suggestions have other parents."""

    UNITS = ("trans-unit", "segment")

    def start(self, name: str, parent: str, attributes: Attributes, line: int) -> bool:
        if name in self.UNITS:
            self.line, self.attributes, self.texts = line, attributes, ["", ""]
        elif name in ("xliff", "file"):
            self.source = attributes.get("source-language") or attributes.get("srcLang", self.source)
            self.language = attributes.get("target-language") or attributes.get("trgLang", self.language)
        return name in ("source", "target") and parent in self.UNITS

    def text(self, name: str, text: str) -> None:
        self.texts[name == "target"] = text

    def end(self, name: str) -> None:
        if name in self.UNITS:
            self.units.append((self.line, self.attributes, (self.source, self.language), self.texts, self.source, True))


class _Wmt(_Dialect):
    """A document has all its source segments, and then each reference. Their ids pair them."""

    def __init__(self, units: list[Unit]) -> None:
        super().__init__(units)
        self.segments: dict[str, tuple[int, Attributes, list[str], list[str]]] = {}
        self.side, self.id, self.count = "", "", 0

    def start(self, name: str, parent: str, attributes: Attributes, line: int) -> bool:
        if name == "seg":
            self.count += 1
            self.id, self.line, self.attributes = attributes.get("id", str(self.count)), line, attributes
        elif parent == "doc":
            self.side, self.language, self.count = name, attributes.get("lang", ""), 0
            self.source = self.language if name == "src" else self.source
        return name == "seg" and self.side in ("src", "ref")

    def text(self, name: str, text: str) -> None:
        _, attributes, languages, texts = self.segments.setdefault(self.id, (self.line, {}, [], []))
        attributes.update(self.attributes | attributes)  # like the text, those of the first reference count
        languages.append(self.language)
        texts.append(text)

    def end(self, name: str) -> None:
        if name == "doc":
            for line, attributes, languages, texts in self.segments.values():
                self.units.append((line, attributes, tuple(languages), texts, self.source, False))
            self.segments = {}


_DIALECTS = {"tmx": _Tmx, "xliff": _Xliff, "dataset": _Wmt}


class XmlReader:
    def __init__(self, file: OpenFile) -> None:
        self._file = file
        self._units: list[Unit] = []
        self._open = [""]  # the names of the open elements
        self._pieces: list[str] = []
        self._text_depth = self._code_depth = 0  # where the text began, and any native code in it

    def batches(self) -> Iterator[list[Unit]]:
        """The units that end in each chunk."""
        waiting, most = 0, most_held(self._file.longest)
        for number, chunk in enumerate(self._chunks()):
            if not number:
                self._begin(chunk)
            fault = self._parse(chunk)
            if self._units:
                yield self._units.copy()  # which may be all that is wanted
            waiting = 0 if self._units else waiting + len(chunk)
            self._units.clear()
            if waiting > most:
                fault = self._error(f"no unit ends within {most:,} bytes. If that is right, raise max_line_bytes")
            if fault:
                raise fault

    def _chunks(self) -> Iterator[bytes]:
        """Only the last is empty."""
        yield from filter(None, self._file.chunks())
        yield b""

    def _begin(self, head: bytes) -> None:
        transcoded = re.match(rb"<\?xml[^>]*encoding\s*=\s*.(utf-?(8|16|32)|ucs|unicode)", head, re.IGNORECASE)
        parser = self._parser = expat.ParserCreate("utf-8" if transcoded else None)
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start_root, self._end
        parser.EntityDeclHandler = parser.SkippedEntityHandler = self._refuse_entity

    def _parse(self, chunk: bytes) -> DataError | None:
        try:
            with without_collection():  # which would only look at the units again and again
                self._parser.Parse(chunk, not chunk)
        except DataError as error:
            return error
        except expat.ExpatError as error:
            reason = expat.ErrorString(error.code)
            remedy = _REMEDIES.get(reason, _USUAL_REMEDY if chunk else "Fetch the whole file")
            return self._error(f"not valid XML ({reason}: character {error.offset + 1:,}). {remedy}")
        except (ValueError, LookupError) as error:
            return self._error(f"{error}. Save the file as UTF-8")
        return None

    def _start_root(self, name: str, attributes: Attributes) -> None:
        if (kind := _DIALECTS.get(name.rpartition(":")[2])) is None:
            raise self._error(f"the root is <{name:.40}>, but path_xml reads <tmx>, <xliff> and WMT's <dataset>")
        self._dialect = kind(self._units)
        self._parser.StartElementHandler = self._start
        self._start(name, attributes)

    def _start(self, name: str, attributes: Attributes) -> None:
        if ":" in name:
            name = name.rpartition(":")[2]
        opened = self._open
        opened.append(name)
        if len(opened) > MOST_DEPTH + 1:
            raise self._error(f"elements are nested more than {MOST_DEPTH} deep. Flatten them")
        if not self._text_depth:
            if self._dialect.start(name, opened[-2], attributes, self._parser.CurrentLineNumber):
                self._text_depth, self._parser.CharacterDataHandler = len(opened), self._pieces.append
        elif name in _NATIVE_CODE and not self._code_depth:
            self._code_depth, self._parser.CharacterDataHandler = len(opened), None
        elif name == "cp":  # XLIFF 2's way to write a character that XML forbids
            self._pieces.append(self._character(attributes.get("hex", "")))

    def _end(self, _: str) -> None:
        depth, name = len(self._open), self._open.pop()
        if not self._text_depth:
            self._dialect.end(name)
        elif depth == self._text_depth:
            self._text_depth, self._parser.CharacterDataHandler = 0, None
            self._dialect.text(name, "".join(self._pieces))
            self._pieces.clear()
        elif depth == self._code_depth:
            self._code_depth, self._parser.CharacterDataHandler = 0, self._pieces.append

    def _character(self, code: str) -> str:
        try:
            return chr(int(code, 16)).encode().decode()
        except (ValueError, OverflowError):
            raise self._error(f"<cp> has the code {code[:20]!r}, which is no character. Correct it") from None

    def _refuse_entity(self, name: str, *_: object) -> None:
        raise self._error(f"the entity {name:.40} is not one of XML's own, and no others are expanded. Write its text")

    def _error(self, fault: str) -> DataError:
        return DataError(f"{self._file.label}, line {self._parser.CurrentLineNumber:,}: {fault}.")
