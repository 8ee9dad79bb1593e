"""Draws Verbena's speed over each peer's, by size and placement, as SVG."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from model import size_text
from results import Rounds

PANELS = {
    ("send-lat", "owned"): "Channel, latency",
    ("send-bw", "owned"): "Channel, rate",
    ("message-lat", "caller"): "Messenger, latency",
    ("message-bw", "caller"): "Messenger, rate",
}
COLOURS = {"UCX": "#0072b2", "UCX default": "#56b4e9", "libfabric": "#e69f00"}
# Text stays text, and the same results give the same file.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "verbena", "font.size": 9}


def draw_panel(axes: Axes, every: list[Rounds], sizes: list[int]) -> None:
    width = 0.84 / len(COLOURS)
    for place, (peer, colour) in enumerate(COLOURS.items()):
        own = [rounds for rounds in every if peer in rounds.peers]
        if not own:
            continue
        bars = axes.bar(
            [sizes.index(rounds.size) + (place - 1) * width for rounds in own],
            [rounds.ratio(peer) - 1 for rounds in own],
            width,
            bottom=1,
            color=colour,
            label=own[0].label(peer),
        )
        axes.bar_label(bars, [f"{rounds.ratio(peer):.1f}" for rounds in own], fontsize=6.5)
    if not every:
        axes.text(0.5, 0.7, "not measured", ha="center", color="grey", transform=axes.transAxes)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(range(len(sizes)), map(size_text, sizes))
    axes.spines[["top", "right"]].set_visible(False)


def draw(every: list[Rounds], path: Path) -> None:
    shown = [rounds for rounds in every if (rounds.test, rounds.memory) in PANELS]
    sizes = sorted({rounds.size for rounds in shown})
    distances = sorted({rounds.distance for rounds in shown}) or ["far"]
    ratios = [r.ratio(peer) for r in shown for peer in r.peers if peer in COLOURS]
    with rc_context(STYLE):
        figure = Figure(figsize=(11, 0.9 + 2.3 * len(distances)), layout="constrained")
        rows = figure.subplots(len(distances), len(PANELS), sharex=True, sharey=True, squeeze=False)
        for distance, row in zip(distances, rows):
            row[0].set_ylabel(f"{distance} cores")
            for (panel, title), axes in zip(PANELS.items(), row):
                own = [r for r in shown if (r.test, r.memory, r.distance) == (*panel, distance)]
                draw_panel(axes, own, sizes)
                axes.set_title(title)
        first = rows[0][0]
        first.set_yscale("log", base=2)
        first.set_ylim(min(ratios + [1]) / 1.3, max(ratios + [2]) * 1.3)
        first.yaxis.set_major_formatter("{x:g}x")
        legend = {
            label: handle
            for axes in rows.flat
            for handle, label in zip(*axes.get_legend_handles_labels())
        }
        figure.suptitle("Verbena's speed over each peer's, in shared memory", x=0.01, ha="left")
        figure.legend(legend.values(), legend, loc="upper right", ncols=len(COLOURS), frameon=False)
        figure.savefig(path, format="svg", metadata={"Date": None, "Creator": None})
