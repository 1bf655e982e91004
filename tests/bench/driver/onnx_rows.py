"""ONNX files, imported by libtgraph and opened by ONNX Runtime, on the same inputs."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from bench import Bench, Measure, Task, ratio_task
from contest import run_contest
from footprint_rows import MB, judge
from onnx_files import minilm_files, published
from processes import Command, TurnTaker
from python_peers import encoder_inputs
from results import Row
from small_rows import PYTHON_PEERS, best_onnxruntime, compare_opening

if TYPE_CHECKING:
    from torch_exports import Exportable

Inputs = Mapping[str, NDArray[Any]]


@contextmanager
def saved(inputs: Inputs) -> Iterator[list[str]]:
    """Gives the arguments that name the inputs' files."""
    with tempfile.TemporaryDirectory() as folder:
        for i, values in enumerate(inputs.values()):
            np.save(f"{folder}/{i}.npy", values)
        yield [f"{name}={folder}/{i}.npy" for i, name in enumerate(inputs)]


def ours(bench: Bench, file: Path, arguments: Command) -> Command:
    return [bench.program("onnx"), file, *arguments, "--threads", bench.threads]


def theirs(bench: Bench, file: Path, arguments: Command) -> Command:
    return [*PYTHON_PEERS, "onnx", file, *arguments, "--threads", bench.threads]


def compare_runs(
    bench: Bench, row: Row, file: Path, inputs: Inputs, others: Mapping[str, Path] | None = None
) -> None:
    """ONNX Runtime takes the fastest of `others`, if they are given."""
    with saved(inputs) as arguments:
        candidates = {
            name: partial(TurnTaker, theirs(bench, each, arguments), "run")
            for name, each in (others or {"all optimizations": file}).items()
        }
        peer = best_onnxruntime(bench, row, candidates)
        run_contest(bench, row, partial(TurnTaker, ours(bench, file, arguments), "run"), [peer], 7)


def measure_minilm(batch: int, tokens: int, quantized: bool, bench: Bench, row: Row) -> None:
    files = minilm_files(bench, quantized)
    compare_runs(bench, row, files["published"], encoder_inputs(batch, tokens), files)


def measure_opening(bench: Bench, row: Row) -> None:
    with saved(encoder_inputs(1, 16)) as arguments:
        command = ours(bench, published(bench, "model.onnx"), arguments)
        compare_opening(bench, row, command, lambda file: theirs(bench, file, arguments))


def measure_memory(bench: Bench, row: Row) -> None:
    file = published(bench, "model.onnx")
    with (
        saved(encoder_inputs(1, 16)) as arguments,
        closing(TurnTaker(ours(bench, file, arguments), "run")) as process,
    ):
        process.seconds()
        peak = process.peak_bytes()
    allowed = file.stat().st_size * 1.1 + 10 * MB
    row.target = f"at most {allowed / MB:.0f} MB"
    judge(row, peak, allowed)


@cache
def exportable(name: str) -> "Exportable":
    """PyTorch takes seconds to import, so only these rows do."""
    import torch_exports

    return torch_exports.PUBLISHED[name]()


def exported(bench: Bench, name: str) -> Path:
    return bench.cached_file(f"{name}.onnx", lambda path: exportable(name).export(path, True))


def measure_export(name: str, sizes: tuple[int, ...], bench: Bench, row: Row) -> None:
    compare_runs(bench, row, exported(bench, name), exportable(name).inputs(*sizes))


def task(key: str, name: str, target: float, measure: Measure) -> Task:
    return ratio_task(f"onnx/{key}", name, target, "ms", measure)


def tasks() -> list[Task]:
    exports = [
        ("vit", (1,), "ViT-B/16, one image"),
        ("vit", (4,), "ViT-B/16, 4 images"),
        ("gpt2", (1, 1, 16), "GPT-2, a token after 16"),
        ("gpt2", (1, 1, 1000), "GPT-2, a token after 1000"),
        ("gpt2", (1, 16, 0), "GPT-2, a prompt of 16"),
        ("gpt2", (1, 512, 0), "GPT-2, a prompt of 512"),
        ("whisper-encoder", (1,), "Whisper-tiny's encoder, 30 s"),
        ("whisper-decoder", (1, 4, 1500), "Whisper-tiny's decoder, 4 tokens"),
        ("whisper-decoder", (1, 200, 1500), "Whisper-tiny's decoder, 200 tokens"),
        ("lstm", (1, 20), "LSTM 2 x 256, 20 steps"),
        ("lstm", (32, 200), "LSTM 2 x 256, 32 x 200 steps"),
    ]
    memory = Row("onnx/memory", "MiniLM-L6, peak memory", "by the file's size", "MB")
    return [
        task("9/16", "MiniLM-L6 f32, 16 tokens", 1.7, partial(measure_minilm, 1, 16, False)),
        task("9/128", "MiniLM-L6 f32, 128 tokens", 1.2, partial(measure_minilm, 1, 128, False)),
        task("10", "MiniLM-L6 8-bit, 32 x 128", 1.5, partial(measure_minilm, 32, 128, True)),
        task("12", "MiniLM-L6, open to first result", 4, measure_opening),
        Task(memory, measure_memory),
        *(
            task(
                f"{name}/{'x'.join(map(str, sizes))}", work, 1, partial(measure_export, name, sizes)
            )
            for name, sizes, work in exports
        ),
    ]
