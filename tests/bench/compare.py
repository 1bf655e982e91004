"""Times 4-bit prompts and decoding beside llama.cpp, on models with random weights."""

import argparse
import json
import os
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import TypedDict

import gguf
import numpy as np

PROMPT_TOKENS = 512
DECODE_TOKENS = 128
REPETITIONS = 2  # in each round


@dataclass(frozen=True)
class Architecture:
    name: str
    layers: int
    width: int
    inner: int
    heads: int
    kv_heads: int
    vocabulary: int
    targets: dict[str, float]  # our speed over the peer's


# The same sizes as in llama.c.
ARCHITECTURES = [
    Architecture("135M", 30, 576, 1536, 9, 3, 49152, {"prompt": 2, "decode": 1.5}),
    Architecture("1B", 16, 2048, 8192, 32, 8, 128256, {"prompt": 2, "decode": 1.05}),
]


class Row(TypedDict):
    name: str
    ours: float
    peer: float
    peer_setting: str
    ratio: float
    target: float
    met: bool


def add_matrix(
    writer: gguf.GGUFWriter, name: str, rows: int, columns: int, random: np.random.Generator
) -> None:
    """A Q4_0 block is an f16 scale and 32 codes. The weights have a variance near 1 / columns."""
    blocks = random.integers(0, 256, (rows, columns // 32, 18), dtype=np.uint8)
    scales = random.choice([-1, 1], (rows, columns // 32, 1)) * (3 / columns) ** 0.5 / 8
    blocks[..., :2] = scales.astype("<f2").view(np.uint8)
    writer.add_tensor(
        f"{name}.weight", blocks.reshape(rows, -1), raw_dtype=gguf.GGMLQuantizationType.Q4_0
    )


def write_gguf(size: Architecture, path: Path) -> None:
    partial = path.with_suffix(f".{os.getpid()}.partial")
    writer = gguf.GGUFWriter(partial, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(size.vocabulary)
    writer.add_context_length(8192)
    writer.add_block_count(size.layers)
    writer.add_embedding_length(size.width)
    writer.add_feed_forward_length(size.inner)
    writer.add_head_count(size.heads)
    writer.add_head_count_kv(size.kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(100000)

    random = np.random.default_rng(1)
    width, kv_width = size.width, size.width // size.heads * size.kv_heads
    add_matrix(writer, "token_embd", size.vocabulary, width, random)
    writer.add_tensor("output_norm.weight", np.ones(width, np.float32))
    for layer in range(size.layers):
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(width, np.float32))
        for name, rows, columns in (
            ("attn_q", width, width),
            ("attn_k", kv_width, width),
            ("attn_v", kv_width, width),
            ("attn_output", width, width),
            ("ffn_gate", size.inner, width),
            ("ffn_up", size.inner, width),
            ("ffn_down", width, size.inner),
        ):
            add_matrix(writer, f"blk.{layer}.{name}", rows, columns, random)

    path.parent.mkdir(parents=True, exist_ok=True)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(path)


def output_of(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout


def time_ours(program: Path, size: Architecture, threads: int) -> dict[str, list[float]]:
    lines = output_of(
        program,
        size.name,
        f"--threads={threads}",
        f"--prompt={PROMPT_TOKENS}",
        f"--tokens={DECODE_TOKENS}",
        f"--repetitions={REPETITIONS}",
    ).splitlines()
    return {phase: [float(speed) for speed in speeds] for phase, *speeds in map(str.split, lines)}


def time_peer(program: Path, model: Path, threads: int, flash: str) -> dict[str, list[float]]:
    results = output_of(
        program,
        *("-m", model, "-t", threads, "-fa", flash, "-o", "json"),
        *("-p", PROMPT_TOKENS, "-n", DECODE_TOKENS, "-r", REPETITIONS),
    )
    return {
        "decode" if row["n_gen"] else "prompt": row["samples_ts"] for row in json.loads(results)
    }


def compare(size: Architecture, options: argparse.Namespace) -> list[Row]:
    model = options.cache / f"random-{size.name}-Q4_0.gguf"
    if not model.exists():
        print(f"Writing {model}", file=sys.stderr)
        write_gguf(size, model)

    speeds: dict[tuple[str, str], list[float]] = defaultdict(list)
    for round_number in range(1, options.rounds + 1):
        print(f"{size.name}: round {round_number} of {options.rounds}", file=sys.stderr)
        for who, timings in (
            ("on", time_peer(options.llama_bench, model, options.threads, "1")),
            ("ours", time_ours(options.program, size, options.threads)),
            ("off", time_peer(options.llama_bench, model, options.threads, "0")),
        ):
            for phase, samples in timings.items():
                speeds[who, phase] += samples

    rows = []
    for phase, target in size.targets.items():
        ours = median(speeds["ours", phase])
        peer, flash = max((median(speeds[flash, phase]), flash) for flash in ("on", "off"))
        rows.append(
            Row(
                name=f"{size.name} 4-bit {phase}",
                ours=ours,
                peer=peer,
                peer_setting=f"flash attention {flash}",
                ratio=ours / peer,
                target=target,
                met=ours / peer >= target,
            )
        )
    return rows


def print_table(rows: list[Row], threads: int) -> None:
    print(f"Median tokens per second on {threads} threads")
    print(f"{'':18} {'libtgraph':>9} {'llama.cpp':>9} {'ratio':>6} {'target':>6} met  peer's best")
    for row in rows:
        print(
            f"{row['name']:18} {row['ours']:9.1f} {row['peer']:9.1f} {row['ratio']:6.2f} "
            f"{row['target']:6.2f} {'yes' if row['met'] else 'no':4} {row['peer_setting']}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    parser.add_argument("--llama-bench", type=Path, required=True, metavar="PATH")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3, help="turns that each program takes")
    parser.add_argument("--only", choices=[size.name for size in ARCHITECTURES])
    parser.add_argument("--json", action="store_true", help="print the rows as JSON")
    parser.add_argument("--program", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.llama_bench = options.llama_bench.absolute()
    if not options.llama_bench.is_file():
        parser.error(f"there is no program {options.llama_bench}")
    if options.threads < 1 or options.rounds < 1:
        parser.error("--threads and --rounds must be 1 or more")

    sizes = [size for size in ARCHITECTURES if options.only in (None, size.name)]
    rows = [row for size in sizes for row in compare(size, options)]
    if options.json:
        print(json.dumps(rows, indent=2))
    else:
        print_table(rows, options.threads)


if __name__ == "__main__":
    main()
