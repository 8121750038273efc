"""Common operators as users write them, one or two of each family. `maker.py` describes a case."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

if TYPE_CHECKING:
    from maker import Maker, Program


def rms(x: Tensor, weight: Tensor) -> Tensor:
    f = x.float()
    return (f * torch.rsqrt(f.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * weight


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat([-high, low], -1) * sin


def qkv_norm_rope(m: Maker) -> Program:
    def f(qkv: Tensor, qw: Tensor, kw: Tensor, cos: Tensor, sin: Tensor, position: Tensor) -> tuple[Tensor, ...]:
        q, k, v = (t.unflatten(-1, (-1, 128)) for t in qkv.split([4096, 1024, 1024], -1))
        c, s = cos[position][:, None], sin[position][:, None]
        return rotate(rms(q, qw), c, s), rotate(rms(k, kw), c, s), v.contiguous()

    t = m.size(8192, 7)
    return f, [m.randn(t, 6144), m.randn(128), m.randn(128), m.randn(4096, 128), m.randn(4096, 128), m.index(4096, t)]


def kv_cache_update(m: Maker) -> Program:
    def f(cache: Tensor, k: Tensor, slot: Tensor) -> Tensor:
        cache[slot] = k * 0.5
        return k + 1

    rows, t = m.size(131072, 50), m.size(16384, 9)
    return f, [m.randn(rows, 8, 128), m.randn(t, 8, 128), m.distinct(rows, t)]


def moe_router(m: Maker) -> Program:
    def f(logits: Tensor) -> tuple[Tensor, Tensor]:
        weight, expert = logits.softmax(-1).topk(8, -1)
        return weight / weight.sum(-1, keepdim=True), expert

    return f, [m.randn(m.size(131072, 21), 128, dtype=torch.float32)]


def group_quant(m: Maker) -> Program:
    def f(x: Tensor) -> tuple[Tensor, Tensor]:
        g = (F.silu(x[:, : x.shape[1] // 2]) * x[:, x.shape[1] // 2 :]).float().unflatten(-1, (-1, 128))
        scale = g.abs().amax(-1, keepdim=True).clamp(min=1e-6) / 127
        return (g / scale).round().to(torch.int8).flatten(1), scale

    return f, [m.randn(m.size(8192, 5), m.size(14336, 768), dtype=torch.float32)]


def odd_layernorm(m: Maker) -> Program:
    h = m.size(1501, 151)
    return lambda x, w, b: F.layer_norm(x, (h,), w, b), [m.randn(m.size(32768, 9), h), m.randn(h), m.randn(h)]


def short_softmax(m: Maker) -> Program:
    return lambda x: (x * 0.5).softmax(-1), [m.randn(m.size(4000000, 301), 10)]


def greedy_sample(m: Maker) -> Program:
    def f(logits: Tensor, penalty: Tensor) -> tuple[Tensor, Tensor]:
        best, place = (torch.tanh(logits / 30) * 30 - penalty).log_softmax(-1).max(-1)
        return best, place

    b, v = m.size(128, 3), m.size(151936, 9001)
    return f, [m.randn(b, v, dtype=torch.float32), m.randn(b, v, dtype=torch.float32)]


def row_cumsum(m: Maker) -> Program:
    def f(x: Tensor) -> Tensor:
        p = x.softmax(-1)
        return torch.where(p.cumsum(-1) - p > 2.0, 0.0, p.cumsum(-1))

    return f, [m.randn(m.size(1024, 3), m.size(32000, 1500), dtype=torch.float32)]


def norm_relu_maxpool(m: Maker) -> Program:
    def f(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return F.max_pool2d(F.relu(x * scale + shift), 3, 2, 1)

    c, s = m.size(64, 5), m.size(112, 14)
    return f, [m.randn(m.size(64, 2), c, s, s), m.randn(c, 1, 1), m.randn(c, 1, 1)]


def upsample_add(m: Maker) -> Program:
    def f(x: Tensor, skip: Tensor) -> Tensor:
        return F.interpolate(x, scale_factor=2, mode="bilinear") + skip

    n, c, s = m.size(16, 1), m.size(256, 3), m.size(48, 7)
    return f, [m.randn(n, c, s, s), m.randn(n, c, 2 * s, 2 * s)]


def depthwise_conv(m: Maker) -> Program:
    c, s = m.size(144, 6), m.size(56, 9)
    return lambda x, w: F.hardswish(F.conv2d(x, w, padding=1, groups=c)), [
        m.randn(m.size(64, 2), c, s, s),
        m.randn(c, 1, 3, 3),
    ]


def decode_norm(m: Maker) -> Program:
    return lambda x, r, w: (rms(x + r, w), x + r), [m.randn(4, 4096), m.randn(4, 4096), m.randn(4096)]


def rmsnorm_train(m: Maker) -> Program:
    h = m.size(4096, 200)
    return rms, [m.randn(m.size(8192, 37), h, grad=True), m.randn(h, grad=True)]


def cross_entropy_train(m: Maker) -> Program:
    t, v = m.size(4096, 5), m.size(32000, 3001)
    return lambda x, label: F.cross_entropy(x.float(), label), [m.randn(t, v, grad=True), m.index(v, t)]


def embedding_train(m: Maker) -> Program:
    v = m.size(50257, 40)
    return lambda table, ids: F.embedding(ids, table) * 8, [
        m.randn(v, m.size(768, 24), dtype=torch.float32, grad=True),
        m.index(v, m.size(32768, 90)),
    ]


def batchnorm_train(m: Maker) -> Program:
    def f(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        return F.silu(F.batch_norm(x, None, None, w, b, training=True))

    c, s = m.size(256, 6), m.size(28, 7)
    return f, [m.randn(m.size(128, 3), c, s, s, grad=True), m.randn(c, grad=True), m.randn(c, grad=True)]


def linear_gelu(m: Maker) -> Program:
    k, n = m.size(768, 72), m.size(3072, 136)
    return lambda x, w, b: F.gelu(F.linear(x, w, b)), [
        m.randn(m.size(16384, 37), k),
        m.randn(n, k) / k**0.5,
        m.randn(n),
    ]


def decode_gated_mlp(m: Maker) -> Program:
    def f(x: Tensor, norm: Tensor, gate: Tensor, up: Tensor) -> Tensor:
        h = rms(x, norm)
        return F.silu(F.linear(h, gate)) * F.linear(h, up)

    k, n = m.size(4096, 136), m.size(14336, 200)
    return f, [m.randn(1, k), m.randn(k), m.randn(n, k) / k**0.5, m.randn(n, k) / k**0.5]


def softcap_attention(m: Maker) -> Program:
    def f(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scores = torch.tanh(q @ k.transpose(-1, -2) / 400) * 50
        causal = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).tril()
        return scores.masked_fill(~causal, float("-inf")).float().softmax(-1).to(q.dtype) @ v

    shape = m.size(4, 1), m.size(16, 2), m.size(2048, 75), 64
    return f, [m.randn(*shape) for _ in range(3)]


def plain_attention(m: Maker) -> Program:
    shape = m.size(8, 1), m.size(16, 2), m.size(1024, 75), 128
    return lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True), [m.randn(*shape) for _ in range(3)]


OPERATORS = [
    qkv_norm_rope,
    kv_cache_update,
    moe_router,
    group_quant,
    odd_layernorm,
    short_softmax,
    greedy_sample,
    row_cumsum,
    norm_relu_maxpool,
    upsample_add,
    depthwise_conv,
    decode_norm,
    rmsnorm_train,
    cross_entropy_train,
    embedding_train,
    batchnorm_train,
    linear_gelu,
    decode_gated_mlp,
    softcap_attention,
    plain_attention,
]
