"""Count the tokens of the training corpora and write the vocabulary.

With learn_subwords, learn the subword model first. Nothing is replaced without -overwrite.
"""

import argparse

from onthefly.cli.arguments import add_config, config_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)


def run(args: argparse.Namespace) -> None:
    from onthefly.buckets.plan import Plan
    from onthefly.cli.vocab_job import build_vocab
    from onthefly.report.samples import write_samples

    config = config_from(args)
    build_vocab(config)
    if config.dump_samples:
        write_samples(Plan.open(config), mode="count")
