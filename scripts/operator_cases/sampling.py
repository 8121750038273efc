"""Resize with symbolic sizes, and GridSample."""

import itertools
from typing import Any

import numpy as np

from .case import Case

IMAGES = [{"H": 5, "W": 7, "Y": 3, "X": 9}, {"H": 1, "W": 10, "Y": 4, "X": 1}, {"H": 3, "W": 2, "Y": 7, "X": 2}]


def resize() -> Case:
    """By scales and to the sizes of another tensor, in each mode."""
    c = Case("resize", IMAGES)
    x = c.floats(1, 1, "H", "W")
    scales, sizes = c.constant([1, 1, 2, 0.7]), c.op("Shape", c.floats(1, 1, "Y", "X"))
    for transform in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"):
        c.show("Resize", x, "", scales, mode="linear", coordinate_transformation_mode=transform)
        c.show("Resize", x, "", "", sizes, mode="cubic", coordinate_transformation_mode=transform)
    for rounding in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"):
        c.show("Resize", x, "", c.constant([1, 1, 1.5, 0.5]), nearest_mode=rounding)
    c.show("Resize", x, "", "", sizes, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    c.show("Resize", x, "", scales, mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5)
    c.show("Resize", x, "", c.constant([1, 1, 1, 0.5]), mode="linear", antialias=1, exclude_outside=1)
    c.show("Resize", x, "", "", c.constant([6, 6]), axes=[2, 3], mode="linear", keep_aspect_ratio_policy="not_larger")
    return c


def resize_windows() -> Case:
    """Antialiasing at a scale that only the launch knows, and boxes that are constants or run-time values."""
    c = Case("resize_windows", [IMAGES[0], {"H": 17, "W": 10, "Y": 4, "X": 1}, {"H": 3, "W": 23, "Y": 7, "X": 5}])
    x = c.floats(1, 2, "H", "W")
    sizes = c.op("Shape", c.floats(1, 2, "Y", "X"))
    c.show("Resize", x, "", "", sizes, mode="linear", antialias=1)
    c.show("Resize", x, "", "", c.constant([1, 2, 4, 3]), mode="cubic", antialias=1, exclude_outside=1)
    crop: dict[str, Any] = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    box = c.given([8], lambda *_: [0, 0, 0.13, -0.21, 1, 1, 0.83, 1.17], np.float32)
    c.show("Resize", x, box, "", sizes, mode="linear", **crop)
    for mode in ("nearest", "cubic"):
        c.show("Resize", x, c.constant([0, 0, 0.91, 0.23, 1, 1, 0.17, 1.31]), "", sizes, mode=mode, **crop)
    return c


def grid_sample() -> Case:
    """Each mode with each padding, at points inside and far outside."""
    c = Case("grid_sample", IMAGES[:2])
    x = c.floats(2, 2, "H", "W")
    grid = c.given([2, "Y", 2, 2], lambda sizes, _: c.random.normal(0, 1.2, sizes), np.float32)
    forms = itertools.product(("nearest", "linear", "cubic"), ("zeros", "border", "reflection"))
    for nth, (mode, padding) in enumerate(forms):
        c.show("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=nth % 2)
    volume = c.floats(1, 2, 3, "W", 2)
    c.show("GridSample", volume, c.op("AffineGrid", c.weights(1, 3, 4), c.op("Shape", volume)))
    c.show("AffineGrid", c.floats(2, 2, 3), c.constant([2, 1, 3, 4]), align_corners=1)
    return c


def cases() -> list[Case]:
    """This module's cases."""
    return [resize(), resize_windows(), grid_sample()]
