"""The ONNX files that ONNX Runtime is timed on."""

from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download

from bench import Bench
from onnx_builder import Builder

ONNXRUNTIME_VERSION = version("onnxruntime")

MLP_WIDTHS = (32, 64, 64, 8)  # as in mlp.h
MINILM = "Xenova/all-MiniLM-L6-v2"


def write_mlp(path: Path) -> None:
    model, x = Builder(), "x"
    for i, (inputs, outputs) in enumerate(pairwise(MLP_WIDTHS)):
        weights = model.weight(inputs, inputs, outputs), model.weight(inputs, outputs)
        x = model.add("Gemm", model.add("Relu", x) if i else x, *weights)
    model.save(path, [1, MLP_WIDTHS[0]], [1, MLP_WIDTHS[-1]])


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
