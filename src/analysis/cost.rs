//! A bound on a kernel's time from a device's peak rates. It lets the partitioner skip questions with a plain answer.

use super::loops::{Arg, ArgId, AxisSet, Nest, Value, ValueId, ValueOp};
use crate::graph::expand::Abilities;
use crate::graph::{BinaryOp, DType, Expr, Ranges, UnaryOp};

/// The size that estimates assume for a dimension that is not bound.
pub(crate) const TYPICAL_SIZE: i64 = 256;

/// Estimates within this factor cannot be told apart: it is about their median distance from the simulator's.
pub(crate) const AS_GOOD: f64 = 1.04;

/// How many simple operations one element of a scan is worth.
const SCAN_WEIGHT: f64 = 32.0;

/// The rates of a device that matter when grouping.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rates {
    pub bytes_per_us: f64,
    /// Simple operations on single elements, over the whole device.
    pub operations_per_us: f64,
    pub launch_us: f64,
    /// `None` where a library always does a MatMul better.
    pub dots: Option<DotRates>,
    /// The types that the device's matrix unit multiplies in generated kernels.
    pub matrix_types: &'static [DType],
    /// That unit's peak over the whole device, for factors of 1, 2 and 4 bytes.
    pub multiplications_per_us: [f64; 3],
    /// Whether such a kernel can widen quantised weights on their way to the matrix unit.
    pub widens_weights: bool,
    /// If set, a factor's rows need this many bytes for each core's share of one to be loaded at the full rate.
    pub short_row_bytes: Option<f64>,
    pub abilities: Abilities,
    /// Whether threads work out their own addresses. Then a formula beats a table of indices, and only the order in
    /// memory counts, not that of the axes.
    pub has_free_addressing: bool,
    /// Whether a kernel that walks its rows several times stores an element only after it has last read it.
    pub stores_after_last_read: bool,
    /// If set, only attention and products with at most this many rows or columns are generated. The latter read their
    /// factors through registers, and so can compute them on the way.
    pub skinny_lines: Option<i64>,
}

/// For a MatMul with one thread for each result.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DotRates {
    /// From one term of a sum to the next.
    pub step_us: f64,
    pub products_per_us: f64,
}

impl Rates {
    pub fn work_us(&self, bytes: f64, operations: f64) -> f64 {
        (bytes / self.bytes_per_us).max(operations / self.operations_per_us)
    }

    /// The least time of this many multiplications on the matrix unit.
    pub fn multiplying_us(&self, count: f64, factors: DType) -> f64 {
        count / self.multiplications_per_us[factors.bytes().min(4).ilog2() as usize]
    }
}

/// For a choice that takes `ratio` times the best one's time. A cliff at one size is worse than a little everywhere.
pub(crate) fn loss(ratio: f64) -> f64 {
    let slower = ratio.ln();
    slower + 3.0 * slower * slower
}

pub(crate) fn typical(count: &Expr) -> f64 {
    count.eval(&|_| Some(TYPICAL_SIZE)).unwrap_or(i64::MAX).max(0) as f64
}

/// Sizes to price a dynamic kernel at: every unbound dimension is as near to one size as its range allows.
#[derive(Clone, Copy)]
pub(crate) struct Assumed<'a> {
    pub size: i64,
    pub ranges: &'a Ranges,
}

impl Assumed<'_> {
    pub fn of(self, dimension: &str) -> i64 {
        self.ranges.of(dimension).nearest(self.size)
    }

    pub fn count(self, count: &Expr) -> f64 {
        count.eval(&|dimension| Some(self.of(dimension))).unwrap_or(i64::MAX).max(0) as f64
    }
}

/// The bytes that a nest must move: each access's distinct elements, once.
pub(crate) fn traffic(nest: &Nest, args: &[Arg], sizes: Assumed) -> f64 {
    let variation = nest.variation();
    let bytes = |arg: ArgId, axes: AxisSet| {
        sizes.count(&nest.positions(axes)).min(sizes.count(&args[arg].elements)) * args[arg].dtype.bytes() as f64
    };
    let loads = nest.values.iter().zip(&variation).map(|(value, &axes)| match value.op {
        ValueOp::Load { arg, .. } => bytes(arg, axes),
        _ => 0.0,
    });
    let stores = nest.stores.iter().map(|store| bytes(store.arg, nest.axes_of_store(store)));
    loads.chain(stores).sum()
}

/// How many simple operations a nest is worth.
pub(crate) fn operations(nest: &Nest, sizes: Assumed) -> f64 {
    let loops: Vec<AxisSet> = nest.inner_loops().into_iter().map(|which| nest.axes_of_loop(which)).collect();
    let times = |varies_along: AxisSet| {
        let around = loops.iter().filter(|axes| axes.meets(varies_along));
        sizes.count(&nest.positions(around.fold(nest.outer_axes(), |all, &axes| all | axes)))
    };
    let variation = nest.variation();
    let of_value = |(id, value): (ValueId, &Value)| match value.op {
        ValueOp::Const(_) | ValueOp::Load { .. } => 0.0,
        ValueOp::Unary(op, _) => op.weight() * times(variation[id]),
        ValueOp::Binary(op, ..) => op.weight() * times(variation[id]),
        ValueOp::Reduce { over, .. } => times(variation[id] | nest.axes_of_loop(over)),
        ValueOp::Scan(..) => SCAN_WEIGHT * times(variation[id]),
        _ => times(variation[id]),
    };
    nest.numbered_values().map(of_value).sum()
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
