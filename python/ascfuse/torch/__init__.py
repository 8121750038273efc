"""The back end of `torch.compile(model, backend="ascfuse")`, which PyTorch finds without an import."""

import copy
import gc
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._inductor import config as inductor_config
from torch.fx import GraphModule

from ..compiled import Compiled, Options
from ..errors import InputError
from .ahead import ready_cuda_tools
from .backward import EarlyBackward
from .decompositions import decompositions
from .passes import prepare_captured, split_passes
from .program import Pass, Program, Settings, prepare
from .replay import Replays
from .simulator import Estimate, estimates

__all__ = ["Estimate", "backend", "compiled", "estimates", "plans"]

_compiled: list[Compiled] = []


def backend(
    module: GraphModule, examples: Sequence[Any], options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """Compiles a graph that Dynamo has captured, and later its backward pass."""
    if mode not in (None, "reduce-overhead"):
        raise InputError(f"the mode `{mode}` is Inductor's; take `reduce-overhead`, or pass ascfuse's own `options`")
    settings = settings_of({"replay": True} if mode else options or {})
    if any(isinstance(example, torch.Tensor) and example.is_cuda for example in examples):
        ready_cuda_tools("cuda")
    prepare_captured(module)
    replays = Replays()
    backward = EarlyBackward(settings)

    def compile_aten(which: Pass, aten_module: GraphModule, aten_examples: Sequence[Any]) -> Callable[..., Any]:
        if which == "inference":
            prepare(aten_module, settings, is_training=False)
        program = backward.program(aten_module) if which == "backward" else Program(aten_module, settings)
        if which == "forward" and program.builds_meanwhile:
            backward.compile()
        if program.compiled:
            _compiled.append(program.compiled)
            for warning in program.compiled.warnings:
                warnings.warn(f"ascfuse: {warning}", stacklevel=1)
        return replays.wrap(program, aten_module, aten_examples, which) if settings.replay else program

    def partition(joint: GraphModule, *arguments: Any, **named: Any) -> Any:
        prepare(joint, settings, is_training=True)
        passes = split_passes(joint, *arguments, **named)
        backward.expect(passes[1])
        return passes

    compiler = aot_autograd(
        fw_compiler=partial(compile_aten, "forward"),
        bw_compiler=partial(compile_aten, "backward"),
        inference_compiler=partial(compile_aten, "inference"),
        decompositions=decompositions(),
        partition_fn=partition,
        keep_inference_input_mutations=True,
    )
    with collector_paused():
        function: Callable[..., Any] = compiler(module, examples)
    return function


@contextmanager
def collector_paused() -> Iterator[None]:
    """Tracing makes very many objects that stay alive, and Python's collector of cycles would walk them time and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def settings_of(given: Mapping[str, Any]) -> Settings:
    """PyTorch's own switches give the defaults."""
    options = {"deterministic": torch.are_deterministic_algorithms_enabled(), **given}
    wait = bool(options.pop("wait", False))
    eager_random = bool(options.pop("eager_random", inductor_config.fallback_random))
    replay = bool(options.pop("replay", False))
    if replay and wait:
        raise InputError("a replayed graph cannot wait for the device; leave out `wait` or `replay`")
    return Settings(cast(Options, options), wait, eager_random, replay)


def compiled() -> list[Compiled]:
    """Every graph compiled so far, to explain, report on or write out. A backward pass is a graph of its own."""
    return list(_compiled)


def plans() -> list[dict[str, Any]]:
    """The same graphs as plan.json describes them. What runs in PyTorch is under `library_calls`."""
    return [copy.deepcopy(it.plan) for it in _compiled]
