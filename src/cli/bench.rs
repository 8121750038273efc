//! `ascfuse bench`: where the time goes.

use super::args::{Bench, On};
use super::job::{self, Invocation};
use super::output::{print, print_json, working};
use anyhow::{Result, ensure};
use ascfuse::plan::Plan;
use ascfuse::{CallTiming, Profile, Timing};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

pub fn bench(args: &Bench) -> Result<()> {
    ensure!(args.place.on != On::Reference, "the reference has no kernels to time; use --on sim or --on cuda");
    let job = Invocation::for_timing(&args.model, &args.place, &args.data)?;
    job.vet([])?;
    let (compiled, mut session) = job.start()?;
    let profile = working("Timing", || session.profile(&job.inputs, &job.dims))?;
    job::close(session)?;
    if args.format.json {
        return print_json(&as_json(&profile));
    }
    let mut text = table(compiled.plan(), &profile) + &folded_kernels(&profile) + &untimed_calls(&profile);
    if profile.kernels.iter().any(|timing| timing.estimated) {
        text += "These times are the simulator's estimates, not measurements.\n";
    }
    print(&text)
}

fn share(microseconds: f64, total: f64) -> f64 {
    if total > 0.0 { microseconds / total } else { 0.0 }
}

fn as_json(profile: &Profile) -> Value {
    let total = profile.total_microseconds();
    let launched: BTreeSet<&str> = profile.launched().map(|timing| &*timing.name).collect();
    let kernel = |timing: &Timing| {
        let mut entry = json!(timing);
        entry["share"] = if launched.contains(&*timing.name) { share(timing.microseconds, total) } else { 0.0 }.into();
        entry
    };
    let call = |timing: &CallTiming| {
        let mut entry = json!(timing);
        entry["share"] = timing.microseconds.map(|time| share(time, total)).into();
        entry
    };
    let kernels: Vec<Value> = profile.kernels.iter().map(kernel).collect();
    let calls: Vec<Value> = profile.library_calls.iter().map(call).collect();
    json!({"version": 1, "total_microseconds": total, "kernels": kernels, "library_calls": calls})
}

/// One launch or call; or, summed, all those that are alike.
#[derive(Default)]
struct Row {
    /// Of the first.
    name: String,
    launches: f64,
    /// `None` for calls that the host does.
    microseconds: Option<f64>,
    copy_microseconds: f64,
    limit_microseconds: f64,
    bytes: f64,
}

impl Row {
    fn of_kernel(timing: &Timing) -> Self {
        Self {
            name: timing.name.clone(),
            launches: 1.0,
            microseconds: Some(timing.microseconds),
            copy_microseconds: timing.copy_microseconds,
            limit_microseconds: timing.limit_microseconds,
            bytes: timing.bytes as f64,
        }
    }

    fn of_call(timing: &CallTiming) -> Self {
        Self {
            name: format!("{}: {}", timing.op, timing.node),
            launches: 1.0,
            microseconds: timing.microseconds,
            copy_microseconds: timing.copy_microseconds,
            limit_microseconds: timing.limit_microseconds,
            bytes: timing.bytes as f64,
        }
    }

    fn add(&mut self, other: &Self) {
        self.launches += other.launches;
        self.microseconds = self.microseconds.zip(other.microseconds).map(|(own, other)| own + other);
        self.copy_microseconds += other.copy_microseconds;
        self.limit_microseconds += other.limit_microseconds;
        self.bytes += other.bytes;
    }

