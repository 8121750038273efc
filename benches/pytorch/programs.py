"""PyTorch programs with no backward pass, to profile and tune on. `maker.py` describes a case."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

if TYPE_CHECKING:
    from maker import Maker, Program


def adaln_modulate(m: Maker) -> Program:
    """A diffusion transformer's gated residual, and the norm that its timestep scales and shifts."""

    def f(x: Tensor, branch: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        gate, shift, scale = condition[:, None].chunk(3, dim=-1)
        x = x + gate * branch
        return x, F.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + scale) + shift

    batch, tokens, width = m.size(16, 2), m.size(1024, 11), m.size(1152, 72)
    return f, [m.randn(batch, tokens, width), m.randn(batch, tokens, width), m.randn(batch, 3 * width)]


def groupnorm_silu_nhwc(m: Maker) -> Program:
    """The start of a U-Net's block, in f16 and channels-last."""

    def f(x: Tensor, time: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.silu(F.group_norm(x + time[:, :, None, None], groups, weight, bias))

    batch, side, groups = m.size(8, 2), m.size(96, 7), m.size(32, 3)
    channels, half = 10 * groups, torch.float16
    x = m.randn(batch, side, side, channels, dtype=half).permute(0, 3, 1, 2)
    return f, [x, m.randn(batch, channels, dtype=half), m.randn(channels, dtype=half), m.randn(channels, dtype=half)]


def interleaved_rope(m: Maker) -> Program:
    """GPT-J's rotation of neighbouring pairs, on a quarter of each head of a transposed tensor."""

    def f(q: Tensor, angle: Tensor) -> Tensor:
        even, odd = q[..., 0:64:2].float(), q[..., 1:64:2].float()
        cos, sin = angle.cos(), angle.sin()
        turned = torch.stack([even * cos - odd * sin, odd * cos + even * sin], dim=-1).flatten(-2)
        return torch.cat([turned.to(q.dtype), q[..., 64:]], dim=-1)

    tokens = m.size(2048, 9)
    q = m.randn(m.size(4, 2), tokens, m.size(16, 3), 256).transpose(1, 2)
    return f, [q, m.randn(tokens, 32, dtype=torch.float32)]


def swin_shift_windows(m: Maker) -> Program:
    def f(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        batch, height, width, channels = x.shape
        x = torch.roll(F.layer_norm(x, (channels,), weight, bias), (-3, -3), (1, 2))
        x = x.view(batch, height // 7, 7, width // 7, 7, channels)
        return x.permute(0, 1, 3, 2, 4, 5).reshape(-1, 49, channels)

    side, channels = m.size(56, 14), m.size(96, 12)
    return f, [m.randn(m.size(96, 2), side, side, channels), m.randn(channels), m.randn(channels)]


def decode_images(m: Maker) -> Program:
    """Bytes as a decoder gives them, cropped, mirrored and normalised for a network."""

    def f(images: Tensor, mean: Tensor, std: Tensor) -> Tensor:
        x = images[:, 4:-4, 4:-4].flip(2).permute(0, 3, 1, 2).float() / 255
        return ((x - mean[:, None, None]) / std[:, None, None]).half().contiguous()

    side = m.size(232, 21)
    images = m.index(256, m.size(128, 2), side, side, 3).to(torch.uint8)
    return f, [images, m.randn(3, dtype=torch.float32), m.randn(3, dtype=torch.float32).abs() + 0.2]


def box_iou(m: Maker) -> Program:
    def f(a: Tensor, b: Tensor) -> Tensor:
        area_a, area_b = ((box[:, 2] - box[:, 0]) * (box[:, 3] - box[:, 1]) for box in (a, b))
        sides = (torch.min(a[:, None, 2:], b[:, 2:]) - torch.max(a[:, None, :2], b[:, :2])).clamp(min=0)
        shared = sides[..., 0] * sides[..., 1]
        return shared / (area_a[:, None] + area_b - shared)

    def boxes(count: int) -> Tensor:
        corner = m.randn(count, 2, dtype=torch.float32)
        return torch.cat([corner, corner + m.randn(count, 2, dtype=torch.float32).abs() + 0.1], dim=1)

    return f, [boxes(m.size(24000, 53)), boxes(m.size(900, 19))]


def nearest_centroid(m: Maker) -> Program:
    """Each point's nearest centre in space: a reduction over 3 inside one over the centres."""

    def f(points: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
        distance, nearest = (points[:, :, None] - centres[:, None]).square().sum(-1).min(-1)
        return distance.sqrt(), nearest

    batch, single = m.size(8, 2), torch.float32
    return f, [m.randn(batch, m.size(16384, 41), 3, dtype=single), m.randn(batch, m.size(256, 13), 3, dtype=single)]


def int4_dequantise(m: Maker) -> Program:
    """GPTQ's weights, eight to a word, with a scale and a zero for each group of 64 rows."""

    def f(packed: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        shifts = torch.arange(0, 32, 4, dtype=torch.int32, device=packed.device)
        nibbles = (packed[:, None] >> shifts[:, None]) & 15
        groups = nibbles.reshape(-1, 64, packed.shape[1]).to(scale.dtype)
        return ((groups - zero[:, None]) * scale[:, None]).flatten(0, 1)

    rows, columns, half = m.size(4096, 128), m.size(11008, 24), torch.float16
    packed = m.index(2**31, rows // 8, columns).int()
    return f, [packed, m.randn(rows // 64, columns, dtype=half), m.index(16, rows // 64, columns).to(half)]


def adamw_step(m: Maker) -> Program:
    """A step in place on f32 master weights, from gradients that are clipped by their norm."""

    def f(weight: Tensor, grad: Tensor, mean: Tensor, square: Tensor) -> Tensor:
        g = grad.float()
        g = g * (1 / (g.norm() + 1e-6)).clamp(max=1)
        mean.lerp_(g, 0.1)
        square.mul_(0.95).addcmul_(g, g, value=0.05)
        weight.mul_(1 - 1e-4).addcdiv_(mean, square.sqrt() + 1e-8, value=-1e-3)
        return weight.to(grad.dtype)

    shape, single = (m.size(5120, 19), m.size(3456, 45)), torch.float32
    weight, mean, root = (m.randn(*shape, dtype=single) for _ in range(3))
    return f, [weight, m.randn(*shape), mean, root.square() + 0.1]


def masked_mean_pool(m: Maker) -> Program:
    """A sentence's embedding: the mean of its tokens without the padding, at unit length."""

    def f(hidden: Tensor, length: Tensor) -> Tensor:
        mask = (torch.arange(hidden.shape[1], device=hidden.device) < length[:, None])[..., None].to(hidden.dtype)
        return F.normalize((hidden * mask).sum(1) / mask.sum(1).clamp(min=1e-3), dim=-1)

    batch, tokens = m.size(256, 3), m.size(384, 17)
    return f, [m.randn(batch, tokens, m.size(384, 40), dtype=torch.float16), m.index(tokens, batch) + 1]


def graph_mean_aggregate(m: Maker) -> Program:
    """GraphSAGE's mean over each node's neighbours."""

    def f(x: Tensor, edges: Tensor, weight: Tensor) -> Tensor:
        source, target = edges
        total = torch.zeros_like(x).index_add_(0, target, x[source] * weight[:, None])
        degree = x.new_zeros(len(x)).index_add_(0, target, torch.ones_like(weight))
        return F.relu(x + total / degree.clamp(min=1)[:, None])

    nodes, edges, single = m.size(169343, 23), m.size(1166243, 101), torch.float32
    return f, [m.randn(nodes, m.size(64, 12), dtype=single), m.index(nodes, 2, edges), m.randn(edges, dtype=single)]


def moe_combine(m: Maker) -> Program:
    """The experts' results, put back in the tokens' order and mixed by the router's weights."""

    def f(results: Tensor, place: Tensor, logits: Tensor, shared: Tensor) -> Tensor:
        weight = logits.softmax(-1).to(results.dtype)
        return (results[place] * weight[..., None]).sum(1) + shared

    tokens, width = m.size(6000, 7), m.size(2048, 56)
    place = m.distinct(6 * tokens, 6 * tokens).view(tokens, 6)
    return f, [m.randn(6 * tokens, width), place, m.randn(tokens, 6, dtype=torch.float32), m.randn(tokens, width)]


def causal_conv1d(m: Maker) -> Program:
    """Mamba's short convolution over time, on half of a projection, gated by the other half."""

    def f(projected: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        x, gate = projected.transpose(1, 2).chunk(2, dim=1)
        x = F.conv1d(x, weight, bias, padding=3, groups=len(weight))[..., : gate.shape[-1]]
        return F.silu(x) * F.silu(gate)

    channels = m.size(1536, 10)
    return f, [m.randn(m.size(8, 2), m.size(2000, 21), 2 * channels), m.randn(channels, 1, 4), m.randn(channels)]


def instance_norm_reflect(m: Maker) -> Program:
    """Between two convolutions of a style-transfer network."""

    def f(x: Tensor) -> Tensor:
        return F.pad(F.relu(F.instance_norm(x)), (1, 1, 1, 1), mode="reflect")

    return f, [m.randn(m.size(4, 2), m.size(128, 3), m.size(180, 9), m.size(320, 13), dtype=torch.float32)]


def segmentation_labels(m: Maker) -> Program:
    """Each pixel's class, from logits at a quarter of the resolution."""

    def f(logits: Tensor) -> Tensor:
        return F.interpolate(logits, scale_factor=4, mode="bilinear", align_corners=True).argmax(1)

    return f, [m.randn(m.size(4, 1), 19, m.size(128, 5), m.size(256, 7), dtype=torch.float32)]


def grouped_decode_attention(m: Maker) -> Program:
    """One new token for each sequence, against caches that are filled to different lengths."""

    def f(q: Tensor, keys: Tensor, values: Tensor, length: Tensor) -> Tensor:
        live = torch.arange(keys.shape[1], device=q.device) < length[:, None, None, None]
        return F.scaled_dot_product_attention(q, keys.transpose(1, 2), values.transpose(1, 2), live, enable_gqa=True)

    batch, slots, groups, width = m.size(12, 2), m.size(3000, 37), m.size(4, 2), m.size(128, 32)
    keys, values = (m.randn(batch, slots, groups, width) for _ in range(2))
    return f, [m.randn(batch, 7 * groups, 1, width), keys, values, m.index(slots, batch) + 1]


def lora_decode(m: Maker) -> Program:
    """A projection with a low-rank adapter, for a few tokens."""

    def f(x: Tensor, weight: Tensor, down: Tensor, up: Tensor, residual: Tensor) -> Tensor:
        return residual + F.linear(x, weight) + 2.0 * F.linear(F.linear(x, down), up)

    inner, outer = m.size(8960, 88), m.size(3584, 52)
    weight, down = (m.randn(rows, inner) / math.sqrt(inner) for rows in (outer, 16))
    return f, [m.randn(3, inner), weight, down, m.randn(outer, 16) / 4, m.randn(3, outer)]


def short_outer_product(m: Maker) -> Program:
    """Outer products of short vectors, as in a factorised gate or a second-order pooling."""

    def f(a: Tensor, b: Tensor) -> Tensor:
        return (a.softmax(-1)[..., :, None] * b.tanh()[..., None, :]).flatten(-2)

    rows = m.size(400000, 67)
    return f, [m.randn(rows, 12, dtype=torch.float16), m.randn(rows, 9, dtype=torch.float16)]


def sandwich_norms(m: Maker) -> Program:
    """Gemma's norm of a branch, its residual sum, and the norm that opens the next branch."""

    def norm(x: Tensor, weight: Tensor) -> Tensor:
        return (F.rms_norm(x.float(), weight.shape, eps=1e-6) * (1 + weight.float())).type_as(x)

    def f(branch: Tensor, residual: Tensor, after: Tensor, before: Tensor) -> tuple[Tensor, Tensor]:
        residual = residual + norm(branch, after)
        return residual, norm(residual, before)

    shape = m.size(6, 2), m.size(1700, 5), m.size(2304, 88)
    return f, [m.randn(*shape), m.randn(*shape), m.randn(shape[-1]), m.randn(shape[-1])]


def bert_embeddings(m: Maker) -> Program:
    width, tokens, words = m.size(1024, 36), m.size(384, 11), m.size(30522, 50)
    word, place, kind = (m.module(nn.Embedding(rows, width)) for rows in (words, 512, 2))
    norm = m.module(nn.LayerNorm(width))

    def f(ids: Tensor, kinds: Tensor) -> Tensor:
        return norm(word(ids) + place(torch.arange(ids.shape[1], device=ids.device)) + kind(kinds))

    batch = m.size(64, 2)
    return f, [m.index(words, batch, tokens).int(), m.index(2, batch, tokens)]


def channel_layernorm(m: Maker) -> Program:
    """A norm across the channels of an image that lies channels-first, as in SAM's neck."""

    def f(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        centred = x - x.mean(1, keepdim=True)
        x = centred / torch.sqrt(centred.pow(2).mean(1, keepdim=True) + 1e-6)
        return weight[:, None, None] * x + bias[:, None, None]

    channels, side, half = m.size(256, 14), m.size(64, 9), torch.float16
    x = m.randn(m.size(24, 2), channels, side, side, dtype=half)
    return f, [x, m.randn(channels, dtype=half), m.randn(channels, dtype=half)]


def squeeze_excite(m: Maker) -> Program:
    def f(x: Tensor, squeeze: Tensor, excite: Tensor) -> Tensor:
        x = F.silu(x)
        gate = F.linear(F.silu(F.linear(x.mean((2, 3)), squeeze)), excite).sigmoid()
        return x * gate[:, :, None, None]

    channels, side = m.size(240, 20), m.size(38, 5)
    x = m.randn(m.size(96, 2), side, side, channels).permute(0, 3, 1, 2)
    return f, [x, m.randn(10, channels) / math.sqrt(channels), m.randn(channels, 10)]


def yolo_decode(m: Maker) -> Program:
    """A detector's head: boxes from offsets to a grid, and each box's best class."""

    def f(head: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        batch, _, rows, columns = head.shape
        p = head.view(batch, 3, 85, rows, columns).permute(0, 1, 3, 4, 2).sigmoid()
        y, x = torch.meshgrid(*(torch.arange(n, device=head.device) for n in (rows, columns)), indexing="ij")
        centre = (p[..., :2] * 2 - 0.5 + torch.stack([x, y], dim=-1)) * 8
        size = (p[..., 2:4] * 2) ** 2 * anchors[:, None, None]
        score, label = (p[..., 5:] * p[..., 4:5]).max(-1)
        return torch.cat([centre - size / 2, centre + size / 2], dim=-1), score, label

    single = torch.float32
    head = m.randn(m.size(24, 1), 255, m.size(48, 3), m.size(80, 5), dtype=single)
    return f, [head, m.randn(3, 2, dtype=single).abs() * 20]


def pixel_shuffle_to_bytes(m: Maker) -> Program:
    """The end of a super-resolution network: the residual over an enlarged input, as an image's bytes."""

    def f(features: Tensor, image: Tensor) -> Tensor:
        x = F.pixel_shuffle(features, 4) + F.interpolate(image, scale_factor=4, mode="nearest")
        return (x.clamp(0, 1) * 255).round().to(torch.uint8).permute(0, 2, 3, 1).contiguous()

    batch, rows, columns, single = m.size(4, 1), m.size(270, 5), m.size(480, 7), torch.float32
    return f, [m.randn(batch, channels, rows, columns, dtype=single) for channels in (48, 3)]


def patch_merging(m: Maker) -> Program:
    def f(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        x = torch.cat([x[:, 0::2, 0::2], x[:, 1::2, 0::2], x[:, 0::2, 1::2], x[:, 1::2, 1::2]], dim=-1)
        return F.layer_norm(x, weight.shape, weight, bias)

    side, channels, half = m.size(48, 6), m.size(192, 10), torch.float16
    weight, bias = (m.randn(4 * channels, dtype=half) for _ in range(2))
    return f, [m.randn(m.size(64, 2), side, side, channels, dtype=half), weight, bias]


def alibi_softmax(m: Maker) -> Program:
    def f(scores: Tensor, slope: Tensor, padding: Tensor) -> Tensor:
        place = torch.arange(scores.shape[-1], device=scores.device)
        biased = scores.float() * 0.125 - slope[:, None, None] * (place[:, None] - place).abs()
        return biased.masked_fill(padding[:, None, None], -1e9).softmax(-1).type_as(scores)

    batch, heads, tokens = m.size(12, 2), m.size(12, 3), m.size(577, 19)
    slope = m.randn(heads, dtype=torch.float32).abs() / 16
    return f, [m.randn(batch, heads, tokens, tokens), slope, m.index(8, batch, tokens) == 0]


def repetition_penalty_top_k(m: Maker) -> Program:
    def f(logits: Tensor, seen: Tensor) -> Tensor:
        score = logits.gather(1, seen)
        logits = logits.scatter(1, seen, torch.where(score < 0, score * 1.3, score / 1.3)) / 0.7
        return logits.masked_fill(logits < logits.topk(20).values[:, -1:], -math.inf).softmax(-1)

    batch, words = m.size(48, 2), m.size(128256, 1003)
    return f, [m.randn(batch, words, dtype=torch.float32), m.index(words, batch, m.size(700, 15))]


def token_int8_quantise(m: Maker) -> Program:
    """SmoothQuant's activations, with a scale and a zero point for each token."""

    def f(x: Tensor, smooth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = x.float() * smooth
        low, high = torch.aminmax(x, dim=-1, keepdim=True)
        scale = (high - low) / 255
        zero = (-low / scale).round()
        return (x / scale + zero).round().clamp(0, 255).to(torch.uint8), scale, zero

    width = m.size(5120, 130)
    return f, [m.randn(m.size(7000, 9), width, dtype=torch.float16), m.randn(width, dtype=torch.float32)]


def guided_diffusion_step(m: Maker) -> Program:
    """Classifier-free guidance, rescaled to the spread of the conditional noise, and a step of DDIM."""

    def f(noise: Tensor, latent: Tensor, alphas: Tensor, step: Tensor) -> Tensor:
        free, led = noise.float().chunk(2)
        guided = free + 7.5 * (led - free)
        guided = guided * (0.3 + 0.7 * led.std((1, 2, 3), keepdim=True) / guided.std((1, 2, 3), keepdim=True))
        now, then = alphas[step][:, None, None, None], alphas[step + 1][:, None, None, None]
        clean = (latent - (1 - now).sqrt() * guided) / now.sqrt()
        return (then.sqrt() * clean + (1 - then).sqrt() * guided).type_as(latent)

    batch, shape, half = m.size(16, 2), (m.size(16, 4), m.size(128, 7), m.size(128, 9)), torch.float16
    noise, latent = m.randn(2 * batch, *shape, dtype=half), m.randn(batch, *shape, dtype=half)
    return f, [noise, latent, m.randn(51, dtype=torch.float32).sigmoid(), m.index(50, batch)]


def volume_render(m: Maker) -> Program:
    """NeRF's colour and depth of each ray, from samples along it."""

    def f(raw: Tensor, depth: Tensor) -> tuple[Tensor, Tensor]:
        gap = F.pad(depth.diff(dim=-1), (0, 1), value=1e3)
        opacity = 1 - torch.exp(-F.relu(raw[..., 3]) * gap)
        passed = torch.cumprod(F.pad(1 - opacity[:, :-1] + 1e-10, (1, 0), value=1.0), dim=-1)
        weight = opacity * passed
        return (weight[..., None] * raw[..., :3].sigmoid()).sum(1), (weight * depth).sum(1)

    rays, samples, single = m.size(65536, 11), m.size(192, 27), torch.float32
    return f, [m.randn(rays, samples, 4, dtype=single), m.randn(rays, samples, dtype=single).abs().cumsum(-1) / 30]


def rotate_by_quaternions(m: Maker) -> Program:
    def f(turn: Tensor, points: Tensor, shift: Tensor) -> Tensor:
        turn = F.normalize(turn, dim=-1)[:, None]
        axis = turn[..., 1:].expand_as(points)
        twice = 2 * torch.linalg.cross(axis, points)
        return points + turn[..., :1] * twice + torch.linalg.cross(axis, twice) + shift[:, None]

    frames, single = m.size(300000, 17), torch.float32
    return f, [m.randn(frames, *shape, dtype=single) for shape in ((4,), (14, 3), (3,))]


def log_spectrogram(m: Maker) -> Program:
    """Power in decibels from a short-time transform, floored as Whisper does, and centred over time."""

    def f(spectrum: Tensor) -> Tensor:
        level = spectrum.pow(2).sum(-1).clamp(min=1e-10).log10()
        level = torch.maximum(level, level.amax((1, 2), keepdim=True) - 3)
        return (level - level.mean(-1, keepdim=True)).transpose(1, 2).contiguous()

    return f, [m.randn(m.size(24, 2), m.size(201, 13), m.size(3000, 31), 2, dtype=torch.float32)]


def factorisation_machine(m: Maker) -> Program:
    """A recommender's second-order term, over the embeddings of 39 fields."""

    def f(table: Tensor, linear: Tensor, ids: Tensor) -> Tensor:
        fields = F.embedding(ids, table)
        pairs = fields.sum(1).square() - fields.square().sum(1)
        return torch.sigmoid(linear[ids].sum(1) + 0.5 * pairs.sum(1))

    rows, single = m.size(2000000, 97), torch.float32
    table, linear = m.randn(rows, 16, dtype=single) / 10, m.randn(rows, dtype=single) / 10
    return f, [table, linear, m.index(rows, m.size(65536, 13), 39)]


def state_space_step(m: Maker) -> Program:
    """One token of Mamba, which updates its state in place."""

    def f(state: Tensor, x: Tensor, dt: Tensor, log_a: Tensor, b: Tensor, c: Tensor) -> Tensor:
        dt = F.softplus(dt.float())[..., None]
        state.copy_(state * torch.exp(-dt * log_a.exp()) + dt * b[:, None] * x[..., None])
        return (state * c[:, None]).sum(-1).type_as(x) + x

    batch, width, single = m.size(128, 3), m.size(5120, 22), torch.float32
    state, log_a = m.randn(batch, width, 16, dtype=single), m.randn(width, 16, dtype=single)
    return f, [state, m.randn(batch, width), m.randn(batch, width), log_a, m.randn(batch, 16), m.randn(batch, 16)]


def dense_transition(m: Maker) -> Program:
    """DenseNet's joined features, normalised and halved in size."""
    widths, side = (m.size(256, 6), m.size(32, 3), m.size(32, 3)), m.size(56, 10)
    norm = m.module(nn.BatchNorm2d(sum(widths)))

    def f(*features: Tensor) -> Tensor:
        return F.avg_pool2d(F.relu(norm(torch.cat(features, dim=1))), 2)

    return f, [m.randn(m.size(48, 2), width, side, side) for width in widths]


def window_attention(m: Maker) -> Program:
    """Swin's attention within windows of 49, with a learned bias for each relative position."""

    def f(qkv: Tensor, table: Tensor, relative: Tensor) -> Tensor:
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        scores = (q * 32**-0.5) @ k.transpose(-2, -1) + table[relative].permute(2, 0, 1)
        return (scores.softmax(-1) @ v).transpose(1, 2).flatten(2)

    heads = m.size(6, 2)
    return f, [m.randn(m.size(1024, 2), 49, 3, heads, 32), m.randn(169, heads), m.index(169, 49, 49)]


OPERATORS = [
    adaln_modulate,
    groupnorm_silu_nhwc,
    interleaved_rope,
    swin_shift_windows,
    decode_images,
    box_iou,
    nearest_centroid,
    int4_dequantise,
    adamw_step,
    masked_mean_pool,
    graph_mean_aggregate,
    moe_combine,
    causal_conv1d,
    instance_norm_reflect,
    segmentation_labels,
    grouped_decode_attention,
    lora_decode,
    short_outer_product,
    sandwich_norms,
    bert_embeddings,
    channel_layernorm,
    squeeze_excite,
    yolo_decode,
    pixel_shuffle_to_bytes,
    patch_merging,
    alibi_softmax,
    repetition_penalty_top_k,
    token_int8_quantise,
    guided_diffusion_step,
    volume_render,
    rotate_by_quaternions,
    log_spectrogram,
    factorisation_machine,
    state_space_step,
    dense_transition,
    window_attention,
]
