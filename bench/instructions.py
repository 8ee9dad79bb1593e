"""Runs instructions and verbs_overhead from a folder under callgrind, and prints Markdown tables."""

import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path


def instructions_by_object(dump: Path) -> Counter[str]:
    """What each program or library ran itself, without what it called."""
    totals: Counter[str] = Counter()
    name = ""
    lines = iter(dump.read_text().splitlines())
    for line in lines:
        if line.startswith("ob="):
            name = Path(line[3:]).name
        elif line.startswith("calls="):
            next(lines)  # The cost of the callee, which has lines of its own.
        elif line[:1].isdigit():
            totals[name] += sum(map(int, line.split()[1:]))
    return totals


def above_the_device(dump: Path) -> int:
    """The C library's share is mostly the device's copying, but is counted on both sides."""
    totals = instructions_by_object(dump)
    return sum(count for name, count in totals.items() if not name.startswith("libverbena-shm"))


def count(program: str, function: str) -> list[tuple[str, float, float]]:
    """For each case that the program prints, the two counts for one request."""
    with tempfile.TemporaryDirectory() as folder:
        options = [f"--toggle-collect={function}", f"--dump-after={function}"]
        options += ["--compress-strings=no", "--compress-pos=no"]
        options += [f"--callgrind-out-file={folder}/dump"]
        cases = subprocess.check_output(
            ["valgrind", "--quiet", "--tool=callgrind", *options, program], text=True
        )
        dumps = iter(sorted(Path(folder).glob("dump.*"), key=lambda dump: int(dump.suffix[1:])))
        rows = []
        for name, requests in (line.split("\t") for line in cases.splitlines()):
            first, second = (above_the_device(next(dumps)) / int(requests) for _ in range(2))
            rows.append((name, first, second))
        return rows


def main() -> None:
    folder = sys.argv[1]
    print("| instructions for one request | plain verbs | `Channel` | more |")
    print("| --- | --- | --- | --- |")
    for name, plain, channel in count(f"{folder}/instructions", "counted_bursts"):
        print(f"| {name} | {plain:.0f} | {channel:.0f} | {channel - plain:.0f} |")

    print("\n| instructions to post and poll | C | `verbs/` | ratio |")
    print("| --- | --- | --- | --- |")
    for name, in_c, ours in count(f"{folder}/verbs_overhead", "counted_loop"):
        print(f"| {name} | {in_c:.0f} | {ours:.0f} | {ours / in_c:.2f} |")


if __name__ == "__main__":
    main()
