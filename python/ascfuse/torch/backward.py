"""Compiles a backward pass while the forward one is being built.

AOTAutograd asks for it only when it first runs. Its own switch for asking sooner would forbid `retain_graph`.
"""

from contextlib import suppress

from torch.fx import GraphModule

from .program import Program, Settings


class EarlyBackward:
    """Serves one captured graph."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._module: GraphModule | None = None
        self._ready: tuple[str, Program] | None = None

    def expect(self, module: GraphModule) -> None:
        """Takes the backward pass as the partitioner has made it."""
        self._module = module

    def compile(self) -> None:
        """The pass may never run, so an error must wait until it does."""
        if self._module is not None:
            with suppress(Exception):
                self._ready = str(self._module.graph), Program(self._module, self._settings)

    def program(self, module: GraphModule) -> Program:
        """For the pass that AOTAutograd asks for, which is a copy of the expected one unless it has changed that."""
        ready, self._ready = self._ready, None
        return ready[1] if ready and ready[0] == str(module.graph) else Program(module, self._settings)
