"""What the back end changes in PyTorch's graphs for CUDA. The emulation runs it, and a GPU too if there is one."""

import pytest
import torch
import torch.nn.functional as F
from test_torch import (
    assert_learns_as_eager,
    assert_matches_eager,
    assert_same,
    compiled,
    left_to_pytorch,
    needs_gpu,
    new_plans,  # noqa: F401
)
from torch import nn

import ascfuse.torch
from ascfuse.torch.passes import convolutions

CUDA = {"options": {"target": "cuda"}}


@pytest.fixture
def plans(request):
    return request.getfixturevalue("new_plans")


@pytest.fixture
def cudnn_on_the_host(monkeypatch):
    """Stands in for cuDNN's fused convolutions, and notes whether each image came channels-last."""
    layouts = []

    def add_relu(x, weights, residual, alpha, bias, *window):
        layouts.append(x.is_contiguous(memory_format=torch.channels_last))
        return F.relu(F.conv2d(x, weights, bias, *window) + alpha * residual)

    monkeypatch.setattr(convolutions, "has_cudnn", lambda _: True)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("cudnn_convolution_add_relu", add_relu, "CPU")
        library.impl("cudnn_convolution_relu", lambda x, weights, *more: add_relu(x, weights, 0, 0, *more), "CPU")
        yield layouts


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, (5, 3), 2, (2, 0)), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        )
        self.main = nn.Sequential(nn.Conv2d(8, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16))
        self.skip = nn.Sequential(nn.Conv2d(8, 16, 1), nn.BatchNorm2d(16))
        self.last = nn.Conv2d(16, 5, 3)
        for tensor in [*self.buffers(), *(it.weight for it in self.modules() if isinstance(it, nn.BatchNorm2d))]:
            tensor.data.copy_(torch.rand(tensor.shape) + 0.5)

    def forward(self, x):
        x = self.stem(x)
        x = F.relu(self.main(x) + self.skip(x))
        return x.flatten(1), self.last(x)


def test_norms_residuals_and_activations_go_into_channels_last_convolutions(cudnn_on_the_host, plans):
    with torch.no_grad():
        assert_matches_eager(Block().eval(), torch.randn(2, 3, 29, 26), **CUDA)
    fused = ["cudnn_convolution_relu", "convolution", "cudnn_convolution_add_relu", "convolution"]
    assert left_to_pytorch(plans()) == [f"aten.{name}.default" for name in fused]
    assert cudnn_on_the_host == [True, True]


def test_the_backward_pass_is_handed_channels_last_images(plans):
    block = Block()
    x = torch.randn(2, 3, 29, 26, requires_grad=True)

    def gradients(function):
        outputs = function(x)
        return torch.autograd.grad(sum(it.sin().sum() for it in outputs), [x, *block.parameters()])

    torch.testing.assert_close(gradients(compiled(block, **CUDA)), gradients(block), atol=1e-3, rtol=1e-3)
    _, backward = plans()
    shapes = [tensor["shape"] for tensor in backward["tensors"] if tensor["name"] in backward["inputs"]]
    assert [2, 15, 12, 8] in shapes and [2, 8, 15, 12] not in shapes


def test_clones_and_moves_of_a_convolution_in_training_are_as_in_eager_mode():
    def convolve(x, weights):
        y = F.conv2d(x, weights)
        return *(y.clone(memory_format=torch.channels_last) for _ in range(2)), y.to("meta").view(2, -1)

    first, second, moved = compiled(convolve, **CUDA)(torch.randn(2, 8, 8, 8), torch.randn(8, 8, 3, 3).requires_grad_())
    assert first.data_ptr() != second.data_ptr()
    assert moved.shape == (2, 288)


def test_under_strict_rounding_an_infinity_stays_in_its_windows():
    x = torch.randn(1, 3, 16, 16)
    x[0, 0, 6, 6] = torch.inf
    options = {"target": "cuda", "strict_rounding": True}
    assert_matches_eager(
        lambda x, weights: F.conv2d(x, weights, None, 2, 1), x, torch.randn(8, 3, 3, 3), options=options
    )


def test_a_large_product_with_odd_sides_is_padded(plans):
    def linear(x, weights, bias):
        return F.linear(x, weights, bias).relu()

    x, weights, bias = (torch.randint(-2, 3, shape).half() for shape in [(300, 251), (243, 251), (243,)])
    assert_matches_eager(linear, x, weights, bias, **CUDA)
    [call] = plans()[0]["library_calls"]
    assert call["outputs"][1]["shape"] == [300, 248]


@pytest.mark.parametrize("has_bias", [False, True])
def test_logits_of_an_odd_width_are_not_copied(has_bias, plans):
    x, weights, bias = (torch.randint(-2, 3, shape).half() for shape in [(3, 101, 256), (243, 256), (243,)])
    assert_matches_eager(lambda *operands: F.linear(*operands), x, weights, *[bias] * has_bias, **CUDA)
    assert (left_to_pytorch(plans()), plans()[0]["kernels"]) == (["product_in_phases"], [])


def test_a_linear_layer_of_a_transposed_input_is_one_product(plans):
    assert_matches_eager(lambda x, w: x.transpose(0, 1) @ w, torch.randn(5, 9, 24), torch.randn(24, 20), **CUDA)
    assert left_to_pytorch(plans()) == ["aten.mm.default"]


