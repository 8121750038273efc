//! CumSum and CumProd. A target that scans rows gets the primitive.
//!
//! For any other they are seen from the result: each element reduces over those that reach it. That is quadratic, so a
//! long row is cut into blocks. An element then reduces over its own block, and takes the rest from a scan of the
//! blocks' totals.

use super::{ScannedAxes, Site, masked, positions, resized};
use crate::graph::error::Result;
use crate::graph::{BinaryOp, Builder, CompareOp, DType, Expr, Op, PadMode, ReduceOp, Value};

/// Comparing this many pairs costs about as much as the launches that blocks would add.
const FEW_PAIRS: i64 = 1 << 20;
/// Short rows gain less from blocks, so they take them only for many more.
const SHORT_ROW: i64 = 64;
const MANY_PAIRS: i64 = 1 << 25;
/// The lengths of blocks, from the elements upwards. The first ones are short enough to be unrolled.
const BLOCKS: [i64; 4] = [8, 8, 64, 64];
/// A row of unknown length takes every level, however short it turns out, so it gets fewer.
const FEWER_BLOCKS: [i64; 2] = [64, 64];
/// A row up to this long is a reduction that is unrolled, and so fuses with anything.
const UNROLLED_ROW: i64 = 8;
/// One core scans a whole row. So few rows, if longer than this, take more than the two launches that blocks add.
const FEW_ROWS: i64 = 16;
const LONG_ROW: i64 = 1 << 15;
const SHARED_BLOCKS: [i64; 1] = [2048];
/// Where each core takes a few dozen columns, it needs this many to keep all busy. That matters only for long ones.
const MANY_COLUMNS: i64 = 4096;
const LONG_COLUMN: i64 = 2048;
/// What a dynamic size counts as among the columns. Too few columns lose far more than needless blocks do.
const UNKNOWN_SIDE: i64 = 8;

#[derive(Clone, Copy)]
struct Scan {
    op: ReduceOp,
    axis: usize,
    is_exclusive: bool,
    is_reversed: bool,
    is_primitive: bool,
}

pub(super) fn scan(b: &mut Builder, site: &Site) -> Result<Option<Vec<Value>>> {
    let x = site.operands[0];
    let axis = b.constant_elements(site.operands[1]).filter(|axis| axis.len() == 1);
    let Some(axis) = axis.and_then(|axis| axis[0].to_expr()?.as_const()) else { return Ok(None) };
    let wide = b.widen(x)?;
    let axis = b.axis(x, axis)?;
    let length = b.dim(x, axis);
    let is_short = site.ranges.prove(&length, &UNROLLED_ROW.into());
    let rows = Expr::product(&resized(b.shape(x), axis, &Expr::ONE));
    let is_innermost = b.shape(x)[axis + 1..].iter().all(|side| side.is(1));
    let is_wide = rows.eval(&|_| Some(UNKNOWN_SIDE)).is_none_or(|columns| columns >= MANY_COLUMNS);
    let suits_columns = is_wide || site.ranges.prove(&length, &LONG_COLUMN.into());
    let can_scan = match site.target.scanned_axes {
        ScannedAxes::None => false,
        ScannedAxes::InnermostOrWide => is_innermost || suits_columns,
        ScannedAxes::Any => true,
    };
    let scan = Scan {
        op: if site.call.op == "CumSum" { ReduceOp::Sum } else { ReduceOp::Prod },
        axis,
        is_exclusive: site.call.int("exclusive", 0) != 0,
        is_reversed: site.call.int("reverse", 0) != 0,
        is_primitive: can_scan && !is_short && matches!(b.dtype(wide), DType::F32 | DType::I32),
    };
    let leaves_cores_idle = site.ranges.prove(&rows, &FEW_ROWS.into()) && !site.ranges.prove(&length, &LONG_ROW.into());
    let blocks: &[i64] = match scan.is_primitive {
        true if leaves_cores_idle && !site.target.splits_scans => &SHARED_BLOCKS,
        true => &[],
        false if length.as_const().is_some() => &BLOCKS,
        false => &FEWER_BLOCKS,
    };
    let mut result = in_blocks(b, site, scan, wide, blocks)?;
    if scan.op == ReduceOp::Prod && b.dtype(wide).is_float() {
        // A stretch is multiplied before what precedes it is. If it overflows, a zero before it would give NaN.
        let signs = without_sizes(b, wide)?;
        let signs = in_blocks(b, site, scan, signs, blocks)?;
        let is_zero = b.compare_with(signs, CompareOp::Eq, 0.0)?;
        result = b.select(is_zero, signs, result)?;
    }
    Ok(Some(vec![b.cast(result, b.dtype(x))?]))
}

