"""Writes saved rows into the pages of docs/, between their marks, and draws the chart."""

import re
from collections.abc import Sequence
from pathlib import Path

from chart import chart
from results import Row
from sweep.summary import summary
from tables import machine_table, rows_table


def write_docs(rows: Sequence[Row], docs: Path) -> None:
    """The table of a group that has no rows here stays as it is."""
    groups = {row.group: [each for each in rows if each.group == row.group] for row in rows}
    tables = {group: rows_table(members) for group, members in groups.items()}
    if "sweep" in groups:
        tables["sweep"] = summary(groups["sweep"])
    if "main" in groups:
        tables["machine"] = machine_table(groups["main"])
        (docs / "performance.svg").write_text(chart(groups["main"]))

    def refill(found: re.Match[str]) -> str:
        name = found[1]
        return f"<!-- {name} -->\n{tables[name]}\n<!-- end -->" if name in tables else found[0]

    marked = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)
    for page in (docs / "performance.md", docs / "streaming.md"):
        page.write_text(marked.sub(refill, page.read_text()))
