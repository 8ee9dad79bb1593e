"""Checks that each MISUSE line of a file fails to compile, and that nothing else does.

Usage: check.py SOURCE COMPILER [FLAG...]
"""

import os
import re
import subprocess
import sys
from pathlib import Path


def compile_only(source, command):
    return subprocess.run(
        [*command, "-fsyntax-only", "-fdiagnostics-color=never", str(source)],
        capture_output=True,
        text=True,
        env={**os.environ, "LC_ALL": "C"},
        check=False,
    )


def main(source, command):
    twins = compile_only(source, command)
    if twins.returncode != 0:
        sys.exit(f"the twins must compile:\n{twins.stderr}")

    lines = source.read_text().splitlines()
    marked = {n for n, line in enumerate(lines, 1) if line.lstrip().startswith("MISUSE(")}
    output = compile_only(source, [*command, "-DWITH_MISUSES"]).stderr
    failed = {int(n) for n in re.findall(rf"{re.escape(source.name)}:(\d+):\d+: error", output)}
    for n in sorted(marked ^ failed):
        verdict = "compiles, and must not" if n in marked else "fails, and is no misuse"
        print(f"{source}:{n}: {verdict}: {lines[n - 1].strip()}")
    if not marked or marked != failed:
        sys.exit(1)
    print(f"all {len(marked)} misuses are refused")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
