"""`onthefly translate`: from a file or a pipe to another, in bounded memory."""

import logging
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import Any

import xxhash

from onthefly.config.translation import SearchOptions, TranslateOptions, TranslatorOptions
from onthefly.corpus.options import BadLines
from onthefly.errors import DataError
from onthefly.progress import progress
from onthefly.subwords.joining import NEWLINE, RETURN
from onthefly.translation.destination import check_destination, open_destination
from onthefly.translation.source import InputBlock, decoded, label_of, open_blocks, shard_lines
from onthefly.translation.translator import Translator, drawn_seed
from onthefly.wording import counted

log = logging.getLogger(__name__)


def translate_file(options: TranslateOptions) -> None:
    check_destination(options, [options.src])
    part = shard_lines(options.src, *options.part)
    with open_blocks(options.src) as blocks:
        translator = _translator(options)
        head = next(blocks, InputBlock(1, []))  # an input that cannot be read must not cost an existing output
        job, inputs = job_of(options, translator, head), ([block] for block in chain([head], blocks))
        write_all(
            options, job, part, inputs, partial(_output_lines, translator, options), ("Translating", "Translated")
        )


def write_all(
    options: TranslateOptions,
    job: dict[str, Any],
    part: tuple[int, int | None],
    inputs: Iterable[list[InputBlock]],
    outputs_of: Callable[..., list[str]],
    verbs: tuple[str, str],
) -> None:
    """Write the outputs of the lines in `part` that are not done yet. `inputs` gives the same block of each file."""
    first, last = part
    with open_destination(options, job) as destination:
        if destination.done:
            log.info("Continuing after the %s that %s has.", counted(destination.done, "line"), destination.label)
        start = position = first + destination.done
        began, total = time.monotonic(), None if last is None else last + 1 - start
        with progress(verbs[0], total, "lines", delay=1 if options.destination != "-" else 1e9) as advance:
            for blocks in inputs:
                wanted = [block.between(start, last) for block in blocks]
                destination.write(outputs_of(*wanted) if wanted[0].lines else [])
                advance(len(wanted[0].lines))
                position = blocks[0].first + len(blocks[0].lines)
                if last is not None and position > last:
                    position = last + 1
                    break
        if position < start:
            raise DataError(f"{destination.label} has more lines than {label_of(options.src)} gives. Check both.")
    seconds = time.monotonic() - began
    log.info("%s %s in %.1f s to %s.", verbs[1], counted(position - start, "line"), seconds, destination.label)


def _translator(options: TranslateOptions) -> Translator:
    keywords = options.model_dump(include=set(TranslatorOptions.model_fields))
    if options.samples and options.seed == -1:
        keywords["seed"] = drawn_seed()
    return Translator(options.model, **keywords)


def job_of(options: TranslateOptions, translator: Translator, head: InputBlock) -> dict[str, Any]:
    """What must be the same for one run to continue another's output. Files may move, and batches may change."""
    keys = {*SearchOptions.model_fields, "transforms_from", "with_score", "shard"} - {"batch_size", "batch_type"}
    keys |= {key for key in ("src_lang", "tgt_lang") if getattr(options, key)}
    digests = {"model": translator.digest(), "input": first_line_digest(head)}
    return options.model_dump(mode="json", include=keys) | digests


def first_line_digest(head: InputBlock) -> str:
    return xxhash.xxh3_64_hexdigest(b"".join(head.lines[:1]).removesuffix(b"\r"))


def texts_of(translator: Translator, block: InputBlock, path: str, bad_lines: BadLines) -> list[str]:
    lines = decoded(block, path, bad_lines)
    if translator._codec.keeps_whitespace:  # a file has one text on each line
        lines = [line.removesuffix("\r").replace(NEWLINE, "\n").replace(RETURN, "\r") for line in lines]
    return lines


def _output_lines(translator: Translator, options: TranslateOptions, block: InputBlock) -> list[str]:
    lines = texts_of(translator, block, options.src, options.bad_lines)
    found = chain.from_iterable(translator.translate_n_best(lines, block.first))
    texts = [(text.replace("\n", NEWLINE).replace("\r", RETURN), score) for text, score in found]
    return [f"{text}\t{score:.4f}" if options.with_score else text for text, score in texts]
