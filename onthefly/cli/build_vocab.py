"""Count the tokens of the training corpora and write the vocabulary.

With learn_subwords, learn the subword model first. Nothing is replaced without -overwrite.
"""

import argparse

from onthefly.cli.arguments import add_config, config_from, flag


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    about = "also write the final ids to this .json or .yml file; two vocabularies go to NAME.src.EXT and NAME.tgt.EXT"
    flag(parser, "save_ids", metavar="FILE", help=about)


def run(args: argparse.Namespace) -> None:
    from onthefly.cli.vocab_job import build_vocab
    from onthefly.report.samples import write_samples
    from onthefly.vocab.planning import open_plan

    config = config_from(args)
    build_vocab(config, args.save_ids)
    if config.dump_samples:
        write_samples(open_plan(config), mode="count")
