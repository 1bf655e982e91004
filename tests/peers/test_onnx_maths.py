"""What ONNX's node tests leave out of the arithmetic operators: old opsets, symbolic sizes,
options and accuracy. ONNX Runtime gives the answers, or else NumPy or ONNX's reference does."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from test_onnx_nodes import Case, run_cases

F32, I32, I64 = np.float32, np.int32, np.int64
RANDOM = np.random.default_rng(0)


def real(*shape, scale=0.5):
    return RANDOM.normal(0, scale, shape).astype(F32)


def positive(*shape):
    return RANDOM.uniform(0.5, 1.5, shape).astype(F32)


class Fed:
    """An operand that is an input, where the others are stored. `axes` names its leading axes."""

    def __init__(self, values, axes=""):
        self.values = np.asarray(values)
        self.shape = [*axes.split(), *self.values.shape[len(axes.split()) :]]
        self.shape = [
            size if name == "." else name
            for name, size in zip(self.shape, self.values.shape, strict=True)
        ]


def model_of(operator, opset, operands, outputs, attributes):
    domain, _, name = operator.rpartition(".")
    names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
    named = [pair for pair in zip(names, operands, strict=True) if pair[0]]
    fed = {name: x for name, x in named if isinstance(x, Fed)}
    graph = helper.make_graph(
        [helper.make_node(name, names, outputs, domain=domain, **attributes)],
        "test",
        [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.values.dtype), x.shape
            )
            for name, x in fed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs if name],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in named if name not in fed],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return model, {name: x.values for name, x in fed.items()}


def by_runtime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def by_reference(model, inputs):
    return ReferenceEvaluator(model).run(None, inputs)


@pytest.fixture
def judge(build, tmp_path):
    def run(model, inputs, wanted):
        onnx.save(model, tmp_path / "model.onnx")
        case = Case("case", tmp_path / "model.onnx", set(), inputs, [np.asarray(y) for y in wanted])
        return run_cases(build, [case], samples=False)[0]

    return run


@pytest.fixture
def check(judge):
    def run(operator, opset, *operands, outputs="y", peer=by_runtime, **attributes):
        model, inputs = model_of(operator, opset, operands, outputs.split(","), attributes)
        result = judge(model, inputs, peer(model, inputs) if callable(peer) else [peer])
        assert (result.verdict, result.detail) == ("passed", ""), (operator, attributes)

    return run


SIZES = np.array([1e-30, 1e-8, 1e-4, 0.01, 0.3, 0.9, 0.99999], F32)
BOTH_SIGNS = np.concatenate([SIZES, -SIZES])
ABOVE_ONE = np.array([1.000001, 1.01, 2, 40, 1e4, 3e8, 1e20, 3e38], F32)
MODERATE = np.array([2, -2, 20, -20, 60, -60], F32)


@pytest.mark.parametrize(
    ("operator", "function", "extra"),
    [
        ("Asin", np.arcsin, []),
        ("Acos", np.arccos, []),
        ("Atan", np.arctan, [ABOVE_ONE]),
        ("Atanh", np.arctanh, []),
        ("Asinh", np.arcsinh, [ABOVE_ONE, -ABOVE_ONE]),
        ("Acosh", np.arccosh, None),
        ("Sinh", np.sinh, [MODERATE, F32([89.3, -89.3])]),
        ("Cosh", np.cosh, [MODERATE, F32([89.3, -89.3])]),
        ("Softplus", lambda x: np.logaddexp(x, 0), [MODERATE, ABOVE_ONE]),
        ("Mish", lambda x: x * np.tanh(np.logaddexp(x, 0)), [MODERATE, ABOVE_ONE]),
        ("Elu", lambda x: np.where(x > 0, x, np.expm1(x)), [MODERATE]),
    ],
)
def test_accurate_near_zero_and_far_out(judge, operator, function, extra):
    x = ABOVE_ONE if extra is None else np.concatenate([BOTH_SIGNS, *extra])
    model, inputs = model_of(operator, 18, [Fed(x)], ["y"], {})
    graph = model.graph
    graph.initializer.append(numpy_helper.from_array(function(x.astype("f8")).astype(F32), "true"))
    graph.node.append(helper.make_node("Sub", ["y", "true"], ["error"]))
    graph.node.append(helper.make_node("Div", ["error", "true"], ["relative"]))
    graph.output[0].name = "relative"
    result = judge(model, inputs, [np.zeros_like(x)])
    assert (result.verdict, result.detail) == ("passed", "")


@pytest.mark.parametrize("dtype", [np.int8, I32, I64])
def test_integer_division_truncates_up_to_the_limits(check, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    a, b = [low, -7, -6, -1, 0, 1, 6, 7, high], [low, -3, -2, 1, 2, 3, high]
    quotients = [[abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1) for y in b] for x in a]
    rests = [
        [x - q * y for q, y in zip(row, b, strict=True)]
        for x, row in zip(a, quotients, strict=True)
    ]
    operands = Fed(np.array(a, dtype)[:, None]), Fed(np.array(b, dtype))
    check("Div", 14, *operands, peer=np.array(quotients, dtype))
    check("Mod", 14, *operands, fmod=1, peer=np.array(rests, dtype))


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 7, -1, -2, 0.5, -0.5, 1.5, -0.75, 0.3, 11])
def test_constant_powers(check, exponent):
    x = Fed(np.append(real(20, scale=2), F32(0)), "n")
    check("Pow", 7, x, F32(exponent))
    check("Pow", 15, x, np.full((1, 1), exponent, F32))


def test_old_opsets(check):
    x = Fed(real(2, 3, 4, 5), "n . h w")
    for operator in ("Softmax", "LogSoftmax", "Hardmax"):
        check(operator, 7, x)
        check(operator, 11, x, axis=-2)
        check(operator, 13, x, axis=1)
    check("Clip", 7, x, min=-0.1, max=0.2)
    check("Clip", 7, x, max=0.2)
    check("Clip", 11, x, None, F32(0.2))
    check("Dropout", 7, x, ratio=0.3)
    check("PRelu", 7, x, real(3, 1, 1))
    check("Mean", 8, x, real(5), real(4, 1))
    check("Gemm", 7, Fed(real(4, 3), "k m"), real(5, 4), real(5), transA=1, transB=1, alpha=0.5)


@pytest.mark.parametrize(
    "name", ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
)
def test_reductions(check, name):
    x = Fed(positive(2, 3, 4), "a b c")
    check(f"Reduce{name}", 7, x, axes=[2, 0], keepdims=0)
    check(f"Reduce{name}", 18, x, I64([-2]))
    check(f"Reduce{name}", 18, x)
    if name != "Mean":
        check(f"Reduce{name}", 18, Fed(real(2, 0), "a b"), I64([1]), peer=by_reference)
    if not name.startswith("Log"):
        check(f"Reduce{name}", 18, Fed(I32([[-7, 2, 1], [5, 4, 2]]), "a b"), I64([1]))


def test_symbolic_sizes(check):
    x = Fed(real(2, 3, 4), "a b c")
    check("ArgMin", 13, x, axis=1, select_last_index=1)
    check("CumSum", 14, x, I64(1), exclusive=1, reverse=1)
    check("CumProd", 26, x, I64(1), exclusive=1, reverse=1, peer=by_reference)
    check("MatMul", 13, x, real(4, 5))
    check("MatMul", 13, Fed(real(4), "c"), real(4, 5))
    check("MatMul", 13, Fed(I32([[1, -2]]), "n"), I32([[3], [4]]))
    check("Einsum", 12, x, Fed(real(2, 4, 6), "a c d"), equation="...ij,...jk")
    singular = F32([[[0, 1, 2], [0, 3, 4], [0, 5, 7]], [[0, 1, 0], [1, 0, 0], [0, 0, 2]]])
    check("Det", 11, Fed(singular, "b n n"))
    check("Det", 11, Fed(real(2, 3, 9, 9), "a b n n"))
    labels = Fed(I64([[0, 2, -100, 1], [1, 1, 0, -100]]), "a c")
    check("SoftmaxCrossEntropyLoss", 13, x, labels, positive(3), ignore_index=-100, outputs="y,z")


def test_normalizations(check):
    x = Fed(real(2, 6, 3, 4), "n . h w")
    check("BatchNormalization", 7, x, real(6), real(6), real(6), positive(6))
    each = [real(6, 3, 4), real(6, 3, 4), real(6, 3, 4), positive(6, 3, 4)]
    check("BatchNormalization", 7, x, *each, spatial=0)
    check("InstanceNormalization", 7, x, real(6), real(6))
    check("GroupNormalization", 21, x, real(6), real(6), num_groups=2)
    check("LayerNormalization", 17, x, real(3, 4), real(3, 4), axis=2, outputs="y,mean,inverse")
    check("LayerNormalization", 17, x, real(6, 1, 4), peer=by_reference)
    check("RMSNormalization", 23, x, real(4))
    check("LpNormalization", 7, x, axis=1, p=1)
    check("MeanVarianceNormalization", 9, x, axes=[1, 3], peer=by_reference)
    check("LRN", 7, x, size=3, alpha=0.5)
    check("LRN", 7, x, size=4, alpha=0.5, beta=0.6, peer=by_reference)


def test_microsoft_operators(check):
    x, skip = Fed(real(2, 3, 8), "n t"), Fed(real(2, 3, 8), "n t")
    check("com.microsoft.Gelu", 17, x)
    check("com.microsoft.QuickGelu", 17, x)
    check("com.microsoft.BiasGelu", 17, x, real(8))
    check("com.microsoft.FastGelu", 17, x, real(8))
    check("SimplifiedLayerNormalization", 17, x, real(8))
    parameters = [real(8), real(8), real(8)]
    check("com.microsoft.SkipLayerNormalization", 17, x, skip, *parameters, outputs="y,,,sum")
    check("com.microsoft.SkipSimplifiedLayerNormalization", 17, x, skip, *parameters[:2])


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("operator", "options"),
    [
        ("RNN", {}),
        ("RNN", {"clip": 0.3, "activations": ["LeakyRelu"], "activation_alpha": [0.2]}),
        ("GRU", {"clip": 0.5}),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {}),
        ("LSTM", {"clip": 0.4}),
        ("LSTM", {"input_forget": 1}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "Softsign", "ScaledTanh"],
                "activation_alpha": [0.3, 0.9],
                "activation_beta": [0.4, 1.2],
            },
        ),
    ],
)
def test_recurrent_layers(check, operator, options, direction):
    ways = 2 if direction == "bidirectional" else 1
    options = {k: v * ways if isinstance(v, list) else v for k, v in options.items()}
    rows = 5 * {"RNN": 1, "GRU": 3, "LSTM": 4}[operator]
    weights = [real(ways, rows, 3), real(ways, rows, 5), real(ways, 2 * rows)]
    rest = [Fed(real(ways, 4, 5), ". batch")]
    if operator == "LSTM":
        rest += [Fed(real(ways, 4, 5), ". batch"), real(ways, 15)]
    x = Fed(real(6, 4, 3), "time batch")
    options |= {"direction": direction, "hidden_size": 5}
    options["outputs"] = "y,h,c" if operator == "LSTM" else "y,h"
    check(operator, 7, x, *weights[:2], **options)
    check(operator, 14, x, *weights, Fed(I32([6, 2, 0, 5]), "batch"), *rest, **options)


@pytest.mark.parametrize("extra", [{}, {"softcap": 2.0}, {"outputs": "y,k,v,scores"}])
def test_attention(check, extra):
    def attend(opset, *operands, **attributes):
        check("Attention", opset, *operands, peer=by_reference, **attributes, **extra)

    q, k, v = (Fed(real(2, 3, width), "batch tokens") for width in (32, 16, 12))
    past = [Fed(real(2, 2, 4, size), "batch . past") for size in (8, 6)]
    heads = {"q_num_heads": 4, "kv_num_heads": 2}
    attend(23, q, k, v, None, *past, is_causal=1, **heads)
    attend(24, q, k, v, Fed(real(3, 6), "tokens seen"), *past, **heads)
    attend(25, q, k, v, None, *past, left_window_size=2, right_window_size=1, **heads)
    q, k = Fed(real(2, 2, 3, 8), "batch . tokens size"), Fed(real(2, 2, 5, 8), "batch . keys size")
    attend(24, q, k, k, None, None, None, Fed(I64([2, 4]), "batch"), is_causal=1)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(check, interleaved):
    tables = [real(9, 2), real(9, 2), Fed(I64([[0, 8, 3], [4, 5, 6]]), "batch tokens")]
    options = {"interleaved": interleaved, "rotary_embedding_dim": 4}
    check("RotaryEmbedding", 23, Fed(real(2, 5, 3, 6), "batch . tokens"), *tables, **options)
    check(
        "RotaryEmbedding", 23, Fed(real(2, 3, 8), "batch tokens"), *tables, num_heads=2, **options
    )


def test_linear_attention_with_more_value_heads(check):
    q, k, v, decay, beta = (Fed(real(2, 3, width), "batch tokens") for width in (8, 8, 12, 4, 1))
    heads = {"q_num_heads": 2, "kv_num_heads": 2, "v_num_heads": 4, "outputs": "y,last,all"}
    check("LinearAttention", 29, q, k, v, None, decay, beta, peer=by_reference, **heads)


def parts(z):
    return np.stack([z.real, z.imag], -1).astype(F32)


@pytest.mark.parametrize("axes", ["", "rows n"])
@pytest.mark.parametrize("n", [1, 7, 64, 67, 400, 514, 4096, 5003])
def test_fourier_transforms(check, n, axes):
    x = real(2, n, 2, scale=0.2 / n**0.5)
    z = x[..., 0].astype("f8") + 1j * x[..., 1]
    check("DFT", 17, Fed(x, axes), peer=parts(np.fft.fft(z)))
    check("DFT", 20, Fed(x * n, axes), inverse=1, peer=parts(np.fft.ifft(z * n)))
    check(
        "DFT", 20, Fed(x[..., :1], axes), I64(90), onesided=1, peer=parts(np.fft.rfft(z.real, 90))
    )
    signal = np.fft.irfft(z * n, 2 * n - 1)[..., None].astype(F32)
    check("DFT", 20, Fed(x * n, axes), Fed(I64(2 * n - 1)), inverse=1, onesided=1, peer=signal)


def test_short_time_transform(check):
    signal = Fed(real(2, 1000, 1, scale=0.01), "batch samples")
    check("STFT", 17, signal, I64(160), positive(400), peer=by_reference)
    check("STFT", 17, signal, I64(128), None, I64(256), onesided=0, peer=by_reference)
    check("MelWeightMatrix", 17, I64(80), I64(400), I64(16000), F32(20), F32(7600))


@pytest.mark.parametrize(
    ("operator", "operands", "attributes", "mean", "variance"),
    [
        ("RandomNormal", [], {"shape": [1, 90000], "mean": 1.0, "scale": 2.0}, 1, 4),
        ("RandomUniform", [], {"shape": [1, 90000], "low": -1.0, "high": 2.0}, 0.5, 0.75),
        ("RandomNormalLike", [Fed(real(300, 300), "a b")], {}, 0, 1),
        ("RandomUniformLike", [Fed(real(300, 300), "a b")], {}, 0.5, 1 / 12),
        ("Bernoulli", [Fed(np.full(90000, 0.2, F32), "n")], {}, 0.2, 0.16),
        ("Multinomial", [Fed(np.log(F32([[1, 1, 2]])))], {"sample_size": 90000}, 1.25, 0.6875),
        ("Dropout", [Fed(np.ones(90000, F32), "n"), F32(0.2), Fed(True)], {}, 1, 0.25),
    ],
)
def test_distributions(judge, operator, operands, attributes, mean, variance):
    seed = {"seed": 1 if operator == "Dropout" else 1.0}
    model, inputs = model_of(operator, 17, operands, ["y"], attributes | seed)
    moments = onnx.parser.parse_graph(f"""moments () => (bool[2] close) {{
        real = Cast<to = 1>(y)
        mean = ReduceMean<keepdims = 0>(real)
        centred = Sub(real, mean)
        squares = Mul(centred, centred)
        variance = ReduceMean<keepdims = 0>(squares)
        first = Constant<value_floats = [1.0, 0.0]>()
        second = Constant<value_floats = [0.0, 1.0]>()
        a = Mul(first, mean)
        b = Mul(second, variance)
        wanted = Constant<value_floats = [{-mean:f}, {-variance:f}]>()
        errors = Sum(a, b, wanted)
        sizes = Abs(errors)
        limits = Constant<value_floats = [{variance**0.5 / 60:f}, {variance / 30:f}]>()
        close = Less(sizes, limits)
    }}""")
    model.graph.node.extend(moments.node)
    model.graph.output[0].CopyFrom(moments.output[0])
    result = judge(model, inputs, [np.array([True, True])])
    assert (result.verdict, result.detail) == ("passed", "")


ROWS, HEADS = real(2, 4, 6), real(1, 2, 3, 4)
LAYER = [ROWS, real(1, 8, 6), real(1, 8, 2)]


@pytest.mark.parametrize(
    ("operator", "operands", "attributes", "cause"),
    [
        ("Softmax", [F32(1)], {}, "axis"),
        ("ReduceSum", [ROWS, I64([1 << 32])], {}, "axis"),
        ("CumSum", [ROWS, I64([0, 1])], {}, "one integer"),
        ("Gemm", [ROWS, ROWS], {}, "rank 3"),
        ("Det", [ROWS], {}, "not square"),
        ("Einsum", [ROWS], {}, "equation"),
        ("LRN", [ROWS], {"size": 1 << 40}, "256 channels"),
        ("GroupNormalization", [ROWS, real(4), real(4)], {"num_groups": 0}, "groups"),
        ("BatchNormalization", [real(2, 1, 3), *[positive(4)] * 4], {}, "each channel"),
        ("LSTM", [ROWS, real(1, 7, 6), real(1, 8, 2)], {}, "W does not fit"),
        ("LSTM", LAYER, {"activations": ["Tanh"]}, "3 names"),
        ("LSTM", LAYER, {"activations": ["Tanh", "Wave", "Tanh"]}, "Wave"),
        ("Attention", [ROWS] * 3, {}, "heads"),
        ("Attention", [ROWS] * 3, {"q_num_heads": 4, "kv_num_heads": 4}, "do not divide"),
        ("RotaryEmbedding", [HEADS, ROWS, ROWS], {"rotary_embedding_dim": 6}, "within a head"),
        ("LinearAttention", [ROWS] * 3, {"q_num_heads": 2, "kv_num_heads": 2}, "decay is missing"),
        ("DFT", [ROWS], {}, "size 1 or 2"),
        ("STFT", [real(1, 8, 1), I64(0)], {}, "frame_step"),
        ("RandomNormal", [], {"shape": [1] * 9}, "rank"),
        ("BitCast", [ROWS], {"to": 6}, "bits of f32"),
    ],
)
def test_bad_nodes_name_their_cause(judge, operator, operands, attributes, cause):
    result = judge(*model_of(operator, 27, operands, ["y"], attributes), [])
    assert result.verdict in ("failed", "refused")
    assert cause in result.detail
