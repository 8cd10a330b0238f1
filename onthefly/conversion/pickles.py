"""Reading OpenNMT-py's pickles without running any of their code."""

import pickle
import re
from typing import Any

import torch

from onthefly.errors import DataError
from onthefly.model.checkpoint import load_plain

# What 2.x and 3.x store beside tensors and plain values. None of these is imported: each becomes a `StandIn`.
STAND_INS = (
    "argparse.Namespace",
    "functools.partial",
    "onmt.inputters.inputter.AlignField",
    "onmt.inputters.inputter.make_src",
    "onmt.inputters.inputter.make_tgt",
    "onmt.inputters.text_dataset.TextMultiField",
    "onmt.inputters.text_dataset._feature_tokenize",
    "torchtext.data.field.Field",
    "torchtext.data.field.RawField",
    "torchtext.data.utils._split_tokenizer",
    "torchtext.vocab.Vocab",
)


class StandIn:
    """Keeps the state that a pickle gives an object, and does nothing."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


def read_pickle(path: str) -> Any:
    # torch knows each object that it may make by one name only, so each name needs a class of its own.
    allowed: list[Any] = [(type(name, (StandIn,), {}), name) for name in STAND_INS]
    try:
        with torch.serialization.safe_globals(allowed):
            return load_plain(path)
    except DataError as error:
        if not isinstance(error.__cause__, pickle.UnpicklingError):
            raise
        named = re.search(r"GLOBAL (\S{1,100})", str(error.__cause__))
        raise DataError(
            f"{path} holds {named[1] if named else 'an object'}, which is not part of an OpenNMT-py checkpoint. "
            "Loading that could run code, so it is refused. If you trust the file, save it again without that object."
        ) from error.__cause__
