"""Files and quantization against MLX, NumPy and the safetensors and gguf packages."""

import json
from pathlib import Path

import gguf
import mlx.core as mx
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from mlx import nn
from mlx.utils import tree_flatten
from model_cases import finish_gguf, run

mx.set_default_device(mx.cpu)

NUMPY_DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
SHAPES = [(), (0,), (2, 0), (3,), (2, 3, 5)]


@pytest.fixture
def tool(build):
    def lines(*words, fails=False):
        done = run(build / "tests/io/files_tool", *words, status=fails)
        return done.stderr if fails else done.stdout.splitlines()

    return lines


def random_array(dtype, shape):
    generator = np.random.default_rng(0)
    if dtype == "?":
        return np.asarray(generator.random(shape) < 0.5)
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(generator.bytes(size), dtype).reshape(shape)


def assert_same(actual, expected):
    """Compares bits, for NumPy or MLX arrays."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if isinstance(actual, mx.array):
        is_bf16 = actual.dtype == mx.bfloat16
        actual, expected = (
            np.array(a.view(mx.uint16) if is_bf16 else a) for a in (actual, expected)
        )
    assert actual.tobytes() == expected.tobytes()


def assert_all_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_same(actual[name], expected[name])


def every_array():
    return {
        f"{np.dtype(dtype)}.{i}": random_array(dtype, shape)
        for dtype in NUMPY_DTYPES
        for i, shape in enumerate(SHAPES)
    }


def test_safetensors_both_ways(tool, tmp_path):
    arrays = every_array() | {'odd "name"\\\n.слой': random_array("f4", (2,))}
    safetensors.numpy.save_file(arrays, tmp_path / "in.safetensors", {"note": "text"})
    tool("copy", tmp_path / "in.safetensors", tmp_path / "out.safetensors")
    assert_all_same(safetensors.numpy.load_file(tmp_path / "out.safetensors"), arrays)


def test_mlx_both_ways(tool, tmp_path):
    # MLX saves neither f64 nor, in some versions, empty arrays.
    arrays = {n: mx.array(a) for n, a in every_array().items() if a.size and a.dtype != "f8"}
    arrays["bf16"] = mx.array(random_array("u2", (3, 7))).view(mx.bfloat16)
    mx.save_safetensors(str(tmp_path / "in.safetensors"), arrays)
    tool("copy", tmp_path / "in.safetensors", tmp_path / "out.safetensors")
    assert_all_same(mx.load(str(tmp_path / "out.safetensors")), arrays)


def test_a_file_with_fp8_lists(tool, tmp_path):
    dtypes = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu, torch.complex64]
    tensors = {f"odd.{i}": torch.ones(2, 3).to(dtype) for i, dtype in enumerate(dtypes)}
    tensors["odd.4"] = torch.ones(2, 3, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    tensors["plain"] = torch.ones(2, dtype=torch.bfloat16)
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    expected = [f"odd.{i} buffer u8" for i in range(5)] + ["plain parameter bf16"]
    assert tool("list", tmp_path) == expected
    assert "odd.0: its dtype F8_E4M3" in tool("copy", tmp_path, tmp_path / "out", fails=True)


def test_shards_that_transformers_saves(tool, tmp_path):
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=50,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=11,
        num_attention_heads=2,
    )
    model = LlamaForCausalLM(config)
    model.save_pretrained(tmp_path / "shards", max_shard_size="20KB")
    assert len(list((tmp_path / "shards").glob("*.safetensors"))) > 2
    config.save_pretrained(tmp_path / "whole")
    tool("copy", tmp_path / "shards", tmp_path / "whole/model.safetensors")
    again = LlamaForCausalLM.from_pretrained(tmp_path / "whole")
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)


def save_mlx_folder(folder, default, overrides):
    model = nn.Sequential(*(nn.Linear(256, 8) for _ in range(4)))
    nn.quantize(
        model,
        **default,
        class_predicate=lambda path, layer: overrides.get(path, hasattr(layer, "to_quantized")),
    )
    weights = dict(tree_flatten(model.parameters()))
    # Dealt in turn, so that the parts of each layer lie in different shards.
    homes = {name: f"model-0000{i % 2 + 1}-of-00002.safetensors" for i, name in enumerate(weights)}
    for shard in set(homes.values()):
        own = {name: array for name, array in weights.items() if homes[name] == shard}
        mx.save_safetensors(str(folder / shard), own, {"format": "mlx"})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    (folder / "config.json").write_text(json.dumps({"quantization": default | overrides}))
    return model


def test_an_mlx_folder_with_overrides(tool, tmp_path):
    overrides = {
        "layers.1": {"bits": 6, "group_size": 128},
        "layers.2": False,
        "layers.3": {"bits": 8},
    }
    model = save_mlx_folder(tmp_path, {"bits": 3, "group_size": 32}, overrides)
    formats = [line for line in tool("list", tmp_path) if ".quant " in line]
    assert formats == [
        "layers.0.quant affine 3 32",
        "layers.1.quant affine 6 128",
        "layers.3.quant affine 8 64",
    ]
    for i in (0, 1, 3):
        layer = model.layers[i]
        tool("dequantize", tmp_path, f"layers.{i}", tmp_path / "dense.npy")
        expected = mx.dequantize(
            layer.weight, layer.scales, layer.biases, layer.group_size, layer.bits
        )
        assert_same(np.load(tmp_path / "dense.npy"), np.array(expected))
    tool("copy", tmp_path, tmp_path / "out.safetensors")
    model.load_weights(str(tmp_path / "out.safetensors"), strict=True)


FLOAT_MODES = {"mxfp4": (4, 32), "mxfp8": (8, 32), "nvfp4": (4, 16)}


def test_an_mlx_folder_in_the_float_modes(tool, tmp_path):
    overrides = {
        "layers.1": {"bits": 8, "group_size": 32, "mode": "mxfp8"},
        "layers.2": {"bits": 4, "group_size": 16, "mode": "nvfp4"},
    }
    model = save_mlx_folder(tmp_path, {"bits": 4, "group_size": 32, "mode": "mxfp4"}, overrides)
    tool("copy", tmp_path, tmp_path / "copy")
    for i, layer in enumerate(model.layers):
        tool("dequantize", tmp_path / "copy", f"layers.{i}", tmp_path / "dense.npy")
        expected = mx.dequantize(layer.weight, layer.scales, mode=layer.mode, dtype=mx.float32)
        assert_same(np.load(tmp_path / "dense.npy"), np.array(expected))


@pytest.mark.parametrize("mode", FLOAT_MODES)
def test_every_float_code_and_scale_decodes_as_in_mlx(tool, tmp_path, mode):
    bits, group_size = FLOAT_MODES[mode]
    weight = np.tile(np.arange(256, dtype="u1").view("u4"), (256, 1))
    scales = np.repeat(np.arange(256, dtype="u1")[:, None], 2048 // bits // group_size, 1)
    layer = {"a.weight": weight, "a.scales": scales}
    safetensors.numpy.save_file(layer, tmp_path / "model.safetensors")
    config = {"quantization": {"mode": mode, "bits": bits, "group_size": group_size}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    tool("dequantize", tmp_path, "a", tmp_path / "dense.npy")
    expected = mx.dequantize(mx.array(weight), mx.array(scales), mode=mode, dtype=mx.float32)
    numbers = ~np.isnan(np.array(expected))
    assert (np.isnan(np.load(tmp_path / "dense.npy")) != numbers).all()
    assert_same(np.load(tmp_path / "dense.npy")[numbers], np.array(expected)[numbers])


def awkward_weights():
    generator = np.random.default_rng(1)
    normal = generator.standard_normal((256, 384))
    rows = [
        normal * 0.02,
        normal * 10.0 ** generator.uniform(-12, 4, (256, 1)),
        normal + generator.uniform(-50, 50, (256, 1)),
        np.round(normal * 4) / 2,  # many ties
        np.abs(normal[:8]),
        -np.abs(normal[:8]),
        np.sign(normal[:8]),
        np.array([[0.0], [-0.0], [1], [-3], [1e-8], [1e-40], [65504]]) * np.ones(384),
    ]
    return np.concatenate(rows).astype(np.float32)


@pytest.mark.parametrize("group_size", [32, 64, 128])
@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 8])
def test_codes_equal_those_of_mlx(tool, tmp_path, bits, group_size):
    dtypes = {"f32": mx.float32, "f16": mx.float16, "bf16": mx.bfloat16}
    dense = {name: mx.array(awkward_weights()).astype(dtype) for name, dtype in dtypes.items()}
    dense["experts"] = dense["bf16"][:12].reshape(3, 4, -1)
    path = tmp_path / "model.safetensors"
    mx.save_safetensors(str(path), {f"{name}.weight": array for name, array in dense.items()})
    tool("quantize", path, path, "affine", bits, group_size)
    expected = {
        f"{name}.{part}": array
        for name, weight in dense.items()
        for part, array in zip(
            ["weight", "scales", "biases"], mx.quantize(weight, group_size, bits), strict=True
        )
    }
    assert_all_same(mx.load(str(path)), expected)


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16])
@pytest.mark.parametrize("mode", FLOAT_MODES)
def test_float_codes_equal_those_of_mlx(tool, tmp_path, mode, dtype):
    # MLX clips what nvfp4 cannot hold, and has other scales for zeros and subnormal numbers.
    peaks = np.abs(awkward_weights()).max(1)
    rows = (peaks > 1e-37) & (peaks < (2600 if mode == "nvfp4" else np.inf))
    dense = mx.array(awkward_weights()[rows]).astype(dtype)
    path = tmp_path / "model.safetensors"
    mx.save_safetensors(str(path), {"a.weight": dense})
    tool("quantize", path, path, mode, 0, 0)
    weight, scales = mx.quantize(dense, mode=mode)
    assert_all_same(mx.load(str(path)), {"a.weight": weight, "a.scales": scales})


def test_mlx_builds_its_layers_from_our_config(tool, tmp_path):
    model = nn.Sequential(nn.Linear(64, 8), nn.Linear(32, 8), nn.Linear(8, 8))
    path, config = tmp_path / "model.safetensors", tmp_path / "config.json"
    model.save_weights(str(path))
    config.write_text(' {"limit": Infinity}')
    tool("quantize", path, path, "affine", 3, 64)
    tool("quantize", path, path, "mxfp4", 0, 0)
    tool("config", path, config, config)
    settings = json.loads(config.read_text())
    assert settings["limit"] == np.inf
    formats = settings["quantization"]
    nn.quantize(
        model,
        **{key: formats[key] for key in ["group_size", "bits", "mode"]},
        class_predicate=lambda name, _: formats.get(name, f"{name}.scales" in mx.load(str(path))),
    )
    model.load_weights(str(path), strict=True)
    assert [getattr(layer, "mode", None) for layer in model.layers] == ["affine", "mxfp4", None]


GGUF = gguf.GGMLQuantizationType
BLOCK_TYPES = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]


def random_blocks(name, *rows):
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[GGUF[name]]
    return random_array("u1", (*rows, 1280 // block_size * block_bytes))


@pytest.mark.parametrize("options", [{}, {"split_max_tensors": 3}])
def test_gguf_blocks_decode_as_in_the_gguf_package(tool, tmp_path, options):
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama", **options)
    blocks = {name: random_blocks(name, 2, 30) for name in BLOCK_TYPES}
    for name, data in blocks.items():
        writer.add_tensor(f"{name}.weight", data, raw_dtype=GGUF[name])
    finish_gguf(writer)
    assert len(list(tmp_path.glob("*.gguf"))) == (4 if options else 1)
    tool("copy", tmp_path, tmp_path / "copy")
    for name, data in blocks.items():
        tool("dequantize", tmp_path / "copy", name, tmp_path / "dense.npy")
        with np.errstate(invalid="ignore"):  # random factors include infinities
            expected = gguf.dequantize(data, GGUF[name])
        np.testing.assert_array_equal(np.load(tmp_path / "dense.npy"), expected)


def saved_nodes(path):
    with safetensors.safe_open(path, "numpy") as file:
        return {node[0]: node[1:] for node in json.loads(file.metadata()["tgraph.tree"])}


def test_gguf_metadata_and_dense_tensors(tool, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
    writer.add_custom_alignment(256)
    writer.add_block_count(2)
    writer.add_rope_freq_base(0.5)
    writer.add_add_bos_token(True)
    writer.add_token_list(["a", "слово", b"\x00", b"\xff!"])
    writer.add_token_scores([-1.5, 2.0])
    writer.add_token_types([1, -3])
    writer.add_array("nested", [[1, 2], ["x"]])
    writer.add_chat_template([{"name": name, "template": name} for name in ["default", "rag"]])
    dtypes = ["i1", "i2", "i4", "i8", "f2", "f4", "f8"]
    arrays = {f"blk.{i}.w": random_array(dtype, (2, 3, 5)) for i, dtype in enumerate(dtypes)}
    for name, array in arrays.items():
        writer.add_tensor(name, array)
    finish_gguf(writer)
    tool("copy", tmp_path / "model.gguf", tmp_path / "once")
    tool("copy", tmp_path / "once", tmp_path / "twice")
    assert_all_same(safetensors.numpy.load_file(tmp_path / "twice"), arrays)
    nodes = saved_nodes(tmp_path / "twice")
    expected = {
        "general.architecture": ["string", "llama"],
        "llama.block_count": ["int", 2],
        "llama.rope.freq_base": ["float", 0.5],
        "tokenizer.ggml.add_bos_token": ["bool", True],
        "tokenizer.ggml.tokens": ["strings", ["a", "слово", [0], [255, 33]]],
        "tokenizer.ggml.scores": ["floats", [-1.5, 2.0]],
        "tokenizer.ggml.token_type": ["ints", [1, -3]],
        "nested.0": ["ints", [1, 2]],
        "nested.1": ["strings", ["x"]],
        "tokenizer.chat_template._": ["string", "default"],
        "tokenizer.chat_template.rag": ["string", "rag"],
    }
    assert {key: nodes[f"metadata.{key}"] for key in expected} == expected


def test_other_gguf_types_are_refused_by_name(tool, tmp_path):
    dense = ["F16", "BF16", "F32", "F64", "I8", "I16", "I32", "I64"]
    for name in GGUF.__members__.keys() - {*BLOCK_TYPES, *dense}:
        writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
        writer.add_tensor("odd.weight", random_blocks(name, 1), raw_dtype=GGUF[name])
        finish_gguf(writer)
        assert f"tensor odd.weight: its type {name} is not" in tool("list", tmp_path, fails=True)


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_npy_both_ways(tool, tmp_path, dtype):
    for shape in [*SHAPES, (70, 300)]:
        array = random_array(dtype, shape)
        swapped = (
            array.byteswap().view(array.dtype.newbyteorder(">")) if array.itemsize > 1 else array
        )
        for version, stored in enumerate([array, swapped.copy("F"), swapped], 1):
            with (tmp_path / "in.npy").open("wb") as file:
                np.lib.format.write_array(file, stored, (version, 0))
            tool("npy", tmp_path / "in.npy", tmp_path / "out.npy")
            assert_same(np.load(tmp_path / "out.npy"), array)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros(2, "c8"), "<c8 is not supported"),
        (np.array(["text"]), "<U4 is not supported"),
        (np.array([None]), "|O is not supported"),
        (np.zeros(2, [("x", "f4")]), "structured"),
        (np.zeros((1,) * 9), "rank"),
    ],
)
def test_other_npy_files_are_refused(tool, tmp_path, array, message):
    np.save(tmp_path / "in.npy", array)
    assert message in tool("npy", tmp_path / "in.npy", tmp_path / "out.npy", fails=True)


def test_a_graph_file_is_safetensors():
    tensors = safetensors.numpy.load_file(Path(__file__).parents[1] / "graph/version1.tgraph")
    ramp = np.arange(128, dtype="f4").reshape(4, 32) % 16
    np.testing.assert_array_equal(tensors["model.embed.weight"], ramp)
    assert tensors["tgraph.program"].dtype == np.uint8
