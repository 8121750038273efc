"""What the forward pass saves for the backward one on CUDA."""

import torch
import torch.nn.functional as F
from test_torch import assert_learns_as_eager, compiled, left_to_pytorch, new_plans  # noqa: F401
from torch.utils.checkpoint import checkpoint

CUDA = {"options": {"target": "cuda"}}


def saved_by(function, *arguments, **settings):
    """The tensors that it saves, and with which it learns as in eager mode."""
    saved = []
    assert_learns_as_eager(function, *arguments, **CUDA, **settings)
    with torch.autograd.graph.saved_tensors_hooks(lambda it: saved.append(it) or it, lambda it: it):
        compiled(function, **CUDA, **settings)(*arguments)
    return saved


def test_pads_windows_softmaxes_and_one_hots_are_computed_again():
    def loss(x, label):
        wide = F.pad(x, (1, 1, 2, 0), mode="reflect")
        variance = F.avg_pool2d(wide * wide, 3, 1) - F.avg_pool2d(wide, 3, 1) ** 2
        wanted = torch.zeros_like(x).scatter(1, label, 1.0)
        return (variance * x.softmax(1) * wanted).sum((0, 2, 3)).square()

    x = torch.randn(2, 9, 6, 7, requires_grad=True)
    saved = saved_by(loss, x, torch.randint(9, (2, 1, 6, 7)), dynamic=True)
    large = [it.data_ptr() for it in saved if it.numel() >= x.numel()]
    assert x.data_ptr() in large and len(large) <= 2


def test_an_overwritten_argument_is_not_saved():
    def step(x, state, learned):
        result = (x * state.exp()).sin() * learned.exp()
        state.add_(1)
        learned.mul_(2)
        return result

    def gradients(function):
        torch.manual_seed(0)
        x, start = (torch.randn(5, 8, requires_grad=True) for _ in range(2))
        return torch.autograd.grad(function(x, torch.randn(5, 8), start + 0).sum(), x)

    torch.testing.assert_close(gradients(compiled(step, **CUDA)), gradients(step))


def test_a_checkpoint_is_followed():
    def function(x, weights):
        return checkpoint(lambda x: (x @ weights).sin(), x, use_reentrant=False)

    arguments = torch.randn(20, 24, requires_grad=True), torch.randn(24, 20)
    assert {it.data_ptr() for it in saved_by(function, *arguments)} == {it.data_ptr() for it in arguments}


def test_gradients_of_pads_and_strided_slices_gather_nothing(request):
    def function(x):
        edges = F.pad(x, (3, 1, 0, 2), mode="replicate")
        return edges[..., ::2] * edges[..., 1::2], F.pad(x, (2, 4), mode="reflect")[..., 4:12:3]

    assert_learns_as_eager(function, torch.randn(2, 5, 8, requires_grad=True), **CUDA)
    plans = request.getfixturevalue("new_plans")()
    assert left_to_pytorch(plans) == []
    assert not any("gather" in kernel["name"] for plan in plans for kernel in plan["kernels"])


def test_a_depthwise_convolution_learns_beside_a_dense_one():
    def function(x, dense, depthwise):
        return F.conv2d(F.conv2d(x, dense).relu(), depthwise, groups=8)

    shapes = [(2, 8, 7, 7), (8, 8, 3, 3), (8, 1, 3, 3)]
    assert_learns_as_eager(function, *((torch.randn(shape) / 4).requires_grad_() for shape in shapes), **CUDA)
