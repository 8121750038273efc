"""Everyday graphs that the planner was not tuned on, each with a few sizes that lie far apart."""

from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Everyday:
    graph: Json
    sizes: list[dict[str, int]]


def tensor(name: str, dtype: str, *shape: int | str) -> Json:
    return {"name": name, "dtype": dtype, "shape": shape}


def node(name: str, op: str, *inputs: str | float, **attributes: Any) -> Json:
    return {"name": name, "op": op, "inputs": inputs, **attributes}


def everyday(inputs: list[Json], nodes: list[Json], *sizes: dict[str, int], outputs: str = "y") -> Everyday:
    return Everyday({"version": 1, "inputs": inputs, "nodes": nodes, "outputs": outputs.split()}, list(sizes))


GRAPHS = {
    "causal_softmax": everyday(
        [tensor("x", "f16", "B", 32, "S", "S")],
        [
            node("row", "iota", shape=["S", 1], axis=0),
            node("column", "iota", shape=["S"], axis=0),
            node("keep", "le", "column", "row"),
            node("masked", "select", "keep", "x", -65504),
            node("y", "softmax", "masked"),
        ],
        {"B": 1, "S": 256},
        {"B": 1, "S": 1024},
    ),
    "softmax_vocab": everyday([tensor("x", "f32", "B", 128256)], [node("y", "softmax", "x")], {"B": 8}, {"B": 256}),
    "softmax_any": everyday(
        [tensor("x", "f32", "N", "H")], [node("y", "softmax", "x")], {"N": 1, "H": 250000}, {"N": 500000, "H": 2}
    ),
    "softmax_channels": everyday(
        [tensor("x", "f32", "N", "C", "H", "W")],
        [node("y", "softmax", "x", axis=1)],
        {"N": 1, "C": 150, "H": 128, "W": 128},
        {"N": 8, "C": 21, "H": 129, "W": 129},
    ),
    "greedy": everyday([tensor("x", "f32", "B", 128256)], [node("y", "argmax", "x", axes=[1])], {"B": 1}, {"B": 32}),
    "rope_interleaved": everyday(
        [
            tensor("x", "f16", "B", 32, "S", 128),
            tensor("cos", "f16", 4096, 64),
            tensor("sin", "f16", 4096, 64),
            tensor("at", "i64", "B", "S"),
        ],
        [
            node("pairs", "reshape", "x", shape=["B", 32, "S", 64, 2]),
            node("even", "slice", "pairs", starts=[0], ends=[1], axes=[4]),
            node("odd", "slice", "pairs", starts=[1], ends=[2], axes=[4]),
            node("cos_rows", "gather", "cos", "at"),
            node("sin_rows", "gather", "sin", "at"),
            node("c", "unsqueeze", "cos_rows", axes=[1, 4]),
            node("s", "unsqueeze", "sin_rows", axes=[1, 4]),
            node("even_c", "mul", "even", "c"),
            node("even_s", "mul", "even", "s"),
            node("odd_c", "mul", "odd", "c"),
            node("odd_s", "mul", "odd", "s"),
            node("real", "sub", "even_c", "odd_s"),
            node("imaginary", "add", "even_s", "odd_c"),
            node("turned", "concat", "real", "imaginary", axis=4),
            node("y", "reshape", "turned", shape=["B", 32, "S", 128]),
        ],
        {"B": 2, "S": 512},
        {"B": 16, "S": 1},
    ),
    "rope_table": everyday(
        [tensor("at", "i64", "B", "S"), tensor("rate", "f32", 64)],
        [
            node("column", "unsqueeze", "at", axes=[2]),
            node("position", "cast", "column", dtype="f32"),
            node("half", "mul", "position", "rate"),
            node("angle", "concat", "half", "half", axis=2),
            node("cosine", "cos", "angle"),
            node("sine", "sin", "angle"),
            node("c", "cast", "cosine", dtype="f16"),
            node("s", "cast", "sine", dtype="f16"),
        ],
        {"B": 1, "S": 256},
        {"B": 8, "S": 2048},
        outputs="c s",
    ),
    "cross_entropy_grad": everyday(
        [tensor("x", "f16", "T", 32000), tensor("label", "i64", "T")],
        [
            node("wide", "cast", "x", dtype="f32"),
            node("log_p", "log_softmax", "wide"),
            node("column", "unsqueeze", "label", axes=[1]),
            node("picked", "indirect_load", "log_p", "column", axis=1),
            node("loss", "neg", "picked"),
            node("word", "iota", shape=[32000], axis=0),
            node("is_label", "eq", "word", "column"),
            node("one_hot", "cast", "is_label", dtype="f32"),
            node("p", "exp", "log_p"),
            node("error", "sub", "p", "one_hot"),
            node("scaled", "mul", "error", 0.01),
            node("dx", "cast", "scaled", dtype="f16"),
        ],
        {"T": 128},
        {"T": 1024},
        outputs="loss dx",
    ),
    "group_int8": everyday(
        [tensor("x", "f16", "T", 4096)],
        [
            node("wide", "cast", "x", dtype="f32"),
            node("groups", "reshape", "wide", shape=["T", 32, 128]),
            node("size", "abs", "groups"),
            node("largest", "reduce_max", "size", axes=[2], keep_dims=True),
            node("scale", "div", "largest", 127),
            node("steps", "div", "groups", "scale"),
            node("rounded", "round", "steps"),
            node("y", "cast", "rounded", dtype="i8"),
        ],
        {"T": 8},
        {"T": 4096},
        outputs="y scale",
    ),
    "concat_sum": everyday(
        [tensor("a", "f32", "N", "H"), tensor("b", "f32", "N", "H")],
        [node("both", "concat", "a", "b", axis=1), node("y", "reduce_sum", "both", axes=[1])],
        {"N": 8, "H": 100000},
        {"N": 4096, "H": 300},
    ),
    "concat_columns": everyday(
        [tensor("a", "f32", "N", "H"), tensor("b", "f32", "N", "K")],
        [node("y", "concat", "a", "b", axis=1)],
        {"N": 200000, "H": 3, "K": 1},
        {"N": 4096, "H": 768, "K": 77},
    ),
    "unit_vectors": everyday(
        [tensor("x", "f32", "N", 3)],
        [
            node("squares", "mul", "x", "x"),
            node("total", "reduce_sum", "squares", axes=[1], keep_dims=True),
            node("length", "sqrt", "total"),
            node("y", "div", "x", "length"),
        ],
        {"N": 4096},
        {"N": 1000000},
    ),
    "image_to_planes": everyday(
        [tensor("x", "u8", "N", "H", "W", 3)],
        [
            node("wide", "cast", "x", dtype="f32"),
            node("scaled", "mul", "wide", 1 / 255),
            node("y", "transpose", "scaled", perm=[0, 3, 1, 2]),
        ],
        {"N": 4, "H": 224, "W": 224},
        {"N": 1, "H": 1080, "W": 1920},
    ),
    "count_positive": everyday(
        [tensor("x", "f32", "N", "H")],
        [
            node("is_positive", "gt", "x", 0),
            node("ones", "cast", "is_positive", dtype="i64"),
            node("y", "reduce_sum", "ones", axes=[1]),
        ],
        {"N": 1024, "H": 1024},
        {"N": 32, "H": 100000},
    ),
    "mask_from_ids": everyday(
        [tensor("ids", "i64", "B", "S")],
        [
            node("is_padding", "eq", "ids", 0),
            node("ones", "cast", "is_padding", dtype="f16"),
            node("y", "mul", "ones", -10000),
        ],
        {"B": 8, "S": 128},
        {"B": 256, "S": 2048},
    ),
    "hash_bucket": everyday(
        [tensor("ids", "i64", "B", "F")],
        [node("y", "floor_mod", "ids", 1000003)],
        {"B": 512, "F": 26},
        {"B": 65536, "F": 26},
    ),
    "layernorm_any": everyday(
        [tensor("x", "f16", "T", "H"), tensor("scale", "f16", "H"), tensor("bias", "f16", "H")],
        [node("y", "layer_norm", "x", "scale", "bias")],
        {"T": 50176, "H": 96},
        {"T": 4, "H": 8192},
    ),
    "pad_argmax": everyday(
        [tensor("x", "f32", "N")],
        [node("padded", "pad", "x", low=[1], high=[1]), node("y", "argmax", "padded")],
        {"N": 3000},
        {"N": 3000000},
    ),
}
