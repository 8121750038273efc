//! What to compile for: from `--target`, and from the device that `--on` names.

use super::args::On;
use super::output::{note, working};
use ascfuse::plan::Plan;
use ascfuse::{Error, Options, Target};

/// The value of `--target`.
#[derive(Clone)]
pub struct NamedTarget {
    pub target: Target,
    soc: Option<String>,
}

impl std::str::FromStr for NamedTarget {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let options = Options::for_target(name)?;
        Ok(Self { target: options.target, soc: options.soc })
    }
}

impl NamedTarget {
    fn options(&self) -> Options {
        let mut options = Options::new(self.target);
        options.soc.clone_from(&self.soc);
        options
    }

    /// Refuses the sources of a bundle or of `--from` if they are for something else.
    pub fn check(&self, plan: &Plan) -> anyhow::Result<()> {
        let (named, planned) = match (&self.soc, &plan.soc) {
            (Some(named), Some(planned)) => (named.as_str(), planned.as_str()),
            _ => (self.target.name(), plan.target.as_str()),
        };
        anyhow::ensure!(named == planned, "--target is {named}, but the sources in the folder are for {planned}");
        Ok(())
    }
}

/// The default options for the target. The device settles what `named` leaves open.
pub fn options(named: Option<&NamedTarget>, on: On) -> Result<Options, Error> {
    let is_settled = named.is_some_and(|named| named.soc.is_some() || named.target == Target::Cuda);
    let asks_card = on == On::Npu && !is_settled;
    let card = if asks_card { working("Asking the card", Options::for_npu)? } else { None };
    Ok(match (named, card) {
        (Some(named), Some(card)) if named.target == card.target => card,
        // If it does not fit the card, loading the model says so.
        (Some(named), _) => named.options(),
        (None, Some(card)) => card,
        (None, None) if on == On::Cuda => Options::new(Target::Cuda),
        (None, None) => {
            if asks_card {
                let usual = Target::default().name();
                note(&format!("warning: the card does not give its name, so the target is {usual}; pass --target"));
            }
            Options::default()
        }
    })
}
