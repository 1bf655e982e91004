"""Checks one case's results, then times its contenders in turns."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

import torch

from results import Figure

OURS = "libtgraph"

TURN_SECONDS = 0.002
# Idle threads spin for about half of this, so that they are asleep by the next one's turn.
PAUSE_SECONDS = 0.001

# Of an element's size plus the root mean square of them all.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}


class WrongResult(Exception):
    pass


@dataclass(frozen=True)
class Contender:
    results: Sequence[Any]  # the tensors that its first call gave
    repeat: Callable[[int], object]


@dataclass(frozen=True)
class Entries:
    """Those whose results agree."""

    description: str
    contenders: Mapping[str, Contender]
    starts_threads: bool = False  # or processes, which would inherit a timing's one core


@dataclass(frozen=True)
class Setting:
    random: Random
    large: bool
    threads: int
    build: Path
    cache: Path


@dataclass(frozen=True)
class Case:
    key: str
    enter: Callable[[Setting], AbstractContextManager[Entries]]


def listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def repeated(call: Callable[..., object], *arguments: object) -> Callable[[int], None]:
    def repeat(calls: int) -> None:
        for _ in range(calls):
            call(*arguments)

    return repeat


def compare(results: Sequence[Any], expected: Sequence[Any], tolerance: float = 0) -> None:
    if len(results) != len(expected):
        raise WrongResult(f"{len(results)} results, against the peer's {len(expected)}")
    for index, (got, want) in enumerate(zip(results, expected, strict=True)):
        if got.shape != want.shape or got.dtype != want.dtype:
            facts = [f"{each.dtype}{list(each.shape)}" for each in (got, want)]
            raise WrongResult(f"result {index} is {facts[0]}, against the peer's {facts[1]}")
        if torch.equal(got, want):
            continue
        allowed = tolerance or TOLERANCES.get(want.dtype, 0)
        wide = torch.float32 if want.dtype.is_floating_point else torch.float64
        got, want = (each.to(torch.promote_types(each.dtype, wide)) for each in (got, want))
        typical = want.nan_to_num(0, 0, 0).square().mean().sqrt().item()
        wrong = ~torch.isclose(got, want, allowed, allowed * typical, equal_nan=True)
        if wrong.any():
            at = tuple(wrong.nonzero()[0].tolist())
            raise WrongResult(f"result {index} at {at} is {got[at]}, against the peer's {want[at]}")


@contextmanager
def own_core() -> Iterator[None]:
    """A turn is too short for the system to move apart two threads that it woke on one core."""
    cores = os.sched_getaffinity(0)
    first, main = {min(cores)}, threading.get_native_id()
    threads = [int(task.name) for task in Path("/proc/self/task").iterdir()]

    def place(main_cores: set[int], other_cores: set[int]) -> None:
        for thread in threads:
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread, main_cores if thread == main else other_cores)

    place(first, cores - first or cores)
    try:
        yield
    finally:
        place(cores, cores)


def seconds_of(contender: Contender, calls: int) -> float:
    started = time.perf_counter()
    contender.repeat(calls)
    return (time.perf_counter() - started) / calls


def take_turns(contenders: Mapping[str, Contender], rounds: int) -> dict[str, Figure]:
    """In microseconds. An untimed call wakes the threads and warms the caches for a turn."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for turn in range(rounds):
        fastest = min(min(each, default=0) for each in times.values())
        for name, contender in contenders.items():
            last = min(times[name], default=0)
            if turn > 2 and name != OURS and last > max(2 * fastest, 10 * TURN_SECONDS):
                continue
            time.sleep(PAUSE_SECONDS)
            took = seconds_of(contender, 1)
            if took < 5 * TURN_SECONDS:
                took = seconds_of(contender, ceil(TURN_SECONDS / (last or took)))
            times[name].append(took)
    micro = {name: [each * 1e6 for each in seconds] for name, seconds in times.items()}
    return {name: Figure(median(each), min(each), max(each)) for name, each in micro.items()}
