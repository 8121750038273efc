//! What sets the SoCs of one architecture apart. The source is the `platform_config` files of CANN's runtime.

use super::Arch;
use super::names::folded;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Soc {
    /// As `aclrtGetSocName` gives it.
    pub name: String,
    pub arch: Arch,
    pub cores: u64,
    pub clock_mhz: u64,
    pub l2_bytes: u64,
}

/// Model numbers, and their vector cores, clock in MHz and L2 in MiB.
type Models = (&'static [&'static str], u64, u64, u64);

/// Each series is the start of its SoCs' names.
const SERIES: &[(&str, Arch, &[Models])] = &[
    (
        "Ascend910B",
        Arch::Dav2201,
        &[
            (&["1"], 48, 1850, 192),
            (&["2", "2C"], 48, 1800, 192),
            (&["3"], 40, 1800, 192),
            (&["4"], 40, 1500, 96),
            (&["4-1"], 40, 1500, 168),
        ],
    ),
    (
        "Ascend910_93",
        Arch::Dav2201,
        &[
            (&["62", "63"], 40, 1500, 168),
            (&["72"], 40, 1800, 192),
            (&["81", "82"], 48, 1800, 192),
            (&["91", "92"], 48, 1850, 192),
        ],
    ),
    (
        "Ascend950PR_",
        Arch::Dav3510,
        &[
            (&["950z"], 8, 1650, 16),
            (&["9579"], 56, 1650, 128),
            (&["957b", "957bx", "957c"], 56, 1650, 112),
            (&["957d"], 56, 1650, 96),
            (&["9589"], 64, 1650, 128),
            (&["958b"], 64, 1650, 112),
            (&["9599"], 72, 1800, 128),
        ],
    ),
    (
        "Ascend950DT_",
        Arch::Dav3510,
        &[
            (&["950x", "950y"], 16, 1650, 32),
            (&["9571", "9572", "9575", "9576"], 56, 1650, 128),
            (&["9573", "9574", "9577", "9578"], 56, 1650, 112),
            (&["9581", "9582", "9582x", "9585", "9586"], 64, 1650, 128),
            (&["9583", "9584", "9587", "9588"], 64, 1650, 112),
            (&["9591", "9592", "9595", "9596", "95A1", "95A2"], 72, 1800, 128),
        ],
    ),
];

impl Soc {
    /// The SoC of this name, in any letter case. `None` for a product, an architecture or a model that is not listed.
    pub fn named(name: &str) -> Option<Self> {
        let wanted = folded(name);
        for &(series, arch, models) in SERIES {
            for &(numbers, cores, clock_mhz, l2_mib) in models {
                let mut names = numbers.iter().map(|number| format!("{series}{number}"));
                if let Some(name) = names.find(|name| folded(name) == wanted) {
                    return Some(Self { name, arch, cores, clock_mhz, l2_bytes: l2_mib << 20 });
                }
            }
        }
        None
    }
}

impl Arch {
    /// How the names of its SoCs start.
    pub fn soc_series(self) -> impl Iterator<Item = &'static str> {
        SERIES.iter().filter(move |(_, arch, _)| *arch == self).map(|(series, ..)| *series)
    }

    /// The architecture of a card that gives this name, which may be a model newer than our list.
    pub fn of_card(soc: &str) -> Result<Self, String> {
        // Without a model number, `Ascend910B` is a card of the older training series.
        let is_in = |series: &str| soc.len() > series.len() && soc.starts_with(series);
        let arch = SERIES.iter().find(|(series, ..)| is_in(series)).map(|(_, arch, _)| *arch);
        arch.ok_or_else(|| format!("the card is {soc}, for which ascfuse generates no code; use --on sim"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_soc_is_a_target_of_its_architecture() {
        for &(series, arch, models) in SERIES {
            for name in models.iter().flat_map(|models| models.0).map(|number| format!("{series}{number}")) {
                assert_eq!(Arch::from_name(&name), Ok(arch), "{name}");
                assert_eq!(Arch::of_card(&name), Ok(arch), "{name}");
                assert_eq!(Soc::named(&name.to_uppercase()).unwrap().name, name);
            }
        }
        assert_eq!(Soc::named("ascend910b"), None);
        assert!(Arch::of_card("Ascend910B").is_err());
    }
}
