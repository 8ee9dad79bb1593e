"""Runs clang-tidy on the sources of each folder as one translation unit.

Most of clang-tidy's time goes on system and GoogleTest headers, so reading them once a folder is
several times faster than once a file. Files whose private names clash move to a further unit.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

CONFIG = Path(__file__).resolve().parents[2] / ".clang-tidy"
# clang-tidy insists on a check. This one needs only the preprocessor.
PARSE_ONLY = "--checks=-*,bugprone-macro-parentheses"


@dataclass(frozen=True)
class Unit:
    files: list[Path]
    flags: list[str]


def clang_flags(command: str) -> list[str]:
    """The flags of a compile command, without its files and GCC's precompiled header."""
    command = re.sub(r' -Winvalid-pch| -include ("[^"]*|\S*)cmake_pch\.h(xx)?"?', "", command)
    words = shlex.split(command)
    return words[1 : words.index("-o")]


def sources(compiled: Path) -> list[Path]:
    """The file itself, or those that it includes if CMake made it for a unity build."""
    if compiled.parent.name != "Unity":
        return [compiled.resolve()]
    return [Path(name).resolve() for name in re.findall(r'#include "(.*)"', compiled.read_text())]


def plan(build: Path, wanted: set[Path]) -> list[Unit]:
    """One unit for each folder and set of flags, the longest first."""
    groups: dict[tuple[Path, tuple[str, ...]], list[Path]] = defaultdict(list)
    unplanned = set(wanted)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        for file in unplanned.intersection(sources(Path(entry["file"]))):
            unplanned.remove(file)
            groups[file.parent, tuple(clang_flags(entry["command"]))].append(file)
    for file in sorted(unplanned):
        if file.suffix in (".c", ".cpp"):
            print(f"clang-tidy: skipping {os.path.relpath(file)}, which no target compiles")
    units = [Unit(sorted(files), list(flags)) for (_, flags), files in groups.items()]
    return sorted(units, key=lambda unit: -sum(file.stat().st_size for file in unit.files))


def clang_tidy(unit: Unit, *options: str) -> subprocess.CompletedProcess[str]:
    with tempfile.NamedTemporaryFile("w", suffix=unit.files[0].suffix) as joined:
        joined.writelines(
            f'#include "{file}"  // NOLINT(bugprone-suspicious-include)\n' for file in unit.files
        )
        joined.flush()
        source = joined.name if len(unit.files) > 1 else unit.files[0]
        return subprocess.run(
            ["clang-tidy-22", "--quiet", f"--config-file={CONFIG}", *options, source, "--"]
            + [*unit.flags, "-ferror-limit=0"],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )


def split_clashes(unit: Unit) -> list[Unit]:
    """Divides a unit until each part compiles, or is a lone file with errors of its own."""
    if len(unit.files) == 1:
        return [unit]
    output = clang_tidy(unit, PARSE_ONLY).stdout
    errors = re.findall(r"^(.+?):\d+:\d+: error: .*\[clang-diagnostic-", output, re.MULTILINE)
    if not errors:
        return [unit]
    moved = [file for file in unit.files[1:] if str(file) in errors]
    moved = moved or unit.files[len(unit.files) // 2 :]
    kept = [file for file in unit.files if file not in moved]
    return split_clashes(Unit(kept, unit.flags)) + split_clashes(Unit(moved, unit.flags))


def is_clean(unit: Unit) -> bool:
    start = time.monotonic()
    results = [clang_tidy(part) for part in split_clashes(unit)]
    findings = [result.stdout for result in results if result.returncode != 0]
    print(
        f"{''.join(findings)}clang-tidy: {os.path.relpath(unit.files[0].parent)}: "
        f"{len(unit.files)} files as {len(results)}, {time.monotonic() - start:.0f} s",
        flush=True,
    )
    return not findings


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder with compile_commands.json")
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()
    units = plan(arguments.build, {file.resolve() for file in arguments.files})
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(is_clean, units))) else 1


if __name__ == "__main__":
    sys.exit(main())
