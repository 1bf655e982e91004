"""ONNX's node tests: those of the default domain that take and give ordinary numeric tensors.

As a program, this runs the tests whose names match a pattern and prints each that does not pass:

    ninja -C build tests/onnx/onnx_nodes_tool
    python tests/peers/test_onnx_nodes.py [--data FOLDER] [--no-samples] 'test_(pad|tile)'

The data is onnx 1.22's, which tests/peers/run installs, unless --data names a folder of tests.
`--write-docs` brings the table in docs/onnx-operators.md up to date.
"""

import argparse
import os
import re
import subprocess
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs/onnx-operators.md"
TABLE_MARK = "<!-- tests/peers/test_onnx_nodes.py writes the rest. -->\n"
TOOL = "tests/onnx/onnx_nodes_tool"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tgraph"
DATA = CACHE / "onnx-1.22.0/onnx/backend/test/data/node"
TG_ERROR_UNSUPPORTED = 7
ACCEPTED = {"passed", "refused", "random"}
# These expect one draw of NumPy's generator, which ONNX does not ask of an implementation.
RANDOM_TESTS = re.compile(r"test_(bernoulli.*|training_dropout(_default)?(_mask)?)")

ELEMENT_TYPES = {
    "bool": TensorProto.BOOL,
    "f16": TensorProto.FLOAT16,
    "bf16": TensorProto.BFLOAT16,
    "f32": TensorProto.FLOAT,
    "f64": TensorProto.DOUBLE,
    **{f"i{bits}": getattr(TensorProto, f"INT{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": getattr(TensorProto, f"UINT{bits}") for bits in (8, 16, 32, 64)},
}
DTYPES = {name: helper.tensor_dtype_to_np_dtype(kind) for name, kind in ELEMENT_TYPES.items()}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


@dataclass
class Case:
    name: str
    path: Path
    operators: set[str]
    inputs: dict[str, np.ndarray]
    outputs: list[np.ndarray]


@dataclass
class Result:
    case: Case
    verdict: str  # one of ACCEPTED, or else wrong, failed or crashed
    detail: str = ""


def read_case(folder):
    """None for a test that is out of scope."""
    graph = onnx.load(folder / "model.onnx").graph
    kinds = {port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]}
    if any(node.domain for node in graph.node) or not kinds <= set(ELEMENT_TYPES.values()):
        return None

    def tensor(name):
        return numpy_helper.to_array(onnx.load_tensor(folder / f"test_data_set_0/{name}.pb"))

    stored = {initializer.name for initializer in graph.initializer}
    names = [port.name for port in graph.input if port.name not in stored]
    return Case(
        folder.name,
        folder / "model.onnx",
        {node.op_type for node in graph.node},
        {name: tensor(f"input_{i}") for i, name in enumerate(names)},
        [tensor(f"output_{i}") for i in range(len(graph.output))],
    )


def read_cases(data, pattern=""):
    folders = sorted(folder for folder in data.iterdir() if re.search(pattern, folder.name))
    return [case for case in map(read_case, folders) if case]


def is_possible_draw(case, outputs):
    if "bernoulli" in case.name:
        return np.isin(outputs[0], [0, 1]).all()
    x, ratio, _ = case.inputs.values()
    kept = outputs[1] if len(outputs) > 1 else outputs[0] != 0
    is_likely = abs(kept.mean() - (1 - ratio)) < 0.25
    return is_likely and np.allclose(outputs[0], kept * x / (1 - ratio), 1e-3, 1e-6)


def judge(case, outputs):
    if len(outputs) != len(case.outputs):
        return Result(case, "wrong", f"{len(outputs)} outputs, not {len(case.outputs)}")
    for i, (got, wanted) in enumerate(zip(outputs, case.outputs, strict=True)):
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            facts = f"{got.dtype}{got.shape}, not {wanted.dtype}{wanted.shape}"
            return Result(case, "wrong", f"output {i} is {facts}")
    if RANDOM_TESTS.fullmatch(case.name):
        if is_possible_draw(case, outputs):
            return Result(case, "random", "the random numbers are not NumPy's")
        return Result(case, "wrong", "no random numbers give this")
    for i, (got, wanted) in enumerate(zip(outputs, case.outputs, strict=True)):
        if wanted.dtype.kind in "biu":
            close = got == wanted
        else:
            close = np.isclose(got.astype("f8"), wanted.astype("f8"), 1e-3, 1e-6, equal_nan=True)
        if not close.all():
            at = np.flatnonzero(~close)
            first = f"element {at[0]} is {got.flat[at[0]]}, not {wanted.flat[at[0]]}"
            return Result(case, "wrong", f"output {i}: {len(at)} of {got.size} differ; {first}")
    return Result(case, "passed")


