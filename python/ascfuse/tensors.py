"""NumPy arrays and DLPack tensors, to and from the form in which the extension takes them."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, Protocol, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from . import _native
from .errors import InputError


class DLPackTensor(Protocol):
    def __dlpack__(self) -> Any: ...


Array: TypeAlias = npt.NDArray[Any]
Inputs: TypeAlias = Mapping[str, Array | np.generic | DLPackTensor]
# The dtype's name, the shape, and the elements in row-major order.
Packed: TypeAlias = tuple[str, list[int], bytes]

DTYPES: dict[str, np.dtype[Any]] = {
    "f64": np.dtype(np.float64),
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "bool": np.dtype(np.bool_),
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
NAMES = {dtype: name for name, dtype in DTYPES.items()}

# DLPack's device types for the host's memory: plain, and pinned by CUDA.
HOST_MEMORY = (1, 3)


def pack_all(tensors: Inputs) -> dict[str, Packed]:
    if not isinstance(tensors, Mapping):
        raise InputError(f"the tensors are of the type {type(tensors).__name__}; pass a dict from names to tensors")
    packed = {}
    for name, tensor in tensors.items():
        try:
            packed[name] = pack(tensor)
        except (InputError, BufferError) as error:
            raise InputError(f"the tensor `{name}`: {error}") from None
    return packed


def unpack_all(tensors: Mapping[str, Packed]) -> dict[str, Array]:
    return {
        name: np.frombuffer(data, DTYPES[dtype]).reshape(shape).copy() for name, (dtype, shape, data) in tensors.items()
    }


def pack(tensor: Array | np.generic | DLPackTensor) -> Packed:
    if isinstance(tensor, np.ndarray | np.generic):
        if tensor.dtype not in NAMES:
            raise InputError(f"it is {tensor.dtype}; convert it to a float of 16 to 64 bits, an integer type or bool")
        return NAMES[tensor.dtype], list(tensor.shape), tensor.tobytes()
    if not hasattr(tensor, "__dlpack__"):
        raise InputError(f"it is a {type(tensor).__name__}; pass a NumPy array or a DLPack tensor")
    return pack_borrowed(_native.Borrowed(tensor.__dlpack__()))


def pack_borrowed(tensor: _native.Borrowed) -> Packed:
    if tensor.device_type not in HOST_MEMORY:
        raise InputError("it is in a device's memory; copy it to the host, or use `load_in_process`")
    if 0 in tensor.shape:
        return tensor.dtype, tensor.shape, b""
    width = DTYPES[tensor.dtype].itemsize
    interface = {
        "version": 3,
        "data": (tensor.address, True),
        "typestr": f"<u{width}",
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * width for stride in tensor.strides) if tensor.strides else None,
    }
    return tensor.dtype, tensor.shape, np.asarray(SimpleNamespace(__array_interface__=interface)).tobytes()
