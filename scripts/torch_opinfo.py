"""Runs PyTorch's own OpInfo samples through `backend="ascfuse"`, and compares the results with eager mode.

    python scripts/torch_opinfo.py [NAME ...] [--dtype bfloat16] [--target ascend910b] [--dynamic] [--backward]

It needs the package, PyTorch and `expecttest`. An operator's samples are compiled as one graph, and it gets a verdict:

    generated   right, with nothing left to PyTorch
    view        right, and it moves no data
    library     right, with library calls
    untraced    PyTorch cannot compile the samples as one right graph, even with its own `aot_eager` back end
    wrong       a result differs from eager mode's
    failed      ascfuse raised an error

The exit status is 1 if any operator is wrong or failed.
"""

import argparse
import logging
import random
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.testing._internal import common_methods_invocations
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

import ascfuse.torch

# The relative and the absolute tolerance. Those for 16 bits allow about four roundings.
TOLERANCES = {
    torch.float64: (1e-12, 1e-13),
    torch.float32: (1e-4, 1e-5),
    torch.float16: (4e-3, 4e-3),
    torch.bfloat16: (3e-2, 3e-2),
}


def choose_samples(op: Any, args: argparse.Namespace) -> list[Any]:
    torch.manual_seed(args.seed)
    samples = list(op.sample_inputs(args.device, getattr(torch, args.dtype), requires_grad=args.backward))
    chosen = random.Random(args.seed).sample(samples, min(len(samples), args.samples))
    return [(sample.input, sample.args, sample.kwargs) for sample in chosen]


def results_of(function: Callable[..., Any], samples: list[Any], backward: bool) -> list[Any]:
    """The outputs, the arguments afterwards, and the gradients."""
    samples = tree_map_only(torch.Tensor, lambda it: it.detach().clone().requires_grad_(it.requires_grad), samples)
    torch.manual_seed(0)
    outputs = tree_leaves(function(samples))
    tensors = [leaf for leaf in tree_leaves(samples) if isinstance(leaf, torch.Tensor)]
    learning = [it for it in outputs if isinstance(it, torch.Tensor) and it.requires_grad]
    if not backward or not learning:
        return [*outputs, *tensors]
    seeds = [torch.randn(it.shape, dtype=it.dtype, device=it.device) for it in learning]
    learned = [it for it in tensors if it.requires_grad]
    return [*outputs, *tensors, *torch.autograd.grad(learning, learned, seeds, materialize_grads=True)]


def check(function: Callable[..., Any], samples: list[Any], wanted: list[Any], args: Any, **backend: Any) -> None:
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, dynamic=args.dynamic, **backend)
    for got, want in zip(results_of(compiled, samples, args.backward), wanted, strict=True):
        rtol, atol = TOLERANCES.get(getattr(want, "dtype", torch.float32), (None, None))
        torch.testing.assert_close(got, want, rtol=rtol, atol=atol, equal_nan=True)


def judge(op: Any, args: argparse.Namespace) -> tuple[str, str]:
    operator = op.op

    def function(samples: list[Any]) -> list[Any]:
        results = [operator(first, *others, **named) for first, others, named in samples]
        return [it.clone() for it in tree_leaves(results)] if args.copy else results

    try:
        samples = choose_samples(op, args)
        wanted = results_of(function, samples, args.backward)
    except Exception as error:
        return "untraced", repr(error)

    known = len(ascfuse.torch.compiled())
    try:
        check(function, samples, wanted, args, backend="ascfuse", options={"target": args.target, "eager_random": True})
    except Exception as error:
        try:
            check(function, samples, wanted, args, backend="aot_eager")
        except Exception:
            return "untraced", type(error).__name__
        return "wrong" if isinstance(error, AssertionError) else "failed", str(error)

    plans = [it.plan for it in ascfuse.torch.compiled()[known:]]
    left = sorted({call["op"] for plan in plans for call in plan["library_calls"]})
    if left:
        return "library", " ".join(left)
    return "generated" if plans else "view", ""


def is_wanted(op: Any, args: argparse.Namespace) -> bool:
    dtypes = op.supported_backward_dtypes(args.device) if args.backward else op.supported_dtypes(args.device)
    # The `empty` family has no values to compare.
    if getattr(torch, args.dtype) not in dtypes or "empty" in op.name:
        return False
    return (op.supports_autograd or not args.backward) and (not args.names or op.full_name in args.names)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="operators, as OpInfo names them (default: all)")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--device", default="cpu", help="cuda needs --target cuda")
    parser.add_argument("--target", default="ascend950")
    parser.add_argument("--samples", type=int, default=4, help="the most for one operator")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dynamic", action="store_true", help="leave the sizes symbolic")
    parser.add_argument("--backward", action="store_true", help="also compare the gradients")
    parser.add_argument("--copy", action="store_true", help="copy the results, so that kernels read the views")
    args = parser.parse_args()
    if unknown := set(args.names) - {op.full_name for op in op_db}:
        parser.error(f"OpInfo has no operator {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    # OpInfo seeds each call of an operator that may be random, which Dynamo cannot trace. `results_of` seeds instead.
    vars(common_methods_invocations)["wrapper_set_seed"] = lambda op, *others, **named: op(*others, **named)

    counts: Counter[str] = Counter()
    for op in op_db:
        if is_wanted(op, args):
            verdict, detail = judge(op, args)
            counts[verdict] += 1
            print(f"{verdict:9} {op.full_name} {' '.join(detail.split())[:400]}", flush=True)
    print(f"{counts.total()} operators:", ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    return 1 if counts["wrong"] or counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
