//! Launch-time arithmetic: named sizes, and the conditions that choose a variant. Both fold away for fixed shapes.

use crate::graph::{Expr, Ranges};
use std::fmt;

/// Starts the symbol of a [`Size`], which no dimension's name can.
const MARK: char = '\0';

#[derive(Clone, Debug)]
pub(crate) struct Size {
    pub name: &'static str,
    pub value: Expr,
    /// Whether the value is then raised to a power of two.
    pub power_of_two: bool,
}

impl Size {
    /// The name of the size that `symbol` stands for, if it is no dimension.
    pub fn named_by(symbol: &str) -> Option<&str> {
        symbol.strip_prefix(MARK)
    }

    pub fn symbol_name(&self) -> String {
        format!("{MARK}{}", self.name)
    }

    /// The expression with sizes under their plain names, for people.
    pub fn shown(expr: &Expr) -> Expr {
        expr.bind(&|symbol| Self::named_by(symbol).map(Expr::symbol))
    }
}

/// The values of the dimensions, and of the sizes that a launcher has worked out from them.
#[derive(Clone)]
pub(crate) struct Known<'a> {
    dims: &'a dyn Fn(&str) -> i64,
    sizes: Vec<(&'static str, i64)>,
}

impl<'a> Known<'a> {
    pub fn new(dims: &'a dyn Fn(&str) -> i64) -> Self {
        Self { dims, sizes: Vec::new() }
    }

    pub fn with(&self, sizes: &[Size]) -> Self {
        let mut known = self.clone();
        for size in sizes {
            let value = known.value(&size.value);
            known.sizes.push((size.name, if size.power_of_two { power_of_two(value) } else { value }));
        }
        known
    }

    pub fn symbol(&self, symbol: &str) -> i64 {
        let size = self.sizes.iter().find(|(name, _)| Size::named_by(symbol) == Some(name));
        size.map_or_else(|| (self.dims)(symbol), |(_, value)| *value)
    }

    /// The largest integer, for one that overflows.
    pub fn value(&self, size: &Expr) -> i64 {
        size.eval(&|symbol| Some(self.symbol(symbol))).unwrap_or(i64::MAX)
    }

    pub fn meets(&self, conditions: &[SizeTest]) -> bool {
        conditions.iter().all(|condition| match condition {
            SizeTest::AtMost(low, high) => self.value(low) <= self.value(high),
            SizeTest::Multiple(size, of) => self.value(size) % of == 0,
        })
    }
}

#[derive(Default)]
pub(super) struct SizeTable(pub Vec<Size>);

impl SizeTable {
    pub fn name(&mut self, name: &'static str, value: Expr) -> Expr {
        if value.as_const().is_some() { value } else { self.push(Size { name, value, power_of_two: false }) }
    }

    pub fn power_of_two(&mut self, name: &'static str, value: Expr) -> Expr {
        match value.as_const() {
            Some(value) => power_of_two(value).into(),
            None => self.push(Size { name, value, power_of_two: true }),
        }
    }

    fn push(&mut self, size: Size) -> Expr {
        let symbol = Expr::symbol(&size.symbol_name());
        self.0.push(size);
        symbol
    }
}

/// The least power of two that is at least `value`.
pub(super) fn power_of_two(value: i64) -> i64 {
    (value.clamp(1, 1 << 62) as u64).next_power_of_two() as i64
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum SizeTest {
    AtMost(Expr, Expr),
    Multiple(Expr, i64),
}

impl SizeTest {
    pub(super) fn at_most(low: impl Into<Expr>, high: impl Into<Expr>) -> Self {
        Self::AtMost(low.into(), high.into())
    }

    /// The condition itself, or a constant one if the ranges of the dimensions decide it.
    pub(super) fn within(self, ranges: &Ranges) -> Self {
        match &self {
            Self::AtMost(low, high) if ranges.prove(low, high) => Self::at_most(0, 0),
            Self::AtMost(low, high) if ranges.prove(&(high + 1), low) => Self::at_most(1, 0),
            _ => self,
        }
    }

    pub(super) fn decided(&self) -> Option<bool> {
        match self {
            Self::AtMost(low, high) if low.never_exceeds(high) => Some(true),
            Self::AtMost(low, high) => (high + 1).never_exceeds(low).then_some(false),
            Self::Multiple(value, of) => value.modulo(*of).as_const().map(|rest| rest == 0),
        }
    }
}

/// The conditions that are left for the launch; `None` if one cannot hold.
pub(super) fn undecided(conditions: Vec<SizeTest>) -> Option<Vec<SizeTest>> {
    let mut open = Vec::new();
    for condition in conditions {
        match condition.decided() {
            Some(false) => return None,
            None if !open.contains(&condition) => open.push(condition),
            _ => {}
        }
    }
    Some(open)
}

impl fmt::Display for SizeTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtMost(low, high) => write!(f, "{low} <= {high}"),
            Self::Multiple(value, of) => write!(f, "{of} divides {value}"),
        }
    }
}
