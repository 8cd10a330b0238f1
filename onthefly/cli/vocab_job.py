"""Making the files that a config needs before training: the subword model and the vocabularies."""

import logging
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import PurePath

from onthefly.buckets.bucket import Order
from onthefly.buckets.first_look import warn_of_text
from onthefly.buckets.recipe import Recipe, open_recipe
from onthefly.chain.assets import Assets
from onthefly.chain.tally import drops_by_rule
from onthefly.config.schema import Config
from onthefly.config.vocabulary_files import vocabulary_files
from onthefly.errors import ConfigError
from onthefly.files import expand, replacing
from onthefly.runtime.pool import Pool
from onthefly.runtime.process import EarlyStart
from onthefly.stream.shares import mean_shares
from onthefly.subwords.joining import VISIBLE
from onthefly.tokens.id_file import has_id_extension, write_ids
from onthefly.tokens.scheme import SIDES, SideName
from onthefly.tokens.vocabulary_file import fixes_ids, write_vocabulary
from onthefly.vocab.counting import Counts, Parallel, TokenCounter, count_tokens, lines_to_count
from onthefly.vocab.learning import learn_model, model_to_learn
from onthefly.vocab.loading import dictated, has_vocabulary, load_vocabularies
from onthefly.wording import counted

log = logging.getLogger(__name__)
MOST_PROCESSES = 8
TRIAL_LINES = 64
LINES_PER_PROCESS = 400_000  # fewer are counted in less time than a process takes to start


def build_vocab(config: Config, ids_path: str | None = None) -> None:
    """Nothing is written until everything has been learned and counted.

    With `ids_path` the final ids are written too, and a vocabulary that exists is kept unless `overwrite` is set.
    """
    id_files = _id_files(config, ids_path) if ids_path else {}
    with closing(EarlyStart()) as early:
        if (config.num_threads or 1) > 1:
            early.start(config.producer_timeout)
        recipe = open_recipe(config)
        if config.overwrite or not (id_files and has_vocabulary(recipe)):
            _build(recipe, early)
    if id_files:
        vocabs = load_vocabularies(recipe)
        for side, path in id_files.items():
            write_ids(path, vocabs.of(side))
            log.info("Wrote %s ids to %s.", f"{len(vocabs.of(side)):,}", path)
            if any(map(recipe.keeps_whitespace, recipe.steps)):
                _warn_of_white_space(path, vocabs.of(side).tokens)


def _warn_of_white_space(path: str, tokens: list[str]) -> None:
    if spaced := [token for token in tokens if token.translate(VISIBLE) != token]:
        log.warning(
            "%s has %s with white space, such as %r, which `onthefly stream` writes as %s. "
            "For a trainer that reads that stream, spell them so in the file.",
            *(path, counted(len(spaced), "token"), spaced[0], spaced[0].translate(VISIBLE)),
        )


def _id_files(config: Config, path: str) -> dict[SideName, str]:
    """Where each side's ids go."""
    if not has_id_extension(path):
        raise ConfigError(f"-save_ids: the extension chooses the form, so {path} must end in .json, .yml or .yaml.")
    files: dict[SideName, str] = {"src": path}
    if not config.has_one_vocabulary:
        files = {side: str(PurePath(path).with_suffix(f".{side}{PurePath(path).suffix}")) for side in SIDES}
    read = {os.path.realpath(expand(each)) for each in (config.src_vocab, config.tgt_vocab) if each}
    for file in files.values():
        if os.path.realpath(expand(file)) in read:
            raise ConfigError(f"-save_ids: {file} is the config's vocabulary. Choose another name.")
        if expand(file).exists() and not config.overwrite:
            raise ConfigError(f"-save_ids: {file} exists. Choose another name, or pass -overwrite to build all anew.")
    return files


