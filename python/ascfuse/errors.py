"""The exceptions. Their messages name the node, file or option at fault."""


class Error(Exception):
    """The base of all that ascfuse raises."""


class InputError(Error, ValueError):
    """A graph, tensor or option is invalid or unsupported, or the machine lacks a tool."""


class RunError(Error, RuntimeError):
    """Building or running the kernels failed, as it does at an index out of range."""


class InternalError(Error):
    """A fault in ascfuse itself."""