    fn line(&self, width: usize, total: f64) -> String {
        let Self { name, launches, microseconds, copy_microseconds, limit_microseconds, bytes } = self;
        let rate_in = |microseconds: f64| bytes / microseconds.max(1e-3) / 1e3;
        let if_timed = |cell: &dyn Fn(f64) -> String| microseconds.map_or("-".to_owned(), cell);
        let copy_rate = rate_in(*copy_microseconds);
        let time = if_timed(&|time| format!("{:.1}", time / launches));
        let rate = if_timed(&|time| format!("{:.0}", rate_in(time)));
        let of_copy = if_timed(&|time| format!("{:.0}%", 100.0 * rate_in(time) / copy_rate.max(1e-9)));
        let percent = if_timed(&|time| format!("{:.0}%", 100.0 * share(time, total)));
        let limit = limit_microseconds / launches;
        let megabytes = bytes / launches / 1e6;
        let speeds = format!("{time:>10} {megabytes:>10.2} {rate:>8} {copy_rate:>10.0} {of_copy:>8}");
        format!("{name:width$} {speeds} {limit:>9.1} {launches:>8} {percent:>6}\n")
    }
}

/// The most costly first, and then those without a time.
fn rows(plan: &Plan, profile: &Profile) -> Vec<Row> {
    let sources: BTreeMap<&str, &str> = plan.kernels.iter().map(|kernel| (&*kernel.name, &*kernel.source)).collect();
    let kernels = profile.launched().map(|timing| (sources[&*timing.name].to_owned(), Row::of_kernel(timing)));
    let calls = plan.library_calls.iter().zip(&profile.library_calls).map(|(call, timing)| {
        let shapes: Vec<_> = call.inputs.iter().flatten().map(|operand| (&operand.dtype, &operand.shape)).collect();
        let likeness = json!([call.op, call.attributes, shapes, timing.folded.len(), timing.microseconds.is_some()]);
        (likeness.to_string(), Row::of_call(timing))
    });
    let mut alike: BTreeMap<String, Row> = BTreeMap::new();
    for (likeness, row) in kernels.chain(calls) {
        alike.entry(likeness).and_modify(|sum| sum.add(&row)).or_insert(row);
    }
    let mut rows: Vec<Row> = alike.into_values().collect();
    let cost = |row: &Row| row.microseconds.unwrap_or(-1.0);
    rows.sort_by(|a, b| cost(b).total_cmp(&cost(a)).then(b.limit_microseconds.total_cmp(&a.limit_microseconds)));
    rows
}

fn table(plan: &Plan, profile: &Profile) -> String {
    let total = profile.total_microseconds();
    let rows = rows(plan, profile);
    let width = rows.iter().map(|row| row.name.chars().count()).fold("kernel".len(), usize::max);
    let mut table = format!(
        "{:width$} {:>10} {:>10} {:>8} {:>10} {:>8} {:>9} {:>8} {:>6}\n",
        "kernel", "us", "MB", "GB/s", "copy GB/s", "of copy", "limit us", "launches", "share"
    );
    table.extend(rows.iter().map(|row| row.line(width, total)));
    let mut timed = Row::default();
    rows.iter().filter(|row| row.microseconds.is_some()).for_each(|row| timed.add(row));
    let Row { limit_microseconds, launches, .. } = timed;
    table + &format!("{:width$} {total:>10.1} {:39} {limit_microseconds:>9.1} {launches:>8}\n", "total", "")
}

fn folded_kernels(profile: &Profile) -> String {
    match profile.library_calls.iter().map(|call| call.folded.len()).sum::<usize>() {
        0 => String::new(),
        count => format!("The library calls also do the work of {count} of the plan's kernels.\n"),
    }
}

fn untimed_calls(profile: &Profile) -> String {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    let mut limit = 0.0;
    for call in profile.library_calls.iter().filter(|call| call.microseconds.is_none()) {
        *counts.entry(&call.op).or_default() += 1;
        limit += call.limit_microseconds;
    }
    if counts.is_empty() {
        return String::new();
    }
    let listed: Vec<String> = counts.iter().map(|(op, count)| format!("{count} {op}")).collect();
    let listed = listed.join(", ");
    format!("The total leaves out what the host does here: {listed}. At their limits, these add {limit:.1} us.\n")
}
