//! Finds the results that a Cube core can finish by itself: with a bias before the sum, and a ReLU, a scale and a cast after.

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
    pub outlet: Outlet,
}

/// What Fixpipe does to the sums before it casts them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Outlet {
    pub has_relu: bool,
    /// Integer sums become floats only by way of a scale.
    pub scale: Option<f32>,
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
        let result = nest.values[value].dtype;
        if let ValueOp::Cast(wide) = nest.values[value].op
            && result.is_half()
        {
            value = wide;
        }
        let mut outlet = Outlet::default();
        value = outlet.take_relu(nest, value);
        if can_scale(nest.values[product.sum].dtype, result, device) {
            value = outlet.take_scale(nest, value, product.sum);
            value = outlet.take_relu(nest, value);
        }
        let bias = match operands(nest, value, BinaryOp::Add).find(|&(sum, _)| sum == product.sum) {
            Some((_, addend)) => Some(Bias::of(nest, products, addend, args, device)?),
            None if value == product.sum => None,
            None => return None,
        };
        Some(Self { store, pitch, bias, outlet })
    }
}

impl Outlet {
    /// Each of these takes on the step that makes `value`, if it can, and gives the value before it.
    fn take_relu(&mut self, nest: &Nest, value: ValueId) -> ValueId {
        let is_zero = |id: ValueId| float(nest, id).is_some_and(|number| number.to_bits() == 0);
        let rectified = operands(nest, value, BinaryOp::Max).find(|&(_, other)| is_zero(other));
        self.has_relu |= rectified.is_some();
        rectified.map_or(value, |(operand, _)| operand)
    }

    /// Fixpipe keeps only 10 bits of a scale's mantissa, and applies its ReLU first.
    fn take_scale(&mut self, nest: &Nest, mut value: ValueId, sum: ValueId) -> ValueId {
        const DROPPED_BITS: u32 = (1 << 13) - 1;
        let factor = operands(nest, value, BinaryOp::Mul).find_map(|(it, by)| Some((it, float(nest, by)?)));
        let is_exact = |&(_, by): &(ValueId, f32)| by.is_normal() && by.to_bits() & DROPPED_BITS == 0;
        if let Some((operand, by)) = factor.filter(is_exact).filter(|(_, by)| *by > 0.0 || !self.has_relu) {
            self.scale = Some(by);
            value = operand;
        }
        match nest.values[value].op {
            ValueOp::Cast(whole) if nest.values[whole].dtype == DType::I32 && nest.values[sum].dtype == DType::I32 => {
                self.scale.get_or_insert(1.0);
                whole
            }
            _ => value,
        }
    }
}

/// The modes of Fixpipe that scale. The one from f32 to f32 is left out, since it is good to only about 1e-3.
fn can_scale(sum: DType, result: DType, device: &Ascend) -> bool {
    (sum, result) == (DType::I32, DType::F16) || result.is_half() && device.arch == Arch::Dav3510
}

fn float(nest: &Nest, id: ValueId) -> Option<f32> {
    let ValueOp::Const(number) = nest.values[id].op else { return None };
    (number.dtype == DType::F32).then(|| number.to_f64() as f32)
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
