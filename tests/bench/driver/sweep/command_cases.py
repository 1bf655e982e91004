"""The `tgraph` commands, beside Python programs that do the same. Both are whole processes."""

import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from sweep.contest import OURS
from sweep.file_cases import compare_quantized
from sweep.library import tg
from sweep.samples import Sample, Work, case, in_order, leaves, one

SESSION = """
import json, numpy, onnxruntime
def start(level="ORT_ENABLE_ALL"):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = {threads}
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    return onnxruntime.InferenceSession("in.onnx", options)
feed = dict(x=numpy.load("in.npy"))
"""
SYNC = "\nimport os; os.fsync(os.open('{}', os.O_RDONLY))"


def programs(
    sample: Sample, command: str, script: str, read: Callable[[str], Sequence[Any]]
) -> dict[str, Work]:
    run = partial(subprocess.check_output, cwd=sample.folder, text=True, stderr=subprocess.DEVNULL)
    tgraph = sample.setting.build.resolve() / "src/cli/tgraph"
    return {
        OURS: (partial(run, [tgraph, *command.split()]), read),
        "Python": (partial(run, [sys.executable, "-c", script]), read),
    }


def printed(*keys: str) -> Callable[[str], list[Any]]:
    def read(text: str) -> list[Any]:
        value = json.loads(text)
        for key in keys:
            value = value[key]
        return one(value)

    return read


def inspect_tree(sample: Sample) -> dict[str, Work]:
    script = """
import json, math, safetensors
file = safetensors.safe_open("in.safetensors", "numpy")
tree = {name: file.get_slice(name).get_shape() for name in file.keys()}
print(json.dumps(dict(tree=tree, weights=dict(parameters=sum(map(math.prod, tree.values()))))))"""
    command = f"inspect {sample.safetensors().name} --json"
    return programs(sample, command, script, printed("weights", "parameters"))


def inspect_graph(sample: Sample) -> dict[str, Work]:
    script = """
import json, onnx
graph = onnx.load("in.onnx").graph
nodes = [[node.op_type, *node.input] for node in graph.node]
print(json.dumps(dict(nodes=nodes, weights=dict(tensors=len(graph.initializer)))))"""
    command = f"inspect {sample.onnx().name} --json"
    return programs(sample, command, script, printed("weights", "tensors"))


def running(
    sample: Sample, command: str, script: str, read: Callable[[str], Sequence[Any]]
) -> dict[str, Work]:
    x, threads = sample.npy(torch.randn(64, sample.side)), sample.setting.threads
    command += f" {sample.onnx().name} --input x={x.name} --threads {threads}"
    return programs(sample, command, SESSION.format(threads=threads) + script, read)


def run(sample: Sample) -> dict[str, Work]:
    script = 'numpy.save("y.npy", start().run(None, feed)[0])' + SYNC.format("y.npy")
    return running(
        sample, "run --output .", script, lambda _: one(np.load(sample.folder / "y.npy"))
    )


def bench(sample: Sample) -> dict[str, Work]:
    script = """
import time, timeit
session = start()
end = time.monotonic() + 0.1
while time.monotonic() < end: session.run(None, feed)
times = timeit.repeat(lambda: session.run(None, feed), number=1, repeat=9)
print(json.dumps(dict(runs=len(times))))"""
    return running(sample, "bench --runs 9 --json", script, printed("runs"))


def compare(sample: Sample) -> dict[str, Work]:
    script = """
a, b = (session.run(None, feed)[0] for session in (start("ORT_DISABLE_ALL"), start()))
print(json.dumps(dict(agree=bool(abs(a - b).max() <= 1e-3 * abs(a).max()))))"""
    return running(sample, "compare --json", script, printed("agree"))


def convert(sample: Sample) -> dict[str, Work]:
    script = """
from safetensors.numpy import load_file, save_file
save_file({k: v.astype("f2") for k, v in load_file("in.safetensors").items()}, "out.safetensors")"""
    command = f"convert {sample.safetensors().name} out.safetensors --dtype f16"
    saved = partial(safetensors.numpy.load_file, sample.folder / "out.safetensors")
    script += SYNC.format("out.safetensors")
    return programs(sample, command, script, lambda _: in_order(saved()))


def extract(sample: Sample) -> dict[str, Work]:
    script = """
import onnx, safetensors.numpy
weights = {x.name: onnx.numpy_helper.to_array(x) for x in onnx.load("in.onnx").graph.initializer}
safetensors.numpy.save_file(weights, "out.safetensors")"""
    command = f"convert {sample.onnx().name} out.safetensors --weights"
    script += SYNC.format("out.safetensors")
    return programs(
        sample, command, script, lambda _: leaves(tg.load(sample.folder / "out.safetensors"))
    )


def quantize(sample: Sample) -> dict[str, Work]:
    script = """
import mlx.core as mx
parts = {}
for name, values in mx.load("in.safetensors").items():
    for key, part in zip(("weight", "scales", "biases"), mx.quantize(values)):
        parts[name.removesuffix("weight") + key] = part
mx.save_safetensors("out.safetensors", parts)"""
    sample = Sample(sample.count, 64 * sample.side, sample.folder, sample.setting)
    command = f"quantize {sample.safetensors().name} out.safetensors"
    saved = partial(safetensors.numpy.load_file, sample.folder / "out.safetensors")
    script += SYNC.format("out.safetensors")
    return programs(sample, command, script, lambda _: one(saved()["layers.0.scales"]))


def devices(sample: Sample) -> dict[str, Work]:
    script = "import onnxruntime; print(onnxruntime.get_available_providers())"
    return programs(sample, "devices", script, lambda text: one("cpu" in text.lower()))


CASES = [
    case("command/inspect/tree", inspect_tree, (3, 3000), (4, 16)),
    case("command/inspect/graph", inspect_graph, (3, 1000), (4, 100)),
    case("command/run", run, (3, 16), (16, 1000)),
    case("command/bench", bench, (3, 16), (16, 500)),
    case("command/compare", compare, (3, 16), (16, 700)),
    case("command/convert/dtype", convert, (3, 16), (16, 1000)),
    case("command/convert/weights", extract, (3, 16), (16, 1000)),
    case("command/quantize", quantize, (3, 16), (1, 12), compare_quantized),
    case("command/devices", devices, (1, 1), (1, 1)),
]
