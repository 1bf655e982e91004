"""Times libtgraph beside its peers and the machine's limits. See docs/performance.md."""

import argparse
import signal
import sys
import time
from pathlib import Path

import convolutional_rows
import footprint_rows
import language_rows
import onnx_rows
import results
import small_rows
import stream_rows
import training_rows
import vision_rows
from bench import Bench, Task, progress
from options import add_shared_options
from processes import ProgramFailed
from report import write_docs
from tables import machine_table, rows_table

PEER_OPTIONS = {
    "--llama-bench": "llama.cpp's llama-bench, built for this machine",
    "--ik-bench": "ik_llama.cpp's llama-bench",
    "--avx2-bench": "llama.cpp's llama-bench, built for AVX2",
    "--batched-bench": "llama.cpp's llama-batched-bench",
    "--ggml": "libggml-cpu.so, built for this machine",
}

TASKS = [
    *language_rows.main_tasks(),
    *small_rows.tasks(),
    *vision_rows.tasks(),
    *training_rows.tasks(),
    *footprint_rows.tasks(),
    *language_rows.avx2_tasks(),
    *language_rows.format_tasks(),
    *language_rows.shape_tasks(),
    *onnx_rows.tasks(),
    *convolutional_rows.tasks(),
    *stream_rows.tasks(),
]


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {text}")
    return Path(text).absolute()


def selection(text: str) -> list[Task]:
    def picks(word: str, task: Task) -> bool:
        return word == task.row.group or f"{task.row.key}/".lower().startswith(f"{word}/".lower())

    words = text.split(",")
    for word in words:
        if not any(picks(word, task) for task in TASKS):
            keys = " ".join(task.row.key for task in TASKS)
            raise argparse.ArgumentTypeError(f"there is no row '{word}'. The rows are: {keys}")
    return [task for task in TASKS if any(picks(word, task) for word in words)]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    add = parser.add_argument
    for option, meaning in PEER_OPTIONS.items():
        add(option, dest=option, type=existing_file, metavar="PATH", help=meaning)
    groups = "main (the default), formats, shapes, onnx, stream, or rows such as 9,formats/mxfp4"
    add("--only", type=selection, default="main", metavar="ROWS", help=groups)
    meaning = "measure nothing, and write these saved rows into docs/"
    add("--report", type=existing_file, nargs="+", metavar="FILE", help=meaning)
    add_shared_options(parser)
    return parser.parse_args()


def measure(bench: Bench, task: Task) -> bool:
    """A program that fails costs only its own row."""
    row, started, succeeded = task.row, time.monotonic(), True
    progress(f"{row.key}: {row.name}")
    row.machine = bench.machine
    try:
        task.measure(bench, row)
    except (ProgramFailed, OSError) as failure:
        row.note, succeeded = str(failure), False
    outcome = f"ratio {row.ratio:.2f}, {'met' if row.met else 'not met'}" if row.ratio else row.note
    progress(f"  {outcome} ({time.monotonic() - started:.0f} s)")
    return succeeded


def main() -> int:
    options = parse_options()
    if options.report:
        saved = results.merged(row for path in options.report for row in results.load(path))
        rows = [saved[task.row.key] for task in TASKS if task.row.key in saved]
        rows += [row for row in saved.values() if row.group == "sweep"]
        write_docs(rows, options.root / "docs")
        return 0

    # Unwinding ends the programs that are stopped between their turns.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    paths = {option: path for option in PEER_OPTIONS if (path := getattr(options, option))}
    bench = Bench(
        options.root, options.build, options.cache, options.threads, options.rounds, paths
    )
    failures = 0
    for task in options.only:
        failures += not measure(bench, task)
        if options.save:
            results.save_into(options.save, [task.row])

    rows = [task.row for task in options.only]
    if options.json:
        print(results.as_json(rows))
    else:
        print(machine_table(rows, padded=True), rows_table(rows, padded=True), sep="\n\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
