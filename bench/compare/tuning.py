"""Finds each contender's best settings for a row by trial, for near and for far cores."""

import json
import math
import sys
from pathlib import Path

from model import Contender, Distance, Row, Settings
from sampling import Failure, Sampler

# An alternative must gain this much, so that noise does not lead away from the defaults.
MARGIN = 1.02
# Alternatives within this factor of the best get further trials.
CLOSE = 1.25


class CoresMoved(Exception):
    pass


class Tuner:
    def __init__(self, sampler: Sampler, store: Path, afresh: bool) -> None:
        self.sampler = sampler
        self.store = store
        self.afresh = afresh
        self.remembered: dict[str, Settings] = {}
        if store.exists():
            self.remembered = json.loads(store.read_text())
        self.found: dict[str, Settings] = {}
        # Every trial so far, so that a search that was cut short resumes.
        self.times: dict[str, list[float]] = {}

    def best(self, row: Row, contender: Contender, distance: Distance) -> Settings:
        """Raises CoresMoved if the trials could not be finished at that distance."""
        title = f"{contender.test}, {row.size}" if contender.ignores_memory else row.title
        key = json.dumps([title, contender.name, distance, contender.fixed, contender.knobs])
        if key in self.found:
            return self.found[key]
        if contender.remember_tuning and not self.afresh and key in self.remembered:
            return self.remembered[key]
        self.found[key] = self.search(row, contender, distance)
        if contender.remember_tuning:
            self.remembered[key] = self.found[key]
            self.store.write_text(json.dumps(self.remembered, indent=1))
        return self.found[key]

    def search(self, row: Row, contender: Contender, distance: Distance) -> Settings:
        """Turns one knob at a time, keeping what is best."""

        def time_of(choices: list[Settings], trials: int) -> float:
            times = self.times.setdefault(repr((row.title, contender.name, distance, choices)), [])
            while len(times) < trials:
                times.append(self.trial(row, contender, merged(choices), distance))
            return min(times)

        chosen = [knob[0] for knob in contender.knobs]
        for place, knob in enumerate(contender.knobs):
            candidates = [[*chosen[:place], choice, *chosen[place + 1 :]] for choice in knob]
            limit = CLOSE * min(time_of(candidate, 1) for candidate in candidates)
            close = [candidate for candidate in candidates if time_of(candidate, 1) <= limit]
            trials = 3 if contender.remember_tuning else 2
            winner = min(close, key=lambda candidate: time_of(candidate, trials))
            if time_of(winner, trials) * MARGIN < time_of(chosen, trials):
                chosen = winner
        return merged(chosen)

    def trial(
        self, row: Row, contender: Contender, settings: Settings, distance: Distance
    ) -> float:
        try:
            sample = self.sampler.sample(row, contender, settings, distance)
        except Failure as failure:
            if contender is row.ours:
                raise
            print(f"{contender.name} does not work with {settings}: {failure}", file=sys.stderr)
            return math.inf
        if sample is None:
            raise CoresMoved
        return sample.mean_us


def merged(choices: list[Settings]) -> Settings:
    return {name: value for choice in choices for name, value in choice.items()}
