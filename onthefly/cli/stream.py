"""Write the mixed, transformed examples as TSV to standard output, for a trainer that reads a pipe.

The columns are the source, the target, the alignment if any corpus has one, and any -fields. The stream is endless
unless `epochs` or `until` is set. Its schedule must count epochs. The config may be one of OpusTrainer's.
"""

import argparse
import math
import sys
from contextlib import redirect_stdout, suppress

from onthefly.cli.arguments import add_config, config_from, flag


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    flag(parser, "state", metavar="FILE", help="keep the place in this file, and resume from it if it exists")
    about = "write these fields as further columns, with the default where an example lacks one"
    flag(parser, "fields", metavar="NAME[=DEFAULT]", nargs="+", type=_field, default=[], help=about)


def _field(word: str) -> tuple[str, float | None]:
    name, equals, default = word.partition("=")
    with suppress(ValueError):
        if not equals or math.isfinite(float(default)):
            return name, float(default) if equals else None
    raise argparse.ArgumentTypeError(f"the default must be a number, as in {name}=1")


def run(args: argparse.Namespace) -> None:
    from onthefly.cli.pipe import write_stream

    descriptor = sys.stdout.fileno()
    with redirect_stdout(sys.stderr):  # what a transform prints must not end up among the examples
        write_stream(config_from(args), descriptor, args.state, dict(args.fields))
