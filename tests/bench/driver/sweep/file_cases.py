"""Loading, saving and quantizing. Peers that are slow to import are imported by their cases."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import safetensors.numpy
import safetensors.torch
import torch

from sweep.contest import OURS, compare
from sweep.library import tg
from sweep.onnx_peer import session_options
from sweep.samples import Sample, Work, case, in_order, leaves, one

Works = dict[str, Work]


def synced(write: Callable[[], object], path: Path) -> Callable[[], None]:
    """Ours is on disk, with its name, when it returns, so the peer's must be too."""

    def call() -> None:
        write()
        for each in (path, path.parent):
            os.fsync(descriptor := os.open(each, os.O_RDONLY))
            os.close(descriptor)

    return call


def read_safetensors(sample: Sample) -> Works:
    path = sample.safetensors()
    return {
        OURS: (tg.afresh("sweep_load", path), leaves),
        "safetensors": (partial(safetensors.numpy.load_file, path), in_order),
    }


def map_safetensors(sample: Sample) -> Works:
    path = sample.safetensors()
    return {
        OURS: (tg.afresh("sweep_load", path, map=True), leaves),
        "safetensors": (partial(safetensors.torch.load_file, path), in_order),
    }


def save_safetensors(sample: Sample) -> Works:
    tree = tg.sweep_load(source := sample.safetensors())
    arrays = safetensors.numpy.load_file(source)
    path = sample.folder / "out.safetensors"

    def saved(_: object) -> list[Any]:
        return in_order(safetensors.numpy.load_file(path))

    return {
        OURS: (tg.bound("save", tree, path), saved),
        "safetensors": (synced(partial(safetensors.numpy.save_file, arrays, path), path), saved),
    }


def read_npy(column_major: bool, sample: Sample) -> Works:
    values = torch.randn(sample.count, sample.side)
    path = sample.npy(values.T if column_major else values)
    return {
        OURS: (tg.afresh("load_npy", path), lambda x: [tg.tensor_of(tg.tensor_view(x))]),
        "NumPy": (lambda: np.ascontiguousarray(np.load(path)), one),
    }


def save_npy(step: int, sample: Sample) -> Works:
    values, path = torch.randn(sample.count, step * sample.side)[:, ::step], sample.folder / "x.npy"
    calls: dict[str, Callable[[], object]] = {OURS: tg.bound("save_npy", values, path)}
    calls["NumPy"] = synced(partial(np.save, path, values.numpy()), path)
    return {name: (call, lambda _: one(np.load(path))) for name, call in calls.items()}


def read_gguf(sample: Sample) -> Works:
    import gguf

    writer = gguf.GGUFWriter(path := sample.folder / "in.gguf", "llama")
    writer.add_token_list([f"token{i}" for i in range(sample.side)])
    for name, values in sample.arrays().items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    def peer() -> dict[str, Any]:
        return {each.name: np.array(each.data) for each in gguf.GGUFReader(path).tensors}

    return {OURS: (tg.afresh("sweep_load", path), leaves), "gguf": (peer, in_order)}


def imported(path: Path) -> Any:
    tg.cleanups.callback(tg.graph_free, graph := tg.onnx_import(path))
    return graph


def first_result(is_onnx: bool, sample: Sample) -> Works:
    path = ours = sample.onnx()
    if not is_onnx:
        tg.graph_save(imported(path), ours := sample.folder / "in.tgraph")
    x, y = torch.randn(3, sample.side), torch.empty(3, sample.side)
    options = session_options(sample.setting.threads)
    plain = session_options(sample.setting.threads)
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    plain.add_session_config_entry("session.disable_prepacking", "1")

    def peer(options: Any) -> Any:
        return onnxruntime.InferenceSession(path, options).run(None, {"x": x.numpy()})[0]

    return {
        OURS: (
            tg.bound("sweep_first_result", ours, is_onnx, x, y, device=tg.device),
            lambda _: [y],
        ),
        "ONNX Runtime": (partial(peer, options), one),
        "ONNX Runtime, unoptimized": (partial(peer, plain), one),
    }


