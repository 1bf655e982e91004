"""Elementwise ops, reductions, norms, losses, optimizers and random numbers."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from sweep.contest import WrongResult, compare
from sweep.graphs import Function, Op, family
from sweep.library import DTYPES, tg

FLOATS, NUMBERS = "f32 bf16 f64", "f32 bf16 f64 i32 i64"
MATRIX = {"m": (5, 700), "n": (23, 900)}


def same(name: str, operands: str, dtypes: str = "f32", grad: str = "f32", peer: Any = None) -> Op:
    return Op(name, operands, getattr(tg, name), peer or getattr(torch, name), dtypes, grad)


def cast(source: str, target: str) -> Op:
    ours, peer = lambda x: tg.cast(x, target), lambda x: x.to(DTYPES[target])
    return Op(f"cast/{target}", "m,n:positive", ours, peer, source)


# fmt: off
ELEMENTWISE = [
    same("neg", "m,n", "f32 i32"), same("abs", "m,n", "f32 i64"), same("square", "m,n"),
    *(same(name, "m,n", grad="") for name in ("sign", "ceil", "round")),
    same("floor", "m,n", "f32 f64", ""),
    *(same(name, "m,n:positive") for name in ("reciprocal", "rsqrt", "log1p")),
    *(same(name, "m,n:positive", FLOATS) for name in ("sqrt", "log")),
    *(same(name, "m,n") for name in ("expm1", "cos", "tan", "erf")),
    *(same(name, "m,n", FLOATS) for name in ("exp", "sin", "tanh", "sigmoid", "relu")),
    same("silu", "m,n", "f32 bf16 f16", "f32 bf16", F.silu),
    same("gelu", "m,n", FLOATS, peer=F.gelu),
    same("gelu_tanh", "m,n", peer=partial(F.gelu, approximate="tanh")),
    same("add", "m,n m,n", f"{NUMBERS} f16 u8"), same("sub", "m,n m,n"),
    same("mul", "m,n m,n", NUMBERS), same("div", "m,n m,n:positive", FLOATS),
    same("floor_div", "m,n m,n:positive", "f32 i32 i64", "", torch.floor_divide),
    same("mod", "m,n m,n:positive", "f32 i32 i64", peer=torch.remainder),
    same("pow", "m,n:positive m,n", "f32 f64"), same("atan2", "m,n m,n"),
    same("minimum", "m,n m,n"), same("maximum", "m,n m,n", "f32 f64 i32"),
    Op("pow/number", "m,n:positive", lambda x: tg.pow(x, 1.7), lambda x: x**1.7),
    Op("pow/cube", "m,n", lambda x: tg.pow(x, 3), lambda x: x**3),
    Op("clip", "m,n", lambda x: tg.clip(x, -1, 1), lambda x: x.clip(-1, 1), "f32 i32", "f32"),
    Op("add/row", "m,n n", tg.add, torch.add, "f32 bf16 i64", "f32"),
    Op("mul/column", "m,n m,1", tg.mul, torch.mul, "f32 f64", "f32"),
    Op("mul/outer", "m,1 n", tg.mul, torch.mul),
    Op("mul/number", "m,n", lambda x: x * 3, lambda x: x * 3, "f32 i32"),
    Op("add/narrow", "m*n,3 3", tg.add, torch.add, sizes={"n": (7, 300)}),
    Op("add/middle", "m,8,n m,1,n", tg.add, torch.add, sizes={"n": (7, 100)}),
    Op("add/transposed", "m,n n,m", lambda a, b: a + b.mT, lambda a, b: a + b.mT, FLOATS),
    Op("add/mixed", "m,n m,n:i32", tg.add, torch.add),
    Op("chain", "m,n m,n n", lambda a, b, c: tg.tanh(a * b + c) * a,
       lambda a, b, c: torch.tanh(a * b + c) * a, FLOATS, "f32"),
    same("not", "m,n", "bool i32", "", torch.bitwise_not),
    same("and", "m,n m,n", "bool i64", "", torch.bitwise_and),
    same("or", "m,n m,n", "bool u8", "", torch.bitwise_or),
    same("xor", "m,n m,n", "i32", "", torch.bitwise_xor),
    same("shift_left", "m,n m,n:small", "i32", "", torch.bitwise_left_shift),
    same("shift_right", "m,n m,n:small", "i64", "", torch.bitwise_right_shift),
    same("equal", "m,n:small m,n:small", "f32 i64", "", torch.eq),
    same("less", "m,n m,n", "f32 bf16 f64 i32", ""),
    *(same(name, "m,n m,n", grad="") for name in ("not_equal", "less_equal", "greater_equal")),
    same("greater", "m,n n", grad=""),
    same("is_nan", "m,n", grad="", peer=torch.isnan),
    same("is_inf", "m,n", grad="", peer=torch.isinf),
    same("where", "m,n:bool m,n m,n", "f32 bf16 i64"),
    cast("f32", "bf16"), cast("f32", "f16"), cast("f32 i32", "f64"), cast("f32 i64", "i32"),
    cast("f32 i32", "i64"), cast("f32", "u8"), cast("bf16 f16 f64 i32 i64 u8 bool", "f32"),
]
# fmt: on

AXES = {"last": ("m,n", 1), "first": ("m,n", 0), "middle": ("8,m,n", 1), "short": ("m*n,4", 1)}


def along(name: str, peer: Function, dtypes: str, grad: str = "", mark: str = "") -> list[Op]:
    """Every dtype along the last and the first axis, and the first dtype along the others."""
    ops = []
    for place, (operand, axis) in AXES.items():
        main = place in ("last", "first")
        ops.append(
            Op(
                f"{name}/{place}",
                operand + mark,
                lambda x, axis=axis: getattr(tg, name)(x, axis),
                lambda x, axis=axis: peer(x, axis),
                dtypes if main else dtypes.split()[0],
                grad if main else "",
                None if main else {"n": (7, 150)},
            )
        )
    return ops


def whole(name: str, peer: Function, dtypes: str = "f32") -> Op:
    return Op(f"{name}/all", "m,n", lambda x: getattr(tg, name)(x, None), peer, dtypes)


# fmt: off
REDUCTIONS = [
    *along("sum", torch.sum, NUMBERS, "f32"), whole("sum", torch.sum, f"{NUMBERS} bool"),
    *along("mean", torch.mean, "f32 bf16", "f32"), whole("mean", torch.mean),
    *along("product", torch.prod, "f32", "f32", ":near1"),
    *along("variance", partial(torch.var, correction=0), "f32 f64", "f32"),
    *along("max", torch.amax, "f32 bf16 f64 i32", "f32"), whole("max", torch.max, "f32 i64"),
    *along("min", torch.amin, "f32")[:2],
    *along("any", torch.any, "bool")[:2], *along("all", torch.all, "bool")[:1],
    *along("logsumexp", torch.logsumexp, "f32", "f32"),
    *along("argmax", torch.argmax, "f32 bf16 i32"), *along("argmin", torch.argmin, "f32 f64")[:1],
    *along("cumsum", torch.cumsum, "f32 f64 i64", "f32"),
    *along("softmax", torch.softmax, FLOATS, "f32"),
    *along("log_softmax", torch.log_softmax, "f32", "f32"),
    Op("sum/outer", "8,m,n", lambda x: tg.sum(x, (0, 2)), lambda x: x.sum((0, 2)),
       sizes={"n": (7, 150)}),
    Op("sum/transposed", "m,n", lambda x: tg.sum(x.mT, 1), lambda x: x.mT.sum(1)),
    Op("sum/product", "m,n m,n", lambda a, b: tg.sum(a * b, 1), torch.linalg.vecdot),
]

IMAGES = {"b": (2, 4), "c": (4, 64), "h": (5, 50), "w": (5, 50)}
AFFINE, STATISTICS = "weight=c bias=c", "running_mean=c running_var=c:positive"


def training(model: Any) -> Any:
    tg.tree_set(model, "training", tg.mode(True))
    return model


NORMS = [
    Op("normalize_rms", "m,n n", lambda x, w: tg.normalize_rms(x, w, 1e-5),
       lambda x, w: F.rms_norm(x, w.shape, w, 1e-5), FLOATS, "f32"),
    Op("normalize_layer", "m,n n n", lambda x, w, b: tg.normalize_layer(x, w, b, 1e-5),
       lambda x, w, b: F.layer_norm(x, w.shape, w, b), FLOATS, "f32 bf16"),
    Op("rms_norm", "m,n weight=n", lambda x, model: tg.rms_norm(x, model, "", 1e-5),
       lambda x, w: F.rms_norm(x, w.shape, w, 1e-5)),
    Op("layer_norm/narrow", "m,n weight=n bias=n",
       lambda x, model: tg.layer_norm(x, model, "", 1e-5),
       lambda x, w, b: F.layer_norm(x, w.shape, w, b), grad="f32",
       sizes={"m": (5, 20000), "n": (9, 30)}),
    Op("batch_norm", f"b,c,h,w {STATISTICS} {AFFINE}", lambda x, model: tg.batch_norm(x, model, ""),
       F.batch_norm, "f32 bf16", sizes=IMAGES),
    Op("batch_norm/training", f"b,c,h,w {STATISTICS} {AFFINE}",
       lambda x, model: tg.batch_norm(x, training(model), ""),
       partial(F.batch_norm, training=True), "", "f32", IMAGES),
    Op("group_norm", "b,4*c,h,w weight=4*c bias=4*c",
       lambda x, model: tg.group_norm(x, model, "", 4, 1e-5),
       lambda x, w, b: F.group_norm(x, 4, w, b), "f32 bf16", "f32", {**IMAGES, "c": (2, 16)}),
]

LOSSES = [
    Op("cross_entropy", "m,n m:<n", tg.cross_entropy, F.cross_entropy, "f32 f64", "f32"),
    Op("cross_entropy/few", "m,10 m:<10", tg.cross_entropy, F.cross_entropy, "f32", "f32",
       {"m": (8, 50000)}),
    same("squared_error", "m,n m,n", peer=F.mse_loss),
    Op("binary_cross_entropy", "m,n m,n:near1", tg.binary_cross_entropy,
       F.binary_cross_entropy_with_logits, grad="f32"),
]
# fmt: on


def optimizer(name: str, dtypes: str, peer: Function, clip: float = 0, **settings: Any) -> Op:
    def ours(matrix: Any, vector: Any, model: Any) -> None:
        gradients = tg.record()
        for path, var in (("weight", matrix), ("bias", vector)):
            tg.tree_set(gradients, path, tg.leaf_node({"kind": "array", "var": var}))
        options = {"method": name.partition("/")[0], "learning_rate": 0.01, "clip_norm": clip}
        options |= settings
        tg.optimizer_step(options, tg.optimizer_init(options, model), model, gradients)

    def make_step(matrix: Any, vector: Any, weight: Any, bias: Any) -> Function:
        weights, weight.grad, bias.grad = [weight, bias], matrix.clone(), vector.clone()
        step: Function = peer(weights, lr=0.01, fused=True, **settings).step
        return (lambda: (torch.nn.utils.clip_grad_norm_(weights, clip), step())) if clip else step

    return Op(name, "m,n n weight=m,n bias=n", ours, make_step, dtypes)


OPTIMIZERS = [
    optimizer("adamw", FLOATS, torch.optim.AdamW, weight_decay=0.1),
    optimizer("adamw/clipped", "f32", torch.optim.AdamW, 1, weight_decay=0.1),
    optimizer("adam", "f32", torch.optim.Adam),
    optimizer("sgd", "f32", torch.optim.SGD),
    optimizer("sgd/momentum", "f32", torch.optim.SGD, momentum=0.9),
]


def compare_moments(results: Sequence[Any], expected: Sequence[Any]) -> None:
    """Means and deviations may differ by eight standard errors."""
    compare([torch.zeros_like(each) for each in results], [torch.zeros_like(x) for x in expected])
    got, want = (torch.tensor(torch.std_mean(each[0].double())) for each in (results, expected))
    if not (got - want).abs().max() <= 8 * max(got[0], want[0]) / expected[0].numel() ** 0.5:
        raise WrongResult(f"deviation and mean {got.tolist()}, against the peer's {want.tolist()}")


def drawn(name: str, ours: Function, peer: Function, dtypes: str = "f32") -> Op:
    """The key is an input, so that nothing is drawn when the graph is compiled."""
    return Op(name, "2:u32 m,n", ours, lambda _, x: peer(x), dtypes, check=compare_moments)


def dropout(key: Any, x: Any) -> Any:
    return tg.dropout(x, key, 0.2, training(tg.record()))


# fmt: off
RANDOM = [
    drawn("uniform", lambda key, x: tg.random_uniform(key, x.dtype, x.shape), torch.rand_like,
          FLOATS),
    drawn("normal", lambda key, x: tg.random_normal(key, x.dtype, x.shape), torch.randn_like,
          FLOATS),
    drawn("bits", lambda key, x: tg.random_bits(key, x.shape),
          lambda x: torch.randint(2**32, x.shape, dtype=torch.uint32)),
    drawn("categorical", tg.random_categorical,
          lambda x: torch.multinomial(x.softmax(-1), 1)[:, 0]),
    drawn("dropout", dropout, lambda x: F.dropout(x, 0.2)),
]
# fmt: on

CASES = [
    *family("elementwise", MATRIX, ELEMENTWISE),
    *family("reduce", MATRIX, REDUCTIONS),
    *family("norm", MATRIX, NORMS),
    *family("loss", MATRIX, LOSSES),
    *family("optimizer", MATRIX, OPTIMIZERS, "step"),
    *family("random", {"m": (12, 700), "n": (23, 900)}, RANDOM),
]
