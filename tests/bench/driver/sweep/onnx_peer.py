"""ONNX Runtime's side of an op: PyTorch's function, exported."""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import onnxruntime
import torch

from sweep.contest import PAUSE_SECONDS, Contender, listed, repeated
from sweep.operands import Operand

OPSET = 20


def integers(graph: Any, values: Sequence[int]) -> Any:
    return graph.op("Constant", value_t=torch.tensor(values))


def known(value: Any) -> Any:
    return value.node().t("value").tolist()


def sort(graph: Any, x: Any, _stable: Any, axis: Any, descending: Any) -> Any:
    count = integers(graph, [x.type().sizes()[known(axis)]])
    return graph.op("TopK", x, count, axis_i=known(axis), largest_i=known(descending), outputs=2)


def rms_norm(graph: Any, x: Any, _shape: Any, weight: Any, epsilon: Any) -> Any:
    """In the form that ONNX Runtime fuses."""
    square = graph.op("Pow", x, graph.op("Constant", value_t=torch.tensor(2.0)))
    mean = graph.op("ReduceMean", square, integers(graph, [-1]))
    shifted = graph.op("Add", mean, graph.op("Constant", value_t=torch.tensor(known(epsilon))))
    return graph.op("Mul", graph.op("Div", x, graph.op("Sqrt", shifted)), weight)


def resize(mode: str, graph: Any, x: Any, size: Any, *_: Any) -> Any:
    sizes = graph.op("Concat", integers(graph, x.type().sizes()[:2]), size, axis_i=0)
    none = graph.op("Constant", value_t=torch.empty(0))
    options = {"antialias_i": 1, "cubic_coeff_a_f": -0.5, "exclude_outside_i": 1}
    return graph.op("Resize", x, none, none, sizes, mode_s=mode, **options)


@cache
def teach_exporter() -> None:
    """ONNX Runtime has these, but the exporter does not know them."""
    translations = {
        "mT": lambda graph, x: graph.op("Transpose", x, perm_i=[1, 0]),
        "sort": sort,
        "rms_norm": rms_norm,
        "_upsample_bilinear2d_aa": lambda *arguments: resize("linear", *arguments),
        "_upsample_bicubic2d_aa": lambda *arguments: resize("cubic", *arguments),
    }
    for name, translation in translations.items():
        torch.onnx.register_custom_op_symbolic(f"aten::{name}", translation, OPSET)


def session_options(threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    spin = str(round(PAUSE_SECONDS / 2 * 1e6))
    options.add_session_config_entry("session.intra_op.spin_duration_us", spin)
    return options


@contextmanager
def muted() -> Iterator[None]:
    """The exporter's C++ prints each graph that it cannot convert."""
    with os.fdopen(os.dup(1)) as output, Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(output.fileno(), 1)


def exported(peer: Callable[..., Any], operands: Sequence[Operand]) -> bytes:
    def forward(*inputs: Any) -> Any:
        given = iter(inputs)
        return tuple(listed(peer(*(x.values if x.name else next(given) for x in operands))))

    module, file = torch.nn.Module(), io.BytesIO()
    module.forward = forward
    inputs = tuple(each.values for each in operands if not each.name)
    names = [f"x{index}" for index in range(len(inputs))]
    teach_exporter()
    with muted():
        torch.onnx.export(
            module, inputs, file, input_names=names, opset_version=OPSET, dynamo=False
        )
    return file.getvalue()


def enter_onnxruntime(
    peer: Callable[..., Any], operands: Sequence[Operand], threads: int
) -> Contender:
    """Inputs and outputs are bound beforehand, which is its fastest way to run."""
    inputs = [each.values.numpy() for each in operands if not each.name]
    if not all(each.flags.c_contiguous for each in inputs):
        raise ValueError("binding would copy a strided input once, and not in each run")
    session = onnxruntime.InferenceSession(exported(peer, operands), session_options(threads))
    feed = {each.name: inputs[int(each.name[1:])] for each in session.get_inputs()}
    if not feed:
        raise ValueError("the export folded the whole case into a constant")
    outputs = session.run(None, feed)
    binding = session.io_binding()
    for name, values in feed.items():
        binding.bind_cpu_input(name, values)
    for port, values in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_ortvalue_output(port.name, onnxruntime.OrtValue.ortvalue_from_numpy(values))
    results = [torch.from_numpy(each).clone() for each in outputs]
    return Contender(results, partial(run_bound, session, binding, outputs))


def run_bound(session: Any, binding: Any, _outputs: object, calls: int) -> None:
    """Calls its extension directly, as the wrapper's checks would double a tiny case's time."""
    repeated(session._sess.run_with_iobinding, binding._iobinding, None)(calls)
