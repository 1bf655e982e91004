"""Times a peer that is driven from Python, in a process of its own. It answers as timing.h says."""

import argparse
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Work = Callable[[], object]

REPETITION_SECONDS = 0.1


def take_turns(work: Work) -> None:
    for _ in sys.stdin:
        started, runs = time.perf_counter(), 0
        while (seconds := time.perf_counter() - started) < REPETITION_SECONDS:
            work()
            runs += 1
        print(seconds / runs, flush=True)


def encoder_inputs(batch: int, tokens: int) -> dict[str, NDArray[Any]]:
    ids = np.random.default_rng(2).integers(0, 30000, (batch, tokens))
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }


def encoder(options: argparse.Namespace) -> None:
    run_onnxruntime(options, encoder_inputs(options.batch, options.tokens))


def any_onnx(options: argparse.Namespace) -> None:
    pairs = (each.split("=", 1) for each in options.inputs)
    run_onnxruntime(options, {name: np.load(file) for name, file in pairs})


def run_onnxruntime(options: argparse.Namespace, inputs: dict[str, NDArray[Any]]) -> None:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    if options.unprepared:
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        settings.add_session_config_entry("session.disable_prepacking", "1")

    started = time.perf_counter()
    session = onnxruntime.InferenceSession(options.file, settings, ["CPUExecutionProvider"])
    session.run(None, inputs)
    if options.turns:
        take_turns(lambda: session.run(None, inputs))
    else:
        print("open", (time.perf_counter() - started) * 1e3)


def visit(_: argparse.Namespace) -> None:
    """The tree is the one in tree.c."""
    import mlx.core
    from mlx.utils import tree_flatten

    leaf = mlx.core.zeros(1)
    names = ("q_proj", "k_proj", "v_proj", "o_proj", "up_proj")
    layers = [{name: {"weight": leaf, "bias": leaf} for name in names} for _ in range(1000)]
    take_turns(lambda: tree_flatten({"layers": layers}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    works = {"encoder": encoder, "onnx": any_onnx, "visit": visit}
    parser.add_argument("work", choices=works)
    parser.add_argument("file", nargs="?")
    parser.add_argument("inputs", nargs="*", metavar="NAME=FILE.npy")
    for name in ("--batch", "--tokens", "--threads"):
        parser.add_argument(name, type=int, default=1)
    parser.add_argument("--unprepared", action="store_true", help="neither optimize nor pack")
    parser.add_argument("--turns", action="store_true")
    options = parser.parse_args()
    works[options.work](options)


if __name__ == "__main__":
    main()
