"""Show what a checkpoint holds, average or combine several, or import a model of OpenNMT-py or eole."""

import argparse
import logging
import os

from onthefly.cli.arguments import flag
from onthefly.errors import ConfigError
from onthefly.files import expand

log = logging.getLogger(__name__)
SUBWORD_MODELS = ("src_subword_model", "tgt_subword_model")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    info = actions.add_parser("info", help="show the model, the vocabulary and the corpora")
    info.add_argument("checkpoints", nargs="+", metavar="CHECKPOINT")
    flag(info, "with_config", action="store_true", help="also show the whole training config")

    average = actions.add_parser("average", help="average the weights of checkpoints of one model")
    average.add_argument("checkpoints", nargs="+", metavar="CHECKPOINT")

    combine = actions.add_parser("combine", help="put the encoder of one checkpoint into another")
    combine.add_argument("encoder", metavar="ENCODER", help="the checkpoint with the encoder and source embeddings")
    combine.add_argument("decoder", metavar="DECODER", help="the checkpoint with everything else")

    foreign = actions.add_parser("import", help="convert a Transformer of OpenNMT-py 2.x or 3.x, or of eole")
    foreign.add_argument("source", metavar="SOURCE", help="OpenNMT-py's .pt file, or eole's folder")
    flag(foreign, "transforms", nargs="*", metavar="NAME", help="the transforms, in place of those that it names")
    for key in SUBWORD_MODELS:
        flag(foreign, key, metavar="FILE", help="that subword model, in place of the one that it names")

    for writer in (average, combine, foreign):
        flag(writer, "output", required=True, metavar="FILE", help="the checkpoint to write")
        flag(writer, "overwrite", action="store_true", help="replace that file if it exists")


def run(args: argparse.Namespace) -> None:
    from onthefly.model.surgery import average, combine, describe

    if args.action == "info":
        print("\n\n".join(describe(path, args.with_config) for path in args.checkpoints))
        return
    if os.path.lexists(expand(args.output)) and not args.overwrite:
        raise ConfigError(f"{args.output} exists. Choose another -output, or use -overwrite.")
    if args.action == "import":
        from onthefly.conversion.convert import convert

        files = {key: getattr(args, key) for key in SUBWORD_MODELS if getattr(args, key)}
        checkpoint = convert(args.source, args.transforms, files)
    else:
        checkpoint = average(args.checkpoints) if args.action == "average" else combine(args.encoder, args.decoder)
    checkpoint.write(args.output)
    log.info("Wrote %s", args.output)
