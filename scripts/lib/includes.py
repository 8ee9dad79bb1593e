"""Reads the #include lines of the project's files."""

import re
from pathlib import Path


def includes_of(file: Path) -> list[tuple[int, str]]:
    """The number of each such line, and the name in it with its opening bracket or quote."""
    lines = file.read_text(errors="replace").splitlines()
    matches = (re.match(r'\s*#\s*include\s*([<"][^>"]*)', line) for line in lines)
    return [(number, match[1]) for number, match in enumerate(matches, 1) if match]


def resolve(name: str, file: Path, root: Path) -> Path | None:
    """The project's file that `file` includes by that name, or None if it is another's."""
    folders = [root / "include", root / "src", root / "tools/verbena"]
    if name.startswith('"'):
        folders.insert(0, file.parent)
    paths = ((folder / name[1:]).resolve() for folder in folders)
    return next((path for path in paths if path.is_file()), None)
