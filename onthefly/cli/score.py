"""Write the mean log-probability of each pair under a model, a tab, and its length in tokens."""

import argparse

from onthefly.cli.arguments import add_config, options_from

COMMON_KEYS = """\
common keys:
  -model CHECKPOINT     required; several are an ensemble
  -src FILE             raw text, compressed or not (default: standard input)
  -tgt FILE             its line-parallel targets; not for a plain language model
  -output FILE          default: standard output
  -gpu N                the GPU to use (default: the CPU)
  -shard I/N, -resume   one part of a large file; continue an interrupted output

The other keys of `translate` apply too, apart from those of the search."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.epilog = COMMON_KEYS


def run(args: argparse.Namespace) -> None:
    from onthefly.config.translation import ScoreOptions

    options = options_from(args, ScoreOptions)

    from onthefly.translation.score_job import score_file  # after the check of the keys, since torch loads slowly

    score_file(options)
