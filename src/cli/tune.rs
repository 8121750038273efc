//! `ascfuse tune`.

use super::args::{On, Tune};
use super::destination::{Kind, OutputPath};
use super::job::Invocation;
use super::output::{print, working};
use anyhow::{Result, ensure};

pub fn tune(args: &Tune) -> Result<()> {
    ensure!(args.place.on != On::Reference, "the reference has no kernels to time; use --on sim, npu or cuda");
    ensure!(args.place.from.is_none(), "tuning generates its own kernels; leave out --from");
    args.model.refuse_bundle()?;
    let job = Invocation::for_timing(&args.model, &args.place, &args.data)?;
    let destination = OutputPath::new("-o", &args.output, Kind::Tuning);
    job.vet([destination])?;
    let options = args.model.flags.options(args.place.on)?;
    let run = job.run_options();
    let tuning = working("Tuning", || ascfuse::tune(&job.graph, &options, &run, &job.inputs))?;
    destination.write(tuning.to_json())?;
    if args.format.json {
        return print(&tuning.to_json());
    }
    let width = tuning.kernels.iter().map(|kernel| kernel.name.len()).chain([6]).max().unwrap_or(0);
    let mut table = format!("{:width$} {:>12} {:>10} {:>7}  settings\n", "kernel", "untuned us", "tuned us", "trials");
    for kernel in &tuning.kernels {
        let name = &kernel.name;
        let settings = serde_json::to_string(&kernel.settings)?;
        table += &format!(
            "{name:width$} {:>12.1} {:>10.1} {:>7}  {settings}\n",
            kernel.untuned_microseconds, kernel.microseconds, kernel.trials
        );
    }
    if args.place.on == On::Sim {
        table += "These times are the simulator's estimates, not measurements.\n";
    }
    print(&format!("{table}wrote {0}; pass --tuning {0} to use it", args.output.display()))
}