def _build(recipe: Recipe, early: EarlyStart) -> None:
    config = recipe.config
    if dictated(recipe):
        log.info("The tokenizer brings its own vocabulary, so there is nothing to build.")
        return
    src_path, tgt_path = vocabulary_files(config)
    if src_path is None or tgt_path is None:
        raise ConfigError("src_vocab is not set. It names the file that build_vocab writes.")
    fixed = [path for path in dict.fromkeys([src_path, tgt_path]) if fixes_ids(path)]
    if fixed and config.learn_subwords:
        raise ConfigError(f"a new subword model would not fit the ids in {fixed[0]}. Remove learn_subwords.")
    for path in fixed:
        log.info("%s fixes a model's ids, so it stays as it is.", path)
    if not (paths := [path for path in (src_path, tgt_path) if path not in fixed]):
        load_vocabularies(recipe)  # for what is wrong with them
        return
    kind, model_paths = model_to_learn(recipe) if config.learn_subwords else (None, [])
    existing = [path for path in dict.fromkeys([*model_paths, *paths]) if expand(path).exists()]
    if existing and not config.overwrite:
        raise ConfigError(f"build_vocab would replace {' and '.join(existing)}. Pass -overwrite to allow that.")
    models = dict.fromkeys(model_paths, learn_model(recipe, kind, config, mean_shares)) if kind else {}
    tokens = _count(replace(recipe, assets=Assets(models)), early).tokens
    for path, content in models.items():
        with replacing(path) as file:
            file.write(content)
        log.info("Wrote the subword model to %s.", path)
    files: Mapping[str, Counter[str]] = {src_path: tokens.src, tgt_path: tokens.tgt}
    if src_path == tgt_path and not config.has_one_vocabulary:
        tokens.tgt.update(tokens.src)
    for path in dict.fromkeys(paths):
        write_vocabulary(path, files[path])
        log.info("Wrote %s tokens to %s.", f"{len(files[path]):,}", path)
        if has_id_extension(path):
            log.warning("%s holds counts, whatever its name says. For other tools, write ids with -save_ids.", path)


def _count(recipe: Recipe, early: EarlyStart) -> Counts:
    config, counter = recipe.config, TokenCounter(recipe)
    warn_of_text(counter.pipeline)
    lines = sum(lines_to_count(counter.pipeline, config.n_sample).values())
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    processes = config.num_threads or min(cores, MOST_PROCESSES, lines // LINES_PER_PROCESS)

    def pool(size: int) -> Pool[Counts]:
        return Pool(recipe, partial(TokenCounter, recipe), size, config.producer_timeout, early)

    parallel: Parallel | None = None
    if processes > 1 and any(step.is_users for step in recipe.all_steps()):
        parallel = partial(_count_in, pool(processes))  # it may hang or crash, and only producers are supervised
    elif processes > 1:
        parallel = partial(_count_together, counter, pool(processes - 1))
    counts = count_tokens(counter, config.n_sample, parallel)
    for name, corpus in counts.tally.nested().items():
        dropped = drops_by_rule(corpus)
        reasons = "".join(f"; {amount:,} dropped ({reason})" for reason, amount in dropped.items())
        reasons += f"; {corpus['truncated']:,} truncated" if "truncated" in corpus else ""
        level = logging.WARNING if 2 * sum(dropped.values()) > corpus["lines"] else logging.INFO
        log.log(level, 'corpus "%s": %s%s.', name, counted(corpus["lines"], "line"), reasons)
    return counts


def _count_in(pool: Pool[Counts], orders: Iterable[Order], add: Callable[[Counts], None]) -> None:
    with pool:
        for counts in pool.map(iter(orders)):
            add(counts)


def _count_together(
    counter: TokenCounter, pool: Pool[Counts], orders: list[Order], add: Callable[[Counts], None]
) -> None:
    """This process has already started, so it counts too. A thread serves the producers meanwhile."""
    name, (start, stop) = next(iter(orders[0].spans.items()))
    counter(Order(0, 0, {name: (start, min(stop, start + TRIAL_LINES))}))  # so that kernels are compiled once
    left, adding = iter(orders), threading.Lock()

    def add_alone(counts: Counts) -> None:
        with adding:
            add(counts)

    with ThreadPoolExecutor(1) as thread:
        theirs = thread.submit(_count_in, pool, left, add_alone)
        try:
            for counts in map(counter, left):
                add_alone(counts)
                if theirs.done():
                    theirs.result()  # their error need not wait for the end
            theirs.result()
        finally:
            pool.cancelled.set()
