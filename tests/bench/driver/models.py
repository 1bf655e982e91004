"""The language models' sizes, and the least work that a token takes."""

from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True)
class Model:
    name: str
    family: str  # GGUF's name
    layers: int
    width: int
    inner: int
    heads: int
    kv_heads: int
    vocabulary: int
    experts: int = 0
    chosen_experts: int = 0

    @property
    def kv_width(self) -> int:
        return self.width // self.heads * self.kv_heads

    def with_layers(self, layers: int) -> Self:
        return replace(self, layers=layers)

    @property
    def layer_weights(self) -> int:
        """Those that one token uses."""
        matrices = (2 if self.family == "gpt2" else 3) * (self.chosen_experts or 1)
        return self.width * (2 * self.width + 2 * self.kv_width + matrices * self.inner)

    def prompt_operations(self, tokens: int) -> float:
        """For one token, in products with weights. Most of the last layer sees one token only."""
        last_keys_and_values = 2 * self.width * self.kv_width
        for_each = (self.layers - 1) * self.layer_weights + last_keys_and_values
        for_last = self.layer_weights - last_keys_and_values + self.vocabulary * self.width
        return 2 * (for_each + for_last / tokens)

    def weight_bytes(self, bits: float) -> float:
        return (self.layers * self.layer_weights + self.vocabulary * self.width) * bits / 8

    def cache_bytes(self, tokens: float) -> float:
        return self.layers * 2 * self.kv_width * 2 * tokens


# architectures.c has the same sizes.
SMOLLM = Model("135M", "llama", 30, 576, 1536, 9, 3, 49152)
LLAMA = Model("1B", "llama", 16, 2048, 8192, 32, 8, 128256)
QWEN = Model("0.5B", "qwen2", 24, 896, 4864, 14, 2, 151936)
GPT2 = Model("GPT-2", "gpt2", 12, 768, 3072, 12, 12, 50257)
MIXTURE = Model("MoE", "llama", 8, 1024, 512, 16, 8, 49152, experts=32, chosen_experts=8)


@dataclass(frozen=True)
class Format:
    name: str  # bench_llama's
    bits: float  # for a weight, scales included
    peer_types: tuple[str, ...]  # GGUF's of like size; a peer gets the one it is fastest on


AFFINE4 = Format("affine4", 4.5, ("Q4_0", "IQ4_NL", "Q4_K", "IQ4_XS"))
AFFINE8 = Format("affine8", 8.5, ("Q8_0",))
BF16 = Format("bf16", 16, ("BF16",))
FORMATS = [
    Format("affine2", 2.5, ("Q2_K",)),
    Format("affine3", 3.5, ("Q3_K",)),
    Format("affine5", 5.5, ("Q5_0", "Q5_K")),
    Format("affine6", 6.5, ("Q6_K",)),
    AFFINE8,
    Format("mxfp4", 4.25, ("MXFP4",)),
    Format("mxfp8", 8.25, ("Q8_0",)),
    Format("nvfp4", 4.5, ("Q4_0",)),
    Format("f16", 16, ("F16",)),
    Format("Q4_0", 4.5, ("Q4_0",)),
    Format("Q4_1", 5, ("Q4_1",)),
    Format("Q5_0", 5.5, ("Q5_0",)),
    Format("Q5_1", 6, ("Q5_1",)),
    Format("Q8_0", 8.5, ("Q8_0",)),
    Format("Q2_K", 2.625, ("Q2_K",)),
    Format("Q3_K", 3.4375, ("Q3_K",)),
    Format("Q4_K", 4.5, ("Q4_K",)),
    Format("Q5_K", 5.5, ("Q5_K",)),
    Format("Q6_K", 6.5625, ("Q6_K",)),
]


@dataclass(frozen=True)
class Work:
    """A prompt of `tokens`, or decoding that many after `depth` in each of `batch` sequences."""

    phase: str
    tokens: int
    depth: int = 0
    batch: int = 1
