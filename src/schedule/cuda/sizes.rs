//! Launch-time arithmetic: named sizes, and the conditions that choose a variant. Both fold away for fixed shapes.

use crate::graph::Expr;
use std::fmt;

/// Starts the symbol of a [`Size`], which no dimension's name can.
const MARK: char = '\0';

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
}

#[derive(Default)]
pub(super) struct Sizes(pub Vec<Size>);

impl Sizes {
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
        let symbol = Expr::symbol(&format!("{MARK}{}", size.name));
        self.0.push(size);
        symbol
    }
}

/// The least power of two that is at least `value`.
pub(super) fn power_of_two(value: i64) -> i64 {
    (value.clamp(1, 1 << 62) as u64).next_power_of_two() as i64
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Condition {
    AtMost(Expr, Expr),
    Multiple(Expr, i64),
}

impl Condition {
    pub(super) fn at_most(low: impl Into<Expr>, high: impl Into<Expr>) -> Self {
        Self::AtMost(low.into(), high.into())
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
pub(super) fn undecided(conditions: Vec<Condition>) -> Option<Vec<Condition>> {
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

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtMost(low, high) => write!(f, "{low} <= {high}"),
            Self::Multiple(value, of) => write!(f, "{of} divides {value}"),
        }
    }
}
