"""Has gnuplot draw Verbena's speed over each peer's, by size and placement, as SVG."""

import subprocess

from model import size_text
from results import Rounds

PANELS = {
    ("send-lat", "owned"): "Channel, latency",
    ("send-bw", "owned"): "Channel, rate",
    ("message-lat", "caller"): "Messenger, latency",
    ("message-bw", "caller"): "Messenger, rate",
}
COLOURS = {"UCX": "#0072b2", "UCX default": "#56b4e9", "libfabric": "#e69f00"}
BAR_WIDTH = 0.29

FRAME = """
set terminal svg size 1100,{height} font "sans-serif,11" background "white" noenhanced
set border 3
set samples 2
set logscale y 2
set xrange [-0.6:{last_size}.6]
set yrange [{low}:{high}]
set xtics nomirror scale 0 ({sizes})
set ytics nomirror format "%gx"
set style fill solid noborder
set arrow from graph 0, first 1 to graph 1, first 1 nohead front
set label 1 "Verbena's speed over each peer's, in shared memory" at screen 0.01, screen 0.96
set key at screen 0.99, screen 0.985 right top reverse Left samplen 1 maxrows 1
set multiplot layout {rows},4 margins 0.04, 0.99, {bottom}, {top} spacing 0.04, {gap}
"""


def panel(every: list[Rounds], sizes: list[int], legend: dict[str, str]) -> str:
    """One plot command, and then the data that it reads."""
    plots = ["1 notitle with dots linecolor 'black'"]
    data = ""
    for place, (peer, colour) in enumerate(COLOURS.items()):
        style = f"with boxxyerror linecolor '{colour}'"
        if peer in legend:
            plots.append(f"keyentry {style} title '{legend[peer]}'")
        points = "".join(
            f"{sizes.index(rounds.size) + (place - 1) * BAR_WIDTH} {rounds.ratio(peer)}\n"
            for rounds in every
            if peer in rounds.peers
        )
        if points:
            half = BAR_WIDTH / 2
            plots.append(f"'-' using 1:2:($1 - {half}):($1 + {half}):(1):2 {style} notitle")
            label = "1:($2 > 1 ? $2 : 1):(sprintf('%.1f', $2)) with labels offset 0,0.5 font ',8'"
            plots.append(f"'-' using {label} notitle")
            data += 2 * (points + "e\n")
    return f"plot {', '.join(plots)}\n{data}"


def svg(every: list[Rounds]) -> str:
    shown = [rounds for rounds in every if (rounds.test, rounds.memory) in PANELS]
    sizes = sorted({rounds.size for rounds in shown})
    distances = sorted({rounds.distance for rounds in shown})
    pairs = [(rounds, peer) for rounds in shown for peer in rounds.peers if peer in COLOURS]
    ratios = [rounds.ratio(peer) for rounds, peer in pairs]
    legend = {peer: rounds.label(peer) for rounds, peer in pairs}
    height = 70 + 250 * len(distances)
    script = FRAME.format(
        height=height,
        bottom=30 / height,
        top=1 - 75 / height,
        gap=65 / height,
        rows=len(distances),
        last_size=len(sizes) - 1,
        sizes=", ".join(f"'{size_text(size)}' {place}" for place, size in enumerate(sizes)),
        low=min(*ratios, 1) / 1.15,
        high=max(*ratios, 2) * 1.2,
    )
    for distance in distances:
        for kind, title in PANELS.items():
            own = [r for r in shown if (r.test, r.memory, r.distance) == (*kind, distance)]
            script += f"set title '{title}, {distance} cores{'' if own else ': not measured'}'\n"
            script += panel(own, sizes, legend) + "unset label 1\n"
            legend = {}
    script += "unset multiplot\n"
    return subprocess.check_output(["gnuplot"], input=script, text=True)
