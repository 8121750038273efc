//! Unroll hints: their spelling, and which loops of which kernels each is for.

use super::{KernelId, Launch, Program};
use std::fmt;
use std::str::FromStr;

/// The most copies of a loop's body that we make.
pub(crate) const MOST_COPIES: i64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unroll {
    /// Passed on as a pragma, for the device compiler to decide.
    Enable,
    Full,
    By(i64),
}

impl FromStr for Unroll {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let choices = format!("use `enable`, `full` or a factor from 2 to {MOST_COPIES}");
        match (&*text.trim().to_ascii_lowercase(), text.trim().parse()) {
            ("enable", _) => Ok(Self::Enable),
            ("full", _) => Ok(Self::Full),
            (_, Ok(factor @ 2..=MOST_COPIES)) => Ok(Self::By(factor)),
            ("disable", _) => Err(format!("`disable` is not supported; leave the hint out, or {choices}")),
            _ => Err(format!("`{text}` is no unroll hint; {choices}")),
        }
    }
}

impl fmt::Display for Unroll {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Enable => f.write_str("enable"),
            Self::Full => f.write_str("full"),
            Self::By(factor) => write!(f, "{factor}"),
        }
    }
}

/// The hints for one kernel, by loop name.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Hints(pub Vec<(String, Unroll)>);

impl Hints {
    pub fn of(&self, label: &str) -> Option<Unroll> {
        self.0.iter().find(|(name, _)| name == label).map(|(_, hint)| *hint)
    }
}

/// Takes `OWNER.LOOP` or `LOOP` apart.
pub(crate) fn owner_and_loop(name: &str) -> (Option<&str>, &str) {
    name.rsplit_once('.').map_or((None, name), |(owner, label)| (Some(owner), label))
}

/// All of a model's hints. A loop is named `LOOP` in every kernel, or `KERNEL.LOOP` or `NODE.LOOP` in one.
pub(crate) struct ModelHints {
    /// For each of the program's kernels.
    pub kernels: Vec<Hints>,
    pub warnings: Vec<String>,
    /// Each hint's name, its loop, and the kernels that it is for.
    given: Vec<(String, String, Vec<KernelId>)>,
}

impl ModelHints {
    /// A later hint replaces an earlier one for the same loop.
    pub fn new<'a>(program: &Program, hints: impl IntoIterator<Item = &'a (String, String)>) -> Result<Self, String> {
        let mut model =
            Self { kernels: vec![Hints::default(); program.kernels.len()], warnings: Vec::new(), given: Vec::new() };
        for (name, value) in hints {
            let hint: Unroll = value.parse().map_err(|why| format!("loop `{name}`: {why}"))?;
            let (owner, label) = owner_and_loop(name);
            let owns = |launch: &&Launch| {
                owner.is_none_or(|owner| launch.name == owner || launch.nodes.iter().any(|node| **node == *owner))
            };
            let mut kernels: Vec<KernelId> = program.launches().filter(owns).map(|launch| launch.kernel).collect();
            kernels.sort_unstable();
            kernels.dedup();
            for &kernel in &kernels {
                if let Some(old) = model.kernels[kernel].of(label).filter(|&old| old != hint) {
                    model.warnings.push(format!("loop `{name}`: the unroll hint `{hint}` replaces `{old}`"));
                }
                model.kernels[kernel].0.insert(0, (label.into(), hint));
            }
            model.given.push((name.clone(), label.into(), kernels));
        }
        model.warnings.dedup();
        Ok(model)
    }

    /// Fails for a hint that no loop has taken. `loops` gives a kernel's loop names.
    pub fn all_taken(&self, loops: impl Fn(KernelId) -> Vec<String>) -> Result<(), String> {
        for (name, label, kernels) in &self.given {
            let mut known: Vec<String> = kernels.iter().flat_map(|&kernel| loops(kernel)).collect();
            if !known.contains(label) {
                known.sort();
                known.dedup();
                let choices = if known.is_empty() { String::new() } else { format!(" ({})", known.join(", ")) };
                return Err(format!(
                    "there is no loop `{name}` to unroll; `ascfuse explain` lists the kernels and their loops{choices}"
                ));
            }
        }
        Ok(())
    }
}
