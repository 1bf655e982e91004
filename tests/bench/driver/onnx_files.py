"""The ONNX files that ONNX Runtime is timed on."""

from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

from bench import Bench

ONNXRUNTIME_VERSION = version("onnxruntime")

MLP_WIDTHS = (32, 64, 64, 8)  # as in mlp.h
MINILM = "Xenova/all-MiniLM-L6-v2"


def write_mlp(path: Path) -> None:
    random = np.random.default_rng(1)
    nodes, weights, x = [], [], "x"
    for i, (inputs, outputs) in enumerate(pairwise(MLP_WIDTHS)):
        if i:
            nodes.append(onnx.helper.make_node("Relu", [x], [f"relu{i}"]))
            x = f"relu{i}"
        for name, shape in ((f"weight{i}", (inputs, outputs)), (f"bias{i}", (outputs,))):
            values = random.normal(0, inputs**-0.5, shape).astype(np.float32)
            weights.append(onnx.numpy_helper.from_array(values, name))
        y = "y" if i == len(MLP_WIDTHS) - 2 else f"layer{i}"
        nodes.append(onnx.helper.make_node("Gemm", [x, f"weight{i}", f"bias{i}"], [y]))
        x = y
    given, taken = (
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, width])]
        for name, width in (("x", MLP_WIDTHS[0]), ("y", MLP_WIDTHS[-1]))
    )
    graph = onnx.helper.make_graph(nodes, "mlp", given, taken, weights)
    opsets = [onnx.helper.make_opsetid("", 17)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def mlp_file(bench: Bench) -> Path:
    return bench.cached_file("mlp.onnx", write_mlp)


def published(bench: Bench, name: str) -> Path:
    def copy(path: Path) -> None:
        path.write_bytes(Path(hf_hub_download(MINILM, f"onnx/{name}")).read_bytes())

    return bench.cached_file(f"minilm-{name}", copy)


def fused(bench: Bench) -> Path:
    """After ONNX Runtime's offline optimizer for transformers."""

    def write(path: Path) -> None:
        from onnxruntime.transformers.optimizer import optimize_model

        source = str(published(bench, "model.onnx"))
        model = optimize_model(source, "bert", num_heads=12, hidden_size=384, opt_level=0)
        model.save_model_to_file(str(path))

    return bench.cached_file(f"minilm-fused-{ONNXRUNTIME_VERSION}.onnx", write)


def fused_int8(bench: Bench) -> Path:
    def write(path: Path) -> None:
        from onnxruntime.quantization import quantize_dynamic

        options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantize_dynamic(fused(bench), path, extra_options=options)

    return bench.cached_file(f"minilm-fused-int8-{ONNXRUNTIME_VERSION}.onnx", write)


def minilm_files(bench: Bench, quantized: bool) -> dict[str, Path]:
    if quantized:
        return {"published": published(bench, "model_quantized.onnx"), "fused": fused_int8(bench)}
    return {"published": published(bench, "model.onnx"), "fused": fused(bench)}
