//! The cycles that a program takes on the vector unit: for each call its start, and for each repeat the vendor's rate
//! or the turns that UB's banks need. The counts of calls follow the helpers in `templates/ascend/repeats.asc`.

use super::*;
use crate::analysis::ascend::access::number;
use crate::analysis::ascend::cost::busiest_bank;
use crate::target::ascend::{BLOCK_BYTES, Costs};

const MOST_REPEATS: f64 = 255.0;
const REPEAT_BYTES: f64 = 256.0;
const BLOCK: f64 = BLOCK_BYTES as f64;
/// Of floats.
const PER_BLOCK: f64 = 8.0;
/// Two sources of eight blocks meet in the sixteen bank groups for about every other placement.
const TWO_SOURCE_TURNS: f64 = 1.5;

struct Pricer<'a> {
    geometry: &'a Geometry<'a>,
    costs: &'a Costs,
    /// By dimension: the share of the tiles that have their full length along it.
    full_shares: &'a [f64],
    /// Many instructions have operands that lie alike, and so take the same calls.
    walks: Vec<(Operands, StridedCalls)>,
}

/// How the result and the operands of an instruction lie in UB, with the bytes of their elements.
type Operands = [Option<(PlaneShape, Packing, usize)>; 3];

/// The loops around an instruction's calls, and what each round of them covers.
#[derive(Clone, Copy)]
struct StridedCalls {
    rounds: f64,
    rows: f64,
    columns: f64,
    /// The greatest of any plane, in elements.
    pitch: f64,
}

impl Geometry<'_> {
    /// Of those instructions of a task that cover the rows of a halo, or of the others.
    pub fn cycles(&self, task: Task, covers_halo: bool, full_shares: &[f64], costs: &Costs) -> f64 {
        let mut pricer = Pricer { geometry: self, costs, full_shares, walks: Vec::new() };
        // Most instructions have the shape of the one before them.
        let mut last: Option<(PlaneShape, f64)> = None;
        let price = |instr: &PlaneInstr| {
            let shape = self.program.planes[instr.result.id].shape;
            let known = last.filter(|(before, _)| *before == shape);
            let (_, elements) = *last.insert(known.unwrap_or_else(|| (shape, number(&self.span(shape)))));
            pricer.instr(instr, elements)
        };
        let is_meant = |instr: &&PlaneInstr| self.program.planes[instr.result.id].covers_halo == covers_halo;
        self.program.routine(task).iter().filter(is_meant).map(price).sum()
    }
}

fn rounds(runs: &[StridedRun]) -> f64 {
    runs.iter().map(|run| number(&run.count)).product()
}

