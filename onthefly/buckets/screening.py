"""From `dedup`, `decontaminate` and `path_test` in a config to the lines that they drop."""

import logging
from collections.abc import Mapping

from onthefly.chain.step import Step, distinct, keeper, template_of
from onthefly.config.schema import Config
from onthefly.corpus.cache.folder import Cache
from onthefly.corpus.corpus import Corpus, open_corpora
from onthefly.corpus.screening.copies import Copies
from onthefly.corpus.screening.drops import DECONTAMINATE, DEDUP, REASONS, Drops
from onthefly.corpus.screening.held_out import HeldOut, Texts
from onthefly.corpus.screening.screen import Screen
from onthefly.wording import counted

log = logging.getLogger(__name__)
MOST_NAMED = 8  # corpora in a line of the log


def find_drops(
    config: Config, corpora: Mapping[str, Corpus], steps: Mapping[str, list[list[Step]]], verify: bool
) -> dict[str, dict[str, Drops]]:
    """By corpus and reason, only where a key asks for them."""
    asked = {reason: [name for name in corpora if getattr(config.data[name], reason)] for reason in REASONS}
    if not any(asked.values()):
        return {}
    tests = _open_tests(config, verify) if asked[DECONTAMINATE] else []
    screen = Screen(
        Cache(config.cache_dir, config.max_cache_bytes, verify),
        [*corpora.values(), *(texts.corpus for texts in tests)],
        [corpora[name] for names in asked.values() for name in names],
    )

    def texts_of(name: str) -> Texts:
        return Texts(corpora[name], bool(config.data[name].messages_field))

    drops: dict[str, dict[str, Drops]] = {name: {} for names in asked.values() for name in names}
    for name in asked[DEDUP]:
        drops[name][DEDUP] = screen.copies(corpora[name], _copies(config, name, steps[name]))
    screen.check_room()  # only now, since sorting needs more, and one error should name enough
    held_out = HeldOut([*map(texts_of, config.names("valid")), *tests])
    for name in asked[DECONTAMINATE]:
        drops[name][DECONTAMINATE] = screen.leaks(texts_of(name), held_out)
    for reason, names in asked.items():
        if names:
            _report(reason, {name: drops[name][reason].count for name in names}, corpora)
    return drops


def _open_tests(config: Config, verify: bool) -> list[Texts]:
    data = {f"path_test, entry {number}": files for number, files in enumerate(config.path_test, 1)}
    return [
        Texts(corpus, bool(data[name].messages_field)) for name, corpus in open_corpora(data, config, verify).items()
    ]


def _copies(config: Config, name: str, stages: list[list[Step]]) -> Copies:
    entry, template = config.data[name], template_of(stages[0])
    raw = any(map(keeper, distinct(stages)))
    if not entry.parallel:
        return Copies((0,), (0,), raw)
    reads_pairs = config.has_target or (template is not None and template.kind.reads == "pairs")
    compared = (0, 1) if entry.dedup == "pair" else (int(entry.dedup == "tgt"),)
    return Copies(compared, (0, 1) if reads_pairs else (int(config.is_reversed(name)),), raw)


def _report(reason: str, counts: Mapping[str, int], corpora: Mapping[str, Corpus]) -> None:
    affected = sorted(filter(counts.get, counts), key=lambda name: -counts[name])
    parts = [f'{counts[name]:,} in corpus "{name}"' for name in affected[:MOST_NAMED]]
    where = f": {', '.join(parts)}{', and more' * (len(affected) > MOST_NAMED)}" if affected else ""
    lines = counted(sum(corpora[name].size for name in counts), "line")
    log.info("%s drops %s of %s%s.", reason, f"{sum(counts.values()):,}", lines, where)
