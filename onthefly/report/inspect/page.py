"""The findings as one HTML page, which runs no script and fetches nothing."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from importlib.resources import files
from itertools import cycle

import jinja2
import numpy as np
from markupsafe import Markup

from onthefly.kernels.kernel import Array
from onthefly.report.changes import Token, rows_of, why_dropped
from onthefly.report.inspect import charts, summary
from onthefly.report.inspect.advice import SIDE_NAMES
from onthefly.report.inspect.figures import number, percent
from onthefly.report.inspect.findings import Findings
from onthefly.terminal import printable
from onthefly.tokens.scheme import SIDES, sides_of

MOST_CHARTS = 12  # each takes a tenth of a second
MOST_TOKENS, MOST_CHARACTERS, COMMONEST = 150, 200, 24
QUOTED = re.compile(r"`(.+?)`(?=[ ,.])")  # a name or a token in a warning, which may itself hold a backtick


@dataclass(frozen=True)
class Usage:
    """How the mix uses a vocabulary."""

    title: str
    shares: Array  # by id
    commonest: list[tuple[str, float]]

    @property
    def used(self) -> int:
        return int(np.count_nonzero(self.shares))


def page(findings: Findings, warnings: list[str], title: str) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, finalize=_visible, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "percent": percent,
        "number": number,
        "count": "{:,}".format,
        "why_dropped": why_dropped,
        "rows": rows_of,
        "direction": _direction,
        "shortened": _shortened,
        "split_quotes": QUOTED.split,
    }
    colours = dict(zip(findings.forecast.names, cycle(charts.PALETTE), strict=False))
    usages = _usages(findings)
    charted = sorted(findings.surveys, key=lambda name: -findings.line_shares.get(name, 0))[:MOST_CHARTS]
    with charts.styled():
        images = {
            "mix": charts.mix(findings.forecast, list(colours.values())) if findings.forecast.lines else None,
            "frequencies": charts.frequencies({usage.title: usage.shares for usage in usages}),
            "lengths": {name: charts.lengths(findings.surveys[name]) for name in charted},
        }
    return environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8")).render(
        title=title,
        findings=findings,
        warnings=warnings,
        headlines=summary.headlines(findings),
        columns=summary.COLUMNS,
        table=summary.table(findings),
        colours=colours,
        usages=usages,
        images=images,
        side_names=SIDE_NAMES,
    )


def _usages(findings: Findings) -> list[Usage]:
    config, usages = findings.config, []
    groups = {"Source tokens": SIDES[:1], "Target tokens": SIDES[1:]}
    for title, sides in ({"Tokens": sides_of(config.has_target)} if config.has_one_vocabulary else groups).items():
        tokens = findings.plan.vocabs.of(sides[0]).tokens
        shares = np.zeros(len(tokens))
        for name, share in findings.line_shares.items():
            survey = findings.surveys[name]
            shares += sum(survey.sides[side].frequencies for side in sides) * share / survey.sampled
        shares /= shares.sum() or 1
        first = np.argsort(-shares, kind="stable")[:COMMONEST]
        usages.append(Usage(title, shares, [(tokens[n], shares[n]) for n in first if shares[n]]))
    return usages


def _visible(value: object) -> object:
    """Escaping deals with markup. This deals with the characters that would vanish, or turn the text around."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _direction(tokens: list[Token], around: str = "ltr") -> str:
    """That of most letters, if there are any. A browser would go by the first, which may be a language tag's."""
    kinds = Counter(unicodedata.bidirectional(character) for _, text in tokens for character in text)
    lead = kinds["R"] + kinds["AL"] - kinds["L"]
    return "rtl" if lead > 0 else "ltr" if lead < 0 else around


def _shortened(tokens: list[Token]) -> list[Token]:
    shown = [
        (mark, printable(text[:MOST_CHARACTERS]) + "…" * (len(text) > MOST_CHARACTERS))
        for mark, text in tokens[:MOST_TOKENS]
    ]
    return [*shown, ("note", f"and {len(tokens) - len(shown):,} more")] if len(tokens) > len(shown) else shown
