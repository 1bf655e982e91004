"""The rows that have a budget instead of a peer: the library's size, and peak memory."""

import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

from bench import Bench, Task
from models import LLAMA, SMOLLM, Model
from processes import TurnTaker, output_of
from results import Figure, Row

MB = 1e6
PROMPT_TOKENS = 512
LEFT_OUT = ("cuda", "onnx", "opencl", "text", "tests")


def judge(row: Row, used: float, allowed: float) -> None:
    row.ours = Figure(used / MB, used / MB, used / MB)
    row.ratio = allowed / used
    row.met = used <= allowed


def measure_size(bench: Bench, row: Row) -> None:
    build = bench.build.with_name(bench.build.name + "-cpu")
    if not (build / "build.ninja").exists():
        options = [f"-D{part}=disabled" for part in LEFT_OUT]
        output_of(["meson", "setup", build, bench.root, "-Dexamples=false", *options])
    output_of(["ninja", "-C", build])
    output_of(["strip", "-o", build / "stripped.so", build / "src/libtgraph.so"])
    judge(row, (build / "stripped.so").stat().st_size, 1 * MB)


def measure_memory(model: Model, bench: Bench, row: Row) -> None:
    program = [bench.program("llama"), model.name, "--threads", bench.threads]
    bench.cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=bench.cache) as folder:
        file = Path(folder) / "model.safetensors"
        output_of([*program, "--save", file])
        command = [*program, "--load", file, "--prompt", PROMPT_TOKENS, "--tokens", 8]
        with closing(TurnTaker(command, "prompt")) as process:
            process.seconds()
            process.next_line("decode\n")
            peak = process.peak_bytes()
        allowed = file.stat().st_size * 1.1 + model.cache_bytes(PROMPT_TOKENS) + 40 * MB
    row.target = f"at most {allowed / MB:.0f} MB"
    judge(row, peak, allowed)


def tasks() -> list[Task]:
    size = Row("17", "stripped library, CPU only", "at most 1 MB", "MB")
    memory = (
        Task(
            Row(f"18/{model.name}", f"{model.name} 4-bit, peak memory", "by the file's size", "MB"),
            partial(measure_memory, model),
        )
        for model in (SMOLLM, LLAMA)
    )
    return [Task(size, measure_size), *memory]
