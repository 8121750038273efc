//! Prints the reduction skeleton: for each pass a walk along the row, then the meeting of the team.

use super::segment::{Frame, Goal};
use super::stage::Staging;
use super::values::{Values, all, when};
use super::{Context, map, scalar};
use crate::analysis::loops::{Reducer, ValueId, ValueOp};
use crate::graph::expr::Var;
use crate::schedule::cuda::{Held, Pass, Reduce, Residence, Unrolling, Variant};
use askama::Template;

#[derive(Template)]
#[template(path = "cuda/reduce.cu", escape = "none")]
struct Text {
    columns: bool,
    width: i64,
    team: String,
    teams: String,
    /// Whether a team is one thread.
    alone: bool,
    thread_over: String,
    thread_within: String,
    row_scale: String,
    rows: String,
    /// `None` where the blocks end with the rows.
    last_row: Option<String>,
    leader: String,
    split: bool,
    parts: String,
    steps: Option<Steps>,
    declarations: Vec<String>,
    holding: Option<Holding>,
    passes: Vec<PassText>,
    after: String,
    staging: Staging,
    unrolling: Unrolling,
}

struct Steps {
    first: String,
    end: String,
    stride: String,
    is_interior: String,
}

/// The loop over rows that are held in shared memory.
struct Holding {
    blocks: String,
    end: String,
    stride: String,
    /// The copies of the block's first row, and of its next.
    first: String,
    next: String,
}

struct PassText {
    before: String,
    title: String,
    sums: Vec<Sum>,
    walk: String,
    /// The same for a step that touches neither end of a ragged row.
    interior: Option<String>,
}

/// A reduction's running state.
struct Sum {
    state: String,
    declaration: String,
    op: String,
    start: String,
    shared: String,
    parts: String,
    /// Whether it takes a step's terms together, and has a `result`.
    online: bool,
    /// Whether it is a float sum over so many steps that it carries its rounding error from each to the next.
    is_compensated: bool,
}

struct Printer<'a> {
    values: Values<'a>,
    reduce: &'a Reduce,
    frame: Frame,
    interior: Option<Frame>,
    declarations: Vec<String>,
}

pub(super) fn body(variant: &Variant, reduce: &Reduce, context: &Context) -> String {
    let (body, indexer) = (&variant.body, context.indexer);
    let mut values = Values::new(body, context, &["row", "col"], body.nest.reduced_axes());
    let (rows, length) = (&body.nest.axes[0].extent, &body.nest.axes[1].extent);
    let (row_width, col_width) = if reduce.columns { (body.width, 1) } else { (1, body.width) };
    let (team, span) = (indexer.size(&reduce.team), &reduce.team * body.slots);
    let (loops, split) = (reduce.residence != Residence::Registers, !reduce.parts.is(1));
    let slot = format!("{}u * {team} + member", if loops { "step + " } else { "" });
    let mut frame = map::along(&values, "col", &slot, length, col_width, &(&span * col_width));
    let is_exact = reduce.teams.as_const().is_some_and(|teams| rows.modulo(teams * row_width).is(0));
    frame.stores_if = (!is_exact).then(|| "has_row".to_owned());
    let leader = all(frame.stores_if.clone().into_iter().chain(["member == 0".to_owned()])).unwrap_or_default();
    let steps = loops.then(|| Steps {
        first: if split { format!("blockIdx.y * {}", indexer.size(&span)) } else { "0".to_owned() },
        // An empty row has no vector, whatever its alignment.
        end: indexer.size(&(length + length.at_most(1) * body.most_shift()).ceil_div(col_width)),
        is_interior: format!(
            "step * {col_width} >= {} && (step + {}) * {col_width} <= {}",
            body.most_shift(),
            indexer.size(&span),
            indexer.size(length)
        ),
        stride: indexer.size(&(&span * &reduce.parts)),
    });

    let staging = values.stage(&reduce.stages, &variant.grid.threads, &["(row - first_row)", "col"]);
    frame.staging = !staging.loads.is_empty();
    let interior = (loops && body.ragged)
        .then(|| Frame { stores_if: frame.stores_if.clone(), ..map::interior(&values, "col", &slot) });
    let mut printer = Printer { declarations: vec![map::shift(&values)], values, reduce, frame, interior };
    let mut holding = None;
    if let (Residence::Shared(held), Some(Steps { end, stride, .. })) = (&reduce.residence, &steps) {
        held.iter().for_each(|held| printer.recall(held));
        let (first, next) = (printer.copy(held, "block"), printer.copy(held, "next_row"));
        holding = Some(Holding {
            blocks: indexer.size(&variant.grid.blocks),
            end: end.clone(),
            stride: stride.clone(),
            first,
            next,
        });
    }
    let passes = reduce.passes.iter().enumerate().map(|(number, pass)| printer.pass(number, pass)).collect();
    let row_stores: Vec<Goal> =
        (0..body.stores.len()).filter(|&at| body.nest.stores_rows(&body.nest.stores[at])).map(Goal::Store).collect();
    let once = Frame {
        stores_if: Some(if split { format!("{leader} && blockIdx.y == 0") } else { leader.clone() }),
        ..Frame::default()
    };
    let after = [printer.values.shared_values(|_| true), printer.values.segment(&once, &row_stores)].join("\n");
    let neighbours = if reduce.columns { &reduce.teams } else { &reduce.team };
    let text = Text {
        columns: reduce.columns,
        width: body.width,
        team,
        teams: indexer.size(&reduce.teams),
        alone: reduce.team.is(1),
        thread_over: indexer.quotient("thread", neighbours),
        thread_within: indexer.remainder("thread", neighbours),
        row_scale: if row_width == 1 { String::new() } else { format!(" * {row_width}") },
        rows: indexer.size(rows),
        last_row: (!is_exact).then(|| printer.values.index(&(rows - row_width))),
        leader,
        split,
        parts: indexer.size(&reduce.parts),
        steps,
        holding,
        declarations: printer.declarations,
        passes,
        after,
        staging,
        unrolling: variant.unrolling,
    };
    text.to_string()
}

