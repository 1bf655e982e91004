"""Shape arithmetic, functions and control flow with dynamic axes, beside ONNX Runtime."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from test_onnx_nodes import Case, run_cases

RANDOM = np.random.default_rng(0)
END = 2**63 - 1


def real(*shape):
    return RANDOM.normal(0, 1, shape).astype(np.float32)


def integers(values):
    return np.array(values, np.int64)


@pytest.fixture
def judge(build, tmp_path):
    """Gives the results of a model, in ONNX's text format, on each set of inputs."""

    def run(text, feeds, samples=False):
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18, "own": 1]> {text}')
        onnx.save(model, tmp_path / "model.onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        cases = [
            Case(f"case{i}", tmp_path / "model.onnx", set(), feed, session.run(None, feed))
            for i, feed in enumerate(feeds)
        ]
        return run_cases(build, cases, samples=samples)

    return run


@pytest.fixture
def check(judge):
    def run(text, *feeds, samples=False):
        for feed, result in zip(feeds, judge(text, feeds, samples), strict=True):
            assert (result.verdict, result.detail) == ("passed", ""), feed

    return run


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_by_bounds_that_only_a_run_knows(check, step):
    bounds = [-END - 1, -9, -2, 0, 1, 4, 9]
    check(
        f"""g (float[n] x, int64[1] start, int64[1] end) => (float[?] y)
        <int64[1] axes = {{0}}, int64[1] steps = {{{step}}}>
        {{ y = Slice(x, start, end, axes, steps) }}""",
        *[
            {"x": real(n), "start": integers([start]), "end": integers([end])}
            for n in (1, 5)
            for start in [*bounds, END]
            for end in bounds
        ],
    )


@pytest.mark.parametrize("step", [1, 2, -1])
def test_slices_by_symbolic_bounds(check, step):
    check(
        f"""g (float[n] x, float[m] other) => (float[?] head, float[?] tail, float[?] back)
        <int64[1] zero = {{0}}, int64[1] far = {{1000}}, int64[1] steps = {{{step}}}>
        {{
            m = Shape(other)
            minus_m = Neg(m)
            head = Slice(x, zero, m, zero, steps)
            tail = Slice(x, minus_m, far, zero, steps)
            back = Slice(x, m, minus_m, zero, steps)
        }}""",
        *[{"x": real(n), "other": real(m)} for n in (1, 4, 7) for m in (0, 1, 3, 9)],
    )


def test_reshapes_by_sizes_that_only_a_run_knows(check):
    check(
        "g (float[a, b] x, int64[3] shape) => (float[?, ?, ?] y) { y = Reshape(x, shape) }",
        *[
            {"x": real(4, 6), "shape": integers(shape)}
            for shape in ([2, 3, 4], [0, -1, 2], [-1, 0, 1], [1, 1, -1])
        ],
    )


def test_ranges_and_sizes_through_floats(check):
    check(
        """g (float[n] x, float limit) => (int64[?] down, float[?] halves, float[?] filled)
        <int64 two = {2}, int64 step = {-3}, float start = {-1}, float half = {0.5}>
        {
            n = Size(x)
            down = Range(n, two, step)
            halves = Range(start, limit, half)
            shape = Shape(x)
            real = Cast<to = 1>(shape)
            scaled = Mul(real, half)
            rounded = Ceil(scaled)
            size = Cast<to = 7>(rounded)
            filled = ConstantOfShape<value = float[1] {7}>(size)
        }""",
        *[
            {"x": real(n), "limit": np.array(limit, np.float32)}
            for n, limit in [(0, -2), (3, 0.25), (11, 3)]
        ],
    )


def test_functions_nest_and_pass_attributes(check):
    check(
        """g (float[n, 3] x) => (float[?, ?] y, float[?, ?] z)
        { y = own.Twice<slope = 0.5>(x)  z = own.Twice(x) }
        <domain: "own", opset_import: ["": 18, "own": 1]>
        Twice <slope: float = 0.25> (a) => (c)
        { b = own.Leaky<factor: float = @slope>(a)  c = own.Leaky<factor: float = @slope>(b) }
        <domain: "own", opset_import: ["": 18]>
        Leaky <factor> (a) => (b) { b = LeakyRelu<alpha: float = @factor>(a) }""",
        {"x": real(4, 3)},
    )


