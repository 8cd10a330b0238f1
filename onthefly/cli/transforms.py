"""List the transforms, with their options."""

import argparse

from onthefly.cli.arguments import flag


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", metavar="NAME", nargs="*", help="only these; file.py:function describes your own")
    flag(parser, "markdown", action="store_true", help="write the reference page")


def run(args: argparse.Namespace) -> None:
    from onthefly.config.reference import as_markdown, as_text, transform_sections

    sections = list(transform_sections(args.names))
    print(as_markdown("Transforms", sections) if args.markdown else as_text(sections))
