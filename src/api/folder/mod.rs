//! A compiled model on disk.

mod replace;

use super::{Compiled, Error, Options};
use crate::codegen::SourceFile;
use crate::codegen::plan::{self, CONSTANTS_FILE, Plan};
use crate::graph::{Dims, Graph};
use replace::{Hashes, Replacement};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// What [`Compiled::build`] adds to the folder.
pub(super) const LIBRARY_FILE: &str = "libmodel.so";

impl Compiled {
    /// Writes the files to `folder`, in place of an earlier model's. Other files stay, and a failure changes nothing.
    ///
    /// It refuses to replace a file that ascfuse did not write. One that it wrote, and that may have been edited since,
    /// is first renamed to `NAME.backup-N`; [`Compiled::backups`] lists those.
    pub fn write(&self, folder: impl AsRef<Path>) -> Result<(), Error> {
        self.write_with(folder.as_ref(), None)
    }

    /// The paths under which writing to `folder` now would keep edited files.
    pub fn backups(&self, folder: impl AsRef<Path>) -> Result<Vec<PathBuf>, Error> {
        let replacement = Replacement::plan(folder.as_ref(), &self.hashes())?;
        Ok(replacement.backups.into_iter().map(|(_, backup)| backup).collect())
    }

    pub(super) fn write_with(&self, folder: &Path, library: Option<&Path>) -> Result<(), Error> {
        let failed = |error: io::Error| Error::folder(folder, format!("cannot write the output folder: {error}"));
        let exists = folder.try_exists().map_err(failed)?;
        if exists && !folder.is_dir() {
            return Err(Error::folder(folder, "this is a file; name a folder for the output"));
        }
        // Staged on the same file system, so that what is left is renames, which need no space.
        let beside = std::path::absolute(folder).map_err(failed)?.parent().unwrap_or(folder).to_owned();
        let home = if exists { folder } else { &beside };
        let staging =
            fs::create_dir_all(home).and_then(|()| tempfile::Builder::new().prefix(".ascfuse-").tempdir_in(home));
        let staging = staging.map_err(failed)?;
        let staged = staging.path().join("new");
        self.stage(&staged, library).map_err(failed)?;
        let mut hashes = self.hashes();
        if let Some(library) = library {
            hashes.insert(LIBRARY_FILE.to_owned(), replace::hash_of(library).map_err(failed)?);
        }
        replace::write_record(&staged, &hashes).map_err(failed)?;
        if !exists && fs::rename(&staged, folder).is_ok() {
            return Ok(());
        }
        // Two compiles into one folder take turns.
        let turn = File::open(folder).map_err(failed)?;
        let _ = turn.lock();
        Replacement::plan(folder, &hashes)?.carry_out(&staged).map_err(failed)
    }

    fn stage(&self, folder: &Path, library: Option<&Path>) -> io::Result<()> {
        fs::create_dir(folder)?;
        self.files.iter().try_for_each(|file| fs::write(folder.join(&file.name), &file.text))?;
        if let Some(parts) = self.constants_file() {
            let mut file = File::create(folder.join(CONSTANTS_FILE))?;
            parts.into_iter().try_for_each(|part| file.write_all(part))?;
        }
        library.map_or(Ok(()), |library| fs::copy(library, folder.join(LIBRARY_FILE)).map(drop))
    }

    /// Of the files that `stage` writes, the library apart.
    fn hashes(&self) -> Hashes {
        let mut hashes: Hashes =
            self.files.iter().map(|file| (file.name.clone(), blake3::hash(file.text.as_bytes()))).collect();
        if let Some(parts) = self.constants_file() {
            let mut hasher = blake3::Hasher::new();
            for part in parts {
                hasher.update(part);
            }
            hashes.insert(CONSTANTS_FILE.to_owned(), hasher.finalize());
        }
        hashes
    }

    /// The constants that have no file of the model's to stay in, if there are any.
    fn constants_file(&self) -> Option<Vec<&[u8]>> {
        let constants = self.plan.constants.iter().zip(&self.constants);
        let own = constants.filter(|(constant, _)| constant.file == CONSTANTS_FILE);
        let parts: Vec<&[u8]> = own.map(|(_, bytes)| &bytes[..]).collect();
        (!parts.is_empty()).then_some(parts)
    }

    /// Reads the sources in `folder` as they stand, edits included. They must have been compiled from `graph`.
    pub fn read(folder: impl AsRef<Path>, graph: &Graph) -> Result<Self, Error> {
        let folder = folder.as_ref();
        let plan = read_plan(folder)?;
        let options = Options { prefix: plan.prefix.clone(), ..Options::for_plan(&plan)? };
        options.check(graph)?;
        let inputs: Vec<&str> = graph.inputs.iter().map(|&input| &*graph[input].name).collect();
        let outputs: Vec<&str> = graph.outputs.iter().map(|output| &*output.name).collect();
        if plan.inputs != inputs || plan.outputs != outputs {
            let (from, to) = (&plan.inputs, &plan.outputs);
            let message = format!(
                "these sources map {from:?} to {to:?}, but the model maps {inputs:?} to {outputs:?}; compile it again"
            );
            return Err(Error::folder(folder, message));
        }
        let constants =
            plan.constants.iter().map(|constant| read_constant(folder, constant)).collect::<Result<_, _>>()?;
        let (files, machine) = (read_sources(folder, &plan)?, options.machine()?);
        let graph = graph.simplified();
        let warnings = unmarked_inputs(&plan, &graph);
        Ok(Self { plan: Arc::new(plan), files, constants, machine, graph: Arc::new(graph), warnings })
    }

