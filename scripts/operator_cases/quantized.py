"""What onnxruntime's quantisers write, and types of fewer than 16 bits."""

import ml_dtypes
import numpy as np
from onnx import TensorProto

from .case import Case


def dynamic() -> Case:
    """Operators with quantised weights and float results."""
    c = Case("dynamic_quantization", [{"B": 2, "S": 3}])
    x, levels = c.floats("B", "S", 8), c.integers(0, 256, "B", "S", 8, dtype=np.uint8)
    w, bias, point = c.levels(np.int8, -64, 64, 8, 12), c.weights(12), c.constant(120, np.uint8)
    c.show("ms.DynamicQuantizeMatMul", x, w, c.scales(12), c.levels(np.int8, -9, 9, 12), bias)
    c.show("ms.MatMulIntegerToFloat", levels, w, c.scales(), c.scales(12), point, "", bias)
    scales, mask = (c.scales(), c.scales()), c.constant([3, 2], np.int32)
    c.show("ms.QAttention", levels, w, bias, *scales, mask, point, c.constant(3, np.int8), num_heads=2)
    tables = [c.levels(np.uint8, 0, 256, *shape) for shape in [(7, 8), (5, 8), (2, 8), (8,), (8,)]]
    tokens, segments = c.integers(0, 7, "B", "S"), c.integers(0, 2, "B", "S")
    parameters = [c.scales() for _ in tables] + [c.levels(np.uint8, 100, 150) for _ in tables]
    c.show("ms.QEmbedLayerNormalization", tokens, segments, *tables, segments, *parameters, results=2)
    weights = c.levels(np.int8, -64, 64, 2, 4, 12), c.levels(np.int8, -64, 64, 2, 3, 12)
    parameters = [c.scales(2), c.levels(np.int8, -9, 9, 2), c.scales(2, 12), c.levels(np.int8, 0, 1, 2, 12)]
    # onnxruntime quantises the state of each thread's rows apart, so only a batch of 1 has one answer.
    inputs = c.floats(3, 1, 4), *weights, c.weights(2, 24), "", "", "", "", *parameters
    c.show("ms.DynamicQuantizeLSTM", *inputs, results=3, hidden_size=3, direction="bidirectional")
    # Each sum passes 2^24.
    bright = c.integers(250, 256, 1, 40, 3, 4, dtype=np.uint8)
    c.show("ConvInteger", bright, c.levels(np.uint8, 250, 256, 2, 40, 3, 3), c.constant(1, np.uint8))
    return c


def static() -> Case:
    """Operators from 8 bits to 8 bits."""
    c = Case("static_quantization")

    def operand(*shape: int) -> tuple[str, str, str]:
        return c.integers(0, 256, *shape, dtype=np.uint8), c.scales(), c.levels(np.uint8, 100, 150)

    x, y, image = operand(3, 4), operand(3, 4), operand(1, 2, 4, 4)
    result = c.constant(0.037), c.constant(110, np.uint8)
    c.show("ms.QLinearAdd", *x, *operand(4), *result)
    c.show("ms.QLinearMul", *x, *y, *result)
    c.show("ms.QLinearSigmoid", *x, *result)
    c.show("ms.QLinearLeakyRelu", *x, *result, alpha=0.3)
    c.show("ms.QLinearSoftmax", *x, c.constant(1 / 256), c.constant(0, np.uint8), opset=13, axis=0)
    c.show("ms.QLinearWhere", c.integers(0, 2, 3, 4, dtype=np.bool_), *x, *y, *result)
    c.show("ms.QLinearConcat", *result, *x, *y, axis=1)
    c.show("ms.QLinearGlobalAveragePool", *image, *result, channels_last=1)
    c.show("ms.QLinearAveragePool", *image, *result, kernel_shape=[2, 2])
    c.show("ms.QLinearAveragePool", *image, *result, kernel_shape=[2, 3], channels_last=1)
    w = c.levels(np.int8, -64, 64, 5, 4), c.scales(5), c.levels(np.int8, 0, 1, 5)
    c.show("ms.QGemm", *x, *w, c.levels(np.int32, -999, 999, 5), *result, transB=1, alpha=0.5)
    c.show("ms.QGemm", *x, *w, transB=1)
    filters = c.levels(np.int8, -32, 32, 3, 2, 3, 3), c.scales(3), c.levels(np.int8, 0, 1, 3)
    c.show("QLinearConv", *image, *filters, *result, c.levels(np.int32, -999, 999, 3), pads=[1, 1, 0, 0])
    return c


