//! Finishes a program: drops what nothing reads, gives each temporary a slot for as long as it lives, and marks the
//! instructions that must wait for earlier ones.

use super::*;
use crate::analysis::ascend::{Subject, TileRecipe};
use crate::target::ascend::BLOCK_BYTES;

impl Plane {
    fn room(&self) -> SlotKind {
        match (self.form, self.dtype) {
            (Packing::Blocks, _) => SlotKind::Block,
            (Packing::Partials, _) => SlotKind::Partials,
            (_, DType::Bool) => SlotKind::Bit,
            (_, DType::I64 | DType::U64) => SlotKind::TwoWords,
            _ => SlotKind::Word,
        }
    }
}

/// Which slots are in use, for each pool.
struct Slots {
    pools: Vec<SlotPool>,
    taken: Vec<Vec<bool>>,
}

impl Slots {
    fn take(&mut self, plane: &Plane) -> PlaneHome {
        let room = plane.room();
        let pool = self.pools.iter().position(|pool| pool.shape == plane.shape && pool.room == room);
        let pool = pool.unwrap_or_else(|| {
            self.pools.push(SlotPool { shape: plane.shape, room, slots: 0 });
            self.taken.push(Vec::new());
            self.pools.len() - 1
        });
        let taken = &mut self.taken[pool];
        let number = taken.iter().position(|&is_taken| !is_taken).unwrap_or(taken.len());
        taken.resize(taken.len().max(number + 1), false);
        taken[number] = true;
        self.pools[pool].slots = taken.len() as i64;
        PlaneHome::Slot { pool, number: number as i64 }
    }

    fn free(&mut self, home: PlaneHome) {
        if let PlaneHome::Slot { pool, number } = home {
            self.taken[pool][number as usize] = false;
        }
    }
}

impl PlaneProgram {
    pub(super) fn place(&mut self) {
        let mut routines = std::mem::take(&mut self.routines);
        let last_uses = self.drop_unused(&mut routines);
        let mut slots = Slots { pools: Vec::new(), taken: Vec::new() };
        let mut now = 0;
        for (_, instrs) in &mut routines {
            instrs.retain(|instr| {
                now += 1;
                self.give_slots(instr, &mut slots, |reg| last_uses[reg.id] == Some(now - 1))
            });
            self.mark_dependences(instrs);
        }
        self.routines = routines;
        self.pools = slots.pools;
    }

    /// Returns, for each temporary that does not last for good, the last of all instructions that uses it.
    fn drop_unused(&self, routines: &mut [(Task, Vec<PlaneInstr>)]) -> Vec<Option<usize>> {
        let mut is_read = vec![false; self.planes.len()];
        for (_, instrs) in routines.iter_mut().rev() {
            instrs.reverse();
            instrs.retain(|instr| {
                let is_needed = is_read[instr.result.id] || self.planes[instr.result.id].home != PlaneHome::Temporary;
                instr.op.planes().for_each(|reg| is_read[self.holder(reg).id] |= is_needed);
                is_needed
            });
            instrs.reverse();
        }
        let mut last_uses = vec![None; self.planes.len()];
        let instrs = routines.iter().flat_map(|(task, instrs)| instrs.iter().map(move |instr| (*task, instr)));
        for (now, (task, instr)) in instrs.enumerate() {
            for reg in instr.op.planes().map(|reg| self.holder(reg)) {
                let plane = &self.planes[reg.id];
                let ends = plane.home == PlaneHome::Temporary && (task == Task::Setup || !plane.is_invariant);
                last_uses[reg.id] = ends.then_some(now);
            }
        }
        last_uses
    }

    /// Returns whether the instruction is still needed: a copy onto itself is not.
    fn give_slots(&mut self, instr: &PlaneInstr, slots: &mut Slots, ends_here: impl Fn(Reg) -> bool) -> bool {
        let holders: Vec<Reg> = instr.op.planes().map(|reg| self.holder(reg)).collect();
        let result = &self.planes[instr.result.id];
        let is_elementwise = matches!(
            instr.op,
            PlaneOp::Copy(_) | PlaneOp::Unary(..) | PlaneOp::Binary(..) | PlaneOp::Select(..) | PlaneOp::Convert(..)
        );
        // A call may write exactly what it reads.
        let can_be_overwritten = |reg: &Reg| {
            let plane = &self.planes[reg.id];
            let is_alike = plane.shape == result.shape && plane.room() == result.room();
            let is_viewed = instr.op.planes().any(|other| self.planes[other.id].home == PlaneHome::Within(reg.id));
            ends_here(*reg) && !is_viewed && is_alike && plane.dtype.bytes() == result.dtype.bytes()
        };
        let overwritten = instr
            .op
            .planes()
            .find(can_be_overwritten)
            .filter(|_| is_elementwise && result.home == PlaneHome::Temporary);
        if let Some(operand) = overwritten {
            self.planes[instr.result.id].home = self.planes[operand.id].home;
        }
        for reg in instr.op.planes().chain([instr.result]) {
            if matches!(self.planes[reg.id].home, PlaneHome::Temporary | PlaneHome::Running) {
                self.planes[reg.id].home = slots.take(&self.planes[reg.id]);
            }
        }
        let home = |reg: Reg| self.planes[reg.id].home;
        for reg in holders.into_iter().filter(|&reg| ends_here(reg) && home(reg) != home(instr.result)) {
            slots.free(home(reg));
        }
        !(overwritten.is_some() && matches!(instr.op, PlaneOp::Copy(_)))
    }

    fn mark_dependences(&self, instrs: &mut [PlaneInstr]) {
        let home = |reg: Reg| self.planes[self.holder(reg).id].home;
        let mut read = Vec::new();
        let mut written = Vec::new();
        for instr in instrs {
            let writes = || instr.op.spoils().chain([instr.result]).map(home);
            let reads = || instr.op.planes().map(home);
            let waits = reads().chain(writes()).any(|home| written.contains(&home))
                || writes().any(|home| read.contains(&home));
            if waits {
                read.clear();
                written.clear();
            }
            read.extend(reads());
            written.extend(writes());
            instr.waits = waits;
        }
    }

    /// As many elements as fill a block in the narrowest type that has rows.
    pub(super) fn common_alignment(&self, subject: &Subject, recipe: &TileRecipe) -> i64 {
        let has_rows = |axes: AxisSet| self.dims_of(PlaneShape::Tile(axes)).count() > 1;
        let is_strided = |instr: &&PlaneInstr| {
            let shape = self.planes[instr.result.id].shape;
            let has_strides = match instr.op {
                PlaneOp::Gather { .. } => true,
                PlaneOp::Copy(_) | PlaneOp::Binary(..) | PlaneOp::MultiplyAdd { .. } => {
                    !instr.op.planes().all(|reg| self.lies_like(reg, shape))
                }
                _ => false,
            };
            has_strides && has_rows(shape.axes())
        };
        let instrs = self.routines.iter().flat_map(|(_, instrs)| instrs);
        let of_planes = instrs.filter(is_strided).map(|instr| instr.result.dtype);
        let buffers = subject.accesses.iter().enumerate();
        let buffers = buffers.filter(|&(at, access)| {
            has_rows(access.axes) && (recipe.lies_like_a_plane(at) || recipe.thinning(at).is_some())
        });
        let views = self.planes.iter().filter(|plane| matches!(plane.home, PlaneHome::Within(_)));
        let dtypes = of_planes.chain(views.map(|view| view.dtype)).chain(buffers.map(|(_, access)| access.dtype));
        BLOCK_BYTES as i64 / dtypes.map(|dtype| dtype.bytes() as i64).fold(4, i64::min)
    }
}
