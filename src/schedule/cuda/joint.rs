//! Puts the independent nests of a kernel into as few launches as their block sizes allow.

use super::{Job, Joint, Sharing, Size, SizeTest, Skeleton, Variant};
use crate::analysis::loops::ArgId;
use crate::graph::Expr;
use std::sync::Arc;

/// One nest's variants, in order of preference.
type Choices = Vec<Arc<Variant>>;

/// What nests must agree in to share a launch.
#[derive(PartialEq)]
struct BlockKind {
    threads: i64,
    /// Its many registers would leave a plain loop few threads, and its long code would stand again beside each
    /// variant of that loop.
    is_patch: bool,
}

pub(super) fn jobs(nests: Vec<Vec<Variant>>) -> Vec<Job> {
    let mut groups: Vec<(Option<BlockKind>, Vec<Choices>)> = Vec::new();
    for variants in nests {
        let kind = common_kind(&variants);
        let variants = variants.into_iter().map(Arc::new).collect();
        match groups.iter_mut().find(|(theirs, _)| kind.is_some() && *theirs == kind) {
            Some((_, members)) => members.push(variants),
            None => groups.push((kind, vec![variants])),
        }
    }
    groups
        .into_iter()
        .map(|(_, members)| Job {
            launches: launches(&members, Sharing::SideBySide),
            after_launch: Vec::new(),
            stages: Vec::new(),
        })
        .collect()
}

/// `None` unless every variant has the same block size, and is a single launch that names no sizes.
fn common_kind(variants: &[Variant]) -> Option<BlockKind> {
    let threads = variants.first()?.grid.threads.as_const()?;
    let is_patch = matches!(variants[0].skeleton, Skeleton::Patch(_));
    let is_whole = |variant: &Variant| {
        variant.reduce().is_none_or(|reduce| reduce.parts.is(1)) && variant.split().is_none_or(|it| it.parts.is(1))
    };
    variants
        .iter()
        .all(|each| each.grid.threads.is(threads) && each.sizes.is_empty() && is_whole(each))
        .then_some(BlockKind { threads, is_patch })
}

/// The members' first choices together, then their second choices, and so on.
pub(super) fn launches(members: &[Choices], sharing: Sharing) -> Vec<Joint> {
    let choices = members.iter().map(Vec::len).max().unwrap_or(0);
    let joint =
        |choice: usize| members.iter().map(|variants| variants[choice.min(variants.len() - 1)].clone()).collect();
    (0..choices).map(|choice| Joint { variants: joint(choice), sharing }).collect()
}

impl Job {
    /// With those of the jobs inside it.
    pub fn all_launches(&self) -> Vec<&Joint> {
        let further = self.after_launch.iter().chain(&self.stages);
        self.launches.iter().chain(further.flat_map(Self::all_launches)).collect()
    }
}

impl Joint {
    pub fn when(&self) -> Vec<SizeTest> {
        super::sizes::undecided(self.variants.iter().flat_map(|variant| variant.when.clone()).collect())
            .unwrap_or_default()
    }

    pub fn aligned(&self) -> std::collections::BTreeSet<ArgId> {
        self.variants.iter().flat_map(|variant| variant.aligned.iter().copied()).collect()
    }

    pub fn is_wide(&self) -> bool {
        self.variants.iter().any(|variant| variant.wide)
    }

    pub fn is_unconditional(&self) -> bool {
        self.when().is_empty() && self.aligned().is_empty()
    }

    pub fn sizes(&self) -> Vec<Size> {
        self.variants.iter().flat_map(|variant| variant.sizes.clone()).collect()
    }

    pub fn blocks(&self) -> Expr {
        match self.sharing {
            Sharing::SideBySide => Expr::sum(self.variants.iter().map(|variant| variant.grid.blocks.clone())),
            Sharing::InTurn | Sharing::Assembling => self.variants[0].grid.blocks.clone(),
        }
    }

    pub fn shared_bytes(&self) -> Expr {
        self.variants.iter().fold(Expr::ZERO, |most, variant| most.at_least(&variant.grid.shared_bytes))
    }
}
