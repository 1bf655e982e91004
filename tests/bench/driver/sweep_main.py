"""Times each op, layer, gradient, loader and command beside its peers. See docs/performance.md."""

import argparse
import ctypes
import gc
import os
import random
import re
import sys
import warnings
from contextlib import nullcontext
from subprocess import CalledProcessError

# PyTorch's idle threads spin for about half a millisecond, and so are asleep in others' turns.
os.environ["GOMP_SPINCOUNT"] = "20000"

import torch

import results
from bench import progress
from options import add_shared_options
from results import Row
from sweep import (
    command_cases,
    file_cases,
    maths_cases,
    move_cases,
    product_cases,
    runner_cases,
    text_cases,
)
from sweep.contest import OURS, Case, Setting, WrongResult, own_core, take_turns
from sweep.library import LibraryFailed, tg
from sweep.summary import LEAST_RATIO, cases_table, summary

TABLES = [
    maths_cases,
    move_cases,
    product_cases,
    runner_cases,
    file_cases,
    text_cases,
    command_cases,
]
CASES = [case for table in TABLES for case in table.CASES]
HEADERS = ["ops.h", "nn.h", "loss.h", "convolution.h", "signal.h", "optimizer.h", "init.h"]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/bench/run sweep", description=__doc__)
    add = parser.add_argument
    meaning = "the cases in whose names this regular expression is found, such as '^sort/.*large'"
    add("--only", type=re.compile, default="", metavar="PATTERN", help=meaning)
    add("--seed", type=int, default=random.randrange(10**6), metavar="N", help="repeats the shapes")
    add("--check", action="store_true", help="check the results, and time nothing")
    add_shared_options(parser, rounds=5)
    return parser.parse_args()


def keep_freed_memory() -> None:
    """Otherwise PyTorch would pay for the page faults of a large result in each call."""
    trim_threshold, mmap_threshold = -1, -3
    ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
    ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def measure(case: Case, size: str, options: argparse.Namespace) -> Row:
    """A case's shapes and values depend only on the seed and its name."""
    row = Row(f"sweep/{case.key}/{size}", "", f"{LEAST_RATIO}x", "us", target_ratio=LEAST_RATIO)
    generator = random.Random(f"{options.seed} {row.key}")
    torch.manual_seed(generator.getrandbits(32))
    setting = Setting(generator, size == "large", options.threads, options.build, options.cache)
    try:
        with case.enter(setting) as entries:
            row.name = entries.description
            if not options.check:
                with nullcontext() if entries.starts_threads else own_core():
                    row.peers = take_turns(entries.contenders, options.rounds)
                row.ours = row.peers.pop(OURS)
                row.ratio = min(peer.value for peer in row.peers.values()) / row.ours.value
                row.met = row.ratio >= LEAST_RATIO
    except (CalledProcessError, LibraryFailed, WrongResult) as failure:
        row.ratio, row.met, row.note = None, False, f"FAILED: {failure}"
    progress(f"{case.key}/{size} {f'{row.ratio:.2f}' if row.ratio else row.note}")
    return row


def main() -> int:
    options = parse_options()
    chosen = [(case, size) for case in CASES for size in ("tiny", "large")]
    chosen = [(case, size) for case, size in chosen if options.only.search(f"{case.key}/{size}")]
    if not chosen:
        sys.exit(f"no case matches. The cases are: {' '.join(case.key for case in CASES)}")
    warnings.simplefilter("ignore")
    torch.set_num_threads(options.threads)
    tg.open(options.root, options.build, options.threads)
    keep_freed_memory()
    gc.freeze()
    progress(f"seed {options.seed}, {len(chosen)} cases")
    rows = [measure(case, size, options) for case, size in chosen]

    if options.save and not options.check:
        results.save_into(options.save, rows)
    if options.json:
        print(results.as_json(rows))
    elif not options.check:
        print(cases_table(rows, padded=True), summary(rows, padded=True), sep="\n\n")
    if {case.key for case, _ in chosen} == {case.key for case in CASES}:
        missing = {name for header in HEADERS for name in tg.functions_of(header)} - tg.called
        progress(f"functions without a case: {' '.join(sorted(missing)) or 'none'}")
    failures = [row for row in rows if row.note]
    progress(f"seed {options.seed}, {len(failures)} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