def packed() -> Case:
    """Weights in blocks. The last block is short, and a row has an odd number of them."""
    c = Case("packed_weights", [{"S": 3}])
    x, rows = c.floats("S", 40), c.integers(-4, 4, "S", dtype=np.int64)
    for bits in (2, 4, 8):
        inputs = x, c.levels(np.uint8, 0, 256, 5, 3, 2 * bits), c.scales(5, 3)
        points = c.levels(np.uint8, 0, 256, 5, (3 * bits + 7) // 8)
        c.show("ms.MatMulNBits", *inputs, K=40, N=5, bits=bits, block_size=16)
        c.show("ms.MatMulNBits", *inputs, points, "", c.weights(5), K=40, N=5, bits=bits, block_size=16)
    inputs = x, c.levels(np.uint8, 0, 256, 5, 3, 8), c.scales(5, 3)
    c.show("ms.MatMulNBits", *inputs, c.weights(5, 3), K=40, N=5, bits=4, block_size=16)
    groups = c.constant(np.arange(40) % 3, np.int32)
    c.show("ms.MatMulNBits", *inputs, "", groups, K=40, N=5, bits=4, block_size=16)
    table, points = c.levels(np.uint8, 0, 256, 4, 24), c.levels(np.uint8, 0, 256, 4, 2)
    c.show("ms.GatherBlockQuantized", table, rows, c.scales(4, 3), block_size=16)
    c.show("ms.GatherBlockQuantized", table, rows, c.scales(4, 3), points, block_size=16)
    table, points = c.levels(ml_dtypes.int4, -8, 8, 4, 19), c.levels(ml_dtypes.int4, -8, 8, 4, 2)
    c.show("ms.GatherBlockQuantized", table, rows, c.scales(4, 2), points, block_size=16)
    c.show("DequantizeLinear", table, c.scales(4, 2), points, block_size=16)
    c.show("DequantizeLinear", c.levels(ml_dtypes.uint4, 0, 16, 3, 6), c.scales(3), axis=0)
    return c


def narrow() -> Case:
    """Every float8 value, and values at and between them on their way to float8 and int4."""
    c = Case("narrow_types")
    formats = {
        TensorProto.FLOAT8E4M3FN: ml_dtypes.float8_e4m3fn,
        TensorProto.FLOAT8E4M3FNUZ: ml_dtypes.float8_e4m3fnuz,
        TensorProto.FLOAT8E5M2: ml_dtypes.float8_e5m2,
        TensorProto.FLOAT8E5M2FNUZ: ml_dtypes.float8_e5m2fnuz,
    }
    sizes = np.outer(2.0 ** np.arange(-19, 18), np.arange(16, 32) / 16).ravel()
    # Without saturation onnxruntime departs from the standard on these three, which round up past the largest value.
    sizes = sizes[~np.isin(sizes, [480, 61440, 63488])]
    values = np.concatenate([sizes, -sizes[::3], [0.0, -0.0, 1e30, np.nan]])
    x = c.given([len(values)], lambda *_: values, np.float32)
    for code, dtype in formats.items():
        c.show("Cast", c.constant(np.arange(256, dtype=np.uint8).view(dtype)), to=TensorProto.FLOAT)
        for saturate in (0, 1):
            c.show("Cast", c.op("Cast", x, to=code, saturate=saturate), to=TensorProto.FLOAT)
    x, scales = c.floats(4, 6), c.constant([0.25, 0.125, 0.3, 0.01])
    for points in (c.levels(ml_dtypes.int4, -3, 3, 4), c.levels(ml_dtypes.float8_e4m3fn, 0, 1, 4)):
        c.show("DequantizeLinear", c.op("QuantizeLinear", x, scales, points, axis=0), scales, points, axis=0)
    return c


def cases() -> list[Case]:
    """This module's cases."""
    return [dynamic(), static(), packed(), narrow()]
