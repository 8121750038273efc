//! The content-addressed build cache.
//!
//! An entry is a folder, built in place and sealed last by a manifest of its files. Without a matching manifest it
//! counts as absent, which covers a killed build, a full disk and a damaged file alike. Users of an entry hold a
//! shared lock on it; building and eviction need the exclusive one. The system drops both when a process dies.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use etcetera::BaseStrategy;

use super::error::{RunError, Stage};

const LAYOUT_VERSION: &str = "v1";
const DEFAULT_LIMIT_MB: u64 = 2048;
const MANIFEST: &str = ".manifest";
const LOCK: &str = ".lock";
/// Larger files (precompiled headers) are recognised by size and time, since hashing them would slow every run.
const MOST_HASHED_BYTES: u64 = 8 << 20;

/// Everything that decides the contents of an entry.
#[derive(Clone)]
pub(crate) struct Key {
    kind: &'static str,
    hasher: blake3::Hasher,
}

impl Key {
    const DIGITS: usize = 32;

    pub fn new(kind: &'static str) -> Self {
        Self { kind, hasher: blake3::Hasher::new() }
    }

    pub fn add(mut self, part: impl AsRef<[u8]>) -> Self {
        let part = part.as_ref();
        self.hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
        self
    }

    fn folder_name(&self) -> String {
        format!("{}-{}", self.kind, &self.hasher.finalize().to_hex()[..Self::DIGITS])
    }

    /// Whether some key has this folder. The user's own folders may lie beside ours.
    fn names(folder: &Path) -> bool {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let hash = name.rsplit_once('-').map_or("", |(_, hash)| hash);
        hash.len() == Self::DIGITS && hash.chars().all(|digit| digit.is_ascii_hexdigit())
    }
}

/// A finished build, safe from eviction while this value lives.
#[derive(Clone, Debug)]
pub(crate) struct CacheEntry {
    folder: PathBuf,
    _lock: Arc<File>,
}

