"""Builds graphs from the operators of graph files, which docs/graph-format.md lists."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native
from .errors import InputError
from .graph import Graph
from .tensors import Array, pack


@dataclass(frozen=True)
class Value:
    """A tensor in a graph under construction."""

    name: str


class Builder:
    """Makes a `Graph`, one operator at a time. A size is a number or a formula, such as "2 * H".

    b = Builder()
    x = b.input("x", "f32", ["rows", 64])
    b.output("y", b.op("softmax", b.op("mul", x, 0.5), axis=-1))
    graph = b.finish()
    """

    def __init__(self) -> None:
        self._inputs: list[dict[str, Any]] = []
        self._nodes: list[dict[str, Any]] = []
        self._outputs: list[dict[str, str]] = []
        self._aliases: dict[str, str] = {}
        self._origin: str | None = None

    def input(
        self,
        name: str,
        dtype: str,
        shape: Sequence[int | str],
        strides: Sequence[int | str] | None = None,
        offset: int | str | None = None,
    ) -> Value:
        """An input. With `strides` or an `offset`, both in elements, it is a view of a flat buffer."""
        self._inputs.append(given(name=name, dtype=dtype, shape=shape, strides=strides, offset=offset))
        return Value(name)

    def constant(self, array: Array, name: str | None = None) -> Value:
        """Fixed data. It is stored as text, so pass large weights as inputs."""
        dtype, shape, _ = pack(array)
        return self.op("constant", name=name, dtype=dtype, shape=shape, values=array.ravel().tolist())

    def op(self, op: str, *operands: Value | float, name: str | None = None, **attributes: Any) -> Value:
        """Adds an operator. A number among its operands takes the dtype of the others."""
        name = name or f"{op}.{len(self._nodes)}"
        for operand in operands:
            if not isinstance(operand, Value | int | float | np.generic):
                kind = type(operand).__name__
                raise InputError(f"node `{name}`: an operand is of the type {kind}; pass a `Value` or a number")
            if not isinstance(operand, Value) and not math.isfinite(operand):
                raise InputError(f"node `{name}`: a number among its operands is not finite; make it a `fill`")
        self._nodes.append(given(name=name, op=op, inputs=operands, origin=self._origin, **attributes))
        return Value(name)

    @contextmanager
    def named(self, name: str) -> Iterator[None]:
        """Makes all that is added meanwhile one operator, which plans and errors call `name`."""
        outer = self._origin
        self._origin = name
        try:
            yield
        finally:
            self._origin = outer

    def output(self, name: str, value: Value) -> None:
        """Makes `value` a result of the graph."""
        self._outputs.append({"name": name, "value": value.name})

    def alias(self, output: str, input: Value) -> None:
        """Has the output of this name written into the memory of `input`."""
        self._aliases[output] = input.name

    def finish(self) -> Graph:
        """Infers the shapes and verifies the graph. An error names the node at fault."""
        # The reader locates an error by its line, so from the second on each holds one input or node.
        inputs, nodes = (",".join(f"\n{as_json(it)}" for it in items) for items in (self._inputs, self._nodes))
        rest = f'"outputs": {json.dumps(self._outputs)}, "aliases": {json.dumps(self._aliases)}'
        text = f'{{"version": 1, "inputs": [{inputs}], "nodes": [{nodes}],\n{rest}}}'
        names = {line: str(it["name"]) for line, it in enumerate([*self._inputs, *self._nodes], 2)}
        return Graph(_native.Graph.from_builder(text, names))


def as_json(node: dict[str, Any]) -> str:
    def refuse(item: object) -> None:
        raise InputError(f"node `{node['name']}`: {item!r} cannot be an attribute; use numbers, strings and lists")

    return json.dumps(plain(node), default=refuse)


def given(**fields: Any) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def plain(item: Any) -> Any:
    """`item` in the types of JSON."""
    if type(item) in (str, int):
        return item
    if isinstance(item, Value):
        return item.name
    if isinstance(item, dict):
        return {key: plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple | range):
        return [plain(element) for element in item]
    if isinstance(item, np.generic | np.ndarray):
        return plain(item.tolist())
    if isinstance(item, float) and not math.isfinite(item):
        return str(item)
    return item
