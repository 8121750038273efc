//! Puts a model's files in place of an earlier model's, and loses nothing that the user wrote.
//!
//! A record in the folder lists each file that was generated, with its hash. A file that it does not list is the
//! user's and is never touched. One whose hash differs was edited, and is renamed before it is replaced.

use super::{LIBRARY_FILE, is_plain};
use crate::api::Error;
use crate::codegen::plan::{self, Plan};
use blake3::Hash;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

/// In the format of `b3sum`.
const RECORD_FILE: &str = ".ascfuse-files";

/// By file name.
pub type Hashes = BTreeMap<String, Hash>;

/// What must happen to the files in a folder to make room for new ones.
pub struct Replacement {
    folder: PathBuf,
    /// The new files, as the record will list them.
    record: Hashes,
    /// Edited files, each with the name to keep it under.
    pub backups: Vec<(PathBuf, PathBuf)>,
    /// Unedited files of the earlier model that the new one lacks.
    stale: Vec<PathBuf>,
}

impl Replacement {
    /// Changes nothing yet. It fails if a file of the user's is in the way.
    pub fn plan(folder: &Path, new: &Hashes) -> Result<Self, Error> {
        let earlier = earlier_files(folder);
        let mut replacement =
            Self { folder: folder.to_owned(), record: new.clone(), backups: Vec::new(), stale: Vec::new() };
        for (name, hash) in new.iter().filter(|(name, _)| !earlier.contains_key(*name)) {
            let path = folder.join(name);
            if exists(&path) && hash_of(&path).ok() != Some(*hash) {
                let message = "ascfuse did not write this, and will not replace it; move it, or name another folder";
                return Err(Error::folder(&path, message));
            }
        }
        for (name, generated) in earlier {
            let path = folder.join(&name);
            if !exists(&path) {
                continue;
            }
            let found = hash_of(&path).ok();
            let is_unedited = found.is_some() && found == generated;
            let stays_the_same = found.is_some() && found.as_ref() == new.get(&name);
            if stays_the_same {
                // Edited sources that were read and are written back still count as edited.
                replacement.record.extend(generated.map(|hash| (name, hash)));
            } else if !is_unedited {
                let backup = backup_path(&path);
                replacement.backups.push((path, backup));
            } else if !new.contains_key(&name) {
                replacement.stale.push(path);
            }
        }
        Ok(replacement)
    }

    /// Moves the new files in from `staged`, which is on the same file system.
    pub fn carry_out(&self, staged: &Path) -> io::Result<()> {
        write_record(staged, &self.record)?;
        for (edited, backup) in &self.backups {
            fs::rename(edited, backup)?;
        }
        for name in self.record.keys() {
            fs::rename(staged.join(name), self.folder.join(name))?;
        }
        self.stale.iter().try_for_each(fs::remove_file)?;
        fs::rename(staged.join(RECORD_FILE), self.folder.join(RECORD_FILE))
    }
}

pub fn write_record(folder: &Path, hashes: &Hashes) -> io::Result<()> {
    let lines = hashes.iter().map(|(name, hash)| format!("{hash}  {name}\n"));
    fs::write(folder.join(RECORD_FILE), lines.collect::<String>())
}

pub fn hash_of(path: &Path) -> io::Result<Hash> {
    // Reading a pipe would wait for ever.
    if !path.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    Ok(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize())
}

/// The files of the model that is in `folder`, each with the hash that it was generated with.
///
/// Without a record, the plan still gives the names. Any of those files may then have been edited.
fn earlier_files(folder: &Path) -> BTreeMap<String, Option<Hash>> {
    let mut files = BTreeMap::new();
    if let Ok(record) = fs::read_to_string(folder.join(RECORD_FILE)) {
        for (hash, name) in record.lines().filter_map(|line| line.split_once("  ")) {
            files.insert(name.to_owned(), hash.parse().ok());
        }
    } else if let Ok(plan) = Plan::read(folder) {
        let unlisted = [plan::FILE, LIBRARY_FILE].map(str::to_owned);
        files.extend(plan.files.into_iter().chain(unlisted).map(|name| (name, None)));
    }
    files.retain(|name, _| is_plain(name));
    files
}

/// A link counts even if it leads nowhere.
fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn backup_path(path: &Path) -> PathBuf {
    let numbered = |number: u64| {
        let mut name = path.as_os_str().to_owned();
        name.push(format!(".backup-{number}"));
        PathBuf::from(name)
    };
    (1..).map(numbered).find(|backup| !exists(backup)).expect("some number is free")
}
