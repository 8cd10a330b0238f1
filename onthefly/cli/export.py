"""Write a checkpoint as a CTranslate2 model, with its subword models."""

import argparse
import logging

from onthefly.cli.arguments import flag

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flag(parser, "model", required=True, metavar="CHECKPOINT", help="the checkpoint to export")
    flag(parser, "output", required=True, metavar="FOLDER", help="the folder to write")
    flag(parser, "quantization", choices=["int8", "int16", "float16", "bfloat16"], help="store smaller weights")
    flag(parser, "overwrite", action="store_true", help="replace the model in a folder that is not empty")


def run(args: argparse.Namespace) -> None:
    from onthefly.model.export import export

    export(args.model, args.output, args.quantization, args.overwrite)
    log.info("Wrote %s", args.output)
