"""A user's program on `npu` tensors. test_npu.py runs it, in a process that has the stand-ins."""

import pytest
import torch
import torch_npu

import ascfuse.torch


def step(x, weights, cache, slots):
    scaled = x.exp() * weights
    # PyTorch runs this, between two kernels.
    rows = scaled.i0().softmax(-1)
    cache[slots] = rows
    return rows + 1


def check(compiled, slots):
    x = torch.rand(3, 40)
    weights = torch.rand(40) + 1
    cache = torch.zeros(6, 40)
    # All three are still in the task queue at the launch, and the weights are in a private format.
    ours = x.to("npu") * 2, torch_npu.npu_format_cast(weights.to("npu"), torch_npu.FRACTAL_NZ), cache.to("npu")
    assert torch_npu.queue
    got = compiled(*ours, slots.to("npu"))
    assert got.device.type == "npu"
    torch.testing.assert_close(got.cpu(), step(x * 2, weights, cache, slots))
    torch.testing.assert_close(ours[2].cpu(), cache)


compiled = torch.compile(step, backend="ascfuse", fullgraph=True, options={"wait": True})
check(compiled, torch.tensor([4, 0, 2]))
check(compiled, torch.tensor([1, 5, 3]))
[plan] = ascfuse.torch.plans()
assert (plan["target"], plan["soc"]) == ("ascend910b", "Ascend910B3")
assert [call["op"] for call in plan["library_calls"]] == ["aten.i0.default"]
with pytest.raises(ascfuse.RunError, match=r"on_npu\.py"):
    check(compiled, torch.tensor([1, 6, 3]))

# The library takes such tensors too, through DLPack.
b = ascfuse.Builder()
b.output("y", b.op("neg", b.input("x", "f32", [9])))
model = ascfuse.compile(b.finish(), target="ascend910b").load_in_process("npu")
x = torch.arange(9.0).to("npu")
y = torch.empty(9, device="npu")
workspace = torch.empty(model.workspace_bytes(), dtype=torch.uint8, device="npu")
model.run({"x": x}, {"y": y}, workspace, stream=torch_npu._C._npu_getCurrentRawStream(0))
assert y.cpu().tolist() == [-it for it in range(9)]
print("all is well")
