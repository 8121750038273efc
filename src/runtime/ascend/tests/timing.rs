//! The timing model. Its estimates are computed, not clocked, so they are the same on every machine.

use serde_json::Value;

use super::{Program, source};
use crate::target::ascend::{Arch, Ascend};

const ESTIMATE: (&str, &str) = ("ASCFUSE_SIM_ESTIMATE", "1");

fn first_launch(program: &Program, arguments: &str, env: &[(&str, &str)]) -> Value {
    let mut outcome = program.run(&arguments.split(' ').collect::<Vec<_>>(), env);
    assert!(outcome.succeeded, "{}", outcome.stderr);
    outcome.launches.remove(0)
}

#[test]
fn estimates_follow_the_published_timings_that_were_held_out() {
    let programs =
        [Arch::Dav3510, Arch::Dav2201].map(|arch| (arch, Program::build(&source("../calibration/kernels.asc"), arch)));
    let mut errors = Vec::new();
    for line in source("../calibration/timings.csv").text.lines() {
        let ["held-out", target, _, _, arguments, part, scale, published] = line.split(',').collect::<Vec<_>>()[..]
        else {
            continue;
        };
        let (arch, program) = programs.iter().find(|(arch, _)| arch.flag() == target).unwrap();
        let launch = first_launch(program, arguments, &[ESTIMATE]);
        let cycles = launch[if part == "vector" { "vector_cycles" } else { "estimated_cycles" }].as_f64().unwrap();
        let microseconds = cycles * scale.parse::<f64>().unwrap() / Ascend::new(*arch).clock_mhz as f64;
        errors.push((microseconds / published.parse::<f64>().unwrap() - 1.0).abs());
    }
    errors.sort_by(f64::total_cmp);
    assert!(errors.len() > 30 && errors[errors.len() / 2] < 0.2, "{errors:?}");
}

#[test]
fn an_estimate_from_four_blocks_agrees_with_a_run_of_all() {
    let program = Program::build(&source("pipeline.asc"), Arch::Dav3510);
    let (all, few) = (first_launch(&program, "262144 64", &[]), first_launch(&program, "262144 64", &[ESTIMATE]));
    assert_eq!((all["blocks_run"].as_u64(), few["blocks_run"].as_u64()), (Some(64), Some(4)));
    for count in ["gm_read_bytes", "gm_write_bytes", "estimated_cycles"] {
        assert_eq!(all[count], few[count], "{count}");
    }
}

#[test]
fn the_trace_shows_loads_overlapping_computation() {
    let program = Program::build(&source("pipeline.asc"), Arch::Dav3510);
    let path = program.folder.path().join("trace.json");
    first_launch(&program, "8192 1", &[("ASCFUSE_SIM_TRACE", path.to_str().unwrap())]);
    let trace: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let starts = |name: &str| -> Vec<f64> {
        let events = trace["traceEvents"].as_array().unwrap().iter();
        events.filter(|event| event["name"] == name).map(|event| event["ts"].as_f64().unwrap()).collect()
    };
    let (loads, computes, stores) = (starts("copy in"), starts("SIMD function"), starts("copy out"));
    assert_eq!([loads.len(), computes.len(), stores.len(), starts("scale").len()], [8, 8, 8, 1]);
    assert!((0..8).all(|tile| loads[tile] < computes[tile] && computes[tile] < stores[tile]));
    // The second buffer fills before the first is computed; the first is not refilled until then.
    assert!(loads[1] < computes[0] && loads[2] > computes[0]);
}
