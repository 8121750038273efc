//! Finds CANN, Huawei's toolkit, from the variables that its `set_env.sh` sets. No install path is ever guessed.

use std::path::{Path, PathBuf};

use crate::runtime::tool::{self, Compiler, Probe};
use crate::target::ascend::{CANN_VERSION_FILE, OLDEST_CANN};

const BISHENG: &str = "tools/bisheng_compiler/bin/bisheng";
const ACL_HEADER: &str = "include/acl/acl.h";
const ACL_LIBRARY: &str = "lib64/libascendcl.so";

/// A toolkit in which every piece that a build needs was found.
pub(super) struct Cann {
    pub root: PathBuf,
    pub version: String,
    pub bisheng: Compiler,
}

impl Cann {
    /// The error names only what is missing.
    pub fn find() -> Result<Self, String> {
        let root = root()?;
        let version = version(&root)?;
        match (bisheng(&root), acl(&root)) {
            (Ok(bisheng), Ok(_)) => Ok(Self { root, version, bisheng }),
            (bisheng, acl) => Err([bisheng.err(), acl.err()].into_iter().flatten().collect::<Vec<_>>().join("; ")),
        }
    }
}

pub(crate) fn probes() -> Vec<Probe> {
    let root = root();
    let within = || root.as_deref().map_err(|_| "it is part of CANN".to_owned());
    let describe = |root: PathBuf| Ok(format!("{} ({})", root.display(), version(&root)?));
    vec![
        Probe { name: "CANN", found: root.clone().and_then(describe) },
        Probe { name: "bisheng", found: within().and_then(bisheng).map(|bisheng| bisheng.describe()) },
        Probe { name: "ACL", found: within().and_then(acl).map(|library| library.display().to_string()) },
        Probe { name: "Ascend NPU", found: devices(Path::new("/dev")) },
    ]
}

fn root() -> Result<PathBuf, String> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let toolkit = variable("ASCEND_TOOLKIT_HOME").map(|path| match path.parent() {
        Some(parent) if path.ends_with("toolkit") => parent.to_owned(),
        _ => path,
    });
    let named = [("ASCEND_HOME_PATH", variable("ASCEND_HOME_PATH")), ("ASCEND_TOOLKIT_HOME", toolkit)];
    let candidates: Vec<(&str, PathBuf)> = named.into_iter().filter_map(|(name, path)| Some((name, path?))).collect();
    // If neither holds the compiler, the first that exists gets the blame for it.
    let complete = candidates.iter().find(|(_, root)| tool::is_program(&root.join(BISHENG)));
    match (complete.or_else(|| candidates.iter().find(|(_, root)| root.is_dir())), candidates.first()) {
        (Some((_, root)), _) => Ok(std::path::absolute(root).unwrap_or_else(|_| root.clone())),
        (None, Some((name, root))) => {
            Err(format!("{name} leads to `{}`, which is no folder; source CANN's set_env.sh", root.display()))
        }
        (None, None) => {
            Err("neither ASCEND_HOME_PATH nor ASCEND_TOOLKIT_HOME is set; source CANN's set_env.sh".to_owned())
        }
    }
}

/// Refuses a toolkit that says that it is too old. One that does not say gets its chance.
fn version(root: &Path) -> Result<String, String> {
    let info = std::fs::read_to_string(root.join(CANN_VERSION_FILE)).unwrap_or_default();
    let Some(version) = info.lines().find_map(|line| line.strip_prefix("Version=")).map(str::trim) else {
        return Ok("unknown version".to_owned());
    };
    let mut numbers = version.split('.').map(|number| number.parse::<u32>().ok());
    let release = numbers.next().flatten().zip(numbers.next().flatten());
    if release.is_some_and(|release| release < OLDEST_CANN) {
        let (major, minor) = OLDEST_CANN;
        return Err(format!(
            "the CANN in `{}` is {version}, but the kernels need {major}.{minor} or later; install that",
            root.display()
        ));
    }
    Ok(version.to_owned())
}

fn bisheng(root: &Path) -> Result<Compiler, String> {
    let path = root.join(BISHENG);
    if !tool::is_program(&path) {
        return Err(format!("there is no program `{}`; install CANN's toolkit, 9.1 or later", path.display()));
    }
    Compiler::at(path).map_err(|error| error.to_string())
}

fn acl(root: &Path) -> Result<PathBuf, String> {
    match [ACL_HEADER, ACL_LIBRARY].iter().map(|part| root.join(part)).find(|path| !path.is_file()) {
        Some(missing) => Err(format!("there is no `{}`; install CANN's runtime", missing.display())),
        None => Ok(root.join(ACL_LIBRARY)),
    }
}

/// The driver gives each NPU a node `davinciN`.
fn devices(nodes: &Path) -> Result<String, String> {
    let number = |name: &str| name.strip_prefix("davinci")?.parse::<u32>().ok();
    let entries = std::fs::read_dir(nodes).into_iter().flatten().flatten();
    let mut numbers: Vec<u32> = entries.filter_map(|entry| number(entry.file_name().to_str()?)).collect();
    numbers.sort_unstable();
    if numbers.is_empty() {
        let pattern = nodes.join("davinciN");
        return Err(format!(
            "there is no `{}`; install the driver, or pass the device into the container",
            pattern.display()
        ));
    }
    let paths: Vec<String> = numbers.iter().map(|number| format!("{}/davinci{number}", nodes.display())).collect();
    Ok(paths.join(", "))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_numbered_nodes_are_devices() {
        let nodes = tempfile::tempdir().unwrap();
        let add = |name| std::fs::write(nodes.path().join(name), "").unwrap();
        add("davinci_manager");
        assert!(super::devices(nodes.path()).unwrap_err().contains("davinciN"));
        ["davinci10", "davinci2"].into_iter().for_each(add);
        assert_eq!(
            super::devices(nodes.path()).unwrap(),
            format!("{0}/davinci2, {0}/davinci10", nodes.path().display())
        );
    }
}
