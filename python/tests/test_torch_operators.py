"""Operators whose lowering is an algorithm of its own, on the emulation of CUDA."""

import math

import pytest
import torch
import torch.nn.functional as F
from test_torch import (
    assert_learns_as_eager,
    assert_matches_eager,
    compiled,
    left_to_pytorch,
    new_plans,  # noqa: F401
)

CUDA = {"options": {"target": "cuda"}}


@pytest.fixture(autouse=True)
def plans(request):
    """Each test's operators must all be generated."""
    plans = request.getfixturevalue("new_plans")
    yield plans
    assert left_to_pytorch(plans()) == []


def has_scatter(plans):
    return any("scatter" in kernel["name"] for plan in plans for kernel in plan["kernels"])


def test_special_functions_have_the_accuracy_of_f32():
    def functions(x):
        return x.erfc(), torch.special.erfcx(x), x.erfinv(), x.abs().lgamma(), x.lgamma(), x.digamma()

    sizes = torch.cat([torch.logspace(-30, 30, 500), torch.linspace(0, 12, 1201), 1 - torch.logspace(-7, -1, 50)])
    x = torch.cat([sizes, -sizes, torch.tensor([math.inf, -math.inf, math.nan])])
    # The last two are differences near their roots.
    absolute = [1e-37] * 4 + [2e-6] * 2
    for got, want, atol in zip(compiled(functions, **CUDA)(x), functions(x.double()), absolute, strict=True):
        torch.testing.assert_close(got, want.float(), rtol=1.5e-6, atol=atol, equal_nan=True)


def test_a_binary_search_takes_the_steps_of_eager_mode():
    def function(rows, values):
        shared = torch.bucketize(values, rows[0, :4], out_int32=True)
        return torch.searchsorted(rows, values), torch.searchsorted(rows, values.long(), side="right"), shared

    rows = torch.randint(8, (5, 11)).float().sort().values
    values = torch.randint(-2, 18, (5, 9)) / 2
    rows[1, -2:] = math.nan
    assert_matches_eager(function, rows, values, **CUDA)


def test_overlapping_windows_are_added_without_a_scatter(plans):
    def function(x, columns):
        folded = F.fold(columns, (6, 9), (3, 2), dilation=(1, 3), padding=(1, 0), stride=(2, 2))
        return x.unfold(1, 5, 2).sin(), x.unfold(0, 1, 3).sin(), folded

    arguments = torch.randn(6, 12, requires_grad=True), torch.randn(2, 12, 9, requires_grad=True)
    assert_learns_as_eager(function, *arguments, **CUDA)
    assert not has_scatter(plans())


def test_windows_are_cut_out_of_an_image_without_indices(plans):
    def function(x):
        return F.unfold(x, (3, 2), dilation=(1, 3), padding=(1, 0), stride=(2, 3)).sin(), F.unfold(x[0], 2).sin()

    assert_learns_as_eager(function, torch.randn(2, 3, 6, 9, requires_grad=True), **CUDA)
    assert not has_scatter(plans())


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_adaptive_windows_of_unlike_sizes(layout):
    def function(x):
        pools = [F.adaptive_avg_pool2d(x, size) for size in [(3, 4), (9, 2), (7, 5)]]
        pools.append(F.adaptive_max_pool2d(x, (4, 3)))
        return *pools, F.adaptive_avg_pool3d(x, (2, 3, 4)), F.adaptive_avg_pool3d(x, (1, 7, 2))

    x = torch.randn(2, 3, 7, 10).contiguous(memory_format=layout)
    assert_learns_as_eager(function, x.clone().requires_grad_(), **CUDA)
    x[0, 0, 3, 3] = math.inf
    assert_matches_eager(function, x, **CUDA)


def test_the_gradient_of_interpolation_gathers(plans):
    def function(x):
        return (
            F.interpolate(x, scale_factor=2, mode="bilinear").relu_(),
            F.interpolate(x, scale_factor=(1.7, 0.6), mode="bilinear"),
            F.interpolate(x, (11, 1), mode="bilinear", align_corners=True),
            F.interpolate(x, scale_factor=(2, 3)),
        )

    assert_learns_as_eager(function, torch.randn(2, 3, 5, 7, requires_grad=True), **CUDA)
    assert not has_scatter(plans())


def test_large_pooling_windows_name_the_first_maximum_or_the_last_nan():
    def function(x):
        uneven = F.adaptive_max_pool2d(x, (3, 11), True), F.adaptive_max_pool3d(x, (2, 4, 2), True)
        return *uneven, F.adaptive_max_pool2d(x, 1, True), F.max_pool2d(x, (3, 4), ceil_mode=True, return_indices=True)

    x = torch.randint(3, (2, 3, 7, 9)).float()
    x[0, 0, 0, ::2] = math.nan
    x[1, 1] = -math.inf
    assert_matches_eager(function, x, **CUDA)


def test_distances_and_the_gradient_of_a_weight_norm():
    def function(v, g, points):
        return torch._weight_norm(v, g, 0), torch.cdist(points, points[:, :4] + 1, p=1), F.adaptive_max_pool2d(v, 1)

    v, g = torch.randn(4, 3, 5, requires_grad=True), torch.randn(4, 1, 1, requires_grad=True)
    assert_learns_as_eager(lambda *it: [it[0].sum() * y for y in function(*it)], v, g, torch.randn(2, 6, 3), **CUDA)
