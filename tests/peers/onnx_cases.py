"""Small ONNX models, run by the tgraph command and by ONNX Runtime."""

import json
import subprocess
from collections import Counter

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


def normal(random, *shape):
    return random.standard_normal(shape).astype(np.float32)


def write_model(path, nodes, inputs, stored=None, opset=21, open_axes=()):
    """`inputs` gives examples. The outputs are the last node's, and `open_axes` are symbolic."""

    def port(name, values):
        shape = [f"{name}{i}" if i in open_axes else size for i, size in enumerate(values.shape)]
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(values.dtype), shape
        )

    weights = [
        values if isinstance(values, onnx.TensorProto) else numpy_helper.from_array(values, name)
        for name, values in (stored or {}).items()
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in nodes[-1].output]
    ports = [port(*pair) for pair in inputs.items()]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "case", ports, outputs, weights)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return path


class Model:
    def __init__(self, build, file, folder, optimized=False):
        self.program, self.file, self.folder = build / "src/cli/tgraph", file, folder
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        settings.log_severity_level = 3
        if not optimized:
            settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self.session = onnxruntime.InferenceSession(file, settings, ["CPUExecutionProvider"])

    def tgraph(self, verb, *words):
        done = subprocess.run(
            [self.program, verb, self.file, *words], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def ours(self, inputs, *options):
        words = []
        for name, values in inputs.items():
            np.save(self.folder / f"{name}.npy", values)
            words += ["--input", f"{name}={self.folder / name}.npy"]
        self.tgraph("run", *words, "--output", self.folder / "outputs", *options)
        names = [output.name for output in self.session.get_outputs()]
        return [np.load(self.folder / "outputs" / f"{name}.npy") for name in names]

    def check(self, inputs, *options, tolerance=1e-5):
        """Floats agree to `tolerance` of their norm, and integers exactly."""
        theirs = self.session.run(None, inputs)
        for got, wanted in zip(self.ours(inputs, *options), theirs, strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.kind == "f":
                assert np.linalg.norm(got - wanted) <= tolerance * np.linalg.norm(wanted)
            else:
                np.testing.assert_array_equal(got, wanted)
        return theirs

    def nodes(self):
        return json.loads(self.tgraph("inspect", "--json"))["graph"]["nodes"]

    def op_counts(self):
        return Counter(node["op"] for node in self.nodes())