def test_branches_of_different_sizes(check):
    check(
        """g (bool flag, float[n, 2] x, float[m, 3] other) => (float[?, ?] y)
        {
            chosen = If(flag) <
                then_branch = a () => (float[?, ?] t) { t = Concat<axis = 0>(x, x) },
                else_branch = b () => (float[?, ?] e) { e = Neg(other) }>
            y = Exp(chosen)
        }""",
        *[
            {"flag": np.array(flag), "x": real(n, 2), "other": real(3, 3)}
            for flag in (True, False)
            for n in (0, 1, 4)
        ],
    )


def test_a_branch_not_taken_may_have_sizes_that_do_not_fit(check):
    check(
        """g (bool flag, float[n] x, float[m] other) => (float[?] y)
        {
            y = If(flag) <
                then_branch = a () => (float[?] t) { t = Add(x, other) },
                else_branch = b () => (float[?] e) { e = Neg(x) }>
        }""",
        {"flag": np.array(True), "x": real(3), "other": real(3)},
        {"flag": np.array(False), "x": real(3), "other": real(5)},
    )


SQUEEZE_IF_ONE = """g (float[n, 3] x) => (float[] y)
    <int64[1] zero = {0}, int64 first = {0}, int64 one = {1}>
    {
        shape = Shape(x)
        n = Gather(shape, first)
        is_one = Equal(n, one)
        y = If(is_one) <
            then_branch = a () => (float[] t) { t = Squeeze(x, zero) },
            else_branch = b () => (float[] e) { e = Identity(x) }>
    }"""


def test_a_rank_that_depends_on_a_size_needs_samples(check, judge):
    check(SQUEEZE_IF_ONE, {"x": real(1, 3)}, {"x": real(2, 3)}, samples=True)
    (result,) = judge(SQUEEZE_IF_ONE, [{"x": real(1, 3)}])
    assert result.verdict == "refused"
    assert "different ranks: give samples" in result.detail


@pytest.mark.parametrize("stop", ["Identity(going)", "Less(top, limit)"])
def test_loops_count_stop_and_stack(check, stop):
    check(
        f"""g (int64 turns, bool go, float[n] x, float[9, n] rows) => (float[?] y, float[?, ?] all)
        <float limit = {{4}}>
        {{
            y, all = Loop(turns, go, x) <
                body = b (int64 i, bool going, float[?] sum) => (bool on, float[?] next, float[?] s)
                {{
                    row = Gather(rows, i)
                    size = Abs(row)
                    next = Add(sum, size)
                    top = ReduceMax<keepdims = 0>(next)
                    on = {stop}
                    s = Identity(next)
                }}>
        }}""",
        *[
            {"turns": integers(turns), "go": np.array(True), "x": real(n), "rows": real(9, n)}
            for turns in (1, 3, 9)
            for n in (1, 5)
        ],
    )


def test_a_loop_whose_value_grows_is_unrolled(check):
    check(
        """g (float[n] x) => (float[?] y)
        <int64 turns = {3}, bool go = {1}>
        {
            y = Loop(turns, go, x) <
                body = b (int64 i, bool going, float[?] all) => (bool on, float[?] next)
                { on = Identity(going)  next = Concat<axis = 0>(all, x) }>
        }""",
        {"x": real(2)},
        {"x": real(0)},
    )


def test_scans_along_other_axes_and_backwards(check):
    check(
        """g (float[2] first, float[2, n] x) => (float[?] last, float[?, ?] all)
        {
            last, all = Scan(first, x) <num_scan_inputs = 1, scan_input_axes = [-1],
                scan_input_directions = [1], scan_output_axes = [1], scan_output_directions = [1],
                body = b (float[2] sum, float[2] column) => (float[2] next, float[2] seen)
                { next = Add(sum, column)  seen = Mul(sum, column) }>
        }""",
        *[{"first": real(2), "x": real(2, n)} for n in (1, 6)],
    )
