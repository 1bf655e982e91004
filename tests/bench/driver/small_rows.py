"""The rows beside ONNX Runtime, ggml and MLX: the tiny MLP, MiniLM, and visiting a tree."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from importlib.metadata import files, version
from pathlib import Path

from bench import Bench, Measure, Task, ratio_task
from contest import Limit, Peer, run_contest
from onnx_files import ONNXRUNTIME_VERSION, minilm_files, mlp_file
from processes import Command, FreshProcess, Timer, TurnTaker, output_of
from results import Row

ONNXRUNTIME = "ONNX Runtime"
PYTHON_PEERS = (sys.executable, Path(__file__).with_name("python_peers.py"))
MINILM_LAYERS, MINILM_WIDTH = 6, 384


def measure_mlp(bench: Bench, row: Row) -> None:
    installed = files("onnxruntime") or []
    library = next(file.locate() for file in installed if "libonnxruntime.so" in file.name)
    command = [bench.program("mlp_onnxruntime"), library, mlp_file(bench)]
    peers = [Peer(ONNXRUNTIME, "C API", partial(TurnTaker, command, "call"), ONNXRUNTIME_VERSION)]
    if "--ggml" in bench.paths:
        command = [bench.program("mlp_ggml"), bench.paths["--ggml"]]
        peers.append(Peer("ggml", "planned once", partial(TurnTaker, command, "call")))
    run_contest(bench, row, partial(TurnTaker, [bench.program("mlp")], "call"), peers, 11)
    if "--ggml" not in bench.paths:
        row.lacks("--ggml")


def our_encoder(bench: Bench) -> Command:
    download = [bench.root / "tools/download", "sentence-transformers/all-MiniLM-L6-v2"]
    return [bench.program("bert"), output_of(download).strip(), "--threads", bench.threads]


def their_encoder(bench: Bench, file: Path, *options: object) -> Command:
    return [*PYTHON_PEERS, "encoder", file, "--threads", bench.threads, *options]


def best_onnxruntime(bench: Bench, row: Row, candidates: Mapping[str, Callable[[], Timer]]) -> Peer:
    setting = bench.fastest(f"{ONNXRUNTIME} {ONNXRUNTIME_VERSION}, {row.name}", candidates)
    return Peer(ONNXRUNTIME, setting, candidates[setting], ONNXRUNTIME_VERSION)


def measure_encoder(batch: int, tokens: int, quantized: bool, bench: Bench, row: Row) -> None:
    shape = ["--batch", batch, "--tokens", tokens]
    candidates = {
        name: partial(TurnTaker, their_encoder(bench, file, *shape), "run")
        for name, file in minilm_files(bench, quantized).items()
    }
    ours = [*our_encoder(bench), *shape, *(["--bits", 8] if quantized else [])]
    # Attention stays in f32, so it counts only towards that limit.
    products = MINILM_WIDTH * (12 * MINILM_WIDTH + (0 if quantized else 2 * tokens))
    operations = 2 * products * MINILM_LAYERS * batch * tokens
    limit = Limit("int8" if quantized else "f32", operations)
    peer = best_onnxruntime(bench, row, candidates)
    run_contest(bench, row, partial(TurnTaker, ours, "run"), [peer], 9, limit)


def opening(command: Command) -> Timer:
    return FreshProcess(command, lambda output: float(output.split()[1]) * 1e-3)


def compare_opening(
    bench: Bench, row: Row, ours: Command, theirs: Callable[[Path], Command]
) -> None:
    """ONNX Runtime takes the fastest of MiniLM's files, prepared or not."""
    candidates = {
        name + label: partial(opening, [*theirs(file), *options])
        for name, file in minilm_files(bench, quantized=False).items()
        for label, options in (("", []), (", unoptimized and unpacked", ["--unprepared"]))
    }
    peer = best_onnxruntime(bench, row, candidates)
    run_contest(bench, row, partial(opening, [*ours, "--repetitions", 0]), [peer], 9)


def measure_opening(bench: Bench, row: Row) -> None:
    ours = [*our_encoder(bench), "--tokens", 16]
    compare_opening(bench, row, ours, lambda file: their_encoder(bench, file, "--tokens", 16))


def measure_visit(bench: Bench, row: Row) -> None:
    theirs = partial(TurnTaker, [*PYTHON_PEERS, "visit"], "visit")
    peer = Peer("MLX", "tree_flatten", theirs, version("mlx"))
    run_contest(bench, row, partial(TurnTaker, [bench.program("tree")], "visit"), [peer], 9)


def tasks() -> list[Task]:
    cases: list[tuple[str, str, float, str, Measure]] = [
        ("8", "MLP 32-64-64-8, one row, one thread", 4, "us", measure_mlp),
        ("9/16", "MiniLM-L6 f32, 16 tokens", 1.7, "ms", partial(measure_encoder, 1, 16, False)),
        ("9/128", "MiniLM-L6 f32, 128 tokens", 1.2, "ms", partial(measure_encoder, 1, 128, False)),
        ("10", "MiniLM-L6 8-bit, 32 x 128", 1.5, "ms", partial(measure_encoder, 32, 128, True)),
        ("12", "MiniLM-L6, open to first result", 4, "ms", measure_opening),
        ("16", "visit 10,000 leaves with paths", 30, "ms", measure_visit),
    ]
    return [ratio_task(*case) for case in cases]
