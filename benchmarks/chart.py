"""Draw the results of loader.py as a bar chart."""

import json
from pathlib import Path
from typing import Any

import matplotlib
from harness.results import FOLDER, note, parser_for
from harness.systems import EOLE, ONTHEFLY, OPENNMT
from matplotlib.figure import Figure

COLOURS = {ONTHEFLY.name: "#1f6fb2", EOLE.name: "#e08a1e", OPENNMT.name: "#7a7a7a"}
BAR = 0.27
# Text stays text, and the same results give the same file.
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "onthefly",
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def label(name: str, rates: dict[str, float]) -> str:
    peers = [rate for other, rate in rates.items() if other != ONTHEFLY.name]
    lead = f"  ({rates[name] / max(peers):.0f}× the faster peer)" if name == ONTHEFLY.name and peers else ""
    return f"{rates[name]:,.0f}{lead}"


def draw(record: dict[str, Any]) -> Figure:
    results = record["results"]
    rates = [{name: speed["pairs_per_second"] for name, speed in speeds.items()} for speeds in results.values()]
    figure = Figure(figsize=(8.5, 1.2 + 0.75 * len(rates)), layout="constrained")
    axes = figure.subplots()
    for slot, name in enumerate(rates[0]):
        places = [row + (slot - (len(rates[0]) - 1) / 2) * BAR for row in range(len(rates))]
        bars = axes.barh(places, [each[name] for each in rates], BAR, color=COLOURS[name], label=name)
        axes.bar_label(bars, [label(name, each) for each in rates], padding=4, fontsize=9)
    axes.set_yticks(range(len(rates)), list(results))
    axes.invert_yaxis()
    axes.set_xlim(0, 1.5 * max(each[ONTHEFLY.name] for each in rates))  # room for the labels
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set_xlabel(f"Sentence pairs per second on one core ({record['machine']['processor']})")
    figure.legend(loc="outside upper right", ncols=len(COLOURS), frameon=False)
    return figure


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--results", type=Path, default=FOLDER / "loader.json", help="what loader.py wrote")
    parser.add_argument("--output", type=Path, default=Path("docs/images/loader-speed.svg"), help="an SVG or PNG file")
    args = parser.parse_args()
    if not args.results.exists():
        parser.error(f"{args.results} is missing. Run benchmarks/loader.py first.")
    args.output.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context(STYLE):
        draw(json.loads(args.results.read_text())).savefig(args.output, metadata={"Date": None})
    note(f"Wrote {args.output}")


if __name__ == "__main__":
    main()
