//! Weights of 2, 4 or 8 bits, packed into bytes, with a scale for each block.

use super::super::OnnxNode;
use super::super::quantization::{dequantize, for_each_in_block};
use super::{lacks, plus_optional};
use crate::graph::error::{Result, ensure};
use crate::graph::{Builder, DType, Expr, Value};

pub fn is_generated(_: &Builder, n: &OnnxNode) -> Result<()> {
    lacks(n, &[], &["weight_prepacked"])
}

fn bits(n: &OnnxNode) -> Result<u32> {
    let bits = n.int("bits", 4)?;
    ensure!([2, 4, 8].contains(&bits), "`bits` cannot be {bits}; use 2, 4 or 8");
    Ok(bits as u32)
}

/// The zero point where none is given.
fn middle(b: &mut Builder, bits: u32) -> Result<Value> {
    b.scalar(DType::F32, f64::from(1 << (bits - 1)))
}

pub fn matmul(b: &mut Builder, n: &OnnxNode) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let bits = bits(n)?;
    let inner = Expr::from(n.count("K")?);
    let columns = Expr::from(n.count("N")?);
    let block = n.count("block_size")?;
    let blocks = inner.ceil_div(block);
    let by_column = |b: &mut Builder, x: Value| b.reshape(x, [columns.clone(), (-1).into()]);
    let for_each_weight = |b: &mut Builder, parameter: Value| {
        let parameter = b.reshape(parameter, [columns.clone(), blocks.clone()])?;
        match n.optional(4) {
            Some(block_of_each) => b.gather(parameter, block_of_each, 1),
            None => for_each_in_block(b, parameter, 1, block, inner.clone()),
        }
    };
    let levels = by_column(b, n.input(1)?).and_then(|bytes| b.unpack(bytes, bits, inner.clone()))?;
    let scales = for_each_weight(b, n.input(2)?)?;
    let zero_points = match n.optional(3) {
        Some(points) if b.dtype(points).is_float() => for_each_weight(b, points)?,
        Some(packed) => {
            let points = by_column(b, packed).and_then(|bytes| b.unpack(bytes, bits, blocks.clone()))?;
            for_each_weight(b, points)?
        }
        None => middle(b, bits)?,
    };
    let weights = dequantize(b, levels, scales, Some(zero_points)).and_then(|weights| b.cast(weights, b.dtype(x)))?;
    let product = b.transpose(weights, &[1, 0]).and_then(|weights| b.matmul(x, weights))?;
    Ok(vec![plus_optional(b, n, product, 5)?])
}

/// The whole table is dequantised and then gathered from. Fused, only the rows that are read are computed.
pub fn gather(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let mut levels = n.input(0)?;
    let scales = n.input(2)?;
    let mut zero_points = n.optional(3);
    ensure!(
        b.rank(scales) == b.rank(levels),
        "the scales {:?} need the rank of {:?}",
        b.shape(scales),
        b.shape(levels)
    );
    let last = b.axis(levels, -1)?;
    let is_packed = b.narrow_type(levels).is_none();
    if is_packed {
        let bits = bits(n)?;
        levels = b.unpack(levels, bits, b.dim(levels, last) * i64::from(8 / bits))?;
        zero_points = zero_points.map(|points| b.unpack(points, bits, b.dim(scales, last))).transpose()?;
    }
    let axis = b.axis(levels, n.int("quantize_axis", 1)?)?;
    let block = n.int("block_size", 128)?;
    ensure!((0..1 << 24).contains(&block), "`block_size` cannot be {block}; use 0 to 2^24");
    let for_each_weight = |b: &mut Builder, parameter: Value| {
        ensure!(b.rank(parameter) == last + 1, "the zero points {:?} need the rank of the data", b.shape(parameter));
        let parameter = b.decoded(parameter)?;
        if block == 0 { Ok(parameter) } else { for_each_in_block(b, parameter, axis, block, b.dim(levels, axis)) }
    };
    let factors = for_each_weight(b, scales)?;
    let zero_points = match zero_points {
        Some(points) => Some(for_each_weight(b, points)?),
        None if is_packed => Some(middle(b, bits(n)?)?),
        None => None,
    };
    let table = dequantize(b, levels, factors, zero_points)?;
    let rows = b.gather(table, n.input(1)?, n.int("gather_axis", 0)?)?;
    b.cast(rows, b.dtype(scales))
}
