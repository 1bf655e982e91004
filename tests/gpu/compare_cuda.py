"""Times Llama-3.2-1B's architecture on a GPU, beside the card's bandwidth and PyTorch."""

import argparse
import statistics
import subprocess
import time
from collections.abc import Callable

import torch
import transformers

LAYERS, WIDTH, INNER, HEADS, KV_HEADS, VOCABULARY = 16, 2048, 8192, 32, 8, 128256
KV_WIDTH = WIDTH // HEADS * KV_HEADS
WEIGHTS = LAYERS * WIDTH * (2 * WIDTH + 2 * KV_WIDTH + 3 * INNER) + VOCABULARY * WIDTH
PROMPT = 512
# As files store them.
BITS_PER_WEIGHT = {
    "bf16": 16,
    "affine8": 8.5,
    "affine4": 4.5,
    "mxfp8": 8.25,
    "mxfp4": 4.25,
    "nvfp4": 4.5,
    "q8_0": 8.5,
    "q5_1": 6,
    "q5_0": 5.5,
    "q4_1": 5,
    "q4_0": 4.5,
    "q6_k": 6.5625,
    "q5_k": 5.5,
    "q4_k": 4.5,
    "q3_k": 3.4375,
    "q2_k": 2.625,
}
BATCHES = (2, 4, 8, 16)


def median_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(35):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[5:])


def bandwidth() -> float:
    """Bytes a second: the better of a copy, counting reads and writes, and a sum."""
    source = torch.rand(1 << 30, device="cuda")
    copy = torch.empty_like(source)
    copying = 2 * source.nbytes / median_seconds(lambda: copy.copy_(source))
    return max(copying, source.nbytes / median_seconds(source.sum))


class CudaGraph:
    """Replays `forward`. It keeps that too: a graph does not own the tensors that it reads."""

    def __init__(self, forward: Callable[[], torch.Tensor]) -> None:
        self.forward = forward
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                forward()
        torch.cuda.synchronize()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.result = forward()

    def __call__(self) -> torch.Tensor:
        self.graph.replay()
        return self.result


def pytorch_prompts(mode: str) -> dict[str, float]:
    """Seconds from ids on the host to the last token's logits on the host, with no cache kept."""
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=WIDTH,
        intermediate_size=INNER,
        num_hidden_layers=LAYERS,
        num_attention_heads=HEADS,
        num_key_value_heads=KV_HEADS,
        tie_word_embeddings=True,
    )
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16, attn_implementation="sdpa"
        ).eval()
    host_ids = torch.randint(VOCABULARY, (1, PROMPT)).pin_memory()
    host_logits = torch.empty(VOCABULARY, dtype=torch.bfloat16).pin_memory()
    ids = host_ids.cuda()
    positions = torch.arange(PROMPT, device="cuda")[None]

    def forward() -> torch.Tensor:
        # The layers get no mask, so that attention is free to take its causal flash kernel.
        body = model.model
        x = body.embed_tokens(ids)
        rotation = body.rotary_emb(x, positions)
        for layer in body.layers:
            x = layer(x, attention_mask=None, position_embeddings=rotation)
        logits: torch.Tensor = model.lm_head(body.norm(x[:, -1]))[0]
        return logits

    def end_to_end(run: Callable[[], torch.Tensor]) -> float:
        def work() -> None:
            ids.copy_(host_ids, non_blocking=True)
            host_logits.copy_(run(), non_blocking=True)

        return median_seconds(work)

    with torch.no_grad():
        times = {"eager": end_to_end(forward), "CUDA graph": end_to_end(CudaGraph(forward))}
        if mode != "none":
            compiled = torch.compile(forward, mode=mode, fullgraph=True)
            times[f"torch.compile ({mode}) in a CUDA graph"] = end_to_end(CudaGraph(compiled))
    return times


def ours(program: str, name: str, *options: str) -> dict[str, float]:
    """Tokens a second, for "prompt" and "decode"."""
    command = [program, "--device", "cuda", "--format", name, "--repetitions", "9"]
    command += [*options, "1B"]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    rows = (line.split() for line in lines.splitlines())
    return {name: statistics.median(map(float, rates)) for name, *rates in rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench_llama", help="the path of that program")
    parser.add_argument(
        "--compile", default="max-autotune-no-cudagraphs", help="a mode of torch.compile, or none"
    )
    arguments = parser.parse_args()

    limit = bandwidth()
    print(f"{torch.cuda.get_device_name()}: {limit / 1e9:.0f} GB/s", flush=True)
    peers = pytorch_prompts(arguments.compile)
    for name, seconds in peers.items():
        print(f"prompt, PyTorch {torch.__version__} bf16, {name}: {seconds * 1e3:.2f} ms")
    for name, stored in BITS_PER_WEIGHT.items():
        rates = ours(arguments.bench_llama, name)
        seconds = PROMPT / rates["prompt"]
        ratio = min(peers.values()) / seconds
        share = rates["decode"] * WEIGHTS * stored / 8 / limit
        print(
            f"{name}: prompt {seconds * 1e3:.2f} ms, {ratio:.2f}x PyTorch's best; "
            f"decode {rates['decode']:.0f} tokens/s, {share:.0%} of the bandwidth",
            flush=True,
        )
    for batch in BATCHES:
        rates = ours(arguments.bench_llama, "affine4", "--batch", str(batch), "--prompt", "0")
        print(f"affine4, {batch} sequences: {batch / rates['decode'] * 1e3:.2f} ms a step")


if __name__ == "__main__":
    main()
