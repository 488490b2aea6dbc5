"""Draws one rank's last whole step from the file that sherd.trace names.

plot_trace.py trace.json step.svg --title "Simulated"
"""

import argparse
import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.patches import Patch

COLOURS = {
    "forward": "#7fb2d6",
    "backward": "#2b6a9b",
    "update": "#c2571a",
    "copy": "#5c9461",
}
OTHER = "#8c96a0"

Bars = list[tuple[float, float]]


def last_step(intervals: list[Any]) -> tuple[float, float]:
    """From the end of one sherd_step to the end of the next, in microseconds."""
    ends = [i["ts"] + i["dur"] for i in intervals if i["name"] == "sherd_step"]
    if len(ends) < 2:
        sys.exit("the trace has no whole step of that rank")
    return ends[-2], ends[-1]


def merge(bars: Bars, gap: float) -> Bars:
    """Joins those whose distance would not show, and returns starts and lengths."""
    merged: Bars = []
    for start, end in sorted(bars):
        if merged and start - merged[-1][1] < gap:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return [(start, end - start) for start, end in merged]


def draw(events: list[Any], title: str) -> Figure:
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    intervals = [event for event in events if event["ph"] == "X"]
    first, last = last_step(intervals)
    tracks: dict[str, dict[str, Bars]] = defaultdict(lambda: defaultdict(list))
    for i in sorted(intervals, key=lambda interval: interval["tid"]):
        start, end = max(i["ts"], first), min(i["ts"] + i["dur"], last)
        if start < end:
            bars = tracks[names[i["tid"]]][COLOURS.get(i["name"], OTHER)]
            bars.append(((start - first) / 1e3, (end - first) / 1e3))

    length = (last - first) / 1e3
    figure = Figure(figsize=(9, 1.3 + 0.28 * len(tracks)), layout="constrained")
    axes = figure.subplots()
    for row, track in enumerate(tracks.values()):
        for colour, bars in track.items():
            merged = merge(bars, length / 1000)
            axes.broken_barh(merged, (row - 0.35, 0.7), fc=colour, snap=False)
    axes.set_yticks(range(len(tracks)), list(tracks))
    axes.set(xlim=(0, length), xlabel="ms after sherd_step")
    axes.set_title(title, loc="left", fontsize="medium")
    axes.invert_yaxis()
    axes.tick_params(left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)
    keys = [Patch(fc=c, label=name) for name, c in {**COLOURS, "other": OTHER}.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=5, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("trace", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--rank", type=int, default=0)
    parser.add_argument("--title", default="")
    options = parser.parse_args()
    events = json.loads(options.trace.read_bytes())["traceEvents"]
    figure = draw([e for e in events if e["pid"] == options.rank + 1], options.title)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "sherd"}):
        undated = {"Date": None} if options.picture.suffix == ".svg" else None
        figure.savefig(options.picture, metadata=undated)


if __name__ == "__main__":
    main()
