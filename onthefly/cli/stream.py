"""Write the mixed, transformed examples as TSV to standard output, for a trainer that reads a pipe.

The columns are the source, the target, and the alignment if any corpus has one. The stream is endless unless
`epochs` is set. Its schedule must count epochs.
"""

import argparse
import sys
from contextlib import redirect_stdout

from onthefly.cli.arguments import add_config, config_from, flag


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    flag(parser, "state", metavar="FILE", help="keep the place in this file, and resume from it if it exists")


def run(args: argparse.Namespace) -> None:
    from onthefly.cli.pipe import write_stream

    descriptor = sys.stdout.fileno()
    with redirect_stdout(sys.stderr):  # what a transform prints must not end up among the examples
        write_stream(config_from(args), descriptor, args.state)
