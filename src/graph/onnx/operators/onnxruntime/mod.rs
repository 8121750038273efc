//! Operators of onnxruntime's own domain, which its optimiser and its quantiser write into models.

mod attention;
mod fused;
mod group_query;
mod norms;
mod packed;
mod quantized;

pub use quantized::times_quantized;

use super::Handling::{Many, Mostly, One};
use super::{OnnxNode, OperatorTable, grid, quantization, recurrent};
use crate::graph::error::{Result, ensure};
use crate::graph::{Builder, Value};

pub const DOMAIN: &str = "com.microsoft";

pub const OPERATORS: OperatorTable = &[
    ("Attention", Mostly(attention::is_generated, attention::attention)),
    ("BiasAdd", One(|b, n| b.sum_of(&n.all_inputs()?))),
    ("BiasGelu", One(fused::bias_gelu)),
    ("BiasSplitGelu", One(fused::bias_split_gelu)),
    ("DequantizeLinear", One(quantization::dequantize_linear)),
    ("DynamicQuantizeLSTM", Mostly(recurrent::is_generated, recurrent::unroll)),
    ("DynamicQuantizeMatMul", One(quantized::dynamic_product)),
    ("EmbedLayerNormalization", Many(norms::embed_layer_norm)),
    ("FastGelu", One(fused::fast_gelu)),
    ("FusedConv", One(fused::convolution)),
    ("FusedGemm", One(fused::gemm)),
    ("FusedMatMul", One(fused::matmul)),
    ("GatherBlockQuantized", One(packed::gather)),
    ("Gelu", One(|b, n| b.gelu(n.input(0)?))),
    ("GemmFastGelu", One(fused::gemm_fast_gelu)),
    ("GridSample", One(grid::grid_sample)),
    ("GroupNorm", Many(norms::group_norm)),
    ("GroupQueryAttention", Mostly(group_query::is_generated, group_query::attention)),
    ("MatMulIntegerToFloat", One(quantized::product_to_float)),
    ("MatMulNBits", Mostly(packed::is_generated, packed::matmul)),
    ("MultiHeadAttention", Mostly(attention::is_generated, attention::multi_head)),
    ("QAttention", Mostly(attention::is_generated, attention::quantized)),
    ("QEmbedLayerNormalization", Many(norms::quantized_embed_layer_norm)),
    ("QGemm", One(quantized::gemm)),
    ("QLinearAdd", One(|b, n| quantized::binary(b, n, Builder::add))),
    ("QLinearAveragePool", One(quantized::average_pool)),
    ("QLinearConcat", One(quantized::concat)),
    ("QLinearGlobalAveragePool", One(quantized::average_pool)),
    ("QLinearLeakyRelu", One(quantized::leaky_relu)),
    ("QLinearMul", One(|b, n| quantized::binary(b, n, Builder::mul))),
    ("QLinearSigmoid", One(|b, n| quantized::unary(b, n, Builder::sigmoid))),
    ("QLinearSoftmax", One(quantized::softmax)),
    ("QLinearWhere", One(quantized::select)),
    ("QuantizeLinear", One(quantization::quantize_linear)),
    ("QuickGelu", One(fused::quick_gelu)),
    ("RotaryEmbedding", Mostly(|_, n| lacks(n, &[], &["is_packed_batching"]), attention::rotary_embedding)),
    ("SkipGroupNorm", Many(norms::group_norm)),
    ("SkipLayerNormalization", Many(norms::skip_layer_norm)),
    ("SkipSimplifiedLayerNormalization", Many(norms::skip_layer_norm)),
    ("TransposeMatMul", One(fused::matmul)),
];

/// Fails if the node has one of these inputs, or sets one of these flags.
fn lacks(n: &OnnxNode, inputs: &[(usize, &str)], flags: &[&str]) -> Result<()> {
    for (slot, name) in inputs {
        ensure!(n.optional(*slot).is_none(), "{} is not generated with the input `{name}`; export it without", n.op);
    }
    for name in flags {
        ensure!(!n.flag(name, false)?, "{} is not generated with `{name}`; export it without", n.op);
    }
    Ok(())
}

/// `x` plus the input at `slot`, if there is one.
fn plus_optional(b: &mut Builder, n: &OnnxNode, x: Value, slot: usize) -> Result<Value> {
    n.optional(slot).map_or(Ok(x), |addend| b.cast(addend, b.dtype(x)).and_then(|addend| b.add(x, addend)))
}
