"""Matrix products, convolution, pooling, attention and recurrent layers."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from sweep.graphs import Op, family
from sweep.library import tg
from sweep.operands import Sizes

FLOATS = "f32 bf16 f64"


def einsum(name: str, equation: str, operands: str, sizes: Sizes | None = None) -> Op:
    ours, peer = lambda *x: tg.einsum(equation, list(x), len(x)), partial(torch.einsum, equation)
    return Op(f"einsum/{name}", operands, ours, peer, "f32", "f32", sizes)


def linear(x: Any, model: Any) -> Any:
    return tg.linear(x, model, "")


def experts(x: Any, chosen: Any, weight: Any) -> Any:
    """As transformers does it: each expert takes its own rows."""
    result = x.new_empty(*chosen.shape, weight.shape[1])
    for expert in range(len(weight)):
        rows, slots = torch.where(chosen == expert)
        result[rows, slots] = F.linear(x[rows], weight[expert])
    return result


WIDE = {"k": (24, 1500), "n": (20, 1500)}
BATCHED = {"b": (3, 24), "m": (4, 100), "k": (8, 64), "n": (6, 100)}

# fmt: off
PRODUCTS = [
    Op("matmul", "m,k k,n", tg.matmul, torch.matmul, f"{FLOATS} f16", FLOATS),
    Op("matmul/integers", "m,k k,n", tg.matmul, torch.matmul, "i64", sizes={"m": (5, 60)}),
    Op("matmul/left_transposed", "k,m k,n", lambda a, b: tg.matmul(a.mT, b), lambda a, b: a.mT @ b),
    Op("matmul/right_transposed", "m,k n,k", lambda a, b: tg.matmul(a, b.mT), lambda a, b: a @ b.mT,
       FLOATS),
    Op("matmul/matrix_vector", "n,k k", tg.matmul, torch.matmul, FLOATS, "f32", WIDE),
    Op("matmul/vector_matrix", "k k,n", tg.matmul, torch.matmul, FLOATS, sizes=WIDE),
    Op("matmul/dot", "k*n k*n", tg.matmul, torch.matmul),
    Op("matmul/outer", "m,1 1,k", tg.matmul, torch.matmul),
    Op("matmul/tall", "m*n,3 3,3", tg.matmul, torch.matmul),
    Op("matmul/deep", "4,k*n k*n,5", tg.matmul, torch.matmul),
    Op("matmul/batched", "b,m,k b,k,n", tg.matmul, torch.matmul, FLOATS, "f32", BATCHED),
    Op("matmul/broadcast", "m,k b,k,n", tg.matmul, torch.matmul, "f32", "f32", BATCHED),
    Op("matmul/many_small", "b,4,4 b,4,4", tg.matmul, torch.matmul, sizes={"b": (5, 20000)}),
    einsum("scores", "bmk,bnk->bmn", "b,m,k b,n,k", BATCHED),
    einsum("scale", "mk,k->mk", "m,k k"),
    einsum("rows", "mk,mk->m", "m,k m,k"), einsum("chain", "mk,kn,nj->mj", "m,k k,n n,8"),
    Op("project", "m,k n,k", tg.project, F.linear, "f32 bf16"),
    Op("project/row", "1,k n,k", tg.project, F.linear, "f32 bf16", sizes=WIDE),
    Op("linear", "m,k weight=n,k bias=n", linear, F.linear, f"{FLOATS} f16", "f32 bf16"),
    Op("linear/row", "1,k weight=n,k bias=n", linear, F.linear, FLOATS, "f32", WIDE),
    Op("linear/few", "5,k weight=n,k bias=n", linear, F.linear, "f32 bf16", sizes=WIDE),
    Op("project_gathered", "m,k m,2:<8 weight=8,n,k",
       lambda x, chosen, model: tg.project_gathered(x, tg.weight_at(model, ""), chosen), experts,
       grad="f32"),
]
# fmt: on


def convolution(
    name: str, operands: str, dtypes: str = "f32", grad: str = "f32", **options: Any
) -> Op:
    """`groups=0` is one for each channel."""
    sizes = options.pop("sizes", None)
    rank = operands.split()[0].count(",") - 1
    kind = "conv_transpose" if options.pop("transposed", False) else "conv"

    def settings(x: Any) -> dict[str, int]:
        return {name: value or int(x.shape[1]) for name, value in options.items()}

    def ours(x: Any, last: Any) -> Any:
        pairs = {k: v if k == "groups" else (v, v) for k, v in settings(x).items()}
        layer = (
            partial(tg.convolution, x, last, "")
            if "=" in operands
            else partial(tg.convolve, x, last)
        )
        return layer(transposed=kind != "conv", **pairs)

    def peer(x: Any, *weights: Any) -> Any:
        return getattr(F, f"{kind}{rank}d")(x, *weights, **settings(x))

    return Op(name, operands, ours, peer, dtypes, grad, sizes)


IMAGES = {"b": (1, 2), "c": (4, 48), "o": (6, 48), "h": (7, 36), "w": (7, 36), "t": (20, 1000)}
PLANES = {"c": (6, 128), "h": (7, 56), "w": (7, 56)}

# fmt: off
CONVOLUTIONS = [
    convolution("3x3", "b,c,h,w weight=o,c,3,3 bias=o", FLOATS, padding=1),
    convolution("3x3/input", "b,c,h,w o,c,3,3", grad="", padding=1),
    convolution("1x1", "b,2*c,h,w weight=2*o,2*c,1,1 bias=2*o"),
    convolution("strided", "b,c,2*h,2*w weight=o,c,3,3", stride=2, padding=1),
    convolution("stem", "1,3,4*h,4*w weight=o,3,7,7", stride=2, padding=3),
    convolution("patches", "1,3,8*h,8*w weight=2*o,3,8,8 bias=2*o", stride=8,
                sizes={"h": (2, 28), "w": (2, 28)}),
    convolution("dilated", "b,c,h,w weight=o,c,3,3", grad="", dilation=2, padding=2),
    convolution("grouped", "b,4*c,h,w weight=4*o,c,3,3", groups=4, padding=1,
                sizes={"c": (2, 20), "o": (2, 20)}),
    convolution("narrow_groups", "1,128,h,w weight=128,4,3,3", groups=32, padding=1),
    convolution("one_input", "16*b,1,h,w weight=16,1,3,3 bias=16", padding=1),
    convolution("blur", "1,3,8*h,8*w weight=3,1,5,5", groups=0, padding=2),
    convolution("depthwise", "b,c,h,w weight=c,1,3,3 bias=c", "f32 bf16", groups=0, padding=1,
                sizes=PLANES),
    convolution("depthwise/7x7", "1,c,h,w weight=c,1,7,7", grad="", groups=0, padding=3,
                sizes=PLANES),
    convolution("depthwise/strided", "b,c,h,w weight=c,1,5,5", groups=0, stride=2, padding=2,
                sizes=PLANES),
    convolution("transposed", "b,c,h,w weight=c,o,4,4", transposed=True, stride=2, padding=1),
    convolution("transposed/to_picture", "b,c,h,w weight=c,3,4,4", transposed=True, stride=2,
                padding=1),
    convolution("1d", "b,2*c,t weight=2*o,2*c,3 bias=2*o", padding=1),
    convolution("1d/depthwise", "b,4*c,t weight=4*c,1,4", groups=0, padding=3),
    convolution("1d/transposed", "1,c,t weight=c,o,8", grad="", transposed=True, stride=4,
                padding=2),
]
# fmt: on


def pool(kind: str, operand: str, window: int, stride: int, dtypes: str = "f32") -> Op:
    rank, padding = operand.count(",") - 1, (window - 1) // 2
    pairs = {"window": (window,) * 2, "stride": (stride,) * 2, "padding": (padding,) * 2}
    ours = partial(getattr(tg, f"{kind}_pool"), **pairs)
    peer = getattr(F, f"{'max' if kind == 'max' else 'avg'}_pool{rank}d")
    name = f"{kind}/{rank}d/{window}by{stride}"
    return Op(name, operand, ours, lambda x: peer(x, window, stride, padding), dtypes, "f32")


POOLS = [
    pool("max", "b,c,h,w", 2, 2, FLOATS),
    pool("max", "b,c,h,w", 3, 2),
    pool("max", "b,c,t", 3, 1),
    pool("average", "b,c,h,w", 2, 2, FLOATS),
    pool("average", "b,c,h,w", 3, 1),
    pool("average", "b,c,t", 4, 4),
]

attend = F.scaled_dot_product_attention
HEADS = "1,4,t,8*d 1,4,t,8*d 1,4,t,8*d"


def cached(queries: Any, keys: Any, values: Any) -> Any:
    positions = tg.iota("i64", keys.shape[2])
    return tg.cached_attention(queries, keys, values, positions, 0, capacity=keys.shape[2])


# fmt: off
ATTENTION = [
    Op("plain", HEADS, tg.attention, attend, FLOATS, "f32"),
    Op("causal", HEADS, partial(tg.attention, causal=True), partial(attend, is_causal=True),
       "f32 bf16", "f32 bf16"),
    Op("masked", f"{HEADS} t,t:bool", lambda *x: tg.attention(*x[:3], mask=x[3]), attend),
    Op("biased", f"{HEADS} 1,4,t,t", lambda *x: tg.attention(*x[:3], bias=x[3]), attend,
       grad="f32"),
    Op("odd", "3,3,t,5*d 3,3,s,5*d 3,3,s,5*d", tg.attention, attend, sizes={"s": (9, 100)}),
    Op("windows", "t,3,49,32 t,3,49,32 t,3,49,32", tg.attention, attend, sizes={"t": (1, 40)}),
    Op("decode", "1,16,1,8*d 1,4,8*t,8*d 1,4,8*t,8*d", tg.attention,
       partial(attend, enable_gqa=True),
       "f32 bf16 f16"),
    Op("cached", HEADS, cached, partial(attend, is_causal=True), state="cache"),
]
# fmt: on


def recurrent(kind: str, name: str, batch: str, directions: int = 1, grad: str = "") -> Op:
    gates = "4*h" if kind == "lstm" else "3*h"
    shapes = {
        "weight_ih": f"{gates},k",
        "weight_hh": f"{gates},h",
        "bias_ih": gates,
        "bias_hh": gates,
    }
    suffixes = ["_l0", "_l0_reverse"][:directions]
    weights = " ".join(f"{key}{end}={shape}" for end in suffixes for key, shape in shapes.items())

    def peer(x: Any, *weights: Any) -> Any:
        zeros = torch.zeros(directions, len(x), weights[1].shape[1])
        first = (zeros, zeros) if kind == "lstm" else zeros
        layer = getattr(torch, kind)
        return layer(x, first, weights, True, 1, 0.0, x.requires_grad, directions == 2, True)

    ours = lambda x, model: getattr(tg, kind)(x, model, "")  # noqa: E731
    return Op(f"{kind}/{name}", f"{batch},t,k {weights}", ours, peer, "f32", grad)


RECURRENT = [
    recurrent("lstm", "one", "1"),
    recurrent("lstm", "batch", "b", grad="f32"),
    recurrent("lstm", "bidirectional", "b", 2),
    recurrent("gru", "one", "1"),
    recurrent("gru", "batch", "b", grad="f32"),
]

CASES = [
    *family("product", {"m": (5, 300), "k": (24, 400), "n": (13, 400)}, PRODUCTS),
    *family("convolution", IMAGES, CONVOLUTIONS),
    *family("pool", IMAGES | {"h": (8, 80), "w": (8, 80), "t": (20, 4000)}, POOLS),
    *family("attention", {"t": (7, 350), "d": (2, 8)}, ATTENTION),
    *family("recurrent", {"b": (2, 12), "t": (4, 40), "k": (8, 100), "h": (12, 160)}, RECURRENT),
]