impl Pricer<'_> {
    /// Its result spans so many `elements`.
    fn instr(&mut self, instr: &PlaneInstr, elements: f64) -> f64 {
        let Self { geometry, costs, .. } = *self;
        let result = instr.result;
        let shape = geometry.program.planes[result.id].shape;
        let bytes = |reg: Reg| if reg.dtype == DType::Bool { 0.125 } else { reg.dtype.bytes() as f64 };
        let two_sources = TWO_SOURCE_TURNS * costs.vector_access;
        match instr.op {
            PlaneOp::Fill(_) | PlaneOp::Unary(Unary::Abs | Unary::Not, _) => {
                self.flat(elements * bytes(result), costs.vector_simple)
            }
            PlaneOp::Iota => {
                let doublings = (elements / PER_BLOCK).log2().ceil().max(0.0);
                PER_BLOCK * costs.scalar_access + doublings * costs.vector_start + elements / REPEAT as f64
            }
            PlaneOp::Spread(_) => self.flat(elements * BLOCK, costs.vector_simple),
            PlaneOp::Unary(..) => self.flat(elements * bytes(result), costs.vector_slow),
            PlaneOp::Convert(a, _) => self.flat(elements * bytes(result).max(bytes(a)), costs.vector_simple),
            PlaneOp::Pick(pattern, _) => {
                self.flat(elements * bytes(result) * pattern.period() as f64, costs.vector_slow)
            }
            PlaneOp::Compare(_, a, Operand::Reg(b)) if a != b => self.flat(elements * bytes(a), two_sources),
            PlaneOp::Compare(_, a, _) => self.flat(elements * bytes(a), costs.vector_simple),
            // It first fills a block with the address of its bits.
            PlaneOp::Select(..) => costs.vector_start + self.flat(elements * bytes(result), two_sources),
            PlaneOp::Copy(_) | PlaneOp::Binary(..) | PlaneOp::MultiplyAdd { .. } => {
                let rate = match instr.op {
                    PlaneOp::Binary(Binary::Div, ..) | PlaneOp::MultiplyAdd { .. } => costs.vector_slow,
                    PlaneOp::Binary(_, a, Operand::Reg(b)) if a != b => two_sources,
                    _ => costs.vector_simple,
                };
                if instr.op.planes().all(|reg| geometry.program.lies_like(reg, shape)) {
                    return self.flat(elements * bytes(result), rate);
                }
                let StridedCalls { rounds, rows, columns, pitch } = self.calls(instr);
                let can_go_down = pitch * bytes(result) <= MOST_REPEATS * BLOCK;
                rounds * self.strided(rows, columns * bytes(result), can_go_down, rate)
            }
            PlaneOp::Gather { source, offsets, ref steps, .. } => {
                let runs = geometry.runs(shape, &[result]);
                let sides = geometry.gathered_sides(source, shape);
                let in_calls_of = |elements: f64| {
                    let lanes = elements.min(REPEAT_BYTES / bytes(result)) as i64;
                    let turns = |sides| busiest_bank(sides, lanes, bytes(result) as i64, costs);
                    self.gather(elements, bytes(result), sides.as_deref().map_or(0.0, turns))
                };
                let by_rows = rounds(&runs[1..]) * in_calls_of(number(&runs[0].count));
                // One call takes all the rows of a full tile, if they have no padding.
                let has_no_padding = |&lanes: &usize| *geometry.longest(lanes) == runs[1].strides[0];
                let can_join = geometry.program.has_offsets_for_rows(shape, offsets, steps);
                let Some(lanes) = geometry.program.dims_of(shape).next().filter(|it| can_join && has_no_padding(it))
                else {
                    return by_rows;
                };
                let joined = rounds(&runs[2..]) * in_calls_of(number(&runs[0].count) * number(&runs[1].count));
                by_rows + self.full_shares[lanes] * (joined - by_rows)
            }
            PlaneOp::FoldColumns { value, .. } | PlaneOp::HalveColumns { work: value, .. } => {
                let CallWalk { columns, rows, loops } =
                    CallWalk::of(geometry.runs(geometry.program.planes[value.id].shape, &[value]));
                let sizes = [&rows.count, &columns.count, &rows.strides[0]].map(number);
                let is_by_blocks = matches!(instr.op, PlaneOp::FoldColumns { .. });
                rounds(&loops) * if is_by_blocks { self.fold_columns(sizes) } else { self.halve_columns(sizes) }
            }
            PlaneOp::HalveRows { work, dim, .. } => {
                let (loops, span) = geometry.around([result, work], dim);
                let rows = number(geometry.length(dim));
                let calls = rows.log2().ceil().max(1.0);
                let repeats = (rows - 1.0).max(1.0) * number(&span) / REPEAT as f64 + calls / 2.0;
                rounds(&loops) * (calls * costs.vector_start + repeats * two_sources)
            }
            PlaneOp::Scan { work, dim, .. } => self.scan(&geometry.scanned_rows(work, dim), elements),
        }
    }

    /// For a copy or a binary instruction.
    fn calls(&mut self, instr: &PlaneInstr) -> StridedCalls {
        let planes = || [instr.result].into_iter().chain(instr.op.planes().filter(|&reg| reg != instr.result));
        let mut lying = planes().map(|reg| {
            let plane = &self.geometry.program.planes[reg.id];
            (plane.shape, plane.form, plane.dtype.bytes())
        });
        let operands: Operands = std::array::from_fn(|_| lying.next());
        if let Some(&(_, calls)) = self.walks.iter().find(|(known, _)| *known == operands) {
            return calls;
        }
        let CallWalk { columns, rows, loops } = self.geometry.walk(&planes().collect::<Vec<_>>());
        let calls = StridedCalls {
            rounds: rounds(&loops),
            rows: number(&rows.count),
            columns: number(&columns.count),
            pitch: rows.strides.iter().map(number).fold(0.0, f64::max),
        };
        self.walks.push((operands, calls));
        calls
    }

    /// One call over so many bytes of its widest operand.
    fn flat(&self, bytes: f64, rate: f64) -> f64 {
        self.costs.vector_start + (bytes / REPEAT_BYTES).ceil() * rate
    }

    /// Strip by strip down the rows, if their pitch allows that and it takes fewer calls, or else row by row.
    fn strided(&self, rows: f64, row_bytes: f64, can_go_down: bool, rate: f64) -> f64 {
        let strips = (row_bytes / REPEAT_BYTES).ceil();
        let whole = (row_bytes / REPEAT_BYTES).floor();
        let along = rows * ((whole / MOST_REPEATS).ceil() + strips - whole);
        let down = strips * (rows / MOST_REPEATS).ceil();
        let calls = if can_go_down { down.min(along) } else { along };
        calls * self.costs.vector_start + rows * strips * rate
    }

    /// The busiest bank group takes so many `turns` in each repeat.
    fn gather(&self, elements: f64, element_bytes: f64, turns: f64) -> f64 {
        let per_repeat = REPEAT_BYTES / element_bytes;
        let has_tail = elements > per_repeat && elements % per_repeat != 0.0;
        let rate = (self.costs.vector_gather * per_repeat / REPEAT as f64).max(turns * self.costs.vector_access);
        self.flat(elements * element_bytes, rate) + f64::from(has_tail) * self.costs.vector_start
    }

    /// The plane spans so many `elements`.
    fn scan(&self, scanned: &ScannedRows, elements: f64) -> f64 {
        let costs = self.costs;
        let two_sources = TWO_SOURCE_TURNS * costs.vector_access;
        let [rows, pitch, columns, mut distance] =
            [&scanned.count, &scanned.pitch, &scanned.columns, &scanned.step].map(number);
        let over_rows =
            |columns: f64, rate| self.strided(rows, columns * 4.0, pitch * 4.0 <= MOST_REPEATS * BLOCK, rate);
        let first_block = 2.0 * self.flat(BLOCK, costs.vector_simple) + self.gather(PER_BLOCK, 4.0, 0.0);
        let mut cycles = 0.0;
        let mut is_in_spare = false;
        while distance < columns {
            cycles += over_rows(distance, costs.vector_simple);
            if distance < PER_BLOCK {
                cycles += first_block + self.gather(elements, 4.0, 0.0) + self.flat(elements * 4.0, two_sources);
            } else {
                cycles += over_rows(columns - distance, two_sources);
                is_in_spare = !is_in_spare;
            }
            distance *= 2.0;
        }
        cycles + if is_in_spare { over_rows(columns, costs.vector_simple) } else { 0.0 }
    }

    fn fold_columns(&self, [rows, mut columns, mut pitch]: [f64; 3]) -> f64 {
        let costs = self.costs;
        let has_few_rows = rows <= PER_BLOCK;
        let mut cycles = 0.0;
        while columns > if has_few_rows { REPEAT as f64 } else { PER_BLOCK } {
            cycles += match columns == pitch && columns % REPEAT as f64 == 0.0 {
                true => self.strided(1.0, rows * columns * 4.0, true, costs.vector_simple),
                false => self.strided(rows, columns * 4.0, true, costs.vector_simple),
            };
            columns = (columns / PER_BLOCK).ceil();
            pitch = (columns / PER_BLOCK).ceil() * PER_BLOCK;
        }
        match has_few_rows {
            true => cycles + costs.vector_start + rows * costs.vector_reduce,
            false => cycles + self.strided(1.0, rows * BLOCK, true, costs.vector_simple),
        }
    }

    fn halve_columns(&self, [rows, mut columns, pitch]: [f64; 3]) -> f64 {
        let two_sources = TWO_SOURCE_TURNS * self.costs.vector_access;
        let mut cycles = 0.0;
        while columns > PER_BLOCK {
            let half = (columns / 2.0 / PER_BLOCK).ceil() * PER_BLOCK;
            cycles += self.strided(rows, (columns - half) * 4.0, pitch * 4.0 <= MOST_REPEATS * BLOCK, two_sources);
            columns = half;
        }
        cycles + columns * self.gather(rows, 4.0, 0.0) + (columns - 1.0) * self.flat(rows * 4.0, two_sources)
    }
}
