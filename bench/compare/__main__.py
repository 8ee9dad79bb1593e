"""Times Verbena beside its peers in short interleaved rounds, and prints median ratios.

A ratio above 1 means that Verbena is faster. Rounds on near and on far cores stand apart.
A row's first run also searches for each peer's best settings, which are then remembered.
"""

import argparse
import sys
import time
from fnmatch import fnmatch

from model import BUILD, Distance, Row, byte_size
from rows import all_rows
from sampling import Failure, Sample, Sampler, others_cpu_seconds
from table import Rounds, Table
from tuning import CoresMoved, Tuner


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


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
    arguments = parser.parse_args()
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


def play(row: Row, count: int, sampler: Sampler, tuner: Tuner) -> dict[Distance, Rounds]:
    """A round counts only if every contender met the cores at the same distance."""
    contenders = [row.ours, *row.peers]
    played: dict[Distance, Rounds] = {}
    for attempt in range(5 * count + 20):
        if sum(len(rounds.samples) for rounds in played.values()) == count:
            break
        distance = sampler.distance
        try:
            settings = [tuner.best(row, contender, distance) for contender in contenders]
        except CoresMoved:
            continue
        samples: dict[int, Sample] = {}
        for turn in range(len(contenders)):
            place = (attempt + turn) % len(contenders)  # Each takes its turn to go first.
            sample = sampler.sample(row, contenders[place], settings[place], distance)
            if sample is None:
                break
            samples[place] = sample
        else:
            rounds = played.setdefault(distance, Rounds(settings))
            rounds.samples.append([samples[place] for place in sorted(samples)])
    if not played:
        raise Failure(f"{row.title}: the cores never stayed at one distance for a round")
    return played


def main() -> None:
    arguments, rows = parse_arguments()
    sampler = Sampler(arguments.round_ms / 1000)
    tuner = Tuner(sampler, BUILD / "bench/tuning.json", arguments.retune)
    table = Table(arguments.markdown, arguments.verbose)
    for row in rows:
        start, others = time.monotonic(), others_cpu_seconds()
        for distance, rounds in sorted(play(row, arguments.rounds, sampler, tuner).items()):
            table.add(row, distance, rounds)
        load = (others_cpu_seconds() - others) / (time.monotonic() - start)
        if load > 0.25:
            advice = "If this was its first run, repeat it with --retune."
            print(f"compare: other work took {load:.1f} cores in that row. {advice}", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(f"compare: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
