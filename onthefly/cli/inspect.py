"""Report on the data before training: the mix, epochs, lengths, unknown tokens, drops, padding and warnings.

It prints a summary, and with -output also writes one self-contained HTML page. It works on a sample, and before
build_vocab has run.
"""

import argparse
import logging
import sys

from onthefly.cli.arguments import DEFAULT_CONFIG, add_config, at_least, config_from, flag
from onthefly.errors import import_extra

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    flag(parser, "output", metavar="FILE", help="write the HTML page to this file")
    flag(
        parser, "examples", metavar="N", type=at_least(1), help="sample this many lines of each corpus (default: 5000)"
    )
    flag(parser, "scan_all", action="store_true", help="look for validation lines in all training data, however large")


def run(args: argparse.Namespace) -> None:
    from onthefly.report.debug.view import View
    from onthefly.report.inspect.advice import advice
    from onthefly.report.inspect.findings import examine
    from onthefly.report.inspect.summary import print_summary
    from onthefly.report.output import refuse_inputs, writing

    config, source = config_from(args), args.config or DEFAULT_CONFIG
    if args.output:
        refuse_inputs([args.output], config, source)
        page = import_extra("onthefly.report.inspect.page", "report", "The HTML page").page
    findings = examine(config, args.examples, args.scan_all)
    warnings = advice(findings)
    if args.output:
        with writing(args.output) as file:
            file.write(page(findings, warnings, source).encode())
    print_summary(findings, warnings, View(sys.stderr if args.output == "-" else sys.stdout))
    if args.output:
        log.info("Wrote the page to %s.", args.output)
    else:
        log.info("For charts and examples, add -output report.html.")
