//! A bundle: an output folder that also holds the weights and the graph, and so needs nothing outside itself.

use super::read_constants;
use crate::api::{Compiled, Error};
use crate::codegen::SourceFile;
use crate::codegen::plan::{self, Plan, WEIGHTS_FILE, WeightsFile};
use crate::graph::{Graph, GraphError, LoadOptions};
use std::path::Path;

/// The graph as JSON, with each of the plan's constants as a further input.
const GRAPH_FILE: &str = "bundle_graph.json";

/// A run needs the graph to read the dimensions off its inputs, to make random ones and to serve library calls.
pub(in crate::api) fn graph_file(graph: &Graph, constants: &[plan::Constant]) -> SourceFile {
    let text = graph.without_weights(constants.iter().map(|constant| &*constant.name)).to_json();
    SourceFile { name: GRAPH_FILE.to_owned(), text }
}

impl Compiled {
    /// Reads a folder that was compiled with [`Options::bundle`](crate::Options::bundle), wherever it is now. Its
    /// sources are taken as they stand, and its weights are mapped, so they must not change while the result lives.
    pub fn read_bundle(folder: impl AsRef<Path>) -> Result<Self, Error> {
        Self::read(&folder, &Graph::from_bundle(&folder)?)
    }
}

impl Graph {
    /// The graph that a bundle computes, for random inputs or for the reference. Its weights are mapped.
    pub fn from_bundle(folder: impl AsRef<Path>) -> Result<Graph, Error> {
        let folder = folder.as_ref();
        let plan = Plan::read(folder)?;
        if plan.bundle.is_none() {
            let message = "this folder is no bundle; compile with --bundle, or name the model and pass --from";
            return Err(Error::folder(folder, message));
        }
        let weights = read_constants(folder, &plan)?;
        let path = folder.join(GRAPH_FILE);
        let misfit = |why: GraphError| Error::folder(&path, format!("it does not fit the plan: {why}; compile again"));
        Graph::load(&path, &LoadOptions::default())?.with_weights(weights).map_err(misfit)
    }
}

/// Refuses a weights file that is not the one which the plan was compiled with.
pub(super) fn check_weights(path: &Path, contents: &[u8], plan: &Plan, bundle: &plan::Bundle) -> Result<(), Error> {
    let expected = WeightsFile::new(&plan.constants, &bundle.fingerprint);
    let found = contents.len() as u64;
    let starts_alike = contents.iter().zip(&expected.header).all(|(found, expected)| found == expected);
    if starts_alike && found < expected.bytes {
        let message = format!("it is truncated: it has {found} of its {} bytes; copy it again", expected.bytes);
        return Err(Error::folder(path, message));
    }
    if !starts_alike || found > expected.bytes {
        let message = format!("these are not this model's weights; use the {WEIGHTS_FILE} that was compiled with it");
        return Err(Error::folder(path, message));
    }
    Ok(())
}
