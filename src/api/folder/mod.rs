//! A compiled model on disk.

pub(super) mod bundle;
mod replace;

use super::weights::Weights;
use super::{Compiled, Error, Options};
use crate::codegen::SourceFile;
use crate::codegen::plan::{self, Plan, WeightsFile};
use crate::graph::{Dims, Graph, decode_text};
use bytes::Bytes;
use replace::{Hashes, Replacement};
use std::collections::{BTreeMap, BTreeSet};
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
        let folder = folder.as_ref();
        let mut hashes = self.source_hashes();
        // The weights are many, so they are hashed only if there is a file to compare them with.
        if let Some(name) = self.plan.data_file().filter(|name| folder.join(name).exists()) {
            let mut hasher = blake3::Hasher::new();
            self.write_data(&mut hasher, folder)?;
            hashes.insert(name.to_owned(), hasher.finalize());
        }
        let replacement = Replacement::plan(folder, &hashes)?;
        Ok(replacement.backups.into_iter().map(|(_, backup)| backup).collect())
    }

    pub(super) fn write_with(&self, folder: &Path, library: Option<&Path>) -> Result<(), Error> {
        let failed = |error: io::Error| unwritable(folder, &error);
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
        let mut hashes = self.source_hashes();
        if let Some(name) = self.plan.data_file() {
            let path = staged.join(name);
            self.write_data(&mut File::create(&path).map_err(failed)?, folder)?;
            hashes.insert(name.to_owned(), replace::hash_of(&path).map_err(failed)?);
        }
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
        library.map_or(Ok(()), |library| fs::copy(library, folder.join(LIBRARY_FILE)).map(drop))
    }

    fn source_hashes(&self) -> Hashes {
        self.files.iter().map(|file| (file.name.clone(), blake3::hash(file.text.as_bytes()))).collect()
    }

    /// Streams the plan's data file, one constant at a time. It is meant for `folder`.
    fn write_data(&self, sink: &mut impl Write, folder: &Path) -> Result<(), Error> {
        let constants = &self.plan.constants;
        let mut write = |bytes: &[u8]| sink.write_all(bytes).map_err(|error| unwritable(folder, &error));
        if let Some(bundle) = &self.plan.bundle {
            write(&WeightsFile::new(constants, &bundle.fingerprint).header)?;
        }
        let name = self.plan.data_file();
        let mut positions: Vec<usize> = (0..constants.len()).filter(|&at| name == Some(&constants[at].file)).collect();
        positions.sort_by_key(|&at| constants[at].offset);
        positions.into_iter().try_for_each(|at| write(&self.constants.passing(at)?))
    }

    /// Reads the sources in `folder` as they stand, edits included. They must have been compiled from `graph`.
    pub fn read(folder: impl AsRef<Path>, graph: &Graph) -> Result<Self, Error> {
        let folder = folder.as_ref();
        let plan = Plan::read(folder)?;
        let options = Options { prefix: plan.prefix.clone(), ..Options::for_plan(&plan)? };
        options.check(graph)?;
        let inputs: Vec<&str> = graph.inputs.iter().map(|&input| &*graph[input].name).collect();
        let outputs: Vec<&str> = graph.outputs.iter().map(|output| &*output.name).collect();
        if plan.inputs != inputs || plan.outputs != outputs {
            let from = &plan.inputs;
            let to = &plan.outputs;
            let message = format!(
                "these sources map {from:?} to {to:?}, but the model maps {inputs:?} to {outputs:?}; compile it again"
            );
            return Err(Error::folder(folder, message));
        }
        let constants = Weights::stored(read_constants(folder, &plan)?);
        let files = read_sources(folder, &plan)?;
        let machine = options.machine()?;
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

fn unwritable(folder: &Path, error: &io::Error) -> Error {
    Error::folder(folder, format!("cannot write the output folder: {error}"))
}

fn is_plain(name: &str) -> bool {
    Path::new(name).file_name().is_some_and(|plain| plain == name)
}

impl Plan {
    /// The plan of a folder that [`Compiled::write`] has made.
    pub fn read(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let path = folder.as_ref().join(plan::FILE);
        let unusable = |why: String| Error::folder(&path, format!("{why}; name a folder that `ascfuse compile` wrote"));
        let bytes = fs::read(&path).map_err(|error| unusable(error.to_string()))?;
        let text = decode_text(&bytes).map_err(|error| unusable(error.to_string()))?;
        let json: serde_json::Value = serde_json::from_str(&text).map_err(|error| unusable(error.to_string()))?;
        if json["version"] != plan::VERSION {
            return Err(unusable(format!(
                "its version is {}, and this ascfuse reads version {}",
                json["version"],
                plan::VERSION
            )));
        }
        if let Some(version) = json["bundle"].get("version").filter(|version| **version != plan::BUNDLE_VERSION) {
            let ours = plan::BUNDLE_VERSION;
            let message =
                format!("the bundle's version is {version}, and this ascfuse reads version {ours}; compile again");
            return Err(Error::folder(&path, message));
        }
        let plan: Plan = serde_path_to_error::deserialize(json).map_err(|error| unusable(error.to_string()))?;
        let is_listed = |step: &plan::Step| match *step {
            plan::Step::Kernel(at) => at < plan.kernels.len(),
            plan::Step::LibraryCall(at) => at < plan.library_calls.len(),
        };
        if plan.steps.iter().all(is_listed) { Ok(plan) } else { Err(unusable("a step names nothing".to_owned())) }
    }
}

/// The plan's files, and any header that was added beside them.
fn read_sources(folder: &Path, plan: &Plan) -> Result<Vec<SourceFile>, Error> {
    let entries = fs::read_dir(folder).map_err(|error| Error::folder(folder, error))?;
    let is_header = |name: &String| [".h", ".hpp", ".cuh", ".inc"].iter().any(|ending| name.ends_with(ending));
    let mut added: Vec<String> = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect();
    added.retain(|name| is_header(name) && !plan.files.contains(name));
    added.sort();
    let data_file = plan.data_file();
    let names =
        plan.files.iter().filter(|name| data_file != Some(name)).cloned().chain(added).chain([plan::FILE.to_owned()]);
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

/// Maps the plan's constants, each file once.
fn read_constants(folder: &Path, plan: &Plan) -> Result<Vec<Bytes>, Error> {
    let mut files: BTreeMap<&str, Bytes> = BTreeMap::new();
    let mut constants = Vec::new();
    for constant in &plan.constants {
        let path = folder.join(&constant.file);
        let lost = |why: String| {
            Error::folder(&path, format!("cannot read the constant `{}`: {why}; compile again", constant.name))
        };
        if !files.contains_key(&*constant.file) {
            let contents = map(&path).map_err(|error| lost(error.to_string()))?;
            if let Some(marked) = &plan.bundle {
                bundle::check_weights(&path, &contents, plan, marked)?;
            }
            files.insert(&constant.file, contents);
        }
        let whole = &files[&*constant.file];
        let end = constant.offset.checked_add(constant.bytes).filter(|&end| end <= whole.len() as u64);
        let end = end.ok_or_else(|| lost("the file is too short".to_owned()))?;
        constants.push(whole.slice(constant.offset as usize..end as usize));
    }
    Ok(constants)
}

fn map(path: &Path) -> io::Result<Bytes> {
    // Opening a pipe would wait for ever.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    // SAFETY: the map is only read. As with the model itself, the file must not be rewritten during the run.
    Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(&File::open(path)?)? }))
}
