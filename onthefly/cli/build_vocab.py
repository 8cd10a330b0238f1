"""Count the tokens of the training corpora and write the vocabulary.

With learn_subwords, learn the subword model first. Nothing is replaced without -overwrite.
"""

import argparse

from onthefly.cli.arguments import add_config, config_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)


def run(args: argparse.Namespace) -> None:
    from onthefly.cli.vocab_job import build_vocab
    from onthefly.report.samples import write_samples
    from onthefly.vocab.planning import open_plan

    config = config_from(args)
    build_vocab(config)
    if config.dump_samples:
        write_samples(open_plan(config), mode="count")
