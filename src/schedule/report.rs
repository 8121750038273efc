//! What a back end decided for a kernel, as data for the plan and for `explain`.

use crate::analysis::loops::ArgId;
use crate::graph::{Dims, Expr};
use std::collections::BTreeMap;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

/// One of the forms of a kernel, among which the launcher picks the first whose condition holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct VariantReport {
    /// `always`, or a condition on the dimensions.
    pub when: String,
    pub accesses: Vec<AccessReport>,
    /// Lines for people: the skeleton, the tiles, the cores.
    pub tiling: Vec<String>,
    /// The most blocks that a launch uses, if that is known.
    pub cores: Option<u64>,
    /// How many tiles are in flight; above 1, copies overlap with compute.
    pub buffering: u64,
    pub estimated_us: Option<f64>,
    pub at_sizes: AtSizes,
    /// The schedules that lost.
    pub alternatives: Vec<Alternative>,
    /// The map of on-chip memory.
    pub buffers: Vec<Region>,
    /// The loops that take unroll hints.
    pub loops: Vec<String>,
}

type Estimator = dyn Fn(&Dims) -> Option<f64> + Send + Sync + RefUnwindSafe;

/// Asks a variant of a dynamic kernel about given sizes. It is no part of the decision, so all compare equal.
#[derive(Clone, Default)]
pub(crate) struct AtSizes(pub Option<Arc<Estimator>>);

impl AtSizes {
    /// The estimate, if the variant's conditions hold at `dims` and its back end can tell.
    pub fn microseconds(&self, dims: &Dims) -> Option<f64> {
        self.0.as_ref()?(dims)
    }

    /// The same for dimensions that lack those which follow from them.
    pub fn with_derived(&self, derived: &BTreeMap<Arc<str>, Expr>) -> Self {
        let Some(inner) = self.0.clone().filter(|_| !derived.is_empty()) else { return self.clone() };
        let derived = derived.clone();
        Self(Some(Arc::new(move |given: &Dims| {
            let value =
                |(name, size): (&Arc<str>, &Expr)| Some((name.to_string(), size.eval(&|dim| given.get(dim).copied())?));
            inner(&derived.iter().filter_map(value).chain(given.clone()).collect())
        })))
    }
}

impl PartialEq for AtSizes {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl std::fmt::Debug for AtSizes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("AtSizes")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AccessReport {
    pub arg: ArgId,
    /// `contiguous`, `strided`, `broadcast`, `transposed`, `irregular` or `indirect`.
    pub class: &'static str,
    /// `simd`, `simt` or `nddma` on Ascend.
    pub strategy: &'static str,
    /// The way within the strategy, such as `rows` or `window`.
    pub method: &'static str,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Alternative {
    pub name: String,
    /// Its estimate, or why it is not legal.
    pub estimated_us: Result<f64, String>,
}

/// Offsets and sizes are in bytes, at typical sizes for dimensions that are not bound.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Region {
    pub name: String,
    pub offset: u64,
    pub bytes: u64,
}
