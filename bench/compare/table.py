"""Turns rounds into lines of a table."""

from statistics import median

from model import size_text
from results import Rounds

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


def markdown_line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


class Table:
    def __init__(self, markdown: bool, verbose: bool) -> None:
        self.markdown = markdown
        self.verbose = verbose
        self.line(list(COLUMNS))
        if markdown:
            self.line(["---"] * len(COLUMNS))

    def line(self, cells: list[str]) -> None:
        if self.markdown:
            print(markdown_line(cells), flush=True)
        else:
            print("  ".join(map(str.ljust, cells, COLUMNS.values())).rstrip(), flush=True)

    def add(self, rounds: Rounds) -> None:
        cache_line_ns = median(ns for ours, *_ in rounds.samples for ns in ours.cache_line_ns)
        for peer in rounds.peers:
            low, middle, high = rounds.ratios(peer)
            self.line(
                [
                    ", ".join(filter(None, [rounds.test, rounds.note])),
                    size_text(rounds.size),
                    rounds.memory,
                    f"{rounds.distance} {cache_line_ns:.0f} ns",
                    str(len(rounds.samples)),
                    rounds.figure(rounds.contenders[0]),
                    rounds.label(peer),
                    rounds.figure(peer),
                    f"{middle:.2f}x",
                    f"{low:.2f}-{high:.2f}",
                ]
            )
        for name, settings in zip(rounds.contenders, rounds.settings):
            if self.verbose and settings:
                chosen = " ".join(f"{option}={value}" for option, value in settings.items())
                print(f"    {name}: {chosen}", flush=True)
