"""`torch.compile(..., backend="ascfuse")` against eager mode. With a GPU, the tests that take `place` also run on it."""

import copy
import gc
import math
import os
import threading
import time
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

import ascfuse.torch
from ascfuse.torch import ahead, program
from ascfuse.torch.lowering import table

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(autouse=True)
def new_plans():
    """Gives the plans that this test has compiled."""
    torch.compiler.reset()
    torch.manual_seed(0)
    known = len(ascfuse.torch.plans())
    return lambda: ascfuse.torch.plans()[known:]


@pytest.fixture(params=["ascend950", "ascend910b", "cuda", pytest.param("gpu", marks=needs_gpu)])
def place(request):
    """Makes new tensors on the device, and gives the arguments of `torch.compile`."""
    if request.param != "gpu":
        yield {"options": {"target": request.param}}
        return
    with torch.device("cuda"):
        yield {}


def compiled(function, **settings):
    return torch.compile(function, backend="ascfuse", fullgraph=True, **settings)


def left_to_pytorch(plans):
    return [call["op"] for plan in plans for call in plan["library_calls"]]


def assert_same(got, want, **tolerance):
    torch.testing.assert_close(got, want, equal_nan=True, **tolerance)
    for ours, theirs in zip(tree_leaves(got), tree_leaves(want), strict=True):
        if isinstance(theirs, torch.Tensor):
            axes = [axis for axis, size in enumerate(theirs.shape) if size > 1]
            assert [ours.stride(axis) for axis in axes] == [theirs.stride(axis) for axis in axes]


def assert_matches_eager(function, *arguments, **settings):
    assert_same(compiled(function, **settings)(*arguments), function(*arguments))


def assert_learns_as_eager(function, *arguments, **settings):
    def results(function):
        outputs = tree_leaves(function(*arguments))
        torch.manual_seed(1)
        seeds = [torch.randn(it.shape) for it in outputs]
        return outputs, torch.autograd.grad(outputs, [it for it in arguments if it.requires_grad], seeds)

    torch.testing.assert_close(results(compiled(function, **settings)), results(function))


def test_a_norm_is_one_kernel_at_any_batch_and_length(place, new_plans):
    def norm(x, weight):
        return F.silu(x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight)

    function = compiled(norm, dynamic=True, **place)
    for shape in [(2, 5, 40), (7, 3, 129)]:
        arguments = torch.randn(shape), torch.randn(shape[-1])
        assert_same(function(*arguments), norm(*arguments))
    [plan] = new_plans()
    assert (len(plan["kernels"]), len(plan["dims"]), plan["library_calls"]) == (1, 3, [])


def test_sizes_and_numbers_stay_symbolic(new_plans):
    def function(x, shift):
        low, high = x[:, 1:].chunk(2, -1)
        doubled = torch.cat([high, low[:, -2:]], -1).repeat(1, 2).flatten()
        return doubled / x.shape[1] + torch.arange(doubled.numel()) + shift, x.t()[::2] + 1

    ours = compiled(function, dynamic=True)
    for shape, shift in [((3, 9), -4), ((5, 13), 7), ((4, 21), -2)]:
        x = torch.randn(shape)
        assert_same(ours(x, shift), function(x, shift))
    assert len(new_plans()) == 1
    assert left_to_pytorch(new_plans()) == []


def test_a_strided_window_and_a_group_norm_keep_their_sizes_symbolic(new_plans):
    def function(x, weight):
        return F.group_norm(F.max_pool2d(x, 3, 2, 1), 2, weight)

    ours = compiled(function, dynamic=True)
    for shape in [(3, 6, 9, 13), (5, 8, 15, 11)]:
        arguments = torch.randn(shape), torch.randn(shape[1])
        assert_same(ours(*arguments), function(*arguments))
    [plan] = new_plans()
    assert plan["library_calls"] == []


