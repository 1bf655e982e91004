"""The ONNX operators that move data, against ONNX Runtime, on seeded random cases.

The node tests have fixed sizes and few edge cases. Here each case is imported without samples, with
fixed and with symbolic sizes, and with its other operands stored in the file and given as inputs.
"""

import itertools
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from test_onnx_nodes import Case, run_cases

ROUNDS = 25
MAKERS = []


@dataclass
class Node:
    op: str
    operands: list
    attributes: dict = field(default_factory=dict)
    opset: int = 21
    output_count: int = 1
    stored: tuple = ()  # operands that must be known while importing
    sized: tuple = ()  # operands whose last size must be


def maker(function):
    MAKERS.append(function)
    return function


def sizes(rng, least_rank=1, most_rank=4, least=1):
    return rng.integers(least, 7, rng.integers(least_rank, most_rank + 1))


def values(rng, shape, dtypes=("f4", "i8", "i4")):
    return np.asarray(rng.integers(-3, 4, shape)).astype(rng.choice(dtypes))


def any_axis(rng, rank):
    return int(rng.integers(-rank, rank))


def elements(rng):
    shape = sizes(rng)
    axis = any_axis(rng, len(shape))
    picked = rng.integers(1, shape + 1)
    picked[axis] = rng.integers(1, 12)
    return values(rng, shape), rng.integers(-shape[axis], shape[axis], picked), axis


def tuples(rng, shape, leading):
    addressed = shape[: rng.integers(1, len(shape) + 1)]
    return rng.integers(-addressed, addressed, [*leading, len(addressed)])


@maker
def gather_elements(rng):
    x, indices, axis = elements(rng)
    return Node("GatherElements", [x, indices.astype(rng.choice(["i4", "i8"]))], {"axis": axis})


@maker
def scatter_elements(rng):
    x, indices, axis = elements(rng)
    attributes = {"axis": axis, "reduction": rng.choice(["none", "add", "mul", "max", "min"])}
    return Node("ScatterElements", [x, indices, values(rng, indices.shape, [x.dtype])], attributes)


@maker
def gather_nd(rng):
    shape = sizes(rng)
    batch = int(rng.integers(len(shape)))
    indices = tuples(rng, shape[batch:], [*shape[:batch], *sizes(rng, 0, 2)])
    return Node("GatherND", [values(rng, shape), indices], {"batch_dims": batch}, sized=(1,))


@maker
def scatter_nd(rng):
    x = values(rng, sizes(rng))
    indices = tuples(rng, np.array(x.shape), sizes(rng, 1, 2, least=0))
    updates = values(rng, indices.shape[:-1] + x.shape[indices.shape[-1] :], [x.dtype])
    reduction = rng.choice(["none", "add", "mul", "max", "min"])
    return Node("ScatterND", [x, indices, updates], {"reduction": reduction}, sized=(1,))


@maker
def tensor_scatter(rng):
    shape = sizes(rng, 2)
    axis = int(rng.integers(1, len(shape)))
    cache, capacity = values(rng, shape, ["f4"]), shape[axis]
    shape[axis] = rng.integers(1, capacity + 1)
    mode = rng.choice(["linear", "circular"])
    starts = rng.integers(0, capacity - shape[axis] + 1 if mode == "linear" else 20, shape[0])
    operands = [cache, values(rng, shape, ["f4"]), starts]
    return Node("TensorScatter", operands, {"axis": axis, "mode": mode}, opset=24)


@maker
def reverse_sequence(rng):
    shape, time = sizes(rng, 2), int(rng.integers(2))
    lengths = rng.integers(1, shape[time] + 1, shape[1 - time])
    attributes = {"time_axis": time, "batch_axis": 1 - time}
    return Node("ReverseSequence", [values(rng, shape), lengths], attributes)


@maker
def pad(rng):
    x = values(rng, sizes(rng, least=5))
    axes = rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)] - x.ndim * rng.integers(2)
    operands = [x, rng.integers(-1, 3, 2 * len(axes)), values(rng, (), [x.dtype]), axes]
    mode = rng.choice(["constant", "reflect", "edge", "wrap"])
    return Node("Pad", operands, {"mode": mode}, stored=(3,))


@maker
def pad_by_attributes(rng):
    x = values(rng, sizes(rng), ["f4"])
    return Node("Pad", [x], {"pads": rng.integers(0, 9, 2 * x.ndim).tolist(), "value": 1.5}, 7)


@maker
def center_crop_pad(rng):
    x = values(rng, sizes(rng))
    return Node("CenterCropPad", [x, rng.integers(1, 10, x.ndim)])


@maker
def tile(rng):
    x = values(rng, sizes(rng))
    return Node("Tile", [x, rng.integers(0, 4, x.ndim)])


@maker
def split(rng):
    shape, parts = sizes(rng), sizes(rng, least=0)
    axis, kind = any_axis(rng, len(shape)), rng.integers(4)
    shape[axis] = [sum(parts), sum(parts), 2 * len(parts), 5 * len(parts) - 1][kind]
    operands, attributes, opset = [
        ([parts], {}, 13),
        ([], {"split": parts.tolist()}, 11),
        ([], {}, 13),
        ([], {"num_outputs": len(parts)}, 18),
    ][kind]
    operands = [values(rng, shape), *operands]
    return Node("Split", operands, {"axis": axis, **attributes}, opset, len(parts))


