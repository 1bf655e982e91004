"""The benchmark's sweep, untimed: each tiny case gives its peer's result."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_every_function_has_a_case_that_is_right(build, tmp_path):
    places = ["--root", ROOT, "--build", build, "--cache", tmp_path]
    command = [sys.executable, ROOT / "tests/bench/driver/sweep_main.py", *places]
    done = subprocess.run(
        [*command, "--check", "--seed", "1", "--only", "tiny"], capture_output=True, text=True
    )
    assert [line for line in done.stderr.splitlines() if "FAILED" in line] == []
    assert done.returncode == 0, done.stderr[-2000:]
    assert done.stderr.splitlines()[-2] == "functions without a case: none"
