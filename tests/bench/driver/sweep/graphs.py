"""Makes the contenders of a case that is one function, written for libtgraph and for PyTorch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from sweep.contest import OURS, Case, Contender, Entries, Setting, compare, listed, repeated
from sweep.library import Var, ffi, tg
from sweep.onnx_peer import enter_onnxruntime
from sweep.operands import Operand, Sizes, draw_operand, draw_sizes

Function = Callable[..., Any]


@dataclass(frozen=True)
class Op:
    """
    `peer` gets every operand. `ours` gets the inputs, and then a tree if there are weights.
    If `ours` gives no Vars, its results are the weights after a run, and `peer` makes the step.
    """

    name: str
    operands: str
    ours: Function
    peer: Function
    dtypes: str = "f32"
    grad: str = ""  # the dtypes in which the gradient is a case too
    sizes: Sizes | None = None
    state: str = ""  # the name of the state that `ours` declares
    check: Callable[[Sequence[Any], Sequence[Any]], None] = compare


def traced(op: Op, operands: Sequence[Operand], cotangent: Any, mutable: bool) -> tuple[Any, Any]:
    """The graph and its tree of weights. With a cotangent, the gradients are outputs too."""
    model, inputs, variables = tg.record(), [], []
    tg.trace = tg.trace_new()
    for index, operand in enumerate(operands):
        values = operand.values
        if operand.name:
            tensor = tg.tensor_mutable(values) if mutable else tg.tensor_constant(values)
            leaf = tg.buffer if operand.name.startswith("running") else tg.parameter
            tg.tree_set(model, operand.name, leaf(tensor))
            variables.append(tg.param(tensor))
        else:
            variables.append(tg.input(f"x{index}", str(operand).partition("[")[0], values.shape))
            inputs.append(variables[-1])
    outputs = listed(op.ours(*inputs, model) if len(inputs) < len(operands) else op.ours(*inputs))
    if cotangent is not None:
        pulled = tg.input("cotangent", outputs[0].dtype, outputs[0].shape)
        pairs = zip(variables, operands, strict=True)
        wanted = [variable for variable, operand in pairs if operand.values.requires_grad]
        vjp = partial(tg.vjp, outputs[:1], [pulled], 1, wanted)
        outputs[1:] = tg.vars(len(wanted), lambda gradients: vjp(gradients, len(wanted)))
    for index, output in enumerate(outputs):
        if isinstance(output, Var):
            tg.output(f"y{index}", output)
    return tg.trace_finish(), model


def enter_ours(op: Op, operands: Sequence[Operand], cotangent: Any, steps: bool) -> Contender:
    graph, model = traced(op, operands, cotangent, steps or cotangent is not None)
    tg.cleanups.callback(tg.graph_free, graph)
    tg.cleanups.callback(tg.plan_free, plan := tg.compile(graph, device=tg.device))
    tg.cleanups.callback(tg.runner_free, runner := tg.runner_new(plan))
    if op.state:
        tg.set_state(runner, op.state, tg.graph_make_state(graph, op.state, None))
    inputs = [each.values for each in operands if not each.name]
    inputs += [] if cotangent is None else [cotangent]
    views = tg.converted(ffi.typeof("tg_view *"), inputs)
    count = tg.graph_output_count(graph)
    run = partial(tg.c.tg_sweep_run, runner, views, len(inputs), count)

    def repeat(calls: int) -> None:
        run(calls, tg.err)

    repeat(1)
    tg.check()
    tg.cleanups.callback(tg.check)
    results = [tg.get_output_at(runner, index) for index in range(count)] or [
        tg.tensor_view(tg.tree_tensor(model, each.name)) for each in operands if each.name
    ]
    return Contender([tg.tensor_of(view) for view in results], repeat)


def row_major(function: Function, values: Sequence[Any]) -> Function:
    """Ours writes row-major results, so PyTorch's views and other layouts are copied."""
    given = {each.untyped_storage().data_ptr() for each in values}
    copied = [
        each.untyped_storage().data_ptr() in given or not each.is_contiguous()
        for each in listed(function(*values))
    ]

    def copying(*values: Any) -> list[Any]:
        pairs = zip(listed(function(*values)), copied, strict=True)
        return [x.clone(memory_format=torch.contiguous_format) if copy else x for x, copy in pairs]

    return copying if any(copied) else function


def enter_pytorch(function: Function, values: Sequence[Any]) -> Contender:
    function = row_major(function, values)
    results = [each.detach() for each in listed(function(*values))]
    return Contender(results, repeated(function, *values))


def with_gradients(function: Function, cotangent: Any, *values: Any) -> list[Any]:
    result = listed(function(*values))[0]
    wanted = [each for each in values if each.requires_grad]
    return [result, *torch.autograd.grad(result, wanted, cotangent)]


def enter_gradients(function: Function, cotangent: Any, values: Sequence[Any]) -> Contender:
    """PyTorch sums some bf16 gradients in bf16, so the results to check against come from f32."""
    timed = enter_pytorch(partial(with_gradients, function), [cotangent, *values])
    if cotangent.dtype != torch.bfloat16:
        return timed
    wide = [each.float() if each.is_floating_point() else each for each in values]
    results = with_gradients(function, cotangent.float(), *wide)
    return replace(timed, results=[each.detach().bfloat16() for each in results])


@contextmanager
def enter(op: Op, dtype: str, kind: str, setting: Setting) -> Iterator[Entries]:
    def check(contender: Contender) -> Contender:
        op.check(contender.results, pytorch.results)
        return contender

    sizes = draw_sizes(op.sizes or {}, setting)
    operands = [draw_operand(text, dtype, sizes) for text in op.operands.split()]
    values, cotangent = [each.values for each in operands], None
    if kind == "grad":
        for each in operands:
            trained = each.values.is_floating_point() and not each.name.startswith("running")
            each.values.requires_grad_(trained)
        result = listed(op.peer(*values))[0]
        cotangent = torch.randn(result.shape).to(result.dtype)
    with tg.scope():
        ours = enter_ours(op, operands, cotangent, kind == "step")
        if kind == "step":
            (step := op.peer(*values))()
            pytorch = Contender([x.values.clone() for x in operands if x.name], repeated(step))
        elif kind == "grad":
            pytorch = enter_gradients(op.peer, cotangent, values)
        else:
            tg.cleanups.enter_context(torch.no_grad())
            pytorch = enter_pytorch(op.peer, values)
        contenders = {OURS: check(ours), "PyTorch": pytorch}
        if kind == "forward":
            # It lacks many ops and dtypes, and says so in as many ways.
            with suppress(Exception):
                contenders["ONNX Runtime"] = check(
                    enter_onnxruntime(op.peer, operands, setting.threads)
                )
        yield Entries(" ".join(map(str, operands)), contenders)


def family(name: str, sizes: Sizes, ops: Sequence[Op], kind: str = "forward") -> list[Case]:
    cases = []
    for op in ops:
        op = replace(op, sizes={**sizes, **(op.sizes or {})})
        for dtype in op.dtypes.split():
            cases.append(Case(f"{name}/{op.name}/{dtype}", partial(enter, op, dtype, kind)))
        for dtype in op.grad.split():
            cases.append(Case(f"{name}/{op.name}/grad/{dtype}", partial(enter, op, dtype, "grad")))
    return cases
