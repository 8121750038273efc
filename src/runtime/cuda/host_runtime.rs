//! An implementation of our `cuda_runtime.h` as a shared library, and the programs that are built against one.

use crate::runtime::cache::{Cache, CacheEntry, Key};
use crate::runtime::driver;
use crate::runtime::error::{RunError, Stage};
use crate::runtime::tool::{self, Compiler};
use std::path::{Path, PathBuf};
use std::process::Command;

const HEADER: &str = include_str!("emulation/cuda_runtime.h");
/// It has no short name, so what links it records its path in the cache.
const LIBRARY: &str = "runtime.so";

pub(super) struct HostRuntime {
    compiler: Compiler,
    pub entry: CacheEntry,
}

impl HostRuntime {
    /// `files` are names and texts: first the implementation, and then its own headers.
    pub fn build(kind: &'static str, files: &[(&str, &str)], cache: &Cache) -> Result<Self, RunError> {
        let compiler = Compiler::host()?;
        let key = Key::new(kind).add(&compiler.version).add(HEADER);
        let key = files.iter().fold(key, |key, (_, text)| key.add(text));
        let entry = cache.entry(&key, |folder| {
            tool::write(&folder.join("cuda_runtime.h"), HEADER)?;
            files.iter().try_for_each(|(name, text)| tool::write(&folder.join(name), text))?;
            let mut command = compiler.command();
            command.current_dir(folder).args([
                "-std=c++17",
                "-O1",
                "-I.",
                "-fPIC",
                "-shared",
                "-Wl,-Bsymbolic-functions",
            ]);
            tool::run(Stage::Environment, command.args([files[0].0, "-o", LIBRARY, "-ldl"])).map(drop)
        })?;
        Ok(Self { compiler, entry })
    }

    /// The start of a key for something that is built against this runtime.
    pub fn key(&self, kind: &'static str) -> Key {
        Key::new(kind).add(self.entry.path().as_os_str().as_encoded_bytes())
    }

    /// The start of a command that compiles CUDA as C++.
    pub fn compiler(&self) -> Command {
        let mut command = self.compiler.command();
        command.args(["-std=c++17", "-fPIC", "-xc++", "-I"]).arg(self.entry.path());
        command
    }

    /// Makes `model.so`. It keeps to its own symbols, since one process may load many models with the same prefix.
    pub fn link(&self, objects: &[String], folder: &Path) -> Result<(), RunError> {
        let mut command = self.compiler.command();
        command.current_dir(folder).args(["-shared", "-Wl,-Bsymbolic", "-o", "model.so"]).args(objects);
        tool::run(Stage::Link, command.arg(self.library()).arg("-ldl")).map(drop)
    }

    pub fn driver(&self, cache: &Cache) -> Result<CacheEntry, RunError> {
        cache.entry(&self.key("cuda-driver").add(driver::SOURCE), |folder| {
            tool::write(&folder.join("driver.cpp"), driver::SOURCE)?;
            let mut command = self.compiler();
            command.current_dir(folder).args(["-DASCFUSE_CUDA", "driver.cpp", "-o", "driver", "-xnone"]);
            tool::run(Stage::Environment, command.arg(self.library()).arg("-ldl")).map(drop)
        })
    }

    fn library(&self) -> PathBuf {
        self.entry.path().join(LIBRARY)
    }
}