def test_floats_and_host_scalars_change_without_a_new_graph(place, new_plans):
    def function(x, factor, bias):
        return (x * factor).exp() * x.shape[0] ** -0.5 + bias

    ours = compiled(function, dynamic=True, **place)
    for size, factor in [(5, 0.3), (9, -1.7)]:
        arguments = torch.randn(size), factor, torch.randn((), device="cpu")
        assert_same(ours(*arguments), function(*arguments))
    [plan] = new_plans()
    assert not {"aten.mul.Tensor", "aten.add.Tensor"} & set(left_to_pytorch([plan]))


@pytest.mark.parametrize("dynamic", [False, True])
def test_inputs_are_read_as_they_lie_and_results_have_eager_strides(place, dynamic, new_plans):
    def function(image, gapped, repeated):
        return image.relu() + 1, (gapped * repeated).t(), image.sum(1), gapped[1:]

    image = torch.randn(2, 5, 4, 3).contiguous(memory_format=torch.channels_last)
    gapped = torch.randn(9, 30)[2:, 3::4]
    assert_matches_eager(function, image, gapped, torch.randn(7).expand(7, 7), dynamic=dynamic, **place)
    assert left_to_pytorch(new_plans()) == []


def test_any_view_of_an_argument_is_read_as_it_lies(place, new_plans):
    def function(bits, turns, x):
        seen = bits.view(torch.float32) * 2, torch.view_as_real(turns).square().sum(-1), x.view(torch.int32).t() >> 23
        x.neg_()
        return seen

    eager = [torch.randn(3, 4).view(torch.uint8), torch.randn(5, dtype=torch.complex64), torch.randn(6, 6)]
    ours = copy.deepcopy(eager)
    assert_same(compiled(function, **place)(*ours), function(*eager))
    assert_same(ours, eager)
    assert left_to_pytorch(new_plans()) == []


def test_new_strides_over_a_result_are_generated(new_plans):
    def function(x):
        y = x.t().exp()
        return y.as_strided((2, 12), (1, 2)) + 1, y.as_strided((4, 6), (5, 1)) + 1

    assert_matches_eager(function, torch.randn(4, 6))
    assert left_to_pytorch(new_plans()) == []


def test_the_gradient_of_a_channels_last_mean_is_generated(new_plans):
    x = torch.randn(2, 3, 5, 4).permute(0, 3, 1, 2).requires_grad_()
    assert_learns_as_eager(lambda x: F.adaptive_avg_pool2d(x, 1), x, options={"target": "cuda"})
    assert left_to_pytorch(new_plans()) == []


def test_a_nested_tensor_passes_through_nested_regions(new_plans):
    @torch.compiler.nested_compile_region
    def block(x):
        return x.sin() * 2

    def function(x):
        return block(block((x + 1).values()))

    x = torch.nested.nested_tensor([torch.randn(3, 8), torch.randn(5, 8)], layout=torch.jagged)
    assert_matches_eager(function, x, options={"target": "cuda"})
    [plan] = new_plans()
    assert (len(plan["kernels"]), plan["library_calls"]) == (1, [])


def test_types_are_promoted_and_rounded_as_in_eager_mode(new_plans):
    def function(half, whole, flag, scale):
        arithmetic = half * 0.1 + whole, whole / 3, whole // -3, whole % 4, flag + flag, half * scale, whole * 2.5
        return *arithmetic, half > 0.1, whole == 2.5, flag.sum(), (whole * 40.0).to(torch.uint8), whole.amax()

    arguments = torch.randn(33).bfloat16(), torch.arange(-16, 17), torch.randn(33) > 0, torch.tensor(1.001)
    assert_same(compiled(function)(*arguments), function(*arguments), rtol=0, atol=0)
    assert left_to_pytorch(new_plans()) == []


def test_evenly_spaced_integers_are_exact():
    assert_matches_eager(lambda: torch.linspace(4, -3, 50, dtype=torch.int64) + 1)


def test_special_values_follow_eager_mode():
    def function(x, y):
        return x.sign(), torch.atan2(x, y), torch.fmax(x, y), x // y, x.clamp(-1, 1), x**0.5, x.signbit(), x.max(1)

    values = torch.tensor([0.0, -0.0, 1.0, 0.1, -2.5, math.inf, -math.inf, math.nan])
    assert_matches_eager(function, *(grid.contiguous() for grid in torch.meshgrid(values, values, indexing="xy")))


