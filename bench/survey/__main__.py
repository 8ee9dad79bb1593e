"""Times every public operation on odd inputs, and ranks how far each is from the machine's limit.

The first table has the gaps: an operation's time over that of a bare equivalent. The second has
the growth of time and memory from one scale to ten times that.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

BUILD = Path(__file__).resolve().parents[2] / "build/release"
SECTIONS = ["verbs", "channel", "messenger", "asio", "huge", "peers", "ranks", "control", "run"]
# Below this, a change in memory is the allocator's noise.
LEAST_KIB = 64


@dataclass(frozen=True)
class Finding:
    interface: str
    operation: str
    input: str
    us: float
    limit: str
    limit_us: float
    scale: int
    kib: float

    @property
    def names(self) -> list[str]:
        amount = f"{self.scale} {self.input}" if self.scale else self.input
        return [self.interface, self.operation, amount]


def findings_of(section: str) -> Iterator[Finding]:
    """`run` is the control path once more, through the preload and with rdma_cm."""
    command = [f"{BUILD}/bench/survey", "run", "control" if section == "run" else section]
    environment = dict(os.environ)
    if section == "run":
        command = [f"{BUILD}/bin/verbena", "run", "--", *command]
        environment["VERBENA_SURVEY_RDMA_CM"] = "1"
    output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
    for line in output.splitlines():
        finding = Finding(**json.loads(line))
        yield replace(finding, interface="verbena run") if section == "run" else finding


def medians(findings: Iterable[Finding]) -> list[Finding]:
    rounds: dict[tuple[str, ...], list[Finding]] = defaultdict(list)
    for finding in findings:
        rounds[tuple(finding.names)].append(finding)
    figures = ["us", "limit_us", "kib"]
    return [
        replace(same[0], **{name: median(getattr(f, name) for f in same) for name in figures})
        for same in rounds.values()
    ]


def time_text(us: float) -> str:
    if us < 999:
        return f"{us:.3g} µs"
    return f"{us / 1000:.3g} ms" if us < 999e3 else f"{us / 1e6:.3g} s"


def gaps(findings: list[Finding]) -> Iterator[tuple[float, list[str]]]:
    for f in findings:
        if f.limit_us > 0:
            gap = f.us / f.limit_us
            yield gap, [*f.names, time_text(f.us), f.limit, time_text(f.limit_us), f"{gap:.1f}x"]


def growths(findings: list[Finding]) -> Iterator[tuple[float, list[str]]]:
    by_scale = {(f.interface, f.operation, f.input, f.scale): f for f in findings if f.scale}
    for (*names, scale), small in by_scale.items():
        if large := by_scale.get((*names, 10 * scale)):
            time = large.us / small.us
            memory = large.kib / small.kib if min(small.kib, large.kib) >= LEAST_KIB else 0
            cells = [time_text(large.us), f"{time:.1f}x"]
            cells += [f"{large.kib / 1024:.1f} MiB", f"{memory:.1f}x"] if memory else ["", ""]
            yield max(time, memory), [*large.names, *cells]


def print_worst(heads: list[str], rows: Iterable[tuple[float, list[str]]], count: int) -> None:
    worst = [cells for _, cells in sorted(rows, reverse=True)[:count]]
    heads = ["interface", "operation", "input", *heads]
    for cells in [heads, ["---"] * len(heads), *worst] if worst else []:
        print(f"| {' | '.join(cells)} |")
    print()


def main() -> None:
    parser = argparse.ArgumentParser("scripts/survey", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--worst", type=int, metavar="N", help="show only so many rows of a table")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()!r}. They are {', '.join(SECTIONS)}")

    findings = medians(f for name in arguments.sections or SECTIONS for f in findings_of(name))
    print_worst(["time", "limit", "its time", "gap"], gaps(findings), arguments.worst)
    print_worst(["time", "growth", "memory", "growth"], growths(findings), arguments.worst)


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"survey: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
