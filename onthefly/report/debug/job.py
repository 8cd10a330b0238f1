"""What `debug_transforms` does with its flags."""

import json
import logging
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace

from onthefly.chain.tally import Tally
from onthefly.config.problems import suggest
from onthefly.config.schema import Config, Split
from onthefly.corpus.sources.compression import open_text
from onthefly.errors import ConfigError, DataError
from onthefly.files import decode, split_lines
from onthefly.report.changes import why_dropped
from onthefly.report.debug.replay import Member, Replayed, replay
from onthefly.report.debug.view import View
from onthefly.report.output import refuse_inputs, writing
from onthefly.report.preview import preview_plan
from onthefly.report.trace import Example, Selection, Trace, Tracer
from onthefly.subwords.joining import NEWLINE
from onthefly.tokens.scheme import SIDES, Pair
from onthefly.wording import counted

log = logging.getLogger(__name__)
JSON_VERSION = 1
EXAMPLES = 3


@dataclass(frozen=True)
class DebugFlags:
    """The command's flags."""

    corpus: str | None
    line: list[int] | None
    epoch: int
    samples: int
    examples: int | None
    stage: int
    step: int | None
    valid: bool
    text: list[str] | None
    src: str | None
    tgt: str | None
    json: bool
    src_output: str | None
    tgt_output: str | None

    @property
    def outputs(self) -> dict[str, str]:
        return {side: path for side, path in zip(SIDES, (self.src_output, self.tgt_output), strict=True) if path}


def debug(config: Config, request: DebugFlags) -> None:
    if request.corpus is not None and request.corpus not in config.data:
        choices = f"{suggest(request.corpus, config.data)} The corpora are {', '.join(sorted(config.data))}."
        raise ConfigError(f'there is no corpus "{request.corpus}".{choices}')
    if request.tgt_output and not config.has_target:
        raise ConfigError("a language model's examples have one side. Use -src_output alone.")
    refuse_inputs(request.outputs.values(), config, request.src, request.tgt)
    if request.step:
        _show_update(config, request.step, request)
    else:
        _show_lines(config, request)


def _show_lines(config: Config, request: DebugFlags) -> None:
    split: Split = "valid" if request.valid or request.corpus in config.names("valid") else "train"
    text = _given_text(request)
    tracer = Tracer(preview_plan(config), split, request.stage)
    names = [request.corpus] if request.corpus else config.names(split) or config.names("train")
    selections = [each.in_epochs(request.samples) for each in _selections(tracer, names, text, request)]
    if request.outputs:
        tally = Tally()
        _write((example for each in selections for example in tracer.results(each, tally)), request.outputs)
        for (name, kind, *reason), count in tally.counts.items():
            if kind == "dropped":
                log.warning('corpus "%s": %s dropped %s.', name, f"{count:,}", why_dropped(reason[0]))
    if request.json or not request.outputs:
        _show((trace for each in selections for trace in tracer.traces(each)), request.json)


def _show_update(config: Config, step: int, request: DebugFlags) -> None:
    plan, batches = replay(config, step)

    def is_wanted(row: Member) -> bool:
        return request.corpus in (None, row.corpus) and (not request.line or row.line in request.line)

    batches = [replace(batch, examples=[*filter(is_wanted, batch.examples)][: request.examples]) for batch in batches]
    if not any(batch.examples for batch in batches):
        raise ConfigError(f"update {step} has no such example. Without -corpus and -line, it lists those that it has.")
    if request.outputs:
        _write((row.tokens for batch in batches for row in batch.examples), request.outputs)
    if request.outputs and not request.json:
        return
    if request.line:
        tracer = Tracer(plan, "train", batches[0].stage)
        rows = dict.fromkeys((row.corpus, row.line, row.epoch) for batch in batches for row in batch.examples)
        selections = (tracer.at_lines(name, [line], epoch) for name, line, epoch in rows)
        _show((trace for each in selections for trace in tracer.traces(each)), request.json)
    else:
        _show(batches, request.json)


def _selections(tracer: Tracer, names: list[str], text: Pair[list[str]] | None, request: DebugFlags) -> list[Selection]:
    steps, config = tracer.plan.steps, tracer.plan.config
    if text is not None:  # one corpus stands for all that would treat the text alike
        names = sorted({repr((steps[name], config.is_reversed(name))): name for name in reversed(names)}.values())
    if len(names) > 1 and (request.line or (text is not None and request.outputs)):
        raise ConfigError(f"say which corpus is meant: add -corpus with one of {', '.join(names)}.")
    if text is not None:
        text = Pair(text.src[: request.examples], text.tgt[: request.examples])
        return [tracer.of_text(name, text, request.epoch, request.line[0] if request.line else 1) for name in names]
    if request.line:
        return [tracer.at_lines(names[0], request.line, request.epoch)]
    return [tracer.drawn(name, request.examples or EXAMPLES, request.epoch) for name in names]


def _given_text(request: DebugFlags) -> Pair[list[str]] | None:
    """Without a target, text is its own."""
    if request.text:
        # A terminal that is not in UTF-8 may pass bytes that are no text.
        sides = [split_lines(decode(text.encode(errors="surrogateescape"), "-text")) or [""] for text in request.text]
    elif request.src:
        sides = [_read_lines(path) for path in (request.src, request.tgt) if path]
    else:
        return None
    if len(sides[0]) != len(sides[-1]):
        src, tgt = ("the source", "the target") if request.text else (request.src, request.tgt)
        raise DataError(
            f"{src} has {counted(len(sides[0]), 'line')} but {tgt} has {len(sides[-1]):,}. Make them equally long."
        )
    return Pair(sides[0], sides[-1])


def _read_lines(path: str) -> list[str]:
    with open_text(path) as file:
        return split_lines(decode(file.read(), path))


def _show(records: Iterable[Trace | Replayed], as_json: bool) -> None:
    view = View(sys.stdout)
    for record in records:
        if as_json:
            print(json.dumps({"version": JSON_VERSION} | asdict(record)))
        elif isinstance(record, Trace):
            view.trace(record)
        else:
            view.batch(record)


def _write(examples: Iterable[Example], paths: dict[str, str]) -> None:
    with ExitStack() as stack:
        files = {side: stack.enter_context(writing(paths[side])) for side in SIDES if side in paths}
        count = 0
        for example in examples:
            count += 1
            for side, file in files.items():
                file.write((" ".join(example[side]).replace("\n", NEWLINE) + "\n").encode())
    log.info("Wrote %s to %s.", counted(count, "example"), " and ".join(paths.values()))
