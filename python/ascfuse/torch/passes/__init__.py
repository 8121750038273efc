"""Changes to PyTorch's graphs before they are translated."""

from torch.fx import GraphModule

from .channels_last import keep_channels_last
from .complex_numbers import split_complex
from .convolutions import prepare_convolutions
from .editor import FOR_LIBRARY
from .interpolation import gather_gradients_of_interpolation
from .masks import simplify_masks
from .pooling import narrow_positions
from .products import prepare_products
from .regions import inline_regions
from .saving import choose_saved, split_passes

__all__ = ["FOR_LIBRARY", "prepare_captured", "prepare_for_cuda", "split_complex", "split_passes"]


def prepare_captured(module: GraphModule) -> None:
    """For a graph as Dynamo has captured it."""
    inline_regions(module)
    simplify_masks(module)
    gather_gradients_of_interpolation(module)


def prepare_for_cuda(module: GraphModule, is_training: bool, is_strict: bool) -> None:
    """For an ATen graph. In training it holds both passes, and what the backward one keeps is still to be chosen."""
    prepare_products(module)
    prepare_convolutions(module, is_training, is_strict)
    if is_training:
        keep_channels_last(module)
        narrow_positions(module)
        choose_saved(module)