def test_indexing_padding_and_pooling_are_generated(new_plans):
    def function(x, i, j):
        indexed = x[:, i, j], x[i, :, j], x.flip(1).diagonal(1, 1, 2) + 1, x.unfold(2, 3, 2) + 1
        pooled = F.max_pool2d(x, 3, 2, 1, return_indices=True), F.avg_pool2d(x, 3, 2, 1, True, False)
        return *indexed, *pooled, F.pad(x, (2, 1), "reflect"), x.slice_scatter(x[:, :2], 1, 1, 5, 3)

    assert_matches_eager(function, torch.randn(4, 6, 8), torch.tensor([[0], [-1]]), torch.tensor([5, -8, 2]))
    assert left_to_pytorch(new_plans()) == []


def test_scatters_are_generated(place, new_plans):
    def function(x, i, j, values):
        index = i.abs().expand(4, 2, 3)
        return (
            x.index_put((j, i), values[0, 0, 0], accumulate=True),
            torch.ops.aten.index_put(x, [j, None, i], values[:3, 0, :1]),
            x.index_add(1, i.abs(), values[:, :3, :5], alpha=2),
            x.scatter_reduce(2, index, values, "mean", include_self=False),
            x.index_put((x[:, :, 0] > 0,), values[0, 0]),
        )

    arguments = torch.randn(4, 6, 5), torch.tensor([1, -1, 1]), torch.tensor([2, 0, 3]), torch.randn(4, 3, 5)
    torch.testing.assert_close(compiled(function, **place)(*arguments), function(*arguments))
    assert left_to_pytorch(new_plans()) == []


def test_scans_and_sorting_are_generated(new_plans):
    def function(x):
        return x.cumsum(1), (x > 0).cumsum(0), x.topk(2), x.round().sort(dim=0, descending=True, stable=True)

    assert_matches_eager(function, torch.randn(4, 9))
    assert left_to_pytorch(new_plans()) == []


def test_windows_and_their_gradients_are_generated(new_plans):
    def function(x, weights, bias):
        convolved = F.conv1d(x.flatten(2), weights, bias, stride=2, padding=1, groups=2)
        return convolved, F.avg_pool2d(x, 2, 2, 1, True, False), F.max_pool2d(x, 2), F.adaptive_max_pool2d(x, (5, 2))

    arguments = (torch.randn(shape, requires_grad=True) for shape in [(2, 2, 5, 4), (2, 1, 3), (2,)])
    assert_learns_as_eager(function, *arguments, options={"target": "cuda"})
    assert left_to_pytorch(new_plans()) == []


def test_only_a_dense_convolution_is_left_to_pytorch(new_plans):
    def function(x, depthwise, dense):
        return F.conv2d(F.conv2d(x, depthwise, padding=3, groups=2), dense)

    arguments = torch.randn(1, 2, 5, 6), torch.randn(2, 1, 7, 7) / 7, torch.randn(3, 2, 3, 3) / 4
    assert_matches_eager(function, *arguments, options={"target": "cuda"})
    [plan] = new_plans()
    assert [call["attributes"]["name"] for call in plan["library_calls"]] == ["convolution_1"]


def test_attention_is_one_kernel(place, new_plans):
    def function(queries, keys, values, mask):
        return F.scaled_dot_product_attention(queries, keys, values, mask)

    mask = torch.randn(40, 48)
    mask[3] = -math.inf
    assert_matches_eager(function, torch.randn(1, 2, 40, 32), *torch.randn(2, 1, 2, 48, 32), mask, **place)
    [plan] = new_plans()
    assert (["attention" in kernel["name"] for kernel in plan["kernels"]], plan["library_calls"]) == ([True], [])


def test_attention_with_shared_heads_has_eager_gradients(new_plans):
    def function(queries, keys, values):
        return F.scaled_dot_product_attention(queries, keys, values, is_causal=True, enable_gqa=True)

    assert_learns_as_eager(function, *(torch.randn(2, heads, 9, 8, requires_grad=True) for heads in (4, 2, 2)))
    assert left_to_pytorch(new_plans()) == []


