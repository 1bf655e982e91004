"""llama.cpp and ik_llama.cpp, each at its best settings for a piece of work."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from bench import Bench
from contest import Peer
from gguf_files import random_gguf, suits
from models import Model, Work
from processes import FreshProcess, LlamaBench, ProgramFailed, Timer

TESTS = 200  # in one llama-bench: more than any row uses


@dataclass(frozen=True)
class Program:
    name: str
    option: str
    settings: tuple[str, ...] = ("-fa 1", "-fa 0")


LLAMA_CPP = Program("llama.cpp", "--llama-bench")
LLAMA_CPP_AVX2 = Program("llama.cpp AVX2", "--avx2-bench")
LLAMA_CPP_BATCHED = Program("llama.cpp", "--batched-bench")
IK = Program("ik_llama.cpp", "--ik-bench", ("-rtr 1 -fa 1", "-rtr 1 -fa 0", "-rtr 1 -fa 1 -mqkv 1"))


def tests_for(program: Program, work: Work) -> list[object]:
    repeated = ",".join([str(work.tokens)] * TESTS)
    if work.phase == "prompt":
        # The first test is the warm-up. llama.cpp's own would run every prompt twice.
        return ["-n", 0, "-p", repeated, *(["-w", 0] if program == IK else ["--no-warmup"])]
    if program == IK and work.depth:
        return ["-n", 0, "-p", 0, *["-gp", f"{work.depth},{work.tokens}"] * TESTS]
    return ["-p", 0, "-n", repeated, *(["-d", work.depth] if work.depth else [])]


def batched_seconds(output: str) -> float:
    results = [line for line in output.splitlines() if line.startswith("{")]
    if not results:
        raise ProgramFailed(["llama-batched-bench"], f"{output}\nIt printed no result.")
    return 1 / float(json.loads(results[-1])["speed_tg"])


def start(
    bench: Bench,
    program: Program,
    model: Model,
    work: Work,
    threads: int,
    type_name: str,
    setting: str,
) -> Timer:
    file = random_gguf(bench, model, type_name)
    command = [bench.paths[program.option], "-m", file, "-t", threads, *setting.split()]
    if program == LLAMA_CPP_BATCHED:
        # It may exit before its logging thread has printed the last result, so ask for two.
        twice = f"{work.batch},{work.batch}"
        sizes = ["-c", 256 * work.batch, "-npp", 1, "-ntg", work.tokens, "-npl", twice]
        return FreshProcess([*command, *sizes, "--output-format", "jsonl"], batched_seconds)
    timer = LlamaBench([*command, *tests_for(program, work)])
    timer.needs_warm_up = not (program == IK and work.depth)  # it fills its cache for every test
    return timer


def llama_peer(
    bench: Bench, program: Program, model: Model, types: Sequence[str], work: Work, threads: int
) -> Peer:
    """The settings and then the type are chosen once, on fewer layers and bounded work."""
    path = bench.paths[program.option]
    sample = replace(work, tokens=min(work.tokens, 512), batch=min(work.batch, 4))
    trial = partial(start, bench, program, model.with_layers(4), sample, bench.threads)
    question = f"{path} of {path.stat().st_mtime:.0f}, {model.name}, {sample} on {bench.threads}"
    setting = bench.fastest(
        question, {each: partial(trial, "Q4_0", each) for each in program.settings}
    )
    type_name = bench.fastest(
        question, {each: partial(trial, each, setting) for each in types if suits(model, each)}
    )
    return Peer(
        program.name,
        f"{type_name} {setting}",
        partial(start, bench, program, model, work, threads, type_name, setting),
    )
