"""Transformers and an LSTM from both of PyTorch's exporters, against ONNX Runtime."""

import json
from collections import Counter

import numpy as np
import pytest
import torch
import transformers as hf
from huggingface_hub import hf_hub_download
from onnx_cases import Model

import torch_exports

WIDTH, HEADS, VOCABULARY = 48, 4, 99
# Without these a small model's attention is nearly uniform, and its activations nearly linear.
SPREAD = 0.2

# Opset 14 has no LayerNormalization or Gelu.
EXPORTERS = {
    "dynamo": (True, None, "sdpa"),
    "torchscript": (False, None, "sdpa"),
    "torchscript-14-eager": (False, 14, "eager"),
}
each_exporter = pytest.mark.parametrize("exporter", EXPORTERS)


class Export(Model):
    def check_each(self, inputs):
        """Gives the outputs by name."""
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.check(inputs, tolerance=2e-5), strict=True))

    def assert_fused(self, **counts):
        """Gives the attention nodes."""
        text = self.tgraph("inspect", "--json")
        assert "?0" not in text, "a size is left for the run to compute"
        nodes = json.loads(text)["graph"]["nodes"]
        found = Counter(node["op"] for node in nodes)
        counts |= dict.fromkeys(["softmax", "matmul", "erf", "sqrt"], 0)
        assert {op: found[op] for op in counts} == counts
        return [node for node in nodes if node["op"] == "attention"]


@pytest.fixture
def export(build, tmp_path, exporter):
    def make(describe, kind=None, config=None):
        dynamo, opset, attention = EXPORTERS[exporter]
        torch.manual_seed(1)
        exportable = describe(
            kind._from_config(config, attn_implementation=attention) if kind else None
        )
        with torch.no_grad():
            for weight in exportable.model.parameters():
                weight += SPREAD * torch.randn_like(weight)
        exportable.export(tmp_path / "model.onnx", dynamo, opset)
        return Export(build, tmp_path / "model.onnx", tmp_path), exportable.inputs

    return make


def is_causal(attention):
    return bool(attention["attributes"]["has_positions"])


def test_published_minilm(build, tmp_path):
    model = Export(build, hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), tmp_path)
    model.assert_fused(attention=6, layer_norm=13, gelu=6)
    for lengths in ([1], [16], [37, 5, 0], [300, 290]):
        mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
        ids = torch_exports.ids(30000, *mask.shape)
        model.check_each({"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2})


@each_exporter
def test_vit(export):
    config = hf.ViTConfig(
        hidden_size=WIDTH,
        num_hidden_layers=2,
        num_attention_heads=HEADS,
        intermediate_size=64,
        image_size=32,
        patch_size=8,
    )
    model, inputs = export(torch_exports.vit, hf.ViTForImageClassification, config)
    model.assert_fused(attention=2, layer_norm=5, gelu=2)
    for batch in (1, 3):
        model.check_each(inputs(batch))


def check_decoding(model, inputs):
    model.check_each(inputs(1, 1, 0))
    model.check_each(inputs(1, 270, 20))
    # The second row is padded on the left, so its first queries see no key.
    fed = inputs(2, 7, 0)
    fed["attention_mask"][1, :3] = 0
    for _ in range(3):
        outputs = model.check_each(fed)
        fed = {
            "input_ids": outputs.pop("logits")[:, -1:].argmax(-1),
            "attention_mask": np.pad(fed["attention_mask"], ((0, 0), (0, 1)), constant_values=1),
            **{name.replace("present", "past"): values for name, values in outputs.items()},
        }


@each_exporter
def test_gpt2_with_its_cache(export):
    config = hf.GPT2Config(n_embd=WIDTH, n_layer=2, n_head=HEADS, vocab_size=VOCABULARY)
    model, inputs = export(torch_exports.cached_decoder, hf.GPT2LMHeadModel, config)
    assert all(map(is_causal, model.assert_fused(attention=2, layer_norm=5, gelu_tanh=2)))
    check_decoding(model, inputs)


@each_exporter
def test_llama_with_its_cache(export):
    config = hf.LlamaConfig(
        hidden_size=WIDTH,
        num_hidden_layers=1,
        num_attention_heads=HEADS,
        num_key_value_heads=2,
        intermediate_size=64,
        vocab_size=VOCABULARY,
    )
    model, inputs = export(torch_exports.cached_decoder, hf.LlamaForCausalLM, config)
    assert all(map(is_causal, model.assert_fused(attention=1, rms_norm=3, rope=2, silu=1)))
    check_decoding(model, inputs)


WHISPER = {
    "d_model": WIDTH,
    "vocab_size": VOCABULARY,
    "pad_token_id": 0,
    "max_source_positions": 30,
    **{
        f"{part}_{name}": value
        for part in ("encoder", "decoder")
        for name, value in (("layers", 1), ("attention_heads", HEADS), ("ffn_dim", 64))
    },
}


@each_exporter
def test_whisper_encoder(export):
    config = hf.WhisperConfig(**WHISPER)
    kind = hf.WhisperForConditionalGeneration
    model, inputs = export(torch_exports.whisper_encoder, kind, config)
    model.assert_fused(attention=1, layer_norm=3, gelu=3)
    for batch in (1, 3):
        model.check_each(inputs(batch))


@each_exporter
def test_whisper_decoder(export):
    config = hf.WhisperConfig(**WHISPER)
    kind = hf.WhisperForConditionalGeneration
    model, inputs = export(torch_exports.whisper_decoder, kind, config)
    attentions = model.assert_fused(attention=2, layer_norm=4, gelu=1)
    assert sorted(map(is_causal, attentions)) == [False, True]
    for sizes in ((1, 1, 30), (3, 9, 1), (1, 300, 400)):
        model.check_each(inputs(*sizes))


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_lstm(export):
    model, inputs = export(lambda _: torch_exports.lstm(12, 20, bidirectional=True))
    assert "?0" not in model.tgraph("inspect", "--json")
    for sizes in ((1, 1), (2, 3), (5, 40)):
        model.check_each(inputs(*sizes))
