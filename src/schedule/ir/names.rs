//! The names of locals and the ids of memories.

use super::{Isa, Memory};
use crate::graph::{DType, Expr, Scalar};
use crate::schedule::stem;
use rustc_hash::FxHashSet;
use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

/// A local or a memory, as an identifier. Expressions name it by the symbol of the same spelling.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Name(Arc<str>);

/// Tells apart the memories that one scope can see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct MemoryId(u32);

/// Makes identifiers from users' names. Each ends in a suffix of its kind, so none is a keyword or one of our own.
#[derive(Default)]
pub(crate) struct Names {
    taken: FxHashSet<String>,
    memories: u32,
}

impl Names {
    /// For further memories in a scope that has these already.
    pub fn beside<T: Isa>(memories: &[Memory<T>]) -> Self {
        Self {
            taken: memories.iter().map(|memory| memory.name.clone()).collect(),
            memories: memories.iter().map(|memory| memory.id.0 + 1).max().unwrap_or(0),
        }
    }

    pub fn fresh(&mut self, name: &str, suffix: &str) -> String {
        let stem = stem(name);
        let gap = if stem.ends_with(|letter: char| letter.is_ascii_digit()) { "_" } else { "" };
        let numbered = (2..).map(|number| format!("{stem}{gap}{number}_{suffix}"));
        let mut candidates = [format!("{stem}_{suffix}")].into_iter().chain(numbered);
        candidates.find(|candidate| self.taken.insert(candidate.clone())).unwrap_or_default()
    }

    /// A new memory, whose name ends in that of its space.
    pub fn memory<T: Isa>(&mut self, name: &str, dtype: DType, space: T::Space) -> Memory<T> {
        let name = self.fresh(name, &space.to_string());
        self.memory_called(name, dtype, space)
    }

    /// A new memory under a name that the caller knows to be a free identifier.
    pub fn memory_called<T: Isa>(&mut self, name: String, dtype: DType, space: T::Space) -> Memory<T> {
        let id = MemoryId(self.memories);
        self.memories += 1;
        Memory { id, name, dtype, space }
    }

    /// What to call a constant: `one`, `minus_infinity`, `const_0p5`.
    pub fn constant(value: Scalar) -> String {
        let number = value.to_f64();
        let digits = match value.dtype.is_float() {
            true => format!("{:?}", number.abs() as f32),
            false => value.to_int().unsigned_abs().to_string(),
        };
        let size = match digits.trim_end_matches(".0") {
            "0" => "zero".to_owned(),
            "1" => "one".to_owned(),
            "2" => "two".to_owned(),
            "inf" => "infinity".to_owned(),
            "NaN" => return "nan".to_owned(),
            digits => format!("const_{}", digits.replace('.', "p").replace('-', "m")),
        };
        if number.is_sign_negative() { format!("minus_{size}") } else { size }
    }
}

impl Name {
    pub fn symbol(&self) -> Expr {
        Expr::symbol(&self.0)
    }
}

impl From<&str> for Name {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

impl From<String> for Name {
    fn from(name: String) -> Self {
        Self(name.into())
    }
}

impl From<&Name> for Name {
    fn from(name: &Name) -> Self {
        name.clone()
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_constant_is_named_for_its_value() {
        let float = |value| Names::constant(Scalar::from_f64(DType::F32, value));
        let names = [1.0, 10.0, -0.0, 0.5, 1e-5, f64::NEG_INFINITY, f64::NAN].map(float);
        assert_eq!(names, ["one", "const_10", "minus_zero", "const_0p5", "const_1em5", "minus_infinity", "nan"]);
        assert_eq!(Names::constant(Scalar::from_int(DType::I32, -127)), "minus_const_127");
    }
}