/// 1 or -1 for each float but zero, infinity and NaN, which stay. No product of those overflows.
fn without_sizes(b: &mut Builder, x: Value) -> Result<Value> {
    let size = b.abs(x)?;
    let is_not_zero = b.compare_with(size, CompareOp::Gt, 0.0)?;
    let is_finite = b.compare_with(size, CompareOp::Lt, f64::INFINITY)?;
    let has_a_size = b.and(is_not_zero, is_finite)?;
    let sign = b.number_then(1.0, BinaryOp::CopySign, x)?;
    b.select(has_a_size, sign, x)
}

fn in_blocks(b: &mut Builder, site: &Site, scan: Scan, x: Value, blocks: &[i64]) -> Result<Value> {
    let axis = scan.axis;
    let shape = b.shape(x);
    let length = &shape[axis];
    let pairs = b.node(x).elements() * length;
    let is_at_most = |size: &Expr, most: i64| site.ranges.prove(size, &most.into());
    let is_short = is_at_most(length, SHORT_ROW) && (length.as_const().is_none() || is_at_most(&pairs, MANY_PAIRS));
    let is_small = is_short || is_at_most(length, 2 * UNROLLED_ROW) || is_at_most(&pairs, FEW_PAIRS);
    let Some((&block, further)) = blocks.split_first().filter(|_| !is_small) else { return whole_rows(b, scan, x) };

    let count = length.ceil_div(block);
    let whole = &count * block;
    let none = vec![Expr::ZERO; shape.len()];
    let filler = b.fill(scan.op.neutral(b.dtype(x)), Vec::new())?;
    let after = resized(none.clone(), axis, &(&whole - length));
    let padded = if after == none { x } else { b.pad_with(x, &none, &after, PadMode::Constant, Some(filler))? };
    let grid = [&shape[..axis], &[count, block.into()], &shape[axis + 1..]].concat();
    let grid = b.view_as(padded, grid)?;

    let totals = b.over(grid, &[axis as i64 + 1], false, |b, axes| b.reduce(scan.op, grid, axes))?;
    let carried = in_blocks(b, site, Scan { is_exclusive: true, ..scan }, totals, further)?;
    let carried = b.unsqueeze(carried, &[axis as i64 + 1])?;
    let own = whole_rows(b, Scan { axis: axis + 1, ..scan }, grid)?;
    let result = b.binary(scan.op.step(), carried, own)?;
    let result = b.view_as(result, resized(shape.clone(), axis, &whole))?;
    if after == none { Ok(result) } else { b.narrow(result, axis, Expr::ZERO, length.clone()) }
}

fn whole_rows(b: &mut Builder, scan: Scan, mut x: Value) -> Result<Value> {
    let Scan { op, axis, is_reversed, .. } = scan;
    if !scan.is_primitive {
        return all_pairs(b, scan, x);
    }
    if scan.is_exclusive {
        let none = vec![Expr::ZERO; b.rank(x)];
        let one = resized(none.clone(), axis, &Expr::ONE);
        let (before, after) = if is_reversed { (none, one) } else { (one, none) };
        let filler = b.fill(op.neutral(b.dtype(x)), Vec::new())?;
        let padded = b.pad_with(x, &before, &after, PadMode::Constant, Some(filler))?;
        x = b.narrow(padded, axis, after[axis].clone(), b.dim(x, axis))?;
    }
    b.push(Op::Scan { op, axis, is_reversed }, &[x], b.dtype(x), b.shape(x))
}

fn all_pairs(b: &mut Builder, scan: Scan, x: Value) -> Result<Value> {
    let axis = scan.axis;
    let rank = b.rank(x) + 1;
    let result = positions(b, &b.dim(x, axis), axis, rank)?;
    let term = positions(b, &b.dim(x, axis), axis + 1, rank)?;
    let (earlier, later) = if scan.is_reversed { (result, term) } else { (term, result) };
    let is_counted = if scan.is_exclusive { b.lt(earlier, later)? } else { b.le(earlier, later)? };
    let terms = b.unsqueeze(x, &[axis as i64])?;
    masked(b, scan.op, is_counted, terms, axis + 1)
}
