#!/usr/bin/env python3
"""Records onnxruntime's outputs for the models in tests/data, where `cargo test` compares with them.

The reference interpreter cannot see a fault in the ONNX importer; these files can.
Needs `pip install onnx onnxruntime numpy`.
"""

import json
from pathlib import Path
from typing import Any

import common
import numpy as np
import onnx
import onnxruntime

DATA = common.ROOT / "tests" / "data"


def workload_inputs(model: Path, spec: dict[str, Any]) -> common.Tensors:
    """Seeded inputs at the workload's `recorded` sizes."""
    random, dims = np.random.default_rng(1), spec["recorded"]
    inputs: common.Tensors = {}
    for info in onnx.load(model).graph.input:
        tensor = info.type.tensor_type
        shape = [dims[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        values = random.standard_normal(shape)
        if extent := spec.get("ranges", {}).get(info.name):
            values = np.floor(random.uniform(-1, 1, shape) * dims.get(extent, extent))
        elif info.name in spec.get("positive", ()):
            values = np.abs(values)
        inputs[info.name] = values > -0.5 if dtype == np.bool_ else values.astype(dtype)
    return inputs


def record(model: Path) -> None:
    """Writes NAME.outputs.npz for NAME.inputs.npz."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    results = session.run(None, common.load(model.with_suffix(".inputs.npz")))
    names = [output.name for output in session.get_outputs()]
    common.save(model.with_suffix(".outputs.npz"), dict(zip(names, results, strict=True)))


def main() -> None:
    """Records every workload and model."""
    for name, spec in json.loads((DATA / "workloads" / "workloads.json").read_text()).items():
        model = DATA / "workloads" / f"{name}.onnx"
        common.save(model.with_suffix(".inputs.npz"), workload_inputs(model, spec))
    for model in sorted(DATA.glob("*/*.onnx")):
        record(model)


if __name__ == "__main__":
    main()
