"""The `onthefly` command."""

import argparse
import importlib
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TextIO

from onthefly.cli.arguments import Parser
from onthefly.errors import OnTheFlyError
from onthefly.files import naming_write_errors
from onthefly.terminal import printable

COMMANDS = (
    "init",
    "build_vocab",
    "debug_transforms",
    "inspect",
    "train",
    "translate",
    "score",
    "stream",
    "checkpoint",
    "export",
    "cache",
    "transforms",
    "keys",
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    parser = Parser(prog="onthefly", description="A reproducible streaming data loader, with a trainer.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"onthefly.cli.{name}")
        about = module.__doc__ or ""
        command = commands.add_parser(name, help=about.partition("\n")[0], description=about)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    arguments = sys.argv[1:] if arguments is None else arguments
    args = parser.parse_args(arguments or ["--help"])
    configure_logging()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # in a locale that lacks some character
    try:
        args.run(args)
        with naming_write_errors("standard output"):
            sys.stdout.flush()
    except OnTheFlyError as error:
        with suppress(OSError):
            print(f"onthefly: error: {printable(str(error), keep_lines=True)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # the reader has what it wanted, as `head` does
        pass
    finally:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            _flush_or_drop(stream)
    return 0


def _flush_or_drop(stream: TextIO) -> None:
    """Python would try again as it exits, and put a status of its own in place of the command's."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def configure_logging() -> None:
    """Send the package's log to standard error, with the time."""
    logger = logging.getLogger("onthefly")
    if not any(isinstance(handler, _Console) for handler in logger.handlers):
        logger.addHandler(_Console())
    logger.setLevel(logging.INFO)


class _Console(logging.StreamHandler[TextIO]):
    """Its base class swallows a failure to write, so a closed terminal does not end a run."""

    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr  # which may have been replaced since the last record
        super().emit(record)

    def format(self, record: logging.LogRecord) -> str:
        level = "" if record.levelno <= logging.INFO else f"{record.levelname.lower()}: "
        stamp = logging.Formatter().formatTime(record, "%H:%M:%S")
        return f"[{stamp}] {level}{printable(super().format(record), keep_lines=True)}"


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *ignored: object, **more: object) -> None:
        from importlib.metadata import version

        print(f"onthefly {version('onthefly-loader')}")
        parser.exit()
