//! Lowers the copies between global and shared memory, and how a slot finds its elements there.

use super::values::Values;
use super::{LANE, THREAD, act, index, local, shared};
use crate::graph::expr::Var;
use crate::graph::{CompareOp, Expr};
use crate::schedule::cuda::ir::{Formula, LocalType, Loop, Operation, Place, Stmt};
use crate::schedule::cuda::{Banking, Moved, SharedBox, Side};
use crate::schedule::unroll::Unroll;

/// The statements of a block's stages. They expect `first_AXIS` to be the block's first position along each axis.
#[derive(Default)]
pub(super) struct SharedTiles {
    pub buffers: Vec<Stmt>,
    pub windows: Vec<Stmt>,
    pub loads: Vec<Stmt>,
    /// Starts with the barrier that it needs.
    pub stores: Vec<Stmt>,
}

/// A stage in shared memory.
pub(super) struct StagedTile<'a> {
    stage: &'a SharedBox,
    name: String,
    /// The current lane's position within the block, along each of the skeleton's axes.
    position: Vec<Formula>,
}

impl<'a> Values<'a> {
    /// `in_block` gives a slot's position within the block, along each of the skeleton's axes.
    pub fn stage(&mut self, stages: &'a [SharedBox], threads: &Expr, in_block: &[Formula]) -> SharedTiles {
        let mut staging = SharedTiles::default();
        for (number, stage) in stages.iter().enumerate() {
            let (copies, is_per_lane) = match stage.moved {
                Moved::Window(id) => (&mut staging.windows, self.body.per_lane[id]),
                Moved::Load(id) => (&mut staging.loads, self.body.per_lane[id]),
                Moved::Store(_) => (&mut staging.stores, self.body.width > 1),
            };
            let mut position = in_block.to_vec();
            if let Some(last) = position.last_mut().filter(|_| is_per_lane) {
                *last = last.clone() + local(LANE);
            }
            let name = format!("tile{number}");
            staging.buffers.push(self.context.shared(&name, LocalType::Element(stage.dtype), &stage.shared_byte));
            let tile = StagedTile { stage, name, position };
            copies.extend(self.copy(&tile, threads));
            self.tiles.push(tile);
        }
        if !staging.stores.is_empty() {
            staging.stores.insert(0, Stmt::Barrier);
        }
        staging
    }

    /// Makes the names of the staged loads stand for their copies, so many bytes further on.
    pub fn loads_moved_by(&self, bytes: &Formula) -> Vec<Stmt> {
        let moved = |StagedTile { stage, name, .. }: &StagedTile| {
            shared(name, LocalType::Element(stage.dtype), self.size(&stage.shared_byte) + bytes.clone())
        };
        self.tiles.iter().filter(|tile| matches!(tile.stage.moved, Moved::Load(_))).map(moved).collect()
    }

    /// The element of this stage that the current lane reads or writes.
    pub fn staged_element(&self, stage: usize) -> Place {
        let tile = &self.tiles[stage];
        let position = |side: &Side| match side.var {
            Var::Index(index) => self.get(index),
            Var::Axis(axis) => tile.position[axis].clone(),
        };
        self.tile_element(tile, position(&tile.stage.rows), position(&tile.stage.columns))
    }

    fn tile_element(&self, StagedTile { stage, name, .. }: &StagedTile, row: Formula, column: Formula) -> Place {
        let group = self.context.sizes.quotient(row.clone(), &self.body.width.into());
        let start = row * self.size(&stage.columns.span);
        let offset = match stage.banking {
            Banking::Plain => start + column,
            Banking::Swizzled(step) => start + Formula::own(Operation::Swizzled(stage.dtype), [column, group * step]),
            Banking::Padded(step) => start + column + group * step,
        };
        Place::local(&**name).at(offset)
    }

    /// All threads share out the pieces of the tile, in the order of the tensor.
    fn copy(&mut self, tile: &StagedTile, threads: &Expr) -> [Stmt; 2] {
        let stage = tile.stage;
        let sizes = &self.context.sizes;
        let per_row = stage.columns.span.floor_div(stage.width);
        let mut body = vec![
            index("down", sizes.quotient(local("piece"), &per_row)),
            index("across", sizes.remainder(local("piece"), &per_row) * stage.width),
        ];
        let mut inside = Vec::new();
        let outside = self.known.clone();
        for (side, step) in [(&stage.rows, "down"), (&stage.columns, "across")] {
            match side.var {
                Var::Index(index) => self.known[index] = Some(local(step)),
                Var::Axis(axis) => {
                    let name = self.axis_names[axis];
                    body.push(index(name, local(&format!("first_{name}")) + local(step)));
                    if !side.extent.modulo(&side.span).is(0) {
                        inside.push(local(name).compare(CompareOp::Lt, sizes.size(&side.extent)));
                    }
                }
            }
        }
        let global = self.element(stage.arg, &stage.offset).address();
        self.known = outside;
        let shared = self.tile_element(tile, local("down"), local("across")).address();
        let transfer = match stage.moved {
            Moved::Store(_) => {
                let piece = Formula::own(Operation::Load(stage.width), [shared]);
                act(Operation::Store { is_streamed: false }, [global, piece])
            }
            _ => act(Operation::Stage(stage.width), [shared, global]),
        };
        body.push(Stmt::only_if(Formula::all(inside), transfer));

        let tensor = &self.context.memory(stage.arg).name;
        let title = match stage.moved {
            Moved::Window(_) => format!("All of {tensor} that this block's indices can name."),
            _ => format!("A tile of {tensor}, along its contiguous side."),
        };
        let pieces = Loop {
            step: sizes.bound(threads),
            // Single elements pass through registers, so several must be under way.
            unroll: (stage.width == 1).then_some(Unroll::By(8)),
            ..Loop::new("pieces", "piece", Expr::symbol(THREAD), sizes.bound(&(&stage.rows.span * &per_row)), body)
        };
        [Stmt::Note(title), Stmt::Loop(pieces)]
    }
}
