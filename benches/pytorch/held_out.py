"""PyTorch programs that speed is never tuned on, so that their times say how a new program will fare.

Check their values freely. One that has been profiled for speed moves to `programs.py`, or to `training.py` if it has a
backward pass. `maker.py` describes a case.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

if TYPE_CHECKING:
    from maker import Maker, Program


def merge_attention_splits(m: Maker) -> Program:
    """Attention over parts of a context, joined by the log-sum-exp of each part."""

    def f(parts: Tensor, log_sums: Tensor) -> tuple[Tensor, Tensor]:
        total = log_sums.logsumexp(0)
        weight = (log_sums - total).exp().transpose(1, 2)
        return (parts * weight[..., None]).sum(0).type_as(parts), total

    tokens, heads = m.size(3500, 7), m.size(40, 3)
    return f, [m.randn(3, tokens, heads, m.size(128, 24)), m.randn(3, heads, tokens, dtype=torch.float32)]


def token_shift_mix(m: Maker) -> Program:
    """RWKV's norm, and three blends of each token with the one before it."""

    def f(x: Tensor, weight: Tensor, bias: Tensor, mixes: Tensor) -> list[Tensor]:
        x = F.layer_norm(x, weight.shape, weight, bias)
        change = F.pad(x, (0, 0, 1, -1)) - x
        return [x + change * mix for mix in mixes.unbind()]

    width = m.size(2560, 60)
    return f, [m.randn(m.size(10, 2), m.size(800, 9), width), m.randn(width), m.randn(width), m.randn(3, width)]


