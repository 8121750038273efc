//! A target-neutral estimate of a kernel's time, for comparing ways to group nodes.

use super::loops::{Arg, ArgId, AxisSet, Nest, ValueOp, axes_in};
use crate::graph::{BinaryOp, Expr, UnaryOp};

/// The size that estimates assume for a dimension that is not bound.
pub(crate) const TYPICAL_SIZE: i64 = 256;

/// The rates of a device that matter when grouping.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rates {
    pub bytes_per_us: f64,
    /// Simple operations on single elements, over the whole device.
    pub operations_per_us: f64,
    pub launch_us: f64,
    /// `None` where a library always does a MatMul better.
    pub dots: Option<DotRates>,
}

/// For a MatMul with one thread for each result.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DotRates {
    /// From one term of a sum to the next.
    pub step_us: f64,
    pub products_per_us: f64,
}

impl Rates {
    pub fn kernel_us(&self, nests: &[Nest], args: &[Arg]) -> f64 {
        self.launch_us + nests.iter().map(|nest| self.work_us(traffic(nest, args), operations(nest))).sum::<f64>()
    }

    pub fn work_us(&self, bytes: f64, operations: f64) -> f64 {
        (bytes / self.bytes_per_us).max(operations / self.operations_per_us)
    }
}

pub(crate) fn typical(size: &Expr) -> f64 {
    size.eval(&|_| Some(TYPICAL_SIZE)).unwrap_or(i64::MAX).max(0) as f64
}

/// The bytes that a nest must move: each access's distinct elements, once.
pub(crate) fn traffic(nest: &Nest, args: &[Arg]) -> f64 {
    let variation = nest.variation();
    let bytes = |arg: ArgId, axes: AxisSet| {
        typical(&nest.positions(axes)).min(typical(&args[arg].elements)) * args[arg].dtype.bytes() as f64
    };
    let loads = nest.values.iter().zip(&variation).map(|(value, &axes)| match value.op {
        ValueOp::Load { arg, .. } => bytes(arg, axes),
        _ => 0.0,
    });
    let stores = nest.stores.iter().map(|store| bytes(store.arg, axes_in(&store.offset, &variation)));
    loads.chain(stores).sum()
}

fn operations(nest: &Nest) -> f64 {
    let reduced = nest.reduced_axes();
    let (rows, all) = (typical(&nest.positions(!reduced)), typical(&nest.positions(AxisSet::ALL)));
    let cost = |(value, axes): (&super::loops::Value, AxisSet)| {
        let weight = match value.op {
            ValueOp::Const(_) | ValueOp::Load { .. } => 0.0,
            ValueOp::Unary(op, _) => op.weight(),
            ValueOp::Binary(op, ..) => op.weight(),
            _ => 1.0,
        };
        weight * if axes.meets(reduced) || matches!(value.op, ValueOp::Reduce { .. }) { all } else { rows }
    };
    nest.values.iter().zip(nest.variation()).map(cost).sum()
}

impl UnaryOp {
    /// Roughly how many simple operations this one is worth.
    pub(crate) fn weight(self) -> f64 {
        match self {
            Self::Neg | Self::Abs | Self::Not | Self::Floor | Self::Ceil | Self::Trunc | Self::Round => 1.0,
            Self::Sqrt | Self::Exp | Self::Log => 4.0,
            Self::Exp2 | Self::Log2 | Self::Sigmoid => 10.0,
            Self::Expm1 | Self::Log1p | Self::Tanh => 22.0,
            Self::Erf | Self::Sin | Self::Cos | Self::Atan => 35.0,
        }
    }
}

impl BinaryOp {
    pub(crate) fn weight(self) -> f64 {
        match self {
            Self::Div => 4.0,
            Self::Rem => 20.0,
            Self::Pow => 70.0,
            _ => 1.0,
        }
    }
}
