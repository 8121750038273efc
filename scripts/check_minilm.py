#!/usr/bin/env python3
"""Downloads the published ONNX file of all-MiniLM-L6-v2 and checks that `ascfuse run` matches onnxruntime on it.

Needs `pip install huggingface_hub onnxruntime numpy`. Options that this script does not know go to `ascfuse run`.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import common
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

# The hidden states are of order 1, and six layers of f32 sums are taken in another order.
TOLERANCE = 1e-4


def main() -> int:
    """Compares the two on a batch of two token sequences, the second of them padded."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--repository", default="Xenova/all-MiniLM-L6-v2")
    options, passed_on = parser.parse_known_args()
    model = hf_hub_download(options.repository, "onnx/model.onnx")
    mask = (np.arange(19) < np.array([[19], [12]])).astype(np.int64)
    tokens = np.random.default_rng(0).integers(1000, 30000, mask.shape) * mask
    inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    with tempfile.TemporaryDirectory() as folder:
        given, got = Path(folder, "in.npz"), Path(folder, "out.npz")
        common.save(given, inputs)
        subprocess.run([common.binary(), "run", model, "--inputs", given, "--outputs", got, *passed_on], check=True)
        actual = common.load(got)
    matches = True
    for output, expected in zip(session.get_outputs(), session.run(None, inputs), strict=True):
        error = float(np.max(np.abs(actual[output.name] - expected)))
        matches &= actual[output.name].shape == expected.shape and error <= TOLERANCE
        print(f"{output.name} {list(expected.shape)}: largest difference from onnxruntime {error:.1e}")
    print("match" if matches else f"MISMATCH: the tolerance is {TOLERANCE}")
    return int(not matches)


if __name__ == "__main__":
    sys.exit(main())
