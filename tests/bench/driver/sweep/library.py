"""libtgraph's public C API, as its headers declare it: `tg.sum(x, (0, 2))` calls `tg_sum`."""

import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from cffi import FFI

DTYPES = {
    "bool": torch.bool,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "u8": torch.uint8,
    "u32": torch.uint32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}

ffi = FFI()


class LibraryFailed(Exception):
    pass


@dataclass(frozen=True)
class Var:
    value: Any

    @property
    def shape(self) -> tuple[int, ...]:
        shape = tg.var_shape(self)
        return tuple(shape.dims[axis].value for axis in range(shape.rank))

    @property
    def dtype(self) -> str:
        return str(ffi.string(tg.dtype_name(tg.var_dtype(self))).decode())

    @property
    def mT(self) -> Any:
        return tg.swap_axes(self, -1, -2)

    def __add__(self, other: Any) -> Any:
        return tg.add(self, other)

    def __mul__(self, other: Any) -> Any:
        return tg.mul(self, other)


def declarations(root: Path) -> str:
    """Without the system's headers and the compiler's extensions, which cffi cannot read."""
    command = ["cc", "-E", "-U__GNUC__", "-Iinclude", "tests/bench/sweep.h"]
    text = subprocess.check_output(command, cwd=root, text=True)
    parts = re.split(r'^# \d+ "(.*)".*$', text, flags=re.MULTILINE)
    pairs = zip(parts[1::2], parts[2::2], strict=True)
    ours = "".join(part for file, part in pairs if not Path(file).is_absolute())
    return re.sub(r"static inline.*?\n}", "", ours, flags=re.DOTALL)


