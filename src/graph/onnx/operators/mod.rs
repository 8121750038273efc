//! What becomes of each ONNX operator. `docs/operators.md` is generated from these tables.

mod activation;
mod attention;
mod einsum;
mod elementwise;
mod grid;
mod heads;
mod indexing;
mod integer_convolution;
mod layout;
mod library;
mod normalization;
pub mod onnxruntime;
mod quantization;
pub mod random;
mod recurrent;
mod reduction;
mod resize;
mod values;
mod windows;

use super::node::OnnxNode;
use crate::graph::error::{Result, ensure};
use crate::graph::{Builder, Expr, Value};
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

#[derive(Clone, Copy)]
pub enum Handling {
    One(fn(&mut Builder, &OnnxNode) -> Result<Value>),
    Many(fn(&mut Builder, &OnnxNode) -> Result<Vec<Value>>),
    /// Generated where the first function finds no fault, and otherwise as `Declared`.
    Mostly(fn(&Builder, &OnnxNode) -> Result<()>, fn(&mut Builder, &OnnxNode) -> Result<Vec<Value>>),
    /// `If`: the branch that is taken is inlined.
    Branch,
    /// A library call with the results that the model declares.
    Declared,
}

type OperatorTable = &'static [(&'static str, Handling)];

const FAMILIES: &[(&str, OperatorTable)] = &[
    ("Elementwise, activations, comparisons and casts", elementwise::OPERATORS),
    ("Reductions", reduction::OPERATORS),
    ("Normalisations and losses", normalization::OPERATORS),
    ("Layout", layout::OPERATORS),
    ("Indexing", indexing::OPERATORS),
    ("Resampling", resize::OPERATORS),
    ("Constants, shapes and branches", values::OPERATORS),
    ("Quantisation", quantization::OPERATORS),
    ("Random numbers", random::OPERATORS),
    ("Generated around `MatMul`", attention::OPERATORS),
    ("Unrolled, with a `MatMul` for each step", recurrent::OPERATORS),
    ("Generated, unless `--library-call` names them", library::GENERATED),
    ("Library calls that the host can run", library::OPERATORS),
];

/// The rest of the standard.
const DECLARED: &str = "BitCast BlackmanWindow CausalConvWithState Col2Im Compress \
    ConcatFromSequence DFT DeformConv DequantizePacked Det GroupedMatMul HammingWindow \
    HannWindow ImageDecoder LinearAttention LogCumSumExp Loop MaxRoiPool MaxUnpool MelWeightMatrix Multinomial \
    NonMaxSuppression NonZero Optional OptionalGetElement OptionalHasElement Pack \
    RegexFullMatch RoiAlign STFT Scan SequenceAt SequenceConstruct \
    SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap SplitToSequence StringConcat \
    StringNormalizer StringSplit TfIdfVectorizer Unique Unpack";

static BY_NAME: LazyLock<FxHashMap<&str, Handling>> = LazyLock::new(|| {
    let declared = DECLARED.split(' ').map(|name| (name, Handling::Declared));
    FAMILIES.iter().flat_map(|(_, table)| table.iter().copied()).chain(declared).collect()
});

/// The standard's domain is the empty one.
pub fn handling(domain: &str, op: &str) -> Option<Handling> {
    match domain {
        "" => BY_NAME.get(op).copied(),
        onnxruntime::DOMAIN => onnxruntime::OPERATORS.iter().find(|it| it.0 == op).map(|it| it.1),
        _ => None,
    }
}

pub fn names() -> impl Iterator<Item = &'static str> {
    BY_NAME.keys().copied()
}

/// The shape of a value that must have rank `N`.
fn dims<const N: usize>(b: &Builder, x: Value) -> Result<[Expr; N]> {
    b.shape(x).try_into().map_err(|shape| crate::graph::error::error!("it takes a tensor of rank {N}, not {shape:?}"))
}

/// A vector, shaped to broadcast along `axis` of a tensor of rank `rank`.
fn along(b: &mut Builder, vector: Value, axis: usize, rank: usize) -> Result<Value> {
    ensure!(axis < rank, "it takes a tensor of rank {} or more", axis + 1);
    let mut shape = vec![Expr::ONE; rank];
    shape[axis] = b.node(vector).elements();
    b.view_as(vector, shape)
}

/// Repeats each position of `axis` `count` times in a row.
fn repeat_each(b: &mut Builder, x: Value, axis: usize, count: Expr) -> Result<Value> {
    let spread = b.unsqueeze(x, &[axis as i64 + 1])?;
    let mut wide = b.shape(spread);
    let mut shape = b.shape(x);
    shape[axis] = &shape[axis] * &count;
    wide[axis + 1] = count;
    let repeated = b.stretch(spread, &wide)?;
    b.view_as(repeated, shape)
}

/// `size / parts`, which must come out whole.
fn divided(b: &mut Builder, size: &Expr, parts: i64, what: &str) -> Result<Expr> {
    let share = size.floor_div(parts);
    ensure!(b.unify(size.clone(), &share * parts, &mut [])?, "{what} is {size}, which {parts} does not divide");
    Ok(share)
}

#[cfg(test)]
mod tests {
    use super::{DECLARED, FAMILIES, onnxruntime};

    /// With `UPDATE_DOCS` set, this rewrites the table.
    #[test]
    fn the_documented_table_is_current() {
        const HEAD: &str = "| Family | Operators |\n|---|---|\n";
        let families = FAMILIES.iter().chain(&[("onnxruntime's own (`com.microsoft`)", onnxruntime::OPERATORS)]);
        let families = families.map(|(title, table)| (*title, table.iter().map(|it| it.0).collect::<Vec<_>>()));
        let families = families.chain([("Neither generated nor run", DECLARED.split(' ').collect())]);
        let rows: String = families.map(|(title, names)| format!("| {title} | {} |\n", names.join(", "))).collect();
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/operators.md");
        let page = std::fs::read_to_string(path).unwrap();
        let (before, rest) = page.split_once(HEAD).unwrap();
        let current = format!("{before}{HEAD}{rows}\n{}", rest.split_once("\n\n").unwrap().1);
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, &current).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == current, "run this test with UPDATE_DOCS=1");
    }
}