def test_decoding_keeps_every_size_symbolic(new_plans):
    def step(cache, queries, new, positions):
        cache[torch.arange(cache.shape[0]), :, positions] = new
        return F.scaled_dot_product_attention(queries, cache, cache, enable_gqa=True)

    ours = compiled(step, dynamic=True)
    for batch, length in [(3, 9), (5, 12)]:
        cache = torch.randn(batch, 2, length, 8)
        others = torch.randn(batch, 4, 1, 8), torch.randn(batch, 2, 8), torch.randint(length, (batch,))
        torch.testing.assert_close(ours(cache.clone(), *others), step(cache, *others))
    [plan] = new_plans()
    assert plan["library_calls"] == []


def test_a_cache_is_updated_in_place(place, new_plans):
    def step(keys, values, new, slots):
        keys.index_copy_(1, slots, new)
        values[:, 5:7] = new * 2

    eager = [torch.randn(2, 500, 8), torch.randn(2, 500, 8), torch.randn(2, 2, 8), torch.tensor([77, 3])]
    ours = copy.deepcopy(eager)
    compiled(step, **place)(*ours)
    step(*eager)
    assert_same(ours, eager)
    [plan] = new_plans()
    assert len(plan["aliases"]) == 2
    assert sum(kernel["least_bytes"] for kernel in plan["kernels"]) < eager[0].nbytes / 10


def test_an_update_waits_for_all_that_reads_the_old_value(place):
    def step(square, read_by_pytorch, first, second, gapped):
        square.copy_(square.t() + square)
        seen = read_by_pytorch.i0()
        read_by_pytorch.fill_(2)
        old = first.clone()
        first.copy_(second)
        second.copy_(old)
        gapped[:, ::2].mul_(3)
        return seen

    eager = [torch.rand(6, 6) for _ in range(5)]
    ours = copy.deepcopy(eager)
    assert_same(compiled(step, **place)(*ours), step(*eager))
    assert_same(ours, eager)


def test_mutated_arguments_and_buffers_are_updated(place):
    def step(norm, cache, x, slot):
        cache[slot] = x.mul_(2)
        return norm(x)

    eager = [
        torch.nn.BatchNorm1d(4).requires_grad_(False),
        torch.zeros(5, 4),
        torch.randn(3, 4),
        torch.tensor([4, 0, 2]),
    ]
    ours = copy.deepcopy(eager)
    assert_same(compiled(step, **place)(*ours), step(*eager))
    assert_same([ours[0].state_dict(), *ours[1:]], [eager[0].state_dict(), *eager[1:]])


def test_training_gives_eager_losses(place, new_plans):
    layers = [torch.nn.Embedding(11, 16), torch.nn.LayerNorm(16), torch.nn.GELU(), torch.nn.Linear(16, 11)]
    eager = torch.nn.Sequential(*layers)
    ours = copy.deepcopy(eager)
    ids = torch.randint(11, (13,))

    def losses(model, wrap):
        loss_of = wrap(lambda: F.cross_entropy(model(ids), ids.flip(0)))
        optimizer = torch.optim.SGD(model.parameters(), 0.5)
        for _ in range(5):
            optimizer.zero_grad()
            loss = loss_of()
            loss.backward()
            optimizer.step()
            yield loss.detach()

    assert_same(list(losses(ours, lambda it: compiled(it, **place))), list(losses(eager, lambda it: it)))
    assert len(new_plans()) == 2


def test_an_optimiser_is_generated_and_updates_in_place(new_plans):
    def step(weights, gradients, means):
        torch._foreach_lerp_(means, gradients, 0.1)
        torch._foreach_addcdiv_(weights, means, torch._foreach_add(torch._foreach_abs(gradients), 1.0), [-0.5, -0.25])

    eager = [[torch.randn(7), torch.randn(3, 5)] for _ in range(3)]
    ours = copy.deepcopy(eager)
    compiled(step)(*ours)
    step(*eager)
    assert_same(ours, eager)
    [plan] = new_plans()
    assert (len(plan["aliases"]), plan["library_calls"]) == (4, [])


