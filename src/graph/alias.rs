//! Outputs that are written into the memory of inputs. Whether the steps can be ordered for that is for planning to say.

use super::dims::binding_advice;
use super::error::{Result, ensure, error, suggestion};
use super::{Graph, NodeId, Op};
use std::collections::{BTreeMap, BTreeSet};

impl Graph {
    /// The position of the input into whose memory the output at this position is written.
    pub(crate) fn aliased_input(&self, output: usize) -> Option<usize> {
        let input = self.aliases.get(&*self.outputs[output].name)?;
        self.inputs.iter().position(|&id| *self[id].name == **input)
    }

    /// The graph with these further aliases, each from an output's name to an input's.
    pub(crate) fn with_aliases(mut self, aliases: &BTreeMap<String, String>) -> Result<Graph> {
        self.aliases.extend(aliases.clone());
        self.verify_aliases().map(|()| self)
    }

    /// The nodes of an alias: the output's, and the input.
    pub(crate) fn alias_ends(&self, output: &str, input: &str) -> Result<(NodeId, NodeId)> {
        let outputs = || self.outputs.iter().map(|it| &*it.name);
        let inputs = || self.inputs.iter().map(|&id| &*self[id].name);
        let written = outputs().position(|name| name == output);
        let written =
            written.ok_or_else(|| error!("no output is named `{output}`{}", suggestion(output, outputs())))?;
        let read = inputs().position(|name| name == input);
        let read = read.ok_or_else(|| error!("no input is named `{input}`{}", suggestion(input, inputs())))?;
        Ok((self.outputs[written].node, self.inputs[read]))
    }

    pub(super) fn verify_aliases(&self) -> Result<()> {
        let mut taken = BTreeSet::new();
        for (output, input) in &self.aliases {
            let verified = self.verify_alias(output, input).and_then(|()| {
                ensure!(taken.insert(input), "another output is written into `{input}` too; keep one of the two");
                Ok(())
            });
            verified.map_err(|error| error.about(format!("the alias {output}={input}")))?;
        }
        Ok(())
    }

    fn verify_alias(&self, output: &str, input: &str) -> Result<()> {
        let (written, read) = self.alias_ends(output, input)?;
        let written = &self[written];
        let read = &self[read];
        ensure!(read.op == Op::Input(None), "`{input}` is a view with strides, but an output is dense");
        ensure!(!self.fixed.contains_key(input), "`{input}` was fixed when compiling, so it must keep its value");
        let has = written.elements();
        let room = read.elements();
        let fits = has == room || {
            let ranges = self.ranges();
            ranges.prove(&has, &room) && ranges.prove(&room, &has)
        };
        let advice = match (&has - &room).as_const() {
            Some(_) => String::new(),
            None => format!(
                "; {}, or give ranges that make them agree (--dim NAME=LOW..HIGH)",
                binding_advice([&has, &room])
            ),
        };
        ensure!(
            written.dtype == read.dtype && fits,
            "`{output}` is {} {:?} and `{input}` is {} {:?}, but they need one dtype and as many elements{advice}",
            written.dtype,
            written.shape,
            read.dtype,
            read.shape
        );
        Ok(())
    }
}
