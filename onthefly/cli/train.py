"""Train a Transformer on batches that are made from raw text on the fly."""

import argparse

from onthefly.cli.arguments import add_config, config_from, flag


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    flag(parser, "check", action="store_true", help="check the config and the data, and exit without training")


def run(args: argparse.Namespace) -> None:
    config = config_from(args)
    if args.check or config.n_sample:
        from onthefly.cli.dry_run import check, sample

        (check if args.check else sample)(config)
    else:
        from onthefly.training.job import train

        train(config)
