"""The rows beside PyTorch and JAX: training steps, and the time to the first one."""

import sys
from collections.abc import Callable
from contextlib import closing
from functools import partial
from importlib.metadata import version
from pathlib import Path

from bench import Bench, Measure, Task, ratio_task
from contest import Limit, Peer, run_contest
from footprint_rows import MB
from processes import Command, FreshProcess, Timer, TurnTaker
from results import Figure, Row
from training_peers import (
    BYTES,
    CLASSES,
    GPT_BATCH,
    HIDDEN,
    LAYERS,
    MLP_BATCH,
    PIXELS,
    TOKENS,
    WIDTH,
)


def ours(bench: Bench, program: str, model: str) -> Command:
    return [bench.program(program), model, "--threads", bench.threads]


def theirs(bench: Bench, work: str, *options: object) -> Command:
    script = Path(__file__).with_name("training_peers.py")
    return [sys.executable, script, work, "--threads", bench.threads, *options]


def stepping(command: Command) -> Callable[[], TurnTaker]:
    return partial(TurnTaker, command, "step")


def pytorch(command: Command, setting: str = "eager, fused AdamW") -> Peer:
    return Peer("PyTorch", setting, stepping(command), version("torch"))


def measure_mlp(bench: Bench, row: Row) -> None:
    jax = Peer("JAX", "jit, donated state", stepping(theirs(bench, "jax_mlp")), version("jax"))
    peers = [jax, pytorch(theirs(bench, "torch_mlp"))]
    # The inputs need no gradient.
    limit = Limit("f32", 2 * MLP_BATCH * HIDDEN * (2 * PIXELS + 3 * CLASSES))
    run_contest(bench, row, stepping(ours(bench, "train", "mlp")), peers, 11, limit)


def measure_gpt(bench: Bench, row: Row) -> None:
    # Causal attention needs half of its two products, and a gradient takes twice the work.
    products = WIDTH * (LAYERS * (12 * WIDTH + TOKENS) + BYTES)
    limit = Limit("f32", 6 * products * GPT_BATCH * TOKENS)
    peers = [pytorch(theirs(bench, "torch_gpt"))]
    run_contest(bench, row, stepping(ours(bench, "train", "gpt")), peers, 9, limit)


def measure_start(bench: Bench, row: Row) -> None:
    """JAX keeps what it has compiled, so each of its timings needs a new process."""

    def jax() -> Timer:
        return FreshProcess(theirs(bench, "jax_mlp"), lambda text: float(text.split()[1]) * 1e-3)

    start = partial(TurnTaker, ours(bench, "train", "mlp"), "start")
    run_contest(bench, row, start, [Peer("JAX", "jit", jax, version("jax"))], 3)


def their_lora(bench: Bench) -> tuple[str, Command]:
    commands = {
        name: theirs(bench, "torch_lora", "--dtype", name) for name in ("bfloat16", "float32")
    }
    candidates = {name: stepping(command) for name, command in commands.items()}
    best = bench.fastest(f"PyTorch {version('torch')}, LoRA", candidates)
    return best, commands[best]


def measure_lora(bench: Bench, row: Row) -> None:
    setting, command = their_lora(bench)
    run_contest(bench, row, stepping(ours(bench, "lora", "135M")), [pytorch(command, setting)], 3)


def peak_of(command: Command, setting: str = "") -> Figure:
    with closing(TurnTaker(command, "step")) as process:
        process.seconds()
        process.seconds()
        peak = process.peak_bytes() / MB
    return Figure(peak, peak, peak, setting)


def measure_lora_memory(bench: Bench, row: Row) -> None:
    row.ours = peak_of(ours(bench, "lora", "135M"))
    row.peers["PyTorch"] = peak_of(theirs(bench, "torch_lora", "--dtype", "bfloat16"), "bfloat16")
    row.ratio = row.peers["PyTorch"].value / row.ours.value
    row.met = row.ratio >= row.target_ratio


def tasks() -> list[Task]:
    cases: list[tuple[str, str, float, str, Measure]] = [
        ("13", "AdamW step, MLP 784-256-10, batch 64", 2, "ms", measure_mlp),
        ("14", "AdamW step, GPT 4 x 128, 16 x 128 tokens", 1.7, "ms", measure_gpt),
        ("15", "trace, differentiate, compile and run row 13", 100, "ms", measure_start),
        ("lora/step", "135M 4-bit, LoRA step, 4 x 128 tokens", 1, "ms", measure_lora),
        ("lora/memory", "135M 4-bit, LoRA step, peak memory", 1, "MB", measure_lora_memory),
    ]
    return [ratio_task(*case) for case in cases]
