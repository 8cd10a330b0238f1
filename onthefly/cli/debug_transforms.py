"""Show examples after each transform, exactly as training sees them.

Without flags, it shows the first examples that training draws from each corpus of data.yaml. It works before
build_vocab has run.
"""

import argparse
from dataclasses import fields

from onthefly.cli.arguments import add_config, at_least, config_from, flag
from onthefly.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    flag(parser, "corpus", metavar="NAME", help="only this corpus, or its transforms for -text and -src")
    flag(parser, "line", metavar="N", type=at_least(1), nargs="+", help="these lines of the corpus, from 1")
    flag(parser, "epoch", metavar="E", type=at_least(0), default=0, help="as in this epoch, from 0")
    flag(parser, "samples", metavar="K", type=at_least(1), default=1, help="each line in K successive epochs")
    flag(parser, "examples", metavar="N", type=at_least(1), help="this many lines of each corpus (default: 3)")
    flag(parser, "stage", metavar="S", type=at_least(0), default=0, help="with this stage's options, from 0")
    flag(parser, "step", metavar="N", type=at_least(1), help="replay the batches of this update; -line opens a row")
    flag(parser, "valid", action="store_true", help="as in validation: without noise or sampling")
    flag(parser, "text", metavar=("SOURCE", "TARGET"), nargs="+", help="try this text")
    flag(parser, "src", metavar="FILE", help="try the lines of this file (- is standard input)")
    flag(parser, "tgt", metavar="FILE", help="with these targets")
    flag(parser, "json", action="store_true", help="print one JSON object a line")
    flag(parser, "src_output", metavar="FILE", help="write the transformed sources to this file")
    flag(parser, "tgt_output", metavar="FILE", help="write the transformed targets to this file")


def run(args: argparse.Namespace) -> None:
    _check(args)
    from onthefly.report.debug.job import DebugFlags, debug

    debug(config_from(args), DebugFlags(**{field.name: getattr(args, field.name) for field in fields(DebugFlags)}))


def _check(args: argparse.Namespace) -> None:
    if args.text and len(args.text) > 2:
        raise ConfigError('-text takes a source and perhaps a target. Put quotes around each: -text "a b c".')
    if args.text and args.src:
        raise ConfigError("give either -text or -src.")
    if args.tgt and not args.src:
        raise ConfigError("-tgt needs -src, the file of its sources.")
    if args.step and (args.text or args.src or args.valid or args.epoch or args.stage or args.samples > 1):
        raise ConfigError("-step shows what training saw. Remove -text, -src, -valid, -epoch, -stage and -samples.")
