"""What every row needs: the programs, the peers that were given, and the cache."""

import json
import os
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from processes import Timer, output_of
from results import Row


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Bench:
    root: Path
    build: Path
    cache: Path
    threads: int
    rounds: int | None
    paths: Mapping[str, Path]  # of the peers, by option

    def program(self, name: str) -> Path:
        return self.build / "tests/bench" / f"bench_{name}"

    @cached_property
    def processor(self) -> str:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
        if "model name" not in facts:
            return os.uname().machine
        return (
            f"{facts['model name']} (family {facts.get('cpu family')}, model {facts.get('model')})"
        )

    @cached_property
    def machine(self) -> str:
        limits = [self.program("limits"), "--threads", self.threads, "--repetitions", 0]
        return f"{self.processor}, as {output_of(limits).strip()}"

    def cached_file(self, name: str, write: Callable[[Path], object]) -> Path:
        """The file gets its name only when it is whole."""
        path = self.cache / name
        if not path.exists():
            progress(f"  writing {path}")
            self.cache.mkdir(parents=True, exist_ok=True)
            partial = path.with_name(f"partial-{os.getpid()}-{name}")
            try:
                write(partial)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
        return path

    def fastest(self, question: str, candidates: Mapping[str, Callable[[], Timer]]) -> str:
        """The name of the fastest candidate. The answer is kept in settings.json."""
        if len(candidates) == 1:
            return next(iter(candidates))
        path = self.cache / "settings.json"
        answers: dict[str, str] = json.loads(path.read_text()) if path.exists() else {}
        question = f"{self.processor}, {self.threads} threads: {question}: {'; '.join(candidates)}"
        if question not in answers:
            times = best_times(candidates)
            answers[question] = min(times, key=times.__getitem__)
            ranking = (f"{name} {min(times.values()) / took:.2f}" for name, took in times.items())
            progress(f"  the peer's speed by setting: {'; '.join(ranking)}")
            self.cache.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(answers, indent=1))
        return answers[question]


def best_times(candidates: Mapping[str, Callable[[], Timer]]) -> dict[str, float]:
    """They take turns: twice, and then until each has had most of a second."""
    with ExitStack() as stack:
        timers = {name: stack.enter_context(closing(start())) for name, start in candidates.items()}
        times = {name: timer.seconds() for name, timer in timers.items()}
        end = time.monotonic() + 0.7 * len(timers)
        while time.monotonic() < end:
            times = {name: min(times[name], timer.seconds()) for name, timer in timers.items()}
        return times


Measure = Callable[[Bench, Row], None]


@dataclass(frozen=True)
class Task:
    """A row, and what fills in its figures."""

    row: Row
    measure: Measure


def ratio_task(key: str, name: str, target: float, unit: str, measure: Measure) -> Task:
    """Its target is a ratio to the fastest peer."""
    return Task(Row(key, name, f"{target:g}x", unit, target_ratio=target), measure)
