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
                (*offset, *guards) = (clamped, Vec::new());
            }
        }
        nest.pruned()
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
