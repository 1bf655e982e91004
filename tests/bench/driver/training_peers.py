"""The steps of train.c and lora.c in PyTorch and JAX. It answers as timing.h says."""

import argparse
import itertools
import time
from collections.abc import Callable, Iterable
from typing import Any

from python_peers import Work, take_turns

PIXELS, HIDDEN, CLASSES, MLP_BATCH = 784, 256, 10, 64
LAYERS, WIDTH, HEADS, BYTES, GPT_BATCH, TOKENS = 4, 128, 4, 256, 16, 128
LORA_BATCH, RANK = 4, 8
BATCHES = 8


def torch_step(
    loss_of: Callable[[Any, Any], Any],
    parameters: Iterable[Any],
    batches: list[Any],
    clips: bool = False,
) -> Work:
    import torch

    trained = list(parameters)
    adamw = torch.optim.AdamW(trained, weight_decay=0.01, fused=True)
    turns = itertools.cycle(batches)

    def step() -> object:
        adamw.zero_grad()
        loss = loss_of(*next(turns))
        loss.backward()
        if clips:
            torch.nn.utils.clip_grad_norm_(trained, 1)
        adamw.step()
        return loss.item()

    return step


def torch_mlp(_: argparse.Namespace) -> Work:
    import torch
    from torch import nn

    model = nn.Sequential(nn.Linear(PIXELS, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, CLASSES))
    batches = [
        (torch.rand(MLP_BATCH, PIXELS) * 2 - 1, torch.randint(CLASSES, (MLP_BATCH,)))
        for _ in range(BATCHES)
    ]
    return torch_step(
        lambda x, labels: nn.functional.cross_entropy(model(x), labels), model.parameters(), batches
    )


def torch_gpt(_: argparse.Namespace) -> Work:
    import torch
    from torch import nn
    from torch.nn import functional

    def block() -> Any:
        norms = [nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)]
        sizes = ((1, 3), (1, 1), (1, 4), (4, 1))
        return nn.ModuleList([*norms, *(nn.Linear(a * WIDTH, b * WIDTH) for a, b in sizes)])

    table, places = (nn.Parameter(torch.randn(count, WIDTH) * 0.02) for count in (BYTES, TOKENS))
    blocks: Any = nn.ModuleList(block() for _ in range(LAYERS))
    norm = nn.LayerNorm(WIDTH)

    def loss_of(ids: Any, labels: Any) -> Any:
        x = functional.embedding(ids, table) + places
        for norm1, norm2, qkv, out, up, down in blocks:
            parts = qkv(norm1(x)).split(WIDTH, -1)
            q, k, v = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in parts)
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + out(mixed.transpose(1, 2).flatten(2))
            x = x + down(functional.gelu(up(norm2(x))))
        logits = functional.linear(norm(x), table)
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())

    batches = [tuple(torch.randint(BYTES, (2, GPT_BATCH, TOKENS))) for _ in range(BATCHES)]
    return torch_step(loss_of, [table, places, *blocks.parameters(), *norm.parameters()], batches)


def torch_lora(options: argparse.Namespace) -> Work:
    """SmolLM2-135M with dense frozen weights: PyTorch itself has no gradient through 4 bits."""
    import torch
    from torch import nn
    from transformers import AutoModelForCausalLM, LlamaConfig

    sizes: dict[str, Any] = {
        "vocab_size": 49152,
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": 30,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "tie_word_embeddings": True,
    }
    dtype = getattr(torch, options.dtype)
    factory: Any = AutoModelForCausalLM
    model = factory.from_config(LlamaConfig(**sizes), dtype=dtype).requires_grad_(False)
    adapters: list[Any] = []

    def adapt(layer: Any) -> None:
        a = nn.Parameter(torch.randn(RANK, layer.in_features) * layer.in_features**-0.5)
        b = nn.Parameter(torch.zeros(layer.out_features, RANK))
        adapters.extend((a, b))
        layer.register_forward_hook(lambda _, x, y: y + x[0] @ a.to(dtype).T * 2 @ b.to(dtype).T)

    for name, layer in model.named_modules():
        if name.endswith("_proj"):
            adapt(layer)

    def loss_of(ids: Any, labels: Any) -> Any:
        logits = model(ids, use_cache=False).logits.float()
        return nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())

    batch = tuple(torch.randint(sizes["vocab_size"], (2, LORA_BATCH, TOKENS)))
    return torch_step(loss_of, adapters, [batch], clips=True)


def jax_mlp(_: argparse.Namespace) -> Work:
    import jax
    import jax.numpy as jnp
    import numpy as np

    random = np.random.default_rng(1)
    shapes = ((PIXELS, HIDDEN), (HIDDEN,), (HIDDEN, CLASSES), (CLASSES,))
    weights = [random.normal(0, 0.03, shape).astype(np.float32) for shape in shapes]
    state = jax.device_put(([(w, w * 0, w * 0) for w in weights], np.float32(0)))
    inputs = random.uniform(-1, 1, (BATCHES, MLP_BATCH, PIXELS)).astype(np.float32)
    labels = random.integers(0, CLASSES, (BATCHES, MLP_BATCH), np.int32)
    turns = itertools.cycle(jax.device_put(list(zip(inputs, labels, strict=True))))

    def loss_of(w: Any, x: Any, y: Any) -> Any:
        logits = jax.nn.relu(x @ w[0] + w[1]) @ w[2] + w[3]
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], 1).mean()

    def update(old: Any, x: Any, y: Any) -> Any:
        slots, count = old[0], old[1] + 1
        loss, gradients = jax.value_and_grad(loss_of)([slot[0] for slot in slots], x, y)
        new = []
        for (w, m, v), g in zip(slots, gradients, strict=True):
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
            change = m / (jnp.sqrt(v * (1 / (1 - 0.999**count))) + 1e-8)
            new.append((w * (1 - 1e-5) - change * (1e-3 / (1 - 0.9**count)), m, v))
        return (new, count), loss

    compiled = jax.jit(update, donate_argnums=0)

    def step() -> object:
        nonlocal state
        state, loss = compiled(state, *next(turns))
        return float(loss)

    return step


def main() -> None:
    makers = {make.__name__: make for make in (torch_mlp, torch_gpt, torch_lora, jax_mlp)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=makers)
    parser.add_argument("--threads", type=int, default=1, help="JAX takes every core regardless")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--turns", action="store_true")
    options = parser.parse_args()
    if options.work.startswith("torch"):
        import torch

        torch.set_num_threads(options.threads)
    step = makers[options.work](options)
    if options.turns:
        take_turns(step)
    else:
        started = time.perf_counter()
        step()
        print("start", (time.perf_counter() - started) * 1e3)


if __name__ == "__main__":
    main()
