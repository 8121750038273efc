//! Sums of products, for which both architectures have an instruction that multiplies and adds.
//!
//! It rounds once where two would round twice. So only the terms of windows take it: elsewhere a value that is computed
//! in two kernels must come out the same in both.

use crate::analysis::loops::{Nest, ValueId, ValueOp};
use crate::graph::{BinaryOp, DType, Scalar};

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
        Self { nest, readers: nest.readers() }
    }

    /// The factors of a product of f32 that has one reader, or that is of a window's padding.
    fn factors(&self, id: ValueId) -> Option<[ValueId; 2]> {
        let value = &self.nest.values[id];
        let ValueOp::Binary(BinaryOp::Mul, a, b) = value.op else { return None };
        let is_padding = matches!(self.nest.values[a].op, ValueOp::Const(Scalar { bits: 0, .. }));
        (value.dtype == DType::F32 && (self.readers[id] == 1 || is_padding)).then_some([a, b])
    }

    /// The ends of all chains of multiply-adds.
    pub fn ends(&self) -> Vec<ValueId> {
        let steps: Vec<ValueId> = self.nest.value_ids().filter(|&id| self.multiply_add(id).is_some()).collect();
        let mut is_continued = vec![false; self.readers.len()];
        steps.iter().filter_map(|&id| self.multiply_add(id)).for_each(|(sum, ..)| is_continued[sum] = true);
        steps.into_iter().filter(|&id| !is_continued[id]).collect()
    }

    /// If `id` adds such a product to another term: that term, the product and its factors.
    pub fn multiply_add(&self, id: ValueId) -> Option<(ValueId, ValueId, [ValueId; 2])> {
        let ValueOp::Binary(BinaryOp::Add, sum, product) = self.nest.values[id].op else { return None };
        Some((sum, product, self.factors(product)?))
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
        match self.factors(id) {
            Some(factors) => terms.products.push(factors),
            None => terms.others.push(id),
        }
        terms.products.reverse();
        terms
    }
}
