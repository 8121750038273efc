//! Turns the routines of a program on planes into functions of `dav-2201`, at the sizes of the current tile.

use super::ir::{
    Argument, Callee, Entry, Function, Instruction, Memory, Pipe, PipeStep, PlaneCall, PlaneView, Space, Stmt, Unit,
    named,
};
use super::tile::Tile;
use super::tile_loop::Allocation;
use crate::analysis::ascend::arithmetic::{Binary, Operand, Reg, Unary};
use crate::analysis::ascend::planes::{
    CallWalk, Geometry, Packing, PlaneHome, PlaneInstr, PlaneOp, PlaneShape, REPEAT, ScannedRows, StridedRun, Task,
};
use crate::graph::{DType, Expr, ReduceOp, Scalar};
use crate::schedule::ir::Names;
use crate::target::ascend::BLOCK_BYTES;

struct PlaneFunction<'a> {
    tile: &'a Tile<'a>,
    /// For the instruction at hand.
    geometry: &'a Geometry<'a>,
    names: Names,
    /// By plane, once it has been declared.
    memories: Vec<Option<Memory>>,
    /// The spans that have been named, and their names.
    spans: Vec<((PlaneShape, Expr), Expr)>,
    body: Vec<Stmt>,
}

/// Planes that one call walks together, each read as the type of its [`Reg`].
struct Operands {
    views: Vec<PlaneView>,
    /// For each plane, how many elements of its view one of its own takes.
    widths: Vec<i64>,
}

impl Tile<'_> {
    /// The function that does a task, unless that has no instructions.
    pub fn on_planes(&self, task: Task, name: &str, purpose: String, entry: &mut Entry) -> Option<PipeStep> {
        // What is made once has to serve every tile.
        let lengths = if task == Task::Setup { &self.tiling.tile } else { &self.lengths };
        let geometry = Geometry::new(self.recipe, self.tiling, lengths)?;
        let with_halo = Geometry::new(self.recipe, self.tiling, &self.subject.with_halo_rows(lengths))?;
        let program = geometry.program;
        let instrs = Some(program.routine(task)).filter(|instrs| !instrs.is_empty())?;
        let outside = self.buffers.iter().chain(&self.worked).chain([&self.flag]).flatten();
        let outside: Vec<Memory> = outside.chain(self.args).cloned().collect();
        let mut routine = PlaneFunction {
            tile: self,
            geometry: &geometry,
            names: Names::beside(&outside),
            memories: vec![None; program.planes.len()],
            spans: Vec::new(),
            body: self.pools.iter().flat_map(pool_map).collect(),
        };
        for instr in instrs {
            routine.geometry = if program.planes[instr.result.id].covers_halo { &with_halo } else { &geometry };
            routine.instr(instr);
        }
        routine.body.push(Instruction::VectorBarrier.into());

        let buffer = |plane: Reg| self.buffer_at(program.planes[program.holder(plane).id].home).map(|memory| memory.id);
        let reads = instrs.iter().flat_map(|instr| instr.op.planes()).filter_map(buffer).collect();
        let writes = instrs.iter().filter_map(|instr| buffer(instr.result)).collect();
        let function =
            Function { name: name.into(), purpose, unit: Unit::Planes, registers: Vec::new(), body: routine.body };
        Some(PipeStep { pipe: Pipe::Vector, reads, writes, stmts: vec![entry.call(function)] })
    }

    fn buffer_at(&self, home: PlaneHome) -> Option<&Memory> {
        match home {
            PlaneHome::Buffer(at) => self.buffers[at].as_ref(),
            PlaneHome::Worked(at) => self.worked[at].as_ref(),
            PlaneHome::Flag => self.flag.as_ref(),
            PlaneHome::Slot { .. } | PlaneHome::Within(_) | PlaneHome::Temporary | PlaneHome::Running => None,
        }
    }
}

/// What a function calls the first byte of a pool, and the size of each of its slots.
fn pool_names(pool: &Allocation) -> [String; 2] {
    let stem = pool.memory.name.trim_end_matches("_ub");
    [format!("{stem}_start"), format!("{stem}_bytes")]
}