@maker
def depth_and_space(rng):
    shape, block = sizes(rng, 4, 4), int(rng.integers(1, 4))
    if rng.integers(2):
        x = values(rng, shape * [1, 1, block, block], ["f4"])
        return Node("SpaceToDepth", [x], {"blocksize": block})
    x = values(rng, shape * [1, block * block, 1, 1], ["f4"])
    return Node("DepthToSpace", [x], {"blocksize": block, "mode": rng.choice(["DCR", "CRD"])})


@maker
def trilu(rng):
    operands = [
        values(rng, sizes(rng, 2, least=0), ["f4", "i8", "?"]),
        np.array(rng.integers(-7, 8)),
    ]
    return Node("Trilu", operands, {"upper": int(rng.integers(2))})


@maker
def eye_like(rng):
    return Node("EyeLike", [values(rng, sizes(rng, 2, 2))], {"k": int(rng.integers(-4, 5))})


@maker
def one_hot(rng):
    indices = rng.integers(-7, 7, sizes(rng, 1, 3))
    operands = [indices, np.array(rng.integers(1, 7)), values(rng, 2, ["f4", "i8"])]
    return Node("OneHot", operands, {"axis": any_axis(rng, indices.ndim + 1)})


@maker
def top_k(rng):
    x = values(rng, sizes(rng))
    axis = any_axis(rng, x.ndim)
    attributes = {"axis": axis, "largest": int(rng.integers(2))}
    return Node("TopK", [x, rng.integers(1, x.shape[axis] + 1, 1)], attributes, output_count=2)


@maker
def non_zero(rng):
    return Node("NonZero", [values(rng, sizes(rng, least=0), ["f4", "i8", "?"])])


@maker
def compress(rng):
    x = values(rng, sizes(rng))
    attributes = {"axis": any_axis(rng, x.ndim)} if rng.integers(2) else {}
    length = rng.integers(1, (x.shape[attributes["axis"]] if attributes else x.size) + 1)
    return Node("Compress", [x, rng.random(length) < 0.5], attributes)


@maker
def unique(rng):
    x = values(rng, sizes(rng, 1, 3), ["f4", "i8"]) // 3
    attributes = {"axis": any_axis(rng, x.ndim)} if rng.integers(2) else {}
    return Node("Unique", [x], {"sorted": int(rng.integers(2)), **attributes}, output_count=4)


@maker
def tf_idf(rng):
    attributes = {
        "pool_int64s": [0, 1, 0, 1, 1, 1, 0, 0, 1, 1, 0, 1],
        "ngram_counts": [0, 2, 6],
        "ngram_indexes": rng.permutation(6).tolist(),
        "weights": rng.random(6).tolist(),
        "min_gram_length": int(rng.integers(1, 3)),
        "max_gram_length": int(rng.integers(2, 4)),
        "max_skip_count": int(rng.integers(4)),
        "mode": rng.choice(["TF", "IDF", "TFIDF"]),
    }
    return Node("TfIdfVectorizer", [rng.integers(0, 2, 2 * sizes(rng, 1, 2))], attributes)


def make_case(node, path, symbolic, stores):
    names = [f"x{i}" for i in range(len(node.operands))]
    outputs = [f"y{i}" for i in range(node.output_count)]
    inputs, ports, stored = {}, [], []
    for i, (name, operand) in enumerate(zip(names, node.operands, strict=True)):
        if i in node.stored or (i and stores):
            stored.append(numpy_helper.from_array(operand, name))
            continue
        shape = [f"{name}_{axis}" if symbolic else size for axis, size in enumerate(operand.shape)]
        if i in node.sized:
            shape[-1] = operand.shape[-1]
        inputs[name] = operand
        kind = helper.np_dtype_to_tensor_dtype(operand.dtype)
        ports.append(helper.make_tensor_value_info(name, kind, shape))
    nodes = [helper.make_node(node.op, names, outputs, **node.attributes)]
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    graph = helper.make_graph(nodes, "case", ports, results, stored)
    opsets = [helper.make_opsetid("", node.opset)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return Case(path.stem, path, {node.op}, inputs, [])


def run_peer(case):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(case.path, options).run(None, case.inputs)


@pytest.mark.parametrize("make", MAKERS, ids=lambda make: make.__name__)
def test_matches_onnx_runtime(build, tmp_path, make):
    cases = []
    for seed in range(ROUNDS):
        node = make(np.random.default_rng(seed))
        variants = [
            make_case(node, tmp_path / f"{seed}-{symbolic=}-{stores=}.onnx", symbolic, stores)
            for symbolic, stores in itertools.product([False, True], repeat=2)
        ]
        expected = run_peer(variants[0])
        for case in variants:
            case.outputs = expected
        cases += variants
    results = run_cases(build, cases, samples=False)
    faults = [result for result in results if result.verdict != "passed"]
    assert [f"{fault.case.name} {fault.verdict}: {fault.detail}" for fault in faults] == []
