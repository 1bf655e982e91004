"""What the comparisons share."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def build() -> Path:
    """The meson build folder."""
    folder = Path(os.environ.get("TGRAPH_BUILD", ROOT / "build")).resolve()
    if not (folder / "build.ninja").exists():
        pytest.fail(f"{folder} is not a build folder: use tests/peers/run, or set TGRAPH_BUILD")
    return folder
