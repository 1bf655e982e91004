"""A chunk of a stream, beside tract's pulsed mode. As a program, this is that peer."""

import ctypes
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from bench import Bench, Task
from contest import Limit, Peer, run_contest
from processes import ProgramFailed, TurnTaker, output_of
from python_peers import REPETITION_SECONDS
from results import Row

FRAMES = 203  # of the input that results are compared on; no chunk divides it
TOLERANCE = 1e-4  # of the largest result


@dataclass(frozen=True)
class Model:
    """Padded convolutions with ReLU, one recurrent layer, and a linear one. Weights are random."""

    name: str
    features: int
    width: int
    taps: int
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    cell: str
    classes: int

    @property
    def gates(self) -> int:
        return {"GRU": 3, "LSTM": 4}[self.cell]

    def operations(self, chunk: int) -> float:
        """Only the first convolution has a stride."""
        convolved = self.taps * (self.features + self.width * (len(self.strides) - 1))
        inputs = convolved + 2 * self.gates * self.width + self.classes
        return 2 * self.width * inputs * chunk / self.strides[0]

    def write(self, path: Path) -> None:
        random = np.random.default_rng(1)
        nodes: list[onnx.NodeProto] = []
        weights: list[onnx.TensorProto] = []

        def constant(values: NDArray[Any]) -> str:
            weights.append(onnx.numpy_helper.from_array(values, f"weight{len(weights)}"))
            return str(weights[-1].name)

        def weight(fan: int, *shape: int) -> str:
            return constant(random.normal(0, fan**-0.5, shape).astype(np.float32))

        def add(op: str, *inputs: str, **attributes: Any) -> str:
            nodes.append(onnx.helper.make_node(op, inputs, [f"value{len(nodes)}"], **attributes))
            return str(nodes[-1].output[0])

        x, channels, width = "x", self.features, self.width
        for stride, dilation in zip(self.strides, self.dilations, strict=True):
            filters = weight(channels * self.taps // 2, width, channels, self.taps)
            pads = [self.taps // 2 * dilation] * 2
            window = {"strides": [stride], "dilations": [dilation], "kernel_shape": [self.taps]}
            x = add("Relu", add("Conv", x, filters, weight(width, width), pads=pads, **window))
            channels = width
        rows = width * self.gates
        matrices = [weight(width, 1, rows, width) for _ in range(2)]
        as_pytorch = {"linear_before_reset": 1} if self.cell == "GRU" else {}
        x = add("Transpose", x, perm=[2, 0, 1])
        x = add(
            self.cell, x, *matrices, weight(width, 1, 2 * rows), hidden_size=width, **as_pytorch
        )
        x = add("Squeeze", x, constant(np.array([1, 2])))
        x = add("MatMul", x, weight(width, width, self.classes))
        nodes.append(onnx.helper.make_node("Add", [x, weight(width, self.classes)], ["y"]))
        given, taken = (
            [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
            for name, shape in (("x", [1, self.features, "time"]), ("y", [None, self.classes]))
        )
        graph = onnx.helper.make_graph(nodes, self.name, given, taken, weights)
        opsets = [onnx.helper.make_opsetid("", 17)]
        onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8), path)

    def write_input(self, path: Path) -> None:
        shape = (1, self.features, FRAMES)
        np.save(path, np.random.default_rng(2).normal(0, 1, shape).astype(np.float32))


SMALL = Model("small", 40, 64, 3, (1, 1, 1), (1, 2, 4), "GRU", 12)
LARGE = Model("large", 80, 256, 5, (2, 1, 1, 1), (1, 1, 2, 4), "LSTM", 128)


def pulsed(file: Path, chunk: int) -> Any:
    import tract

    model = tract.onnx().load(file).into_model()
    model.transform(tract.Pulse(chunk, symbol="time"))
    return model.into_runnable()


def check_results(ours: list[object], file: Path, x: NDArray[np.float32], chunk: int) -> None:
    """Both streams must give what ONNX Runtime gives for the whole sequence."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    whole = session.run(None, {"x": x})[0]
    with tempfile.TemporaryDirectory() as folder:
        output_of([*ours, "--result", Path(folder, "y.npy")])
        results = {"libtgraph": (np.load(Path(folder, "y.npy")), whole)}
    # Its Python interface cannot say where a stream ends, so tract is compared up to there.
    runnable = pulsed(file, chunk)
    state, delay = runnable.spawn_state(), int(runnable.property("pulse.delay").to_numpy()[0])
    starts = range(0, FRAMES - chunk + 1, chunk)
    pieces = [state.run([x[:, :, i : i + chunk].copy()])[0].to_numpy().copy() for i in starts]
    theirs = np.concatenate(pieces)[delay:]
    results["tract"] = (theirs, whole[: len(theirs)])
    for name, (result, expected) in results.items():
        limit = TOLERANCE * np.abs(expected).max()
        if result.shape != expected.shape or not np.abs(result - expected).max() <= limit:
            raise ProgramFailed([name], "its stream differs from the whole sequence's result")


def measure(model: Model, chunk: int, bench: Bench, row: Row) -> None:
    file = bench.cached_file(f"stream-{model.name}.onnx", model.write)
    x = bench.cached_file(f"stream-{model.name}.npy", model.write_input)
    ours: list[object] = [bench.program("stream"), file, x, "--chunk", chunk]
    check_results(ours, file, np.load(x), chunk)
    theirs = [sys.executable, __file__, file, x, chunk]
    overhead = float(output_of(theirs))
    setting = f"C API, less {overhead * 1e6:.1f} us of Python"
    peer = Peer("tract", setting, partial(TurnTaker, theirs, "chunk"), version("tract"))
    limit = Limit("f32", model.operations(chunk), ["--threads", 1])
    run_contest(bench, row, partial(TurnTaker, ours, "chunk"), [peer], 9, limit)
    # Winograd's method saves operations, so being near this limit meets nothing.
    row.met = (row.ratio or 0) >= row.target_ratio


def tasks() -> list[Task]:
    return [
        Task(
            Row(
                f"stream/{model.name}-{chunk}",
                f"{len(model.strides)} convolutions and a {model.width}-wide {model.cell}, "
                f"chunk of {chunk}",
                "2x",
                "us",
                target_ratio=2,
            ),
            partial(measure, model, chunk),
        )
        for model, chunks in ((SMALL, (1, 16)), (LARGE, (2, 32)))
        for chunk in chunks
    ]


def seconds_of(work: Callable[[], None], duration: float) -> float:
    started, runs = time.perf_counter(), 0
    while (seconds := time.perf_counter() - started) < duration:
        work()
        runs += 1
    return seconds / runs


def run_tract(file: Path, x: NDArray[np.float32], chunk: int, takes_turns: bool) -> None:
    """Calls its C API directly, and takes off what two calls that do nothing cost from Python."""
    import tract
    from tract.bindings import check, lib

    state = pulsed(file, chunk).spawn_state()
    tensor = tract.Tensor.from_numpy(x[:, :, :chunk].copy())
    inputs, outputs = (ctypes.c_void_p * 1)(tensor.ptr), (ctypes.c_void_p * 1)()
    count = (ctypes.c_size_t * 1)()

    def run() -> None:
        check(lib.tract_state_run(state.ptr, inputs, outputs))
        lib.tract_tensor_destroy(outputs)

    def idle() -> None:
        check(lib.tract_state_input_count(state.ptr, count))
        lib.tract_state_output_count(state.ptr, count)

    if not takes_turns:
        print(seconds_of(idle, REPETITION_SECONDS))
        return
    for _ in sys.stdin:
        overhead = seconds_of(idle, REPETITION_SECONDS / 10)
        print(seconds_of(run, REPETITION_SECONDS) - overhead, flush=True)


if __name__ == "__main__":
    run_tract(Path(sys.argv[1]), np.load(sys.argv[2]), int(sys.argv[3]), "--turns" in sys.argv)
