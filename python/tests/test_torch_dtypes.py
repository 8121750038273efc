"""Complex and f64 tensors under `torch.compile`."""

import pytest
import torch
import torch.nn.functional as F
from test_torch import (  # noqa: F401
    assert_learns_as_eager,
    assert_matches_eager,
    assert_same,
    compiled,
    left_to_pytorch,
    new_plans,
)

CUDA = {"options": {"target": "cuda"}}


@pytest.fixture
def plans(request):
    return request.getfixturevalue("new_plans")


def test_a_rotary_embedding_by_complex_products_is_one_kernel_in_each_pass(plans):
    def rotate(x, turns):
        pairs = torch.view_as_complex(x.reshape(*x.shape[:-1], -1, 2))
        return torch.view_as_real(pairs * turns[None, :, None] * 2j).flatten(3)

    x = torch.randn(2, 5, 3, 8, requires_grad=True)
    assert_learns_as_eager(rotate, x, torch.randn(5, 4, dtype=torch.complex64), **CUDA)
    assert [(len(plan["kernels"]), plan["library_calls"]) for plan in plans()] == [(1, []), (1, [])]


def test_only_the_transforms_of_a_spectral_filter_run_in_pytorch(plans):
    def function(x, weights):
        spectrum = torch.fft.rfft(x)
        kept = torch.zeros_like(spectrum)
        kept[:, :3] = spectrum[:, :3] * weights.conj() / (spectrum[:, 1:4] + 2j)
        turned = torch.polar(spectrum.abs().sqrt(), spectrum.angle() / 2) - spectrum.square().mean(-2)
        return torch.fft.irfft(kept), turned.t(), turned.real * turned.imag

    assert_matches_eager(function, torch.randn(4, 9), torch.randn(3, dtype=torch.complex64), dynamic=True, **CUDA)
    assert set(left_to_pytorch(plans())) == {f"aten.{it}.default" for it in ("_fft_r2c", "_fft_c2r", "view_as_real")}


def test_complex_lengths_and_quotients_survive_extreme_parts(plans):
    z = torch.tensor([3e30 + 4e30j, 3e-30 - 4e-30j, 0, complex(torch.inf, 1)])
    lengths, quotients = compiled(lambda z: (z.abs(), z[:2] / z[:2].conj()), **CUDA)(z)
    assert_same((lengths, quotients), (z.abs(), z[:2] / z[:2].conj()), rtol=1e-6, atol=0)
    assert left_to_pytorch(plans()) == []


def doubles(x, z):
    steps = torch.arange(0.1, 0.1 * x.shape[-1] + 0.05, 0.1, dtype=x.dtype)
    pooled = F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)
    return F.layer_norm(F.gelu(x * steps), x.shape[-1:]).softmax(1), pooled / 3, (z * z.exp()).abs(), x @ x.mT


def test_f64_is_generated_on_cuda_at_full_accuracy_but_for_products(plans):
    arguments = torch.randn(2, 5, 7, dtype=torch.float64), torch.randn(6, dtype=torch.complex128)
    assert_same(compiled(doubles, **CUDA)(*arguments), doubles(*arguments), rtol=1e-12, atol=1e-14)
    assert left_to_pytorch(plans()) == ["aten.bmm.default"]


def test_symbolic_floats_and_random_numbers_keep_the_accuracy_of_f64(plans):
    def function(x):
        return x * x.shape[0] ** -0.5, torch.rand_like(x)

    x = torch.randn(7, dtype=torch.float64)
    scaled, drawn = compiled(function, dynamic=True, **CUDA)(x)
    assert_same(scaled, function(x)[0], rtol=1e-14, atol=0)
    assert (drawn != drawn.float()).all()


def test_f64_is_left_to_pytorch_on_ascend(plans):
    assert_matches_eager(lambda x: (x.double().sqrt() > 1).float() + x, torch.rand(9) * 2)
    assert "aten.sqrt.default" in left_to_pytorch(plans())
