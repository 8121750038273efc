"""The package without PyTorch."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import ascfuse

MODELS = Path(__file__).parents[2] / "tests/data/models"


def lookup() -> ascfuse.Graph:
    b = ascfuse.Builder()
    rows = b.op("gather", b.input("table", "f32", [10, 8]), b.input("ids", "i64", ["T"]), name="rows")
    b.output("y", b.op("softmax", b.op("mul", rows, 0.5)))
    return b.finish()


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@pytest.fixture
def table():
    return np.random.default_rng(0).standard_normal((10, 8), dtype=np.float32)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__


@pytest.mark.parametrize("target", ["ascend950", "ascend910b", "cuda"])
def test_one_build_runs_at_any_size(target, table):
    compiled = ascfuse.compile(lookup(), target=target)
    assert (compiled.plan["target"], compiled.plan["dims"]) == (target, ["T"])
    for ids in (np.array([3]), np.arange(37) % 10):
        np.testing.assert_allclose(compiled.run({"table": table, "ids": ids})["y"], softmax(table[ids] / 2), rtol=1e-5)


def test_a_strided_dlpack_tensor_is_read_in_its_own_order(table):
    flipped = np.asfortranarray(table)[::-1]
    outputs = lookup().reference({"table": OnlyDLPack(flipped), "ids": OnlyDLPack(np.arange(10)[1::3])})
    np.testing.assert_allclose(outputs["y"], softmax(flipped[1::3] / 2), rtol=1e-5)


def test_bf16_and_constants_keep_their_values():
    values = np.array([1.5, -np.inf, 3e38], dtype=ml_dtypes.bfloat16)
    b = ascfuse.Builder()
    b.output("y", b.op("min", b.input("x", "bf16", [3]), b.constant(values)))
    y = b.finish().reference({"x": np.full(3, np.inf, ml_dtypes.bfloat16)})["y"]
    assert (y.dtype, y.tobytes()) == (values.dtype, values.tobytes())


def test_a_check_passes_right_outputs_and_fails_wrong_ones():
    graph = lookup()
    assert ascfuse.compile(graph).check(dims={"T": 5})
    assert ascfuse.compile(graph).check()
    inputs = graph.random_inputs({"T": 5})
    comparison = graph.compare(inputs, {"y": graph.reference(inputs)["y"] + 1})
    assert not comparison
    assert comparison.outputs[0]["mismatches"] == 40


def test_a_dimension_keeps_to_its_range():
    graph = ascfuse.Graph.from_bytes(lookup().to_json().encode(), dims={"T": "2..8"})
    assert graph.to_json() == lookup().constrain({"T": "2..8"}).to_json()
    assert graph.bind({"T": 8}).dims == []
    with pytest.raises(ascfuse.InputError, match="T <= 8"):
        graph.bind({"T": 9})


def test_a_model_is_explained_reported_and_written(tmp_path):
    compiled = ascfuse.compile(ascfuse.Graph.load(MODELS / "bert.onnx"), target="Ascend910B3")
    kernel = compiled.plan["kernels"][0]["name"]
    assert compiled.plan["soc"] == "Ascend910B3"
    assert kernel in compiled.explain()
    shown = compiled._repr_html_()
    assert shown.startswith("<iframe")
    assert kernel in shown
    assert "<script" not in shown
    compiled.write(tmp_path / "out")
    assert (tmp_path / "out/model.h").read_text() == compiled.files["model.h"]


def test_a_bundle_runs_wherever_it_is_moved(tmp_path):
    weights = np.arange(5000, dtype=np.float32)
    b = ascfuse.Builder()
    b.output("y", b.op("add", b.input("x", "f32", [5000]), b.constant(weights)))
    ascfuse.compile(b.finish(), bundle=True).write(tmp_path / "here")
    bundle = ascfuse.Compiled.read_bundle((tmp_path / "here").rename(tmp_path / "there"))
    np.testing.assert_array_equal(bundle.run({"x": weights})["y"], 2 * weights)
    with pytest.raises(ascfuse.InputError, match="plan.json"):
        ascfuse.Compiled.read_bundle(tmp_path)


def test_a_session_estimates_until_it_is_closed(table):
    inputs = {"table": table, "ids": np.arange(10)}
    with ascfuse.compile(lookup()).load() as session:
        [timing] = session.bench(inputs)
    assert timing.estimated
    assert timing.microseconds > 0
    with pytest.raises(ascfuse.InputError, match="closed"):
        session.run(inputs)


def test_errors_name_what_is_at_fault(table):
    b = ascfuse.Builder()
    b.output("y", b.op("add", b.input("x", "f32", [2]), b.input("z", "f32", [3]), name="total"))
    with pytest.raises(ascfuse.InputError, match="`total`"):
        b.finish()
    with pytest.raises(ascfuse.InputError, match="`tagret`"):
        ascfuse.compile(lookup(), tagret="cuda")
    with pytest.raises(ascfuse.InputError, match="`cores`"):
        ascfuse.compile(lookup(), cores="many")

    compiled = ascfuse.compile(lookup())
    with pytest.raises(ascfuse.InputError, match=r"`table`.*f64"):
        compiled.run({"table": table.astype(float), "ids": np.array([1])})
    with pytest.raises(ascfuse.RunError, match="rows"):
        compiled.run({"table": table, "ids": np.array([10])})
    assert compiled.check({"table": table, "ids": np.array([9])})


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("ad", [1], {}, "unknown operator"),
        ("add", [], {}, "add takes 2 inputs"),
        ("add", [np.ones(2)], {}, "an operand is of the type ndarray"),
        ("softmax", [], {"axis": "last"}, "invalid type"),
        ("cast", [], {"dtype": np.float16}, ".* cannot be an attribute"),
    ],
)
def test_a_builders_error_starts_with_the_node(op, operands, attributes, message):
    b = ascfuse.Builder()
    x = b.op("neg", b.input("x", "f32", [2]))
    with pytest.raises(ascfuse.InputError, match=f"^node `mine`: {message}"):
        b.output("y", b.op("neg", b.op(op, x, *operands, name="mine", **attributes)))
        b.finish()


def test_arguments_of_the_wrong_kind_say_what_would_do(table):
    with pytest.raises(ascfuse.InputError, match=r"Graph\.load"):
        ascfuse.compile("model.onnx")
    with pytest.raises(ascfuse.InputError, match="a dict"):
        lookup().reference([table])


def test_a_model_in_this_process_writes_the_callers_tensors(table):
    model = ascfuse.compile(lookup(), target="cuda").load_in_process("sim")
    dims = {"T": 3}
    assert model.outputs(dims) == {"y": ("f32", [3, 8])}
    inputs = {"table": table, "ids": np.array([2, 0, 2])}
    outputs = {"y": np.zeros((3, 8), np.float32)}
    workspace = np.empty(model.workspace_bytes(dims), np.uint8)
    model.run(inputs, outputs, workspace, dims)
    np.testing.assert_allclose(outputs["y"], softmax(table[[2, 0, 2]] / 2), rtol=1e-5)
    with pytest.raises(ascfuse.InputError, match=r"`ids` is i64 \[3\].*\[4\]"):
        model.run(inputs, outputs, workspace, {"T": 4})
    with pytest.raises(ascfuse.InputError, match="`table` is not dense"):
        model.run({**inputs, "table": np.asfortranarray(table)}, outputs, workspace, dims)


def test_other_threads_run_during_a_long_call(tmp_path):
    # The load can only end once this thread, which needs the GIL, has written the model to the pipe.
    program = f"""
