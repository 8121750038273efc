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
from operator_cases import all_cases
from operator_cases.case import Case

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


def record_case(case: Case) -> None:
    """Writes NAME.onnx, and NAME.npz with the tensors of each run K as `K.in.NAME` and `K.out.NAME`."""
    model = DATA / "operators" / f"{case.name}.onnx"
    onnx.save(case.model(), model)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(
        case.model_for_cpu().SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    tensors: common.Tensors = {}
    for run, inputs in enumerate(case.tensors):
        results = zip(session.get_outputs(), session.run(None, inputs), strict=True)
        tensors |= {f"{run}.in.{name}": tensor for name, tensor in inputs.items()}
        tensors |= {f"{run}.out.{output.name}": tensor for output, tensor in results}
    common.save(model.with_suffix(".npz"), tensors)


def main() -> None:
    """Records every workload, model and operator case."""
    for name, spec in json.loads((DATA / "workloads" / "workloads.json").read_text()).items():
        model = DATA / "workloads" / f"{name}.onnx"
        common.save(model.with_suffix(".inputs.npz"), workload_inputs(model, spec))
    for inputs in sorted(DATA.glob("*/*.inputs.npz")):
        record(inputs.with_suffix("").with_suffix(".onnx"))
    cases = all_cases()
    for case in cases:
        record_case(case)
    index = {case.name: {"runs": len(case.runs), "build": case.build} for case in cases}
    (DATA / "operators" / "operators.json").write_text(json.dumps(index, indent=1) + "\n")


if __name__ == "__main__":
    main()
