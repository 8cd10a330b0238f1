"""The joiners and spacers of pyonmttok, on pieces that our kernels made."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from onthefly.chain.transform import Context
from onthefly.kernels.kernel import Array
from onthefly.subwords.joining import BYTE_PIECE, without_spacers
from onthefly.subwords.letters import interned
from onthefly.subwords.restriction import Allowed
from onthefly.subwords.store import Splits
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.scheme import JOINER, SPACER
from onthefly.tokens.symbols import SymbolMap

# A form is a set of these flags. A fixed token, such as a placeholder or a lone joiner, is never split.
LEFT, RIGHT, FIXED = 1, 2, 4


class Marking:
    """Takes the marks off tokens and puts them on their pieces.

    A joiner marks a cut of BPE on the piece before it, and one of SentencePiece (`spm`) on the piece after it.
    """

    def __init__(self, context: Context, settings: Mapping[str, Any], spm: bool) -> None:
        self._symbols = symbols = context.symbols
        self._right = settings.get("joiner", JOINER.continues) if settings.get("joiner_annotate") else ""
        self._left = SPACER.starts if settings.get("spacer_annotate") else self._right
        self._cut = 0 if not self._right else LEFT if spm else RIGHT
        self._spacers = without_spacers(symbols) if spm else None
        (self._nothing,) = symbols.intern([""])
        self._forms = SymbolMap(symbols, lambda new: [self._parse(token)[1] for token in symbols.strings(new)])
        self._surfaces = SymbolMap(symbols, self._find_surfaces)
        self._spelled = {
            form: SymbolMap(symbols, partial(self._spell_all, form)) for form in (LEFT, RIGHT, LEFT | RIGHT)
        }
        detaches = settings.get("joiner_new") or settings.get("spacer_new")
        self._detached = Splits(context, self._detach) if detaches else None

    def __call__(self, tokens: Ragged, segment: Callable[[Ragged], Ragged]) -> Ragged:
        """The marked pieces of marked tokens. `segment` gives a row of pieces for each unmarked token."""
        forms = self._forms(tokens.values)
        pieces, own = self._unmarked(segment(tokens.with_values(self._surfaces(tokens.values))))
        whole = np.flatnonzero((forms == FIXED) | (pieces.lengths == 0))
        if len(whole):
            own = (
                pieces.with_values(own)
                .with_rows(whole, Ragged(np.zeros(len(whole), np.int8), np.arange(len(whole) + 1)))
                .values
            )
            pieces = pieces.with_rows(whole, Ragged(tokens.values[whole], np.arange(len(whole) + 1)))
            forms[whole] = 0
        firsts, lasts = pieces.offsets[:-1], pieces.offsets[1:] - 1
        own[firsts] = own[firsts] & RIGHT | forms & LEFT
        own[lasts] = own[lasts] & LEFT | forms & RIGHT
        values = pieces.values.copy()
        for form, spelled in self._spelled.items():
            places = np.flatnonzero(own == form)
            values[places] = spelled(values[places])
        marked = tokens.split(pieces.with_values(values))
        if self._spacers:
            marked = marked.delete(np.flatnonzero(marked.values == self._nothing))
        return self._detached(marked) if self._detached else marked

    def _unmarked(self, pieces: Ragged) -> tuple[Ragged, Array]:
        """The pieces without SentencePiece's spacers, and the form that each has in the middle of a token."""
        if self._spacers is None:
            return pieces, np.full(len(pieces.values), self._cut, np.int8)
        bare = self._spacers(pieces.values)
        spaced, lone = bare != pieces.values, bare == self._nothing
        if not self._right:
            return pieces.with_values(bare), LEFT * spaced.astype(np.int8)
        joined = ~(spaced | np.roll(lone, 1))
        return pieces.with_values(bare).delete(np.flatnonzero(lone)), LEFT * joined[~lone].astype(np.int8)

    def split(self, token: str, allowed: Allowed) -> list[str]:
        """The longest allowed start of the token, then the same for the rest."""
        rest, form = self._parse(token)
        if allowed(token) or form == FIXED or BYTE_PIECE.fullmatch(rest):
            return [token]
        parts: list[str] = []
        while rest:
            left = (self._cut if parts else form) & LEFT
            for size in range(len(rest), 0, -1):
                part = self._spell(rest[:size], left | (form if size == len(rest) else self._cut) & RIGHT)
                if all(map(allowed, self._apart(part))):
                    break
            parts, rest = parts + self._apart(part), rest[size:]
        return parts

    def inventory(self, pieces: Iterable[tuple[str, bool]], atoms: Iterable[str]) -> Iterator[str]:
        """Each atom in every form, and each piece in the forms that it has in a plain word.

        A piece comes with whether it is at the end of the word that has no cut: the last of BPE, the first of
        SentencePiece.
        """
        spelled = [self._spell(atom, form) for atom, form in product(atoms, range(FIXED))]
        for piece, outermost in pieces:
            forms = (0 if outermost else self._cut,) if self._right else (0, LEFT)
            spelled += [self._spell(piece, form) for form in forms]
        yield from (part for token in spelled for part in self._apart(token))
        yield from filter(None, [self._left])

    def _parse(self, token: str) -> tuple[str, int]:
        surface = token.removeprefix(self._left)
        left = LEFT * (surface != token)
        right = RIGHT * (surface != surface.removesuffix(self._right))
        surface = surface.removesuffix(self._right)
        return (surface, left | right) if surface.strip(" ") and "｟" not in surface else (token, FIXED)

    def _spell(self, surface: str, form: int) -> str:
        return self._left * bool(form & LEFT) + surface + self._right * bool(form & RIGHT)

    def _apart(self, token: str) -> list[str]:
        """The token, with its marks as tokens of their own if the settings ask for that."""
        surface, form = self._parse(token)
        if self._detached is None or form == FIXED:
            return [token]
        return [self._left] * bool(form & LEFT) + [surface] + [self._right] * bool(form & RIGHT)

    def _find_surfaces(self, tokens: Array) -> Array:
        surfaces = self._symbols.intern(self._parse(token)[0] for token in self._symbols.strings(tokens))
        return np.where(tokens < self._symbols.reserved_count, tokens, surfaces)

    def _spell_all(self, form: int, pieces: Array) -> Array:
        return self._symbols.intern(self._spell(piece, form) for piece in self._symbols.strings(pieces))

    def _detach(self, tokens: Array) -> Ragged:
        return interned(self._symbols, list(map(self._apart, self._symbols.strings(tokens))))