def ask(process, case, samples):
    process.stdin.write(f"{int(samples)} {len(case.inputs)} {case.path}\n".encode())
    for name, values in case.inputs.items():
        words = [DTYPE_NAMES[values.dtype], values.ndim, *values.shape, name]
        process.stdin.write(" ".join(map(str, words)).encode() + b"\n" + values.tobytes())
    process.stdin.flush()

    def line():
        text = process.stdout.readline().decode(errors="replace")
        if not text:
            raise BrokenPipeError
        return text.removesuffix("\n")

    code, count, message = line().split(" ", 2)
    if int(code):
        verdict = "refused" if int(code) == TG_ERROR_UNSUPPORTED else "failed"
        return Result(case, verdict, message.replace(f"{case.path}: ", ""))
    outputs = []
    for _ in range(int(count)):
        dtype, rank, *rest = line().split(" ")
        values = np.empty([int(size) for size in rest[: int(rank)]], DTYPES[dtype])
        process.stdout.readinto(values.reshape(-1).view("u1"))
        outputs.append(values)
    return judge(case, outputs)


def run_cases(build, cases, samples=True):
    """One process runs them all, and another takes over after a crash."""
    results = []
    while len(results) < len(cases):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([build / TOOL], **pipes) as process:
            try:
                for case in cases[len(results) :]:
                    results.append(ask(process, case, samples))
            except BrokenPipeError:
                results.append(Result(case, "crashed", f"status {process.wait()}"))
        if process.returncode and results[-1].verdict != "crashed":
            results[-1] = Result(case, "crashed", f"status {process.returncode} at exit")
    return results


def cause_of(result):
    if result.verdict == "refused" and result.detail.startswith("unsupported operators"):
        return "refused: the whole operator"
    return f"{result.verdict}: " + re.sub(r"^\w+ in \S+: ", "", result.detail)


def operator_table(build, results):
    """A test of an operator's definition as a function counts for that operator."""
    listed = subprocess.run([build / TOOL, "list"], check=True, capture_output=True, text=True)
    cases = {result.case.name: result.case for result in results}
    rows = defaultdict(list, {name: [] for name in listed.stdout.split()})
    for result in results:
        case = cases.get(result.case.name.split("_expanded")[0], result.case)
        for operator in case.operators - {"Constant"} or case.operators:
            rows[operator].append(result)
    lines = ["| operator | tests passed | the others |", "|---|---|---|"]
    for operator, own in sorted(rows.items(), key=lambda row: ("." in row[0], row[0])):
        passed = sum(result.verdict == "passed" for result in own)
        causes = {cause_of(result) for result in own if result.verdict != "passed"}
        score = f"{passed} of {len(own)}" if own else "no tests"
        lines.append(
            f"| {operator} | {score} | {'; '.join(sorted(causes))} |".replace("|  |", "| |")
        )
    counts = Counter(result.verdict for result in results)
    summary = (
        f"Of the {len(results):,} tests, {counts['passed']:,} pass, {counts['refused']} are refused"
        f" and {counts['random']} are random."
    )
    return "\n".join(["", summary, "", *lines, ""])


@pytest.fixture(scope="module")
def results(build):
    cases = read_cases(DATA)
    assert len(cases) == 1524
    return run_cases(build, cases)


def test_none_is_wrong(results):
    faults = [result for result in results if result.verdict not in ACCEPTED]
    assert [f"{fault.case.name} {fault.verdict}: {fault.detail}" for fault in faults] == []


def test_enough_pass(results):
    assert sum(result.verdict == "passed" for result in results) >= 1450


def test_refusals_name_an_operator_or_the_opset(results):
    for result in results:
        if result.verdict == "refused":
            words = set(re.findall(r"\w+", result.detail))
            assert words & {*result.case.operators, "opset"}, result.case.name


def test_docs_hold_the_table(build, results):
    table = DOCS.read_text().split(TABLE_MARK)[1]
    assert table == operator_table(build, results), "run this file with --write-docs"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--no-samples", action="store_true", help="import without the inputs")
    parser.add_argument("--write-docs", action="store_true")
    arguments = parser.parse_args()
    if arguments.write_docs and (arguments.pattern or arguments.no_samples):
        parser.error("the docs come from the whole run")
    build = Path(os.environ.get("TGRAPH_BUILD", ROOT / "build"))
    cases = read_cases(arguments.data, arguments.pattern)
    results = run_cases(build, cases, not arguments.no_samples)
    for result in results:
        if result.verdict != "passed":
            print(f"{result.verdict} {result.case.name}: {result.detail}")
    counts = Counter(result.verdict for result in results)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()) or "no tests")
    if arguments.write_docs:
        introduction = DOCS.read_text().split(TABLE_MARK)[0]
        DOCS.write_text(introduction + TABLE_MARK + operator_table(build, results))
    return 0 if results and counts.keys() <= ACCEPTED else 1


if __name__ == "__main__":
    sys.exit(main())
