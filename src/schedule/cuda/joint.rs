//! Puts the independent nests of a kernel into as few launches as their block sizes allow.

use super::{Condition, Joint, Skeleton, Variant};
use crate::analysis::loops::ArgId;
use crate::graph::Expr;
use std::sync::Arc;

/// One nest's variants, in order of preference.
type Choices = Vec<Arc<Variant>>;

pub(super) fn jobs(nests: Vec<Vec<Variant>>) -> Vec<Vec<Joint>> {
    let mut groups: Vec<(Option<i64>, Vec<Choices>)> = Vec::new();
    for variants in nests {
        let threads = common_threads(&variants);
        let variants = variants.into_iter().map(Arc::new).collect();
        match groups.iter_mut().find(|(theirs, _)| threads.is_some() && *theirs == threads) {
            Some((_, members)) => members.push(variants),
            None => groups.push((threads, vec![variants])),
        }
    }
    groups.into_iter().map(|(_, members)| launches(&members)).collect()
}

/// The block size, if every variant has the same one and is a single launch that names no sizes.
fn common_threads(variants: &[Variant]) -> Option<i64> {
    let threads = variants.first()?.grid.threads.as_const()?;
    let is_whole = |variant: &Variant| !matches!(&variant.skeleton, Skeleton::Reduce(reduce) if !reduce.parts.is(1));
    variants
        .iter()
        .all(|each| each.grid.threads.is(threads) && each.sizes.is_empty() && is_whole(each))
        .then_some(threads)
}

/// The members' first choices together, then their second choices, and so on.
fn launches(members: &[Choices]) -> Vec<Joint> {
    let choices = members.iter().map(Vec::len).max().unwrap_or(0);
    let joint =
        |choice: usize| members.iter().map(|variants| variants[choice.min(variants.len() - 1)].clone()).collect();
    (0..choices).map(|choice| Joint(joint(choice))).collect()
}

impl Joint {
    pub fn when(&self) -> Vec<Condition> {
        super::sizes::undecided(self.0.iter().flat_map(|variant| variant.when.clone()).collect()).unwrap_or_default()
    }

    pub fn aligned(&self) -> std::collections::BTreeSet<ArgId> {
        self.0.iter().flat_map(|variant| variant.aligned.iter().copied()).collect()
    }

    pub fn is_wide(&self) -> bool {
        self.0.iter().any(|variant| variant.wide)
    }

    pub fn blocks(&self) -> Expr {
        Expr::sum(self.0.iter().map(|variant| variant.grid.blocks.clone()))
    }

    pub fn shared_bytes(&self) -> Expr {
        self.0.iter().fold(Expr::ZERO, |most, variant| most.at_least(&variant.grid.shared_bytes))
    }
}
