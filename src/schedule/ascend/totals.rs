//! Carries out a combining store. Its terms stay in UB, where the core adds them to a row of totals tile after tile.
//! Only that row is copied out, at the end.

use super::ir::{Copy, Formula, Instruction, Memory, Pipe, PipeStep, Stmt};
use super::tile::Tile;
use crate::analysis::loops::LONGEST_RUN;
use crate::graph::{CompareOp, Expr};

#[derive(Clone)]
pub(super) struct Totals {
    /// The store, as a position among the accesses.
    pub access: usize,
    pub total: Memory,
    /// The sum of the latest tiles, where there are too many to add them all to one row without losing digits.
    pub recent: Option<Memory>,
}

impl Tile<'_> {
    fn row_length(&self) -> Expr {
        self.subject.nest.positions(self.subject.nest.reduced_axes())
    }

    fn cleared(&self, row: &Memory) -> Stmt {
        Instruction::ClearRow { row: row.clone(), length: self.row_length() }.into()
    }

    fn added(&self, total: &Memory, terms: &Memory) -> Stmt {
        Instruction::AddRow { total: total.clone(), terms: terms.clone(), length: self.row_length() }.into()
    }

    pub fn start_totals(&self) -> Vec<Stmt> {
        let rows = self.totals.iter().flat_map(|totals| totals.recent.iter().chain([&totals.total]));
        rows.map(|row| self.cleared(row)).collect()
    }

    /// Takes the place of the copy of a tile, if access `at` is a combining store.
    pub fn add_to_totals(&self, at: usize) -> Option<PipeStep> {
        let totals = self.totals.iter().find(|totals| totals.access == at)?;
        let terms = self.buffers[at].as_ref()?;
        let (_, layout, placed) = self.layout(at)?;
        let mut stmts: Vec<Stmt> = Vec::new();
        for (dim, pitch) in layout.dims.iter().zip(&placed.pitches).skip(layout.run).rev() {
            let rows = self.length(at, dim.coordinate);
            if !rows.is(1) {
                stmts.push(Instruction::FoldRows { terms: terms.clone(), rows, pitch: pitch.clone() }.into());
            }
        }
        stmts.push(self.added(totals.recent.as_ref().unwrap_or(&totals.total), terms));
        if let Some(recent) = &totals.recent {
            let ends_a_run =
                Formula::Index(Expr::symbol("tile").modulo(LONGEST_RUN)).compare(CompareOp::Eq, &Expr::ZERO);
            stmts.push(Stmt::when(ends_a_run, vec![self.added(&totals.total, recent), self.cleared(recent)]));
        }
        Some(PipeStep { pipe: Pipe::Vector, reads: vec![terms.id], writes: Vec::new(), stmts })
    }

    /// Writes this core's rows of totals.
    pub fn finish_totals(&self, core: &Expr) -> Vec<Stmt> {
        if self.totals.is_empty() {
            return Vec::new();
        }
        let last_run = |totals: &Totals| totals.recent.as_ref().map(|recent| self.added(&totals.total, recent));
        let copy = |totals: &Totals| {
            let copy = Copy {
                inbound: false,
                local: (totals.total.clone(), Expr::ZERO),
                global: (self.args[self.subject.accesses[totals.access].arg?].clone(), core * self.row_length()),
                rows: Expr::ONE,
                length: self.row_length(),
                local_pitch: Expr::ZERO,
                global_pitch: Expr::ZERO,
                indent: Expr::ZERO,
                compact: false,
                bypass_l2: false,
            };
            Some(Instruction::Copy(Box::new(copy)).into())
        };
        let mut stmts: Vec<Stmt> = self.totals.iter().filter_map(last_run).collect();
        stmts.push(Stmt::Barrier);
        stmts.extend(self.totals.iter().filter_map(copy));
        stmts
    }
}
