//! The single files that commands write. None replaces an input, or a file that ascfuse did not write.

mod kind;

pub use kind::{Kind, MARK};

use super::output::note;
use anyhow::{Context, Result, bail, ensure};
use ascfuse::{Tensors, tensor_file};
use kind::Author;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// A file that a flag asks for.
#[derive(Clone, Copy)]
pub struct OutputPath<'a> {
    pub flag: &'static str,
    pub path: &'a Path,
    pub kind: Kind<'a>,
}

/// Refuses, before any long work, destinations that would lose something.
pub fn vet(inputs: &[PathBuf], destinations: &[OutputPath]) -> Result<()> {
    let files: Vec<&OutputPath> = destinations.iter().filter(|it| !is_stream(it.path)).collect();
    for (at, destination) in files.iter().enumerate() {
        let flag = destination.flag;
        let path = destination.path;
        if let Some(input) = inputs.iter().find(|input| is_same_file(input, path)) {
            bail!("{flag} would overwrite `{}`, which this command reads; give it another name", input.display());
        }
        if let Some(other) = files[..at].iter().find(|other| is_same_file(other.path, path)) {
            bail!("{} and {flag} would both write `{}`; give them different names", other.flag, path.display());
        }
        let folder = folder_of(path);
        ensure!(folder.is_dir(), "{flag} names `{}`, but there is no folder `{}`", path.display(), folder.display());
        destination.author()?;
    }
    Ok(())
}

impl<'a> OutputPath<'a> {
    pub fn new(flag: &'static str, path: &'a Path, kind: Kind<'a>) -> Self {
        Self { flag, path, kind }
    }

    /// For a flag that may be absent.
    pub fn optional(flag: &'static str, path: &'a Option<PathBuf>, kind: Kind<'a>) -> Option<Self> {
        path.as_deref().map(|path| Self::new(flag, path, kind))
    }

    /// Replaces the file in one step, so that a failure leaves the earlier one whole.
    pub fn write(&self, contents: impl Into<Vec<u8>>) -> Result<()> {
        let contents = self.kind.signed(contents.into());
        let failed = || format!("cannot write `{}`", self.path.display());
        if is_stream(self.path) {
            return fs::write(self.path, contents).with_context(failed);
        }
        let path = resolved(self.path);
        let staged = stage(&path, &contents).with_context(failed)?;
        let is_unchanged = fs::read(&path).is_ok_and(|earlier| earlier == contents);
        if !is_unchanged {
            self.make_room()?;
        }
        staged.persist(&path).map(drop).map_err(|failure| failure.error).with_context(failed)
    }

    pub fn write_tensors(&self, tensors: &Tensors) -> Result<()> {
        let bytes = tensor_file::encode(self.path, tensors, Some(MARK))?;
        OutputPath { kind: Kind::Tensors(Some(tensors)), ..*self }.write(bytes)
    }

    /// Keeps the earlier file under another name, if it may hold work of the user's.
    fn make_room(&self) -> Result<()> {
        if self.author()? != Author::Unsure {
            return Ok(());
        }
        let path = resolved(self.path);
        let numbered = |number: u64| {
            let mut name = path.clone().into_os_string();
            name.push(format!(".backup-{number}"));
            PathBuf::from(name)
        };
        let backup = (1..).map(numbered).find(|name| name.symlink_metadata().is_err()).expect("some number is free");
        fs::rename(&path, &backup).with_context(|| format!("cannot rename `{}`", path.display()))?;
        note_backup(&backup);
        Ok(())
    }

    /// Who wrote the file that is there now. It is an error if that was not ascfuse.
    fn author(&self) -> Result<Author> {
        let flag = self.flag;
        let shown = self.path.display();
        ensure!(!self.path.is_dir(), "{flag} names the folder `{shown}`; name a file");
        let holds_data = self.path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0);
        if !holds_data {
            return Ok(Author::Ascfuse);
        }
        let author = self.kind.author(self.path).with_context(|| format!("{flag} names `{shown}`"))?;
        ensure!(
            author != Author::Other,
            "{flag} would overwrite `{shown}`, which is not {} that ascfuse wrote; remove it, or give another name",
            self.kind.noun()
        );
        Ok(author)
    }
}

pub fn note_backup(backup: &Path) {
    note(&format!("an earlier file that may have been edited is kept as `{}`", backup.display()));
}

fn stage(path: &Path, contents: &[u8]) -> io::Result<tempfile::NamedTempFile> {
    let usual = fs::Permissions::from_mode(0o666);
    let mut file = tempfile::Builder::new().permissions(usual).tempfile_in(folder_of(path))?;
    // Results that the user has made private stay so.
    if let Ok(earlier) = path.metadata() {
        file.as_file().set_permissions(earlier.permissions())?;
    }
    file.write_all(contents)?;
    Ok(file)
}

/// A terminal, a pipe or the like, which holds nothing that could be lost.
fn is_stream(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir())
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    match (identity(a), identity(b)) {
        (None, None) => {
            let a = resolved(a);
            let b = resolved(b);
            a.file_name() == b.file_name() && identity(folder_of(&a)) == identity(folder_of(&b))
        }
        (a, b) => a == b,
    }
}

/// Where a link leads, even if nothing is there yet. Writing there leaves the link a link.
fn resolved(path: &Path) -> PathBuf {
    const MOST_LINKS: usize = 40;
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        let Ok(target) = path.read_link() else { break };
        path = folder_of(&path).join(target);
    }
    path
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
