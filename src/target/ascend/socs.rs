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
    /// The bandwidth of its global memory, against that of the vendor's test machine for the architecture.
    pub memory_speed: f64,
}

/// Model numbers, and their vector cores, clock in MHz, L2 in MiB and memory rate.
///
/// The memory rate is `ddr_rate`, of which only ratios are used. The files give 32 for every A2 and A3, but MindStudio's
/// `msopmodeling` 1.0.9 gives Ascend910B4 half the bandwidth of Ascend910B4-1.
type Models = (&'static [&'static str], u64, u64, u64, u64);

/// Each series is the start of its SoCs' names.
const SERIES: &[(&str, Arch, &[Models])] = &[
    (
        "Ascend910B",
        Arch::Dav2201,
        &[
            (&["1"], 48, 1850, 192, 32),
            (&["2", "2C"], 48, 1800, 192, 32),
            (&["3"], 40, 1800, 192, 32),
            (&["4"], 40, 1500, 96, 16),
            (&["4-1"], 40, 1500, 168, 32),
        ],
    ),
    (
        "Ascend910_93",
        Arch::Dav2201,
        &[
            (&["62", "63"], 40, 1500, 168, 32),
            (&["72"], 40, 1800, 192, 32),
            (&["81", "82"], 48, 1800, 192, 32),
            (&["91", "92"], 48, 1850, 192, 32),
        ],
    ),
    (
        "Ascend950PR_",
        Arch::Dav3510,
        &[
            (&["950z"], 8, 1650, 16, 4),
            (&["9579"], 56, 1650, 128, 31),
            (&["957b", "957bx", "957c"], 56, 1650, 112, 27),
            (&["957d"], 56, 1650, 96, 23),
            (&["9589"], 64, 1650, 128, 31),
            (&["958b"], 64, 1650, 112, 27),
            (&["9599"], 72, 1800, 128, 31),
        ],
    ),
    (
        "Ascend950DT_",
        Arch::Dav3510,
        &[
            (&["950x"], 16, 1650, 32, 19),
            (&["950y"], 16, 1650, 32, 14),
            (&["9571", "9572"], 56, 1650, 128, 80),
            (&["9573", "9574"], 56, 1650, 112, 70),
            (&["9575", "9576"], 56, 1650, 128, 61),
            (&["9577", "9578"], 56, 1650, 112, 54),
            (&["9581", "9582", "9582x"], 64, 1650, 128, 80),
            (&["9583", "9584"], 64, 1650, 112, 70),
            (&["9585", "9586"], 64, 1650, 128, 61),
            (&["9587", "9588"], 64, 1650, 112, 54),
            (&["9591", "9592", "95A1", "95A2"], 72, 1800, 128, 80),
            (&["9595", "9596"], 72, 1800, 128, 61),
        ],
    ),
];

impl Soc {
    /// The SoC of this name, in any letter case. `None` for a product, an architecture or a model that is not listed.
    pub fn named(name: &str) -> Option<Self> {
        let wanted = folded(name);
        for &(series, arch, models) in SERIES {
            for &(numbers, cores, clock_mhz, l2_mib, memory_rate) in models {
                let mut names = numbers.iter().map(|number| format!("{series}{number}"));
                if let Some(name) = names.find(|name| folded(name) == wanted) {
                    let memory_speed = memory_rate as f64 / arch.usual_memory_rate();
                    return Some(Self { name, arch, cores, clock_mhz, l2_bytes: l2_mib << 20, memory_speed });
                }
            }
        }
        None
    }
}

impl Arch {
    /// Of Ascend950PR_9589 and Ascend910B1, which match the machines of the vendor's published timings.
    fn usual_memory_rate(self) -> f64 {
        match self {
            Arch::Dav3510 => 31.0,
            Arch::Dav2201 => 32.0,
        }
    }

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
