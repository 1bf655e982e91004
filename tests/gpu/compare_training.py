"""Times an AdamW step of a small GPT on a GPU, taking turns with PyTorch at equal precision."""

import argparse
import statistics
import subprocess
import time
from collections.abc import Callable

import torch
from compare_cuda import CudaGraph
from torch import nn
from torch.nn import functional

LAYERS, WIDTH, HEADS, VOCABULARY, BATCH, TOKENS = 4, 128, 4, 256, 16, 128
TURNS, TURN_SECONDS = 7, 0.1
Step = Callable[[], float]


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.norm1(x)).view(BATCH, TOKENS, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        result: torch.Tensor = x + self.down(functional.gelu(self.up(self.norm2(x))))
        return result


class Gpt(nn.Module):
    """The model of examples/models/byte_gpt.c, with its loss."""

    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Parameter(0.02 * torch.randn(VOCABULARY, WIDTH))
        self.places = nn.Parameter(0.02 * torch.randn(TOKENS, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)), nn.LayerNorm(WIDTH))

    def forward(self, ids: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        x = self.blocks(functional.embedding(ids, self.table) + self.places)
        logits = functional.linear(x, self.table)
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def pytorch_step(mode: str, is_graph: bool, compiles_update: bool = False) -> Step:
    """From a batch on the host to the loss on the host."""
    model = Gpt().cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=not compiles_update, capturable=True)
    forward = model if mode == "none" else torch.compile(model, mode=mode, fullgraph=True)
    update = torch.compile(optimizer.step) if compiles_update else optimizer.step
    host_batch = torch.randint(VOCABULARY, (2, BATCH, TOKENS)).pin_memory()
    batch = host_batch.cuda()

    def compute() -> torch.Tensor:
        optimizer.zero_grad()
        loss: torch.Tensor = forward(batch[0], batch[1])
        torch.autograd.backward(loss)
        update()
        return loss.detach()

    run = CudaGraph(compute) if is_graph else compute

    def step() -> float:
        batch.copy_(host_batch, non_blocking=True)
        return run().item()

    step()
    return step


def time_pytorch(step: Step) -> float:
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < TURN_SECONDS:
        step()
        count += 1
    return (time.perf_counter() - start) / count


def time_ours(program: subprocess.Popen[str]) -> float:
    assert program.stdin and program.stdout
    print("step", file=program.stdin, flush=True)
    return float(program.stdout.readline())


def prepare_peers(is_fast: bool, mode: str) -> dict[str, Step]:
    torch.set_float32_matmul_precision("high" if is_fast else "highest")
    peers = {"eager": pytorch_step("none", False), "CUDA graph": pytorch_step("none", True)}
    if mode != "none":
        name = f"torch.compile ({mode}) in a CUDA graph"
        peers[name] = pytorch_step(mode, True)
        peers[f"{name}, the update compiled too"] = pytorch_step(mode, True, True)
    return peers


def compare(bench_train: str, is_fast: bool, peers: dict[str, Step]) -> None:
    command = [bench_train, "--device", "cuda", "--turns", *["--fast"] * is_fast, "gpt"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as ours:
        turns = [[time_ours(ours), *map(time_pytorch, peers.values())] for _ in range(TURNS)]
    own, *others = map(statistics.median, zip(*turns, strict=True))
    label = "step, tf32" if is_fast else "step, f32"
    for name, seconds in zip(peers, others, strict=True):
        print(f"{label}, PyTorch {torch.__version__}, {name}: {seconds * 1e3:.3f} ms")
    print(f"{label}: {own * 1e3:.3f} ms, {min(others) / own:.2f}x PyTorch's best", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench_train", help="the path of that program")
    parser.add_argument(
        "--compile", default="max-autotune-no-cudagraphs", help="a mode of torch.compile, or none"
    )
    arguments = parser.parse_args()
    for is_fast in (False, True):
        compare(arguments.bench_train, is_fast, prepare_peers(is_fast, arguments.compile))


if __name__ == "__main__":
    main()
