#!/usr/bin/env python3
"""Exports a pretrained language model, bundles it, and checks that `examples/generate.rs` gives PyTorch's tokens.

Needs `pip install torch onnx transformers==4.46.3`. The bundle runs on the simulator of each Ascend target.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import common
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

TARGETS = ["ascend950", "ascend910b"]


class Step(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """The next token after `ids`, and the cache with their keys and values added. A layer has two tensors in it."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        layers = tuple(zip(past[0::2], past[1::2], strict=True))
        result = self.model.base_model(input_ids=ids, past_key_values=layers, use_cache=True)
        logits = self.model.get_output_embeddings()(result.last_hidden_state[:, -1])
        return logits.argmax(-1), *(tensor for layer in result.past_key_values for tensor in layer)


def export(model: Any, path: Path) -> None:
    """Writes one ONNX file in which both the new tokens and the cache have a dynamic length."""
    ids = torch.zeros(1, 3, dtype=torch.long)
    past = [tensor for layer in model(torch.zeros(1, 5, dtype=torch.long)).past_key_values for tensor in layer]
    names = [f"past.{number}" for number in range(len(past))]
    torch.onnx.export(
        Step(model).eval(),
        (ids, *past),
        str(path),
        input_names=["ids", *names],
        output_names=["next", *(name.replace("past", "present") for name in names)],
        dynamic_axes={"ids": {1: "new"}} | {name: {2: "past"} for name in names},
        dynamo=False,
    )


def generate(bundle: Path, prompt: list[int], count: int) -> list[int]:
    """The tokens that the example prints."""
    example = ["cargo", "run", "--release", "--quiet", "--example", "generate", "--"]
    arguments = [str(argument) for argument in (bundle, count, *prompt)]
    printed = subprocess.run([*example, *arguments], cwd=common.ROOT, check=True, stdout=subprocess.PIPE, text=True)
    return [int(token) for token in printed.stdout.split()]


def main() -> int:
    """Prints PyTorch's text, and each target's."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--prompt", default="A compiler is a program that")
    parser.add_argument("--tokens", type=int, default=12)
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model).eval()
    prompt: list[int] = tokenizer(options.prompt).input_ids

    expected: list[int] = []
    for _ in range(options.tokens):
        expected.append(int(model(torch.tensor([prompt + expected])).logits[0, -1].argmax()))
    print(f"PyTorch: {tokenizer.decode(prompt + expected)!r}")

    matches = True
    with tempfile.TemporaryDirectory() as folder:
        exported = Path(folder, "model.onnx")
        export(model, exported)
        for target in TARGETS:
            bundle = Path(folder, target)
            command = [common.binary(), "compile", str(exported), "--bundle", "--target", target, "-o", str(bundle)]
            subprocess.run(command, check=True)
            tokens = generate(bundle, prompt, options.tokens)
            print(f"{target}: {tokenizer.decode(prompt + tokens)!r}")
            matches &= tokens == expected
    print("match" if matches else "MISMATCH")
    return int(not matches)


if __name__ == "__main__":
    with torch.no_grad():
        sys.exit(main())
