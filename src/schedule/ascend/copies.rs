//! Moves one access's part of the current tile between global memory and UB.

use super::ir::{Copy, Entry, Formula, Function, Instruction, Memory, Pipe, PipeStep, Reorder, Stmt, Unit, named};
use super::scalar::Scalars;
use super::tile::Tile;
use crate::analysis::ascend::{Coordinate, Halo, Method, NDDMA_AXES};
use crate::analysis::loops::{ArgId, AxisSet, ValueId, ValueOp};
use crate::graph::{CompareOp, DType, Expr};

/// A dimension of a copy.
#[derive(Clone)]
struct Stretch {
    /// The tile's axis, if the address has to be worked out anew for each position along it.
    irregular: Option<usize>,
    length: Expr,
    global_pitch: Expr,
    local_pitch: Expr,
}

/// The part of the current tile that lies within one bound of a load.
struct Inside {
    axis: usize,
    before: Expr,
    length: Expr,
}

impl Tile<'_> {
    pub fn transfer(&self, at: usize, entry: &mut Entry) -> Option<PipeStep> {
        if self.subject.is_combining(at) {
            return self.add_to_totals(at);
        }
        if self.recipe.holder(self.subject, at).is_some() {
            return None;
        }
        if let Some(halo) = self.recipe.halo(self.subject, at) {
            return self.copy_of_halo(at, halo);
        }
        // A buffer may outlive a short tile, so what is repeated along an axis fills that axis's full length.
        let mut tile = self.clone();
        let moving = self.recipe.moving_axes(self.subject, at);
        for axis in (0..self.lengths.len()).filter(|&axis| !moving.has(axis)) {
            tile.lengths[axis] = self.tiling.tile[axis].clone();
        }
        if let Some(shifts) = &self.subject.shifts {
            tile.lengths[shifts.axis] = &tile.lengths[shifts.axis] + self.subject.accesses[at].overhang;
        }
        tile.copy(at, entry)
    }

    fn copy(&self, at: usize, entry: &mut Entry) -> Option<PipeStep> {
        let access = &self.subject.accesses[at];
        let (method, layout, placed) = self.layout(at)?;
        let buffer = self.buffers[at].as_ref()?;
        if method == Method::Elements {
            return self.elements(at, buffer, entry);
        }
        let global = &self.args[access.arg?];
        let mut base = Expr::sum(access.map.strides.iter().zip(&self.starts).map(|(stride, start)| stride * start))
            + &access.map.base;
        let mut names = Vec::new();
        let insides = self.insides(at, &mut names);
        let mut local = Expr::ZERO;
        let mut indent = Expr::ZERO;
        let mut stretches = Vec::new();
        for (order, (dim, pitch)) in layout.dims.iter().zip(&placed.pitches).enumerate() {
            let mut length = self.length(at, dim.coordinate);
            let mut stride = access.stride(dim.coordinate).clone();
            if dim.reversed {
                base = base + &stride * (&length - 1);
                stride = -stride;
            }
            if let Some(inside) = insides.iter().find(|inside| dim.coordinate == Coordinate::Axis(inside.axis)) {
                let skipped =
                    if dim.reversed { length - &inside.before - &inside.length } else { inside.before.clone() };
                base = base + &skipped * &stride;
                let shift = if order < layout.run { &mut indent } else { &mut local };
                *shift = &*shift + skipped * pitch;
                length = inside.length.clone();
            }
            let irregular = match dim.coordinate {
                Coordinate::Axis(axis) if method == Method::Rows && access.irregular_axes.has(axis) => Some(axis),
                _ => None,
            };
            stretches.push(Stretch { irregular, length, global_pitch: stride, local_pitch: pitch.clone() });
        }
        let nddma = matches!(method, Method::Reorder | Method::Window { nddma: true, .. });
        let run: Vec<Stretch> =
            stretches.drain(..if nddma { NDDMA_AXES.min(stretches.len()) } else { layout.run }).collect();
        let is_row = |stretch: &Stretch| stretch.irregular.is_none() && (layout.compact || !stretch.length.is(1));
        let rows = stretches.iter().position(is_row).filter(|_| !nddma).map(|at| stretches.remove(at));
        stretches.retain(|stretch| !stretch.length.is(1));

        let mut body = Vec::new();
        let mut scalars = Scalars::new(&self.subject.nest, self.args, Unit::Scalar);
        scalars.axes.clone_from(&self.starts);
        for (level, stretch) in stretches.iter().enumerate() {
            let counter = Expr::symbol(&format!("row{level}"));
            base = base + &counter * &stretch.global_pitch;
            local = local + &counter * &stretch.local_pitch;
            if let Some(axis) = stretch.irregular {
                scalars.axes[axis] = &self.starts[axis] + counter;
            }
        }
        if method == Method::Rows {
            base = base + scalars.expr(&access.map.irregular, &mut body);
        }
        let scatter = self.subject.scatter(at);
        let only_if = scatter.and_then(|scatter| scatter.only_if);
        let is_stored = only_if.map_or(Formula::TRUE, |id| scalars.value(id, &mut body));
        let local = (buffer.clone(), local);
        let global = (global.clone(), base);
        let bypass_l2 = self.recipe.streams(self.subject, self.tiling, at);
        let copy = if nddma {
            let mut axes: Vec<[Expr; 3]> = run
                .into_iter()
                .filter(|axis| !axis.length.is(1))
                .map(|axis| [axis.length, axis.global_pitch, axis.local_pitch])
                .collect();
            axes.extend(axes.is_empty().then_some([Expr::ONE; 3]));
            Stmt::Own(Instruction::Reorder(Box::new(Reorder { local, global, axes, bypass_l2 })))
        } else {
            let length = Expr::sum(run.iter().map(|stretch| (&stretch.length - 1) * &stretch.global_pitch)) + 1;
            let compact = layout.compact && rows.is_some();
            let (rows, global_pitch, local_pitch) = rows
                .map_or((Expr::ONE, Expr::ZERO, Expr::ZERO), |rows| (rows.length, rows.global_pitch, rows.local_pitch));
            Stmt::Own(Instruction::Copy(Box::new(Copy {
                inbound: !access.is_store(),
                local,
                global,
                rows,
                length,
                indent,
                local_pitch,
                global_pitch,
                compact,
                bypass_l2,
            })))
        };
        body.push(Stmt::only_if(is_stored, copy));
        let looped = |body, (level, stretch): (usize, &Stretch)| {
            vec![Stmt::counted("copies", &format!("row{level}"), stretch.length.clone(), body)]
        };
        let mut stmts = stretches.iter().enumerate().fold(body, looped);
        let may_be_empty = insides.iter().filter(|inside| inside.length.as_const().is_none_or(|length| length < 1));
        let exists = Formula::all(may_be_empty.map(|inside| Formula::from(&inside.length).compare(CompareOp::Gt, 0)));
        if exists != Formula::TRUE {
            stmts = vec![Stmt::when(exists, stmts)];
        }
        stmts.splice(0..0, names);
        if let Some(op) = scatter.and_then(|scatter| scatter.atomic) {
            stmts.insert(0, Instruction::CombineCopies(Some((op, access.dtype))).into());
            stmts.push(Instruction::CombineCopies(None).into());
        }
        if stmts.len() > 1 {
            stmts = vec![Stmt::Block(Vec::new(), stmts)];
        }
        Some(match access.is_store() {
            true => PipeStep { pipe: Pipe::Outbound, reads: vec![buffer.id], writes: Vec::new(), stmts },
            false => PipeStep { pipe: Pipe::Inbound, reads: Vec::new(), writes: vec![buffer.id], stmts },
        })
    }

    /// All that the taps of a tile can touch, as far as it lies inside the tensor.
    fn copy_of_halo(&self, at: usize, halo: &Halo) -> Option<PipeStep> {
        let access = &self.subject.accesses[at];
        let buffer = self.buffers[at].as_ref()?;
        let strides = &access.map.strides;
        let mut start =
            Expr::sum(strides.iter().zip(&self.starts).map(|(stride, start)| stride * start)) + &halo.lowest;
        let mut length = halo.length(strides.iter().zip(&self.lengths));
        let mut indent = Expr::ZERO;
        let mut stmts = Vec::new();
        if halo.is_guarded {
            // A name stands for no negative number.
            indent = named(&mut stmts, "before".into(), (-start.clone()).at_least(0));
            start = named(&mut stmts, "from".into(), start + &indent);
            let inside = (length - &indent).at_most(&access.tensor_elements - &start).at_least(0);
            length = named(&mut stmts, "inside".into(), inside);
        }
        let exists = if halo.is_guarded { Formula::from(&length).compare(CompareOp::Gt, 0) } else { Formula::TRUE };
        let copy = Copy {
            inbound: true,
            local: (buffer.clone(), Expr::ZERO),
            global: (self.args[access.arg?].clone(), start),
            rows: Expr::ONE,
            length,
            indent,
            local_pitch: Expr::ZERO,
            global_pitch: Expr::ZERO,
            compact: false,
            bypass_l2: false,
        };
        stmts.push(Stmt::only_if(exists, Instruction::Copy(Box::new(copy)).into()));
        if stmts.len() > 1 {
            stmts = vec![Stmt::Block(Vec::new(), stmts)];
        }
        Some(PipeStep { pipe: Pipe::Inbound, reads: Vec::new(), writes: vec![buffer.id], stmts })
    }

    /// One for each bound of access `at`, with its numbers defined in `names`.
    fn insides(&self, at: usize, names: &mut Vec<Stmt>) -> Vec<Inside> {
        let moving = self.recipe.moving_axes(self.subject, at);
        let mut insides = Vec::new();
        for bound in self.subject.accesses[at].bounds.iter().flatten() {
            let axis = bound.axis;
            let (before, length) = match moving.has(axis) {
                true => bound.part_of(&self.starts[axis], &self.lengths[axis]),
                // One copy serves the whole axis.
                false => bound.part_of(&Expr::ZERO, self.subject.extent(axis)),
            };
            let before = named(names, format!("before{axis}"), before);
            let length = named(names, format!("inside{axis}"), length);
            insides.push(Inside { axis, before, length });
        }
        insides
    }

    /// Turns each plane of a loaded tile into the order of the lanes.
    pub fn transposition(&self, at: usize) -> Option<PipeStep> {
        let (_, layout, placed) = self.layout(at).filter(|(method, ..)| *method == Method::Transposed)?;
        let from = self.buffers[at].clone()?;
        let to = self.worked[at].clone()?;
        let reads = vec![from.id];
        let writes = vec![to.id];
        let length = |dim: usize| self.length(at, layout.dims[dim].coordinate);
        let counter = |dim: usize| format!("plane{dim}");
        let offset = Expr::sum((2..layout.dims.len()).map(|dim| Expr::symbol(&counter(dim)) * &placed.pitches[dim]));
        let sizes = [length(1), length(0), placed.pitches[1].clone(), placed.plane_rows.clone()];
        let call = vec![Instruction::Transpose { from, to, offset, sizes }.into()];
        let stmts = (2..layout.dims.len())
            .fold(call, |body, dim| vec![Stmt::counted("planes", &counter(dim), length(dim), body)]);
        Some(PipeStep { pipe: Pipe::Vector, reads, writes, stmts })
    }

    fn elements(&self, at: usize, buffer: &Memory, entry: &mut Entry) -> Option<PipeStep> {
        let access = &self.subject.accesses[at];
        let nest = &self.subject.nest;
        let (_, layout, placed) = self.layout(at)?;
        let id = self.recipe.supplied(self.subject, at)?;
        let mut local = self.local(access.axes, false);
        let needed = nest.reached([id], |_| false);
        let offset = self.offset_in((layout, placed), &local, &[]);
        let copies = nest.copied(&mut local.builder, &self.positions(&local.offsets), |_, other, _| {
            (!needed[other]).then_some(ValueId::UNUSED)
        });
        let mut value = copies[id];
        if let ValueOp::Index { extent, .. } = &nest.values[id].op {
            let index = Expr::var(crate::graph::expr::Var::Index(value), extent);
            value = local.builder.add(ValueOp::Position(index), DType::I32);
        }
        local.builder.store(ArgId::new(self.args.len()), offset, value);
        let piece = local.builder.finish();
        let memories = [self.args, std::slice::from_ref(buffer)].concat();
        let unit = self.element_unit();
        let scalars = Scalars::new(&piece, &memories, unit);
        let body = match unit {
            Unit::Threads { count, .. } => scalars.threaded(Expr::ZERO, piece.positions(AxisSet::ALL), count),
            _ => scalars.serial(),
        };
        let purpose = format!("Fills {} from global memory, element by element.", buffer.name);
        let call = entry.call(Function { name: "Fetch".into(), purpose, unit, registers: Vec::new(), body });
        let pipe = if unit == Unit::Scalar { Pipe::Scalar } else { Pipe::Vector };
        Some(PipeStep { pipe, reads: Vec::new(), writes: vec![buffer.id], stmts: vec![call] })
    }
}
