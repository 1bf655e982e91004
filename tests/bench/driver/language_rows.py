"""The rows that run a language model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from bench import Bench, Task, ratio_task
from contest import Limit, is_at_limit, run_contest, speedup
from llama_peers import IK, LLAMA_CPP, LLAMA_CPP_AVX2, LLAMA_CPP_BATCHED, Program, llama_peer
from models import (
    AFFINE4,
    AFFINE8,
    BF16,
    FORMATS,
    GPT2,
    LLAMA,
    MIXTURE,
    QWEN,
    SMOLLM,
    Format,
    Model,
    Work,
)
from processes import TurnTaker
from results import Row

PROMPT = Work("prompt", 512)
DECODE = Work("decode", 128)
# Short turns, so that every program meets the same bandwidth.
SHORT_DECODE = Work("decode", 32)
BANDWIDTH_TARGET = 0.75


@dataclass(frozen=True)
class Run:
    model: Model
    format: Format
    work: Work
    rounds: int
    peers: Sequence[Program] = (LLAMA_CPP, IK)
    tier: str = ""
    threads: int = 0

    @property
    def device(self) -> list[object]:
        tier = ["--tier", self.tier] if self.tier else []
        return [*tier, *(["--threads", self.threads] if self.threads else [])]

    def ours(self, bench: Bench) -> TurnTaker:
        work, is_prompt = self.work, self.work.phase == "prompt"
        command = [
            *(bench.program("llama"), self.model.name, "--layers", self.model.layers),
            *("--format", self.format.name, "--depth", work.depth, "--batch", work.batch),
            *("--prompt", work.tokens if is_prompt else 0),
            *("--tokens", 0 if is_prompt else work.tokens),
        ]
        return TurnTaker([*command, "--threads", bench.threads, *self.device], work.phase)

    def limit(self) -> Limit:
        """With few rows in a run, reading the weights takes longer than multiplying them."""
        model, work = self.model, self.work
        weights = model.weight_bytes(self.format.bits)
        if work.phase == "decode":
            cache = model.cache_bytes(work.depth + work.tokens / 2)
            return Limit("bandwidth", weights / work.batch + cache, self.device)
        if work.tokens < 16:
            return Limit("bandwidth", weights / work.tokens, self.device)
        arithmetic = {"bf16": "bf16", "f16": "f32"}.get(self.format.name, "int8")
        return Limit(arithmetic, model.prompt_operations(work.tokens), self.device)

    def beside_peers(self, bench: Bench, row: Row) -> None:
        given = [program for program in self.peers if program.option in bench.paths]
        missing = " and ".join(each.option for each in self.peers if each not in given)
        threads, types = self.threads or bench.threads, self.format.peer_types
        peers = [llama_peer(bench, each, self.model, types, self.work, threads) for each in given]
        if peers:
            run_contest(bench, row, lambda: self.ours(bench), peers, self.rounds, self.limit())
        if missing:
            row.lacks(missing)

    def beside_bandwidth(self, bench: Bench, row: Row) -> None:
        run_contest(bench, row, lambda: self.ours(bench), [], self.rounds, self.limit())
        assert row.share
        row.ratio = row.share / BANDWIDTH_TARGET
        row.met = row.ratio >= 1


def against_peers(key: str, name: str, target: float, run: Run) -> Task:
    return ratio_task(key, name, target, "tokens/s", run.beside_peers)


def against_bandwidth(key: str, name: str, run: Run) -> Task:
    target = f"{BANDWIDTH_TARGET:.0%} of bandwidth"
    return Task(Row(key, name, target, "tokens/s"), run.beside_bandwidth)


def measure_large_prompt(bench: Bench, row: Row) -> None:
    Run(LLAMA, AFFINE4, PROMPT, 3).beside_peers(bench, row)
    if row.met and speedup(row, LLAMA_CPP.name) < 2:
        row.met = is_at_limit(row)


def main_tasks() -> list[Task]:
    large = Row("2", "1B 4-bit, prompt", "1.5x, and 2x llama.cpp", "tokens/s", target_ratio=1.5)
    deep = Run(SMOLLM, AFFINE4, Work("decode", 64, depth=4096), 3)
    return [
        against_peers("1", "135M 4-bit, prompt", 2, Run(SMOLLM, AFFINE4, PROMPT, 7)),
        Task(large, measure_large_prompt),
        against_peers("3", "135M 8-bit, prompt", 2, Run(SMOLLM, AFFINE8, PROMPT, 5)),
        against_peers("4", "1B bf16, prompt", 1.1, Run(LLAMA, BF16, PROMPT, 3)),
        against_peers("5", "135M 4-bit, decode", 1.5, Run(SMOLLM, AFFINE4, DECODE, 7)),
        against_peers("6", "1B 4-bit, decode", 1.05, Run(LLAMA, AFFINE4, SHORT_DECODE, 11)),
        against_peers("7", "135M 4-bit, decode after 4096 tokens", 2.5, deep),
    ]


def avx2_tasks() -> list[Task]:
    return [
        against_peers(
            f"avx2/{model.name}",
            f"{model.name} 4-bit, prompt, AVX2",
            1.5,
            Run(model, AFFINE4, PROMPT, rounds, (LLAMA_CPP_AVX2,), tier="avx2"),
        )
        for model, rounds in ((SMOLLM, 5), (LLAMA, 3))
    ]


def format_tasks() -> list[Task]:
    # A quarter of the layers: in every format, that is still several times the size of a cache.
    cases = [(each.name, each.name, LLAMA.with_layers(4), each, 2) for each in FORMATS]
    cases.append(("experts", "affine4, 8 of 32 experts", MIXTURE, AFFINE4, 32))
    tasks = []
    for key, name, model, weights, tokens in cases:
        decode = Run(model, weights, Work("decode", tokens), 5)
        prompt = Run(model, weights, Work("prompt", 256), 3, (LLAMA_CPP,))
        tasks.append(against_bandwidth(f"formats/{key}/decode", f"{name}, decode", decode))
        tasks.append(against_peers(f"formats/{key}/prompt", f"{name}, prompt", 1, prompt))
    return tasks


def shape_tasks() -> list[Task]:
    prompt, decode = Run(SMOLLM, AFFINE4, PROMPT, 3), Run(SMOLLM, AFFINE4, SHORT_DECODE, 5)
    alone = (LLAMA_CPP,)  # ik_llama.cpp aborts on these GPT-2 files
    cases = [
        ("0.5B/prompt", "Qwen2.5-0.5B, prompt", replace(prompt, model=QWEN)),
        ("0.5B/decode", "Qwen2.5-0.5B, decode", replace(decode, model=QWEN)),
        ("GPT-2/prompt", "GPT-2, prompt", replace(prompt, model=GPT2, peers=alone)),
        ("GPT-2/decode", "GPT-2, decode", replace(decode, model=GPT2, peers=alone)),
        ("prompt/7", "135M, prompt of 7", replace(prompt, work=Work("prompt", 7), rounds=9)),
        ("prompt/3000", "135M, prompt of 3000", replace(prompt, work=Work("prompt", 3000))),
        ("thread/prompt", "135M, one thread, prompt", replace(prompt, threads=1)),
        ("thread/decode", "135M, one thread, decode", replace(decode, threads=1)),
    ]
    for batch in (2, 4, 8, 16):
        run = Run(SMOLLM, AFFINE4, Work("decode", 32, batch=batch), 3, (LLAMA_CPP_BATCHED,))
        cases.append((f"batch/{batch}", f"135M, decode {batch} sequences", run))
    return [against_peers(f"shapes/{key}", name, 1, run) for key, name, run in cases]
