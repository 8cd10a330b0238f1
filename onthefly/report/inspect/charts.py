"""The page's charts. They hold none of the user's text: legends are in the page, where any script can be shown."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator, PercentFormatter

from onthefly.kernels.kernel import Array
from onthefly.report.inspect.forecast import Forecast
from onthefly.report.inspect.survey import Survey

PALETTE = ("#4477aa", "#ee9944", "#229977", "#cc6677", "#8866bb", "#66bbdd", "#bbaa33", "#aa4499", "#886644", "#778899")
BEFORE, AFTER, INK = "#c9ced6", "#24507f", "#555e6b"
MOST_COLUMNS, MOST_BINS = 300, 48
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "onthefly",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": BEFORE,
    "axes.labelcolor": INK,
    "xtick.color": INK,
    "ytick.color": INK,
}
WHOLE = FuncFormatter(lambda value, _: f"{value:,.0f}")


@contextmanager
def styled() -> Iterator[None]:
    """Draw within this, so that the user's own matplotlibrc plays no part."""
    with matplotlib.style.context(["default", STYLE]):
        yield


def mix(forecast: Forecast, colours: Sequence[str]) -> str:
    figure, panels = _panels(2, height=2.5)
    for axes, amounts, unit in zip(panels, (forecast.lines, forecast.tokens), ("lines", "tokens"), strict=True):
        edges, columns = _columns(np.array(forecast.updates), np.array(amounts))
        shares = columns / np.maximum(columns.sum(axis=1, keepdims=True), 1e-12)
        axes.stackplot(edges, np.vstack([shares, shares[-1:]]).T, colors=colours, step="post", linewidth=0)
        axes.set(title=f"Share of {unit}", xlabel="update", xlim=(0, edges[-1]), ylim=(0, 1))
        axes.xaxis.set(major_locator=MaxNLocator(6, steps=[1, 2, 5, 10], integer=True), major_formatter=WHOLE)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _image(figure)


def lengths(survey: Survey) -> str:
    two_sides = len(survey.sides) == 2
    figure, panels = _panels(3 if two_sides else 1, height=2)
    titles = ("Source length", "Target length") if two_sides else ("Length",)
    for axes, side, title in zip(panels, survey.sides.values(), titles, strict=False):
        longest = int(np.quantile([1, *side.before, *side.after], 0.998)) + 1
        width = -(-longest // MOST_BINS)
        _histograms(axes, np.array(side.before), np.array(side.after), np.arange(0, longest + 2 * width, width) - 0.5)
        axes.set(title=title, xlabel="tokens")
        axes.xaxis.set(major_locator=MaxNLocator(6, steps=[1, 2, 5, 10], integer=True), major_formatter=WHOLE)
    if two_sides:
        src, tgt = survey.sides.values()
        _histograms(
            panels[2], _ratios(src.before, tgt.before), _ratios(src.after, tgt.after), np.arange(-16.5, 17) * 3 / 16
        )
        panels[2].set(title="Length ratio", xlabel="target : source")
        panels[2].set_xticks(range(-3, 4), ["1:8", "1:4", "1:2", "1:1", "2:1", "4:1", "8:1"])
    return _image(figure)


def frequencies(shares: Mapping[str, Array]) -> str:
    """`shares` has, for each vocabulary by its title, each token's share of the stream."""
    figure, panels = _panels(len(shares), height=2.4)
    for axes, (title, share) in zip(panels, shares.items(), strict=True):
        ranked = np.sort(share[share > 0])[::-1]
        if len(ranked):
            ranks = np.unique(np.geomspace(1, len(ranked), MOST_COLUMNS).round().astype(int))
            axes.loglog(ranks, 1e6 * ranked[ranks - 1], color=AFTER)
        axes.set(title=f"{title} per million", xlabel="rank of the token")
        axes.xaxis.set(major_formatter=WHOLE, minor_locator=NullLocator())
        axes.yaxis.set(major_formatter=FuncFormatter(lambda value, _: f"{value:,g}"), minor_locator=NullLocator())
    return _image(figure)


def _columns(updates: Array, amounts: Array) -> tuple[Array, Array]:
    """The phases, or even columns of several if they are too many to draw."""
    if len(amounts) <= MOST_COLUMNS:
        return np.append(updates[:-1], max(1, updates[-1])), amounts
    edges = np.linspace(0, max(1, updates[-1]), MOST_COLUMNS + 1)
    totals = np.vstack([np.zeros_like(amounts[:1]), amounts.cumsum(axis=0)])
    return edges, np.diff([np.interp(edges, updates, total) for total in totals.T]).T


def _ratios(src: list[int], tgt: list[int]) -> Array:
    return np.log2(np.maximum(tgt, 1) / np.maximum(src, 1))


def _histograms(axes: Axes, before: Array, after: Array, edges: Array) -> None:
    """What lies beyond the edges is counted in the outermost bins."""
    shares = [np.histogram(each.clip(edges[0], edges[-1]), edges)[0] / max(1, len(each)) for each in (before, after)]
    axes.stairs(shares[0], edges, fill=True, color=BEFORE)
    axes.stairs(shares[1], edges, color=AFTER, linewidth=1.5)
    axes.yaxis.set(major_locator=MaxNLocator(4, steps=[1, 2, 5, 10]), major_formatter=PercentFormatter(1, decimals=0))


def _panels(count: int, height: float) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(10.4, height))
    margins = {"left": 0.06, "right": 0.975, "top": 1 - 0.3 / height, "bottom": 0.48 / height, "wspace": 0.2}
    return figure, list(figure.subplots(1, count, squeeze=False, gridspec_kw=margins)[0])


def _image(figure: Figure) -> str:
    """An address that is the picture itself."""
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", transparent=True, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