def causal(length):
    return torch.arange(length)[:, None] >= torch.arange(length)


def changed_through_a_view(length):
    mask = torch.ones(length, length, dtype=torch.bool)
    mask[1:, 0].fill_(False)
    return mask


def changed_by(change):
    def mask_of(length):
        mask = torch.zeros(length, length)
        change(mask, torch.eye(length))
        return mask

    return mask_of


@pytest.mark.parametrize(
    ("mask_of", "is_dropped"),
    [
        (lambda length: torch.arange(length)[None] >= 0, True),
        (causal, True),
        (lambda length: torch.where(causal(length), 0.0, -torch.inf), True),
        (lambda length: causal(length).T, False),
        (lambda length: causal(length).float(), False),
        (changed_through_a_view, False),
        (changed_by(lambda mask, step: mask.data.add_(step)), False),
        (changed_by(lambda mask, step: torch._foreach_add_([mask], [step])), False),
    ],
)
def test_only_a_mask_that_says_nothing_of_its_own_is_dropped(mask_of, is_dropped):
    def attend(x):
        return F.scaled_dot_product_attention(x, x, x, mask_of(x.shape[2]))

    masks = []

    def backend(module, _):
        ascfuse.torch.passes.prepare_captured(module)
        masks.extend(node.kwargs["attn_mask"] for node in module.graph.nodes if "attn_mask" in node.kwargs)
        return module

    x = torch.randn(1, 2, 7, 8)
    torch.testing.assert_close(torch.compile(attend, backend=backend, fullgraph=True)(x), attend(x))
    assert (masks == [None]) == is_dropped


def test_results_of_pytorch_are_read_where_they_lie(plans):
    def function(x):
        first, second = x.i0(), torch.special.i1(x + 1).T
        return torch.special.i0e(first * second) + first

    assert_matches_eager(function, torch.rand(6, 6) * 0.1 + 1, **CUDA)
    [plan] = plans()
    results = [call["outputs"][1]["tensor"] for call in plan["library_calls"]]
    assert len(results) == 3 and set(results) <= set(plan["outputs"])


@pytest.mark.parametrize("window", [(2, 2, 0, 1), (3, 2, 1, 1), (2, 3, 1, 1), (2, 2, 1, 2), (3, 1, 1, 2)])
def test_the_gradient_of_max_pooling_finds_every_window(window):
    x = torch.randn(2, 3, 11, 8, requires_grad=True)
    assert_learns_as_eager(lambda x: F.max_pool2d(x, *window, ceil_mode=True), x, **CUDA)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_casts_to_and_from_f8_give_the_bits_of_eager_mode(dtype, plans):
    def casts(x, narrow):
        return x.to(dtype), narrow[::2].float() * 2

    every = torch.arange(256, dtype=torch.uint8).view(dtype)
    numbers = every.float().nan_to_num()
    x = torch.cat([numbers, (numbers + numbers.roll(1)) / 2, numbers * 1.1, torch.randn(256)])
    (got, got_wide), (want, want_wide) = compiled(casts, **CUDA)(x, every), casts(x, every)
    assert_same((got.float(), got_wide), (want.float(), want_wide), atol=0, rtol=0)
    assert left_to_pytorch(plans()) == []


@needs_gpu
@pytest.mark.parametrize("learns", [False, True])
def test_reduce_overhead_replays_new_arguments(learns):
    model = Block().cuda().train(learns).requires_grad_(learns)
    function = compiled(model, mode="reduce-overhead")
    for _ in range(4):
        x = torch.randn(2, 3, 29, 26, device="cuda", requires_grad=learns)

        def results(function, x=x):
            _, y = function(x)
            return [y.clone(), *(it.clone() for it in (torch.autograd.grad(y.sum(), x) if learns else ()))]

        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            torch.testing.assert_close(results(function), results(model), atol=1e-3, rtol=1e-3)
    manager = torch._inductor.cudagraph_trees.get_manager(0, create_if_none_exists=False)
    assert any(manager.roots.values())


@pytest.mark.parametrize("target", ["cuda", "ascend950"])
def test_the_bits_of_a_float_need_no_library(target, plans):
    def powers_of_two(x):
        return ((x * 3).view(torch.int32) & 0x7F800000).view(torch.float32) + 1

    x = torch.randn(5, 33)
    assert_same(compiled(powers_of_two, options={"target": target})(x), powers_of_two(x), atol=0, rtol=0)
    assert left_to_pytorch(plans()) == []


def test_a_result_of_another_shape_than_was_traced_is_an_error():
    @torch.library.custom_op("tests::shorter", mutates_args=())
    def shorter(x: torch.Tensor) -> torch.Tensor:
        return x[:1].clone()

    shorter.register_fake(torch.empty_like)
    with pytest.raises(ascfuse.InputError, match=r"traced the shape \[4\], but it gave \[1\]"):
        compiled(lambda x: shorter(x) + 1, **CUDA)(torch.ones(4))


def test_logsumexp_takes_one_pass_and_keeps_infinities(plans):
    x = torch.randn(5, 40_000)
    x[1] = -torch.inf
    x[2, 7] = torch.inf
    x[3, 9] = torch.nan
    assert_same(compiled(lambda x: x.logsumexp(-1), **CUDA)(x), x.logsumexp(-1))
    assert "passes: 1" in plans()[0]["kernels"][0]["variants"][0]["tiling"][0]
