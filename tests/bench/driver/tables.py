"""Rows as Markdown tables, for the terminal and for the docs."""

from collections import defaultdict
from collections.abc import Sequence
from math import floor, log10
from statistics import median

from results import Row

LIMIT_UNITS = {"f32": "GFLOP/s", "bf16": "GFLOP/s", "int8": "GOP/s", "bandwidth": "GB/s"}


def number(value: float) -> str:
    """Three digits, or all those before the point."""
    return f"{value:.{max(0, 2 - floor(log10(value)))}f}"


def verdict(row: Row) -> str:
    if row.ratio is None:
        return "not measured"
    if not row.met:
        return "**no, behind**" if row.peers and row.ratio < 1 else "**no**"
    return "yes" if row.ratio >= row.target_ratio else "yes, at the limit"


def table(header: Sequence[str], lines: Sequence[Sequence[str]], padded: bool) -> str:
    widths = [max(map(len, column)) if padded else 3 for column in zip(header, *lines, strict=True)]
    return "\n".join(
        "| " + " | ".join(map(str.ljust, cells, widths if padded else [0] * len(cells))) + " |"
        for cells in (header, ["-" * width for width in widths], *lines)
    )


def cells_of(row: Row) -> list[str]:
    peers = (f"{name} {number(peer.value)} ({peer.setting})" for name, peer in row.peers.items())
    return [
        f"`{row.key}`",
        row.name,
        f"{number(row.ours.value)} {row.unit}" if row.ours else "",
        "; ".join(peers),
        f"{row.ratio:.2f}x" if row.peers and row.ratio else "",
        row.target,
        f"{row.share:.0%} of {row.limit}" if row.share else "",
        verdict(row) + (f": {row.note}" if row.note else ""),
    ]


def rows_table(rows: Sequence[Row], padded: bool = False) -> str:
    header = ["row", "work", "libtgraph", "peers", "ratio", "target", "share", "met"]
    return table(header, [cells_of(row) for row in rows], padded)


def machine_table(rows: Sequence[Row], padded: bool = False) -> str:
    facts: dict[str, set[str]] = defaultdict(set)
    limits: dict[tuple[str, str], list[float]] = defaultdict(list)
    for row in rows:
        if row.ours:
            facts["machine"].add(row.machine)
        for name, version in row.versions.items():
            facts[name].add(version)
        if row.limit_value:
            limits[row.limit_options, row.limit].append(row.limit_value)
    lines = [[name, "; ".join(sorted(values))] for name, values in facts.items()]
    for (options, name), values in sorted(limits.items()):
        spread = f" ({min(values):.0f} to {max(values):.0f})" if len(values) > 1 else ""
        lines.append(
            [f"{name} limit {options}".strip(), f"{median(values):.0f} {LIMIT_UNITS[name]}{spread}"]
        )
    return table(["what", "in this run"], lines, padded)
