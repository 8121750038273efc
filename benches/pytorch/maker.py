"""What a case is.

A case takes a `Maker` and returns a function with its arguments, which are all tensors. If it asks for a tensor or a
module that learns, `compare.py` also runs and times the backward pass, from every result.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor

Program: TypeAlias = tuple[Callable[..., Any], list[Tensor]]


class Maker:
    """Makes seeded arguments: in bf16 on a GPU for timing, or small and in f32 on the CPU for checking."""

    def __init__(self, is_small: bool) -> None:
        torch.manual_seed(0)
        self.learned: list[Tensor] = []
        self._is_small = is_small
        self._device = "cpu" if is_small else "cuda"
        self._dtype = torch.float32 if is_small else torch.bfloat16

    def size(self, full: int, small: int) -> int:
        """The size for timing, or the one for checking."""
        return small if self._is_small else full

    def randn(self, *shape: int, dtype: torch.dtype | None = None, grad: bool = False) -> Tensor:
        """Normal values, which learn if `grad` is set."""
        tensor = torch.randn(shape, device=self._device, dtype=dtype or self._dtype, requires_grad=grad)
        if grad:
            self.learned.append(tensor)
        return tensor

    def index(self, top: int, *shape: int) -> Tensor:
        """Integers below `top`."""
        return torch.randint(top, shape, device=self._device)

    def distinct(self, top: int, count: int) -> Tensor:
        """Integers below `top`, no two alike."""
        return torch.randperm(top, device=self._device)[:count].clone()

    def module(self, model: torch.nn.Module, train: bool = False) -> torch.nn.Module:
        """The module on the device, with parameters that learn if `train` is set."""
        model = model.to(self._device, self._dtype).train(train).requires_grad_(train)
        if train:
            self.learned.extend(model.parameters())
        return model
