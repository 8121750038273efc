//! Flags, progress and reports. It uses only the library's public API.

mod args;
mod bench;
mod build_sim;
mod check;
mod destination;
mod job;
mod output;
mod target;
mod tune;

use anyhow::Result;
use args::{Cli, Command, On};
use ascfuse::{Graph, reference, tensor_file};
use clap::{CommandFactory, Parser};
use destination::{Kind, OutputPath};
use job::{Invocation, load};
use output::{Tone, paint, print, print_json, working};
use serde_json::json;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;

const FAILED: u8 = 1;
const BAD_INPUT: u8 = 2;

/// `arguments` begin with the command's name. The Python package runs this too.
pub fn main(arguments: impl IntoIterator<Item = std::ffi::OsString>) -> ExitCode {
    let command = Cli::parse_from(arguments).command;
    exit_status(|| dispatch(command))
}

/// Runs `command`, and reports its error or its panic.
fn exit_status(command: impl FnOnce() -> Result<ExitCode>) -> ExitCode {
    // The panic's own message and place have been printed by now.
    let panicked = |_| Err(ascfuse::Error::Internal("ascfuse panicked".to_owned()).into());
    catch_unwind(AssertUnwindSafe(command)).unwrap_or_else(panicked).unwrap_or_else(|error| {
        output::report(&format!("{error:#}"));
        let has_failed = error.downcast_ref::<ascfuse::Error>().is_some_and(|error| !error.is_bad_input());
        ExitCode::from(if has_failed { FAILED } else { BAD_INPUT })
    })
}

