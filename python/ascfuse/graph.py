"""Operator graphs, and the reference that says what they compute."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

from . import _native
from .tensors import Array, Inputs, pack_all, unpack_all


@dataclass(frozen=True)
class Comparison:
    """How a run's outputs compare with the reference. It is true if they are right."""

    passed: bool
    text: str
    outputs: list[dict[str, Any]] = field(repr=False)
    """Each output's figures, as in `ascfuse check --json`."""

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return self.text


def _sizes_and_rules(dims: Mapping[str, int | str]) -> tuple[dict[str, int], dict[str, str]]:
    sizes = {name: size for name, size in dims.items() if not isinstance(size, str)}
    rules = {name: rule for name, rule in dims.items() if isinstance(rule, str)}
    return sizes, rules


class Graph:
    """A verified operator graph. Make one with `load`, `from_bytes` or a `Builder`."""

    def __init__(self, native: _native.Graph) -> None:
        self._native = native

    @staticmethod
    def load(
        path: str | PathLike[str], dims: Mapping[str, int | str] | None = None, aliases: Mapping[str, str] | None = None
    ) -> Graph:
        """Reads an ONNX or JSON model. In `dims` a number fixes a dimension, and text is a rule as for `constrain`.

        `aliases` names, for an output, the input that it is written into.
        """
        return Graph(_native.Graph.load(path, *_sizes_and_rules(dims or {}), dict(aliases or {})))

    @staticmethod
    def from_bytes(
        model: bytes, dims: Mapping[str, int | str] | None = None, aliases: Mapping[str, str] | None = None
    ) -> Graph:
        """Reads a serialized ONNX or JSON model, which cannot have external data."""
        return Graph(_native.Graph.from_bytes(model, *_sizes_and_rules(dims or {}), dict(aliases or {})))

    @property
    def dims(self) -> list[str]:
        """The dimensions that are still symbolic."""
        return self._native.dims()

    def bind(self, dims: Mapping[str, int]) -> Graph:
        """The graph with these dimensions fixed."""
        return Graph(self._native.bind(dict(dims)))

    def constrain(self, rules: Mapping[str, str]) -> Graph:
        """The graph with a range ("1..4096") or a formula ("past + seq") for these dynamic dimensions."""
        return Graph(self._native.constrain(dict(rules)))

    def to_json(self) -> str:
        """The graph as a graph file."""
        return self._native.to_json()

    def random_inputs(self, dims: Mapping[str, int] | None = None, seed: int = 0) -> dict[str, Array]:
        """Values for every input. Dimensions that `dims` leaves out get small sizes that suit the graph."""
        bound = self._native.bind(dict(dims or {}))
        return unpack_all(bound.bind(bound.sample_sizes()).random_inputs(seed))

    def reference(self, inputs: Inputs) -> dict[str, Array]:
        """The outputs, by a naive interpreter."""
        return unpack_all(self._native.reference(pack_all(inputs)))

    def compare(self, inputs: Inputs, outputs: Inputs, hf32: bool = False) -> Comparison:
        """Judges `outputs`, as `ascfuse check` does. With `hf32`, f32 products may have used that format."""
        passed, text, figures = self._native.compare(pack_all(inputs), pack_all(outputs), hf32)
        return Comparison(passed, text, json.loads(figures))
