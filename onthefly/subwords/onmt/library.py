"""pyonmttok without a subword model: it splits off punctuation and marks where it did."""

import re
import unicodedata
from collections.abc import Mapping
from functools import partial
from typing import Any

from onthefly.chain.transform import Context
from onthefly.errors import ConfigError, DataError, import_extra
from onthefly.subwords.letters import interned
from onthefly.subwords.wrapper import NEIGHBOUR, Wrapper
from onthefly.tokens.ragged import Ragged

# These make a word's tokens depend on the words around it.
WHOLE_LINE_OPTIONS = ("soft_case_regions", "with_separators")
TANGLED = re.compile("[｟｠￭￨]")


def load_library(
    context: Context, settings: Mapping[str, Any], purpose: str, first_spacer: bool = False
) -> tuple[Any, Wrapper]:
    """The library's tokenizer with these arguments, and the function that applies it to a side.

    With `first_spacer`, a line's first word is marked as if a space came before it.
    """
    return context.shared(
        (load_library, repr(settings), first_spacer), lambda: _load(context, settings, purpose, first_spacer)
    )


def _load(context: Context, settings: Mapping[str, Any], purpose: str, first_spacer: bool) -> tuple[Any, Wrapper]:
    try:
        library = import_extra("pyonmttok", "onmt", purpose).Tokenizer(**settings)
    except TypeError as error:
        raise ConfigError(f"pyonmttok does not take the arguments {dict(settings)}. Check onmttok_kwargs.") from error
    except (ValueError, RuntimeError) as error:
        raise ConfigError(f"pyonmttok refuses its arguments: {error}. Check onmttok_kwargs.") from error

    def encode(texts: list[str]) -> Ragged:
        try:
            rows, _ = library.tokenize_batch([f"{NEIGHBOUR} {text}" for text in texts] if first_spacer else texts)
        except (ValueError, RuntimeError) as error:
            raise DataError(f"pyonmttok cannot split the line: {error}") from error
        return interned(context.symbols, [row[1:] for row in rows] if first_spacer else rows)

    whole_lines = any(map(settings.get, WHOLE_LINE_OPTIONS))
    return library, Wrapper(context, encode, None if whole_lines else partial(_is_tangled, library.options["joiner"]))


def _is_tangled(joiner: str, word: str) -> bool:
    """A placeholder may span a space, and a combining mark may stand on one."""
    return not word.isprintable() or bool(TANGLED.search(word)) or joiner in word or is_mark(word[:1] or " ")


def is_mark(letter: str) -> bool:
    return unicodedata.category(letter).startswith("M")
