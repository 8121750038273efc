"""Recurrent layers."""

import numpy as np

from .case import Case


def cases() -> list[Case]:
    """Each cell, with rows of several lengths and with each option."""
    c = Case("recurrent", [{"B": 3}, {"B": 1}])
    x, state = c.floats(3, "B", 2), c.floats(2, "B", 4)
    lengths = c.given(["B"], lambda _, dims: [2, 3, 0][: dims["B"]], np.int32)

    def weights(directions: int, gates: int) -> tuple[str, str, str]:
        width = 4 * gates
        return c.weights(directions, width, 2), c.weights(directions, width, 4), c.weights(directions, 2 * width)

    def show(op: str, *inputs: str, **attributes: object) -> None:
        c.show(op, x, *inputs, results=3 if op == "LSTM" else 2, hidden_size=4, **attributes)

    show("LSTM", *weights(2, 4), lengths, state, c.floats(2, "B", 4), c.weights(2, 12), direction="bidirectional")
    show("LSTM", *weights(1, 4), input_forget=1, clip=0.5)
    show("GRU", *weights(2, 3), lengths, state, direction="bidirectional", linear_before_reset=1)
    functions = ["HardSigmoid", "LeakyRelu"]
    show("GRU", *weights(1, 3), activations=functions, activation_alpha=[0.3, 0.1], activation_beta=[0.4])
    show("RNN", c.weights(1, 4, 2), c.weights(1, 4, 4), "", lengths, direction="reverse", activations=["Relu"])
    return [c]
