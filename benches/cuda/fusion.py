"""Times graphs on an NVIDIA GPU as they are fused and with --no-fuse, beside the planner's estimate.

    python3 cases.py trees | python3 fusion.py

Each line of the input holds the arguments of one `ascfuse compile`, with every dimension bound. ASCFUSE names the
binary, and RIVAL another command to compare with. Times are taken as in peers.py. Indices are drawn below 1,000, or
below N where a line has the word @N.
"""

import ctypes
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from timing import build, device_time, relative_error

Tensor = Any

ASCFUSE = os.environ.get("ASCFUSE", "ascfuse")
COMMANDS = [[ASCFUSE, "compile"], shlex.split(os.environ.get("RIVAL", f"{ASCFUSE} compile --no-fuse"))]
DTYPES = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint", "bool": "bool"}


def random_tensor(tensor: dict[str, Any], indices_below: int) -> Tensor:
    kind = tensor["dtype"].rstrip("0123456789")
    dtype = getattr(torch, DTYPES[kind] + tensor["dtype"][len(kind) :])
    if dtype.is_floating_point:
        return torch.randn(tensor["shape"], device="cuda").to(dtype)
    return torch.randint(2 if kind == "bool" else indices_below, tensor["shape"], device="cuda").to(dtype)


def measure(folder: Path, indices_below: int) -> tuple[float, float, list[Tensor]]:
    """The time of one built model, its estimate and its outputs."""
    plan = json.loads((folder / "plan.json").read_text())
    described = {tensor["name"]: tensor for tensor in plan["tensors"]}
    torch.manual_seed(0)
    inputs = [random_tensor(described[name], indices_below) for name in plan["inputs"]]
    outputs = [random_tensor(described[name], indices_below) for name in plan["outputs"]]
    model = ctypes.CDLL(str(folder / "model.so"))
    model.ascfuse_workspace_bytes.restype = ctypes.c_int64
    workspace = torch.full((model.ascfuse_workspace_bytes(None) + 1,), 0xFF, dtype=torch.uint8, device="cuda")
    pointers = [(ctypes.c_void_p * len(group))(*(it.data_ptr() for it in group)) for group in (inputs, outputs)]

    def launch() -> None:
        code = model.ascfuse_launch(None, None, *pointers, ctypes.c_void_p(workspace.data_ptr()), None)
        assert code == 0, f"ascfuse_launch returned {code}"

    estimates = (variant.get("estimated_us") or 0.0 for kernel in plan["kernels"] for variant in kernel["variants"])
    return device_time(launch)[0], sum(estimates), outputs


def compile_and_build(command: list[str], folder: Path) -> None:
    subprocess.run([*command, "--target", "cuda", "-o", folder], check=True, stdout=subprocess.DEVNULL)
    build(folder)


def main() -> None:
    cases = [line.split() for line in sys.stdin]
    ratios, errors = [], []
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        builds = {}
        for number, words in enumerate(cases):
            arguments = [word for word in words if not word.startswith("@")]
            for side, command in enumerate(COMMANDS):
                folder = Path(scratch) / f"{number}-{side}"
                builds[folder] = pool.submit(compile_and_build, command + arguments, folder)
        pool.shutdown()
        print("case, fused us, its estimate, rival us, its estimate, largest relative difference")
        for number, words in enumerate(cases):
            name = " ".join([Path(words[0]).stem, *(word for word in words[1:] if word != "--dim")])
            below = next((int(word[1:]) for word in words if word.startswith("@")), 1000)
            folders = [Path(scratch) / f"{number}-{side}" for side in range(2)]
            if any(builds[folder].exception() for folder in folders):
                print(name, "FAILED to build")
                continue
            (us, estimate, ours), (rival_us, rival_estimate, theirs) = (measure(folder, below) for folder in folders)
            difference = max(map(relative_error, ours, theirs))
            print(f"{name}, {us}, {estimate:.1f}, {rival_us}, {rival_estimate:.1f}, {difference:.0e}", flush=True)
            ratios.append(us / rival_us)
            errors.append(abs(estimate / us - 1))
    print(f"fused over rival: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")
    print(f"estimates within 25%: {sum(error <= 0.25 for error in errors)} of {len(errors)}")


if __name__ == "__main__":
    main()
