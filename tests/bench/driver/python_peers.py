"""Times a peer that is driven from Python, in a process of its own. It answers as timing.h says."""

import argparse
import ctypes
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Work = Callable[[], object]

REPETITION_SECONDS = 0.1


def seconds_of(work: Work, duration: float = REPETITION_SECONDS) -> float:
    started, runs = time.perf_counter(), 0
    while (seconds := time.perf_counter() - started) < duration:
        work()
        runs += 1
    return seconds / runs


def take_turns(work: Work) -> None:
    for _ in sys.stdin:
        print(seconds_of(work), flush=True)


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


def pulsed(file: Path, chunk: int) -> Any:
    import tract

    model = tract.onnx().load(file).into_model()
    model.transform(tract.Pulse(chunk, symbol="time"))
    return model.into_runnable()


def stream(options: argparse.Namespace) -> None:
    """Calls tract's C API, and takes off what two calls that do nothing cost from Python."""
    import tract
    from tract.bindings import check, lib

    state = pulsed(options.file, options.chunk).spawn_state()
    tensor = tract.Tensor.from_numpy(np.load(options.inputs[0])[:, :, : options.chunk].copy())
    inputs, outputs = (ctypes.c_void_p * 1)(tensor.ptr), (ctypes.c_void_p * 1)()
    count = (ctypes.c_size_t * 1)()

    def run() -> None:
        check(lib.tract_state_run(state.ptr, inputs, outputs))
        lib.tract_tensor_destroy(outputs)

    def idle() -> None:
        check(lib.tract_state_input_count(state.ptr, count))
        lib.tract_state_output_count(state.ptr, count)

    if not options.turns:
        print(seconds_of(idle))
        return
    for _ in sys.stdin:
        overhead = seconds_of(idle, REPETITION_SECONDS / 10)
        print(seconds_of(run) - overhead, flush=True)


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
    works = {"encoder": encoder, "onnx": any_onnx, "stream": stream, "visit": visit}
    parser.add_argument("work", choices=works)
    parser.add_argument("file", nargs="?")
    parser.add_argument("inputs", nargs="*", metavar="NAME=FILE.npy")
    for name in ("--batch", "--chunk", "--tokens", "--threads"):
        parser.add_argument(name, type=int, default=1)
    parser.add_argument("--unprepared", action="store_true", help="neither optimize nor pack")
    parser.add_argument("--turns", action="store_true")
    options = parser.parse_args()
    works[options.work](options)


if __name__ == "__main__":
    main()
