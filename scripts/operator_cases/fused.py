"""What onnxruntime's optimiser writes: norms, products with their neighbours, and attention."""

import numpy as np
from numpy.typing import NDArray

from .case import Case, Dims

BATCHES: list[Dims] = [{"B": 2, "S": 3, "P": 2, "T": 5}, {"B": 1, "S": 1, "P": 3, "T": 4}]


def norms() -> Case:
    """The layer norms, with and without each optional input."""
    c = Case("norms", BATCHES)
    x, skip = c.floats("B", "S", 8), c.floats("B", "S", 8)
    gamma, beta, bias = c.weights(8), c.weights(8), c.weights(8)
    c.show("ms.SkipLayerNormalization", x, skip, gamma, beta, bias, results=4)
    c.show("ms.SkipLayerNormalization", x, c.floats(1, "S", 8), gamma, epsilon=0.1)
    c.show("ms.SkipSimplifiedLayerNormalization", x, skip, gamma, bias, results=4, epsilon=1e-5)
    c.show("SimplifiedLayerNormalization", x, gamma, results=2, epsilon=0.01)
    tokens, segments, mask = c.integers(0, 7, "B", "S"), c.integers(0, 2, "B", "S"), c.integers(0, 2, "B", "S")
    words, places = c.weights(7, 8), c.weights(5, 8)
    c.show("ms.EmbedLayerNormalization", tokens, segments, words, places, c.weights(2, 8), gamma, beta, mask, results=3)
    positions = c.integers(0, 5, 1, "S")
    c.show("ms.EmbedLayerNormalization", tokens, "", words, places, "", gamma, beta, "", positions, results=2)
    return c


def products() -> Case:
    """Products with transposes and activations."""
    c = Case("products")
    c.show("ms.FusedMatMul", c.floats(2, 4, 3), c.floats(5, 4), transA=1, transB=1, alpha=0.5)
    c.show("ms.FusedMatMul", c.floats(3, 2, 4), c.floats(5, 2, 4), transBatchA=1, transBatchB=1, transB=1)
    x, w, bias = c.floats(3, 4), c.weights(5, 4), c.weights(5)
    c.show("ms.FusedGemm", x, w, bias, transB=1, beta=2.0, activation="LeakyRelu", activation_alpha=0.25)
    c.show("ms.FusedGemm", x, w, transB=1, activation="HardSigmoid", activation_alpha=0.5, activation_beta=0.25)
    image, filters = c.floats(1, 2, 4, 4), c.weights(3, 2, 3, 3)
    c.show("ms.FusedConv", image, filters, c.weights(3), c.floats(1, 3, 2, 2), activation="Relu")
    c.show("ms.FusedConv", image, filters, pads=[1, 0, 1, 0], activation="Clip", activation_params=[-0.5, 1.0])
    return c


def attention() -> Case:
    """Attention and MultiHeadAttention, with each kind of mask."""
    c = Case("attention", BATCHES)
    x, w, bias = c.floats("B", "S", 6), c.weights(6, 24), c.weights(24)
    lengths = c.given(["B"], lambda _, dims: np.maximum(dims["S"] - np.arange(dims["B"]), 1), np.int32)
    flags = c.given(["B", "T"], lambda sizes, _: np.arange(np.prod(sizes)).reshape(sizes) % 4 != 1, np.int32)
    c.show("ms.Attention", x, w, bias, lengths, num_heads=2)
    bounds = c.op("Concat", lengths, c.op("Div", lengths, c.constant(2, np.int32)), axis=0)
    c.show("ms.Attention", x, w, bias, bounds, num_heads=2, qkv_hidden_sizes=[6, 6, 12], scale=0.3)
    extra = c.floats(1, 2, "S", "S")
    c.show("ms.Attention", x, w, bias, c.integers(0, 2, "B", "S", "S"), "", extra, num_heads=2, mask_filter_value=-3.0)
    c.show("ms.Attention", x, w, bias, flags, c.floats(2, "B", 2, "P", 4), results=2, num_heads=2, unidirectional=1)
    q, k, v = c.floats("B", "S", 8), c.floats("B", "S", 8), c.floats("B", "S", 8)
    past = c.floats("B", 2, "P", 4), c.floats("B", 2, "P", 4)
    c.show("ms.MultiHeadAttention", q, k, v, bias, lengths, extra, num_heads=2)
    c.show("ms.MultiHeadAttention", q, k, v, bias, flags, "", *past, results=3, num_heads=2, unidirectional=1)
    c.show("ms.MultiHeadAttention", q, *past, bias, num_heads=2, scale=0.7)
    cos, sin = c.weights(8, 2), c.weights(8, 2)
    positions = c.integers(0, 8, "B", "S", dtype=np.int64)
    c.show("ms.RotaryEmbedding", q, positions, cos, sin, interleaved=1)
    c.show("ms.RotaryEmbedding", q, c.integers(1, 4, 1, dtype=np.int64), cos, sin, num_heads=1, rotary_embedding_dim=4)
    c.show("ms.RotaryEmbedding", c.floats("B", 3, "S", 4), positions, cos, sin)
    return c


