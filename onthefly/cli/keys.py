"""List the keys of the config, with their defaults."""

import argparse
from dataclasses import replace

from onthefly.cli.arguments import flag
from onthefly.errors import OnTheFlyError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("word", metavar="WORD", nargs="?", default="", help="only keys that contain this")
    flag(parser, "markdown", action="store_true", help="write the reference page")


def run(args: argparse.Namespace) -> None:
    from onthefly.config.reference import as_markdown, as_text, key_sections

    sections = [
        replace(section, fields=fields)
        for section in key_sections()
        if (fields := {key: field for key, field in section.fields.items() if args.word in key})
    ]
    if not sections:
        raise OnTheFlyError(f'no key contains "{args.word}". `onthefly transforms` lists the options of transforms.')
    print(as_markdown("Config keys", sections) if args.markdown else as_text(sections))
