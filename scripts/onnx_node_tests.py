#!/usr/bin/env python3
"""Runs the node tests that ship in the `onnx` package through `ascfuse run`.

A test passes, or is refused with exit status 2. A wrong value or any other ending fails this script.
A test of random numbers can only be run, and does not count as a pass.
Needs `pip install onnx numpy`. Options that this script does not know go to `ascfuse run`.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import common
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase


class Outcome(NamedTuple):
    """How one test ended."""

    verdict: str
    detail: str = ""
    library_calls: frozenset[str] = frozenset()


def as_array(value: object) -> NDArray[Any] | None:
    """A test's value as an array, or None for sequences, optionals and strings."""
    if isinstance(value, onnx.TensorProto):
        value = onnx.numpy_helper.to_array(value)
    if not isinstance(value, (np.ndarray, np.generic)):
        return None
    array = np.asarray(value)
    return array if array.dtype.kind in "fiub" or array.dtype.name == "bfloat16" or is_narrow(array) else None


def is_narrow(array: NDArray[Any]) -> bool:
    """Whether the elements are floats of 8 bits or fewer, or integers of fewer."""
    return re.fullmatch(r"float[468]_.*|u?int[24]", array.dtype.name) is not None


def as_given(array: NDArray[Any]) -> NDArray[Any]:
    """A narrow tensor is passed with a byte for each element: an integer's value, or a float's bits."""
    if not is_narrow(array):
        return array
    if array.dtype.name.startswith("float"):
        return array.view(np.uint8)
    return array.astype(np.uint8 if array.dtype.name.startswith("u") else np.int8)


def is_random(case: TestCase, given: dict[str, NDArray[Any] | None]) -> bool:
    """Whether the expected values come from NumPy's generator, which the standard does not prescribe."""
    assert case.model is not None
    for node in case.model.graph.node:
        options = [given.get(name) for name in node.input[1:]]
        drops = node.op_type == "Dropout" and len(options) == 2 and all(options)
        if drops or node.op_type.startswith(("Bernoulli", "Random")):
            return True
    return False


def difference(actual: NDArray[Any], expected: NDArray[Any], case: TestCase) -> str | None:
    """Compares as the package's own runner does: with the test's tolerances, and two ulps for bfloat16."""
    rtol = case.rtol
    if expected.dtype.name == "bfloat16":
        actual, expected, rtol = actual.view(expected.dtype).astype("f4"), expected.astype("f4"), max(rtol, 2**-6)
    if is_narrow(expected) and expected.dtype.name.startswith("float"):
        actual, expected = actual.view(expected.dtype).astype("f4"), expected.astype("f4")
    expected = as_given(expected)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype} {actual.shape} instead of {expected.dtype} {expected.shape}"
    if expected.dtype.kind == "f":
        same = np.isclose(actual, expected, rtol=rtol, atol=case.atol, equal_nan=True)
    else:
        same = actual == expected
    if np.all(same):
        return None
    return f"{np.sum(~same)} of {np.size(same)} differ, first {actual[~same][0]} instead of {expected[~same][0]}"


def run(case: TestCase, command: list[str]) -> Outcome:
    """Runs each of a test's data sets."""
    assert case.model is not None and case.data_sets is not None
    graph = case.model.graph
    calls: set[str] = set()
    with tempfile.TemporaryDirectory() as folder:
        model, inputs, outputs, stats = (Path(folder, name) for name in ("m.onnx", "in.npz", "out.npz", "stats.json"))
        onnx.save(case.model, model)
        counting = [] if "--on" in command else ["--stats", str(stats)]
        for given, wanted in case.data_sets:
            arrays = {info.name: as_array(value) for info, value in zip(graph.input, given, strict=False)}
            common.save(inputs, {name: as_given(array) for name, array in arrays.items() if array is not None})
            arguments = [str(model), "--inputs", str(inputs), "--outputs", str(outputs), *counting]
            done = subprocess.run(command + arguments, capture_output=True, text=True, check=False)
            if done.returncode != 0:
                return Outcome(
                    "refused" if done.returncode == 2 else "crashed", done.stderr.replace(folder, "").strip()
                )
            if is_random(case, arrays):
                return Outcome("random")
            results = common.load(outputs)
            for info, value in zip(graph.output, wanted, strict=True):
                expected = as_array(value)
                fault = "not a tensor" if expected is None else difference(results[info.name], expected, case)
                if fault:
                    return Outcome("wrong", f"{info.name}: {fault}")
            if counting:
                calls.update(call["op"] for call in json.loads(stats.read_text())["library_calls"])
    return Outcome("passed", library_calls=frozenset(calls))


def main() -> int:
    """Runs the tests and prints a summary."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--filter", default="", help="run only tests whose name matches this regular expression")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--verbose", action="store_true", help="also print each refusal")
    options, passed_on = parser.parse_known_args()
    command = [common.binary(), "run", *passed_on]
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in collect_testcases() if re.search(options.filter, case.name)]
    verdicts: Counter[str] = Counter()
    calls: Counter[str] = Counter()
    with ThreadPoolExecutor(options.jobs) as pool:
        for case, outcome in zip(cases, pool.map(lambda case: run(case, command), cases), strict=True):
            verdicts[outcome.verdict] += 1
            calls.update(outcome.library_calls)
            verdicts["with calls"] += bool(outcome.library_calls)
            if outcome.verdict in ("wrong", "crashed") or (options.verbose and outcome.verdict == "refused"):
                print(f"{outcome.verdict}: {case.name}: {outcome.detail}", flush=True)
    summary = ", ".join(f"{verdicts[name]} {name}" for name in ("passed", "random", "refused", "wrong", "crashed"))
    print(f"onnx {onnx.__version__}, {len(cases)} tests: {summary}")
    if calls:
        print(f"{verdicts['with calls']} of the passes have library calls: {dict(calls.most_common())}")
    return int(bool(verdicts["wrong"] or verdicts["crashed"] or not verdicts["passed"]))


if __name__ == "__main__":
    sys.exit(main())
