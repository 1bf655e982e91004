"""GGUF files with random weights, for the peers."""

from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from bench import Bench
from models import Model

DISTINCT_BLOCKS = 4099  # a matrix repeats them
CONTEXT = 8192

# Where a block keeps its f16 scales. Its other bytes may have any value.
SCALE_OFFSETS = {
    **dict.fromkeys(("Q4_0", "Q5_0", "Q8_0", "IQ4_NL", "IQ4_XS"), (0,)),
    **dict.fromkeys(("Q4_1", "Q5_1", "Q4_K", "Q5_K"), (0, 2)),
    "Q2_K": (80, 82),
    "Q3_K": (108,),
    "Q6_K": (208,),
}


def suits(model: Model, type_name: str) -> bool:
    """Whether the model's rows are whole blocks."""
    block, _ = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[type_name]]
    return model.width % block == 0 and model.inner % block == 0


def random_blocks(type_name: str, deviation: float) -> NDArray[np.uint8]:
    kind = gguf.GGMLQuantizationType[type_name]
    block, size = gguf.GGML_QUANT_SIZES[kind]
    random = np.random.default_rng(1)
    if type_name not in SCALE_OFFSETS:
        values = random.normal(0, deviation, (DISTINCT_BLOCKS, block)).astype(np.float32)
        return gguf.quantize(values, kind).view(np.uint8)

    blocks = random.integers(0, 256, (DISTINCT_BLOCKS, size), dtype=np.uint8)
    signs = random.choice([-1, 1], (DISTINCT_BLOCKS, 1))

    def set_scales(scale: float) -> None:
        for offset in SCALE_OFFSETS[type_name]:
            blocks[:, offset : offset + 2] = (signs * scale).astype("<f2").view(np.uint8)

    set_scales(1)
    set_scales(deviation / float(gguf.dequantize(blocks, kind).std()))
    return blocks


def layer_matrices(model: Model) -> dict[str, tuple[int, ...]]:
    width, inner = model.width, model.inner
    if model.family == "gpt2":
        return {
            "attn_qkv": (3 * width, width),
            "attn_output": (width, width),
            "ffn_up": (inner, width),
            "ffn_down": (width, inner),
        }
    suffix, stack = ("_exps", (model.experts,)) if model.experts else ("", ())
    return {
        "attn_q": (width, width),
        "attn_k": (model.kv_width, width),
        "attn_v": (model.kv_width, width),
        "attn_output": (width, width),
        f"ffn_gate{suffix}": (*stack, inner, width),
        f"ffn_up{suffix}": (*stack, inner, width),
        f"ffn_down{suffix}": (*stack, width, inner),
    }


def matrices(model: Model) -> Iterator[tuple[str, tuple[int, ...]]]:
    yield "token_embd", (model.vocabulary, model.width)
    if model.family == "gpt2":
        yield "position_embd", (CONTEXT, model.width)
    for layer in range(model.layers):
        for name, shape in layer_matrices(model).items():
            yield f"blk.{layer}.{name}", shape


def float_tensors(model: Model) -> Iterator[tuple[str, NDArray[np.float32]]]:
    norms = [f"blk.{i}.{name}" for i in range(model.layers) for name in ("attn_norm", "ffn_norm")]
    for name in ["output_norm", *norms]:
        yield f"{name}.weight", np.ones(model.width, np.float32)
        if model.family == "gpt2":
            yield f"{name}.bias", np.zeros(model.width, np.float32)
    random = np.random.default_rng(2)
    for layer in range(model.layers):
        for name, shape in layer_matrices(model).items():
            is_qkv = name in ("attn_q", "attn_k", "attn_v")
            if model.family == "gpt2" or (model.family == "qwen2" and is_qkv):
                yield f"blk.{layer}.{name}.bias", np.zeros(shape[0], np.float32)
        if model.experts:
            router = random.normal(0, 0.03, (model.experts, model.width))
            yield f"blk.{layer}.ffn_gate_inp.weight", router.astype(np.float32)


def describe(writer: gguf.GGUFWriter, model: Model) -> None:
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(model.vocabulary)
    writer.add_context_length(CONTEXT)
    writer.add_block_count(model.layers)
    writer.add_embedding_length(model.width)
    writer.add_feed_forward_length(model.inner)
    writer.add_head_count(model.heads)
    writer.add_head_count_kv(model.kv_heads)
    writer.add_layer_norm_eps(1e-5)
    writer.add_layer_norm_rms_eps(1e-5)
    if model.experts:
        writer.add_expert_count(model.experts)
        writer.add_expert_used_count(model.chosen_experts)


def write(model: Model, type_name: str, path: Path) -> None:
    kind = gguf.GGMLQuantizationType[type_name]
    blocks = random_blocks(type_name, model.width**-0.5)
    shapes = {name: gguf.quant_shape_to_byte_shape(shape, kind) for name, shape in matrices(model)}
    # Every matrix is a view of the start of this.
    largest = max(int(np.prod(shape)) for shape in shapes.values())
    data = np.resize(blocks, largest)

    writer = gguf.GGUFWriter(path, model.family)
    describe(writer, model)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", data[: np.prod(shape)].reshape(shape), raw_dtype=kind)
    for name, values in float_tensors(model):
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def random_gguf(bench: Bench, model: Model, type_name: str) -> Path:
    name = f"random-{model.name}-{model.layers}-layers-{type_name}.gguf"
    return bench.cached_file(name, lambda path: write(model, type_name, path))
