"""Another tool's model in our terms, which is what the reader of each tool gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from onthefly.errors import DataError, import_extra
from onthefly.tokens.scheme import Pair

OWN_FOLDER = "${MODEL_PATH}/"  # how eole's configs name a file in the model's folder
EMPTY = "｟empty｠"  # our name for the token without characters


@dataclass(frozen=True)
class ForeignModel:
    architecture: dict[str, Any]
    """Our keys, without the biases, which the weights show."""
    weights: dict[str, Tensor]
    """Under our names, but with `query`, `key` and `value` apart."""
    scales_embeddings: bool
    rotates_halves: bool
    """Whether rotary positions pair feature i of a head with i + half, and not with its neighbour."""
    tokens: Pair[list[str]]
    specials: dict[str, str]
    """Its own spelling of our special tokens, where that differs."""
    start_token: str
    text: dict[str, Any]
    """`share_vocab`, `transforms`, and `data`, as its config has them."""
    options: Callable[[str], Mapping[str, Any]]
    """The keys among which a transform has its options."""
    places: Callable[[str], list[Path]]
    """Where a file that an option names may be."""
    step: int = 0
    adds_empty_tags: bool = False
    """Whether a prefix or a suffix that was left empty became a token."""


class Inexpressible(Exception):
    """Names a feature of the model that onthefly lacks."""


def alias_of(piece: str) -> str:
    """A tag with the embedding of a piece. The piece itself cannot be one, as tags are never joined into words."""
    return f"｟{piece}｠"


def refuse_features(values: Mapping[str, Any], lacking: Mapping[str, tuple[str, tuple[object, ...]]]) -> None:
    """`lacking` has keys with what they ask for, and the values that ask for nothing."""
    asked = [
        f"{feature} ({key}: {values[key]!r:.60})"
        for key, (feature, inert) in lacking.items()
        if values.get(key) is not None and values[key] not in inert
    ]
    if asked:
        raise Inexpressible(", ".join(asked))


def read_safetensors(paths: list[Path]) -> dict[str, Tensor]:
    load_file = import_extra("safetensors.torch", "import", "Reading safetensors").load_file
    weights: dict[str, Tensor] = {}
    for path in paths:
        try:
            weights |= load_file(path)
        except MemoryError:
            raise
        except Exception as error:  # the library has no common class for what a file can do wrong
            raise DataError(f"{path} is damaged or cannot be read ({error}). Copy it again.") from error
    return weights
