"""A chunk of a stream, beside tract's pulsed mode."""

import tempfile
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench import Bench, Task, ratio_task
from contest import Limit, Peer, run_contest
from onnx_builder import Builder
from processes import ProgramFailed, TurnTaker, output_of
from python_peers import pulsed
from results import Row
from small_rows import PYTHON_PEERS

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
        model = Builder()
        add, weight = model.add, model.weight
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
        x = add("Squeeze", x, model.constant(np.array([1, 2])))
        x = add("MatMul", x, weight(width, width, self.classes))
        add("Add", x, weight(width, self.classes))
        model.save(path, [1, self.features, "time"], [None, self.classes])

    def write_input(self, path: Path) -> None:
        shape = (1, self.features, FRAMES)
        np.save(path, np.random.default_rng(2).normal(0, 1, shape).astype(np.float32))


SMALL = Model("small", 40, 64, 3, (1, 1, 1), (1, 2, 4), "GRU", 12)
LARGE = Model("large", 80, 256, 5, (2, 1, 1, 1), (1, 1, 2, 4), "LSTM", 128)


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
    theirs = [*PYTHON_PEERS, "stream", file, x, "--chunk", chunk]
    overhead = float(output_of(theirs))
    setting = f"C API, less {overhead * 1e6:.1f} us of Python"
    peer = Peer("tract", setting, partial(TurnTaker, theirs, "chunk"), version("tract"))
    limit = Limit("f32", model.operations(chunk), ["--threads", 1])
    run_contest(bench, row, partial(TurnTaker, ours, "chunk"), [peer], 9, limit)
    # Winograd's method saves operations, so being near this limit meets nothing.
    row.met = (row.ratio or 0) >= row.target_ratio


def tasks() -> list[Task]:
    return [
        ratio_task(
            f"stream/{model.name}-{chunk}",
            f"{len(model.strides)} convolutions and a {model.width}-wide {model.cell}, "
            f"chunk of {chunk}",
            2,
            "us",
            partial(measure, model, chunk),
        )
        for model, chunks in ((SMALL, (1, 16)), (LARGE, (2, 32)))
        for chunk in chunks
    ]
