"""Copies, indexing, sorting, and sound and pictures."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F

from sweep.contest import WrongResult, compare
from sweep.graphs import Op, family
from sweep.library import tg

WIDTHS = "f32 bf16 f64 u8"
MATRIX = {"m": (6, 700), "n": (23, 900), "k": (3, 300)}
BLOCK = {"b": (2, 4), "c": (3, 50), "h": (5, 60), "w": (6, 60)}


def permuted(name: str, order: tuple[int, ...], dtypes: str = "f32", **sizes: Any) -> Op:
    ours, peer = lambda x: tg.transpose(x, order), lambda x: x.permute(order)
    return Op(f"transpose/{name}", "b,c,h,w", ours, peer, dtypes, sizes=BLOCK | sizes)


def stepped(name: str, axis: int, start: int, step: int, dtypes: str, grad: str = "") -> Op:
    part = (slice(None),) * axis + (slice(start, None, step),)
    ours, peer = lambda x: tg.slice(x, axis, start, 2**63 - 1, step), lambda x: x[part]
    return Op(f"slice/{name}", "m,n", ours, peer, dtypes, grad)


def joined(name: str, axis: int, dtypes: str = "f32", grad: str = "") -> Op:
    ours, peer = getattr(tg, name), getattr(torch, name)
    place = ("first", "last", "new")[axis]
    both = lambda *x: ours(list(x), 3, axis), lambda *x: peer(x, axis)
    return Op(f"{name}/{place}", "k,n k,n k,n", *both, dtypes, grad)


# fmt: off
SHAPES = [
    Op("reshape", "m,n", lambda x: tg.reshape(x, (-1,)), lambda x: x.reshape(-1),
       grad="f32"),
    Op("flatten", "b,c,h,w", lambda x: tg.flatten(x, 1, 3), lambda x: x.flatten(1),
       sizes=BLOCK),
    Op("expand_dims", "m,n", lambda x: tg.expand_dims(x, 1), lambda x: x[:, None]),
    Op("squeeze", "m,1,n", lambda x: tg.squeeze(x, 1), lambda x: x.squeeze(1)),
    Op("transpose/matrix", "m,n", lambda x: x.mT, lambda x: x.mT, WIDTHS, "f32"),
    permuted("channels_last", (0, 2, 3, 1), "f32 bf16"), permuted("channels_first", (0, 3, 1, 2)),
    permuted("reversed", (3, 2, 1, 0)),
    permuted("three", (0, 3, 1, 2), "f32 u8", w=(3, 3), c=(4, 900)),
    Op("split_heads", "b,m,8*w", lambda x: tg.split_heads(x, 8),
       lambda x: x.reshape(*x.shape[:2], 8, -1).transpose(1, 2), sizes={**BLOCK, "m": (3, 300)}),
    Op("merge_heads", "b,c,h,w", tg.merge_heads, lambda x: x.transpose(1, 2).flatten(2),
       sizes=BLOCK),
    Op("broadcast/row", "n", lambda x: tg.broadcast(x, x.shape * 2), lambda x: x.expand(len(x), -1),
       "f32 u8", "f32"),
    Op("broadcast/column", "n,1", lambda x: tg.broadcast(x, x.shape[:1] * 2),
       lambda x: x.expand(-1, len(x)), "f32 i64"),
    stepped("rows", 0, 1, 1, "f32", "f32"), stepped("columns", 1, 3, 1, "f32 u8"),
    stepped("step", 1, 1, 2, WIDTHS, "f32"),
    Op("narrow", "m,2*n", lambda x: tg.narrow(x, 1, 2, x.shape[1] // 2),
       lambda x: x.narrow(1, 2, x.shape[1] // 2)),
    Op("index", "k*n,3", lambda x: tg.index(x, 1, 1), lambda x: x[:, 1], grad="f32"),
    Op("flip/first", "m,n", lambda x: tg.flip(x, 0), lambda x: x.flip(0)),
    Op("flip/last", "m,n", lambda x: tg.flip(x, 1), lambda x: x.flip(1), WIDTHS, "f32"),
    joined("concat", 0), joined("concat", 1, "f32 bf16 i64", "f32"),
    joined("stack", 0), joined("stack", 2, "f32 u8", "f32"),
    Op("split", "k,3*n", lambda x: tg.vars(3, lambda parts: tg.split(x, 1, parts, 3)),
       lambda x: x.chunk(3, 1), grad="f32"),
    Op("pad/last", "m,n", lambda x: tg.pad(x, 1, 2, 3, 0), lambda x: F.pad(x, (2, 3)), "f32 u8",
       "f32"),
    Op("pad/image", "b,c,h,w", lambda x: tg.pad(tg.pad(x, 2, 1, 1, 0), 3, 1, 1, 0),
       lambda x: F.pad(x, (1, 1, 1, 1)), sizes=BLOCK),
    Op("full", "m,n", lambda x: tg.full(x.dtype, x.shape, 3), lambda x: torch.full_like(x, 3),
       "f32 i64"),
    Op("iota", "k*n", lambda x: tg.iota(x.dtype, x.shape[0]) + x,
       lambda x: torch.arange(len(x), dtype=x.dtype) + x, "f32 i64"),
]


def appended(entries: Any, positions: Any, model: Any) -> None:
    tg.cache_append(tg.param(tg.tree_tensor(model, "cache")), entries, positions)


def rotated(x: Any, cos: Any, sin: Any) -> Any:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def rope(x: Any, positions: Any) -> Any:
    size = x.shape[-1]
    angles = (positions[:, None] * 1e4 ** (torch.arange(0, size, 2) / -size)).repeat(1, 2)
    return rotated(x, angles.cos().to(x.dtype), angles.sin().to(x.dtype))


INDEXING = [
    Op("take/rows", "m,n m:<m", lambda x, i: tg.take(x, i, 0), lambda x, i: x.index_select(0, i),
       "f32 bf16", "f32"),
    Op("take/columns", "m,n n:<n", lambda x, i: tg.take(x, i, 1), lambda x, i: x.index_select(1, i),
       WIDTHS, "f32"),
    Op("take/elements", "k*n k*n:<k*n", lambda x, i: tg.take(x, i, 0),
       lambda x, i: x.index_select(0, i), "f32 i64", "f32"),
    *(Op(f"gather/{place}", f"m,n m,n:<{size}", lambda x, i, axis=axis: tg.gather(x, i, axis),
         lambda x, i, axis=axis: x.gather(axis, i), "f32 bf16 i64", "f32")
      for axis, (place, size) in enumerate([("first", "m"), ("last", "n")])),
    Op("scatter/first", "m,n k,n:<m:unique k,n", lambda x, i, u: tg.scatter(x, i, u, 0),
       lambda x, i, u: x.scatter(0, i, u), "f32 i64", "f32"),
    Op("scatter/last", "m,n m,1:<n m,1", lambda x, i, u: tg.scatter(x, i, u, 1),
       lambda x, i, u: x.scatter(1, i, u)),
    Op("scatter_add/last", "m,n m,k:<n m,k", lambda x, i, u: tg.scatter_add(x, i, u, 1),
       lambda x, i, u: x.scatter_add(1, i, u), "f32 f64 i32", "f32"),
    Op("scatter_add/rows", "k,n m,1:<k m,n", lambda x, i, u: tg.scatter_add(x, i, u, 0),
       lambda x, i, u: x.index_add(0, i[:, 0], u), grad="f32"),
    Op("scatter_add/histogram", "n k*n:<n k*n", lambda x, i, u: tg.scatter_add(x, i, u, 0),
       lambda x, i, u: x.scatter_add(0, i, u), "f32 i64"),
    Op("dynamic_slice", "m,2*n :<n", lambda x, at: tg.dynamic_slice(x, 1, at, x.shape[1] // 2),
       lambda x, at: x.narrow(1, at, x.shape[1] // 2), grad="f32"),
    Op("dynamic_update", "m,2*n :<n m,n", lambda x, at, u: tg.dynamic_update(x, 1, at, u),
       lambda x, at, u: x.slice_scatter(u, 1, int(at), int(at) + u.shape[1]), grad="f32"),
    Op("lookup", "m,n m:<m", tg.lookup, lambda x, i: F.embedding(i, x).float(), "f32 bf16"),
    Op("embedding", "4,m:<v weight=v,k", lambda i, model: tg.embedding(i, model, ""),
       lambda i, w: F.embedding(i, w).float(), "f32 f16", "f32", {"v": (50, 5000)}),
    Op("weight_values", "m,n", tg.weight_values, lambda x: x.float(), "bf16"),
    Op("rope", "2,4,k,2*d k:<k", tg.rope, rope, "f32 bf16", "f32", {"d": (4, 48), "k": (3, 500)}),
]

CACHES = [
    Op("cache_append", "1,8,k,d k:<2*m:unique cache=1,8,2*m,d", appended,
       lambda x, at, cache: lambda: cache.index_copy_(2, at, x), "f32 f16", sizes={"d": (8, 96)}),
]
# fmt: on


def sort(name: str, operand: str, axis: int, dtypes: str, grad: str = "") -> Op:
    ours, peer = lambda x: tg.sort(x, axis, False), partial(torch.sort, dim=axis, stable=True)
    return Op(f"sort/{name}", operand, ours, lambda x: tuple(peer(x)), dtypes, grad)


def top_k(name: str, operand: str, k: int, dtypes: str = "f32", grad: str = "") -> Op:
    """PyTorch orders equal values as it likes, so only the values are compared."""

    def check(results: Sequence[Any], expected: Sequence[Any]) -> None:
        kept = [0, 1] if results[1].is_floating_point() else [0]
        compare([results[i] for i in kept], [expected[i] for i in kept])

    ours, peer = lambda x: tg.top_k(x, k, -1), lambda x: tuple(x.topk(k))
    return Op(f"top_k/{name}", operand, ours, peer, dtypes, grad, check=check)


SORTS = [
    sort("last", "k,n", 1, "f32 bf16 f64 i32 i64", "f32"),
    sort("first", "k,n", 0, "f32"),
    sort("long", "k*n", 0, "f32 i64"),
    sort("short", "m*k,8", 1, "f32"),
    top_k("rows", "m,n", 5, "f32 bf16 i64", "f32"),
    top_k("long", "4*k*n", 40),
    top_k("short", "m*k,16", 2),
]

WINDOW = torch.hann_window(400)
MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
SHIFT, FACTOR = (torch.tensor(each).reshape(3, 1, 1) for each in (MEAN, DEVIATION))


def spectrum(sound: Any) -> Any:
    parts = torch.stft(sound, 400, 160, window=WINDOW, return_complex=False)
    return parts[..., 0], parts[..., 1]


@cache
def mel_bands() -> Any:
    from transformers.audio_utils import mel_filter_bank  # slow to import

    return torch.tensor(
        mel_filter_bank(201, 80, 0, 8000, 16000, "slaney", "slaney").T.copy()
    ).float()


def log_mel(sound: Any) -> Any:
    real, imaginary = spectrum(sound)
    return (mel_bands() @ (real * real + imaginary * imaginary)).clamp(1e-10).log10()


@cache
def sinc_filters(down: int, up: int) -> Any:
    """Those of `tg_resample`, one for each phase."""
    band = 0.92 * up / down
    reach = int(32 / band)
    taps, phases = torch.arange(-reach, down + reach + 1.0).double(), torch.arange(up).double()
    crossings = (band * (taps - phases[:, None] * down / up)).clamp(-32, 32)
    return (band * torch.sinc(crossings) * torch.cos(crossings * torch.pi / 64) ** 4).float()


def resample(down: int, up: int) -> Op:
    def peer(sound: Any) -> Any:
        filters = sinc_filters(down, up)
        reach = (filters.shape[1] - down) // 2
        phases = F.conv1d(
            F.pad(sound, (reach, down + reach + 1))[:, None], filters[:, None], stride=down
        )
        return phases.transpose(1, 2).flatten(1)[:, : -(-int(sound.shape[1]) * up // down)]

    return Op(f"resample/{down}to{up}", "1,s", lambda x: tg.resample(x, down, up), peer)


def compare_pictures(results: Sequence[Any], expected: Sequence[Any]) -> None:
    """PyTorch's u8 filters have fewer bits than Pillow's, in each of two passes."""
    if expected[0].is_floating_point() or results[0].shape != expected[0].shape:
        compare(results, expected, 1e-3)
    elif (gap := (results[0].int() - expected[0].int()).abs().max()) > 2:
        raise WrongResult(f"a pixel is {gap} from the peer's")


def resize(name: str, factor: float, mode: str, dtypes: str) -> Op:
    def size(x: Any) -> list[int]:
        return [round(int(side) * factor) for side in x.shape[1:3]]

    def peer(x: Any) -> Any:
        planes = F.interpolate(x.permute(0, 3, 1, 2), size(x), mode=mode, antialias=True)
        return planes.permute(0, 2, 3, 1)

    ours = lambda x: tg.resize(x, size=size(x), filter=mode)  # noqa: E731
    return Op(f"resize/{name}", "1,h,w,3", ours, peer, dtypes, check=compare_pictures)


def cropped(x: Any) -> Any:
    return x[2:-2, 2:-2]


# fmt: off
SIGNALS = [
    Op("stft", "1,s", tg.stft, spectrum), Op("log_mel", "1,s", tg.log_mel, log_mel),
    resample(441, 160), resample(3, 1),
    resize("shrink", 0.37, "bilinear", "f32 u8"), resize("shrink/cubic", 0.37, "bicubic", "f32 u8"),
    resize("grow", 1.6, "bilinear", "f32 u8"),
    Op("crop", "h,w,3", lambda x: tg.crop(x, size=[side - 4 for side in x.shape[:2]]), cropped,
       "u8"),
    Op("normalize_picture", "1,h,w,3",
       lambda x: tg.normalize_picture(x, mean=MEAN, deviation=DEVIATION, count=3),
       lambda x: (x.permute(0, 3, 1, 2).contiguous() / 255 - SHIFT) / FACTOR, "u8"),
]
# fmt: on

CASES = [
    *family("shape", MATRIX, SHAPES),
    *family("index", MATRIX, INDEXING),
    *family("index", MATRIX, CACHES, "step"),
    *family("sort", MATRIX | {"k": (3, 100)}, SORTS),
    *family("signal", {"s": (800, 160000), "h": (16, 480), "w": (16, 640)}, SIGNALS),
]
