"""Initialisers, and what a run costs around its ops: strided inputs, new shapes and state."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import onnxruntime
import torch
from torch import nn

from sweep.contest import OURS
from sweep.file_cases import imported
from sweep.graphs import Function, Op, family
from sweep.library import tg
from sweep.maths_cases import MATRIX, compare_moments
from sweep.onnx_peer import session_options
from sweep.samples import Sample, Work, case, in_order, leaves, one


def layer(name: str, module: Function, arguments: Function, sample: Sample) -> dict[str, Work]:
    def state(made: Any) -> list[Any]:
        return in_order({k: v for k, v in made.state_dict().items() if v.is_floating_point()})

    sizes = (sample.count, sample.side)
    ours = tg.afresh(f"{name}_init", *arguments(*sizes))
    return {OURS: (ours, leaves), "PyTorch": (partial(module, *sizes), state)}


def filled(name: str, peer: Function, values: Sequence[int], sample: Sample) -> dict[str, Work]:
    like = torch.empty(sample.count, sample.side)
    return {
        OURS: (
            tg.afresh(f"tensor_{name}", like, *values),
            lambda x: [tg.tensor_of(tg.tensor_view(x))],
        ),
        "PyTorch": (partial(peer, like), one),
    }


def compare_each(results: Sequence[Any], expected: Sequence[Any]) -> None:
    for pair in zip(results, expected, strict=True):
        compare_moments(*([each] for each in pair))


FILLS = [
    ("uniform", torch.rand_like, [0, 1]),
    ("normal", torch.randn_like, [0, 1]),
    ("full", torch.ones_like, [1]),
]
LAYERS: dict[str, tuple[Function, Function]] = {
    "linear": (nn.Linear, lambda *sizes: sizes),
    "embedding": (nn.Embedding, lambda *sizes: sizes),
    "lstm": (nn.LSTM, lambda *sizes: sizes),
    "gru": (nn.GRU, lambda *sizes: sizes),
    "convolution": (partial(nn.Conv2d, kernel_size=3), lambda *sizes: (*sizes, (3, 3))),
    "norm": (lambda *sizes: nn.LayerNorm(8 * sizes[1]), lambda *sizes: [8 * sizes[1]]),
    "batch_norm": (lambda *sizes: nn.BatchNorm2d(sizes[1]), lambda *sizes: sizes[1:]),
}


def changing_batches(sample: Sample) -> dict[str, Work]:
    path, batches = sample.onnx(), [torch.randn(rows, sample.side) for rows in (1, 3, 2, 5)]
    tg.cleanups.callback(tg.plan_free, plan := tg.compile(imported(path), device=tg.device))
    tg.cleanups.callback(tg.runner_free, runner := tg.runner_new(plan))
    runs = [tg.bound("sweep_run", runner, [x], 1, 1, 1) for x in batches]
    session = onnxruntime.InferenceSession(path, session_options(sample.setting.threads))
    feeds = [{"x": x.numpy()} for x in batches]
    return {
        OURS: (
            lambda: [run() for run in runs],
            lambda _: [tg.tensor_of(tg.get_output_at(runner, 0))],
        ),
        "ONNX Runtime": (lambda: [session.run(None, x) for x in feeds], lambda x: one(x[-1][0])),
    }


def random_state(x: Any) -> Any:
    key = tg.xor(tg.random_next(tg.random_init(1), ""), tg.random_key(2))
    return tg.random_uniform(
        tg.vars(2, lambda keys: tg.random_split(key, keys, 2))[1], x.dtype, x.shape
    )


def first_rows(x: Any, count: Any) -> Any:
    return tg.narrow(x, 0, 0, tg.dim_from_var(tg.sub(tg.dim_to_var(x.shape[0]), count)))


# fmt: off
RUNS = [
    Op("transposed_input", "m,n:transposed", tg.relu, torch.relu, "f32 bf16"),
    Op("sliced_input", "m,n:sliced", tg.relu, torch.relu),
    Op("many_inputs", " ".join(["n"] * 32), lambda *x: [tg.relu(each) for each in x],
       lambda *x: [each.relu() for each in x]),
    Op("size_from_values", "m,n :<2", first_rows, lambda x, count: x[: len(x) - count]),
    Op("random_state", "m,n", random_state, torch.rand_like, check=compare_moments),
]
# fmt: on

CASES = [
    *family("run", MATRIX, RUNS),
    case("run/changing_batches", changing_batches, (3, 200), (16, 32)),
    *(
        case(f"init/{name}", partial(layer, name, *both), (12, 250), (20, 250), compare_each)
        for name, both in LAYERS.items()
    ),
    *(
        case(
            f"init/{name}",
            partial(filled, name, peer, values),
            (12, 700),
            (20, 700),
            compare_each,
        )
        for name, peer, values in FILLS
    ),
]
