//! Trades a load's guards for clamped coordinates, so that it can be read from a box that is known to be in range.

use super::*;

impl Nest {
    /// The same nest, in which a guarded load reads the nearest element that exists wherever that can be proved,
    /// unless it `keeps_guards`.
    pub fn clamped(self, args: &[Arg], keeps_guards: impl Fn(&Nest, ValueId) -> bool) -> Nest {
        let guarded = |value: &Value| matches!(&value.op, ValueOp::Load { guards, .. } if !guards.is_empty());
        if !self.values.iter().any(guarded) {
            return self;
        }
        let mut nest = self.clone();
        for id in self.value_ids().filter(|&id| guarded(&self.values[id]) && !keeps_guards(&self, id)) {
            let ValueOp::Load { arg, offset, guards } = &mut nest.values[id].op else { continue };
            let clamped = guards.iter().rev().try_fold(offset.clone(), clamp);
            if let Some(clamped) = clamped.filter(|clamped| clamped.stays_below(&args[*arg].elements)) {
                *offset = clamped;
                *guards = Vec::new();
            }
        }
        nest.pruned().without_idle_guards()
    }

    /// An index is checked wherever its guards hold. So a guard says nothing if it holds somewhere along an axis that
    /// neither the index nor its other guards depend on, as each half of interleaved pairs does.
    fn without_idle_guards(mut self) -> Nest {
        let mut has_changed = false;
        for id in self.value_ids() {
            let ValueOp::Index { value, ref guards, .. } = self.values[id].op else { continue };
            let variation = self.variation();
            let axes = |guard: &Guard| axes_in(&guard.coordinate, &variation);
            let is_idle = |guard: &&Guard| {
                let sharers = guards.iter().filter(|other| axes(other).meets(axes(guard))).count();
                sharers == 1 && !variation[value].meets(axes(guard)) && self.holds_somewhere(guard, axes(guard))
            };
            let needed: Vec<Guard> = guards.iter().filter(|guard| !is_idle(guard)).cloned().collect();
            has_changed |= needed.len() < guards.len();
            if let ValueOp::Index { guards, .. } = &mut self.values[id].op {
                *guards = needed;
            }
        }
        if has_changed { self.pruned() } else { self }
    }

    /// For a guard over one short axis.
    fn holds_somewhere(&self, guard: &Guard, axes: AxisSet) -> bool {
        const MOST_POSITIONS: i64 = 32;
        let positions = self.positions(axes).as_const().filter(|_| axes.len() == 1).unwrap_or(0);
        (0..positions.min(MOST_POSITIONS)).any(|position| {
            let here = |atom: &Atom| matches!(atom, Atom::Var(Var::Axis(_), _)).then(|| position.into());
            Guard { coordinate: guard.coordinate.replace(&here), extent: guard.extent.clone() }.decided() == Some(true)
        })
    }
}

/// Where the guard holds, clamping changes nothing, so any stride is right; the aim is one that bounds the offset.
fn clamp(offset: Expr, guard: &Guard) -> Option<Expr> {
    Expr::ONE.never_exceeds(&guard.extent).then_some(())?;
    let term = guard.coordinate.terms().iter().find(|term| term.factors.iter().any(Atom::has_vars))?;
    let varying: Vec<&Atom> = term.factors.iter().filter(|atom| atom.has_vars()).collect();
    let alike = offset
        .terms()
        .iter()
        .filter(|other| other.factors.iter().filter(|atom| atom.has_vars()).eq(varying.iter().copied()));
    let stride = Expr::from_terms(alike.cloned().collect(), 0).exact_div(&term.clone().into())?;
    let nearest = guard.coordinate.at_least(0).at_most(&guard.extent - 1);
    Some(offset + stride * (nearest - &guard.coordinate))
}
