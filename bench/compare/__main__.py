"""Times Verbena beside its peers in short interleaved rounds, and prints median ratios.

A ratio above 1 means that Verbena is faster. Rounds on near and on far cores stand apart.
A row's first run also searches for each peer's best settings, which are then remembered.

--publish instead plays every row in turn for a limited time, and writes the tables and the chart of
docs/performance.md. Its runs add up, for each placement of the cores, until Verbena is rebuilt.
"""

import argparse
import hashlib
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

import chart
from model import BUILD, ROOT, Row, byte_size, positive
from page import with_tables
from results import LEAST_ROUNDS, Results
from rows import MIB, all_rows
from sampling import Failure, Sample, Sampler, others_cpu_seconds
from table import Table
from tuning import CoresMoved, Tuner

PAGE = ROOT / "docs/performance.md"
CHART = ROOT / "docs/performance.svg"


def parse_arguments() -> tuple[argparse.Namespace, list[Row]]:
    parser = argparse.ArgumentParser("scripts/compare", description=__doc__)
    add = parser.add_argument
    add("--test", nargs="+", default=["*"], help="names or patterns, as send-bw or 'send-*'")
    add("--size", nargs="+", type=byte_size, help="any sizes, as 8 or 64K")
    add("--memory", choices=["owned", "caller"])
    add("--rounds", type=positive, default=11, help="for each row (%(default)s)")
    add("--round-ms", type=positive, default=30, help="for each contender (%(default)s)")
    add("--retune", action="store_true", help="search for the peers' best settings again")
    add("--verbose", "-v", action="store_true", help="show the settings that were chosen")
    add("--markdown", action="store_true")
    add("--json", type=Path, metavar="FILE", help="keep the rounds there, adding to those it has")
    add("--any-build", action="store_true", help="add even to the rounds of another build")
    add("--publish", action="store_true", help="write docs/performance.md's tables and chart")
    add("--seconds", type=float, default=200, help="for --publish to measure (%(default)s)")
    arguments = parser.parse_args()
    if arguments.publish and not arguments.json:
        arguments.json = BUILD / "bench/results.json"
    rows = [
        row
        for row in all_rows(arguments.size)
        if any(fnmatch(row.test, pattern) for pattern in arguments.test)
        and row.size in (arguments.size or [row.size])
        and arguments.memory in (None, row.memory)
    ]
    if not rows:
        tests = ", ".join(dict.fromkeys(row.test for row in all_rows(None)))
        parser.error(f"no row matches. The tests are {tests}")
    return arguments, rows


def open_results(path: Path | None, any_build: bool) -> Results:
    files = sorted([BUILD / "bin/verbena", *BUILD.glob("lib*/libverbena*.so")])
    build = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
    results = Results.load(path) if path and path.exists() else Results(build)
    if results.build != build and not any_build:
        kept = path.replace(f"{path}.old")
        say(f"Verbena has been rebuilt, so the earlier rounds are now in {kept}. See --any-build.")
        return Results(build)
    results.build = build
    return results


def say(words: str) -> None:
    print(f"compare: {words}", file=sys.stderr)


class Match:
    """Plays rounds, and adds them to the results."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.path: Path | None = arguments.json
        self.results = open_results(self.path, arguments.any_build)
        self.sampler = Sampler(arguments.round_ms / 1000)
        self.tuner = Tuner(self.sampler, BUILD / "bench/tuning.json", arguments.retune)
        self.saved_at = time.monotonic()

    def play_round(self, row: Row) -> bool:
        """A round counts only if every contender met the cores at the same distance."""
        contenders = [row.ours, *row.peers]
        distance = self.sampler.distance
        rounds = self.results.of(row, distance)
        try:
            if not rounds.settings:
                rounds.settings = [self.tuner.best(row, each, distance) for each in contenders]
        except CoresMoved:
            return False
        samples: dict[int, Sample] = {}
        for turn in range(len(contenders)):
            place = (len(rounds.samples) + turn) % len(contenders)  # Each takes its turn first.
            sample = self.sampler.sample(row, contenders[place], rounds.settings[place], distance)
            if sample is None:
                return False
            samples[place] = sample
        rounds.samples.append([samples[place] for place in sorted(samples)])
        if time.monotonic() > self.saved_at + 5:
            self.save()
        return True

    def save(self) -> None:
        if self.path:
            self.results.save(self.path)
        self.saved_at = time.monotonic()

    def play_row(self, row: Row, count: int) -> None:
        played = 0
        for _ in range(5 * count + 20):
            played += self.play_round(row)
            if played == count:
                return
        if played == 0:
            raise Failure(f"{row.title}: the cores never stayed at one distance for a round")

    def play_in_turn(self, rows: list[Row], count: int, seconds: float) -> None:
        """Until all have `count` rounds where the cores now are, those with no figure yet first."""
        lost: Counter[str] = Counter()

        def played(row: Row) -> int:
            return len(self.results.of(row, self.sampler.distance).samples)

        def urgency(row: Row) -> tuple[bool, float]:
            # A row whose rounds are too long for the cores to stay put must not stop the rest.
            return bool(self.results.publishable([row])), played(row) + lost[row.title] / 4

        end = time.monotonic() + seconds
        while time.monotonic() < end and (wanting := [r for r in rows if played(r) < count]):
            row = min(wanting, key=urgency)
            lost[row.title] += not self.play_round(row)


@contextmanager
def watching_for_other_work() -> Iterator[None]:
    start, others = time.monotonic(), others_cpu_seconds()
    yield
    seconds = time.monotonic() - start
    if (load := (others_cpu_seconds() - others) / max(seconds, 0.1)) > 0.25:
        say(f"other work took {load:.1f} cores meanwhile. If that was a first run, use --retune.")


def print_rows(match: Match, rows: list[Row], arguments: argparse.Namespace) -> None:
    table = Table(arguments.markdown, arguments.verbose)
    for row in rows:
        with watching_for_other_work():
            match.play_row(row, arguments.rounds)
            for distance in ("far", "near"):
                if (rounds := match.results.of(row, distance)).samples:
                    table.add(rounds)


def publish(match: Match, chosen: list[Row], arguments: argparse.Namespace) -> None:
    published = [row for row in all_rows(None) if row.size <= MIB]
    with watching_for_other_work():
        rows = [row for row in chosen if row in published]
        match.play_in_turn(rows, arguments.rounds, arguments.seconds)
    every = match.results.publishable(published)
    counts = Counter(rounds.distance for rounds in every)
    far, near = counts["far"], counts["near"]
    say(f"of {len(published)} rows, {far} have {LEAST_ROUNDS} far rounds, and {near} near ones.")
    if missing := [row.title for row in published if not match.results.publishable([row])]:
        raise Failure(f"{len(missing)} rows have too few, such as {missing[0]}. Run it again.")
    PAGE.write_text(with_tables(PAGE.read_text(), every))
    CHART.write_text(chart.svg(every))
    say(f"wrote {PAGE} and {CHART}")


def main() -> None:
    arguments, rows = parse_arguments()
    match = Match(arguments)
    try:
        (publish if arguments.publish else print_rows)(match, rows, arguments)
    finally:
        match.save()


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(f"compare: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
