//! What a user knows of a dimension that stays dynamic: its range, or the formula by which it follows from others.

use super::error::{GraphError, Result, ensure, error, quoted, suggestion};
use super::verify::verify_formula;
use super::{Dims, Expr, Graph, Requirement, limits, parse_size};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

/// What holds of a dimension at every launch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DimRule {
    /// It lies in this range. Kernels are planned for it, and the launch refuses any other size.
    Range {
        /// The least size.
        low: i64,
        /// The greatest size.
        high: i64,
    },
    /// It equals this formula of other dimensions, and is then no dimension of its own.
    Formula(Expr),
}

/// Takes `LOW..HIGH`, in which both ends count and either may be left out, or a formula such as `past + seq`.
impl std::str::FromStr for DimRule {
    type Err = GraphError;

    fn from_str(text: &str) -> Result<Self> {
        let Some((low, high)) = text.split_once("..").filter(|_| !text.contains('`')) else {
            return parse_size(text).map(Self::Formula);
        };
        let end = |end: &str, open: i64| match end.trim() {
            "" => Ok(open),
            end => end.parse().map_err(|_| error!("`{text}` is no range; write two whole numbers, as in 1..4096")),
        };
        Ok(Self::Range { low: end(low, 0)?, high: end(high, limits::ELEMENTS)? })
    }
}

impl fmt::Display for DimRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Range { low, high: limits::ELEMENTS } => write!(f, "{low}.."),
            Self::Range { low, high } => write!(f, "{low}..{high}"),
            Self::Formula(formula) => formula.fmt(f),
        }
    }
}

/// What stands in place of each dimension that is fixed or that follows from others.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bindings(pub BTreeMap<String, Expr>);

impl Bindings {
    /// Fails where `fixed` breaks a rule, or the rules contradict each other.
    pub fn new(fixed: &Dims, rules: &[(String, DimRule)]) -> Result<Self> {
        let mut bindings = Self(fixed.iter().map(|(name, &size)| (name.clone(), size.into())).collect());
        for (name, rule) in rules {
            if let DimRule::Formula(formula) = rule
                && !bindings.0.contains_key(name)
            {
                bindings.define(name, formula)?;
            }
        }
        bindings.requirements(rules)?;
        Ok(bindings)
    }

    fn define(&mut self, name: &str, formula: &Expr) -> Result<()> {
        let formula = self.apply(formula);
        let mut symbols = BTreeSet::new();
        formula.collect_symbols(&mut symbols);
        ensure!(!symbols.contains(name), "the dimension `{name}` cannot follow from itself, as {formula}");
        for known in self.0.values_mut() {
            *known = known.bind(&|other| (other == name).then(|| formula.clone()));
        }
        self.0.insert(name.to_owned(), formula);
        self.0.values().try_for_each(verify_formula)
    }

    pub fn apply(&self, size: &Expr) -> Expr {
        size.bind(&|name| self.0.get(name).cloned())
    }

    /// What the launch still has to check of `rules`.
    pub fn requirements(&self, rules: &[(String, DimRule)]) -> Result<Vec<Requirement>> {
        let mut requirements = Vec::new();
        for (name, rule) in rules {
            let size = self.apply(&Expr::symbol(name));
            let (least, most) = match rule {
                DimRule::Range { low, high } => {
                    let is_range = 0 <= *low && low <= high && *high <= limits::ELEMENTS;
                    ensure!(is_range, "the dimension `{name}` cannot range over {rule}; use 0 <= LOW <= HIGH <= 2^56");
                    (Expr::from(*low), Expr::from(*high))
                }
                DimRule::Formula(formula) => (self.apply(formula), self.apply(formula)),
            };
            let is_formula = matches!(rule, DimRule::Formula(_));
            ensure!(!is_formula || can_be_zero(&(&size - &most)), "{}", breach(name, rule, &size, &most));
            for (low, high) in [(&Expr::ZERO, &size), (&least, &size), (&size, &most)] {
                ensure!(!(high + 1).never_exceeds(low), "{}", breach(name, rule, &size, &most));
                if !low.never_exceeds(high) && !high.is(limits::ELEMENTS) {
                    requirements.push(Requirement { low: low.clone(), high: high.clone(), origin: Arc::default() });
                }
            }
            ensure!(
                !contradict(&requirements),
                "no size of the dimension `{name}` meets both {rule} and the rules before it"
            );
        }
        Ok(requirements)
    }
}

/// False if every term is a multiple of some number that the constant is not, as in `2 * M - 7`.
fn can_be_zero(difference: &Expr) -> bool {
    let common = difference.terms().iter().fold(0, |common, term| gcd(common, term.coefficient.unsigned_abs()));
    difference.constant_term().unsigned_abs().is_multiple_of(common)
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Whether one requirement asks for more of some size than another allows.
fn contradict(requirements: &[Requirement]) -> bool {
    let excludes = |floor: &Requirement, ceiling: &Requirement| {
        floor.high == ceiling.low && (&ceiling.high + 1).never_exceeds(&floor.low)
    };
    requirements.iter().any(|floor| requirements.iter().any(|ceiling| excludes(floor, ceiling)))
}

fn breach(name: &str, rule: &DimRule, size: &Expr, formula_value: &Expr) -> String {
    match rule {
        DimRule::Range { .. } => format!("the dimension `{name}` is {size}, outside its range {rule}"),
        DimRule::Formula(_) if size == formula_value => format!("the dimension `{name}` = {rule} cannot be {size}"),
        DimRule::Formula(formula) if formula == formula_value && formula.as_const().is_none() => {
            format!("the dimension `{name}` must be both {size} and {rule}, which no sizes allow")
        }
        DimRule::Formula(_) => {
            format!("the dimension `{name}` is {size}, but must be {rule}, which is {formula_value}")
        }
    }
}

/// The dimensions that `rules` speak of.
pub(super) fn names_in(rules: &[(String, DimRule)]) -> BTreeSet<Arc<str>> {
    let mut names = BTreeSet::new();
    for (name, rule) in rules {
        names.insert(name.as_str().into());
        if let DimRule::Formula(formula) = rule {
            formula.collect_symbols(&mut names);
        }
    }
    names
}

pub(super) fn ensure_known(name: &str, known: &BTreeSet<Arc<str>>) -> Result<()> {
    ensure!(
        known.contains(name),
        "the model has no dimension `{name}` (it has {}){}",
        quoted(known),
        suggestion(name, known.iter().map(|name| &**name))
    );
    Ok(())
}

impl Graph {
    /// The graph with these rules for its dimensions. [`LoadOptions`](super::LoadOptions) takes them too, and can then
    /// also read a model whose sizes only agree by a formula.
    pub fn constrain(&self, rules: &[(String, DimRule)]) -> Result<Graph> {
        let known = self.dims().into_iter().map(Arc::from).collect();
        names_in(rules).iter().try_for_each(|name| ensure_known(name, &known))?;
        let bindings = Bindings::new(&Dims::new(), rules)?;
        let mut graph = self.clone();
        graph.for_each_expr(&mut |size| *size = bindings.apply(size));
        graph.requirements.retain(|it| !it.low.never_exceeds(&it.high));
        graph.require_first(bindings.requirements(rules)?);
        graph.verify()?;
        Ok(graph)
    }

    /// The user's own rules go first, since they make the clearest complaints.
    pub(super) fn require_first(&mut self, requirements: Vec<Requirement>) {
        self.requirements.splice(0..0, requirements);
    }
}