@torch.no_grad()
def test_the_fast_path_of_an_encoder_layer_is_generated(new_plans):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 12, batch_first=True).eval()
    is_padding = torch.arange(5) >= torch.tensor([[5], [3]])
    assert_matches_eager(layer, torch.randn(2, 5, 8), None, is_padding, options={"target": "cuda"})
    assert left_to_pytorch(new_plans()) == []


def test_the_backward_pass_recomputes_instead_of_storing(new_plans):
    x = torch.randn(50, requires_grad=True)
    compiled(lambda x: x.sin().exp().cos())(x).sum().backward()
    forward, _ = new_plans()
    assert len(forward["outputs"]) == 1
    assert_same(x.grad, torch.autograd.grad(x.sin().exp().cos().sum(), x)[0])


def test_a_backward_pass_is_compiled_once_while_the_forward_one_builds_and_may_run_twice(monkeypatch, new_plans):
    made = []
    compile_module = program.compile_module
    monkeypatch.setattr(program, "compile_module", lambda *given: made.append(1) or compile_module(*given))
    x = torch.randn(8, 16, requires_grad=True)
    y = compiled(lambda x: x.softmax(-1).square().sum(), options={"target": "cuda"})(x)
    assert (len(made), len(new_plans())) == (2, 1)
    [want] = torch.autograd.grad(x.softmax(-1).square().sum(), x)
    for _ in range(2):
        assert_same(torch.autograd.grad(y, x, retain_graph=True), (want,))
    assert (len(made), len(new_plans())) == (2, 2)
    assert gc.isenabled()


def test_a_fault_in_a_backward_pass_waits_until_that_runs(monkeypatch):
    monkeypatch.setitem(table.LOWERINGS, torch.ops.aten.cos.default, lambda *_: 1 / 0)
    x = torch.randn(8, requires_grad=True)
    y = compiled(torch.sin, options={"target": "cuda"})(x)
    assert_same(y, x.sin())
    with pytest.raises(ascfuse.InternalError, match="aten.cos"):
        y.sum().backward()