class Library:
    """
    A call leaves out its arena, trace, seed and error. Keywords fill its options, numbers and
    tuples become Vars, axes and shapes, and tensors become views.
    """

    def __init__(self) -> None:
        self.called: set[str] = set()
        self.trace: Any = None
        self.kept: list[object] = []
        self.cleanups = ExitStack()

    def open(self, root: Path, build: Path, threads: int) -> None:
        self.headers, self.build = root / "include/tgraph", build
        ffi.cdef(declarations(root))
        self.c = ffi.dlopen(str(build / "tests/bench/libbench_sweep.so"))
        self.err = ffi.new("tg_error *")
        self.seed = ffi.new("uint64_t *")
        self.arena = None
        self.arena, self.scratch = self.arena_new(), self.arena_new()
        self.device = self.device_new(threads=threads)

    @cached_property
    def text(self) -> Any:
        return ffi.dlopen(str(self.build / "src/text/libtgraph-text.so"))

    def check(self) -> None:
        if self.err.code:
            self.err.code = 0
            raise LibraryFailed(ffi.string(self.err.message).decode())

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Frees what was made within it."""
        try:
            with self.cleanups:
                yield
        finally:
            self.kept.clear()
            self.arena_reset()
            self.c.tg_arena_reset(self.scratch)

    def converted(self, kind: Any, value: Any) -> Any:
        if isinstance(value, Var):
            return {"values": value.value} if kind.cname == "tg_weight" else value.value
        if isinstance(value, ffi.CData):
            return value
        match kind.cname:
            case "tg_var":
                return {} if value is None else self.c.tg_number(value)
            case "tg_dim":
                return {"value": value}
            case "tg_shape":
                return {"rank": len(value), "dims": [{"value": size} for size in value]}
            case "tg_axes" if value is None:
                return self.all_axes(False)
            case "tg_axes" if not isinstance(value, dict):
                axes = [value] if isinstance(value, int) else list(value)
                return self.axes_of(len(axes), axes, False)
            case "tg_dtype" if isinstance(value, str):
                return getattr(self.c, f"TG_{value.upper()}")
            case "tg_view":
                self.kept.append(value)
                dtype = self.converted(ffi.typeof("tg_dtype"), DTYPE_NAMES[value.dtype])
                data = ffi.cast("void *", value.data_ptr())
                return [data, dtype, value.dim(), tuple(value.shape), value.stride()]
            case "char *" if isinstance(value, str | Path):
                return str(value).encode()
        if kind.kind == "enum" and isinstance(value, str):
            return kind.relements[f"TG_{value.upper()}"]
        if isinstance(value, dict) and kind.kind == "pointer":
            return [self.converted(kind.item, value)]
        if isinstance(value, dict):
            fields = dict(kind.fields)
            return {name: self.converted(fields[name].type, each) for name, each in value.items()}
        if isinstance(value, list) and kind.kind == "pointer":
            items = [self.converted(kind.item, each) for each in value]
            self.kept.append(array := ffi.new(ffi.getctype(kind.item, "[]"), items))
            return array
        return ffi.NULL if value is None else value

    def bound(self, name: str, *given: Any, **options: Any) -> partial[Any]:
        """The call with its arguments converted, for timing."""
        function = getattr(self.c, f"tg_{name}", None) or getattr(self.text, f"tg_{name}")
        self.called.add(f"tg_{name}")
        implied = {"tg_arena *": self.arena, "tg_trace *": self.trace, "uint64_t *": self.seed}
        implied["tg_error *"] = self.err
        rest, arguments = list(given), []
        for kind in ffi.typeof(function).args:
            if kind.cname in implied:
                arguments.append(implied[kind.cname])
            elif rest:
                value = self.converted(kind, rest.pop(0))
                if kind.kind == "struct":  # only `new` zeroes the members that are left out
                    value = ffi.new(ffi.getctype(kind, "*"), value)[0]
                arguments.append(value)
            else:
                arguments.append(self.converted(kind, options))
                options = {}
        return partial(function, *arguments)

    def afresh(self, name: str, *given: Any, **options: Any) -> Callable[[], Any]:
        """As `bound`, for a call that fills an arena: each frees what the one before made."""
        call, reset = (
            self.bound(name, *given, **options),
            partial(self.c.tg_arena_reset, self.scratch),
        )
        assert call.args[0] == self.arena
        call = partial(call.func, self.scratch, *call.args[1:])
        return lambda: reset() or call()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*given: Any, **options: Any) -> Any:
            result = self.bound(name, *given, **options)()
            self.check()
            return wrapped(result)

        return call

    def vars(self, count: int, fill: Callable[[Any], object]) -> list[Var]:
        """The Vars that a call writes into a list."""
        fill(array := ffi.new("tg_var[]", count))
        self.kept.append(array)
        return [Var(each) for each in array]

    def tensor_of(self, view: Any) -> Any:
        """A copy of a row-major view."""
        dtype = DTYPES[ffi.string(self.dtype_name(view.dtype)).decode()]
        result = torch.empty(tuple(view.shape)[: view.rank], dtype=dtype)
        ffi.memmove(ffi.cast("void *", result.data_ptr()), view.data, result.nbytes)
        return result

    def tensors_of(self, tree: Any) -> dict[str, Any]:
        flat = self.tree_flatten(tree)
        views = (self.tensor_view(flat.leaves[index].tensor) for index in range(flat.count))
        paths = (ffi.string(path).decode() for path in flat.paths[0 : flat.count])
        return dict(zip(paths, map(self.tensor_of, views), strict=True))

    def functions_of(self, header: str) -> set[str]:
        text = (self.headers / header).read_text()
        return set(re.findall(r"^TG_API [^(]*\b(tg_\w+)\(", text, re.MULTILINE))


def wrapped(result: Any) -> Any:
    """A struct of Vars becomes a list of those that it has."""
    if not isinstance(result, ffi.CData) or (kind := ffi.typeof(result)).kind != "struct":
        return result
    if kind.cname == "tg_var":
        return Var(result)
    if all(field.type.cname == "tg_var" for _, field in kind.fields):
        tg.kept.append(result)
        members = (getattr(result, name) for name, _ in kind.fields)
        return [Var(each) for each in members if each.trace]
    return result


tg = Library()
