"""DLPack in and out of the shared library, with NumPy on the other side of ctypes."""

import ctypes
import gc
import weakref

import numpy as np
import pytest

POINTER = ctypes.c_void_p
FRESH, USED = b"dltensor", b"used_dltensor"
CPU = (1, 0)
DTYPES = ["bool", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]


class Error(ctypes.Structure):
    _fields_ = (("code", ctypes.c_int), ("message", ctypes.c_char * 1020))


class View(ctypes.Structure):
    _fields_ = (
        ("data", POINTER),
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_int),
        ("shape", ctypes.c_int64 * 8),
        ("strides", ctypes.c_int64 * 8),
    )


def python_call(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


new_capsule = python_call("PyCapsule_New", ctypes.py_object, POINTER, ctypes.c_char_p, POINTER)
open_capsule = python_call("PyCapsule_GetPointer", POINTER, ctypes.py_object, ctypes.c_char_p)
name_capsule = python_call("PyCapsule_SetName", ctypes.c_int, ctypes.py_object, ctypes.c_char_p)


class Exported:
    def __init__(self, managed):
        self.managed = managed

    def __dlpack__(self, **_):
        return new_capsule(self.managed, FRESH, None)

    def __dlpack_device__(self):
        return CPU


@pytest.fixture
def library(build):
    return ctypes.CDLL(str(build / "src/libtgraph.so"))


@pytest.fixture
def call(library):
    """Calls a function that takes an error last, and gives a pointer unless told otherwise."""

    def checked(name, *arguments, result=POINTER):
        error = Error()
        function = getattr(library, name)
        function.restype = result
        value = function(*arguments, ctypes.byref(error))
        assert not error.code, error.message
        return POINTER(value) if result is POINTER else value

    return checked


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_tensor_shares_numpys_memory_and_gives_it_back(library, call, dtype):
    array = np.arange(6).reshape(2, 3).astype(dtype)
    expected, address, alive = array.copy(), array.ctypes.data, weakref.ref(array)
    arena = call("tg_arena_new", None)
    capsule = array.__dlpack__()
    tensor = call("tg_tensor_from_dlpack", arena, POINTER(open_capsule(capsule, FRESH)))
    name_capsule(capsule, USED)
    del array, capsule

    back = np.from_dlpack(Exported(call("tg_tensor_to_dlpack", tensor)))
    library.tg_arena_free(arena)
    gc.collect()
    assert back.ctypes.data == address
    np.testing.assert_array_equal(back, expected, strict=True)
    assert alive() is not None
    del back
    assert alive() is None


def test_a_view_keeps_any_strides(library, call):
    array = np.arange(60, dtype=np.float32).reshape(3, 4, 5)[::-1, 1:, ::2].transpose(2, 0, 1)
    arena = call("tg_arena_new", None)
    capsule = array.__dlpack__()
    view = call("tg_view_from_dlpack", POINTER(open_capsule(capsule, FRESH)), result=View)
    library.tg_view_get.restype = ctypes.c_double
    values = [library.tg_view_get(view, ctypes.c_int64(i)) for i in range(array.size)]
    assert values == array.ravel().tolist()

    back = np.from_dlpack(Exported(call("tg_view_to_dlpack", arena, view)))
    library.tg_arena_free(arena)
    assert (back.ctypes.data, back.strides) == (array.ctypes.data, array.strides)
    np.testing.assert_array_equal(back, array, strict=True)