def test_a_build_that_fails_ahead_of_time_is_reported_by_the_call(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ASCFUSE_CACHE_DIR", str(tmp_path / "file"))
    ahead.ready_cuda_tools.__wrapped__("sim")
    with pytest.raises(ascfuse.InputError, match="cannot use the build cache"):
        compiled(torch.sin, options={"target": "cuda"})(torch.randn(8))


def test_a_fork_waits_for_the_builds_that_are_under_way():
    is_built = threading.Event()

    def build(place):
        time.sleep(0.2)
        is_built.set()

    ahead.start_building(SimpleNamespace(_native=SimpleNamespace(build_in_process=build)), "sim")
    child = os.fork()
    if not child:
        os._exit(0 if is_built.is_set() else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_a_library_call_sees_each_calls_own_values_and_sizes(place):
    def function(x):
        return torch.special.i0e(x.exp().t()) + torch.special.i0e(x.sum(0).exp().expand(3, -1)).sum()

    ours = compiled(function, dynamic=True, **place)
    for shape, mode in [((4, 6), torch.inference_mode), ((4, 6), torch.no_grad), ((6, 4), torch.no_grad)] * 2:
        x = torch.rand(shape)
        with mode():
            torch.testing.assert_close(ours(x), function(x))


def test_autocast_gives_eager_dtypes():
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU(), torch.nn.Softmax(-1))
    with torch.autocast("cpu", torch.bfloat16):
        assert_matches_eager(model, torch.randn(3, 8))


def test_random_operators_draw_eager_numbers_on_request(place):
    def function(x):
        first = torch.rand_like(x)
        return F.dropout(x.exp(), 0.5) + torch.randn(x.shape, device=x.device), first * 2

    x = torch.randn(40)
    torch.manual_seed(1)
    want = function(x)
    torch.manual_seed(1)
    assert_same(compiled(function, options={**place.get("options", {}), "eager_random": True})(x), want)


def test_random_numbers_are_generated_and_follow_the_seed(place, new_plans):
    def function(x):
        return (
            torch.rand_like(x),
            torch.rand_like(x),
            torch.randn_like(x),
            torch.randint(3, 7, x.shape, device=x.device),
        )

    ours = compiled(function, **place)
    x = torch.empty(4000)
    torch.manual_seed(1)
    uniform, another, normal, whole = first = ours(x)
    second = ours(x)
    torch.manual_seed(1)
    assert_same(ours(x), first)
    assert left_to_pytorch(new_plans()) == []

    assert (uniform.min() >= 0, uniform.max() < 1, whole.unique().tolist()) == (True, True, [3, 4, 5, 6])
    # Each bound is about five standard errors.
    assert abs(uniform.mean() - 0.5) < 0.025 and abs(normal.mean()) < 0.08 and abs(normal.std() - 1) < 0.06
    assert torch.stack([uniform, another, normal, second[0]]).corrcoef().triu(1).abs().max() < 0.08


def test_a_dropout_has_one_mask_in_both_passes(new_plans):
    x = torch.ones(4000, requires_grad=True)
    y = compiled(lambda x: F.dropout(x, 0.2))(x)
    y.sum().backward()
    assert_same(x.grad, y.detach())
    assert y.unique().tolist() == [0, 1.25] and abs(y.mean() - 1) < 0.04
    assert left_to_pytorch(new_plans()) == []


@torch.library.custom_op("ascfuse_tests::running_sums", mutates_args=())
def running_sums(x: torch.Tensor, limit: float) -> tuple[torch.Tensor, torch.Tensor]:
    if x.max() > limit:
        raise OverflowError("over the limit")
    assert x.stride() == (1, x.shape[0]), "the operand lost its strides"
    return x.cumsum(0), x.cumsum(1)


running_sums.register_fake(lambda x, limit: (x.new_empty(x.shape), x.new_empty(x.shape)))


def test_a_custom_operator_runs_in_its_place_between_kernels(place, new_plans):
    def function(x):
        down, across = running_sums((x * 2).tanh().t(), 0.9)
        return across.exp() + 1, down

    ours = compiled(function, **place)
    x = torch.rand(5, 7) / 2
    assert_same(ours(x), function(x))
    [plan] = new_plans()
    assert [next(iter(step)) for step in plan["steps"]] == ["kernel", "library_call", "kernel"]
    assert left_to_pytorch([plan]) == ["ascfuse_tests.running_sums.default"]
    with pytest.raises(OverflowError, match="over the limit"):
        ours(x + 5)
    assert_same(ours(x), function(x))


def test_values_that_we_cannot_hold_stay_in_pytorch(place, new_plans):
    def function(x):
        y = x.exp()
        spectrum = torch.fft.rfft(y).abs() + 1
        return spectrum, y.double().sqrt(), y[y > 1].sum() * x, y.as_strided((3, 3), (1, 2), 1) + 1

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_matches_eager(function, torch.randn(16), **place)
    assert {"aten._fft_r2c.default", "aten.as_strided.default"} <= set(left_to_pytorch(new_plans()))


def test_a_large_product_gets_its_weights_as_they_lie(place, new_plans):
    assert_matches_eager(
        lambda x, w: F.linear(x.tanh(), w).relu(), torch.randn(65, 96), torch.randn(130, 96) / 9, **place
    )
    [plan] = new_plans()
    if plan["target"] == "cuda":
        assert left_to_pytorch([plan]) == ["aten.mm.default"]
        assert (len(plan["kernels"]), len(plan["inputs"])) == (2, 1)
    else:
        # The tanh, and the product with its ReLU: no kernel transposes the weights.
        assert left_to_pytorch([plan]) == []
        assert (len(plan["kernels"]), len(plan["inputs"])) == (2, 2)


def test_a_product_that_a_kernel_and_the_caller_need_is_not_copied(new_plans):
    def function(x, w):
        product = x @ w
        return product, product.relu()

    assert_matches_eager(function, torch.randn(65, 96), torch.randn(96, 130) / 9, options={"target": "cuda"})
    [plan] = new_plans()
    assert [kernel["reads"] for kernel in plan["kernels"]] == [["mm"]]


def test_a_product_with_few_rows_is_generated_with_what_follows(place, new_plans):
    assert_matches_eager(lambda x, w: F.linear(x, w).relu(), torch.randn(3, 96), torch.randn(130, 96) / 9, **place)
    [plan] = new_plans()
    assert (len(plan["kernels"]), left_to_pytorch([plan])) == (1, [])


def test_empty_tensors_pass_through_kernels_and_library_calls(place):
    assert_matches_eager(lambda x: (x.exp().i0() + 1, x.sum(0)), torch.empty(0, 3), **place)
    assert_matches_eager(lambda x: x.exp(), torch.empty(0, 3), **place)


class Lookup(torch.nn.Module):
    def forward(self, table, ids):
        return table[ids] * 2


def test_plans_and_messages_name_the_module_and_the_line(new_plans):
    model = torch.nn.ModuleDict({"rows": Lookup()})
    function = compiled(lambda table, ids: model.rows(table, ids))
    line = Lookup.forward.__code__.co_firstlineno + 1
    place = rf"rows\.index \(test_torch\.py:{line}\)"
    with pytest.raises(ascfuse.RunError, match=place):
        function(torch.randn(4, 3), torch.tensor([1, 4]))
    assert "test_torch.py" in ascfuse.torch.compiled()[-1].explain()
    assert f"_at_model_rows_test_torch_py_{line}" in new_plans()[0]["kernels"][0]["name"]


def test_estimates_come_for_each_kernel():
    function = compiled(lambda x: x.softmax(-1).i0().exp(), options={"target": "ascend910b"})
    with ascfuse.torch.estimates() as estimates:
        function(torch.randn(8, 64))
    function(torch.randn(8, 64))
    assert [(it.bytes, it.microseconds > 0) for it in estimates] == [(2 * 8 * 64 * 4, True)] * 2
    assert "softmax" in estimates[0].nodes[0]


def test_a_fault_of_ours_is_an_error(monkeypatch):
    monkeypatch.setitem(table.LOWERINGS, torch.ops.aten.exp, lambda call, x: x.absent)
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=r"InternalError.*aten\.exp"):
        compiled(lambda x: x.exp())(torch.randn(3))


