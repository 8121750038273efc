//! Finds the results that a Cube core can finish by itself: with a bias before the sum, and a ReLU and a cast after it.

use super::tiles::FRACTAL;
use crate::analysis::loops::{Arg, ArgId, Nest, Product, Products, ValueId, ValueOp, axes_in};
use crate::graph::{BinaryOp, DType, Expr};
use crate::target::ascend::{Arch, Ascend};

#[derive(Clone, Debug)]
pub(crate) struct DirectStore {
    /// A position in the nest's stores.
    pub store: usize,
    /// From one row to the next.
    pub pitch: Expr,
    pub bias: Option<Bias>,
    pub has_relu: bool,
}

/// A value for each column, which are contiguous.
#[derive(Clone, Debug)]
pub(crate) struct Bias {
    pub arg: ArgId,
    /// Of the first column's, over the batch axes.
    pub base: Expr,
}

impl DirectStore {
    pub(super) fn of(
        nest: &Nest,
        products: &Products,
        product: &Product,
        args: &[Arg],
        device: &Ascend,
    ) -> Option<Self> {
        let reads_it = |&store: &usize| nest.reached([nest.stores[store].value], |_| false)[product.sum];
        let [store] = (0..nest.stores.len()).filter(reads_it).collect::<Vec<_>>()[..] else { return None };
        let pitch = row_pitch(nest, products, &nest.stores[store].offset)?;

        let mut value = nest.stores[store].value;
        if let ValueOp::Cast(wide) = nest.values[value].op
            && nest.values[value].dtype.is_half()
        {
            value = wide;
        }
        let is_zero =
            |id: ValueId| matches!(nest.values[id].op, ValueOp::Const(it) if it.dtype == DType::F32 && it.bits == 0);
        let rectified = operands(nest, value, BinaryOp::Max).find(|&(_, other)| is_zero(other));
        value = rectified.map_or(value, |(operand, _)| operand);
        let bias = match operands(nest, value, BinaryOp::Add).find(|&(sum, _)| sum == product.sum) {
            Some((_, addend)) => Some(Bias::of(nest, products, addend, args, device)?),
            None if value == product.sum => None,
            None => return None,
        };
        Some(Self { store, pitch, bias, has_relu: rectified.is_some() })
    }
}

/// The operands of `id` in both orders, if it is an `op`.
fn operands(nest: &Nest, id: ValueId, op: BinaryOp) -> impl Iterator<Item = (ValueId, ValueId)> {
    let orders = match nest.values[id].op {
        ValueOp::Binary(found, a, b) if found == op => Some([(a, b), (b, a)]),
        _ => None,
    };
    orders.into_iter().flatten()
}

/// The pitch of the rows, if Fixpipe can write to `offset`: one call for each run of the innermost row and column axes.
fn row_pitch(nest: &Nest, products: &Products, offset: &Expr) -> Option<Expr> {
    let map = nest.strides(offset);
    let irregular = axes_in(&map.irregular, &[]);
    let column = *products.columns.last()?;
    let width = &nest.axes[column].extent;
    let starts_on_fractals = products.columns.len() == 1 || width.exact_div(&FRACTAL.into()).is_some();
    if !map.strides[column].is(1) || irregular.has(column) || !starts_on_fractals {
        return None;
    }
    let Some(&row) = products.rows.last() else { return Some(width.clone()) };
    (!irregular.has(row) && map.strides[row].never_negative()).then(|| map.strides[row].clone())
}

impl Bias {
    fn of(nest: &Nest, products: &Products, addend: ValueId, args: &[Arg], device: &Ascend) -> Option<Self> {
        let (arg, offset) = nest.plain_load(addend)?;
        let column = products
            .columns
            .iter()
            .fold(Expr::ZERO, |flat, &axis| flat * &nest.axes[axis].extent + nest.axis_var(axis));
        let base = offset - column;
        let is_per_column = axes_in(&base, &[]).is_within(products.batch.iter().copied().collect());
        let has_such_a_table = args[arg].dtype != DType::BF16 || device.arch == Arch::Dav3510;
        (is_per_column && has_such_a_table).then_some(Self { arg, base })
    }
}