def nf4_dequantise(m: Maker) -> Program:
    """QLoRA's weights: two codes to a byte, looked up in a table, with a scale for each block of 64."""

    def f(packed: Tensor, table: Tensor, scale: Tensor) -> Tensor:
        codes = torch.stack([packed >> 4, packed & 15], dim=-1).view(-1, 64)
        return (table[codes.long()] * scale[:, None]).bfloat16().view(len(packed), -1)

    rows, columns, single = m.size(8192, 9), m.size(3072, 192), torch.float32
    packed = m.index(256, rows, columns // 2).to(torch.uint8)
    return f, [packed, m.randn(16, dtype=single), m.randn(rows * columns // 64, dtype=single).abs()]


def beam_search_step(m: Maker) -> Program:
    """The best continuations over all of a sentence's beams."""

    def f(logits: Tensor, so_far: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        words = logits.shape[-1]
        scores = logits.log_softmax(-1).view(*so_far.shape, words) + so_far[..., None]
        best, place = scores.flatten(1).topk(2 * so_far.shape[1])
        return best, place // words, place % words

    batch, single = m.size(32, 2), torch.float32
    return f, [3 * m.randn(5 * batch, m.size(58101, 307), dtype=single), m.randn(batch, 5, dtype=single)]


def video_norm_causal_pad(m: Maker) -> Program:
    """Before a convolution of a video autoencoder: a norm over channels, and the first frame repeated."""

    def f(x: Tensor, gamma: Tensor) -> Tensor:
        x = F.silu(F.normalize(x, dim=1) * math.sqrt(len(gamma)) * gamma)
        return torch.cat([x[:, :, :1].repeat(1, 1, 2, 1, 1), x], dim=2)

    channels = m.size(192, 10)
    return f, [m.randn(1, channels, m.size(9, 3), m.size(120, 5), m.size(208, 6)), m.randn(channels, 1, 1, 1)]


def nv12_to_rgb(m: Maker) -> Program:
    """A video decoder's frames, whose colour is at half the resolution, as planes for a network."""

    def f(luma: Tensor, chroma: Tensor) -> Tensor:
        y = 1.164 * (luma.float() - 16)
        u, v = (chroma.float() - 128).repeat_interleave(2, dim=1).repeat_interleave(2, dim=2).unbind(-1)
        rgb = torch.stack([y + 1.596 * v, y - 0.392 * u - 0.813 * v, y + 2.017 * u], dim=1)
        return (rgb / 255).clamp(0, 1).half()

    frames, rows, columns = m.size(12, 2), m.size(720, 6), m.size(1280, 14)
    luma, chroma = m.index(256, frames, rows, columns), m.index(256, frames, rows // 2, columns // 2, 2)
    return f, [luma.to(torch.uint8), chroma.to(torch.uint8)]


def weighted_feature_fusion(m: Maker) -> Program:
    """A node of EfficientDet's pyramid, which mixes its own level with the pooled level below."""

    def f(own: Tensor, top_down: Tensor, below: Tensor, weight: Tensor) -> Tensor:
        weight = F.relu(weight)
        weight = weight / (weight.sum() + 1e-4)
        return F.silu(weight[0] * own + weight[1] * top_down + weight[2] * F.max_pool2d(below, 3, 2, 1))

    batch, channels, side, half = m.size(20, 2), m.size(160, 6), m.size(56, 5), torch.float16
    maps = [m.randn(batch, n, n, channels, dtype=half).permute(0, 3, 1, 2) for n in (side, side, 2 * side)]
    return f, [*maps, m.randn(3, dtype=half).abs()]


def soft_argmax_keypoints(m: Maker) -> Program:
    """Each joint's expected place under its heat map, and the map's peak."""

    def f(heat: Tensor) -> tuple[Tensor, Tensor]:
        rows, columns = heat.shape[2:]
        p = heat.float().flatten(2).softmax(-1).view_as(heat)
        x = (p.sum(2) * torch.linspace(0, 1, columns, device=heat.device)).sum(-1)
        y = (p.sum(3) * torch.linspace(0, 1, rows, device=heat.device)).sum(-1)
        return torch.stack([x, y], dim=-1), heat.amax((2, 3))

    return f, [m.randn(m.size(320, 2), 17, m.size(96, 7), m.size(72, 5), dtype=torch.float16)]


def splat_colours(m: Maker) -> Program:
    """The colour of each Gaussian as the camera sees it, from spherical harmonics of degree 2."""

    def f(harmonics: Tensor, centres: Tensor, camera: Tensor) -> Tensor:
        x, y, z = F.normalize(centres - camera, dim=-1).split(1, dim=-1)
        h = harmonics.unbind(1)
        colour = 0.2821 * h[0] + 0.4886 * (z * h[2] - y * h[1] - x * h[3])
        colour = colour + 1.0925 * (x * y * h[4] - y * z * h[5] - x * z * h[7])
        colour = colour + 0.3154 * (2 * z * z - x * x - y * y) * h[6] + 0.5463 * (x * x - y * y) * h[8]
        return (colour + 0.5).clamp(min=0)

    count = m.size(1200000, 43)
    return f, [m.randn(*shape, dtype=torch.float32) for shape in ((count, 9, 3), (count, 3), (3,))]


def option_prices(m: Maker) -> Program:
    """Black and Scholes's calls and puts, in f64."""

    def f(spot: Tensor, strike: Tensor, years: Tensor, volatility: Tensor) -> tuple[Tensor, Tensor]:
        spread = volatility * years.sqrt()
        d = (torch.log(spot / strike) + (0.03 + volatility**2 / 2) * years) / spread
        discounted = strike * torch.exp(-0.03 * years)
        call = spot * torch.special.ndtr(d) - discounted * torch.special.ndtr(d - spread)
        return call, call - spot + discounted

    count = m.size(3000000, 211)
    return f, [m.randn(count, dtype=torch.float64).abs() + 0.2 for _ in range(4)]


def radial_edge_features(m: Maker) -> Program:
    """SchNet's length of each bond in a basis of Gaussians, faded out towards a cutoff."""

    def f(position: Tensor, edges: Tensor, centres: Tensor) -> Tensor:
        length = (position[edges[0]] - position[edges[1]]).norm(dim=-1, keepdim=True)
        fade = 0.5 * (torch.cos(length * math.pi / 5) + 1) * (length < 5)
        return torch.exp(-10 * (length - centres) ** 2) * fade

    atoms, single = m.size(36000, 19), torch.float32
    centres = 2 * m.randn(50, dtype=single).abs()
    return f, [m.randn(atoms, 3, dtype=single), m.index(atoms, 2, m.size(720000, 77)), centres]


def stereo_wiener_filter(m: Maker) -> Program:
    """Four instruments' shares of a song's spectrum, from their estimated magnitudes."""

    def f(magnitude: Tensor, mixture: Tensor) -> Tensor:
        power = F.relu(magnitude.float()).square()
        share = power / (power.sum(1, keepdim=True) + 1e-7)
        return share[..., None] * mixture[:, None]

    songs, shape = m.size(3, 2), (2, m.size(2049, 9), m.size(431, 13))
    return f, [m.randn(songs, 4, *shape, dtype=torch.float16), m.randn(songs, *shape, 2, dtype=torch.float32)]


def momentum_and_average_step(m: Maker) -> Program:
    """Nesterov's step in place on the tensors of a block, and the moving average of its weights."""
    width = m.size(1024, 12)
    shapes = [(width, width // 2, 3, 3), (width,), (2 * width, width, 1, 1), (2 * width,), (1000, 2 * width), (1000,)]

    def f(*tensors: Tensor) -> list[Tensor]:
        weights, grads, speeds, averages = (list(tensors[part::4]) for part in range(4))
        decayed = torch._foreach_add(grads, weights, alpha=1e-4)
        torch._foreach_mul_(speeds, 0.9)
        torch._foreach_add_(speeds, decayed)
        torch._foreach_add_(weights, torch._foreach_add(decayed, speeds, alpha=0.9), alpha=-0.1)
        torch._foreach_lerp_(averages, weights, 0.01)
        return averages

    return f, [m.randn(*shape, dtype=torch.float32) for shape in shapes for _ in range(4)]


def routed_experts_decode(m: Maker) -> Program:
    """One token through the first halves of the experts that its router chose, as gpt-fast writes it."""

    def f(x: Tensor, gate: Tensor, up: Tensor, chosen: Tensor) -> Tensor:
        return F.silu(torch.einsum("i,eoi->eo", x, gate[chosen])) * torch.einsum("i,eoi->eo", x, up[chosen])

    experts, inner, outer = m.size(60, 6), m.size(2048, 72), m.size(1408, 20)
    gate, up = (m.randn(experts, outer, inner) / math.sqrt(inner) for _ in range(2))
    return f, [m.randn(inner), gate, up, m.distinct(experts, 4)]


def gated_pair_attention(m: Maker) -> Program:
    """AlphaFold's attention along the rows of an alignment, with a bias for each pair of residues and a gate."""

    def f(q: Tensor, k: Tensor, v: Tensor, pair: Tensor, gate: Tensor) -> Tensor:
        scores = torch.einsum("sqhc,skhc->shqk", q, k) / math.sqrt(q.shape[-1]) + pair.permute(2, 0, 1)
        return torch.einsum("shqk,skhc->sqhc", scores.softmax(-1), v) * gate.sigmoid()

    residues, heads = m.size(320, 21), m.size(8, 2)
    q, k, v, gate = (m.randn(m.size(96, 2), residues, heads, 32) for _ in range(4))
    return f, [q, k, v, m.randn(residues, residues, heads), gate]


def history_interest(m: Maker) -> Program:
    """A recommender's summary of what a user has clicked, weighted by its likeness to a candidate."""

    def f(table: Tensor, history: Tensor, candidate: Tensor) -> Tensor:
        clicked, item = F.embedding(history, table), F.embedding(candidate, table)
        score = (clicked * item[:, None]).sum(-1) / math.sqrt(table.shape[1])
        weight = score.masked_fill(history == 0, -1e4).softmax(-1)
        return torch.cat([item, (weight[..., None] * clicked).sum(1)], dim=-1)

    items, users, clicks = m.size(800000, 61), m.size(10000, 5), m.size(100, 13)
    history = m.index(items, users, clicks) * (m.index(4, users, clicks) > 0)
    return f, [m.randn(items, m.size(48, 20), dtype=torch.float16), history, m.index(items, users)]


def preference_loss_train(m: Maker) -> Program:
    """DPO's loss, from the logits of chosen answers followed by those of rejected ones."""

    def f(logits: Tensor, ids: Tensor, is_answer: Tensor, reference: Tensor) -> Tensor:
        log_p = logits.float().log_softmax(-1).gather(-1, ids[..., None]).squeeze(-1)
        chosen, rejected = ((log_p * is_answer).sum(-1) - reference).chunk(2)
        return -F.logsigmoid(0.01 * (chosen - rejected)).mean()

    batch, tokens, words = 4, m.size(160, 5), m.size(65024, 709)
    logits, is_answer = m.randn(batch, tokens, words, grad=True), m.index(4, batch, tokens) > 0
    return f, [logits, m.index(words, batch, tokens), is_answer, m.randn(batch, dtype=torch.float32)]


def head_norm_gate_train(m: Maker) -> Program:
    """The end of RetNet's mixer: a norm of each head, the heads side by side, and a gate."""
    heads, width = m.size(10, 3), m.size(256, 20)
    norm = m.module(nn.RMSNorm(width, eps=1e-6), train=True)

    def f(x: Tensor, gate: Tensor) -> Tensor:
        return F.silu(gate) * norm(x).transpose(1, 2).flatten(2)

    batch, tokens = m.size(6, 2), m.size(1280, 7)
    return f, [m.randn(batch, heads, tokens, width, grad=True), m.randn(batch, tokens, heads * width, grad=True)]


def style_layer_train(m: Maker) -> Program:
    """StyleGAN's layer after its convolution: scaled noise, an activation, and a norm that the style sets."""

    def f(x: Tensor, noise: Tensor, strength: Tensor, style: Tensor) -> Tensor:
        x = F.leaky_relu(x + strength[:, None, None] * noise, 0.2)
        variance, mean = torch.var_mean(x, dim=(2, 3), keepdim=True, correction=0)
        scale, shift = style[:, :, None, None].chunk(2, dim=1)
        return (x - mean) * torch.rsqrt(variance + 1e-8) * (1 + scale) + shift

    batch, channels, side, single = m.size(7, 2), m.size(128, 5), m.size(128, 9), torch.float32
    x, noise = m.randn(batch, channels, side, side, dtype=single, grad=True), m.randn(batch, 1, side, side)
    strength, style = (m.randn(*shape, dtype=single, grad=True) for shape in ((channels,), (batch, 2 * channels)))
    return f, [x, noise, strength, style]


def mixture_density_train(m: Maker) -> Program:
    """The likelihood of a vehicle's path under a mixture of six predicted paths, with Laplace errors."""

    def f(predicted: Tensor, logits: Tensor, path: Tensor) -> Tensor:
        place, raw_scale = predicted.chunk(2, dim=-1)
        scale = F.elu(raw_scale) + 1.1
        log_p = -(torch.log(2 * scale) + (path[:, None] - place).abs() / scale).sum((2, 3))
        return -(logits.log_softmax(-1) + log_p).logsumexp(-1).mean()

    agents, steps, single = m.size(9000, 7), m.size(80, 5), torch.float32
    predicted, logits = (m.randn(agents, 6, *shape, dtype=single, grad=True) for shape in ((steps, 4), ()))
    return f, [predicted, logits, m.randn(agents, steps, 2, dtype=single)]


def point_features_train(m: Maker) -> Program:
    """PointNet++'s norm and activation, and the maximum over each point's 32 neighbours."""
    channels, single = m.size(128, 6), torch.float32
    norm = m.module(nn.BatchNorm2d(channels), train=True).float()

    def f(x: Tensor) -> Tensor:
        return F.relu(norm(x)).max(2).values

    return f, [m.randn(m.size(16, 2), channels, 32, m.size(512, 11), dtype=single, grad=True)]


def squared_relu_projection_train(m: Maker) -> Program:
    """The second half of a small language model's MLP, with its residual."""

    def f(hidden: Tensor, weight: Tensor, residual: Tensor) -> Tensor:
        return residual + F.linear(F.relu(hidden).square(), weight) / math.sqrt(hidden.shape[-1])

    tokens, width = m.size(12288, 19), m.size(640, 18)
    return f, [m.randn(*shape, grad=True) for shape in ((tokens, 4 * width), (width, 4 * width), (tokens, width))]


OPERATORS = [
    merge_attention_splits,
    token_shift_mix,
    nf4_dequantise,
    beam_search_step,
    video_norm_causal_pad,
    nv12_to_rgb,
    weighted_feature_fusion,
    soft_argmax_keypoints,
    splat_colours,
    option_prices,
    radial_edge_features,
    stereo_wiener_filter,
    momentum_and_average_step,
    routed_experts_decode,
    gated_pair_attention,
    history_interest,
    preference_loss_train,
    head_norm_gate_train,
    style_layer_train,
    mixture_density_train,
    point_features_train,
    squared_relu_projection_train,
]
