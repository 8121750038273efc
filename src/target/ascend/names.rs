//! Product names, architectures and SoC strings, which are three things, and the architecture that each means.

use super::Arch;

struct Family {
    /// For messages.
    title: &'static str,
    arch_number: &'static str,
    /// `None` where we generate no code.
    arch: Option<Arch>,
    /// Products and SoC strings in folded form; `*` stands for the rest of a SoC's model number.
    names: &'static [&'static str],
}

/// SoC strings are those of the devkit's CMake modules.
#[rustfmt::skip]
const FAMILIES: &[Family] = &[
    Family {
        title: "Ascend 950PR/950DT", arch_number: "3510", arch: Some(Arch::Dav3510),
        names: &["ascend950", "ascend950pr", "ascend950dt", "ascend950pr95*", "ascend950dt95*"],
    },
    Family {
        title: "Atlas A2/A3", arch_number: "2201", arch: Some(Arch::Dav2201),
        names: &[
            "atlasa2", "atlasa3", "ascend910b", "ascend910b1", "ascend910b2", "ascend910b2c", "ascend910b3",
            "ascend910b4", "ascend910b41", "ascend910c", "ascend91093", "ascend91093*",
        ],
    },
    Family {
        title: "Atlas 200I/500 A2", arch_number: "3002", arch: None,
        names: &["atlas200ia2", "atlas500a2", "atlas200i500a2", "ascend310b", "ascend310b*"],
    },
    Family {
        title: "the Atlas inference series", arch_number: "2002", arch: None,
        names: &["atlasinference", "atlasinferenceseries", "ascend310p", "ascend310p*"],
    },
    Family {
        title: "the Atlas training series", arch_number: "1001", arch: None,
        names: &[
            "atlastraining", "atlastrainingseries", "ascend910", "ascend910a", "ascend910proa", "ascend910prob",
            "ascend910premiuma",
        ],
    },
];

const CHOICES: &str = "use ascend950 (Ascend 950PR/950DT, dav-3510), ascend910b (Atlas A2/A3, dav-2201) or cuda";

impl Arch {
    /// Resolves any spelling of a product, an architecture or a SoC. The error says why there is no answer.
    pub fn from_name(name: &str) -> Result<Arch, String> {
        let folded = folded(name);
        let family = FAMILIES.iter().find(|family| {
            folded.strip_prefix("dav") == Some(family.arch_number)
                || family.names.iter().any(|pattern| matches(pattern, &folded))
        });
        let Some(Family { title, arch_number, arch, .. }) = family else {
            return Err(format!("`{name}` is no product, architecture or SoC that ascfuse knows; {CHOICES}"));
        };
        arch.ok_or_else(|| {
            format!("`{name}` is {title} (dav-{arch_number}), for which ascfuse generates no code; {CHOICES}")
        })
    }
}

pub(super) fn folded(name: &str) -> String {
    name.replace([' ', '-', '_', '/'], "").to_lowercase()
}

fn matches(pattern: &str, folded: &str) -> bool {
    const LONGEST_MODEL_NUMBER: usize = 6;
    match pattern.strip_suffix('*') {
        Some(start) => folded
            .strip_prefix(start)
            .is_some_and(|rest| rest.len() <= LONGEST_MODEL_NUMBER && rest.chars().all(|c| c.is_ascii_alphanumeric())),
        None => pattern == folded,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_three_spellings_resolve_in_any_case() {
        for name in ["ascend950", "Ascend950PR", "Ascend 950DT", "DAV-3510", "Ascend950PR_9599"] {
            assert_eq!(Arch::from_name(name), Ok(Arch::Dav3510), "{name}");
        }
        for name in ["ascend910b", "Atlas A2", "atlas-a3", "dav-2201", "Ascend910B3", "Ascend910_9391", "Ascend910B4-1"]
        {
            assert_eq!(Arch::from_name(name), Ok(Arch::Dav2201), "{name}");
        }
    }

    #[test]
    fn other_products_are_named_and_never_guessed() {
        let refused = [
            ("Atlas 200I/500 A2", "dav-3002"),
            ("Ascend310B1", "dav-3002"),
            ("Ascend310P3", "dav-2002"),
            ("Ascend910", "dav-1001"),
        ];
        for (name, arch) in refused {
            assert!(Arch::from_name(name).unwrap_err().contains(&format!("({arch}), for which")), "{name}");
        }
        for name in ["Kirin9030", "ascend910b9", "dav-3511", "ascend9500", ""] {
            assert!(Arch::from_name(name).unwrap_err().contains("is no product"), "{name}");
        }
    }
}
