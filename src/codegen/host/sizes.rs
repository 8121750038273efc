//! Dimensions and text in host code.

use crate::codegen::c::{self, Code, call};
use crate::graph::Expr;
use crate::graph::expr::Atom;
use crate::schedule::Program;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The C names of a program's dimensions.
pub(crate) struct DimNames {
    names: BTreeMap<Arc<str>, String>,
    /// Each name, and how its value follows from the array `dims`.
    definitions: Vec<(String, String)>,
}

impl DimNames {
    pub fn new(dims: &[Arc<str>]) -> Self {
        let stems: Vec<String> = dims.iter().map(|dim| c::stem(dim)).collect();
        let name = |at: usize| match stems.iter().filter(|stem| **stem == stems[at]).count() {
            1 => format!("dim_{}", stems[at]),
            _ => format!("dim{at}_{}", stems[at]),
        };
        Self {
            names: dims.iter().enumerate().map(|(at, dim)| (dim.clone(), name(at))).collect(),
            definitions: (0..dims.len()).map(|at| (name(at), format!("dims[{at}]"))).collect(),
        }
    }

    /// For code that has the caller's `dims`, which lack the derived ones.
    pub fn of(program: &Program) -> Self {
        let given = program.given_dims();
        let element = |dim: &str| format!("dims[{}]", given.partition_point(|other| **other < *dim));
        let mut names = Self::new(&program.dims.names);
        for ((_, value), dim) in names.definitions.iter_mut().zip(&program.dims.names) {
            let size = program.derived_dims.get(dim).cloned().unwrap_or_else(|| Expr::symbol(dim));
            *value = c::laid_out(0, SizeFunctions::HOST.print(&size, &element));
        }
        names
    }

    pub fn name(&self, dim: &str) -> Option<&str> {
        self.names.get(dim).map(String::as_str)
    }

    /// Each dimension's name and its value.
    pub fn definitions(&self) -> impl Iterator<Item = (String, String)> {
        self.definitions.iter().cloned()
    }

    /// The expression over the helpers of `templates/host/sizes.h`.
    pub fn print(&self, size: &Expr) -> Code {
        SizeFunctions::HOST.print(size, &|symbol| self.name(symbol).unwrap_or(symbol).to_owned())
    }
}

/// What host code calls its arithmetic on sizes.
pub(crate) struct SizeFunctions {
    pub floor_div: &'static str,
    pub ceil_div: &'static str,
    pub floor_mod: &'static str,
    pub min: &'static str,
    pub max: &'static str,
}

impl SizeFunctions {
    /// As `templates/host/sizes.h` defines them.
    pub const HOST: Self =
        Self { floor_div: "floor_div", ceil_div: "ceil_div", floor_mod: "floor_mod", min: "smaller", max: "larger" };

    pub fn print(&self, size: &Expr, symbol: &dyn Fn(&str) -> String) -> Code {
        let call = |name: &str, a: &Expr, b: &Expr| call!(name, self.print(a, symbol), self.print(b, symbol));
        c::polynomial(size, &mut |atom| match atom {
            Atom::Symbol(name) => symbol(name).into(),
            Atom::Div(a, b) => match c::rounded_up(a, b) {
                Some(plain) => call(self.ceil_div, &plain, b),
                None => call(self.floor_div, a, b),
            },
            Atom::Mod(a, b) => call(self.floor_mod, a, b),
            Atom::Min(a, b) => call(self.min, a, b),
            Atom::Max(a, b) => call(self.max, a, b),
            Atom::Of(function, argument) => {
                let (name, [a, b]) = function.call(argument);
                call(&format!("whole_{name}"), &a, &b)
            }
            Atom::Var(..) => Expr::from(atom.clone()).to_string().into(),
        })
    }
}

/// A literal is written in pieces of about this many columns, between which a line may break.
const LITERAL_PIECE_COLUMNS: usize = 80;

/// Any text as a C string literal. Octal escapes end after three digits, so nothing that follows can join them.
pub(crate) fn string_literal(text: &str) -> Code {
    bytes_literal(text.as_bytes())
}

pub(super) fn bytes_literal(bytes: &[u8]) -> Code {
    let mut pieces = Vec::new();
    let mut piece = String::new();
    for &byte in bytes {
        if piece.len() >= LITERAL_PIECE_COLUMNS {
            pieces.push(std::mem::take(&mut piece));
        }
        match byte {
            b'"' | b'\\' | b'?' => piece.extend(['\\', byte as char]),
            b' '..=b'~' => piece.push(byte as char),
            _ => piece.push_str(&format!("\\{byte:03o}")),
        }
    }
    pieces.push(piece);
    let quoted = pieces.into_iter().map(|piece| Code::from(format!("\"{piece}\"")));
    quoted.reduce(Code::and).unwrap_or_default()
}
