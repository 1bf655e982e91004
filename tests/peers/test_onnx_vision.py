"""What ONNX's node tests leave out of windows, resizing and sampling, against ONNX Runtime."""

import itertools

import numpy as np
import pytest
from onnx import helper
from onnx_cases import Model, normal, write_model

each_seed = pytest.mark.parametrize("seed", range(12))


@pytest.fixture
def check(build, tmp_path):
    """Compares one node, with known sizes and then with symbolic ones."""

    def run(op, operands, stored=(), outputs=1, opset=21, open_axes=(0, 2, 3, 4), **attributes):
        names = [f"in{i}" if values is not None else "" for i, values in enumerate(operands)]
        given = {name: values for name, values in zip(names, operands, strict=True) if name}
        weights = {names[i]: given.pop(names[i]) for i in stored}
        node = helper.make_node(op, names, [f"out{i}" for i in range(outputs)], **attributes)
        for axes in ((), open_axes):
            file = write_model(tmp_path / "model.onnx", [node], given, weights, opset, axes)
            results = Model(build, file, tmp_path).check(given)
        return results

    return run


def window_of(random, seed, dilates=True):
    """An image's spatial sizes, and attributes."""
    count = 1 + seed % 3
    taps = random.integers(2, 5, count)
    window = {"kernel_shape": taps.tolist(), "strides": random.integers(1, taps + 1).tolist()}
    if seed % 4 == 3:
        window["auto_pad"] = ["SAME_UPPER", "SAME_LOWER", "VALID"][(seed // 4 + seed) % 3]
    else:
        window["pads"] = random.integers(0, [*taps, *taps]).tolist()
        if dilates:
            window["dilations"] = random.integers(1, 3, count).tolist()
    return random.integers(7, 12, count).tolist(), window


@each_seed
def test_convolution(check, seed):
    random = np.random.default_rng(seed)
    sizes, window = window_of(random, seed)
    groups, inputs, outputs = [(1, 5, 7), (3, 2, 4), (19, 1, 1), (1, 16, 32)][seed % 4]
    x = normal(random, 2, groups * inputs, *sizes)
    weight = normal(random, groups * outputs, inputs, *window["kernel_shape"])
    check("Conv", [x, weight, normal(random, groups * outputs)], (1, 2), group=groups, **window)


@each_seed
def test_transposed_convolution(check, seed):
    random = np.random.default_rng(seed)
    sizes, window = window_of(random, seed)
    groups = 1 + seed % 2
    if seed % 4 == 1:
        window["output_padding"] = random.integers(0, window["strides"]).tolist()
    if seed % 4 == 2:
        del window["pads"]
        window["output_shape"] = ((np.array(sizes) - 1) * window["strides"] + 1).tolist()
    x = normal(random, 2, groups * 3, *sizes)
    weight = normal(random, groups * 3, 4, *window["kernel_shape"])
    check("ConvTranspose", [x, weight, normal(random, groups * 4)], (1, 2), group=groups, **window)


@each_seed
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_pooling(check, op, seed):
    random = np.random.default_rng(seed)
    sizes, window = window_of(random, seed)
    if "pads" in window:
        window["ceil_mode"] = seed // 2 % 2 ^ seed // 4 % 2
    window |= {
        "MaxPool": {"storage_order": seed % 2, "outputs": 2},
        "AveragePool": {"count_include_pad": seed // 3 % 2},
        "LpPool": {"p": 1 + seed // 4},
    }[op]
    # Rounding makes ties.
    check(op, [normal(random, 2, 3, *sizes).round()], **window)


def test_global_pooling(check):
    x = normal(np.random.default_rng(0), 2, 3, 4, 5, 6)
    check("GlobalAveragePool", [x])
    check("GlobalMaxPool", [x[..., 0, 0]])
    check("GlobalLpPool", [x[..., 0]], p=3)


def test_unpooling(check):
    x = normal(np.random.default_rng(0), 2, 3, 8, 6)
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    check("MaxUnpool", check("MaxPool", [x], outputs=2, **window), **window)


MAPPINGS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric"]


@pytest.mark.parametrize("mapping", [*MAPPINGS, "align_corners"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizing(check, mode, mapping):
    x = normal(np.random.default_rng(0), 2, 3, 10, 20)
    how = {"mode": mode, "coordinate_transformation_mode": mapping}
    for scales in ([2, 3], [0.5, 1.25], [0.7, 1.4]):
        check("Resize", [x, None, np.float32([1, 1, *scales])], (2,), **how)
    check("Resize", [x, None, None, np.int64([2, 3, 1, 33])], (3,), open_axes=(2, 3), **how)


@pytest.mark.parametrize("mapping", MAPPINGS)
def test_enlarging_by_whole_factors(check, mapping):
    x = normal(np.random.default_rng(0), 2, 19, 1, 5)
    how = {"mode": "linear", "coordinate_transformation_mode": mapping}
    for scales in ([2, 2], [3, 8], [1, 4], [2.1, 2.1]):
        check("Resize", [x, None, np.float32([1, 1, *scales])], (2,), **how)
    check("Resize", [x.swapaxes(2, 3), None, None, np.int64([2, 19, 20, 5])], (3,), **how)


def test_doubling_keeps_sizes_symbolic(build, tmp_path):
    node = helper.make_node("Resize", ["x", "", "scales"], ["y"])
    x, stored = {"x": np.zeros((1, 2, 3, 4), np.float32)}, {"scales": np.float32([1, 1, 2, 2])}
    file = write_model(tmp_path / "model.onnx", [node], x, stored, open_axes=(0, 2, 3))
    assert "f32[x0,2,2*x2,2*x3]" in Model(build, file, tmp_path).tgraph("inspect")


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize("mapping", ["half_pixel", "asymmetric"])
def test_resizing_to_the_nearest(check, mapping, rounding):
    x = np.arange(2 * 14 * 12, dtype=np.int32).reshape(1, 2, 14, 12)
    how = {"coordinate_transformation_mode": mapping, "nearest_mode": rounding}
    for sizes in ([28, 6], [7, 18], [20, 31]):
        check("Resize", [x, None, None, np.int64([1, 2, *sizes])], (3,), **how)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resizing_with_antialiasing(check, mode):
    x = normal(np.random.default_rng(0), 1, 2, 40, 31)
    check("Resize", [x, None, None, np.int64([9, 40])], (3,), mode=mode, antialias=1, axes=[2, 3])


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resizing_in_early_opsets(check, mode):
    x = normal(np.random.default_rng(0), 1, 2, 9, 8)
    check("Upsample", [x], opset=7, mode=mode, scales=[1.0, 1.0, 2.0, 1.5])
    check("Upsample", [x, np.float32([1, 1, 3, 2])], opset=9, mode=mode)
    check("Resize", [x, np.float32([1, 1, 0.6, 2.5])], (1,), opset=10, mode=mode)
    check(
        "Resize", [x, np.float32([]), np.float32([]), np.int64([1, 2, 5, 17])], (1, 2, 3), opset=11
    )


@pytest.mark.parametrize("border", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_sampling_a_grid(check, mode, border):
    random = np.random.default_rng(0)
    for sizes, corners in itertools.product([(5, 7), (3, 4, 5)][: 1 + (mode != "cubic")], (0, 1)):
        grid = 2 * normal(random, 2, *[6] * len(sizes), len(sizes))
        how = {"mode": mode, "padding_mode": border, "align_corners": corners}
        check("GridSample", [normal(random, 2, 3, *sizes), grid], **how)


@pytest.mark.parametrize("mapping", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize(("mode", "ratio"), [("avg", 0), ("avg", 2), ("max", 0), ("max", 1)])
def test_aligning_regions(check, mode, ratio, mapping):
    random = np.random.default_rng(0)
    starts = random.uniform(-8, 30, (9, 2))
    boxes = np.hstack([starts, starts + random.uniform(0, 40, (9, 2))]).astype(np.float32)
    how = {"mode": mode, "sampling_ratio": ratio, "coordinate_transformation_mode": mapping}
    operands = [normal(random, 2, 3, 17, 20), boxes, random.integers(0, 2, 9)]
    check("RoiAlign", operands, output_height=3, output_width=4, spatial_scale=0.5, **how)


def test_deformable_convolution(check):
    random = np.random.default_rng(0)
    x, weight, bias = normal(random, 2, 6, 9, 8), normal(random, 4, 3, 3, 2), normal(random, 4)
    offsets, mask = 2 * normal(random, 2, 36, 4, 7), normal(random, 2, 18, 4, 7)
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    operands = [x, weight, offsets, bias, mask]
    check("DeformConv", operands, (1, 3), opset=22, group=2, offset_group=3, **window)


@pytest.mark.parametrize(
    ("count", "most", "least_score"), [(2000, 2**62, None), (2000, 7, 0.5), (5, 3, 9), (1, 0, 0)]
)
@pytest.mark.parametrize("centred", [0, 1])
def test_suppressing_boxes(check, centred, count, most, least_score):
    random = np.random.default_rng(0)
    starts, sizes = random.uniform(0, 100, (2, count, 2)), random.uniform(5, 30, (2, count, 2))
    boxes = np.dstack([starts, sizes if centred else starts + sizes]).astype(np.float32)
    threshold = None if least_score is None else np.float32([least_score])
    limits = [np.int64([most]), np.float32([0.3]), threshold]
    operands = [boxes, normal(random, 2, 3, count), *limits]
    check("NonMaxSuppression", operands, open_axes=(0, 1, 2), center_point_box=centred)
