"""What is compared: rows, the contenders in each, and the settings that each may choose from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/release"

Distance = Literal["near", "far"]
NEAR_NS = 150

# Keys that begin with two dashes are options; the rest are environment variables.
Settings = dict[str, str]
# Alternatives, of which trials pick one. The first is where the search starts.
Knob = list[Settings]


@dataclass(frozen=True)
class Contender:
    """A command that takes the arguments of `verbena bench` and prints its JSON."""

    name: str
    command: list[str]
    fixed: Settings = field(default_factory=dict)
    knobs: list[Knob] = field(default_factory=list)
    # Its name for the row's test, if that differs.
    test: str = ""
    # Whether it takes --cache-line. If not, that time is taken just before and after it runs.
    times_cache_line: bool = True
    # Whether its best settings are kept from run to run, as suits code that is not changing.
    remember_tuning: bool = True
    # Whether it runs alike in rows that differ only in their memory, and so is tuned once for them.
    ignores_memory: bool = False


@dataclass(frozen=True)
class Row:
    test: str
    size: int
    memory: str
    ours: Contender
    peers: list[Contender]
    # Tells apart rows that are otherwise alike, such as "8 ranks".
    note: str = ""

    @property
    def title(self) -> str:
        return ", ".join(filter(None, [self.test, size_text(self.size), self.memory, self.note]))


UNITS = {"M": 1 << 20, "K": 1 << 10}


def size_text(size: int) -> str:
    for letter, unit in UNITS.items():
        if size >= unit and size % unit == 0:
            return f"{size // unit} {letter}iB"
    return f"{size} B"


def byte_size(text: str) -> int:
    number = text.upper().removesuffix("B").removesuffix("I")
    return int(number[:-1]) * UNITS[number[-1]] if number[-1:] in UNITS else int(number)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)
