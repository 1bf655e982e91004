"""ResNets and MobileNets as users export them."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import nn

from torch_exports import Exportable, floats

# MobileNetV3-Large: each block's window, its inner and outer channels, whether it has a gate,
# whether it uses hard swish, and its stride.
V3_BLOCKS = [
    (3, 16, 16, 0, 0, 1),
    (3, 64, 24, 0, 0, 2),
    (3, 72, 24, 0, 0, 1),
    (5, 72, 40, 1, 0, 2),
    *[(5, 120, 40, 1, 0, 1)] * 2,
    (3, 240, 80, 0, 1, 2),
    (3, 200, 80, 0, 1, 1),
    *[(3, 184, 80, 0, 1, 1)] * 2,
    (3, 480, 112, 1, 1, 1),
    (3, 672, 112, 1, 1, 1),
    (5, 672, 160, 1, 1, 2),
    *[(5, 960, 160, 1, 1, 1)] * 2,
]


def normalized(inputs: int, outputs: int, window: int = 1, stride: int = 1, groups: int = 1) -> Any:
    convolution = nn.Conv2d(inputs, outputs, window, stride, window // 2, 1, groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Joined(nn.Sequential):  # type: ignore[misc]
    """Joins what its layers give to what they took."""

    def __init__(self, join: Callable[[Any, Any], Any], *layers: Any) -> None:
        super().__init__(*layers)
        self.join = join

    def forward(self, x: Any) -> Any:
        return self.join(x, super().forward(x))


def gate(channels: int) -> Any:
    narrow = (channels + 31) // 32 * 8
    layers = nn.Conv2d(channels, narrow, 1), nn.ReLU(), nn.Conv2d(narrow, channels, 1)
    return Joined(torch.mul, nn.AdaptiveAvgPool2d(1), *layers, nn.Hardsigmoid())


def mobilenet_v3(blocks: list[tuple[int, ...]] | None = None) -> Any:
    layers, width = [normalized(3, 16, 3, 2), nn.Hardswish()], 16
    for window, inner, outer, is_gated, is_hard, stride in blocks or V3_BLOCKS:
        activation = nn.Hardswish if is_hard else nn.ReLU
        block = [normalized(width, inner), activation()] if inner != width else []
        block += [normalized(inner, inner, window, stride, inner), activation()]
        block += [*([gate(inner)] if is_gated else []), normalized(inner, outer)]
        layers += [Joined(torch.add, *block)] if (stride, width) == (1, outer) else block
        width = outer
    layers += [normalized(width, 6 * width), nn.Hardswish(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(6 * width, 1280), nn.Hardswish(), nn.Linear(1280, 1000))


def mobilenet_v2(**settings: Any) -> Any:
    config = transformers.MobileNetV2Config(num_labels=1000, **settings)
    return transformers.MobileNetV2ForImageClassification(config)


def resnet(**settings: Any) -> Any:
    config = transformers.ResNetConfig(num_labels=1000, **settings)
    return transformers.ResNetForImageClassification(config)


def classifier(model: Any, open_axes: dict[int, str]) -> Exportable:
    """Its batch norms learn one batch, or else random weights would let the signal die out."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        model.train()(torch.from_numpy(floats(4, 3, 96, 96)))

    def forward(pixels: Any) -> tuple[Any, ...]:
        result = model(pixels)
        return (getattr(result, "logits", result),)

    def inputs(batch: int = 2, height: int = 224, width: int = 224) -> dict[str, Any]:
        return {"pixel_values": floats(batch, 3, height, width)}

    return Exportable(model.eval(), forward, inputs, {"pixel_values": open_axes}, ["logits"])


ANY_IMAGE = {0: "batch", 2: "height", 3: "width"}

PUBLISHED: dict[str, Callable[[], Exportable]] = {
    "resnet18": lambda: classifier(
        resnet(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512]), ANY_IMAGE
    ),
    "resnet50": lambda: classifier(resnet(), ANY_IMAGE),
    # Its padding is TensorFlow's, which follows from the size.
    "mobilenet2": lambda: classifier(mobilenet_v2(), {0: "batch"}),
    "mobilenet3": lambda: classifier(mobilenet_v3(), ANY_IMAGE),
}
