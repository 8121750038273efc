//! Opens a model: tells ONNX from JSON and from other files, and settles the dimensions to specialise to.

use super::dim_rules::{self, Bindings, DimRule};
use super::dims::{self, Dims};
use super::error::{Result, ensure, error};
use super::{Builder, Graph, Node, Tensors, json, limits};
use bytes::Bytes;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

/// What is known about a model's inputs when it is read.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions<'a> {
    /// Dimensions to fix. A name that the model lacks is an error.
    pub dims: Dims,
    /// Ranges and formulas for the dimensions that stay dynamic. Those that are fixed must keep to them too.
    pub dim_rules: Vec<(String, DimRule)>,
    /// The tensors that it will run on. Where axes, shapes or pads are inputs, the graph takes their values from here.
    pub inputs: Option<&'a Tensors>,
    /// Leaves the dimensions symbolic even though `inputs` settle them.
    pub dynamic: bool,
    /// By an output's name, the input into whose memory it is written. The graph keeps them, so they need not be in the
    /// options of a compilation too. Only here do they tell GroupQueryAttention that its cache is one buffer.
    pub aliases: BTreeMap<String, String>,
    /// For the second reading of a model, which shows the inputs that a launch can repeat.
    pub(crate) keeps_sizes_apart: bool,
}

impl LoadOptions<'_> {
    /// The dimensions to replace, for a model with these declared inputs.
    pub(super) fn bindings_for(&self, declared: &[Node]) -> Result<Bindings> {
        dims::check_values(&self.dims)?;
        let Some(inputs) = self.inputs else { return Bindings::new(&self.dims, &self.dim_rules) };
        let solved = dims::solve(&declared.iter().collect::<Vec<_>>(), inputs, &self.dims)?;
        for node in declared {
            let is_settled =
                node.buffer_shape().iter().all(|dim| dim.eval(&|name| solved.get(name).copied()).is_some());
            if is_settled {
                dims::check_shape(node, &inputs[&*node.name], &solved)?;
            }
        }
        let at_inputs = Bindings::new(&solved, &self.dim_rules)?;
        if self.dynamic { Bindings::new(&self.dims, &self.dim_rules) } else { Ok(at_inputs) }
    }

    /// Tells `builder` the sizes of the inputs, the rules for all others, and the aliases.
    pub(super) fn inform(&self, builder: &mut Builder, declared: &[Node], bindings: &Bindings) -> Result<()> {
        let declared: Vec<&Node> = declared.iter().collect();
        let example = self.inputs.map(|inputs| dims::solve(&declared, inputs, &self.dims)).transpose()?;
        builder.expect_sizes(example.unwrap_or_default(), bindings.requirements(&self.dim_rules)?);
        builder.keeps_sizes_apart = self.keeps_sizes_apart;
        self.aliases.iter().for_each(|(output, input)| builder.alias(output, input));
        Ok(())
    }

    pub(super) fn check_dim_names(&self, known: &BTreeSet<Arc<str>>) -> Result<()> {
        let in_rules = dim_rules::names_in(&self.dim_rules);
        let mut names = self.dims.keys().map(String::as_str).chain(in_rules.iter().map(|name| &**name));
        names.try_for_each(|name| dim_rules::ensure_known(name, known))
    }
}

impl Graph {
    /// Reads an ONNX or JSON model. Weights are mapped, not read, so the file must not change while the graph lives.
    pub fn load(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Graph> {
        let path = path.as_ref();
        let bytes = map_file(path).map_err(|cause| error!("cannot read it: {cause}"));
        bytes.and_then(|bytes| parse(bytes, Some(path), options)).map_err(|error| error.in_file(path))
    }

    /// Reads a serialized ONNX or JSON model. It cannot have external data.
    pub fn from_bytes(bytes: impl Into<Bytes>, options: &LoadOptions) -> Result<Graph> {
        parse(bytes.into(), None, options)
    }
}

/// A file's bytes, read only as they are used. Pipes are read at once.
pub(crate) fn map_file(path: &Path) -> std::io::Result<Bytes> {
    let file = std::fs::File::open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_file() && metadata.len() > 0 {
        // SAFETY: the map is read-only and every read is bounds-checked; `Graph::load` asks that the file stay as it is.
        return Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(&file)? }));
    }
    let mut bytes = Vec::new();
    file.take(limits::JSON_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limits::JSON_FILE_BYTES {
        return Err(std::io::Error::other(format!(
            "a stream may hold {} MiB; use a file",
            limits::JSON_FILE_BYTES >> 20
        )));
    }
    Ok(bytes.into())
}

/// What a file is, if its first bytes show that it is nothing we read.
pub(crate) fn foreign_kind(bytes: &[u8]) -> Option<&'static str> {
    const SIGNATURES: &[(&[u8], &str)] = &[
        (b"version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"),
        (b"\x1f\x8b", "compressed with gzip; unpack it first"),
        (b"\x89HDF", "an HDF5 file"),
        (b"GGUF", "a GGUF file"),
        (b"\x93NUMPY", "a single NumPy array (.npy)"),
        (b"<", "HTML or XML, perhaps from a failed download"),
    ];
    match bytes {
        [] => Some("empty"),
        _ => SIGNATURES.iter().find(|(start, _)| bytes.starts_with(start)).map(|(_, kind)| *kind),
    }
}

fn parse(bytes: Bytes, path: Option<&Path>, options: &LoadOptions) -> Result<Graph> {
    let archive = bytes.starts_with(b"PK").then_some("a zip archive, such as a PyTorch checkpoint or an .npz");
    if let Some(kind) = foreign_kind(&bytes).or(archive) {
        return Err(error!("this is not an ONNX or JSON model: the file is {kind}"));
    }
    // An ONNX file starts with the tag of `ir_version`, whatever it is called.
    let named_json = path.and_then(Path::extension).is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    let is_json = bytes[0] != 0x08 && (named_json || json::looks_like_json(&bytes));
    let limit = if is_json { limits::JSON_FILE_BYTES } else { limits::ONNX_FILE_BYTES };
    ensure!(
        bytes.len() as u64 <= limit,
        "the file is over the limit of {} MiB; keep weights as ONNX external data",
        limit >> 20
    );
    let read = |options: &LoadOptions| match is_json {
        true => json::read(&json::decode_text(&bytes)?, options),
        false => super::onnx::import(bytes.clone(), path, options),
    };
    let graph = read(options)?;
    if !graph.has_merged_dims() {
        return Ok(graph);
    }
    // Some models can be read only with their sizes merged.
    Ok(match read(&LoadOptions { keeps_sizes_apart: true, ..options.clone() }) {
        Ok(apart) => graph.with_repeats(&apart),
        Err(_) => graph,
    })
}
