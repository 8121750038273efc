"""A model under construction, with the tensors of the runs that are to be recorded."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

Dims = dict[str, int]
Shape = Sequence[int | str]
# One build serves all runs: that made without inputs, that made with the first run's, or neither.
Build = Literal["any", "first", "each"]


class Case:
    """Operators are named as in ONNX, with `ms.` before those of onnxruntime's domain."""

    def __init__(self, name: str, runs: Sequence[Dims] = ({},), build: Build = "any") -> None:
        """Each run gives a size to each dimension."""
        self.name, self.runs, self.build = name, runs, build
        self.graph = onnx.GraphProto(name=name)
        self.stand_ins: dict[str, onnx.NodeProto] = {}
        self.random = np.random.default_rng(0)
        self.tensors: list[dict[str, NDArray[Any]]] = [{} for _ in runs]

    def given(self, shape: Shape, values: Callable[[list[int], Dims], ArrayLike], dtype: DTypeLike) -> str:
        """An input, with `values` of its shape and of the run's sizes."""
        name = f"x{len(self.graph.input)}"
        self.graph.input.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        )
        for dims, tensors in zip(self.runs, self.tensors, strict=True):
            sizes = [dims[size] if isinstance(size, str) else size for size in shape]
            tensors[name] = np.asarray(values(sizes, dims), dtype)
        return name

    def floats(self, *shape: int | str) -> str:
        """An input of eighths around 0, which compress well."""
        return self.given(shape, lambda sizes, _: np.round(self.random.normal(0, 8, sizes)) / 8, np.float32)

    def integers(self, low: int, high: int, *shape: int | str, dtype: DTypeLike = np.int32) -> str:
        """An input from `low` up to `high`, which is left out."""
        return self.given(shape, lambda sizes, _: self.random.integers(low, high, sizes), dtype)

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> str:
        """An initializer. Python's floats become float32."""
        array = np.asarray(values, dtype)
        if dtype is None and array.dtype == np.float64:
            array = array.astype(np.float32)
        name = f"c{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def weights(self, *shape: int) -> str:
        """An initializer of small floats."""
        return self.constant(np.round(self.random.normal(0, 6, shape)) / 16)

    def levels(self, dtype: DTypeLike, low: int, high: int, *shape: int) -> str:
        """An initializer of integers."""
        return self.constant(self.random.integers(low, high, shape), dtype)

    def scales(self, *shape: int) -> str:
        """An initializer of small positive floats."""
        return self.constant(self.random.uniform(0.01, 0.03, shape))

    def node(self, op: str, inputs: Sequence[str], results: int, attributes: dict[str, Any]) -> list[str]:
        """Adds a node, and gives the names of its results."""
        domain, _, op = op.rpartition(".")
        names = [f"{op}{len(self.graph.node)}" + (f"_{nth}" if nth else "") for nth in range(results)]
        self.graph.node.append(helper.make_node(op, inputs, names, domain=domain and "com.microsoft", **attributes))
        return names

    def op(self, op: str, *inputs: str, **attributes: object) -> str:
        """A node with one result."""
        return self.node(op, inputs, 1, attributes)[0]

    def show(self, op: str, *inputs: str, results: int = 1, **attributes: object) -> list[str]:
        """A node whose results are outputs."""
        names = self.node(op, inputs, results, attributes)
        self.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        return names

    def show_like(self, equal: Sequence[str], op: str, *inputs: str, **attributes: object) -> None:
        """As `show`, for a form that onnxruntime has only on a GPU. It is given the values that must be `equal`."""
        names = self.show(op, *inputs, results=len(equal), **attributes)
        self.stand_ins |= {
            name: helper.make_node("Identity", [to], [name]) for name, to in zip(names, equal, strict=True)
        }

    def size(self, x: str, axis: int) -> str:
        """The size of one axis, as a list of one."""
        return self.op("Shape", x, start=axis, end=axis + 1)

    def model(self) -> onnx.ModelProto:
        """The finished model."""
        opsets = [helper.make_opsetid("", 22), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(self.graph, opset_imports=opsets, ir_version=10)

    def model_for_cpu(self) -> onnx.ModelProto:
        """The model without the nodes of `show_like`."""
        model = self.model()
        del model.graph.node[:]
        for node in self.graph.node:
            model.graph.node.extend([self.stand_ins[name] for name in node.output if name in self.stand_ins] or [node])
        return model
