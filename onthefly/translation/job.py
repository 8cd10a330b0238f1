"""`onthefly translate`: from a file or a pipe to another, in bounded memory."""

import logging
import time
from itertools import chain
from typing import Any

import xxhash

from onthefly.config.translation import SearchOptions, TranslateOptions, TranslatorOptions
from onthefly.errors import DataError
from onthefly.progress import progress
from onthefly.subwords.joining import NEWLINE, RETURN
from onthefly.translation.destination import check_destination, open_destination
from onthefly.translation.source import InputBlock, decoded, label_of, open_blocks, shard_lines
from onthefly.translation.translator import Translator, drawn_seed
from onthefly.wording import counted

log = logging.getLogger(__name__)


def translate_file(options: TranslateOptions) -> None:
    check_destination(options)
    first, last = shard_lines(options.src, *options.part)
    with open_blocks(options.src) as blocks:
        translator = _translator(options)
        head = next(blocks, InputBlock(1, []))  # an input that cannot be read must not cost an existing output
        with open_destination(options, _job(options, translator, head)) as destination:
            if destination.done:
                log.info("Continuing after the %s that %s has.", counted(destination.done, "line"), destination.label)
            start = position = first + destination.done
            began, total = time.monotonic(), None if last is None else last + 1 - start
            with progress("Translating", total, "lines", delay=1 if options.destination != "-" else 1e9) as advance:
                for block in chain([head], blocks):
                    wanted = block.between(start, last)
                    destination.write(_output_lines(translator, wanted, options))
                    advance(len(wanted.lines))
                    position = block.first + len(block.lines)
                    if last is not None and position > last:
                        position = last + 1
                        break
            if position < start:
                raise DataError(f"{destination.label} has more lines than {label_of(options.src)} gives. Check both.")
    seconds = time.monotonic() - began
    log.info("Translated %s in %.1f s to %s.", counted(position - start, "line"), seconds, destination.label)


def _translator(options: TranslateOptions) -> Translator:
    keywords = options.model_dump(include=set(TranslatorOptions.model_fields))
    if options.samples and options.seed == -1:
        keywords["seed"] = drawn_seed()
    return Translator(options.model, **keywords)


def _job(options: TranslateOptions, translator: Translator, head: InputBlock) -> dict[str, Any]:
    """What must be the same for one run to continue another's output. Files may move, and batches may change."""
    keys = {*SearchOptions.model_fields, "transforms_from", "with_score", "shard"} - {"batch_size", "batch_type"}
    keys |= {key for key in ("src_lang", "tgt_lang") if getattr(options, key)}
    first_line = xxhash.xxh3_64_hexdigest(b"".join(head.lines[:1]).removesuffix(b"\r"))
    return options.model_dump(mode="json", include=keys) | {"model": translator.digest(), "input": first_line}


def _output_lines(translator: Translator, block: InputBlock, options: TranslateOptions) -> list[str]:
    if not block.lines:
        return []
    lines = decoded(block, options.src, options.bad_lines)
    if translator._codec.keeps_whitespace:  # a file has one text on each line
        lines = [line.removesuffix("\r").replace(NEWLINE, "\n").replace(RETURN, "\r") for line in lines]
    found = chain.from_iterable(translator.translate_n_best(lines, block.first))
    texts = [(text.replace("\n", NEWLINE).replace("\r", RETURN), score) for text, score in found]
    return [f"{text}\t{score:.4f}" if options.with_score else text for text, score in texts]