fn dispatch(command: Command) -> Result<ExitCode> {
    match command {
        Command::Check(args) => return check::check(&args),
        Command::Compile(args) => compile(&args),
        Command::Run(args) => run(&args),
        Command::Explain(args) => explain(&args),
        Command::Bench(args) => bench::bench(&args),
        Command::Tune(args) => tune::tune(&args),
        Command::BuildSim(args) => build_sim::build_sim(&args),
        Command::Doctor(format) => doctor(format.json),
        Command::Schema => print(&Graph::json_schema()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "ascfuse", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

fn compile(args: &args::Compile) -> Result<()> {
    let inputs = args.inputs.as_ref().map(tensor_file::read).transpose()?;
    let graph = load(&args.model, args.model.dims()?, inputs.as_ref(), args.dynamic)?;
    let mut options = args.model.flags.options(On::Sim)?;
    options.bundle = args.bundle;
    let compiled = job::compile(&graph, &options)?;
    let backups = compiled.backups(&args.output)?;
    if args.build {
        working("Building", || compiled.build(&args.output))
    } else {
        working("Writing", || compiled.write(&args.output))
    }?;
    backups.iter().filter(|backup| backup.exists()).for_each(|backup| destination::note_backup(backup));
    let plan = compiled.plan();
    if args.format.json {
        return print(&plan.to_json());
    }
    let dynamic = if plan.dims.is_empty() { String::new() } else { format!("; dynamic in {}", plan.dims.join(", ")) };
    print(&format!("wrote {} ({}{dynamic})", args.output.display(), plan.summary()))
}

fn run(args: &args::Run) -> Result<()> {
    let job = Invocation::with_file(&args.model, &args.place, &args.inputs)?;
    let results = OutputPath::new("--outputs", &args.outputs, Kind::Tensors(None));
    job.vet([results].into_iter().chain(OutputPath::optional("--stats", &args.stats, Kind::Stats)))?;
    let outputs = if args.place.on == On::Reference {
        job.refuse_on_reference(args.stats.is_some())?;
        let graph = job.bound()?;
        working("Running the reference", || reference::run(&graph, &job.inputs)).map_err(ascfuse::Error::from)?
    } else {
        let (_, mut session) = job.start()?;
        let outputs = job.run(&mut session, args.stats.as_deref())?;
        job::close(session)?;
        outputs
    };
    results.write_tensors(&outputs)
}

fn explain(args: &args::Explain) -> Result<()> {
    let inputs = args.inputs.as_ref().map(tensor_file::read).transpose()?;
    let mut dims = args.model.dims()?;
    let mut graph = load(&args.model, dims.clone(), inputs.as_ref(), args.dynamic)?;
    match &inputs {
        Some(inputs) if args.dynamic => dims = graph.infer_dims(inputs, &dims).unwrap_or_default(),
        // The sizes have been checked against the model. As in `bench`, they only say where to look.
        None if args.dynamic && !dims.is_empty() => graph = load(&args.model, ascfuse::Dims::new(), None, true)?,
        _ => {}
    }
    let options = args.model.flags.options(On::Sim)?;
    if let Some(stage) = args.dump {
        return print(&ascfuse::dump(&graph, &options, stage.into())?);
    }
    if args.html.is_some() || args.dot.is_some() {
        return report(args, &graph, inputs.as_ref());
    }
    let plan = job::compile(&graph, &options)?.plan().at(&dims);
    print(&if args.format.json { plan.to_json() } else { plan.to_string() })
}

fn report(args: &args::Explain, graph: &Graph, inputs: Option<&ascfuse::Tensors>) -> Result<()> {
    let html = OutputPath::optional("--html", &args.html, Kind::Html);
    let dot = OutputPath::optional("--dot", &args.dot, Kind::Dot);
    let destinations: Vec<OutputPath> = html.into_iter().chain(dot).collect();
    destination::vet(&args.model.files_read(args.inputs.as_deref()), &destinations)?;
    let dims = match inputs {
        Some(inputs) => graph.infer_dims(inputs, &args.model.dims()?)?,
        None => reference::sample_sizes(graph).unwrap_or_else(|why| {
            output::note(&format!("warning: bytes and timelines are left out, since {why}"));
            ascfuse::Dims::new()
        }),
    };
    let options = args.model.flags.options(On::Sim)?;
    let mut report = working("Compiling", || ascfuse::Report::new(graph, &options, &dims))?;
    if let Some(dot) = dot {
        dot.write(report.to_dot())?;
    }
    if let Some(html) = html {
        working("Simulating the pipes", || report.simulate(inputs));
        html.write(report.to_html(&args.model.path.file_name().unwrap_or_default().to_string_lossy()))?;
    }
    let written: Vec<String> = args.html.iter().chain(&args.dot).map(|path| path.display().to_string()).collect();
    let plan = report.plan();
    print(&if args.format.json {
        plan.to_json()
    } else {
        format!("wrote {} ({})", written.join(" and "), plan.summary())
    })
}

fn doctor(as_json: bool) -> Result<()> {
    let probes = ascfuse::doctor();
    if as_json {
        let piece = |probe: &ascfuse::Probe| {
            let (Ok(detail) | Err(detail)) = &probe.found;
            json!({"name": probe.name, "found": probe.found.is_ok(), "detail": detail})
        };
        return print_json(&json!({"version": 1, "pieces": probes.iter().map(piece).collect::<Vec<_>>()}));
    }
    let line = |probe: &ascfuse::Probe| match &probe.found {
        Ok(place) => format!("{} {:<13} {place}\n", paint("found  ", Tone::Good), probe.name),
        Err(why) => format!("{} {:<13} {why}\n", paint("missing", Tone::Doubtful), probe.name),
    };
    print(&probes.iter().map(line).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;
    use ascfuse::Error;

    #[test]
    fn our_own_faults_do_not_exit_as_bad_input() {
        let status_of = |error: Error| exit_status(|| Err(error.into()));
        assert_eq!(status_of(Error::Unsupported("a limit".to_owned())), BAD_INPUT.into());
        assert_eq!(status_of(Error::Internal("planted".to_owned())), FAILED.into());
        assert_eq!(exit_status(|| panic!("planted")), FAILED.into());
    }
}