impl CacheEntry {
    pub fn path(&self) -> &Path {
        &self.folder
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Cache {
    root: PathBuf,
    limit_bytes: u64,
    /// Stands in for the cache folder where the user has none that can be written.
    _temporary: Option<Arc<tempfile::TempDir>>,
}

impl Cache {
    /// The user's cache: `$ASCFUSE_CACHE_DIR` or the platform's place, bounded by `$ASCFUSE_CACHE_MB`.
    pub fn open() -> Result<Self, RunError> {
        let limit_mb = match std::env::var("ASCFUSE_CACHE_MB") {
            Ok(text) => text.trim().parse().map_err(|_| {
                RunError::new(Stage::Environment, format!("ASCFUSE_CACHE_MB is `{text}`; give a number of megabytes"))
            })?,
            Err(_) => DEFAULT_LIMIT_MB,
        };
        let limit_bytes = limit_mb.saturating_mul(1 << 20);
        if let Some(root) = std::env::var_os("ASCFUSE_CACHE_DIR").filter(|root| !root.is_empty()) {
            return Self::at(Path::new(&root), limit_bytes);
        }
        let usual = etcetera::choose_base_strategy().map(|folders| folders.cache_dir().join("ascfuse"));
        if let Ok(Ok(cache)) = usual.map(|root| Self::at(&root, limit_bytes)) {
            return Ok(cache);
        }
        let temporary = tempfile::tempdir().map_err(|error| unusable(&std::env::temp_dir(), &error))?;
        let cache = Self::at(temporary.path(), limit_bytes)?;
        Ok(Self { _temporary: Some(Arc::new(temporary)), ..cache })
    }

    pub fn at(root: &Path, limit_bytes: u64) -> Result<Self, RunError> {
        let prepare = || {
            let root = std::path::absolute(root.join(LAYOUT_VERSION))?;
            fs::create_dir_all(&root)?;
            tempfile::tempfile_in(&root)?;
            Ok(Self { root, limit_bytes, _temporary: None })
        };
        prepare().map_err(|error| unusable(root, &error))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The entry for `key`. If there is none, `build` fills its folder, which is at its final path.
    pub fn entry(&self, key: &Key, build: impl FnOnce(&Path) -> Result<(), RunError>) -> Result<CacheEntry, RunError> {
        let folder = self.root.join(key.folder_name());
        let failed = |error| unusable(&self.root, &error);
        let lock = loop {
            let Some(lock) = open_lock(&folder).map_err(failed)? else { continue };
            lock.lock_shared().map_err(failed)?;
            if !is_current(&lock, &folder) {
                continue;
            }
            if is_sealed(&folder) {
                // The time only orders evictions, so a failure to set it is harmless.
                let _ = lock.set_modified(SystemTime::now());
                return Ok(CacheEntry { folder, _lock: Arc::new(lock) });
            }
            // Never wait for the exclusive lock: a rival may finish first and then hold a shared one for long.
            lock.unlock().map_err(failed)?;
            if lock.try_lock().is_ok() && is_current(&lock, &folder) {
                break lock;
            }
            drop(lock);
            std::thread::sleep(Duration::from_millis(fastrand::u64(1..20)));
        };
        if !is_sealed(&folder) {
            clear(&folder).map_err(failed)?;
            // A failed build keeps its files, so that the command in the error can be repeated.
            // It unlocks in so many words, since a process that was forked meanwhile would keep the lock alive.
            build(&folder).inspect_err(|_| drop(lock.unlock()))?;
            manifest(&folder).and_then(|text| fs::write(folder.join(MANIFEST), text)).map_err(failed)?;
        }
        let _ = lock.set_modified(SystemTime::now());
        lock.lock_shared().map_err(failed)?;
        self.evict();
        Ok(CacheEntry { folder, _lock: Arc::new(lock) })
    }

    /// Removes the entries used longest ago until the rest fit.
    fn evict(&self) {
        let stamp = self.root.join(".swept");
        let age = stamp.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
        // A build writes well under 64 MB a second, so a large cache need not be walked after every one.
        if age.is_some_and(|age| age < Duration::from_secs(self.limit_bytes / (512 << 20))) {
            return;
        }
        let _ = fs::write(&stamp, "swept");
        let folders = fs::read_dir(&self.root).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut entries: Vec<(SystemTime, u64, PathBuf)> = folders
            .filter(|folder| Key::names(folder))
            .filter_map(|folder| {
                let used = folder.join(LOCK).metadata().ok()?.modified().ok()?;
                let bytes = files(&folder).ok()?.iter().map(|(_, file)| file.len()).sum();
                Some((used, bytes, folder))
            })
            .collect();
        entries.sort();
        let mut total: u64 = entries.iter().map(|entry| entry.1).sum();
        for (_, bytes, folder) in entries {
            if total <= self.limit_bytes {
                break;
            }
            let Ok(lock) = File::open(folder.join(LOCK)) else { continue };
            if lock.try_lock().is_ok() && is_current(&lock, &folder) && clear(&folder).is_ok() {
                let _ = fs::remove_file(folder.join(LOCK));
                let _ = fs::remove_dir(&folder);
                total -= bytes;
            }
        }
    }
}

fn unusable(root: &Path, error: &io::Error) -> RunError {
    let message = format!(
        "cannot use the build cache `{}`: {error}; free some space or set ASCFUSE_CACHE_DIR to another folder",
        root.display()
    );
    RunError::new(Stage::Environment, message)
}

/// `None` when an eviction removed the folder in between.
fn open_lock(folder: &Path) -> io::Result<Option<File>> {
    fs::create_dir_all(folder)?;
    match File::options().read(true).append(true).create(true).open(folder.join(LOCK)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Eviction deletes the lock file, and a lock on a deleted file guards nothing.
fn is_current(lock: &File, folder: &Path) -> bool {
    matches!((lock.metadata(), folder.join(LOCK).metadata()), (Ok(held), Ok(named)) if held.ino() == named.ino())
}

fn is_sealed(folder: &Path) -> bool {
    fs::read_to_string(folder.join(MANIFEST)).is_ok_and(|saved| manifest(folder).is_ok_and(|now| now == saved))
}

fn manifest(folder: &Path) -> io::Result<String> {
    let mut text = String::new();
    for (path, file) in files(folder)? {
        let content = if file.is_file() && file.len() <= MOST_HASHED_BYTES {
            blake3::Hasher::new().update_reader(File::open(&path)?)?.finalize().to_string()
        } else {
            format!("{}.{}", file.mtime(), file.mtime_nsec())
        };
        text += &format!("{content} {} {:o} {}\n", file.len(), file.mode(), path.display());
    }
    Ok(text + "end\n")
}

/// Every file that a build made, in a fixed order.
fn files(folder: &Path) -> io::Result<Vec<(PathBuf, fs::Metadata)>> {
    let mut found = Vec::new();
    let mut pending = vec![folder.to_owned()];
    while let Some(next) = pending.pop() {
        for entry in fs::read_dir(next)? {
            let entry = entry?;
            let file = entry.metadata()?;
            if file.is_dir() {
                pending.push(entry.path());
            } else if entry.file_name() != MANIFEST && entry.file_name() != LOCK {
                found.push((entry.path(), file));
            }
        }
    }
    found.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(found)
}

fn clear(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            fs::remove_dir_all(entry.path())?;
        } else if entry.file_name() != LOCK {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;
    use crate::runtime::tool::write;

    fn fetch(cache: &Cache, name: &str, builds: &AtomicUsize) -> CacheEntry {
        let build = |folder: &Path| {
            builds.fetch_add(1, SeqCst);
            std::thread::sleep(Duration::from_millis(20));
            write(&folder.join("object"), [7; 1000])
        };
        let entry = cache.entry(&Key::new("test").add(name), build).unwrap();
        assert_eq!(fs::read(entry.path().join("object")).unwrap(), [7; 1000]);
        entry
    }

    #[test]
    fn rivals_build_an_entry_once() {
        let root = tempfile::tempdir().unwrap();
        let builds = AtomicUsize::new(0);
        let cache = Cache::at(root.path(), 1 << 20).unwrap();
        std::thread::scope(|scope| {
            let rivals: Vec<_> = (0..8).map(|_| scope.spawn(|| fetch(&cache, "a", &builds))).collect();
            let _held: Vec<CacheEntry> = rivals.into_iter().map(|rival| rival.join().unwrap()).collect();
        });
        assert_eq!(builds.load(SeqCst), 1);
    }

    #[test]
    fn unfinished_and_damaged_entries_are_rebuilt() {
        let root = tempfile::tempdir().unwrap();
        let builds = AtomicUsize::new(0);
        let cache = Cache::at(root.path(), 1 << 20).unwrap();
        let disk_fills = |folder: &Path| {
            write(&folder.join("object"), [7; 10])?;
            write(Path::new("/dev/full"), [7; 990])
        };
        assert!(cache.entry(&Key::new("test").add("a"), disk_fills).is_err());
        let folder = fetch(&cache, "a", &builds).path().to_owned();
        fs::write(folder.join("object"), [8; 1000]).unwrap();
        fetch(&cache, "a", &builds);
        fs::write(folder.join(MANIFEST), "").unwrap();
        fetch(&cache, "a", &builds);
        fetch(&cache, "a", &builds);
        assert_eq!(builds.load(SeqCst), 3);
    }

    #[test]
    fn eviction_keeps_the_bound_and_spares_entries_in_use() {
        let root = tempfile::tempdir().unwrap();
        let builds = AtomicUsize::new(0);
        let cache = Cache::at(root.path(), 3500).unwrap();
        let foreign = cache.root().join("notes");
        fs::create_dir(&foreign).unwrap();
        fs::write(foreign.join(LOCK), "").unwrap();
        let held = fetch(&cache, "held", &builds);
        let others: Vec<PathBuf> = (0..6).map(|i| fetch(&cache, &i.to_string(), &builds).path().to_owned()).collect();
        assert!(held.path().join("object").exists());
        assert!(foreign.exists());
        assert!(!others[0].exists());
        assert!(others[5].exists());
    }

    #[test]
    fn keys_tell_where_parts_end() {
        assert_ne!(Key::new("k").add("ab").add("c").folder_name(), Key::new("k").add("a").add("bc").folder_name());
    }
}
