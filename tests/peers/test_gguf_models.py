"""Tokenizers and language models from GGUF files that the gguf package writes."""

import array
import json

import gguf
import pytest
import torch
import transformers as hf
from model_cases import (
    CHATML,
    LLAMAS,
    assert_near,
    chat_ids,
    finish_gguf,
    random_ids,
    random_llama,
    reference_greedy,
)
from tokenizer_cases import SAMPLES, Pair, random_texts, source_texts, trained_sentencepiece
from tokenizers import Tokenizer

pytest_plugins = ["model_fixtures"]

Type = gguf.TokenType
ARCHITECTURES = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}


def add_byte_level(writer, peer, pre):
    added = peer.get_added_tokens_decoder()
    kinds = {
        id: Type.CONTROL if token.special else Type.USER_DEFINED for id, token in added.items()
    }
    ids = range(peer.get_vocab_size())
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list([peer.id_to_token(id) for id in ids])
    writer.add_token_types([kinds.get(id, Type.NORMAL) for id in ids])
    writer.add_token_merges(
        [" ".join(pair) for pair in json.loads(peer.to_str())["model"]["merges"]]
    )
    if start := peer.encode("").ids:
        writer.add_bos_token_id(*start)


def add_sentencepiece(writer):
    peer = trained_sentencepiece()
    ids = range(len(peer))
    kinds = {0: Type.UNKNOWN, 1: Type.CONTROL, 2: Type.CONTROL}
    writer.add_tokenizer_model("llama")
    writer.add_token_list([peer.id_to_piece(id) for id in ids])
    writer.add_token_scores([peer.get_score(id) for id in ids])
    writer.add_token_types(
        [kinds.get(id, Type.BYTE if peer.is_byte(id) else Type.NORMAL) for id in ids]
    )
    return peer


@pytest.mark.parametrize(
    ("name", "pre"),
    [("gpt2", "gpt-2"), ("smollm2", "smollm"), ("qwen2", "qwen2"), ("llama3", "llama-bpe")],
)
def test_byte_level_tokenizers(name, pre, build, tmp_path):
    peer = Pair.named(build, name, tmp_path).peer
    writer = gguf.GGUFWriter(tmp_path / "tokenizer.gguf", "llama")
    add_byte_level(writer, peer, pre)
    pair = Pair(build, finish_gguf(writer), peer)
    pair.check_encode(SAMPLES)
    pair.check_decode(pair.check_encode(SAMPLES + random_texts(500), parse_special=True), False)


def test_a_sentencepiece_tokenizer(build, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "tokenizer.gguf", "llama")
    peer = add_sentencepiece(writer)
    pair = Pair(build, finish_gguf(writer), peer)
    texts = [*SAMPLES, *random_texts(2000), *source_texts(), " " * 43_000, "-" * 43_000]
    records = list(pair.run("encode", [text.encode() for text in texts]))
    expected = peer.encode(texts, add_bos=True)
    assert [array.array("i", record).tolist() for record in records] == expected
    decoded = pair.run("decode", records)
    for ids in expected:
        whole, *pieces = (next(decoded).decode() for _ in range(len(ids) + 2))
        assert whole == "".join(pieces) == peer.decode(ids)


def tensors_of(model):
    """By the names that the gguf package knows. They are views, so writing changes the model."""
    for name, tensor in model.named_parameters():
        if name.endswith("experts.gate_up_proj"):
            for part, half in zip(("gate", "up"), tensor.chunk(2, dim=1), strict=True):
                yield name.replace("gate_up_proj", f"{part}_proj.weight"), half
        else:
            yield name + ".weight" * name.endswith("experts.down_proj"), tensor