impl Printer<'_> {
    fn pass(&mut self, number: usize, pass: &Pass) -> PassText {
        let (body, waits) = (self.values.body, self.values.body.nest.passes_before());
        let terms = pass.reductions.iter().map(|&id| body.nest.values[id].op.operands()[0]);
        let stored = pass.stores.iter().map(|&store| body.nest.stores[store].value);
        let needed = body.nest.reached(terms.chain(stored).chain(pass.kept.iter().copied()), |_| false);
        // A load that waits for nothing may as well be under way during the walk.
        let is_free =
            |id: ValueId| matches!(&body.nest.values[id].op, op @ ValueOp::Load { .. } if op.operands().is_empty());
        let before = self.values.shared_values(|id| waits[id] <= number && (needed[id] || is_free(id)));
        let sums: Vec<Sum> = pass.reductions.iter().map(|&id| self.sum(id)).collect();
        let (mut opening, mut closing) = (Vec::new(), Vec::new());
        let mut goals: Vec<Goal> = pass.kept.iter().map(|&id| Goal::Keep(id)).collect();
        for (&id, sum) in pass.reductions.iter().zip(&sums) {
            let term = body.nest.values[id].op.operands()[0];
            goals.push(Goal::EachLane(term, self.accumulation(sum, &mut opening, &mut closing)));
        }
        goals.extend(pass.stores.iter().map(|&store| Goal::Store(store)));

        let mut walk = |frame: &Frame| {
            let outside = self.values.known.clone();
            let code = [opening.join("\n"), self.values.segment(frame, &goals), closing.join("\n")].join("\n");
            if self.reduce.residence != Residence::Registers {
                self.values.known = outside;
            }
            code.trim().to_owned()
        };
        let (walk, interior) = (walk(&self.frame), self.interior.as_ref().map(walk));
        self.frame.staging = false;
        for (&id, sum) in pass.reductions.iter().zip(&sums) {
            self.values.known[id] =
                Some(format!("{}{}{}", sum.state, self.own_lane(), if sum.online { ".result" } else { "" }));
        }
        for &(id, online) in &pass.implied {
            self.values.known[id] = Some(format!("{}{}.implied()", self.values.name(online), self.own_lane()));
        }
        let reduced = pass.reductions.iter().map(|&id| self.values.name(id));
        let stored = pass.stores.iter().map(|&store| self.values.pointers[body.nest.stores[store].arg].clone());
        let title = format!("Pass {number}: {}", reduced.chain(stored).collect::<Vec<_>>().join(", "));
        PassText { before, title, sums, walk, interior }
    }

    /// Across columns each lane has a state of its own.
    fn own_lane(&self) -> &'static str {
        match (self.reduce.columns, self.values.body.width) {
            (false, _) => "",
            (true, 1) => "[0]",
            (true, _) => "[l]",
        }
    }

    fn sum(&mut self, id: ValueId) -> Sum {
        let (value, state) = (&self.values.body.nest.values[id], self.values.name(id));
        let (op, kind, start) = match value.op {
            ValueOp::Reduce { reducer: Reducer::Plain(op), .. } => {
                (format!("{op:?}"), self.values.type_of(id), scalar::literal(op.start(value.dtype)))
            }
            ValueOp::Reduce { reducer: Reducer::ExpSum { .. }, .. } => {
                ("ExpSum".to_owned(), "ExpSum", "ExpSum{-INFINITY, 0}".to_owned())
            }
            _ => ("Spread".to_owned(), "Spread", "Spread{}".to_owned()),
        };
        let online = op == kind;
        let is_compensated = value.is_float_sum() && !online && self.reduce.has_long_walks(self.values.body);
        let mut declaration = self.declared(&state, kind, &start);
        if is_compensated {
            declaration += &format!("\n{}", self.declared(&format!("{state}_excess"), kind, &start));
        }
        let place =
            self.reduce.accumulators.iter().find(|place| place.value == id).expect("every reduction has a place");
        let parts = format!("{state}_parts");
        if !self.reduce.parts.is(1) {
            let byte = self.values.indexer.size(&place.scratch_byte);
            self.declarations.push(format!("{kind} *const {parts} = reinterpret_cast<{kind} *>(scratch + {byte});"));
        }
        let shared = format!("shared_at<{kind}>({})", place.shared_byte);
        Sum { state, declaration, op, start, shared, parts, online, is_compensated }
    }

    fn declared(&self, state: &str, kind: &str, start: &str) -> String {
        match self.reduce.columns {
            true => format!("auto {state} = splat<{kind}, {}>({start});", self.values.body.width),
            false => format!("{kind} {state} = {start};"),
        }
    }

    /// The statement that takes one term. An online reduction collects a whole step's terms first.
    fn accumulation(
        &self,
        Sum { state, op, start, online, is_compensated, .. }: &Sum,
        opening: &mut Vec<String>,
        closing: &mut Vec<String>,
    ) -> String {
        let (body, lane) = (self.values.body, self.own_lane());
        if *is_compensated {
            opening.push(self.declared(&format!("{state}_step"), "float", start));
            closing.push(format!("add_compensated({state}, {state}_excess, {state}_step);"));
            return format!("if (LIVE) {state}_step{lane} += VALUE;");
        }
        if !online {
            return format!("if (LIVE) {state}{lane} = {op}::of({state}{lane}, VALUE);");
        }
        let (count, each, at) = match (self.reduce.columns, body.width) {
            (true, width) => (body.slots, format!("[{width}]"), format!("{lane}[u]")),
            (false, 1) => (body.slots, String::new(), "[u]".to_owned()),
            (false, width) => (body.slots * width, String::new(), format!("[u * {width} + l]")),
        };
        opening.push(format!("Pack<float, {count}> {state}_terms{each};\nPack<bool, {count}> {state}_counted{each};"));
        let lanes =
            if lane == "[l]" { format!("UNROLL for (Index l = 0; l < {}; ++l) ", body.width) } else { String::new() };
        closing.push(format!("{lanes}{state}{lane}.absorb({state}_terms{lane}, {state}_counted{lane});"));
        format!("{state}_terms{at} = VALUE;\n{state}_counted{at} = LIVE;")
    }

    /// The loop over slots that copies `row` to shared memory.
    fn copy(&self, held: &[Held], row: &str) -> String {
        let (body, indexer) = (self.values.body, self.values.indexer);
        let copy = |Held { load, arg, start, .. }: &Held| {
            let offset = indexer.print(start, &|var| if var == Var::Axis(0) { row } else { "col" }.to_owned());
            let (name, pointer, width) = (self.values.name(*load), &self.values.pointers[*arg], body.width);
            when(
                self.frame.live.as_deref(),
                &format!("stage<{width}>({name}_held + slot * {width}, {pointer} + ({offset}));"),
            )
        };
        let lines: Vec<String> = self.frame.slot.iter().flatten().cloned().chain(held.iter().map(copy)).collect();
        format!("UNROLL for (Index u = 0; u < {}; ++u) {{\n{}\n}}", body.slots, lines.join("\n"))
    }

    /// Makes the passes take a load from shared memory.
    fn recall(&mut self, Held { load, shared_byte, .. }: &Held) {
        let (name, dtype) = (format!("{}_held", self.values.name(*load)), self.values.type_of(*load));
        let (byte, width) = (self.values.indexer.size(shared_byte), self.values.body.width);
        self.declarations.push(format!("{dtype} *const {name} = shared_at<{dtype}>({byte});"));
        let source = match &self.frame.live {
            Some(live) => format!("load_if<{width}>({live}, {name} + slot * {width}, {dtype}{{}})"),
            None => format!("load<{width}>({name} + slot * {width})"),
        };
        self.frame.recalled.push((*load, source));
    }
}
