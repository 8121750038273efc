//! The loop form as text, for dumps and tests.

use super::*;
use std::fmt;

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "0 <= {} < {}", self.coordinate, self.extent)
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let combine = self.combine.or(self.scatter.and_then(|scatter| scatter.atomic));
        let operator = combine.map_or("=".to_owned(), |op| format!("{op:?}="));
        write!(f, "{}[{}] {operator} {}", self.arg, self.offset, self.value)?;
        self.scatter.and_then(|scatter| scatter.only_if).map_or(Ok(()), |condition| write!(f, " if {condition}"))
    }
}

impl fmt::Display for ValueOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let guarded = |guards: &[Guard]| guards.iter().fold(String::new(), |text, guard| format!("{text} if {guard}"));
        match self {
            Self::Const(scalar) if scalar.dtype.is_float() => write!(f, "{scalar}"),
            Self::Const(scalar) => write!(f, "{}", scalar.to_int()),
            Self::Position(expr) => write!(f, "{expr}"),
            Self::Inside(guard) => write!(f, "{guard}"),
            Self::Load { arg, offset, guards } => write!(f, "{arg}[{offset}]{}", guarded(guards)),
            Self::Index { value, extent, guards, .. } => write!(f, "Index {value} of {extent}{}", guarded(guards)),
            Self::Unary(op, a) => write!(f, "{op:?} {a}"),
            Self::Binary(op, a, b) => write!(f, "{op:?} {a} {b}"),
            Self::Compare(op, a, b) => write!(f, "{op:?} {a} {b}"),
            Self::Select(a, b, c) => write!(f, "Select {a} {b} {c}"),
            Self::Scan(op, a) => write!(f, "Scan{op:?} {a}"),
            Self::Cast(a) => write!(f, "Cast {a}"),
            Self::Reinterpret(a) => write!(f, "Reinterpret {a}"),
            Self::Reduce { reducer: Reducer::Plain(op), term: a, .. } => write!(f, "Reduce{op:?} {a}"),
            Self::Reduce { reducer: Reducer::ExpSum { max }, term: a, .. } => write!(f, "ExpSum {a} with {max}"),
            Self::Reduce { reducer: Reducer::Deviation { sum }, term: a, .. } => write!(f, "Deviation {a} with {sum}"),
            Self::Reduce { reducer: Reducer::Ranked { rank, tag }, term: a, .. } => match tag {
                Some(tag) => write!(f, "Tag {tag} at rank {rank} of {a}"),
                None => write!(f, "Rank {rank} of {a}"),
            },
            Self::Reduce { reducer: Reducer::Place { extreme, place }, term: a, .. } => {
                write!(f, "Place {place} of {a} with {extreme}")
            }
        }
    }
}

/// The tree, with each pass over an inner loop written out:
///
/// ```text
/// for i0 < 16:
///   for i1 < 64:
///     v0: f32 = t0[i0 * 64 + i1]
///     v1: f32 = ReduceSum v0
///   t1[i0] = v1
/// ```
impl fmt::Display for Nest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut tree = Tree {
            nest: self,
            variation: self.variation(),
            defined: vec![false; self.values.len()],
            open: AxisSet::NONE,
            depth: 0,
            lines: Vec::new(),
        };
        tree.all();
        f.write_str(&tree.lines.join("\n"))
    }
}

impl Nest {
    /// A flat nest as a list. Tuning files hold hashes of this text, so it must not change.
    pub fn listing(&self) -> String {
        let mut text = "nest".to_owned();
        for (at, axis) in self.axes.iter().enumerate() {
            let kind = if axis.kind == AxisKind::Kept { "for" } else { "reduce" };
            text += &format!(" {kind} i{at} < {}", axis.extent);
        }
        for (id, value) in self.numbered_values() {
            text += &format!("\n  {id}: {} = {}", value.dtype, value.op);
        }
        for store in &self.stores {
            text += &format!("\n  {store}");
        }
        text
    }
}

struct Tree<'a> {
    nest: &'a Nest,
    variation: Vec<AxisSet>,
    /// By value: whether it is in scope.
    defined: Vec<bool>,
    /// The axes of the loops around the next line.
    open: AxisSet,
    depth: usize,
    lines: Vec<String>,
}