def group_query() -> Case:
    """A first prompt, a later one, a step with rows of two lengths, and a step in a cache of a fixed size."""
    runs = [(2, 3, 0, 3), (1, 2, 2, 4), (2, 1, 3, 4), (2, 1, 5, 3)]
    c = Case("group_query", [dict(zip("BSPT", sizes, strict=True)) for sizes in runs])
    q, k, v = c.floats("B", "S", 32), c.floats("B", "S", 16), c.floats("B", "S", 16)
    past = c.floats("B", 1, "P", 16), c.floats("B", 1, "P", 16)
    last = c.given(["B"], lambda _, dims: dims["T"] - 1 - np.arange(dims["B"]) * (dims["S"] == 1), np.int32)
    bias = c.floats(1, 2, "S", "T")
    total = c.op("Cast", c.size(bias, 3), to=6)
    tables = c.weights(6, 8), c.weights(6, 8)

    def show(*inputs: str, **attributes: object) -> None:
        c.show("ms.GroupQueryAttention", *inputs, results=3, num_heads=2, kv_num_heads=1, **attributes)

    show(q, k, v, *past, last, total, *tables, do_rotary=1, local_window_size=2, softcap=2.0)
    show(c.op("Concat", q, k, v, axis=2), "", "", *past, last, total, *tables, do_rotary=1, rotary_interleaved=1)
    show(q, k, v, *past, last, total, "", "", "", bias, c.weights(2), scale=0.1)
    positions = c.integers(0, 4, "B", "S", dtype=np.int64)
    show(q, k, v, *past, last, total, *tables, positions, do_rotary=1, smooth_softmax=1)
    show(q, k, v, *past, last, total, causal=0)
    return c


def shared_cache() -> Case:
    """Steps in a cache with room to spare. It ends in zeros, so onnxruntime gives what it would in one buffer."""
    runs = [(2, 3, 6, 3), (1, 2, 7, 4), (2, 1, 5, 5)]
    c = Case("shared_cache", [dict(zip("BSPT", sizes, strict=True)) for sizes in runs])

    def lengths(dims: dict[str, int]) -> NDArray[np.int64]:
        return dims["T"] - np.arange(dims["B"]) * 2 * (dims["S"] == 1)

    def tokens(sizes: list[int], dims: dict[str, int]) -> NDArray[np.float64]:
        is_used = np.arange(dims["P"])[:, None] < lengths(dims)[:, None, None, None]
        return np.where(is_used, c.random.integers(-8, 8, sizes) / 8, 0)

    q, k, v = c.floats("B", "S", 32), c.floats("B", "S", 16), c.floats("B", "S", 16)
    past = [c.given(["B", 1, "P", 16], tokens, np.float32) for _ in range(2)]
    last = c.given(["B"], lambda _, dims: lengths(dims) - 1, np.int32)
    total = c.op("Cast", c.size(c.floats("T"), 0), to=6)
    inputs = q, k, v, *past, last, total, c.weights(8, 8), c.weights(8, 8)
    c.show("ms.GroupQueryAttention", *inputs, results=3, num_heads=2, kv_num_heads=1, do_rotary=1)
    return c


def gpu_forms() -> Case:
    """Each beside standard operators, or a plainer form of itself, that say the same."""
    c = Case("gpu_forms")
    x, skip, gamma, beta = c.floats(2, 3, 2, 6), c.floats(2, 6), c.weights(6), c.weights(6)

    def group_norm(planes: str) -> str:
        return c.op("GroupNormalization", planes, gamma, beta, num_groups=2, epsilon=0.01)

    planes = c.op("Transpose", x, perm=[0, 3, 1, 2])
    options = {"groups": 2, "epsilon": 0.01}
    c.show_like([group_norm(planes)], "ms.GroupNorm", planes, gamma, beta, activation=0, channels_last=0, **options)
    total = c.op("Sum", x, c.op("Unsqueeze", skip, c.constant([1, 2])), beta)
    y = c.op("Transpose", group_norm(c.op("Transpose", total, perm=[0, 3, 1, 2])), perm=[0, 2, 3, 1])
    silu = c.op("Mul", y, c.op("Sigmoid", y))
    c.show_like([silu, total], "ms.SkipGroupNorm", x, gamma, beta, skip, beta, activation=1, **options)
    rows, w = c.floats(2, 3, 6), c.weights(6, 6)
    c.show_like([c.op("Sum", rows, beta, rows)], "ms.BiasAdd", rows, beta, rows)
    value, gate = c.node("Split", [c.op("Add", rows, beta)], 2, {"axis": 2, "num_outputs": 2})
    c.show_like([c.op("Mul", value, c.op("Gelu", gate))], "ms.BiasSplitGelu", rows, beta)
    c.show_like([c.op("ms.FastGelu", c.op("MatMul", rows, w), beta)], "ms.GemmFastGelu", rows, w, beta)
    parts = [c.floats(2, 3, 8) for _ in range(3)]
    by_heads = [c.op("Reshape", part, c.constant([2, 3, 2, 1, 4])) for part in parts]
    mixed = c.op("ms.MultiHeadAttention", *parts, num_heads=2)
    c.show_like([mixed], "ms.MultiHeadAttention", c.op("Concat", *by_heads, axis=3), num_heads=2)
    c.show_like([mixed], "ms.MultiHeadAttention", parts[0], c.op("Concat", *by_heads[1:], axis=3), num_heads=2)
    scales = c.weights(8), c.weights(8)
    normed = [
        c.op("SimplifiedLayerNormalization", part, by, epsilon=0.5) for part, by in zip(parts, scales, strict=False)
    ]
    rest = parts[2], "", "", c.constant([2, 2], np.int32), c.constant(3, np.int32)
    heads = {"num_heads": 1, "kv_num_heads": 1}
    results = c.node("ms.GroupQueryAttention", [*normed, *rest], 3, dict(heads))
    c.show_like(results, "ms.GroupQueryAttention", *parts[:2], *rest, *[""] * 7, *scales, qk_norm_epsilon=0.5, **heads)
    return c


def cases() -> list[Case]:
    """This module's cases."""
    return [norms(), products(), attention(), group_query(), shared_cache(), gpu_forms()]