    /// The sizes that the sources fix for dimensions which the graph given to [`Compiled::read`] leaves unbound.
    pub fn bound_dims(&self) -> Dims {
        let mut dims = Dims::new();
        for node in self.graph.inputs.iter().map(|&input| &self.graph[input]) {
            let compiled = self.plan.tensor(&node.name).map_or(&[][..], |tensor| &tensor.shape);
            for (declared, compiled) in node.buffer_shape().iter().zip(compiled) {
                let mut names = BTreeSet::new();
                declared.collect_symbols(&mut names);
                if let (Some(name), &plan::Size::Fixed(size)) = (names.first(), compiled)
                    && declared.eval(&|other| (*other == **name).then_some(size)) == Some(size)
                {
                    dims.insert(name.to_string(), size);
                }
            }
        }
        dims
    }
}

/// A plan need not mark its fixed inputs. Another value cannot be refused then, but the user can be warned.
fn unmarked_inputs(plan: &Plan, graph: &Graph) -> Vec<String> {
    let read_by_kernels = plan.kernels.iter().flat_map(|kernel| &kernel.reads);
    let read_by_calls = plan.library_calls.iter().flat_map(|call| &call.reads);
    let read: BTreeSet<&str> = read_by_kernels.chain(read_by_calls).map(String::as_str).collect();
    let operands: BTreeSet<_> = graph.nodes.iter().flat_map(|node| &node.operands).collect();
    let mut warnings = Vec::new();
    for input in &graph.inputs {
        let node = &graph[*input];
        let name = &*node.name;
        let is_ignored = node.dtype.is_int() && operands.contains(input) && !read.contains(name);
        let is_marked = plan.tensor(name).is_some_and(|tensor| tensor.fixed.is_some());
        if (is_ignored || graph.fixed.contains_key(name)) && !is_marked {
            warnings.push(format!(
                "these sources may hold for only one value of the input `{name}`, and their plan does not say which; \
                 compile the model again"
            ));
        }
    }
    warnings
}

fn is_plain(name: &str) -> bool {
    Path::new(name).file_name().is_some_and(|plain| plain == name)
}

fn read_plan(folder: &Path) -> Result<Plan, Error> {
    let path = folder.join(plan::FILE);
    let unusable = |why: String| Error::folder(&path, format!("{why}; name a folder that `ascfuse compile` wrote"));
    let text = fs::read_to_string(&path).map_err(|error| unusable(error.to_string()))?;
    let json: serde_json::Value =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| unusable(error.to_string()))?;
    if json["version"] != plan::VERSION {
        return Err(unusable(format!(
            "its version is {}, and this ascfuse reads version {}",
            json["version"],
            plan::VERSION
        )));
    }
    let plan: Plan = serde_path_to_error::deserialize(json).map_err(|error| unusable(error.to_string()))?;
    let is_listed = |step: &plan::Step| match *step {
        plan::Step::Kernel(at) => at < plan.kernels.len(),
        plan::Step::LibraryCall(at) => at < plan.library_calls.len(),
    };
    if plan.steps.iter().all(is_listed) { Ok(plan) } else { Err(unusable("a step names nothing".to_owned())) }
}

/// The plan's files, and any header that was added beside them.
fn read_sources(folder: &Path, plan: &Plan) -> Result<Vec<SourceFile>, Error> {
    let entries = fs::read_dir(folder).map_err(|error| Error::folder(folder, error))?;
    let is_header = |name: &String| [".h", ".hpp", ".cuh", ".inc"].iter().any(|ending| name.ends_with(ending));
    let mut added: Vec<String> = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect();
    added.retain(|name| is_header(name) && !plan.files.contains(name));
    added.sort();
    let names =
        plan.files.iter().filter(|name| *name != CONSTANTS_FILE).cloned().chain(added).chain([plan::FILE.to_owned()]);
    let read = |name: String| {
        let path = folder.join(&name);
        if !is_plain(&name) {
            return Err(Error::folder(&path, "the plan may list only files of its own folder"));
        }
        let bytes =
            fs::read(&path).map_err(|error| Error::folder(&path, format!("{error}; the plan lists this file")))?;
        Ok(SourceFile { name, text: String::from_utf8_lossy(&bytes).into_owned() })
    };
    names.map(read).collect()
}

fn read_constant(folder: &Path, constant: &plan::Constant) -> Result<bytes::Bytes, Error> {
    let path = folder.join(&constant.file);
    let lost = |why: String| {
        Error::folder(&path, format!("cannot read the constant `{}`: {why}; compile again", constant.name))
    };
    let file = File::open(&path).map_err(|error| lost(error.to_string()))?;
    // SAFETY: the map is only read. As with the model itself, the file must not be rewritten during the run.
    let whole =
        bytes::Bytes::from_owner(unsafe { memmap2::Mmap::map(&file) }.map_err(|error| lost(error.to_string()))?);
    let end = constant.offset.checked_add(constant.bytes).filter(|&end| end <= whole.len() as u64);
    Ok(whole.slice(constant.offset as usize..end.ok_or_else(|| lost("the file is too short".to_owned()))? as usize))
}
