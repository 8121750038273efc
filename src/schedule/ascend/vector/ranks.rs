//! The leaders of a row, which each lane keeps in order while it walks its own.

use super::sweep::SweepLowering;
use super::*;
use crate::analysis::loops::{Reducer, ValueId, ValueOp};

/// The greatest terms so far, from the first on.
pub(super) struct Leaders {
    term: ValueId,
    terms: Vec<Reg>,
    /// What goes beside the terms, and those of the leaders.
    tags: Vec<(ValueId, Vec<Reg>)>,
}

impl SweepLowering<'_> {
    /// For the ranks that `pass` finds. Their values are these registers, which are final once it ends.
    pub(super) fn start_leaders(&mut self, pass: usize) -> Vec<Leaders> {
        let mut all: Vec<Leaders> = Vec::new();
        for (id, value) in self.sweep.nest.numbered_values() {
            let ValueOp::Reduce { reducer: Reducer::Ranked { rank, tag }, term, .. } = value.op else { continue };
            if self.passes[id] != pass + 1 {
                continue;
            }
            self.emitter.label = value.name.0.clone();
            let at = all.iter().position(|known| known.term == term).unwrap_or_else(|| {
                all.push(Leaders { term, terms: Vec::new(), tags: Vec::new() });
                all.len() - 1
            });
            let Leaders { terms, tags, .. } = &mut all[at];
            let mut result = self.leader(terms, rank);
            if let Some(tag) = tag {
                let at = tags.iter().position(|(known, _)| *known == tag).unwrap_or_else(|| {
                    tags.push((tag, Vec::new()));
                    tags.len() - 1
                });
                result = self.leader(&mut tags[at].1, rank);
            }
            self.values[id] = Some(result.into());
        }
        all
    }

    fn leader(&mut self, registers: &mut Vec<Reg>, rank: usize) -> Reg {
        while registers.len() <= rank {
            registers.push(self.accumulator(i32::MIN.into(), false));
        }
        registers[rank]
    }

    /// Puts the current term among the leaders.
    pub(super) fn insert(&mut self, leaders: &Leaders) {
        let term = self.value(leaders.term);
        let term = self.emitter.in_register(term);
        for (tag, tags) in &leaders.tags {
            let tag = self.value(*tag);
            let tag = self.emitter.in_register(tag);
            self.insert_tag(tag, tags, term, &leaders.terms);
        }
        self.insert_term(term, &leaders.terms);
    }

    /// Puts `tag` at the rank that `term` is about to take.
    pub(super) fn insert_tag(&mut self, tag: Reg, tags: &[Reg], term: Reg, terms: &[Reg]) {
        let beats = |this: &mut Self, rank: usize| {
            this.fresh(VectorOp::Compare(CompareOp::Gt, term, terms[rank].into()), DType::Bool)
        };
        let mut moves = beats(self, tags.len() - 1);
        for rank in (1..tags.len()).rev() {
            let earlier_moves = beats(self, rank - 1);
            let arriving = self.fresh(VectorOp::Select(earlier_moves, tags[rank - 1], tag), DType::I32);
            self.overwrite(tags[rank], VectorOp::Select(moves, arriving, tags[rank]));
            moves = earlier_moves;
        }
        self.overwrite(tags[0], VectorOp::Select(moves, tag, tags[0]));
    }

    /// The last moves first, so each still finds the one before it unchanged.
    pub(super) fn insert_term(&mut self, term: Reg, terms: &[Reg]) {
        for (rank, &leader) in terms.iter().enumerate().rev() {
            let arriving = match rank {
                0 => term,
                _ => self.fresh(VectorOp::Binary(Binary::Min, terms[rank - 1], term.into()), DType::I32),
            };
            self.overwrite(leader, VectorOp::Binary(Binary::Max, leader, arriving.into()));
        }
    }

    /// It reads registers that change, so it is neither shared nor moved out of the loop.
    pub(super) fn fresh(&mut self, op: VectorOp, dtype: DType) -> Reg {
        let result = self.emitter.register(dtype, true, self.emitter.depth());
        self.overwrite(result, op);
        result
    }

    pub(super) fn overwrite(&mut self, register: Reg, op: VectorOp) {
        self.emitter.effect(Some(register), op, self.emitter.span(self.emitter.depth()));
    }
}
