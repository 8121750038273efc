//! `ascfuse check`: a run against the reference, and where it first went wrong.

use super::args::{Check, On};
use super::destination::{Kind, OutputPath};
use super::job::{self, Invocation};
use super::output::{Tone, note, paint, print, print_json, shell_word, working};
use anyhow::Result;
use ascfuse::{Compiled, Divergence, Error, Graph, reference};
use serde_json::json;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

pub fn check(args: &Check) -> Result<ExitCode> {
    let job = Invocation::with_data(&args.model, &args.place, &args.data)?;
    let case_inputs = args.minimize.as_deref().map(inputs_beside);
    let destinations = [
        OutputPath::optional("--stats", &args.stats, Kind::Stats),
        OutputPath::optional("--minimize", &args.minimize, Kind::Case),
        OutputPath::optional("--minimize", &case_inputs, Kind::Tensors(None)),
    ];
    job.vet(destinations.into_iter().flatten())?;
    let graph = job.bound()?;
    let compare = |outputs, hf32| {
        let comparison = || reference::compare_with(&graph, &job.inputs, &outputs, hf32);
        working("Running the reference", comparison).map_err(Error::from)
    };
    let (summary, comparison, divergence) = if args.place.on == On::Reference {
        job.refuse_on_reference(args.stats.is_some())?;
        ("the reference".to_owned(), compare(reference::run(&graph, &job.inputs).map_err(Error::from)?, false)?, None)
    } else {
        let (compiled, mut session) = job.start()?;
        let outputs = job.run(&mut session, args.stats.as_deref());
        if outputs.is_err() && args.minimize.is_some() && reference::run(&graph, &job.inputs).is_ok() {
            minimize(args, &job, &compiled, None)?;
        }
        let comparison =
            compare(outputs.map_err(|error| with_advice(error, args, &job, &graph))?, compiled.plan().hf32)?;
        let search = || session.first_divergence(&job.inputs, &job.dims);
        let divergence =
            if comparison.passed() { None } else { working("Looking for the first wrong tensor", search)? };
        job::close(session)?;
        if !comparison.passed() {
            minimize(args, &job, &compiled, divergence.as_ref())?;
        }
        (compiled.plan().summary(), comparison, divergence)
    };

    let passed = comparison.passed();
    if args.format.json {
        let outputs = &comparison.outputs;
        print_json(
            &json!({"version": 1, "passed": passed, "outputs": outputs, "first_divergence": divergence, "command": command()}),
        )?;
    } else {
        print(&comparison.to_string())?;
        if let Some(first) = divergence {
            print(&format!(
                "\nThe first wrong tensor is `{}`, written by {}:\n{}",
                first.tensor, first.step, first.comparison
            ))?;
        }
        print(&match passed {
            true => format!("{}: matches the reference ({summary})", paint("passed", Tone::Good)),
            false => format!(
                "\n{}: differs from the reference ({summary})\nTo repeat: {}",
                paint("FAILED", Tone::Bad),
                command()
            ),
        })?;
    }
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::from(super::FAILED) })
}

/// A run that stops at a bad index may only have been given random values that the model does not take.
fn with_advice(error: anyhow::Error, args: &Check, job: &Invocation, graph: &Graph) -> anyhow::Error {
    let is_random = args.data.inputs.is_none();
    if is_random && reference::run(graph, &job.inputs).is_err() {
        return error.context("no random values were found that suit the model, so pass --inputs");
    }
    error
}

fn minimize(args: &Check, job: &Invocation, compiled: &Compiled, first: Option<&Divergence>) -> Result<()> {
    let Some(path) = &args.minimize else { return Ok(()) };
    // The plan has the device already, so no card is asked.
    let mut options = args.model.flags.options(On::Sim)?;
    let planned = ascfuse::Options::for_plan(compiled.plan())?;
    options.target = planned.target;
    options.soc = planned.soc;
    options.hf32 = planned.hf32;
    options.bisheng_flags = planned.bisheng_flags;
    let shrink = || compiled.minimize(&job.graph, (&job.inputs, &job.dims), (&options, &job.run_options()), first);
    let case = working("Minimizing", shrink)?;
    let inputs = inputs_beside(path);
    OutputPath::new("--minimize", path, Kind::Case).write(case.json)?;
    OutputPath::new("--minimize", &inputs, Kind::Tensors(None)).write_tensors(&case.inputs)?;
    let remark = if case.fails_afresh { "" } else { "; freshly generated kernels pass it" };
    note(&format!(
        "wrote a case of {} nodes to {}, and its inputs to {}{remark}",
        case.nodes,
        path.display(),
        inputs.display()
    ));
    Ok(())
}

fn inputs_beside(case: &Path) -> PathBuf {
    case.with_extension("inputs.npz")
}

/// This run's command line. Random inputs depend only on the seed and the sizes, so it repeats the run exactly.
fn command() -> String {
    std::env::args_os().map(|word| shell_word(&word.to_string_lossy())).collect::<Vec<_>>().join(" ")
}
