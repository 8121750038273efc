//! The timing model. Its estimates are computed, not clocked, so they are the same on every machine.

use serde_json::Value;

use super::{Executable, source};
use crate::target::ascend::{Arch, Ascend};

const ESTIMATE: (&str, &str) = ("ASCFUSE_SIM_ESTIMATE", "1");
const IDLE_CARD: (&str, &str) = ("ASCFUSE_SIM_IDLE", "1");

fn first_launch(program: &Executable, arguments: &str, env: &[(&str, &str)]) -> Value {
    let mut outcome = program.run(&arguments.split(' ').collect::<Vec<_>>(), env);
    assert!(outcome.succeeded, "{}", outcome.stderr);
    outcome.launches.remove(0)
}

/// The errors of the estimates for the held-out rows of a table, least first.
fn held_out_errors(kernels: &str, timings: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<f64> {
    let programs = [Arch::Dav3510, Arch::Dav2201].map(|arch| (arch, Executable::build(&source(kernels), arch)));
    let mut errors = Vec::new();
    for line in source(timings).text.lines().filter(|line| is_wanted(line)) {
        let ["held-out", target, _, _, arguments, part, scale, published] = line.split(',').collect::<Vec<_>>()[..]
        else {
            continue;
        };
        let (arch, program) = programs.iter().find(|(arch, _)| arch.flag() == target).unwrap();
        let launch = first_launch(program, arguments, &[ESTIMATE, IDLE_CARD]);
        let cycles = launch[if part == "vector" { "vector_cycles" } else { "estimated_cycles" }].as_f64().unwrap();
        let microseconds = cycles * scale.parse::<f64>().unwrap() / Ascend::new(*arch).clock_mhz as f64;
        errors.push((microseconds / published.parse::<f64>().unwrap() - 1.0).abs());
    }
    errors.sort_by(f64::total_cmp);
    errors
}

#[test]
fn estimates_follow_the_published_timings_that_were_held_out() {
    let errors = held_out_errors("../calibration/kernels.asc", "../calibration/timings.csv", |_| true);
    assert!(errors.len() > 30 && errors[errors.len() / 2] < 0.2, "{errors:?}");
}

#[test]
fn so_do_those_of_the_cube() {
    // The largest products take a second or more each.
    let is_quick = |line: &str| !line.contains("8192 8192 8192");
    let errors = held_out_errors("../calibration/cube.asc", "../calibration/cube_timings.csv", is_quick);
    assert!(errors.len() > 10 && errors[errors.len() / 2] < 0.15, "{errors:?}");
}

#[test]
fn an_operand_that_cube_cores_share_is_fetched_once() {
    let program = Executable::build(&source("../calibration/cube.asc"), Arch::Dav2201);
    let launch = first_launch(&program, "fused 24 2048 3072 4096 0 0 128 256 64 4 4 1 1", &[ESTIMATE]);
    assert!(launch["blocks_run"].as_u64().unwrap() < 24, "{launch}");
    let costs = Ascend::new(Arch::Dav2201).costs;
    let operands = 2.0 * 4096.0 * (2048.0 + 3072.0);
    let result = 4.0 * 2048.0 * 3072.0;
    // The vector cores write the result again, in L2.
    let hits = launch["gm_read_bytes"].as_f64().unwrap() - operands + result * costs.l2_write_share;
    let expected = (operands + result) / costs.gm_bytes_per_cycle + hits / costs.l2_bytes_per_cycle;
    assert!((launch["memory_cycles"].as_f64().unwrap() - expected).abs() < 1.0, "{expected}: {launch}");
}

#[test]
fn an_estimate_agrees_with_a_run_of_all_blocks_whatever_each_does() {
    let program = Executable::build(&source("uneven.asc"), Arch::Dav3510);
    // The rounds of most blocks; the first of the others, how many they are, and their rounds.
    for (arguments, most_run) in [("200 0 0 0", 8), ("100 0 9 400", 16), ("100 40 7 400", 16), ("1 7 1 300", 64)] {
        let all = first_launch(&program, arguments, &[]);
        let some = first_launch(&program, arguments, &[ESTIMATE]);
        assert_eq!(all["blocks_run"], 64);
        assert!(some["blocks_run"].as_u64().unwrap() <= most_run, "{arguments}: {some}");
        for count in ["gm_read_bytes", "gm_write_bytes", "estimated_cycles"] {
            assert_eq!(all[count], some[count], "{arguments}: {count}");
        }
    }
}

#[test]
fn only_an_idle_card_keeps_what_is_written_in_l2() {
    let program = Executable::build(&source("uneven.asc"), Arch::Dav3510);
    let memory_cycles = |env| first_launch(&program, "100 0 0 0", env)["memory_cycles"].as_f64().unwrap();
    let one_way = 64.0 * 100.0 * 8192.0 / Ascend::new(Arch::Dav3510).costs.gm_bytes_per_cycle;
    assert!((memory_cycles(&[ESTIMATE]) - 2.0 * one_way).abs() < 1.0);
    assert!(memory_cycles(&[ESTIMATE, IDLE_CARD]) < 1.2 * one_way);
}

#[test]
fn the_trace_shows_loads_overlapping_computation() {
    let program = Executable::build(&source("pipeline.asc"), Arch::Dav3510);
    let path = program.folder.path().join("trace.json");
    first_launch(&program, "8192 1", &[("ASCFUSE_SIM_TRACE", path.to_str().unwrap())]);
    let trace: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let starts = |name: &str| -> Vec<f64> {
        let events = trace["traceEvents"].as_array().unwrap().iter();
        events.filter(|event| event["name"] == name).map(|event| event["ts"].as_f64().unwrap()).collect()
    };
    let loads = starts("copy in");
    let computes = starts("SIMD function");
    let stores = starts("copy out");
    assert_eq!([loads.len(), computes.len(), stores.len(), starts("scale").len()], [8, 8, 8, 1]);
    assert!((0..8).all(|tile| loads[tile] < computes[tile] && computes[tile] < stores[tile]));
    // The second buffer fills before the first is computed; the first is not refilled until then.
    assert!(loads[1] < computes[0] && loads[2] > computes[0]);
}
