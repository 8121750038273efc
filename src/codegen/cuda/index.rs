//! Index expressions in device code. What depends on the dimensions alone is worked out by the launcher and passed in.

use crate::codegen::c;
use crate::codegen::host::DimNames;
use crate::graph::Expr;
use crate::graph::expr::{Atom, Var};
use crate::schedule::cuda::Size;
use std::cell::RefCell;

/// An argument of a device function.
#[derive(Clone)]
pub(super) struct Parameter {
    pub name: String,
    pub declaration: String,
    /// What the launcher passes.
    pub argument: String,
}

pub(super) struct Indexer<'a> {
    dims: &'a DimNames,
    wide: bool,
    parameters: RefCell<Vec<(Expr, bool, Parameter)>>,
}

impl<'a> Indexer<'a> {
    pub fn new(dims: &'a DimNames, wide: bool) -> Self {
        Self { dims, wide, parameters: RefCell::default() }
    }

    pub fn index_type(&self) -> &'static str {
        if self.wide { "int64_t" } else { "int32_t" }
    }

    pub fn parameters(&self) -> Vec<Parameter> {
        self.parameters.borrow().iter().map(|(_, _, parameter)| parameter.clone()).collect()
    }

    /// The expression in the launcher.
    pub fn on_host(&self, size: &Expr) -> String {
        self.dims.print_with(size, &|symbol| Size::named_by(symbol).or(self.dims.name(symbol)).map(str::to_owned))
    }

    pub fn print(&self, expr: &Expr, var: &dyn Fn(Var) -> String) -> String {
        c::expr(expr, &|atom| {
            Some(match atom {
                Atom::Var(which, _) => var(*which),
                Atom::Div(a, b) if atom.has_vars() => format!("quot({}, {})", self.print(a, var), self.divisor(b, var)),
                Atom::Mod(a, b) if atom.has_vars() => format!("rem({}, {})", self.print(a, var), self.divisor(b, var)),
                Atom::Min(a, b) if atom.has_vars() => {
                    format!("least<Index>({}, {})", self.print(a, var), self.print(b, var))
                }
                Atom::Max(a, b) if atom.has_vars() => {
                    format!("greatest<Index>({}, {})", self.print(a, var), self.print(b, var))
                }
                _ => self.passed(&atom.clone().into(), false),
            })
        })
    }

    /// An expression without variables, as one operand.
    pub fn size(&self, size: &Expr) -> String {
        let text = self.print(size, &|_| String::new());
        if size.is_simple() { text } else { format!("({text})") }
    }

    /// `numerator / divisor`, for a numerator that is one operand.
    pub fn quotient(&self, numerator: &str, divisor: &Expr) -> String {
        if divisor.is(1) {
            numerator.to_owned()
        } else {
            format!("quot({numerator}, {})", self.divisor(divisor, &|_| String::new()))
        }
    }

    pub fn remainder(&self, numerator: &str, divisor: &Expr) -> String {
        if divisor.is(1) {
            "0".to_owned()
        } else {
            format!("rem({numerator}, {})", self.divisor(divisor, &|_| String::new()))
        }
    }

    fn divisor(&self, divisor: &Expr, var: &dyn Fn(Var) -> String) -> String {
        if self.wide || divisor.as_const().is_some() || divisor.has_vars() {
            self.print(divisor, var)
        } else {
            self.passed(divisor, true)
        }
    }

    fn passed(&self, size: &Expr, divides: bool) -> String {
        let mut parameters = self.parameters.borrow_mut();
        if let Some((_, _, known)) =
            parameters.iter().find(|(known, as_divisor, _)| known == size && *as_divisor == divides)
        {
            return known.name.clone();
        }
        let value = self.on_host(size);
        let stem = if matches!(size.as_atom(), Some(Atom::Symbol(_))) {
            value.clone()
        } else {
            format!("size{}", parameters.len())
        };
        let (name, kind) = if divides { (format!("by_{stem}"), "Divisor") } else { (stem, self.index_type()) };
        let parameter = Parameter {
            declaration: format!("{kind} {name}"),
            argument: format!("{kind}({value})"),
            name: name.clone(),
        };
        parameters.push((size.clone(), divides, parameter));
        name
    }
}
