"""Learning a subword model, with subword-nmt or SentencePiece."""

import contextlib
import io
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal

from onthefly.errors import ConfigError, DataError

ModelKind = Literal["bpe", "sentencepiece"]
BPE_OPTIONS = ("min_frequency", "total_symbols")
# The thread count changes the order of a sum, and so the model. The lines are a sample already, so none is left out.
SENTENCEPIECE_DEFAULTS: dict[str, Any] = {"num_threads": 4, "minloglevel": 2, "max_sentence_length": 1 << 16}
KEEPING_WHITESPACE: dict[str, Any] = {
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "allow_whitespace_only_pieces": True,
    "user_defined_symbols": ["\n", "\t"],  # which the library would not learn
}
PART_LENGTH = 1000  # characters of a line that is too long for SentencePiece
SET_HERE = ("input", "model_prefix", "vocab_size", "sentence_iterator", "model_writer")


def learn(kind: ModelKind, lines: list[str], size: int, options: dict[str, Any]) -> bytes:
    """The content of a model file with `size` merges or pieces. `options` are the library's own."""
    if not any(line.strip() for line in lines):
        raise DataError("there is no text to learn a subword model from. Check the corpora and their weights.")
    return _learn_bpe(lines, size, options) if kind == "bpe" else _learn_sentencepiece(lines, size, options)


def _learn_bpe(lines: list[str], size: int, options: dict[str, Any]) -> bytes:
    from subword_nmt.learn_bpe import learn_bpe

    for key, value in options.items():
        if key not in BPE_OPTIONS or not isinstance(value, int):
            raise ConfigError(
                f"subword-nmt cannot learn with {key}: {value!r}. It takes min_frequency (a number) and total_symbols "
                "(true or false). For SentencePiece's options, use the transform sentencepiece."
            )
    # A merge file cannot hold a CR at the edge of a unit, and the library mistakes other white space for a boundary.
    counts = Counter(word for line in lines for word in line.split())
    merges = io.StringIO()
    if all(len(word) == 1 for word in counts):
        return b"#version: 0.2\n"
    with contextlib.redirect_stderr(io.StringIO()):
        learn_bpe((f"{word} {count}" for word, count in counts.items()), merges, size, is_dict=True, **options)
    return merges.getvalue().encode()


def _learn_sentencepiece(lines: list[str], size: int, options: dict[str, Any]) -> bytes:
    import sentencepiece

    for key in options:
        if key in SET_HERE:
            raise ConfigError(
                f"SentencePiece's option {key} is set by onthefly. Remove it; the size is learn_subwords_size."
            )
    model = io.BytesIO()
    options = SENTENCEPIECE_DEFAULTS | options
    try:
        parts = [part for line in lines for part in _parts(line, int(options["max_sentence_length"]))]
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(parts), model_writer=model, vocab_size=size, **options
        )
    except (RuntimeError, OSError, ValueError, TypeError) as error:
        raise ConfigError(f"SentencePiece cannot learn a model of {size:,} pieces: {_explain(str(error))}") from error
    return model.getvalue()


def _parts(line: str, most_bytes: int) -> Iterator[str]:
    """The library skips a line of more bytes, so that is cut up, before spaces where it has any."""
    start, length = 0, max(1, min(PART_LENGTH, most_bytes // 4))
    if len(line.encode()) > most_bytes:
        while len(line) - start > length:
            space = line.rfind(" ", start + 1, start + length + 1)
            end = space if space > 0 else start + length
            yield line[start:end]
            start = end
    yield line[start:]


def _explain(message: str) -> str:
    if most := re.search(r"size too high.*<= (\d+)", message):
        return f"the text has too few. Set learn_subwords_size to {most[1]} or less."
    if least := re.search(r"smaller than required_chars. \d+ vs (\d+)", message):
        return f"its characters alone need more. Set learn_subwords_size to {least[1]} or more."
    return f"{message.rstrip('. ')}. Check its options."
