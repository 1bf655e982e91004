"""PyTorch models as users export them, with their dynamic axes, and inputs of any size for them."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

Inputs = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Exportable:
    model: Any
    forward: Callable[..., tuple[Any, ...]]  # from the inputs in order to the outputs in order
    inputs: Callable[..., Inputs]  # from sizes; their defaults differ, so none is taken for another
    axes: dict[str, dict[int, str]]  # the dynamic ones, by input
    outputs: list[str]

    def export(self, path: Path, dynamo: bool, opset: int | None = None) -> None:
        forward = self.forward

        class Flat(torch.nn.Module):  # type: ignore[misc]
            def forward(self, *inputs: Any) -> tuple[Any, ...]:
                return forward(*inputs)

        module = Flat()
        module.model = self.model
        examples = self.inputs()
        shapes = (tuple(self.axes[name] for name in examples),)
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                module.eval(),
                tuple(torch.from_numpy(values) for values in examples.values()),
                str(path),
                input_names=list(examples),
                output_names=self.outputs,
                opset_version=opset,
                dynamo=dynamo,
                external_data=False,
                verbose=False,
                **({"dynamic_shapes": shapes} if dynamo else {"dynamic_axes": self.axes}),
            )


def floats(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def ids(vocabulary: int, *shape: int) -> NDArray[np.int64]:
    return np.random.default_rng(shape).integers(0, vocabulary, shape)


def vit(model: Any) -> Exportable:
    side = model.config.image_size
    return Exportable(
        model,
        lambda pixels: (model(pixels).logits,),
        lambda batch=2: {"pixel_values": floats(batch, 3, side, side)},
        {"pixel_values": {0: "batch"}},
        ["logits"],
    )


def cached_decoder(model: Any) -> Exportable:
    """A language model that takes each layer's keys and values, and gives them back longer."""
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    size = config.hidden_size // config.num_attention_heads
    entries = [f"{i}.{kind}" for i in range(config.num_hidden_layers) for kind in ("key", "value")]

    def forward(tokens: Any, mask: Any, *past: Any) -> tuple[Any, ...]:
        cache = transformers.DynamicCache(config=config)
        for i, layer in enumerate(cache.layers):
            layer.lazy_initialization(past[2 * i], past[2 * i + 1])
            layer.keys, layer.values = past[2 * i : 2 * i + 2]
        logits = model(tokens, attention_mask=mask, past_key_values=cache, use_cache=True).logits
        return (logits, *(each for layer in cache.layers for each in (layer.keys, layer.values)))

    def inputs(batch: int = 2, tokens: int = 3, past: int = 5) -> Inputs:
        cache = floats(len(entries), batch, heads, past, size)
        return {
            "input_ids": ids(config.vocab_size, batch, tokens),
            "attention_mask": np.ones((batch, past + tokens), np.int64),
            **{f"past.{entry}": values for entry, values in zip(entries, cache, strict=True)},
        }

    axes = {"input_ids": {0: "batch", 1: "tokens"}, "attention_mask": {0: "batch", 1: "total"}}
    axes |= {f"past.{entry}": {0: "batch", 2: "past"} for entry in entries}
    return Exportable(
        model, forward, inputs, axes, ["logits", *(f"present.{entry}" for entry in entries)]
    )


def whisper_encoder(model: Any) -> Exportable:
    encoder, config = model.get_encoder(), model.config
    shape = (config.num_mel_bins, 2 * config.max_source_positions)
    return Exportable(
        encoder,
        lambda features: (encoder(features).last_hidden_state,),
        lambda batch=2: {"input_features": floats(batch, *shape)},
        {"input_features": {0: "batch"}},
        ["last_hidden_state"],
    )


def whisper_decoder(model: Any) -> Exportable:
    config = model.config

    def forward(tokens: Any, heard: Any) -> tuple[Any, ...]:
        # Without a cache, the model looks for packed sequences, which TorchScript cannot export.
        hidden = model.get_decoder()(tokens, encoder_hidden_states=heard, use_cache=True)
        return (model.proj_out(hidden.last_hidden_state),)

    def inputs(batch: int = 2, tokens: int = 3, frames: int = 5) -> Inputs:
        return {
            "input_ids": ids(config.vocab_size, batch, tokens),
            "encoder_hidden_states": floats(batch, frames, config.d_model),
        }

    axes = {
        "input_ids": {0: "batch", 1: "tokens"},
        "encoder_hidden_states": {0: "batch", 1: "frames"},
    }
    return Exportable(model, forward, inputs, axes, ["logits"])


def lstm(width: int, hidden: int, bidirectional: bool) -> Exportable:
    model = torch.nn.LSTM(width, hidden, 2, batch_first=True, bidirectional=bidirectional)

    def forward(x: Any) -> tuple[Any, ...]:
        y, state = model(x)
        return (y, *state)

    return Exportable(
        model,
        forward,
        lambda batch=2, steps=3: {"x": floats(batch, steps, width)},
        {"x": {0: "batch", 1: "steps"}},
        ["y", "hidden", "cell"],
    )


def whisper_tiny() -> Any:
    return transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")


PUBLISHED: dict[str, Callable[[], Exportable]] = {
    "vit": lambda: vit(
        transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    ),
    "gpt2": lambda: cached_decoder(
        transformers.GPT2LMHeadModel.from_pretrained("openai-community/gpt2")
    ),
    "whisper-encoder": lambda: whisper_encoder(whisper_tiny()),
    "whisper-decoder": lambda: whisper_decoder(whisper_tiny()),
    "lstm": lambda: lstm(128, 256, bidirectional=False),
}
