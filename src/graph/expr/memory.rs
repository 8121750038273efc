//! Remembers what one rewrite has made of expressions.

use super::Expr;
use rustc_hash::FxHashMap;

/// For a rewrite that passes a constant term through. The taps of a window differ only in that, so they share an entry.
#[derive(Default)]
pub(crate) struct RewriteMemory(FxHashMap<Expr, Expr>);

impl RewriteMemory {
    pub fn rewritten(&mut self, expr: &Expr, rewrite: impl FnOnce(&Expr) -> Expr) -> Expr {
        if expr.as_const().is_some() {
            return expr.clone();
        }
        let (varying, constant) = expr.split_constant();
        &*self.0.entry(varying).or_insert_with_key(rewrite) + constant
    }
}
