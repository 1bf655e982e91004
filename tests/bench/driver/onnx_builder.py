"""Writes small ONNX models, node by node, with random weights."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

Shape = Sequence[int | str | None]


class Builder:
    """The model takes `x`, and its last node gives `y`."""

    def __init__(self, seed: int = 1) -> None:
        self.random = np.random.default_rng(seed)
        self.nodes: list[Any] = []
        self.weights: list[Any] = []

    def constant(self, values: NDArray[Any]) -> str:
        self.weights.append(onnx.numpy_helper.from_array(values, f"weight{len(self.weights)}"))
        return str(self.weights[-1].name)

    def weight(self, fan: int, *shape: int) -> str:
        """Its variance is 1 / `fan`."""
        return self.constant(self.random.standard_normal(shape, np.float32) * np.float32(fan**-0.5))

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"value{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(op, inputs, [name], **attributes))
        return name

    def save(self, path: Path, x: Shape, y: Shape) -> None:
        self.nodes[-1].output[0] = "y"
        given, taken = (
            [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
            for name, shape in (("x", x), ("y", y))
        )
        graph = onnx.helper.make_graph(self.nodes, "model", given, taken, self.weights)
        opsets = [onnx.helper.make_opsetid("", 17)]
        onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
