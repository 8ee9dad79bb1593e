"""The rounds that have been played, and their medians. Kept as JSON, so that runs can add up."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median, quantiles

from model import Distance, Row, Settings
from sampling import Failure, Sample

FORMAT = 1
# A placement with fewer rounds than this is not published.
LEAST_ROUNDS = 5


@dataclass
class Rounds:
    """Those of one row at one distance. Verbena comes first among the contenders."""

    test: str
    size: int
    memory: str
    note: str
    distance: Distance
    contenders: list[str]
    settings: list[Settings] = field(default_factory=list)
    # For each round, a sample of each contender.
    samples: list[list[Sample]] = field(default_factory=list)

    @staticmethod
    def of(row: Row, distance: Distance) -> "Rounds":
        names = [contender.name for contender in (row.ours, *row.peers)]
        return Rounds(row.test, row.size, row.memory, row.note, distance, names)

    @property
    def key(self) -> tuple[object, ...]:
        return (self.test, self.size, self.memory, self.note, self.distance, *self.contenders)

    @property
    def peers(self) -> list[str]:
        return self.contenders[1:]

    def samples_of(self, name: str) -> list[Sample]:
        return [each[self.contenders.index(name)] for each in self.samples]

    def label(self, name: str) -> str:
        """With its version, where it tells that."""
        device = self.samples_of(name)[0].device
        return device if device.startswith(name) else name

    def figure(self, name: str) -> str:
        return figure_text(self.test, self.size, median(s.mean_us for s in self.samples_of(name)))

    def ratios(self, peer: str) -> list[float]:
        """The quartiles of Verbena's speed over the peer's."""
        pairs = zip(self.samples, self.samples_of(peer))
        ratios = [theirs.mean_us / ours.mean_us for (ours, *_), theirs in pairs]
        return quantiles(ratios, method="inclusive") if ratios[1:] else ratios * 3

    def ratio(self, peer: str) -> float:
        return self.ratios(peer)[1]


def figure_text(test: str, size: int, us: float) -> str:
    if test.endswith("-bw"):
        rate, unit = (1 / us, "M/s") if size < 1024 else (size / us / 1e3, "GB/s")
        return f"{rate:.1f} {unit}" if rate >= 1 else f"{rate:.2g} {unit}"
    if us >= 10_000:
        return f"{us / 1000:.0f} ms"
    return f"{us:.3f} µs" if us < 10 else f"{us:.1f} µs"


@dataclass
class Results:
    # Tells apart the builds of Verbena, whose rounds must not mix unasked.
    build: str
    rounds: dict[tuple[object, ...], Rounds] = field(default_factory=dict)

    @staticmethod
    def load(path: Path) -> "Results":
        try:
            saved = json.loads(path.read_text())
            if saved["format"] != FORMAT:
                raise ValueError(f"its format is {saved['format']}, not {FORMAT}")
            every = [Rounds(**fields) for fields in saved["rounds"]]
            for rounds in every:
                rounds.samples = [[Sample(**s) for s in each] for each in rounds.samples]
            return Results(saved["build"], {rounds.key: rounds for rounds in every})
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise Failure(f"{path} holds no results of scripts/compare: {error}") from error

    def save(self, path: Path) -> None:
        """Whole or not at all, as a run may be stopped at any time."""
        played = [asdict(rounds) for rounds in self.rounds.values() if rounds.samples]
        partial = path.with_name(path.name + ".part")
        partial.write_text(json.dumps({"format": FORMAT, "build": self.build, "rounds": played}))
        partial.replace(path)

    def of(self, row: Row, distance: Distance) -> Rounds:
        empty = Rounds.of(row, distance)
        return self.rounds.setdefault(empty.key, empty)

    def publishable(self, rows: list[Row]) -> list[Rounds]:
        every = [self.of(row, distance) for row in rows for distance in ("far", "near")]
        return [rounds for rounds in every if len(rounds.samples) >= LEAST_ROUNDS]
