"""Index corpora ahead of training, list what the cache holds, or empty it."""

import argparse
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from onthefly.cli.arguments import add_config, config_from, flag
from onthefly.errors import DataError
from onthefly.terminal import printable
from onthefly.wording import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    build = actions.add_parser("build", help="index and check every corpus of a config, and repair the cache")
    add_config(build)
    flag(build, "shard", type=_share, metavar="I/N", help="only part I of N of the files, from 1, for an array job")
    for name, purpose in (("list", "show the files of the cache"), ("clean", "remove those that no job is using")):
        action = actions.add_parser(name, help=purpose)
        flag(action, "cache_dir", metavar="FOLDER", help="the cache, if it is not the default one")
        flag(action, "config", metavar="FILE", help="take cache_dir from this config")


def run(args: argparse.Namespace) -> None:
    if args.action == "build":
        (_build_share if args.shard else _build)(args)
        return
    from onthefly.config.load import load_config
    from onthefly.corpus.cache.folder import Cache

    cache = Cache(args.cache_dir or (load_config(args.config).cache_dir if args.config else None))
    try:
        (_list if args.action == "list" else _clean)(cache.folder, dict(_with_sizes(cache.files())))
    except PermissionError as error:
        raise DataError(f"cannot open {error.filename}: {error.strerror}. Ask its owner, or set cache_dir.") from error


def _build(args: argparse.Namespace) -> None:
    from onthefly.buckets.pipeline import Pipeline
    from onthefly.buckets.recipe import open_recipe
    from onthefly.chain.transform import Joiner

    config = config_from(args)
    recipe = open_recipe(config, verify=True)
    # Grouping lines takes another pass. The other transforms are left out, as their models may not exist yet.
    joiners = {name: [[s for s in stages[0] if issubclass(s.kind, Joiner)]] for name, stages in recipe.steps.items()}
    recipe = replace(recipe, steps=joiners)
    for name in config.data:
        if joiners[name][0]:
            Pipeline(recipe, [name], "valid" if name in config.names("valid") else "train").size(name)
        drops = "".join(f", {found.count:,} dropped by {why}" for why, found in recipe.drops.get(name, {}).items())
        print(f"{name}: {counted(recipe.corpora[name].size, 'line')}{drops}", flush=True)


def _build_share(args: argparse.Namespace) -> None:
    from onthefly.corpus.corpus import index_share

    config, (number, count) = config_from(args), args.shard
    done, total = index_share(dict(sorted(config.data.items())), config, number - 1, count)
    print(f"Indexed {done:,} of {counted(total, 'file')}. After all parts, run it without -shard to check the corpora.")


def _share(word: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", word)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f'"{word}" is not I/N with I from 1 to N. Two parts are 1/2 and 2/2')
    return int(match[1]), int(match[2])


def _list(folder: Path, sizes: dict[Path, int]) -> None:
    from onthefly.corpus.cache.entry import in_bytes
    from onthefly.corpus.cache.folder import describe

    for about, size in sorted((describe(path), size) for path, size in sizes.items()):
        print(f"{in_bytes(size):>8}  {printable(about)}")
    print(f"{in_bytes(sum(sizes.values())):>8}  in all, in {folder}")


def _clean(folder: Path, sizes: dict[Path, int]) -> None:
    from onthefly.corpus.cache.entry import in_bytes
    from onthefly.corpus.cache.names import remove_unused

    removed = [size for path, size in sizes.items() if remove_unused(path)]
    print(f"Removed {len(removed):,} of {counted(len(sizes), 'file')} ({in_bytes(sum(removed))}) from {folder}.")
    if len(removed) < len(sizes):
        print("Running jobs are using the others.")


def _with_sizes(paths: list[Path]) -> Iterator[tuple[Path, int]]:
    for path in paths:
        with suppress(FileNotFoundError):  # another job has just finished or removed it
            yield path, path.stat().st_size
