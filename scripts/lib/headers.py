"""Checks that each public header compiles alone, without warnings.

A few headers that most others include are precompiled. One stands in only for a header that
includes it anyway, so it supplies nothing that the header forgot.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from includes import includes_of, resolve

# The first of these that a header includes is used, so the largest come first.
COMMON = ["asio/detail/operation", "asio/detail/library", "channel/channel", "verbs/queue_pair"]
COMMON += ["error", "verbs/slice"]
FLAGS = ["-std=c++23", "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror"]
FLAGS += ["-Wno-missing-field-initializers", "-DASIO_HAS_CO_AWAIT=1", "-DASIO_HAS_STD_COROUTINE=1"]


def reached_from(header: Path, root: Path) -> set[Path]:
    reached, pending = set(), [header]
    while pending:
        file = pending.pop()
        found = {resolve(name, file, root) for _, name in includes_of(file)} - {None} - reached
        reached |= found
        pending += found
    return reached


def complaints_of(compiler: str, root: Path, headers: list[Path], scratch: Path) -> list[str]:
    def stub_of(header: Path) -> Path:
        return scratch / "-".join(header.relative_to(root / "include").parts)

    def compile_alone(header: Path, *options: str | Path) -> str:
        stub_of(header).write_text(f"#include <{header.relative_to(root / 'include')}>\n")
        command = [compiler, *FLAGS, f"-I{root}/include", *options, stub_of(header)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        failure = f"{result.stderr}{header.relative_to(root)} does not compile alone with {compiler}"
        return failure if result.returncode else ""

    def precompile(header: Path) -> str:
        return compile_alone(header, "-xc++-header", "-o", f"{stub_of(header)}.gch")

    def check(header: Path) -> str:
        reached = reached_from(header, root)
        base = next((["-include", stub_of(c)] for c in common if c in reached), [])
        return compile_alone(header, *base, "-fsyntax-only", "-xc++")

    common = [path for name in COMMON if (path := root / f"include/verbena/{name}.hpp") in headers]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        complaints = list(pool.map(precompile, common))
        complaints += pool.map(check, [header for header in headers if header not in common])
    return [complaint for complaint in complaints if complaint]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="the project's top folder")
    parser.add_argument("compilers", nargs="+")
    arguments = parser.parse_args()
    root = arguments.root.resolve()
    headers = sorted((root / "include").rglob("*.hpp"))
    complaints = []
    for compiler in arguments.compilers:
        with tempfile.TemporaryDirectory() as scratch:
            complaints += complaints_of(compiler, root, headers, Path(scratch))
    print(*complaints, f"headers: {len(complaints)} faults in {len(headers)} files", sep="\n")
    return 1 if complaints or not headers else 0


if __name__ == "__main__":
    sys.exit(main())