impl Tree<'_> {
    fn all(&mut self) {
        let nest = self.nest;
        let outer = nest.outer_axes();
        let follows_all_rows =
            |store: &&Store| store.combine.is_none() && !outer.is_empty() && !nest.axes_of_store(store).meets(outer);
        let (late, stores): (Vec<&Store>, Vec<&Store>) = nest.stores.iter().partition(follows_all_rows);
        self.looped(outer, |tree| tree.row(&stores));
        if !late.is_empty() {
            self.pass(LoopId::ROW, &[], &late);
        }
    }

    fn row(&mut self, stores: &[&Store]) {
        let nest = self.nest;
        let passes = nest.passes_before();
        let loops = nest.long_loops();
        for pass in 0..=passes.iter().copied().max().unwrap_or(0) {
            for &along in &loops {
                // A sum across the rows takes its terms as they come along each row.
                let runs_along = |over: LoopId| over == along || over == LoopId::OUTER;
                let is_due =
                    |&id: &ValueId| passes[id] == pass + 1 && nest.loop_of_reduction(id).is_some_and(runs_along);
                let reductions: Vec<ValueId> = nest.value_ids().filter(is_due).collect();
                let mut due = stores.to_vec();
                due.retain(|store| passes[store.value] == pass && nest.loop_of_store(store) == Some(along));
                if !reductions.is_empty() || !due.is_empty() {
                    self.pass(along, &reductions, &due);
                }
            }
        }
        for store in stores.iter().filter(|store| nest.loop_of_store(store).is_none()) {
            self.store(store);
        }
    }

    /// One walk along a loop, after the values that it needs from outside.
    fn pass(&mut self, along: LoopId, reductions: &[ValueId], stores: &[&Store]) {
        let nest = self.nest;
        let terms = reductions.iter().flat_map(|&id| nest.values[id].op.operands());
        let needed = nest.reached(terms.chain(stores.iter().flat_map(|store| store.operands())), |id| self.defined[id]);
        for id in nest.value_ids() {
            if needed[id] && self.variation[id].is_within(self.open) && !reductions.contains(&id) {
                self.define(id);
            }
        }
        self.looped(nest.axes_of_loop(along), |tree| {
            reductions.iter().for_each(|&id| tree.compute(id));
            stores.iter().for_each(|store| tree.store(store));
        });
    }

    fn looped(&mut self, axes: AxisSet, body: impl FnOnce(&mut Self)) {
        if axes.is_empty() {
            return body(self);
        }
        let ranges: Vec<String> =
            axes.iter().map(|axis| format!("i{axis} < {}", self.nest.axes[axis].extent)).collect();
        self.line(format!("for {}:", ranges.join(", ")));
        let outside = self.open;
        self.open |= axes;
        self.depth += 1;
        body(self);
        self.depth -= 1;
        self.open = outside;
        // A reduction's result outlives its loop; nothing else does.
        for id in self.nest.value_ids() {
            let is_across = self.nest.loop_of_reduction(id) == Some(LoopId::OUTER);
            self.defined[id] &= is_across || !self.variation[id].meets(axes);
        }
    }

    fn define(&mut self, id: ValueId) {
        if self.defined[id] {
            return;
        }
        match self.nest.loop_of_reduction(id) {
            Some(over) => self.pass(over, &[id], &[]),
            None => self.compute(id),
        }
    }

    fn compute(&mut self, id: ValueId) {
        let value = &self.nest.values[id];
        value.op.operands().into_iter().for_each(|operand| self.define(operand));
        let across = if self.nest.loop_of_reduction(id) == Some(LoopId::OUTER) { " across the rows" } else { "" };
        self.line(format!("{id}: {} = {}{across}", value.dtype, value.op));
        self.defined[id] = true;
    }

    fn store(&mut self, store: &Store) {
        store.operands().for_each(|id| self.define(id));
        self.line(store.to_string());
    }

    fn line(&mut self, text: String) {
        self.lines.push("  ".repeat(self.depth) + &text);
    }
}
