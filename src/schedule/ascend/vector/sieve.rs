//! The pass of a [`Sieve`]: each lane ranks the groups of its row, and then the elements of the best ones.

use super::reduce::start_of;
use super::sweep::SweepLowering;
use super::*;
use crate::analysis::ascend::Sieve;
use crate::analysis::loops::ValueId;
use crate::schedule::ascend::ir::Stmt;

/// The bits of half a lane, which holds any position in a ranked row.
const HALF: i32 = 16;

impl SweepLowering<'_> {
    pub(super) fn sift(&mut self, sieve: &Sieve) {
        self.prepare_row(sieve);
        let starts = self.best_groups(sieve);
        let pairs = self.in_pairs(&starts);
        let leaders = self.start_leaders(sieve.pass);
        self.emitter.label = "passed".into();
        let passed = self.accumulator(0.into(), false);
        self.repeat("chosen", sieve.leaders, |this, _| {
            let start = this.next_start(&pairs, passed);
            this.repeat("members", sieve.group, |this, member| {
                let position = this.emitter.add(start, member);
                this.visited = Some((sieve.axis, position.into()));
                leaders.iter().for_each(|leaders| this.insert(leaders));
            });
        });
    }

    /// Computes what the keys of a whole row share. Even where nothing else leaves a loop, a division must: the leaders
    /// leave it no registers.
    fn prepare_row(&mut self, sieve: &Sieve) {
        let nest = self.sweep.nest;
        let variation = nest.variation();
        let is_of_the_row = |id: ValueId| !variation[id].has(sieve.axis);
        let is_needed = nest.reached([sieve.term], is_of_the_row);
        for id in nest.value_ids().filter(|&id| is_needed[id] && is_of_the_row(id)) {
            self.value(id);
        }
    }

    /// Where the groups with the greatest keys start.
    fn best_groups(&mut self, sieve: &Sieve) -> Vec<Reg> {
        let mut registers = |label: &str, first: i32| -> Vec<Reg> {
            self.emitter.label = label.into();
            (0..sieve.leaders).map(|_| self.accumulator(first.into(), false)).collect()
        };
        let keys = registers("group_key", i32::MIN);
        let starts = registers("group_start", 0);
        self.repeat("groups", sieve.groups, |this, number| {
            let start = number * sieve.group;
            let greatest = this.greatest_measure(sieve, &start);
            this.values[sieve.measure] = Some(greatest.into());
            let start = this.emitter.in_register(start);
            this.visited = Some((sieve.axis, start.into()));
            let key = this.value(sieve.term);
            let key = this.emitter.in_register(key);
            this.insert_tag(start, &starts, key, &keys);
            this.insert_term(key, &keys);
        });
        starts
    }

    fn greatest_measure(&mut self, sieve: &Sieve, start: &Expr) -> Reg {
        self.emitter.label = "greatest".into();
        let dtype = self.sweep.nest.values[sieve.measure].dtype;
        let greatest = self.accumulator(start_of(ReduceOp::Max, dtype), false);
        let members = self.part_of_loop(sieve.axis, start, sieve.group.into(), &mut |this| {
            let measure = this.value(sieve.measure);
            let measure = this.emitter.in_register(measure);
            this.overwrite(greatest, VectorOp::Binary(Binary::Max, greatest, measure.into()));
        });
        self.emitter.push(members);
        greatest
    }

    /// Two starts in each register, which leaves more for the leaders. An odd one out is there twice.
    fn in_pairs(&mut self, starts: &[Reg]) -> Vec<Reg> {
        self.emitter.label = "starts".into();
        let pair = |two: &[Reg]| {
            let upper = self.emitter.binary(Binary::Shl, two[0], HALF);
            self.emitter.add(upper, two[two.len() - 1])
        };
        starts.chunks(2).map(pair).collect()
    }

    /// The least start from `passed` on, which then moves past it. Equal elements so come in their order.
    /// Starts are compared in the upper half of a lane, whatever the lower holds.
    fn next_start(&mut self, pairs: &[Reg], passed: Reg) -> Reg {
        self.emitter.label = "start".into();
        // It changes from round to round, and so must all that follows from it.
        let so_far = self.fresh(VectorOp::Binary(Binary::Shl, passed, HALF.into()), DType::I32);
        let mut nearest = None;
        for &pair in pairs {
            let lower = self.fresh(VectorOp::Binary(Binary::Shl, pair, HALF.into()), DType::I32);
            for start in [pair, lower] {
                // Without a sign, a start that has been passed is further away than any other.
                let distance = self.emitter.sub(start, so_far).read_as(DType::U32);
                nearest = Some(nearest.map_or(distance, |nearest| self.emitter.binary(Binary::Min, nearest, distance)));
            }
        }
        let nearest = nearest.expect("a row has a leader").read_as(DType::I32);
        let upper = self.emitter.add(nearest, so_far);
        let start = self.emitter.shift_down(upper, HALF);
        self.overwrite(passed, VectorOp::Binary(Binary::Add, start, 1.into()));
        start
    }

    /// A loop of `count` rounds, whose values and visits end with it.
    fn repeat(&mut self, label: &str, count: i64, body: impl FnOnce(&mut Self, Expr)) {
        let counter = format!("{label}_done");
        let outside = self.values.clone();
        self.emitter.open(&counter);
        body(self, Expr::symbol(&counter));
        self.values = outside;
        self.visited = None;
        let body = self.emitter.close();
        self.emitter.push(Stmt::counted(label, &counter, count.into(), body));
    }
}