import os, threading, ascfuse
os.mkfifo("pipe")
reader = threading.Thread(target=lambda: print(ascfuse.Graph.load("pipe").dims))
reader.start()
with open("pipe", "w") as pipe:
    pipe.write({lookup().to_json()!r})
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, timeout=120) == b"['T']\n"


def test_the_library_leaves_pytorch_alone():
    subprocess.run([sys.executable, "-c", "import ascfuse, sys; assert 'torch' not in sys.modules"], check=True)


def test_the_command_is_installed_and_keeps_its_exit_status():
    def command(*arguments):
        script = Path(sysconfig.get_path("scripts"), "ascfuse")
        return subprocess.run([script, *arguments], capture_output=True, check=False)

    assert json.loads(command("explain", MODELS / "bert.onnx", "--json").stdout)["kernels"]
    assert command("--version").stdout.split() == [b"ascfuse", ascfuse.__version__.encode()]
    assert command("explain", MODELS / "absent.onnx").returncode == 2


def test_a_forked_process_can_compile(tmp_path):
    program = """
import os, signal, ascfuse
b = ascfuse.Builder()
b.output("y", b.op("softmax", b.op("softmax", b.input("x", "f32", ["R", "C"])), axis=0))
graph = b.finish()
ascfuse.compile(graph, target="cuda")
if not os.fork():
    signal.alarm(30)
    ascfuse.compile(graph, target="cuda")
    os._exit(0)
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