def test_a_bad_option_is_an_error():
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="`target`"):
        compiled(lambda x: x + 1, options={"target": "tpu"})(torch.randn(3))


@needs_gpu
def test_a_cuda_graph_replays_kernels_and_library_calls():
    def function(x, w):
        return (x.tanh() @ w).softmax(-1)

    ours = compiled(function)
    x = torch.randn(64, 96, device="cuda")
    w = torch.randn(96, 128, device="cuda") / 9
    ours(x, w)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = ours(x, w)
    x.normal_()
    graph.replay()
    assert_same(y, function(x, w))


@needs_gpu
def test_a_cuda_graph_draws_new_numbers_and_updates_in_place():
    ours = compiled(lambda x: x.add_(torch.rand_like(x)))
    x = torch.zeros(1000, device="cuda")
    ours(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ours(x)
    steps = []
    for _ in range(2):
        x.zero_()
        graph.replay()
        steps.append(x.clone())
    assert steps[0].any() and not torch.equal(*steps)


@needs_gpu
def test_the_library_runs_on_a_gpus_tensors_with_its_library_calls():
    b = ascfuse.Builder()
    x = b.input("x", "f32", [64, 64])
    b.output("y", b.op("matmul", b.op("tanh", x), x))
    model = ascfuse.compile(b.finish(), target="cuda").load_in_process()
    x = torch.randn(64, 64, device="cuda") / 8
    y = torch.empty_like(x)
    model.run({"x": x}, {"y": y}, torch.empty(model.workspace_bytes(), dtype=torch.uint8, device="cuda"))
    assert_same(y, x.tanh() @ x)


@needs_gpu
def test_waiting_reports_a_bad_index_on_a_gpu():
    function = compiled(Lookup(), options={"wait": True})
    with pytest.raises(ascfuse.RunError, match="index"):
        function(torch.randn(4, 3, device="cuda"), torch.tensor([1, 4], device="cuda"))
