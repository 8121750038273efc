"""Work that is done before it is needed, while a first call would otherwise leave the other cores idle.

None of it reports an error. What fails here is done again when it is needed, and then raises in its usual place.
"""

import os
import threading
from contextlib import suppress
from functools import cache

from ..builder import Builder
from ..compiled import Compiled, Place

THREAD_NAME = "ascfuse-build"


def start_building(compiled: Compiled, place: Place) -> None:
    """Fills the build cache on a thread of its own."""

    def build() -> None:
        with suppress(Exception):
            compiled._native.build_in_process(place)

    # A process that may start no more threads builds at the first call.
    with suppress(RuntimeError):
        threading.Thread(target=build, name=THREAD_NAME).start()


def finish_building() -> None:
    """A forked process would inherit a build's locks and pipes, but not the thread that lets go of them."""
    for thread in threading.enumerate():
        if thread.name == THREAD_NAME and thread.is_alive():
            thread.join()


os.register_at_fork(before=finish_building)


@cache
def ready_cuda_tools(place: Place) -> None:
    """A process's first build also finds the GPU, loads the compilers and builds the host runtime. This is that one."""
    builder = Builder()
    builder.output("y", builder.op("neg", builder.input("x", "f32", [1])))
    start_building(Compiled(builder.finish(), {"target": "cuda"}), place)
