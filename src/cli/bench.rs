//! `ascfuse bench`: where the time goes.

use super::args::{Bench, On};
use super::job::{self, Invocation};
use super::output::{print, print_json, working};
use anyhow::{Result, ensure};
use ascfuse::Timing;
use ascfuse::plan::Plan;
use serde_json::{Value, json};
use std::collections::BTreeMap;

pub fn bench(args: &Bench) -> Result<()> {
    ensure!(args.place.on != On::Reference, "the reference has no kernels to time; use --on sim or --on cuda");
    let job = Invocation::for_timing(&args.model, &args.place, &args.data)?;
    job.vet([])?;
    let (compiled, mut session) = job.start()?;
    let timings = working("Timing", || session.bench(&job.inputs, &job.dims))?;
    job::close(session)?;
    let plan = compiled.plan();
    if args.format.json {
        return print_json(&as_json(plan, &timings));
    }
    let mut text = table(plan, &timings) + &library_calls(plan);
    if timings.iter().any(|timing| timing.estimated) {
        text += "These times are the simulator's estimates, not measurements.\n";
    }
    print(&text)
}

fn total(timings: &[Timing]) -> f64 {
    timings.iter().fold(0.0, |total, timing| total + timing.microseconds)
}

fn share(microseconds: f64, total: f64) -> f64 {
    if total > 0.0 { microseconds / total } else { 0.0 }
}

fn as_json(plan: &Plan, timings: &[Timing]) -> Value {
    let total = total(timings);
    let kernel = |timing: &Timing| {
        let mut entry = json!(timing);
        entry["share"] = share(timing.microseconds, total).into();
        entry
    };
    let kernels: Vec<Value> = timings.iter().map(kernel).collect();
    let calls: Vec<Value> =
        plan.library_calls.iter().map(|call| json!({"node": call.node, "op": call.op, "microseconds": null})).collect();
    json!({"version": 1, "total_microseconds": total, "kernels": kernels, "library_calls": calls})
}

/// The launches of one kernel's code, summed.
#[derive(Default)]
struct Row<'a> {
    /// Of the first launch.
    name: &'a str,
    launches: f64,
    microseconds: f64,
    copy_microseconds: f64,
    bytes: f64,
}

/// The most costly first.
fn rows<'a>(plan: &Plan, timings: &'a [Timing]) -> Vec<Row<'a>> {
    let sources: BTreeMap<&str, &str> = plan.kernels.iter().map(|kernel| (&*kernel.name, &*kernel.source)).collect();
    let mut by_source: BTreeMap<&str, Row> = BTreeMap::new();
    for timing in timings {
        let row = by_source.entry(sources[&*timing.name]).or_insert(Row { name: &timing.name, ..Row::default() });
        row.launches += 1.0;
        row.microseconds += timing.microseconds;
        row.copy_microseconds += timing.copy_microseconds;
        row.bytes += timing.bytes as f64;
    }
    let mut rows: Vec<Row> = by_source.into_values().collect();
    rows.sort_by(|a, b| b.microseconds.total_cmp(&a.microseconds));
    rows
}

fn table(plan: &Plan, timings: &[Timing]) -> String {
    let total = total(timings);
    let width = timings.iter().map(|timing| timing.name.len()).fold("kernel".len(), usize::max);
    let mut table = format!(
        "{:width$} {:>10} {:>10} {:>8} {:>10} {:>8} {:>9} {:>8} {:>6}\n",
        "kernel", "us", "MB", "GB/s", "copy GB/s", "of copy", "limit us", "launches", "share"
    );
    for Row { name, launches, microseconds, copy_microseconds, bytes } in rows(plan, timings) {
        let rate = bytes / microseconds.max(1e-3) / 1e3;
        let copy_rate = bytes / copy_microseconds.max(1e-3) / 1e3;
        let of_copy = 100.0 * rate / copy_rate.max(1e-9);
        let time = microseconds / launches;
        let limit = copy_microseconds / launches;
        let megabytes = bytes / launches / 1e6;
        let percent = 100.0 * share(microseconds, total);
        table += &format!("{name:width$} {time:>10.1} {megabytes:>10.2} {rate:>8.0} {copy_rate:>10.0} {of_copy:>7.0}%");
        table += &format!(" {limit:>9.1} {launches:>8} {percent:>5.0}%\n");
    }
    let limit = timings.iter().fold(0.0, |limit, timing| limit + timing.copy_microseconds);
    table + &format!("{:width$} {total:>10.1} {:39} {limit:>9.1} {:>8}\n", "total", "", timings.len())
}

fn library_calls(plan: &Plan) -> String {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for call in &plan.library_calls {
        *counts.entry(&call.op).or_default() += 1;
    }
    if counts.is_empty() {
        return String::new();
    }
    let listed: Vec<String> = counts.iter().map(|(op, count)| format!("{count} {op}")).collect();
    format!("Library calls are neither timed nor estimated, so the total leaves out {}.\n", listed.join(", "))
}
