//! Finding and running external programs.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, OnceLock, PoisonError};

use super::error::{RunError, Stage};

/// One line of `ascfuse doctor`: a piece of a toolchain, and where it is or why it is not.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Probe {
    /// The piece that was looked for.
    pub name: &'static str,
    /// Its full path and version, or what is missing and how to get it.
    pub found: Result<String, String>,
}

/// A compiler on this machine. Its version is part of every cache key.
#[derive(Clone, Debug)]
pub(crate) struct Compiler {
    pub path: PathBuf,
    pub version: String,
}

impl Compiler {
    /// The host's C++ compiler: `$CXX`, or else the first usual name on `PATH`.
    pub fn host() -> Result<Self, RunError> {
        static HOST: OnceLock<Result<Compiler, RunError>> = OnceLock::new();
        HOST.get_or_init(|| Self::at(host_compiler_path()?)).clone()
    }

    pub fn at(path: PathBuf) -> Result<Self, RunError> {
        let version = run(Stage::Environment, Command::new(&path).arg("--version"))?;
        Ok(Self { path, version })
    }

    pub fn command(&self) -> Command {
        Command::new(&self.path)
    }

    /// The path and the first line of the version that holds a version number.
    pub fn describe(&self) -> String {
        let numbered = |line: &&str| line.as_bytes().windows(2).any(|pair| pair[0].is_ascii_digit() && pair[1] == b'.');
        format!("{} ({})", self.path.display(), self.version.lines().find(numbered).unwrap_or("unknown version").trim())
    }
}

fn host_compiler_path() -> Result<PathBuf, RunError> {
    let missing = |message: String| RunError::new(Stage::Environment, message);
    match std::env::var_os("CXX").filter(|name| !name.is_empty()) {
        Some(name) => find(&name).ok_or_else(|| {
            missing(format!(
                "CXX names `{}`, which is no program; set it to a C++ compiler or unset it",
                name.display()
            ))
        }),
        None => ["c++", "g++", "clang++"].iter().find_map(find).ok_or_else(|| {
            missing("no C++ compiler on PATH (tried c++, g++ and clang++); install one or set CXX".to_owned())
        }),
    }
}

/// The full path of a program, looked up on `PATH` unless `name` holds a folder.
pub(crate) fn find(name: impl AsRef<OsStr>) -> Option<PathBuf> {
    let name = Path::new(&name);
    let found = if name.components().count() > 1 {
        Some(name.to_owned()).filter(|path| is_program(path))
    } else {
        std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| is_program(path))
    };
    std::path::absolute(found?).ok()
}

pub(crate) fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Ends a program, and all that it has started, when this value is dropped or our process dies in any way.
///
/// A library may not handle signals, and none can handle a kill. So a shell leads the program's process group and
/// waits on a socket from us, which the system closes whatever becomes of us.
pub(crate) struct Leash {
    shell: Child,
    socket: UnixStream,
}

impl Leash {
    /// Call it before `command` is spawned.
    pub fn on(command: &mut Command) -> Result<Self, RunError> {
        const SHELL: &str = "/bin/sh";
        let failed = |error| RunError::io("start", Path::new(SHELL), &error);
        let (socket, theirs) = UnixStream::pair().map_err(failed)?;
        let shell = Command::new(SHELL)
            .args(["-c", "read -r line; kill -s TERM 0"])
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map_err(failed)?;
        command.process_group(shell.id() as i32);
        Ok(Self { shell, socket })
    }
}

impl Drop for Leash {
    fn drop(&mut self) {
        // Either call fails only if the shell is gone already.
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        let _ = self.shell.wait();
    }
}

/// Runs a command to its end and returns its standard output.
pub(crate) fn run(stage: Stage, command: &mut Command) -> Result<String, RunError> {
    let program = command.get_program().display().to_string();
    let _leash = Leash::on(command)?;
    let output = command.stdin(Stdio::null()).output().map_err(|error| {
        RunError::new(Stage::Environment, format!("cannot start `{program}`: {error}"))
            .with_command(shell_line(command))
    })?;
    if !output.status.success() {
        return Err(RunError::new(stage, format!("`{program}` ended with {}", output.status))
            .with_command(shell_line(command))
            .with_output(&[output.stdout, output.stderr].concat()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The command as it can be pasted into a shell.
pub(crate) fn shell_line(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let line = words.map(shell_word).collect::<Vec<_>>().join(" ");
    match command.get_current_dir() {
        Some(folder) => format!("cd {} && {line}", shell_word(folder.as_os_str())),
        None => line,
    }
}

pub(crate) fn shell_word(word: &OsStr) -> String {
    let word = word.to_string_lossy();
    let plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-+=.,/:@%".contains(c));
    if plain { word.into_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// Maps on threads of its own, which take the items in order. A thread of the caller's pool would take on other work
/// while it waits, and that work might wait in turn for the cache entry that this thread is building.
pub(crate) fn in_parallel<T: Send, R: Send>(items: impl Iterator<Item = T>, job: impl Fn(T) -> R + Sync) -> Vec<R> {
    let items: Vec<T> = items.collect();
    let threads = items.len().min(rayon::current_num_threads());
    let queue = Mutex::new(items.into_iter().enumerate());
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let work = || std::iter::from_fn(next).map(|(at, item)| (at, job(item))).collect::<Vec<_>>();
    let mut results = std::thread::scope(|scope| {
        // Where no more threads can be had, the others do their share.
        let helpers: Vec<_> =
            (1..threads).flat_map(|_| std::thread::Builder::new().spawn_scoped(scope, work)).collect();
        let mut results = work();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_by_key(|(at, _)| *at);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Writes one file of a build.
pub(crate) fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), RunError> {
    std::fs::write(path, contents).map_err(|error| RunError::io("write", path, &error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_shows_its_stage_command_and_words() {
        let error = run(Stage::Link, Command::new("sh").args(["-c", "echo 'no symbol' >&2; exit 3"])).unwrap_err();
        let expected = r"link failed: `sh` ended with exit status: 3
  command: sh -c 'echo '\''no symbol'\'' >&2; exit 3'
  | no symbol";
        assert_eq!(error.to_string(), expected);
    }

    #[test]
    fn a_missing_program_is_a_fault_of_the_environment() {
        assert_eq!(find("no-such-program"), None);
        assert_eq!(run(Stage::Link, &mut Command::new("no-such-program")).unwrap_err().stage(), Stage::Environment);
    }
}
