"""PyTorch programs with a backward pass, to profile and tune on. `maker.py` describes a case."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

if TYPE_CHECKING:
    from maker import Maker, Program


def residual_layernorm_train(m: Maker) -> Program:
    def f(x: Tensor, bias: Tensor, residual: Tensor, weight: Tensor, shift: Tensor) -> Tensor:
        return F.layer_norm(x + bias + residual, weight.shape, weight, shift)

    width = m.size(1280, 52)
    x, residual = (m.randn(m.size(12, 2), m.size(1500, 13), width, grad=True) for _ in range(2))
    bias, weight, shift = (m.randn(width, grad=True) for _ in range(3))
    return f, [x, bias, residual, weight, shift]


def geglu_train(m: Maker) -> Program:
    def f(x: Tensor, bias: Tensor) -> Tensor:
        value, gate = (x + bias).chunk(2, dim=-1)
        return value * F.gelu(gate, approximate="tanh")

    width = m.size(5120, 76)
    return f, [m.randn(m.size(8, 2), m.size(1024, 9), width, grad=True), m.randn(width, grad=True)]


def distillation_train(m: Maker) -> Program:
    """The divergence of a student's next tokens from a teacher's, at a temperature of 2."""

    def f(student: Tensor, teacher: Tensor) -> Tensor:
        guess, goal = F.log_softmax(student.float() / 2, -1), F.log_softmax(teacher.float() / 2, -1)
        return 4 * F.kl_div(guess, goal, reduction="batchmean", log_target=True)

    tokens, words = m.size(768, 6), m.size(50257, 1237)
    return f, [m.randn(tokens, words, grad=True), m.randn(tokens, words)]


def focal_loss_train(m: Maker) -> Program:
    """RetinaNet's loss over every anchor and class."""

    def f(logits: Tensor, label: Tensor) -> Tensor:
        wanted = (label[..., None] == torch.arange(logits.shape[-1], device=label.device)).to(logits.dtype)
        p = logits.sigmoid()
        missed = p * (1 - wanted) + (1 - p) * wanted
        entropy = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        return ((0.75 - 0.5 * wanted) * missed**2 * entropy).sum() / wanted.sum().clamp(min=1)

    batch, anchors = m.size(2, 2), m.size(120087, 29)
    return f, [m.randn(batch, anchors, 91, dtype=torch.float32, grad=True), m.index(200, batch, anchors)]


def batchnorm_residual_nhwc_train(m: Maker) -> Program:
    """The end of a ResNet's block in channels-last, with running statistics."""
    channels, side = m.size(512, 10), m.size(14, 5)
    norm = m.module(nn.BatchNorm2d(channels), train=True)
    x, skip = (m.randn(m.size(192, 3), side, side, channels, grad=True).permute(0, 3, 1, 2) for _ in range(2))
    return lambda x, skip: F.relu(norm(x) + skip), [x, skip]


def lstm_cell_train(m: Maker) -> Program:
    def f(from_input: Tensor, from_state: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        write, forget, new, read = (from_input + from_state).chunk(4, dim=1)
        cell = forget.sigmoid() * cell + write.sigmoid() * new.tanh()
        return read.sigmoid() * cell.tanh(), cell

    batch, width = m.size(2048, 5), m.size(1150, 23)
    return f, [m.randn(batch, gates * width, dtype=torch.float32, grad=True) for gates in (4, 4, 1)]


def smoothed_loss_train(m: Maker) -> Program:
    """A translation model's loss, with smoothed labels and padding."""

    def f(logits: Tensor, label: Tensor) -> Tensor:
        return F.cross_entropy(logits.flatten(0, 1).float(), label.flatten(), ignore_index=0, label_smoothing=0.1)

    batch, tokens, words = m.size(24, 2), m.size(100, 5), m.size(20011, 613)
    label = m.index(words, batch, tokens) * (m.index(5, batch, tokens) > 0)
    return f, [m.randn(batch, tokens, words, grad=True), label]


def clipped_policy_train(m: Maker) -> Program:
    """PPO's clipped objective with a bonus for entropy, over Atari's 18 actions."""

    def f(logits: Tensor, action: Tensor, old: Tensor, advantage: Tensor) -> Tensor:
        log_p = logits.log_softmax(-1)
        ratio = (log_p.gather(1, action[:, None])[:, 0] - old).exp()
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        gain = torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
        return -gain.mean() + 0.01 * (log_p.exp() * log_p).sum(-1).mean()

    steps, single = m.size(1048576, 83), torch.float32
    old, advantage = m.randn(steps, dtype=single) / 4 - 3, m.randn(steps, dtype=single)
    return f, [m.randn(steps, 18, dtype=single, grad=True), m.index(18, steps), old, advantage]


def dice_loss_train(m: Maker) -> Program:
    """The overlap of each class with its labels, in a scan of a volume."""

    def f(logits: Tensor, label: Tensor) -> Tensor:
        p = logits.softmax(1)
        wanted = torch.zeros_like(p).scatter_(1, label, 1.0)
        axes = (0, 2, 3, 4)
        return 1 - ((2 * (p * wanted).sum(axes) + 1) / (p.sum(axes) + wanted.sum(axes) + 1)).mean()

    volume = m.size(80, 3), m.size(112, 5), m.size(112, 7)
    return f, [m.randn(2, 14, *volume, dtype=torch.float32, grad=True), m.index(14, 2, 1, *volume)]


def groupnorm_mish_train(m: Maker) -> Program:
    """A block of a diffusion policy, over sequences."""
    channels = m.size(512, 16)
    block = m.module(nn.Sequential(nn.GroupNorm(8, channels), nn.Mish()), train=True)
    return block, [m.randn(m.size(256, 3), channels, m.size(150, 11), grad=True)]


def response_norm_train(m: Maker) -> Program:
    """ConvNeXt V2's activation and global response norm."""

    def f(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        x = F.gelu(x)
        energy = torch.norm(x, p=2, dim=(1, 2), keepdim=True)
        return gamma * (x * (energy / (energy.mean(-1, keepdim=True) + 1e-6))) + beta + x

    side, channels = m.size(28, 5), m.size(768, 20)
    x = m.randn(m.size(48, 2), side, side, channels, grad=True)
    return f, [x, m.randn(channels, grad=True), m.randn(channels, grad=True)]


def snake_train(m: Maker) -> Program:
    """The periodic activation of an audio codec, with a learned frequency for each channel."""

    def f(x: Tensor, log_alpha: Tensor) -> Tensor:
        alpha = log_alpha.exp()[:, None]
        return x + torch.sin(alpha * x).pow(2) / (alpha + 1e-9)

    channels, single = m.size(96, 5), torch.float32
    x = m.randn(m.size(12, 2), channels, m.size(22050, 173), dtype=single, grad=True)
    return f, [x, m.randn(channels, dtype=single, grad=True)]


OPERATORS = [
    residual_layernorm_train,
    geglu_train,
    distillation_train,
    focal_loss_train,
    batchnorm_residual_nhwc_train,
    lstm_cell_train,
    smoothed_loss_train,
    clipped_policy_train,
    dice_loss_train,
    groupnorm_mish_train,
    response_norm_train,
    snake_train,
]
