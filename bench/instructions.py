"""Runs the program built from instructions.cpp under callgrind, and prints a Markdown table."""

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


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        options = ["--toggle-collect=counted_bursts", "--dump-after=counted_bursts"]
        options += ["--compress-strings=no", "--compress-pos=no"]
        options += [f"--callgrind-out-file={folder}/dump"]
        cases = subprocess.check_output(
            ["valgrind", "--quiet", "--tool=callgrind", *options, sys.argv[1]], text=True
        )
        dumps = iter(sorted(Path(folder).glob("dump.*"), key=lambda dump: int(dump.suffix[1:])))
        print("| instructions for one request | plain verbs | `Channel` | more |")
        print("| --- | --- | --- | --- |")
        for name, requests in (line.split("\t") for line in cases.splitlines()):
            plain, channel = (above_the_device(next(dumps)) / int(requests) for _ in range(2))
            print(f"| {name} | {plain:.0f} | {channel:.0f} | {channel - plain:.0f} |")


if __name__ == "__main__":
    main()
