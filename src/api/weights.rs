//! The bytes of a compiled model's constants. Those that follow from others are computed when they are first needed.

use super::Error;
use crate::graph::{Constant, Op};
use crate::reference;
use bytes::Bytes;
use std::sync::{Arc, OnceLock};

/// In the order of the plan's constants.
#[derive(Clone, Debug)]
pub(super) struct Weights(Arc<[Weight]>);

#[derive(Debug)]
struct Weight {
    constant: Arc<Constant>,
    kept: OnceLock<Bytes>,
}

impl Weights {
    pub fn new(constants: impl Iterator<Item = Arc<Constant>>) -> Self {
        Self(constants.map(|constant| Weight { constant, kept: OnceLock::new() }).collect())
    }

    pub fn stored(all: Vec<Bytes>) -> Self {
        Self::new(all.into_iter().map(|bytes| Arc::new(Constant { bytes, source: None, recipe: None })))
    }

    /// One weight, which is not kept: a caller that streams them holds one at a time.
    pub fn passing(&self, position: usize) -> Result<Bytes, Error> {
        let Weight { constant, kept } = &self.0[position];
        kept.get().cloned().map_or_else(|| Ok(reference::bytes_of(constant)?), Ok)
    }

    /// One weight, which is kept for the next caller.
    pub fn kept(&self, position: usize) -> Result<&Bytes, Error> {
        let bytes = self.passing(position)?;
        Ok(self.0[position].kept.get_or_init(|| bytes))
    }

    pub fn all(&self) -> Result<Vec<Bytes>, Error> {
        (0..self.0.len()).map(|position| self.kept(position).cloned()).collect()
    }

    /// Differs if any weight does. It computes none: a recipe stands for its result.
    pub fn fingerprint(&self) -> String {
        let mut hasher = blake3::Hasher::new();
        self.0.iter().for_each(|weight| hash(&weight.constant, &mut hasher));
        hasher.finalize().to_string()
    }
}

fn hash(constant: &Constant, hasher: &mut blake3::Hasher) {
    hasher.update(&constant.bytes.len().to_le_bytes());
    hasher.update(&constant.bytes);
    let Some(recipe) = &constant.recipe else { return };
    hasher.update(&[recipe.strict_rounding.into()]);
    for node in &recipe.graph.nodes {
        hasher.update(format!("{:?}", (&node.op, &node.operands, node.dtype, &node.shape)).as_bytes());
        if let Op::Constant(operand) = &node.op {
            hash(operand, hasher);
        }
    }
}
