//! A plan in words.

use crate::codegen::plan::{Kernel, LibraryCall, Plan, Step, Variant};
use std::collections::BTreeMap;
use std::fmt::{self, Formatter};

/// Each step, with every decision and its reason.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.summary())?;
        if !self.dims.is_empty() {
            writeln!(f, "dynamic dimensions: {}", self.dims.join(", "))?;
        }
        for (output, input) in &self.aliases {
            writeln!(f, "`{output}` is written into `{input}`")?;
        }
        writeln!(f, "workspace: {} bytes", self.workspace_bytes)?;
        let not_fused: BTreeMap<&str, &str> =
            self.tensors.iter().filter_map(|tensor| Some((&*tensor.name, tensor.not_fused.as_deref()?))).collect();
        let mut first_use = BTreeMap::new();
        for step in &self.steps {
            match *step {
                Step::Kernel(at) => {
                    let kernel = &self.kernels[at];
                    write_kernel(f, kernel, first_use.entry(&kernel.source).or_insert(&kernel.name))?;
                    for (name, why) in kernel.writes.iter().filter_map(|name| Some((name, not_fused.get(&**name)?))) {
                        writeln!(f, "  `{name}` goes through memory: {why}")?;
                    }
                }
                Step::LibraryCall(at) => write_call(f, &self.library_calls[at])?,
            }
        }
        Ok(())
    }
}

impl Plan {
    /// One line: the target, and how many kernels and library calls there are.
    pub fn summary(&self) -> String {
        let counted = |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let distinct =
            self.kernels.iter().map(|kernel| &kernel.source).collect::<std::collections::BTreeSet<_>>().len();
        let mut line = format!("{}: {}", self.target, counted(self.kernels.len(), "kernel"));
        if distinct < self.kernels.len() {
            line += &format!(" ({distinct} distinct)");
        }
        let repeats = self.kernels.iter().filter(|kernel| kernel.repeats.is_some()).count();
        if repeats > 0 {
            line += &format!(", {repeats} only for a size of 1");
        }
        if !self.library_calls.is_empty() {
            line += &format!(", {}", counted(self.library_calls.len(), "library call"));
        }
        line
    }
}

fn write_kernel(f: &mut Formatter<'_>, kernel: &Kernel, first_use: &str) -> fmt::Result {
    writeln!(f, "\nkernel {}\n  nodes: {}", kernel.name, kernel.nodes.join(", "))?;
    writeln!(f, "  reads: {}\n  writes: {}", kernel.reads.join(", "), kernel.writes.join(", "))?;
    if let Some([size, wide]) = &kernel.repeats {
        writeln!(f, "  it broadcasts {size} = 1, and is skipped where {size} = {wide}")?;
    }
    if first_use != kernel.name {
        return writeln!(f, "  the same code as {first_use}");
    }
    kernel.variants.iter().try_for_each(|variant| write_variant(f, variant))
}

fn write_variant(f: &mut Formatter<'_>, variant: &Variant) -> fmt::Result {
    let estimate = variant.estimated_us.map(|time| format!(" (estimated {time:.1} us)")).unwrap_or_default();
    writeln!(f, "  {}{}{estimate}:", if variant.when == "always" { "" } else { "when " }, variant.when)?;
    if let Some(served) = &variant.serves {
        let sizes: Vec<String> = served.dims.iter().map(|(name, size)| format!("{name}={size}")).collect();
        writeln!(f, "    this variant serves {}, in an estimated {:.1} us", sizes.join(", "), served.estimated_us)?;
    }
    variant.tiling.iter().try_for_each(|line| writeln!(f, "    {line}"))?;
    for access in &variant.accesses {
        writeln!(
            f,
            "    {}: {}, {} {}: {}",
            access.tensor, access.class, access.strategy, access.method, access.reason
        )?;
    }
    for other in &variant.alternatives {
        let verdict = other.estimated_us.map(|time| format!("estimated {time:.1} us")).or(other.illegal.clone());
        writeln!(f, "    not {}: {}", other.name, verdict.unwrap_or_default())?;
    }
    if !variant.loops.is_empty() {
        writeln!(f, "    loops: {}", variant.loops.join(", "))?;
    }
    Ok(())
}

fn write_call(f: &mut Formatter<'_>, call: &LibraryCall) -> fmt::Result {
    writeln!(f, "\nlibrary call {}: {}({}) -> {}", call.node, call.op, call.reads.join(", "), call.writes.join(", "))?;
    if let Some(why) = &call.not_generated {
        writeln!(f, "  not generated: {why}")?;
    }
    if !call.folded.is_empty() {
        writeln!(f, "  the vendor's library may also do the work of {}", call.folded.join(", "))?;
    }
    Ok(())
}
