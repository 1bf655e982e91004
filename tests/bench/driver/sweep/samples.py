"""The files and models that loaders and commands are timed on, and the case that takes them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from onnx_builder import Builder
from sweep.contest import OURS, Case, Contender, Entries, Setting, compare, repeated
from sweep.library import tg
from sweep.operands import Sizes, draw_sizes

# A call to time, and what gives its results as tensors, from what it returned.
Work = tuple[Callable[[], Any], Callable[[Any], Sequence[Any]]]


@dataclass(frozen=True)
class Sample:
    """`count` matrices of `side` x `side`, and a folder that lasts as long as the case."""

    count: int
    side: int
    folder: Path
    setting: Setting

    def tensors(self) -> dict[str, Any]:
        shape = (self.side, self.side)
        return {
            f"layers.{i}.weight": torch.randn(shape) / self.side**0.5 for i in range(self.count)
        }

    def arrays(self) -> dict[str, Any]:
        return {name: values.numpy() for name, values in self.tensors().items()}

    def safetensors(self) -> Path:
        from safetensors.torch import save_file

        save_file(self.tensors(), path := self.folder / "in.safetensors")
        return path

    def npy(self, values: Any) -> Path:
        np.save(path := self.folder / "in.npy", values.numpy())
        return path

    def onnx(self) -> Path:
        """A stack of layers from `x` to `y`, both [batch, side]."""
        model, x, side = Builder(self.setting.random.getrandbits(32)), "x", self.side
        for _ in range(self.count):
            x = model.add("Tanh", model.add("Gemm", x, model.weight(side, side, side), transB=1))
        model.save(path := self.folder / "in.onnx", ["batch", side], ["batch", side])
        return path


def in_order(tensors: Mapping[str, Any]) -> list[Any]:
    return [torch.tensor(np.asarray(tensors[name])) for name in sorted(tensors)]


def leaves(tree: Any) -> list[Any]:
    return in_order(tg.tensors_of(tree))


def one(values: Any) -> list[Any]:
    return [torch.tensor(np.asarray(values))]


@contextmanager
def enter(
    works: Callable[[Sample], Mapping[str, Work]],
    sizes: Sizes,
    check: Callable[[Sequence[Any], Sequence[Any]], None],
    setting: Setting,
) -> Iterator[Entries]:
    drawn = draw_sizes(sizes, setting)
    setting.cache.mkdir(parents=True, exist_ok=True)
    with tg.scope(), TemporaryDirectory(dir=setting.cache) as folder:
        contenders = {}
        for name, (call, read) in works(
            Sample(drawn["n"], drawn["w"], Path(folder), setting)
        ).items():
            result = call()
            tg.check()
            contenders[name] = Contender(read(result), repeated(call))
        for name in contenders.keys() - {OURS}:
            check(contenders[OURS].results, contenders[name].results)
        yield Entries(f"{drawn['n']} of {drawn['w']}", contenders, starts_threads=True)
        tg.check()


def case(
    key: str,
    works: Callable[[Sample], Mapping[str, Work]],
    count: tuple[int, int],
    side: tuple[int, int],
    check: Callable[[Sequence[Any], Sequence[Any]], None] = compare,
) -> Case:
    return Case(key, partial(enter, works, {"n": count, "w": side}, check))
