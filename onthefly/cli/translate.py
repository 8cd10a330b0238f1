"""Translate raw text with a checkpoint, or continue it with a language model."""

import argparse

from onthefly.cli.arguments import add_config, options_from

COMMON_KEYS = """\
common keys:
  -model CHECKPOINT     required; several are an ensemble
  -src FILE             raw text, compressed or not (default: standard input)
  -output FILE          default: pred.txt, or standard output for standard input
  -gpu N                the GPU to use (default: the CPU)
  -beam_size N          default: 5; 1 is greedy
  -n_best N, -with_score
                        several outputs for each line, and their scores
  -random_sampling_topk K, -random_sampling_topp P
                        sample in place of beam search
  -src_lang L, -tgt_lang L
                        the languages, for a model that has several
  -transforms_from CORPUS
                        whose tags and tokenizer to use, if the corpora differ
  -trust FILE.py:NAME   a transform of your own that may be imported
  -shard I/N, -resume   one part of a large file; continue an interrupted output

Each can also stand in the -config file. `onthefly keys` lists them all."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.epilog = COMMON_KEYS


def run(args: argparse.Namespace) -> None:
    from onthefly.config.translation import TranslateOptions

    options = options_from(args, TranslateOptions)

    from onthefly.translation.job import translate_file  # after the check of the keys, since torch loads slowly

    translate_file(options)
