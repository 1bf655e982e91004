"""Ops against NumPy and PyTorch, through the shared library."""

import ctypes as c
import itertools
import sys

import numpy as np
import pytest
import torch
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding, apply_rotary_pos_emb

# In the order of tg_dtype. NumPy has no bf16.
DTYPES = [None, "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
DTYPES += ["float16", None, "float32", "float64"]
INTEGERS = DTYPES[2:10]
FLOATS = ["float16", "float32", "float64"]


def struct(**fields):
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


Error = struct(code=c.c_int, message=c.c_char * 1020)
Var = struct(trace=c.c_void_p, node=c.c_int32, slot=c.c_int32)
Sizes = c.c_int64 * 8
View = struct(data=c.c_void_p, dtype=c.c_int, rank=c.c_int, shape=Sizes, strides=Sizes)
Axes = struct(count=c.c_int, axes=c.c_int * 8, keep=c.c_bool, all=c.c_bool)
Attention = struct(
    scale=c.c_double, causal=c.c_bool, positions=Var, mask=Var, bias=Var, reserved=c.c_void_p * 4
)


class Library:
    """`library("add", a, b)` evaluates `tg_add` of two arrays."""

    def __init__(self, path):
        self.functions = c.CDLL(str(path))
        self.arena = c.c_void_p(self.call("arena_new", c.c_void_p, None, None))
        self.trace = c.c_void_p(self.call("trace_new", c.c_void_p, None))

    def close(self):
        self.call("trace_free", None, self.trace)
        self.call("arena_free", None, self.arena)

    def call(self, name, result, *arguments):
        function = self.functions[f"tg_{name}"]
        function.restype = result
        return function(*arguments)

    def var(self, array):
        array = np.array(array, order="C")
        strides = [stride // array.itemsize for stride in array.strides]
        dtype = DTYPES.index(array.dtype.name)
        view = View(array.ctypes.data, dtype, array.ndim, Sizes(*array.shape), Sizes(*strides))
        return self.call("constant", Var, self.trace, view)

    def __call__(self, name, *arguments):
        arguments = [self.var(a) if isinstance(a, np.ndarray) else a for a in arguments]
        error = Error()
        var = self.call(name, Var, *arguments)
        tensor = c.c_void_p(self.call("eval", c.c_void_p, self.arena, var, c.byref(error)))
        view = self.call("tensor_view", View, tensor, c.byref(error))
        assert not error.code, error.message
        result = np.empty(view.shape[: view.rank], DTYPES[view.dtype])
        c.memmove(result.ctypes.data, view.data, result.nbytes)
        return result


@pytest.fixture
def tg(build):
    library = Library(
        build / "src" / ("libtgraph.dylib" if sys.platform == "darwin" else "libtgraph.so")
    )
    with np.errstate(all="ignore"):
        yield library
    library.close()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        return np.array([np.nan, np.inf, -np.inf, 0, -0.0, 0.1, -0.5, 1, -1, 2.5, -7, 30], dtype)
    limits = np.iinfo(dtype)
    values = [limits.min, limits.max, -7, -2, -1, 0, 1, 2, 7, limits.bits, 100]
    return np.array([value for value in values if value >= limits.min], dtype)


def assert_matches(actual, expected, roundings=8):
    expected = np.asarray(expected)
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, strict=True)
    else:
        tolerance = roundings * float(np.finfo(expected.dtype).eps)
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)


TORCH_UNARY = ["neg", "abs", "square", "floor", "ceil", "round", "reciprocal", "sqrt", "rsqrt"]
TORCH_UNARY += ["exp", "expm1", "log", "log1p", "sin", "cos", "tan", "tanh", "erf", "sigmoid"]


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_functions(tg, rng, dtype):
    finite = rng.normal(0, 3, 200).astype(dtype)
    x = np.concatenate([edge_values(dtype), finite])
    for name in [*TORCH_UNARY, "relu"]:
        assert_matches(tg(name, x), getattr(torch, name)(torch.tensor(x)).numpy())
    layers = {"silu": torch.nn.SiLU(), "gelu": torch.nn.GELU(), "gelu_tanh": torch.nn.GELU("tanh")}
    for name, layer in layers.items():
        assert_matches(tg(name, finite), layer(torch.tensor(finite)).numpy())


BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "floor_div": np.floor_divide}
BINARY |= {name: getattr(np, name) for name in ["mod", "minimum", "maximum", "equal", "not_equal"]}
BINARY |= {name: getattr(np, name) for name in ["less", "less_equal", "greater", "greater_equal"]}
ON_FLOATS = {"div": np.divide, "pow": np.power, "atan2": np.arctan2}
ON_INTEGERS = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
ON_INTEGERS |= {"shift_left": np.left_shift, "shift_right": np.right_shift}


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_every_pair_of_edge_values(tg, dtype):
    b = edge_values(dtype)
    a = b[:, None]
    for name, peer in (BINARY | (ON_FLOATS if dtype in FLOATS else ON_INTEGERS)).items():
        assert_matches(tg(name, a, b), peer(a, b))


def test_integer_promotion(tg):
    for left, right in itertools.product(["bool", *INTEGERS], repeat=2):
        a, b = edge_values(left)[:, None], edge_values(right)
        assert_matches(tg("add", a, b), a + b)


REDUCTIONS = {"sum": np.sum, "product": np.prod, "max": np.max, "min": np.min, "any": np.any}


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "float32", "float64"])
def test_reductions_over_every_set_of_axes(tg, rng, dtype):
    x = rng.uniform(0, 2.5, (3, 1, 4, 2)).astype(dtype)
    peers = REDUCTIONS | ({"mean": np.mean, "variance": np.var} if dtype in FLOATS else {})
    for count, keep in itertools.product(range(1, 5), [False, True]):
        for axes, name in itertools.product(itertools.combinations(range(4), count), peers):
            actual = tg(name, x, Axes(count, (c.c_int * 8)(*axes), keep))
            assert_matches(actual, peers[name](x, axes, keepdims=keep))
    for axis in range(-4, 4):
        for name in ["argmax", "argmin", "cumsum"]:
            assert_matches(tg(name, x, axis), getattr(np, name)(x, axis))


def test_indexing_along_every_axis(tg, rng):
    x = rng.normal(size=(3, 4, 5))
    for axis, size in enumerate(x.shape):
        shape = [7 if other == axis else x.shape[other] for other in range(3)]
        indices, updates = rng.integers(-size, size, shape), rng.normal(size=shape)
        assert_matches(tg("take", x, indices, axis), np.take(x, indices, axis))
        assert_matches(tg("gather", x, indices, axis), np.take_along_axis(x, indices, axis))
        added = torch.tensor(x).scatter_add(
            axis, torch.tensor(indices % size), torch.tensor(updates)
        )
        assert_matches(tg("scatter_add", x, indices, updates, axis), added.numpy())


def test_random_einsums(tg, rng):
    sizes = dict(zip("abcDE", [2, 3, 1, 4, 2], strict=True))
    for _ in range(300):
        terms = [
            "".join(rng.choice(list(sizes), rng.integers(4))) for _ in range(rng.integers(1, 4))
        ]
        leading = [[(), (1,), (3,), (2, 1)][rng.integers(4)] for _ in terms]
        arrays = [
            rng.integers(-9, 9, (*dots, *(sizes[letter] for letter in term)))
            for term, dots in zip(terms, leading, strict=True)
        ]
        equation = ",".join("..." + term for term in terms)
        if rng.integers(3):
            letters = rng.permutation(sorted(set("".join(terms))))
            equation += "->" + "".join(letters[: rng.integers(4)]) + "..."
        operands = (Var * len(arrays))(*map(tg.var, arrays))
        actual = tg("einsum", equation.encode(), operands, len(arrays))
        assert_matches(actual, np.einsum(equation, *arrays))


def test_attention(tg, rng):
    shapes = [(2, 6, 5, 8), (2, 2, 9, 8), (2, 2, 9, 4), (6, 5, 9)]
    queries, keys, values, bias = (rng.normal(size=shape).astype("float32") for shape in shapes)
    mask = rng.random((2, 1, 5, 9)) < 0.5
    options = Attention(causal=True, mask=tg.var(mask), bias=tg.var(bias))
    added = np.where(mask & np.tri(5, 9, 4, bool), bias, -np.inf)
    expected = torch.nn.functional.scaled_dot_product_attention(
        *map(torch.tensor, [queries, keys, values, added]), enable_gqa=True
    )
    assert_matches(tg("attention", queries, keys, values, c.byref(options)), expected.numpy())


def test_rope_far_into_a_sequence(tg, rng):
    x = rng.normal(size=(2, 3, 4, 64)).astype("float32")
    positions = np.array([[0, 1, 2, 3], [500, 4000, 30000, 100000]])
    rotary = LlamaRotaryEmbedding(LlamaConfig(head_dim=64))
    tensor = torch.tensor(x)
    expected, _ = apply_rotary_pos_emb(tensor, tensor, *rotary(tensor, torch.tensor(positions)))
    assert_matches(tg("rope", x, positions, None), expected.numpy())
