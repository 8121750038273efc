#!/usr/bin/env python3
"""Downloads pretrained models, and checks that `ascfuse run` matches onnxruntime on them.

Needs `pip install huggingface_hub onnx onnxruntime sympy numpy`, and for DINOv2 `torch transformers onnxscript`.
Options that this script does not know go to `ascfuse run`.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import common
import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download

# The hidden states are of order 1 to 10, and each layer's f32 sums are taken in another order.
TOLERANCE = 1e-4
# The share of 8-bit values that lie so near a tie that they may be one step apart.
NEAR_TIES = 1e-3


class Trial(NamedTuple):
    """A model's file, and the inputs of each run."""

    model: Path
    runs: list[common.Tensors]
    flags: tuple[str, ...] = ()


def minilm(file: str = "model.onnx") -> Trial:
    """A published file of all-MiniLM-L6-v2, on two token sequences of which the second is padded."""
    mask = (np.arange(19) < np.array([[19], [12]])).astype(np.int64)
    tokens = np.random.default_rng(0).integers(1000, 30000, mask.shape) * mask
    inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}
    return Trial(Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}")), [inputs])


def optimized_minilm(folder: Path) -> Trial:
    """After onnxruntime's optimiser for transformers."""
    from onnxruntime.transformers.optimizer import optimize_model

    trial, path = minilm(), folder / "optimized.onnx"
    optimize_model(str(trial.model), "bert", num_heads=12, hidden_size=384).save_model_to_file(str(path))
    return trial._replace(model=path)


def quantized_minilm(folder: Path) -> Trial:
    """The published quantised file, cut after each DynamicQuantizeLinear.

    One value that rounds the other way changes many in the next layer, so two right runs of the whole model drift
    apart. Here each node's results are outputs, and what follows it reads onnxruntime's results from new inputs.
    """
    trial, path = minilm("model_quantized.onnx"), folder / "quantized.onnx"
    model = onnx.load(trial.model)
    cuts = [name for node in model.graph.node if node.op_type == "DynamicQuantizeLinear" for name in node.output]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in cuts)
    inputs = trial.runs[0]
    recorded = onnxruntime.InferenceSession(model.SerializeToString()).run(cuts, inputs)
    for name, tensor in zip(cuts, recorded, strict=True):
        dtype = onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(f"{name}.given", dtype, tensor.shape))
        inputs[f"{name}.given"] = tensor
    for node in model.graph.node:
        node.input[:] = [f"{name}.given" if name in cuts else name for name in node.input]
    onnx.save(model, path)
    return Trial(path, [inputs])


def dinov2(folder: Path) -> Trial:
    """DINOv2-small as PyTorch exports it with a dynamic image size. One build serves two sizes."""
    import torch
    from transformers import AutoModel

    network, path = AutoModel.from_pretrained("facebook/dinov2-small").eval(), folder / "dinov2.onnx"
    sizes = {"pixel_values": {2: "height", 3: "width"}}
    torch.onnx.export(network, (torch.zeros(1, 3, 70, 98),), path, dynamic_shapes=sizes, verbose=False)
    random = np.random.default_rng(0)
    images = [random.standard_normal((1, 3, *size), np.float32) for size in [(56, 84), (75, 45)]]
    return Trial(path, [{"pixel_values": image} for image in images], ("--dynamic",))


MODELS: dict[str, Callable[[Path], Trial]] = {
    "minilm": lambda _: minilm(),
    "minilm-optimized": optimized_minilm,
    "minilm-quantized": quantized_minilm,
    "dinov2": dinov2,
}


def compare(name: str, actual: common.Tensors, expected: common.Tensors) -> bool:
    """Prints how far the outputs of one run are apart."""
    if any(actual[output].shape != tensor.shape for output, tensor in expected.items()):
        print(f"{name}: the shapes differ")
        return False
    errors = {output: np.abs(actual[output].astype(float) - tensor).ravel() for output, tensor in expected.items()}
    largest = np.max([errors[output].max() for output, tensor in expected.items() if tensor.dtype.kind == "f"])
    print(f"{name} {list(next(iter(expected.values())).shape)}: largest difference from onnxruntime {largest:.1e}")
    levels = [errors[output] for output, tensor in expected.items() if tensor.dtype.kind != "f"]
    if not levels:
        return bool(largest <= TOLERANCE)
    steps = np.concatenate(levels)
    print(f"{name}: {np.count_nonzero(steps)} of {steps.size} quantised values differ, by at most {steps.max():.0f}")
    return bool(largest <= TOLERANCE and steps.max() <= 1 and steps.mean() <= NEAR_TIES)


def check(name: str, folder: Path, passed_on: list[str]) -> bool:
    """Whether every run of the model matches."""
    trial = MODELS[name](folder)
    session = onnxruntime.InferenceSession(trial.model, providers=["CPUExecutionProvider"])
    given, got = folder / "in.npz", folder / "out.npz"
    matches = True
    for inputs in trial.runs:
        common.save(given, inputs)
        files = [str(trial.model), "--inputs", str(given), "--outputs", str(got)]
        subprocess.run([common.binary(), "run", *files, *trial.flags, *passed_on], check=True)
        actual = common.load(got)
        expected = dict(zip([it.name for it in session.get_outputs()], session.run(None, inputs), strict=True))
        matches &= compare(name, actual, expected)
    return matches


def main() -> int:
    """Checks the models that are asked for, or all."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", action="append", choices=MODELS)
    options, passed_on = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        failed = [name for name in options.model or MODELS if not check(name, Path(folder), passed_on)]
    print(f"MISMATCH in {', '.join(failed)}" if failed else "match")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
