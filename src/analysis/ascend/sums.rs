//! Sums of products, for which both architectures have an instruction that multiplies and adds.
//!
//! It rounds once where two would round twice. So only the terms of windows take it: elsewhere a value that is computed
//! in two kernels must come out the same in both.

use crate::analysis::loops::{Nest, ValueId, ValueOp};
use crate::graph::{BinaryOp, DType};

pub(crate) struct Sums<'a> {
    nest: &'a Nest,
    /// For each value, how many values and stores read it.
    readers: Vec<usize>,
}

/// The terms of one sum.
#[derive(Default)]
pub(crate) struct Terms {
    /// The factors of those that are products.
    pub products: Vec<[ValueId; 2]>,
    pub others: Vec<ValueId>,
}

impl<'a> Sums<'a> {
    pub fn of(nest: &'a Nest) -> Self {
        let mut readers = vec![0; nest.values.len()];
        let stored = nest.stores.iter().map(|store| store.value);
        nest.values.iter().flat_map(|value| value.op.operands()).chain(stored).for_each(|id| readers[id] += 1);
        Self { nest, readers }
    }

    /// The operands of an f32 `op` that has one reader.
    fn operands(&self, id: ValueId, op: BinaryOp) -> Option<[ValueId; 2]> {
        let value = &self.nest.values[id];
        let ValueOp::Binary(own, a, b) = value.op else { return None };
        (own == op && value.dtype == DType::F32 && self.readers[id] == 1).then_some([a, b])
    }

    /// If `id` adds a product that nothing else reads to another term: that term, the product and its factors.
    pub fn multiply_add(&self, id: ValueId) -> Option<(ValueId, ValueId, [ValueId; 2])> {
        let ValueOp::Binary(BinaryOp::Add, sum, product) = self.nest.values[id].op else { return None };
        Some((sum, product, self.operands(product, BinaryOp::Mul)?))
    }

    /// The terms of the chain of such steps that ends with `id`.
    pub fn terms(&self, mut id: ValueId) -> Terms {
        let mut terms = Terms::default();
        while let Some((sum, _, factors)) = self.multiply_add(id) {
            terms.products.push(factors);
            id = sum;
            if self.readers[id] > 1 {
                break;
            }
        }
        match self.operands(id, BinaryOp::Mul) {
            Some(factors) => terms.products.push(factors),
            None => terms.others.push(id),
        }
        terms.products.reverse();
        terms
    }
}