def save_graph(sample: Sample) -> Works:
    model = onnx.load(source := sample.onnx())
    ours, theirs = sample.folder / "out.tgraph", sample.folder / "out.onnx"

    def initializers(_: object) -> list[Any]:
        weights = onnx.load(theirs).graph.initializer
        return in_order({each.name: onnx.numpy_helper.to_array(each) for each in weights})

    return {
        OURS: (tg.bound("graph_save", imported(source), ours), lambda _: leaves(tg.load(ours))),
        "onnx": (synced(partial(onnx.save, model, theirs), theirs), initializers),
    }


def quantize(mode: str, bits: int, sample: Sample) -> Works:
    import mlx.core as mx

    values = torch.randn(sample.count, 64 * sample.side)
    given, quant = mx.array(values.numpy()), {"mode": f"quant_{mode}", "bits": bits}

    def peer() -> Any:
        mx.eval(parts := mx.quantize(given, bits=bits, mode=mode))
        return parts

    def restored(parts: Any) -> list[Any]:
        return one(mx.dequantize(*parts, bits=bits, mode=mode, dtype=mx.float32))

    ours = tg.afresh("quantize_tensor", tg.tensor_constant(values), quant)
    return {
        OURS: (ours, lambda layer: [tg.tensor_of(tg.tensor_view(tg.dequantize(layer)))]),
        "MLX": (peer, restored),
    }


def dequantize(sample: Sample) -> Works:
    import mlx.core as mx

    values = torch.randn(sample.count, 64 * sample.side)
    layer = tg.quantize_tensor(tg.tensor_constant(values), {"bits": 4})
    parts = [
        mx.array(tg.tensors_of(layer)[name].numpy()) for name in ("weight", "scales", "biases")
    ]

    def peer() -> Any:
        mx.eval(result := mx.dequantize(*parts))
        return result

    return {
        OURS: (tg.afresh("dequantize", layer), lambda x: [tg.tensor_of(tg.tensor_view(x))]),
        "MLX": (peer, one),
    }


def compare_quantized(results: Sequence[Any], expected: Sequence[Any]) -> None:
    """A rare value on the edge between two codes may get either."""
    agree = torch.isclose(results[0], expected[0], 1e-4, 1e-5).float().mean()
    compare([agree], [torch.tensor(1.0)], 1e-3)


FEW, WIDE, MANY, NARROW = (3, 12), (16, 700), (40, 2000), (4, 16)
ROWS, COLUMNS = (5, 2000), (20, 2000)

CASES = [
    case("file/safetensors/read", read_safetensors, FEW, WIDE),
    case("file/safetensors/read/many", read_safetensors, MANY, NARROW),
    case("file/safetensors/map", map_safetensors, (3, 200), (16, 100)),
    case("file/safetensors/save", save_safetensors, FEW, WIDE),
    case("file/safetensors/save/many", save_safetensors, MANY, NARROW),
    case("file/npy/read", partial(read_npy, False), ROWS, COLUMNS),
    case("file/npy/read/column_major", partial(read_npy, True), ROWS, COLUMNS),
    case("file/npy/save", partial(save_npy, 1), ROWS, COLUMNS),
    case("file/npy/save/strided", partial(save_npy, 2), ROWS, COLUMNS),
    case("file/gguf/read", read_gguf, FEW, WIDE),
    case("file/onnx/first_result", partial(first_result, True), FEW, WIDE),
    case("file/onnx/first_result/many", partial(first_result, True), (40, 500), NARROW),
    case("file/graph/first_result", partial(first_result, False), FEW, WIDE),
    case("file/graph/first_result/many", partial(first_result, False), (40, 500), NARROW),
    case("file/graph/save", save_graph, FEW, WIDE),
    case("file/graph/save/many", save_graph, (40, 500), NARROW),
    *(
        case(
            f"quantize/{mode}/{bits}",
            partial(quantize, mode, bits),
            (3, 500),
            (1, 24),
            compare_quantized,
        )
        for mode, bits in (("affine", 4), ("affine", 8), ("mxfp4", 4))
    ),
    case("quantize/dequantize", dequantize, (3, 500), (1, 24)),
]
