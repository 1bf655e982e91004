"""Interleaves libtgraph, its peers and the machine's limit, and judges the medians."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from statistics import median

from bench import Bench
from processes import Timer, TurnTaker
from results import NEAR_LIMIT, Figure, Row

SCALES = {"ms": 1e3, "us": 1e6}


@dataclass(frozen=True)
class Peer:
    name: str
    setting: str
    start: Callable[[], Timer]
    version: str = ""  # unless its timer learns that


@dataclass(frozen=True)
class Limit:
    name: str  # a work of bench_limits
    need: float  # the operations or bytes that one unit of our work cannot do without
    options: Sequence[object] = ()  # for another tier or number of threads than the run's


def figure(seconds: list[float], unit: str, setting: str = "") -> Figure:
    values = [1 / each if unit == "tokens/s" else each * SCALES[unit] for each in seconds]
    return Figure(median(values), min(values), max(values), setting)


def speedup(row: Row, peer: str) -> float:
    assert row.ours
    ratio = row.ours.value / row.peers[peer].value
    return ratio if row.unit == "tokens/s" else 1 / ratio


def run_contest(
    bench: Bench,
    row: Row,
    start_ours: Callable[[], Timer],
    peers: Sequence[Peer],
    rounds: int,
    limit: Limit | None = None,
) -> None:
    """Fills in the row. The limit is read just before and just after each of our timings."""
    with ExitStack() as stack:

        def warmed(timer: Timer) -> Timer:
            stack.enter_context(closing(timer))
            if timer.needs_warm_up:
                timer.seconds()
            return timer

        ours = warmed(start_ours())
        others = [warmed(peer.start()) for peer in peers]
        limits = [bench.program("limits"), "--threads", bench.threads]
        gauge = limit and warmed(TurnTaker([*limits, *limit.options], limit.name))

        our_times, limit_times = [], []
        peer_times: list[list[float]] = [[] for _ in peers]
        for _ in range(bench.rounds or rounds):
            before = gauge.seconds() if gauge else 0
            our_times.append(ours.seconds())
            limit_times.append(min(before, gauge.seconds()) if gauge else 0)
            for times, other in zip(peer_times, others, strict=True):
                times.append(other.seconds())

    row.ours = figure(our_times, row.unit)
    for peer, other, times in zip(peers, others, peer_times, strict=True):
        row.peers[peer.name] = figure(times, row.unit, peer.setting)
        if version := peer.version or other.version:
            row.versions[peer.name] = version
    if limit:
        if limit.name != "bandwidth":
            # Only bandwidth really changes. A slow reading of arithmetic would flatter us.
            limit_times = [min(limit_times)] * len(limit_times)
        row.limit, row.limit_value = limit.name, 1 / median(limit_times)
        row.limit_options = " ".join(map(str, limit.options))
        pairs = zip(limit_times, our_times, strict=True)
        row.share = median(limit.need * 1e-9 * billion / took for billion, took in pairs)
    if peers:
        row.ratio = min(speedup(row, name) for name in row.peers)
        row.met = row.ratio >= row.target_ratio or is_at_limit(row)


def is_at_limit(row: Row) -> bool:
    return (row.ratio or 0) > 1 and (row.share or 0) >= NEAR_LIMIT
