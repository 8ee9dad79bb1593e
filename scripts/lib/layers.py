"""Checks that includes follow the layers of ARCHITECTURE.md."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from includes import includes_of, resolve

# Each may use itself and those before it. "base" is error.hpp and its neighbours.
LIBRARY = ["base", "verbs", "net", "channel", "group", "asio"]
UMBRELLAS = {"include/verbena/verbena.hpp": "group", "include/verbena/asio.hpp": "asio"}

# What the parts beside the library may use, besides themselves and `os`.
BESIDE = {"os": [], "abi": [], "shm": ["abi"], "preload": ["abi"], "tools": []}

# The only crossings: who, by the start of its path, may include what.
SEAMS = [
    ("src/verbs/", "src/abi/"),
    ("src/verbs/device_list.cpp", "src/shm/device.hpp"),
    ("src/preload/", "src/shm/device.hpp"),
    ("src/preload/", "src/shm/system/refusal.hpp"),
    ("tools/", "include/"),
    ("tools/verbena/run.cpp", "src/preload/environment.hpp"),
]

# A user of the core headers needs the C++ and C libraries, and libibverbs.
CORE_MAY_INCLUDE = re.compile(r"<(\w+|infiniband/verbs\.h|endian\.h|sched\.h|sys/\w+\.h)")


def layer_of(path: str) -> str:
    if path in UMBRELLAS:
        return UMBRELLAS[path]
    parts = path.removeprefix("include/verbena/").removeprefix("src/").split("/")
    return parts[0] if len(parts) > 1 else "base"


def objection(user: str, used: str) -> str | None:
    """Why the first file may not include the second."""
    upper, lower = layer_of(user), layer_of(used)
    if user.startswith("include/") and not used.startswith("include/"):
        return "a public header may not include a private one"
    if any(user.startswith(who) and used.startswith(what) for who, what in SEAMS):
        return None
    allowed = LIBRARY[: LIBRARY.index(upper)] if upper in LIBRARY else BESIDE[upper]
    return None if lower in [upper, "os", *allowed] else f"{upper} may not use {lower}"


def faults_in(file: Path, root: Path) -> Iterator[str]:
    user = str(file.relative_to(root))
    if layer_of(user) not in [*LIBRARY, *BESIDE]:
        yield f"{user}:1: its folder is in no layer"
        return
    is_core = user.startswith("include/") and layer_of(user) != "asio"
    for line, name in includes_of(file):
        why = None
        if used := resolve(name, file, root):
            why = objection(user, str(used.relative_to(root)))
        elif is_core and not CORE_MAY_INCLUDE.fullmatch(name):
            why = "a core public header may not include another library's"
        if why:
            yield f"{user}:{line}: {name[1:]}: {why}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="the project's top folder")
    root = parser.parse_args().root.resolve()
    files = sorted(f for top in ("include", "src", "tools") for f in (root / top).rglob("*.[ch]pp"))
    faults = [fault for file in files for fault in faults_in(file, root)]
    print(*faults, f"layers: {len(faults)} faults in {len(files)} files", sep="\n")
    return 1 if faults or not files else 0


if __name__ == "__main__":
    sys.exit(main())
