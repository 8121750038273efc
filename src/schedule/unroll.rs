//! Unroll hints: their spelling, and which loop each is for.

/// The most copies of a loop's body that we make.
pub(crate) const MOST_COPIES: i64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unroll {
    /// Passed on as a pragma, for the device compiler to decide.
    Enable,
    Full,
    By(i64),
}

/// The hints for one kernel, by loop name.
#[derive(Clone, Debug, Default)]
pub(crate) struct Hints(pub Vec<(String, Unroll)>);

impl Hints {
    /// A later hint replaces an earlier one.
    pub fn of(&self, label: &str) -> Option<Unroll> {
        self.0.iter().rev().find(|(name, _)| name == label).map(|(_, hint)| *hint)
    }
}
