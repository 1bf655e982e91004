"""The sweep's rows as tables: each case, the means, and the worst."""

from collections.abc import Sequence
from statistics import geometric_mean

from results import Row
from tables import number, table

MEAN_TARGET, LEAST_RATIO = 1.5, 0.8


def cases_table(rows: Sequence[Row], padded: bool) -> str:
    def cells(row: Row) -> list[str]:
        peers = "; ".join(f"{name} {number(peer.value)}" for name, peer in row.peers.items())
        ours = f"{number(row.ours.value)} {row.unit}" if row.ours else ""
        ratio = f"{row.ratio:.2f}x" if row.ratio else ""
        return [f"`{row.key.removeprefix('sweep/')}`", ratio, ours, peers, row.note or row.name]

    header = ["case", "ratio", "libtgraph", "peers", "operands"]
    return table(header, [cells(row) for row in rows], padded)


def means_table(rows: Sequence[Row], padded: bool) -> str:
    def mean(members: Sequence[Row], size: str) -> str:
        ratios = [row.ratio for row in members if row.ratio and row.key.endswith(size)]
        return f"{geometric_mean(ratios):.2f}x" if ratios else ""

    def cells(name: str, members: Sequence[Row]) -> list[str]:
        means = [mean(members, size) for size in ("/tiny", "/large", "")]
        return [name, str(len(members)), *means, str(sum(not row.met for row in members))]

    families: dict[str, list[Row]] = {}
    for row in rows:
        families.setdefault(row.key.split("/")[1], []).append(row)
    lines = [cells(name, members) for name, members in [*families.items(), ("**all**", rows)]]
    header = ["family", "cases", "tiny", "large", "both", f"below {LEAST_RATIO}x"]
    return table(header, lines, padded)


def summary(rows: Sequence[Row], padded: bool = False) -> str:
    worst = sorted(rows, key=lambda row: row.ratio or 0)[:10]
    return f"{means_table(rows, padded)}\n\nThe worst:\n\n{cases_table(worst, padded)}"
