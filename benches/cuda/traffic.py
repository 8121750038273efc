"""Times a kernel that only moves a given number of bytes, as a limit for one that also computes."""

import ctypes
import shutil
import tempfile
from functools import cache, partial
from pathlib import Path

import torch
from timing import build, device_time

SLOTS = (1, 2, 4, 8)


@cache
def library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(Path(__file__).with_suffix(".cu"), folder)
        build(Path(folder))
        return ctypes.CDLL(f"{folder}/model.so")


def moving_time(read: int, written: int) -> float:
    """Microseconds, at the best of a few block sizes."""
    source = torch.randn(read // 4 + 4, device="cuda")
    target = torch.empty(written // 4 + 4, device="cuda")
    sides = [ctypes.c_int64(it) for it in (source.data_ptr(), read, target.data_ptr(), written)]

    def launch(slots: int) -> None:
        code = library().move_bytes(*sides, slots)
        assert code == 0, f"move_bytes returned {code}"

    return min(device_time(partial(launch, slots))[0] for slots in SLOTS)