fn pool_map(pool: &Allocation) -> [Stmt; 2] {
    let [start, slot_bytes] = pool_names(pool);
    [Stmt::Let(start.into(), pool.byte_offset.clone()), Stmt::Let(slot_bytes.into(), pool.elements.clone())]
}

/// The integer type in which bits of this width are moved.
fn moved_as(dtype: DType) -> DType {
    if dtype.bytes() == 2 { DType::I16 } else { DType::I32 }
}

/// The type in which the vendor's call for `op` takes operands of `dtype`.
fn computed_as(op: Binary, dtype: DType) -> DType {
    match op {
        Binary::And | Binary::Or => DType::U16,
        Binary::Shl | Binary::Shr => dtype,
        _ if dtype.is_float() => dtype,
        _ => DType::I32,
    }
}

fn combiner(op: ReduceOp) -> Binary {
    match op {
        ReduceOp::Sum => Binary::Add,
        ReduceOp::Prod => Binary::Mul,
        ReduceOp::Max => Binary::Max,
        ReduceOp::Min => Binary::Min,
    }
}

fn call(callee: Callee, arguments: impl IntoIterator<Item = Argument>) -> Stmt {
    Instruction::OnPlanes(PlaneCall { callee, arguments: arguments.into_iter().collect() }).into()
}

fn counter(level: usize) -> String {
    format!("row{level}")
}

/// `body` inside a loop for each of the runs, the first innermost.
fn looped(loops: &[StridedRun], body: Vec<Stmt>) -> Vec<Stmt> {
    let rounds = loops.iter().enumerate().filter(|(_, run)| !run.count.is(1));
    rounds.fold(body, |body, (level, run)| vec![Stmt::counted("planes", &counter(level), run.count.clone(), body)])
}

/// How far the counters of [`looped`] have come, given a step for each loop.
fn advance(loops: &[StridedRun], step: impl Fn(usize) -> Expr) -> Expr {
    let moving = (0..loops.len()).filter(|&level| !loops[level].count.is(1));
    Expr::sum(moving.map(|level| Expr::symbol(&counter(level)) * step(level)))
}

impl Operands {
    /// Plane number `at`, where the counters of `loops` stand.
    fn view(&self, at: usize, loops: &[StridedRun]) -> PlaneView {
        let offset = advance(loops, |level| loops[level].strides[at].clone());
        PlaneView { offset: offset * self.widths[at] + &self.views[at].offset, ..self.views[at].clone() }
    }

    fn rows(&self, at: usize, walk: &CallWalk) -> Argument {
        let view = self.view(at, &walk.loops);
        let pitch = &walk.rows.strides[at] * self.widths[at];
        if walk.columns.strides[at].is(0) { Argument::Blocks(view, pitch) } else { Argument::Rows(view, pitch) }
    }
}

