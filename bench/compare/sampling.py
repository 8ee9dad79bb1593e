"""Takes one short measurement, and notes how far apart the cores were meanwhile."""

import json
import os
import subprocess
from dataclasses import dataclass

from model import NEAR_NS, Contender, Distance, Row, Settings
from rows import RING

ATTEMPTS = 4


class Failure(Exception):
    pass


@dataclass(frozen=True)
class Sample:
    mean_us: float
    cache_line_ns: list[float]
    device: str

    @property
    def distance(self) -> Distance | None:
        """None if the cores moved in mid-run."""
        if max(self.cache_line_ns) <= NEAR_NS:
            return "near"
        return "far" if min(self.cache_line_ns) > NEAR_NS else None


def run(contender: Contender, test: str, settings: Settings) -> Sample:
    settings = contender.fixed | settings
    options = [word for pair in settings.items() if pair[0].startswith("--") for word in pair]
    variables = {name: value for name, value in settings.items() if not name.startswith("--")}
    command = [*contender.command, test, "--json", *options]
    cache_line_ns = [] if contender.times_cache_line else probe().cache_line_ns
    try:
        output = subprocess.run(
            command + ["--cache-line"] * contender.times_cache_line,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=10 + 2 * float(settings["--seconds"]),
            check=True,
        ).stdout
    except subprocess.SubprocessError as error:
        raise Failure(f"{error} {variables}\n{getattr(error, 'stderr', '') or ''}") from error
    # UCX writes its warnings to standard output, around the JSON.
    (result,), _ = json.JSONDecoder().raw_decode(output, output.index("[\n"))
    cache_line_ns += result.get("cache_line_ns") or probe().cache_line_ns
    return Sample(result["mean_us"], cache_line_ns, result["device"])


def probe() -> Sample:
    return run(RING, "send-lat", {"--seconds": "0.001"})


def others_cpu_seconds() -> float:
    """The processor time that has gone to anything but this script and its children."""
    with open("/proc/stat") as stat:
        user, nice, system, _, _, _, _, stolen = map(int, stat.readline().split()[1:9])
    return (user + nice + system + stolen) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


class Sampler:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        # Where the cores were last seen.
        self.distance: Distance = probe().distance or "far"

    def sample(
        self, row: Row, contender: Contender, settings: Settings, distance: Distance
    ) -> Sample | None:
        """None if the cores would not stay at that distance."""
        common = {"--size": str(row.size), "--memory": row.memory, "--seconds": str(self.seconds)}
        if row.size == 0:
            del common["--size"]
        for _ in range(ATTEMPTS):
            sample = run(contender, contender.test or row.test, common | settings)
            self.distance = sample.distance or self.distance
            if sample.distance == distance:
                return sample
        return None
