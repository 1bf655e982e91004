"""Quantized operators, and what onnxruntime.quantization exports, against ONNX Runtime."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper
from onnx_cases import Model, normal, write_model
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

node = helper.make_node
EXACT = ("--precision", "exact")


def codes(random, dtype, *shape):
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def scales(random, *shape):
    return random.uniform(0.01, 0.02, shape).astype(np.float32)


def weight_bits(model):
    """Of each projection and lookup; 0 for a dense weight."""
    nodes = model.nodes()
    return [each["attributes"]["bits"] for each in nodes if each["op"] in ("project", "lookup")]


@pytest.fixture
def load(build, tmp_path):
    def make(nodes, inputs, stored, open_axes=(0,)):
        file = write_model(tmp_path / "model.onnx", nodes, inputs, stored, open_axes=open_axes)
        return Model(build, file, tmp_path)

    return make


@pytest.mark.parametrize("k", [7, 1000, 17000])
def test_integer_products_are_exact(load, k):
    random = np.random.default_rng(k)
    a, b = 255 - codes(random, np.uint8, 2, 3, k) // 32, 255 - codes(random, np.uint8, k, 5) // 32
    stored = {"b": b, "a_zero": np.uint8(1), "b_zero": np.arange(5, dtype=np.uint8)}
    model = load([node("MatMulInteger", ["a", *stored], ["y"])], {"a": a}, stored)
    (y,) = model.ours({"a": a}, "--precision", "fast")
    np.testing.assert_array_equal(y, (a.astype(int) - 1) @ (b.astype(int) - stored["b_zero"]))


def test_integer_convolutions_are_exact(load):
    random = np.random.default_rng(0)
    x = {"x": codes(random, np.uint8, 2, 64, 9, 8)}
    weight, window = codes(random, np.uint8, 16, 32, 3, 3), {"pads": [1, 0, 2, 1], "group": 2}
    stored = {"w": weight, "x_zero": np.uint8(3), "w_zero": np.uint8(250)}
    load([node("ConvInteger", ["x", *stored], ["y"], **window)], x, stored).check(x)
    stored = {
        **{"x_scale": np.float32(0.5), "x_zero": np.uint8(120)},
        **{"w": weight, "w_scale": scales(random, 16), "w_zero": np.uint8(130)},
        **{"y_scale": np.float32(16), "y_zero": np.uint8(99)},
        "bias": codes(random, np.int16, 16).astype(np.int32),
    }
    load([node("QLinearConv", ["x", *stored], ["y"], **window)], x, stored).check(x)


TYPES = {
    "uint8": (TensorProto.UINT8, 0, 8),
    "int8": (TensorProto.INT8, -128, 8),
    "uint4": (TensorProto.UINT4, 0, 4),
    "int4": (TensorProto.INT4, -8, 4),
}


def typed(random, name, kind, shape):
    element, low, bits = TYPES[kind]
    return helper.make_tensor(name, element, shape, random.integers(low, low + 2**bits, shape).flat)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("user", ["MatMul", "Gemm", "Gather"])
@pytest.mark.parametrize(
    ("k", "grain", "is_kept"),
    [(96, "all", 1), (128, "row", 1), (96, 64, 1), (40, "row", 0), (64, "column", 0), (64, 16, 0)],
)
def test_dequantized_matrices(load, user, kind, k, grain, is_kept):
    random, n, row_axis = np.random.default_rng(k), 37, int(user == "MatMul")
    order = slice(None, None, -1 if row_axis else 1)
    how = {"axis": row_axis if grain == "row" else 1 - row_axis}
    factors = {"all": (), "row": (n,), "column": (k,)}.get(grain)
    if factors is None:
        how["block_size"], factors = grain, (n, -(-k // grain))[order]
    stored = {
        "codes": typed(random, "codes", kind, (n, k)[order]),
        "scales": scales(random, *factors),
        "zeros": typed(random, "zeros", kind, factors),
    }
    if k == 128:
        del stored["zeros"]
    last = {
        "MatMul": node(user, ["x", "w"], ["y"]),
        "Gemm": node(user, ["x", "w"], ["y"], transB=1, alpha=0.5),
        "Gather": node(user, ["w", "x"], ["y"]),
    }[user]
    x = {"x": random.integers(-n, n, (2, 9)) if user == "Gather" else normal(random, 5, k)}
    model = load([node("DequantizeLinear", list(stored), ["w"], **how), last], x, stored)
    model.check(x, *EXACT)
    assert (TYPES[kind][2] in weight_bits(model)) == is_kept


def test_a_large_matrix_is_read_in_pieces(load):
    random = np.random.default_rng(0)
    stored = {"codes": codes(random, np.int8, 1024, 700), "scales": scales(random, 16, 700)}
    stored["zeros"] = codes(random, np.int8, 16, 700)
    nodes = [
        node("DequantizeLinear", list(stored), ["w"], axis=0, block_size=64),
        node("MatMul", ["x", "w"], ["y"]),
    ]
    x = {"x": normal(random, 3, 1024)}
    load(nodes, x, stored).check(x, *EXACT)


def test_one_matrix_with_two_scalings(load):
    random = np.random.default_rng(0)
    stored = {"codes": codes(random, np.int8, 64, 64), "a": np.float32(0.01), "b": np.float32(0.03)}
    nodes = [node("DequantizeLinear", ["codes", scale], [f"w{scale}"]) for scale in "ab"]
    nodes += [node("MatMul", ["x", "wa"], ["h"]), node("MatMul", ["h", "wb"], ["i"])]
    nodes += [node("Gemm", ["i", "wb"], ["j"], transB=1), node("MatMul", ["j", "wb"], ["y"])]
    x = {"x": normal(random, 3, 64)}
    load(nodes, x, stored).check(x, *EXACT)


@pytest.mark.parametrize("kind", TYPES)
def test_pairs_saturate(load, kind):
    random = np.random.default_rng(0)
    stored = {"scales": scales(random, 6), "zeros": typed(random, "zeros", kind, (6,))}
    nodes = [
        node("QuantizeLinear", ["x", *stored], ["q"]),
        node("DequantizeLinear", ["q", *stored], ["y"]),
    ]
    x = {"x": normal(random, 4, 6, 50)}
    load(nodes, x, stored).check(x)


@pytest.mark.parametrize("zeros", ["none", "packed", "floats"])
@pytest.mark.parametrize(
    ("bits", "k", "block", "is_kept"),
    [
        (4, 96, 32, 1),
        (4, 320, 256, 1),
        (8, 192, 64, 1),
        (2, 128, 32, 1),
        (4, 48, 16, 0),
        (4, 70, 32, 0),
    ],
)
def test_blocked_products(load, bits, k, block, is_kept, zeros):
    random, n, blocks = np.random.default_rng(k), 37, -(-k // block)
    stored = {"codes": codes(random, np.uint8, n, blocks, block * bits // 8)}
    stored["scales"] = scales(random, n, blocks)
    if zeros == "packed":
        stored["zeros"] = codes(random, np.uint8, n, -(-blocks * bits // 8))
    elif zeros == "floats" and bits == 4:
        stored["zeros"] = 8 + normal(random, n, blocks)
    names = ["x", "codes", "scales", "zeros" if "zeros" in stored else "", "", "bias"]
    stored["bias"] = normal(random, n)
    how = {"N": n, "K": k, "bits": bits, "block_size": block}
    x = {"x": normal(random, 2, 3, k)}
    model = load([node("MatMulNBits", names, ["y"], domain="com.microsoft", **how)], x, stored)
    model.check(x, *EXACT)
    assert weight_bits(model) == [bits * is_kept]


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.left = [inputs]

    def get_next(self):
        return self.left.pop() if self.left else None


def quantize_in_blocks(source, target, _):
    quantizer = MatMulNBitsQuantizer(str(source), block_size=32)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


QUANTIZERS = {
    "dynamic": lambda source, target, _: quantization.quantize_dynamic(source, target),
    "static": lambda source, target, x: quantization.quantize_static(
        source, target, Calibration(x), per_channel=True
    ),
    "4-bit": quantize_in_blocks,
}


@pytest.mark.parametrize("method", QUANTIZERS)
def test_exports_run_on_integer_kernels(build, tmp_path, method):
    random = np.random.default_rng(0)
    shapes = {
        "filter": (8, 3, 3, 3),
        "shift": (8,),
        "up": (128, 96),
        "bias": (96,),
        "down": (96, 40),
    }
    stored = {name: normal(random, *shape) / 4 for name, shape in shapes.items()}
    nodes = [
        node("Conv", ["x", "filter", "shift"], ["a"], "convolution"),
        node("Flatten", ["a"], ["b"], "flatten"),
        node("MatMul", ["b", "up"], ["c"], "up"),
        node("Add", ["c", "bias"], ["d"], "add"),
        node("Relu", ["d"], ["e"], "relu"),
        node("MatMul", ["e", "down"], ["y"], "down"),
    ]
    x = {"x": normal(random, 50, 3, 6, 6)}
    source = write_model(tmp_path / "float.onnx", nodes, x, stored, open_axes=(0,))
    QUANTIZERS[method](source, tmp_path / "model.onnx", x)
    model = Model(build, tmp_path / "model.onnx", tmp_path)
    assert weight_bits(model) == [4 if method == "4-bit" else 8] * 2
    # Each rounds activations to 8 bits in its own way.
    model.check(x, tolerance=0.03)
    if method != "dynamic":
        model.check(x, *EXACT, tolerance=1e-3)


def test_published_minilm_is_no_further_from_its_floats(build, tmp_path):
    model, floats = (
        Model(build, hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"), tmp_path)
        for name in ("model_quantized", "model")
    )
    assert weight_bits(model).count(8) == 36
    for shape in ((1, 5), (3, 40)):
        ids = np.random.default_rng(0).integers(1000, 30000, shape)
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        (ours,), (theirs,) = model.ours(inputs), model.session.run(None, inputs)
        (truth,) = floats.session.run(None, inputs)
        assert np.linalg.norm(ours - truth) <= np.linalg.norm(theirs - truth)
        assert np.linalg.norm(ours - theirs) <= np.linalg.norm(theirs - truth)
