"""A measured row, its verdict, and the JSON files that hold rows."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

# A row that is ahead of every peer is also met at this share of the machine's limit.
NEAR_LIMIT = 0.85


@dataclass
class Figure:
    value: float
    low: float
    high: float
    setting: str = ""


@dataclass
class Row:
    key: str
    name: str
    target: str
    unit: str
    ours: Figure | None = None
    peers: dict[str, Figure] = field(default_factory=dict)
    # Above 1 is good: our speed over the best peer's or, with no peer, over what the target asks.
    ratio: float | None = None
    target_ratio: float = 1
    met: bool = False
    note: str = ""
    limit: str = ""
    limit_options: str = ""
    limit_value: float | None = None  # billions a second
    share: float | None = None
    machine: str = ""
    versions: dict[str, str] = field(default_factory=dict)

    def lacks(self, options: str) -> None:
        """Targets are set against the best peer, so there is no verdict while one is missing."""
        self.ratio, self.met, self.note = None, False, f"needs {options}"

    @property
    def group(self) -> str:
        first = self.key.partition("/")[0]
        return first if first in ("formats", "shapes", "onnx", "stream", "sweep") else "main"


def load(path: Path) -> list[Row]:
    rows = []
    for fields in json.loads(path.read_text()):
        fields["ours"] = fields["ours"] and Figure(**fields["ours"])
        fields["peers"] = {name: Figure(**figure) for name, figure in fields["peers"].items()}
        rows.append(Row(**fields))
    return rows


def as_json(rows: Iterable[Row]) -> str:
    return json.dumps([asdict(row) for row in rows], indent=1)


def merged(rows: Iterable[Row]) -> dict[str, Row]:
    """The last row with each key, except that one with no figures never replaces one that has."""
    by_key: dict[str, Row] = {}
    for row in rows:
        if row.ours or row.key not in by_key:
            by_key[row.key] = row
    return by_key


def save_into(path: Path, rows: Iterable[Row]) -> None:
    earlier = load(path) if path.exists() else []
    partial = path.with_name(path.name + ".partial")
    partial.write_text(as_json(merged([*earlier, *rows]).values()) + "\n")
    partial.replace(path)
