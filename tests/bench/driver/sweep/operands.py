"""
Draws a case's operands from a text such as "m,k weight=n,k n:<k".

An operand is its dimensions, each a product of letters and numbers, and then any of these after
colons: a dtype; `positive`; `small`, for 0 to 7; `near1`; `<k`, for i64 indices below a dimension;
`unique`, for indices that differ along the first axis; `transposed` or `sliced`, for other strides.
One with a name is a weight, not an input.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import torch

from sweep.contest import Setting
from sweep.library import DTYPE_NAMES, DTYPES

# A letter's tiny and large size. Each is drawn within SPREAD of that, unless it is a capital.
Sizes = Mapping[str, tuple[int, int]]
SPREAD = 0.3


@dataclass(frozen=True)
class Operand:
    name: str
    values: Any

    def __str__(self) -> str:
        return f"{DTYPE_NAMES[self.values.dtype]}[{','.join(map(str, self.values.shape))}]"


def draw_sizes(sizes: Sizes, setting: Setting) -> dict[str, int]:
    def drawn(letter: str, size: int) -> int:
        factor = setting.random.uniform(1 - SPREAD, 1 + SPREAD)
        return size if letter.isupper() else max(1, round(size * factor))

    return {letter: drawn(letter, pair[setting.large]) for letter, pair in sizes.items()}


def draw_operand(text: str, dtype_name: str, sizes: Mapping[str, int]) -> Operand:
    def size_of(dimension: str) -> int:
        return prod(sizes.get(factor) or int(factor) for factor in dimension.split("*"))

    name, _, text = text.rpartition("=")
    dimensions, *marks = text.split(":")
    shape = [size_of(each) for each in dimensions.split(",") if each]
    bound = next((size_of(mark[1:]) for mark in marks if mark[0] == "<"), None)
    dtype = DTYPES[next((mark for mark in marks if mark in DTYPES), "i64" if bound else dtype_name)]
    if bound and "unique" in marks:
        values = (torch.randperm(bound)[: shape[0]] + torch.randint(bound, [*shape[1:], 1])) % bound
        values = values.movedim(-1, 0).contiguous()
    elif bound or "small" in marks or dtype == torch.bool:
        values = torch.randint(bound or (2 if dtype == torch.bool else 8), shape)
    elif not dtype.is_floating_point:
        high = min(torch.iinfo(dtype).max, 10000)
        values = torch.randint(
            1 if "positive" in marks or not dtype.is_signed else -high, high, shape
        )
    elif "positive" in marks:
        values = torch.rand(shape) * 4 + 0.25
    elif "near1" in marks:
        values = torch.rand(shape) * 0.02 + 0.99
    else:
        values = torch.randn(shape)
        if name and len(shape) > 1:
            values /= prod(shape[1:]) ** 0.5
    values = values.to(dtype)
    if "transposed" in marks:
        values = values.mT.contiguous().mT
    return Operand(name, values[..., 1:] if "sliced" in marks else values)