def convert(model, path, quant=None):
    """Lays `model` out as llama.cpp's converter does, and rounds its weights as the file's are."""
    config = model.config
    family = config.model_type.replace("_", "").replace("mistral", "llama")
    writer = gguf.GGUFWriter(path, family)
    head_size = model.model.layers[0].self_attn.head_dim
    base = config.rope_parameters["rope_theta"]
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_size)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(base)
    if family == "qwen3moe":
        writer.add_expert_used_count(config.num_experts_per_tok)
    if config.rope_parameters["rope_type"] == "llama3":
        plain = base ** -(torch.arange(0, head_size, 2) / head_size)
        writer.add_tensor("rope_freqs.weight", (plain / model.model.rotary_emb.inv_freq).numpy())

    names = gguf.get_tensor_name_map(ARCHITECTURES[family], config.num_hidden_layers)
    for name, tensor in tensors_of(model):
        kind = quant if tensor.ndim > 1 and not name.endswith("gate.weight") else None
        values = tensor.numpy().copy()
        if kind:
            values = gguf.quantize(values, kind)
            tensor.copy_(torch.from_numpy(gguf.dequantize(values, kind)))
        if family == "llama" and name.split(".")[-2] in ("q_proj", "k_proj"):
            halves = values.reshape(-1, 2, head_size // 2, *values.shape[1:])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), values, raw_dtype=kind)
    return writer


@pytest.mark.parametrize(
    "name", ["tied", "biases", "wide heads", "llama 3 rope", "qwen 2", "qwen 3", "qwen 3 experts"]
)
@pytest.mark.parametrize("quant", [None, gguf.GGMLQuantizationType.Q4_0], ids=["F32", "Q4_0"])
def test_random_models(name, quant, tmp_path, logits):
    model = random_llama(tmp_path, **LLAMAS[name])
    path = finish_gguf(convert(model, tmp_path / "model.gguf", quant))
    assert_near(logits(path, random_ids(), "--bits=32"), model(random_ids()).logits)


def test_a_config_beside_the_file_is_ignored(tmp_path, logits):
    model = random_llama(tmp_path)
    finish_gguf(convert(model, tmp_path / "model.gguf"))
    (tmp_path / "model.safetensors").unlink()
    assert_near(logits(tmp_path, random_ids(), "--bits=32"), model(random_ids()).logits)


def test_chat_and_end_tokens(tmp_path, greedy):
    model = random_llama(tmp_path)
    template = "{{ '<|im_start|>system\\nBe brief.<|im_end|>\\n' }}" + CHATML
    hf.AutoTokenizer.from_pretrained(tmp_path, chat_template=template).save_pretrained(tmp_path)
    expected = reference_greedy(model, chat_ids(tmp_path, "Hello"), 16)

    writer = convert(model, tmp_path / "model.gguf")
    add_byte_level(writer, Tokenizer.from_file(str(tmp_path / "tokenizer.json")), "smollm")
    writer.add_chat_template(
        [{"name": "default", "template": template}, {"name": "rag", "template": "other"}]
    )
    writer.add_eos_token_id(expected[10])
    assert greedy(finish_gguf(writer), "Hello", 16) == expected[: expected.index(expected[10])]


def test_a_continuation_keeps_its_first_space(tmp_path, generate):
    model = random_llama(tmp_path)
    writer = convert(model, tmp_path / "model.gguf")
    peer = add_sentencepiece(writer)
    # Only tokens that start a word with "t" get a logit but 0.
    silent = torch.ones(model.config.vocab_size, dtype=torch.bool)
    silent[[id for id in range(len(peer)) if peer.id_to_piece(id).startswith("▁t")]] = False
    writer.tensors[0]["output.weight"].tensor[silent.numpy()] = 0
    text = generate(finish_gguf(writer), "--temperature=0", "--tokens=1", "Hello").stdout
    assert text.startswith(" t")


UNUSED = [
    "blk.1.attn_sinks.weight",
    "blk.0.attn_q_norm.weight",
    "blk.0.ffn_gate_inp.weight",
    "blk.0.ffn_norm.bias",
    "output_norm.bias",
]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda w: w.add_string("general.architecture", "gemma3"), '"gemma3" is not implemented'),
        (
            lambda w: w.add_string("llama.rope.scaling.type", "yarn"),
            '"llama.rope.scaling.type": "yarn"',
        ),
        (lambda w: w.add_rope_scaling_factor(4), "llama.rope.scaling.factor"),
        (lambda w: w.add_rope_dimension_count(8), "llama.rope.dimension_count"),
        (lambda w: w.add_sliding_window(8), "llama.attention.sliding_window"),
        (lambda w: w.add_head_count([4, 2]), "should be a positive number"),
        (lambda w: w.add_block_count(3), "has 3 layers"),
        (lambda w: w.add_block_count(1), "the tensor blk.1."),
        *(
            (lambda w, name=name: w.add_tensor(name, torch.ones(16).numpy()), f"the tensor {name}")
            for name in UNUSED
        ),
        (lambda w: None, "tokenizer.ggml.model is missing"),
    ],
)
def test_what_is_not_implemented_is_named(change, complaint, tmp_path, generate):
    writer = convert(random_llama(tmp_path), tmp_path / "model.gguf")
    change(writer)
    assert complaint in generate(finish_gguf(writer), "Hello", status=1).stderr
