"""ResNets beside ONNX Runtime. As a program, this is that peer, and answers as timing.h says."""

import sys
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from bench import Bench, Task
from contest import Limit, Peer, run_contest
from onnx_files import ONNXRUNTIME_VERSION
from processes import TurnTaker, output_of
from python_peers import take_turns
from results import Row

SIDE, CLASSES = 224, 1000


@dataclass(frozen=True)
class Image:
    name: str
    channels: int
    side: int


@dataclass
class Network:
    """Random weights, with each batch norm folded into its convolution as exporters do."""

    nodes: list[onnx.NodeProto] = field(default_factory=list)
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    operations: int = 0

    def add(self, op: str, inputs: list[str], **attributes: list[int] | int) -> str:
        name = f"value{len(self.nodes)}"
        node = onnx.helper.make_node(op, inputs, [name])
        node.attribute.extend(onnx.helper.make_attribute(*pair) for pair in attributes.items())
        self.nodes.append(node)
        return name

    def affine(self, *shape: int) -> list[str]:
        names = [f"weight{len(self.nodes)}", f"bias{len(self.nodes)}"]
        self.shapes.update(zip(names, (shape, shape[:1]), strict=True))
        return names

    def convolve(self, x: Image, outputs: int, window: int, stride: int = 1) -> Image:
        inputs = [x.name, *self.affine(outputs, x.channels, window, window)]
        name = self.add("Conv", inputs, strides=[stride] * 2, pads=[window // 2] * 4)
        self.operations += 2 * outputs * x.channels * (window * x.side // stride) ** 2
        return Image(name, outputs, x.side // stride)

    def relu(self, x: Image) -> Image:
        return Image(self.add("Relu", [x.name]), x.channels, x.side)

    def block(self, x: Image, width: int, stride: int, bottleneck: bool) -> Image:
        y = self.relu(self.convolve(x, width, 1)) if bottleneck else x
        y = self.relu(self.convolve(y, width, 3, stride))
        y = self.convolve(y, 4 * width, 1) if bottleneck else self.convolve(y, width, 3)
        if y.channels != x.channels:
            x = self.convolve(x, y.channels, 1, stride)
        return self.relu(Image(self.add("Add", [y.name, x.name]), y.channels, y.side))

    def write(self, path: Path) -> None:
        random = np.random.default_rng(1)
        weights = [
            onnx.numpy_helper.from_array(
                random.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32), name
            )
            for name, shape in self.shapes.items()
        ]
        given, taken = (
            [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
            for name, shape in (("x", [1, 3, SIDE, SIDE]), (self.nodes[-1].output[0], [1, CLASSES]))
        )
        graph = onnx.helper.make_graph(self.nodes, "resnet", given, taken, weights)
        opsets = [onnx.helper.make_opsetid("", 17)]
        onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def resnet(depths: tuple[int, ...], bottleneck: bool) -> Network:
    network = Network()
    x = network.relu(network.convolve(Image("x", 3, SIDE), 64, 7, 2))
    pooled = network.add("MaxPool", [x.name], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = Image(pooled, x.channels, x.side // 2)
    for stage, depth in enumerate(depths):
        for i in range(depth):
            x = network.block(x, 64 << stage, 2 if stage and not i else 1, bottleneck)
    features = network.add("Flatten", [network.add("GlobalAveragePool", [x.name])])
    network.add("Gemm", [features, *network.affine(CLASSES, x.channels)], transB=1)
    return network


def measure(model: str, depths: tuple[int, ...], bottleneck: bool, bench: Bench, row: Row) -> None:
    network = resnet(depths, bottleneck)
    file = bench.cached_file(f"resnet-{row.key.partition('/')[2]}.onnx", network.write)
    theirs = partial(TurnTaker, [sys.executable, __file__, file, bench.threads], "run")
    folder = output_of([bench.root / "tools/download", model]).strip()
    ours = partial(TurnTaker, [bench.program("resnet"), folder, "--threads", bench.threads], "run")
    peer = Peer("ONNX Runtime", "all optimizations", theirs, ONNXRUNTIME_VERSION)
    run_contest(bench, row, ours, [peer], 9, Limit("f32", network.operations))
    # Winograd's method saves operations, so this is no true limit, and being near it meets nothing.
    row.met = (row.ratio or 0) >= row.target_ratio


def tasks() -> list[Task]:
    cases = [
        (18, 1.5, partial(measure, "timm/resnet18.a1_in1k", (2, 2, 2, 2), False)),
        (50, 1.2, partial(measure, "microsoft/resnet-50", (3, 4, 6, 3), True)),
    ]
    return [
        Task(
            Row(
                f"11/{layers}",
                f"ResNet-{layers} f32, one image",
                f"{target:g}x",
                "ms",
                target_ratio=target,
            ),
            measure_row,
        )
        for layers, target, measure_row in cases
    ]


def run_onnxruntime(file: str, threads: int) -> None:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(file, settings, ["CPUExecutionProvider"])
    inputs = {"x": np.random.default_rng(2).uniform(-2, 2, (1, 3, SIDE, SIDE)).astype(np.float32)}
    session.run(None, inputs)
    take_turns(lambda: session.run(None, inputs))


if __name__ == "__main__":
    run_onnxruntime(sys.argv[1], int(sys.argv[2]))
