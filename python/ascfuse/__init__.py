"""An auto-fusion compiler for Huawei Ascend NPUs, with a strict simulator and a CUDA target.

    compiled = ascfuse.compile(ascfuse.Graph.load("model.onnx"), target="ascend910b")
    print(compiled.explain())
    outputs = compiled.run({"x": x})

`ascfuse.torch` is the back end of `torch.compile`. Nothing else here needs PyTorch.
"""

from ._native import VERSION as __version__
from .builder import Builder, Value
from .compiled import Compiled, Options, Session, Timing, compile
from .device_model import DeviceModel
from .errors import Error, InputError, InternalError, RunError
from .graph import Comparison, Graph
from .report import Report

__all__ = [
    "Builder",
    "Comparison",
    "Compiled",
    "DeviceModel",
    "Error",
    "Graph",
    "InputError",
    "InternalError",
    "Options",
    "Report",
    "RunError",
    "Session",
    "Timing",
    "Value",
    "__version__",
    "compile",
]
