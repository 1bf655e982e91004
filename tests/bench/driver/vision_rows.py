"""ResNets beside ONNX Runtime."""

from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np

from bench import Bench, Task, ratio_task
from contest import Limit, Peer, run_contest
from onnx_builder import Builder
from onnx_files import ONNXRUNTIME_VERSION
from onnx_rows import saved, theirs
from processes import TurnTaker, output_of
from results import Row

SIDE, CLASSES = 224, 1000


@dataclass(frozen=True)
class Image:
    name: str
    channels: int
    side: int


class Network(Builder):
    """Each batch norm is folded into its convolution, as exporters do."""

    operations = 0

    def affine(self, *shape: int) -> list[str]:
        return [self.weight(prod(shape[1:]), *shape), self.weight(1, shape[0])]

    def convolve(self, x: Image, outputs: int, window: int, stride: int = 1) -> Image:
        inputs = [x.name, *self.affine(outputs, x.channels, window, window)]
        name = self.add("Conv", *inputs, strides=[stride] * 2, pads=[window // 2] * 4)
        self.operations += 2 * outputs * x.channels * (window * x.side // stride) ** 2
        return Image(name, outputs, x.side // stride)

    def relu(self, x: Image) -> Image:
        return Image(self.add("Relu", x.name), x.channels, x.side)

    def block(self, x: Image, width: int, stride: int, bottleneck: bool) -> Image:
        y = self.relu(self.convolve(x, width, 1)) if bottleneck else x
        y = self.relu(self.convolve(y, width, 3, stride))
        y = self.convolve(y, 4 * width, 1) if bottleneck else self.convolve(y, width, 3)
        if y.channels != x.channels:
            x = self.convolve(x, y.channels, 1, stride)
        return self.relu(Image(self.add("Add", y.name, x.name), y.channels, y.side))


def resnet(depths: tuple[int, ...], bottleneck: bool) -> Network:
    network = Network()
    x = network.relu(network.convolve(Image("x", 3, SIDE), 64, 7, 2))
    pooled = network.add("MaxPool", x.name, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = Image(pooled, x.channels, x.side // 2)
    for stage, depth in enumerate(depths):
        for i in range(depth):
            x = network.block(x, 64 << stage, 2 if stage and not i else 1, bottleneck)
    features = network.add("Flatten", network.add("GlobalAveragePool", x.name))
    network.add("Gemm", features, *network.affine(CLASSES, x.channels), transB=1)
    return network


def measure(model: str, depths: tuple[int, ...], bottleneck: bool, bench: Bench, row: Row) -> None:
    network = resnet(depths, bottleneck)
    shape = [1, 3, SIDE, SIDE]
    write = partial(network.save, x=shape, y=[1, CLASSES])
    file = bench.cached_file(f"resnet-{row.key.partition('/')[2]}.onnx", write)
    folder = output_of([bench.root / "tools/download", model]).strip()
    ours = partial(TurnTaker, [bench.program("resnet"), folder, "--threads", bench.threads], "run")
    with saved({"x": np.random.default_rng(2).uniform(-2, 2, shape).astype(np.float32)}) as inputs:
        start = partial(TurnTaker, theirs(bench, file, inputs), "run")
        peer = Peer("ONNX Runtime", "all optimizations", start, ONNXRUNTIME_VERSION)
        run_contest(bench, row, ours, [peer], 9, Limit("f32", network.operations))
    # Winograd's method saves operations, so this is no true limit, and being near it meets nothing.
    row.met = (row.ratio or 0) >= row.target_ratio


def tasks() -> list[Task]:
    cases = [
        (18, 1.5, partial(measure, "timm/resnet18.a1_in1k", (2, 2, 2, 2), False)),
        (50, 1.2, partial(measure, "microsoft/resnet-50", (3, 4, 6, 3), True)),
    ]
    return [
        ratio_task(f"11/{layers}", f"ResNet-{layers} f32, one image", target, "ms", measure_row)
        for layers, target, measure_row in cases
    ]