impl PlaneFunction<'_> {
    fn shape(&self, plane: Reg) -> PlaneShape {
        self.geometry.program.planes[plane.id].shape
    }

    /// The whole of a plane, which is declared here if it is a temporary that has not been yet.
    fn view(&mut self, plane: Reg, dtype: DType) -> PlaneView {
        let program = self.geometry.program;
        let holder = program.holder(plane);
        let memory = self.memories[holder.id].clone().unwrap_or_else(|| self.declare(holder));
        self.memories[holder.id] = Some(memory.clone());
        let own = &program.planes[plane.id];
        PlaneView { memory, dtype, offset: self.bound(&own.offset) * (own.dtype.bytes() / dtype.bytes()) as i64 }
    }

    fn declare(&mut self, plane: Reg) -> Memory {
        let plane = &self.geometry.program.planes[plane.id];
        let PlaneHome::Slot { pool, number } = plane.home else {
            return self.tile.buffer_at(plane.home).expect("a plane without a slot lies in a buffer").clone();
        };
        let name = self.names.fresh(&plane.name, if plane.dtype == DType::Bool { "m" } else { "v" });
        let memory: Memory = self.names.memory_called(name, plane.dtype, Space::UnifiedBuffer);
        let [start, slot_bytes] = pool_names(&self.tile.pools[pool]).map(|name| Expr::symbol(&name));
        self.body.push(Stmt::Buffer {
            memory: memory.clone(),
            byte_offset: start + &slot_bytes * number,
            elements: slot_bytes.floor_div(plane.dtype.bytes() as i64),
        });
        memory
    }

    fn tensor(&mut self, plane: Reg, dtype: DType) -> Argument {
        Argument::Tensor(self.view(plane, dtype))
    }

    fn operands(&mut self, planes: &[Reg]) -> Operands {
        let own_bytes = |plane: &Reg| self.geometry.program.planes[plane.id].dtype.bytes();
        let widths = planes.iter().map(|plane| (own_bytes(plane) / plane.dtype.bytes()) as i64).collect();
        Operands { views: planes.iter().map(|&plane| self.view(plane, plane.dtype)).collect(), widths }
    }

    /// The elements that one call covers in a dense plane of this shape.
    fn span(&mut self, shape: PlaneShape) -> Expr {
        let span = self.geometry.span(shape);
        if let Some((_, name)) = self.spans.iter().find(|(known, _)| *known == (shape, span.clone())) {
            return name.clone();
        }
        let name = named(&mut self.body, format!("count{}", self.spans.len()), span.clone());
        self.spans.push(((shape, span), name.clone()));
        name
    }

    /// An expression of the program, with this tile's sizes for its symbols.
    fn bound(&self, expr: &Expr) -> Expr {
        expr.bind(&|name| {
            let (_, size) = self.geometry.program.symbols.iter().find(|(known, _)| **known == *name)?;
            Some(self.geometry.size(*size, &self.tile.starts, &self.tile.lengths))
        })
    }

    fn operand(&mut self, operand: &Operand, dtype: DType) -> Argument {
        match operand {
            Operand::Reg(plane) => self.tensor(*plane, dtype),
            Operand::Literal(value) => Argument::Literal(Scalar { dtype, ..*value }),
            Operand::Index(expr) => match self.bound(expr) {
                known if known.as_const().is_some() => self.operand(&known.into(), dtype),
                expr => Argument::Word(expr),
            },
        }
    }

    fn instr(&mut self, instr: &PlaneInstr) {
        let stmts = self.calls(instr.result, &instr.op);
        self.body.extend(instr.waits.then_some(Instruction::VectorBarrier.into()));
        self.body.extend(stmts);
    }

    fn calls(&mut self, result: Reg, op: &PlaneOp) -> Vec<Stmt> {
        let shape = self.shape(result);
        let is_flat = op.planes().all(|plane| self.geometry.program.lies_like(plane, shape));
        let moved = moved_as(result.dtype);
        let stmt = match *op {
            PlaneOp::Fill(ref scalar) => self.fill(result, scalar),
            PlaneOp::Iota => call(Callee::CountUp, [self.tensor(result, DType::I32), Argument::Size(self.span(shape))]),
            PlaneOp::Spread(source) => self.flat(Callee::Spread, result, &[source.into()], moved),
            // No call copies a count of elements.
            PlaneOp::Copy(source) if is_flat => {
                self.flat(Callee::WithScalar(Binary::Add), result, &[source.into(), 0.into()], moved)
            }
            PlaneOp::Copy(source) => return self.over_rows(Callee::CopyRows, &[result, source], moved),
            PlaneOp::Unary(Unary::Not, a) => self.flat(Callee::Unary(Unary::Not), result, &[a.into()], DType::U16),
            PlaneOp::Unary(op, a) => self.flat(Callee::Unary(op), result, &[a.into()], a.dtype),
            PlaneOp::Binary(op, a, Operand::Reg(b)) if !is_flat => {
                return self.over_rows(Callee::OverRows(op), &[result, a, b], computed_as(op, a.dtype));
            }
            PlaneOp::Binary(op, a, ref b) => {
                let callee = if b.as_reg().is_some() { Callee::Binary(op) } else { Callee::WithScalar(op) };
                self.flat(callee, result, &[a.into(), b.clone()], computed_as(op, a.dtype))
            }
            PlaneOp::MultiplyAdd { work, a, b } => {
                return self.over_rows(Callee::MultiplyAdd, &[work, a, b], DType::F32);
            }
            PlaneOp::Compare(op, a, ref b) => {
                let callee = if b.as_reg().is_some() { Callee::Compare(op) } else { Callee::CompareWithScalar(op) };
                let count = Argument::Size(self.span(shape).round_up(REPEAT));
                call(
                    callee,
                    [self.tensor(result, DType::Bool), self.tensor(a, a.dtype), self.operand(b, a.dtype), count],
                )
            }
            PlaneOp::Select(condition, a, b) => self.select(result, condition, [a, b]),
            PlaneOp::Convert(a, rounding) => {
                let count = Argument::Size(self.span(shape));
                call(Callee::Convert(rounding), [self.tensor(result, result.dtype), self.tensor(a, a.dtype), count])
            }
            PlaneOp::Pick(pattern, source) => self.flat(Callee::Pick(pattern), result, &[source.into()], moved),
            PlaneOp::Gather { source, offsets, base, ref steps } => {
                return self.gather(result, source, offsets, base, steps);
            }
            PlaneOp::FoldColumns { op, value, partials } => {
                let room = [self.tensor(partials, DType::F32)];
                return self.fold_columns(Callee::FoldColumns(op), result, value, &room);
            }
            PlaneOp::HalveColumns { op, work, offsets, spare } => {
                let room = [self.tensor(offsets, DType::U32), self.tensor(spare, work.dtype)];
                return self.fold_columns(Callee::HalveColumns(combiner(op)), result, work, &room);
            }
            PlaneOp::HalveRows { op, work, dim } => return self.halve_rows(combiner(op), result, work, dim),
            PlaneOp::Scan { op, work, spare, offsets, dim } => return self.scan(op, [work, spare], offsets, dim),
        };
        vec![stmt]
    }

    fn fill(&mut self, result: Reg, scalar: &Operand) -> Stmt {
        let dtype = if result.dtype == DType::F32 { DType::F32 } else { moved_as(result.dtype) };
        let count = match self.geometry.program.planes[result.id].form {
            Packing::Blocks => (BLOCK_BYTES as i64 / dtype.bytes() as i64).into(),
            _ => self.span(self.shape(result)),
        };
        call(Callee::Fill, [self.tensor(result, dtype), self.operand(scalar, dtype), Argument::Size(count)])
    }

    /// One call over all of `result`, with everything read as `dtype`.
    fn flat(&mut self, callee: Callee, result: Reg, operands: &[Operand], dtype: DType) -> Stmt {
        let span = self.span(self.shape(result));
        let count = match result.dtype {
            DType::Bool => span.ceil_div(8 * dtype.bytes() as i64),
            own => span * (own.bytes() / dtype.bytes()) as i64,
        };
        let mut arguments = vec![self.tensor(result, dtype)];
        arguments.extend(operands.iter().map(|operand| self.operand(operand, dtype)));
        arguments.push(Argument::Size(count));
        call(callee, arguments)
    }

    /// The same with strides. The result is the first of `planes`.
    fn over_rows(&mut self, callee: Callee, planes: &[Reg], dtype: DType) -> Vec<Stmt> {
        let walk = self.geometry.walk(planes);
        let planes: Vec<Reg> = planes.iter().map(|plane| plane.read_as(dtype)).collect();
        let operands = self.operands(&planes);
        let counts = [walk.rows.count.clone(), &walk.columns.count * operands.widths[0]];
        let arguments = (0..planes.len()).map(|at| operands.rows(at, &walk)).chain(counts.map(Argument::Size));
        looped(&walk.loops, vec![call(callee, arguments)])
    }

    fn select(&mut self, result: Reg, condition: Reg, choices: [Reg; 2]) -> Stmt {
        let shape = self.shape(result);
        let dtype = if result.dtype.bytes() == 2 { DType::F16 } else { DType::F32 };
        let is_dense = choices.map(|choice| self.geometry.program.lies_like(choice, shape));
        let is_plain = is_dense == [true; 2];
        let mut arguments = vec![self.tensor(result, dtype), self.tensor(condition, DType::Bool)];
        for (choice, is_dense) in choices.into_iter().zip(is_dense) {
            let view = self.view(choice, dtype);
            arguments.push(match is_dense {
                _ if is_plain => Argument::Tensor(view),
                true => Argument::Rows(view, Expr::ZERO),
                false => Argument::Blocks(view, Expr::ZERO),
            });
        }
        arguments.push(Argument::Size(self.span(shape)));
        call(if is_plain { Callee::Select } else { Callee::Choose }, arguments)
    }

    fn gather(&mut self, result: Reg, source: Reg, offsets: Reg, base: i64, steps: &[(usize, Expr)]) -> Vec<Stmt> {
        let shape = self.shape(result);
        let dtype = moved_as(result.dtype);
        let mut loops = self.geometry.runs(shape, &[result, offsets]);
        let row = loops.remove(0);
        let rows = self.geometry.program.has_offsets_for_rows(shape, offsets, steps).then(|| loops.remove(0));
        let dims: Vec<usize> = self.geometry.program.dims_of(shape).skip(1 + usize::from(rows.is_some())).collect();
        let step = |level: usize| {
            let own = steps.iter().filter(|(dim, _)| *dim == dims[level]);
            Expr::sum(own.map(|(_, step)| self.bound(step)))
        };
        let base = advance(&loops, step) + base;
        let operands = self.operands(&[result.read_as(dtype), offsets.read_as(DType::U32)]);
        let mut arguments = vec![
            Argument::Tensor(operands.view(0, &loops)),
            self.tensor(source, dtype),
            Argument::Tensor(operands.view(1, &loops)),
            Argument::Size(base),
            Argument::Size(row.count),
        ];
        let Some(rows) = rows else { return looped(&loops, vec![call(Callee::GatherRow, arguments)]) };
        arguments.extend([rows.count, rows.strides[0].clone()].map(Argument::Size));
        looped(&loops, vec![call(Callee::GatherRows, arguments)])
    }

    fn scan(&mut self, op: ReduceOp, [work, spare]: [Reg; 2], offsets: Option<Reg>, dim: usize) -> Vec<Stmt> {
        let ScannedRows { count, pitch, columns, step } = self.geometry.scanned_rows(work, dim);
        let planes = [Argument::Rows(self.view(work, work.dtype), pitch), self.tensor(spare, work.dtype)];
        let sizes = [count, columns].map(Argument::Size);
        let far = |distance: Expr| {
            call(Callee::ScanFar(combiner(op)), [&planes[..], &sizes, &[Argument::Size(distance)]].concat())
        };
        let Some(offsets) = offsets else { return vec![far(step)] };
        let others = [self.tensor(offsets, DType::I32), Argument::Literal(op.neutral(work.dtype))];
        let near = call(Callee::ScanNear(combiner(op)), [&planes[..], &others, &sizes].concat());
        vec![near, far((BLOCK_BYTES as i64 / work.dtype.bytes() as i64).into())]
    }

    /// Reduces the innermost dimension of `value`. Every round of the loops around the call uses the same `room`.
    fn fold_columns(&mut self, callee: Callee, result: Reg, value: Reg, room: &[Argument]) -> Vec<Stmt> {
        let planes = [result.read_as(value.dtype), value];
        let walk = CallWalk::of(self.geometry.runs(self.shape(value), &planes));
        let operands = self.operands(&planes);
        let mut arguments = vec![Argument::Tensor(operands.view(0, &walk.loops)), operands.rows(1, &walk)];
        arguments.extend_from_slice(room);
        arguments.extend([walk.rows.count, walk.columns.count].map(Argument::Size));
        let mut body = vec![call(callee, arguments)];
        body.extend(walk.loops.iter().any(|run| !run.count.is(1)).then_some(Instruction::VectorBarrier.into()));
        looped(&walk.loops, body)
    }

    fn halve_rows(&mut self, op: Binary, result: Reg, work: Reg, dim: usize) -> Vec<Stmt> {
        let planes = [result.read_as(work.dtype), work];
        let (loops, span) = self.geometry.around(planes, dim);
        let operands = self.operands(&planes);
        let arguments = [
            Argument::Tensor(operands.view(0, &loops)),
            Argument::Rows(operands.view(1, &loops), self.geometry.stride(work, dim)),
            Argument::Size(self.geometry.length(dim).clone()),
            Argument::Size(span),
        ];
        looped(&loops, vec![call(Callee::HalveRows(op), arguments)])
    }
}
