"""The options that the benchmark and its sweep share."""

import argparse
import os
from pathlib import Path


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def add_shared_options(parser: argparse.ArgumentParser, rounds: int | None = None) -> None:
    add = parser.add_argument
    add("--threads", type=positive, default=len(os.sched_getaffinity(0)), metavar="N")
    meaning = f"timings of each contender (default: {rounds or '3 to 11'})"
    add("--rounds", type=positive, default=rounds, metavar="N", help=meaning)
    add("--json", action="store_true", help="print the rows as JSON")
    add("--save", type=Path, metavar="FILE", help="merge the rows into this JSON file")
    for option in ("--root", "--build", "--cache"):
        add(option, type=Path, required=True, help=argparse.SUPPRESS)
