"""Turns rounds into lines of a table."""

from dataclasses import dataclass, field
from statistics import median, quantiles

from model import Distance, Row, Settings, size_text
from sampling import Sample

COLUMNS = {
    "test": 11,
    "size": 7,
    "memory": 6,
    "cores": 11,
    "rounds": 6,
    "Verbena": 11,
    "peer": 16,
    "its figure": 11,
    "speed ratio": 11,
    "quartiles": 11,
}


@dataclass
class Rounds:
    """Those of one row at one distance. Each has Verbena's sample, then each peer's."""

    settings: list[Settings]
    samples: list[list[Sample]] = field(default_factory=list)


def figure(row: Row, samples: list[Sample]) -> str:
    us = median(sample.mean_us for sample in samples)
    if not row.test.endswith("-bw"):
        return f"{us:.3f} µs" if us < 10 else f"{us:.1f} µs"
    return f"{1 / us:.1f} M/s" if row.size < 1024 else f"{row.size / us / 1e3:.1f} GB/s"


class Table:
    def __init__(self, markdown: bool, verbose: bool) -> None:
        self.markdown = markdown
        self.verbose = verbose
        self.line(list(COLUMNS))
        if markdown:
            self.line(["---"] * len(COLUMNS))

    def line(self, cells: list[str]) -> None:
        if self.markdown:
            print(f"| {' | '.join(cells)} |", flush=True)
        else:
            print("  ".join(map(str.ljust, cells, COLUMNS.values())).rstrip(), flush=True)

    def add(self, row: Row, distance: Distance, rounds: Rounds) -> None:
        ours, *theirs = map(list, zip(*rounds.samples))
        cache_line_ns = median(ns for sample in ours for ns in sample.cache_line_ns)
        for peer, samples in zip(row.peers, theirs):
            ratios = [their.mean_us / our.mean_us for our, their in zip(ours, samples)]
            low, _, high = quantiles(ratios, method="inclusive") if ratios[1:] else ratios * 3
            device = samples[0].device
            self.line(
                [
                    ", ".join(filter(None, [row.test, row.note])),
                    size_text(row.size),
                    row.memory,
                    f"{distance} {cache_line_ns:.0f} ns",
                    str(len(ratios)),
                    figure(row, ours),
                    device if device.startswith(peer.name) else peer.name,
                    figure(row, samples),
                    f"{median(ratios):.2f}x",
                    f"{low:.2f}-{high:.2f}",
                ]
            )
        for contender, settings in zip([row.ours, *row.peers], rounds.settings):
            if self.verbose and settings:
                chosen = " ".join(f"{name}={value}" for name, value in settings.items())
                print(f"    {contender.name}: {chosen}", flush=True)
