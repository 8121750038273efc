"""Random graphs at realistic sizes: a few steps of the kinds that lie between a model's matrix products."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from everyday import Everyday, Json, everyday, node, tensor

USUAL_SIDES = [1, 2, 3, 4, 8, 12, 16, 32, 56, 64, 96, 128, 224, 256, 512, 768, 1024, 2048, 4096, 8192, 32000]
FEWEST_ELEMENTS = 1 << 16
MOST_ELEMENTS = 1 << 24
MOST_DYNAMIC_SIDES = 3


@dataclass(frozen=True)
class Side:
    formula: int | str
    size: int

    def changed(self, formula: str, size: int) -> "Side":
        """`formula` has a `{}` for this side."""
        return Side(size if isinstance(self.formula, int) else formula.format(f"({self.formula})"), size)


def fixed(size: int) -> Side:
    return Side(size, size)


def draw_sizes(rng: random.Random) -> list[int]:
    def side() -> int:
        return rng.choice(USUAL_SIDES) if rng.random() < 0.7 else round(2 ** rng.uniform(1, 14))

    rank = rng.choice([2, 3, 3, 4])
    while True:
        sizes = [side() for _ in range(rank)]
        if FEWEST_ELEMENTS <= math.prod(sizes) <= MOST_ELEMENTS and sizes[-1] > 1:
            return sizes


class Chain:
    """A graph that grows by one step on its last value at a time."""

    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.inputs: list[Json] = []
        self.nodes: list[Json] = []
        self.dtype = rng.choice(["f32", "f16", "bf16"])
        sizes = draw_sizes(rng)
        dynamic = rng.sample(range(len(sizes)), rng.randint(1, min(len(sizes), MOST_DYNAMIC_SIDES)))
        self.sizes = {"ABCD"[axis]: sizes[axis] for axis in sorted(dynamic)}
        self.shape = [Side("ABCD"[axis] if axis in dynamic else size, size) for axis, size in enumerate(sizes)]
        self.last = self.input(self.shape)

    def input(self, shape: list[Side], dtype: str | None = None) -> str:
        name = f"x{len(self.inputs)}"
        self.inputs.append(tensor(name, dtype or self.dtype, *(side.formula for side in shape)))
        return name

    def apply(self, op: str, *inputs: str | float, **attributes: Any) -> None:
        self.last = f"{op}{len(self.nodes)}"
        self.nodes.append(node(self.last, op, *inputs, **attributes))

    def axis(self) -> int:
        """Mostly the last, and not one of length 1, as in models."""
        axes = [axis for axis, side in enumerate(self.shape) if side.size > 1] or [0]
        return axes[-1] if self.rng.random() < 0.4 else self.rng.choice(axes)

    def with_side(self, axis: int, side: Side) -> list[Side]:
        return [side if at == axis else old for at, old in enumerate(self.shape)]

    def some_sides(self) -> list[Side]:
        return [side if self.rng.random() < 0.5 else fixed(1) for side in self.shape]

    def activate(self) -> None:
        self.apply(self.rng.choice(["relu", "gelu", "silu", "tanh", "exp", "sigmoid", "square"]), self.last)

    def scale(self) -> None:
        self.apply(self.rng.choice(["add", "mul", "sub", "div"]), self.last, self.input(self.some_sides()))

    def add_residual(self) -> None:
        self.apply("add", self.last, self.input(self.shape))

    def mask(self) -> None:
        self.apply("select", self.input(self.some_sides(), "bool"), self.last, 0)

    def cast(self) -> None:
        self.dtype = "f16" if self.dtype == "f32" else "f32"
        self.apply("cast", self.last, dtype=self.dtype)

    def softmax(self) -> None:
        self.apply(self.rng.choice(["softmax", "log_softmax"]), self.last, axis=self.axis())

    def normalise(self) -> None:
        if self.shape[-1].size == 1:
            return self.activate()
        op, weights = self.rng.choice([("layer_norm", 2), ("rms_norm", 1)])
        self.apply(op, self.last, *(self.input(self.shape[-1:]) for _ in range(weights)))

    def reduce(self) -> None:
        axes = sorted({self.axis() for _ in range(self.rng.choice([1, 1, 2]))})
        op = self.rng.choice(["reduce_sum", "reduce_mean", "reduce_max"])
        self.apply(op, self.last, axes=axes, keep_dims=True)
        self.shape = [fixed(1) if axis in axes else side for axis, side in enumerate(self.shape)]

    def transpose(self) -> None:
        order = self.rng.sample(range(len(self.shape)), len(self.shape))
        self.apply("transpose", self.last, perm=order)
        self.shape = [self.shape[axis] for axis in order]

    def halve(self) -> None:
        axis = self.axis()
        side = self.shape[axis]
        self.shape = self.with_side(axis, side.changed("({} + 1) / 2", (side.size + 1) // 2))
        steps = [self.rng.choice([1, 2]) if at == axis else 1 for at in range(len(self.shape))]
        self.apply("slice", self.last, starts=[0] * len(steps), steps=steps, shape=[it.formula for it in self.shape])

    def concat(self) -> None:
        axis = self.axis()
        side = self.shape[axis]
        extra = self.rng.choice([1, 13, 64])
        if extra <= side.size:
            other, joined = fixed(extra), side.changed(f"{{}} + {extra}", side.size + extra)
        else:
            other, joined = side, side.changed("2 * {}", 2 * side.size)
        self.apply("concat", self.last, self.input(self.with_side(axis, other)), axis=axis)
        self.shape = self.with_side(axis, joined)

    def pad(self) -> None:
        padded = {self.axis(), self.axis()}
        width = self.rng.choice([1, 1, 3])
        widths = [width if axis in padded and side.size > 2 * width else 0 for axis, side in enumerate(self.shape)]
        mode = self.rng.choice(["constant", "constant", "reflect", "edge"])
        self.apply("pad", self.last, low=widths, high=widths, mode=mode)
        pairs = zip(self.shape, widths, strict=True)
        self.shape = [side.changed(f"{{}} + {2 * by}", side.size + 2 * by) for side, by in pairs]

    def gather(self) -> None:
        axis = self.axis()
        self.apply("gather", self.last, self.input([self.shape[axis]], "i64"), axis=axis)

    def pick(self) -> None:
        axis = self.axis()
        self.shape = self.with_side(axis, fixed(min(self.shape[axis].size, self.rng.choice([1, 8, 64]))))
        self.apply("indirect_load", self.last, self.input(self.shape, "i64"), axis=axis)

    def argmax(self) -> None:
        self.apply("argmax", self.last, axes=[self.axis()])

    def quantise(self) -> None:
        self.apply("round", self.last)
        self.apply("cast", self.last, dtype="i8")


Step = Callable[[Chain], None]
ELEMENTWISE: list[Step] = [Chain.activate, Chain.scale, Chain.add_residual, Chain.mask, Chain.cast]
REDUCING: list[Step] = [Chain.softmax, Chain.normalise, Chain.reduce]
MOVING: list[Step] = [Chain.transpose, Chain.halve, Chain.concat, Chain.pad, Chain.gather, Chain.pick]
ENDINGS: list[Step] = [Chain.argmax, Chain.quantise]


def draw(seed: int) -> Everyday:
    rng = random.Random(seed)
    chain = Chain(rng)
    for _ in range(rng.randint(2, 4)):
        rng.choice(ELEMENTWISE + REDUCING + MOVING)(chain)
    if rng.random() < 0.15:
        rng.choice(ENDINGS)(chain)
    return everyday(chain.inputs, chain.nodes, chain.sizes, outputs=chain.last)
