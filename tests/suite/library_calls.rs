//! `vendor.h`: on a stand-in for aclnn, and on CUDA as far as it goes without a GPU.

use crate::npu::{Machine, assert_says, ends_with, repository};
use ascfuse::{DType, Graph, LoadOptions, Options, Target, Tensor, tensor_file};
use serde_json::{Value, json};
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

const HOST_NOTE: &str = "note: the host runs node `";
const IN_THE_LIBRARY: &str = "--library-call MatMul --library-call Gemm --library-call Conv --library-call MaxPool \
                              --library-call AveragePool --library-call LpPool";
const TWO_PRODUCTS: &str = r#"{"version": 1, "outputs": ["y"],
    "inputs": [{"name": "x", "dtype": "f32", "shape": ["N", 40]},
               {"name": "first", "dtype": "f32", "shape": [40, 40]},
               {"name": "second", "dtype": "f32", "shape": [40, 40]}],
    "nodes": [{"name": "hidden", "op": "matmul", "inputs": ["x", "first"]},
              {"name": "y", "op": "matmul", "inputs": ["hidden", "second"]}]}"#;

/// The folder of the stand-in, which answers to the names of all three of aclnn's libraries.
fn aclnn(machine: &Machine) -> &'static Path {
    static FOLDER: OnceLock<tempfile::TempDir> = OnceLock::new();
    let build = || {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let library = folder.path().join("libnnopbase.so");
        let mut command = machine.ascfuse("build-sim -o");
        command.arg(&library).arg(repository("tests/data/stand-in-cann/aclnn/aclnn.cpp"));
        ends_with(0, command.args(["-shared", "-O1", "-Wall", "-Wextra", "-Werror"]));
        for name in ["libopapi_math.so", "libopapi_nn.so"] {
            std::os::unix::fs::symlink(&library, folder.path().join(name)).unwrap();
        }
        folder
    };
    FOLDER.get_or_init(build).path()
}

fn check(machine: &Machine, arguments: &str) -> Command {
    let mut command = machine.ascfuse(&format!("check --on npu {IN_THE_LIBRARY} {arguments}"));
    command.env("LD_LIBRARY_PATH", aclnn(machine));
    command
}

fn with_model(text: &str) -> Machine {
    let machine = Machine::new();
    std::fs::write(machine.folder.path().join("model.json"), text).unwrap();
    machine
}

fn with_cases(name: &str, dtype: &str) -> Machine {
    let text = std::fs::read_to_string(repository(&format!("tests/data/library/{name}.json"))).unwrap();
    with_model(&text.replace("f32", dtype))
}

fn nodes_on_the_host(printed: &str) -> Vec<&str> {
    let mut nodes: Vec<&str> = printed.split(HOST_NOTE).skip(1).filter_map(|rest| rest.split('`').next()).collect();
    nodes.sort_unstable();
    nodes
}

#[test]
fn whole_models_run_on_aclnn_with_nothing_left_to_the_host() {
    let machine = Machine::new();
    for (model, target) in [("resnet", "ascend950"), ("llama", "ascend910b"), ("dlrm", "ascend910b")] {
        let mut command = check(&machine, &format!("--target {target}"));
        command.arg(repository(&format!("tests/data/models/{model}.onnx"))).env("STAND_IN_ACLNN", "trace");
        let printed = ends_with(0, &mut command);
        assert!(printed.contains("stand-in aclnn: aclnn") && !printed.contains(HOST_NOTE), "{printed}");
    }
}

#[test]
fn products_match_the_reference_at_every_size() {
    for dtype in ["f32", "f16"] {
        let machine = with_cases("products", dtype);
        for (size, on_the_host) in [(9, &["scaled"][..]), (1, &["scaled"]), (0, &[])] {
            let printed = ends_with(0, &mut check(&machine, &format!("model.json --dynamic --dim N={size}")));
            assert_eq!(nodes_on_the_host(&printed), on_the_host, "{printed}");
        }
    }
}

#[test]
fn windows_match_the_reference_and_the_host_takes_what_aclnn_refuses() {
    let sizes = "model.json --dynamic --dim N=2";
    let machine = with_cases("windows", "f32");
    for height in [7, 8] {
        let printed = ends_with(0, &mut check(&machine, &format!("{sizes} --dim H={height}")));
        assert!(!printed.contains(HOST_NOTE), "{printed}");
    }

    let machine = with_cases("windows", "bf16");
    let printed = ends_with(0, check(&machine, &format!("{sizes} --dim H=8")).env("ASCFUSE_SIM_SOC", "Ascend910B3"));
    assert_eq!(nodes_on_the_host(&printed), ["max", "max_ceil", "max_line"], "{printed}");

    let machine = with_cases("uneven", "f32");
    let printed = ends_with(0, &mut check(&machine, sizes));
    assert_says(&printed, &["`max_dilated` (MaxPool): aclnn does not pool with dilation", "`norm` (LpPool)"]);
    assert!(!nodes_on_the_host(&printed).contains(&"max_same"), "{printed}");
}

#[test]
fn aclnn_takes_strides_and_epilogues_in_and_kernels_do_what_it_declines() {
    let traced = |machine: &Machine, sizes: &str| {
        let printed = ends_with(0, check(machine, &format!("model.json {sizes}")).env("STAND_IN_ACLNN", "trace"));
        assert!(!printed.contains(HOST_NOTE), "{printed}");
        ["aclnnFusedMatmul\n", "aclnnAddmm\n", "a view\n"].map(|line| printed.matches(line).count())
    };
    let machine = with_cases("folded_products", "f16");
    traced(&machine, "--dynamic --dim N=0");
    traced(&machine, "--dynamic --dim N=1");
    // One of the views is the transposed weight of a plain Gemm.
    assert_eq!(traced(&machine, "--dynamic --dim N=9"), [2, 3, 4]);
    assert_eq!(traced(&with_cases("folded_windows", "f32"), "--dim N=1"), [0, 0, 2]);
}

#[test]
fn a_relu_keeps_nan_whether_it_is_folded_or_not() {
    let machine = with_model(
        r#"{"version": 1, "outputs": ["y"],
        "inputs": [{"name": "x", "dtype": "f16", "shape": [2, 16]}, {"name": "weights", "dtype": "f16", "shape": [16, 16]}],
        "nodes": [{"name": "sums", "op": "matmul", "inputs": ["x", "weights"]},
                  {"name": "y", "op": "relu", "inputs": ["sums"]}]}"#,
    );
    let tensor = |rows: usize, first: f64| {
        let others = (1..16 * rows).map(|at| (at % 7) as f64 - 3.0);
        Tensor::from_f64(DType::F16, vec![rows, 16], std::iter::once(first).chain(others)).unwrap()
    };
    let inputs = [("x".to_owned(), tensor(2, f64::NAN)), ("weights".to_owned(), tensor(16, 1.0))].into();
    tensor_file::write(machine.folder.path().join("nan.npz"), &inputs).unwrap();
    for (flags, is_folded) in [("", true), ("--strict-rounding", false)] {
        let mut command = check(&machine, &format!("model.json --inputs nan.npz {flags}"));
        let printed = ends_with(0, command.env("STAND_IN_ACLNN", "trace"));
        assert_eq!(printed.contains("aclnnFusedMatmul\n"), is_folded, "{printed}");
        assert!(printed.contains("16 are NaN in the reference"), "{printed}");
    }
}

#[test]
fn a_bundle_from_before_delegation_still_leaves_declined_calls_to_the_host() {
    let machine = with_model(TWO_PRODUCTS);
    ends_with(0, &mut machine.ascfuse("compile model.json --bundle -o old --library-call MatMul --dim N=24"));
    let path = machine.folder.path().join("old/vendor.cpp");
    let source = std::fs::read_to_string(&path).unwrap();
    std::fs::write(path, source.replace("_vendor_delegate(", "_absent(").replace("_vendor_folded(", "_absent("))
        .unwrap();
    let mut command = machine.ascfuse("check old --on npu");
    assert_eq!(nodes_on_the_host(&ends_with(0, &mut command)), ["hidden", "y"]);
    assert!(!ends_with(0, command.env("LD_LIBRARY_PATH", aclnn(&machine))).contains(HOST_NOTE));
}

#[test]
fn bench_times_a_call_with_the_kernel_that_it_takes_in() {
    let second = r#""matmul", "inputs": ["hidden", "second"]"#;
    let with_residual = TWO_PRODUCTS.replace(second, r#""add", "inputs": ["hidden", "x"]"#);
    let machine = with_model(&with_residual);
    let mut command = machine.ascfuse("bench model.json --on npu --json --library-call MatMul --dim N=24");
    let printed = ends_with(0, command.env("LD_LIBRARY_PATH", aclnn(&machine)));
    let report: Value = serde_json::Deserializer::from_str(&printed).into_iter().next().unwrap().unwrap();
    let call = &report["library_calls"][0];
    assert_eq!(call["folded"], json!([report["kernels"][0]["name"]]), "{report}");
    assert_eq!(report["kernels"][0]["share"], 0.0);
    assert!(call["microseconds"].is_f64() && call["microseconds"] == report["total_microseconds"], "{report}");
}

#[test]
fn a_kernel_is_folded_only_where_nothing_else_needs_it() {
    let folded = |nodes: &str, outputs: &str, change: fn(&mut Options)| {
        let text = format!(
            r#"{{"version": 1, "outputs": [{outputs}],
            "inputs": [{{"name": "x", "dtype": "f32", "shape": [40, 40]}},
                       {{"name": "row", "dtype": "f32", "shape": [40]}},
                       {{"name": "column", "dtype": "f32", "shape": [40, 1]}}],
            "nodes": [{{"name": "sums", "op": "matmul", "inputs": ["x", "x"]}}, {nodes}]}}"#
        );
        let graph = Graph::from_bytes(text.into_bytes(), &LoadOptions::default()).unwrap();
        let mut options = Options::new(Target::Cuda);
        change(&mut options);
        !ascfuse::compile(&graph, &options).unwrap().plan().library_calls[0].folded.is_empty()
    };
    let adding = |other: &str| format!(r#"{{"name": "y", "op": "add", "inputs": ["sums", {other}]}}"#);
    let biased = &adding(r#""row""#);
    assert!(folded(biased, r#""y""#, |_| {}));
    assert!(!folded(biased, r#""y", "sums""#, |_| {}));
    assert!(!folded(biased, r#""y""#, |options| options.strict_rounding = true));
    assert!(!folded(biased, r#""y""#, |options| options.apart = ["y".to_owned()].into()));
    assert!(!folded(biased, r#""y""#, |options| options.aliases = [("y".to_owned(), "x".to_owned())].into()));
    for other in [r#""column""#, r#""sums""#, "1"] {
        assert!(!folded(&adding(other), r#""y""#, |_| {}), "{other}");
    }
}

#[test]
fn like_calls_share_one_executor_and_each_failure_names_its_node() {
    let machine = with_model(TWO_PRODUCTS);
    let told =
        |word: &str, status| ends_with(status, check(&machine, "model.json --dim N=24").env("STAND_IN_ACLNN", word));
    let trace = told("trace", 0);
    assert_eq!(trace.matches("aclnnMatmulGetWorkspaceSize\n").count(), 1, "{trace}");
    assert_eq!(trace.matches("aclnnMatmul\n").count(), 2, "{trace}");
    assert!(!told("once", 0).contains(HOST_NOTE));
    for function in ["aclCreateTensor", "aclnnMatmulGetWorkspaceSize", "aclSetTensorAddr", "aclnnMatmul"] {
        assert_says(&told(function, 1), &[&format!("node `hidden` (MatMul): {function} returned")]);
    }
    assert_says(&told("aclDestroyAclOpExecutor", 1), &["aclDestroyAclOpExecutor failed"]);
}

#[test]
fn a_program_launches_without_allocating_and_takes_one_call_over() {
    let machine = with_model(TWO_PRODUCTS);
    ends_with(0, &mut machine.ascfuse("compile model.json --library-call MatMul -o out"));
    let mut build = machine.ascfuse("build-sim -o program out/model.cpp out/vendor.cpp");
    build.arg(repository("tests/data/host/vendor.cpp"));
    ends_with(0, build.args(["-Iout", "-ldl", "-Wall", "-Wextra", "-Werror"]));
    let mut program = machine.command("./program", "");
    program.env("LD_LIBRARY_PATH", aclnn(&machine)).env("ASCFUSE_SIM_FAIL", "aclrtMalloc:7");
    assert_says(&ends_with(0, &mut program), &["passed"]);
}

#[test]
fn on_cuda_the_sources_link_with_no_new_library_and_an_unfit_one_is_named() {
    let machine = with_model(TWO_PRODUCTS);
    ends_with(0, &mut machine.ascfuse("compile model.json --target cuda --dim N=24 -o out"));
    let program = r#"#include <stdio.h>
        #include "vendor.h"
        int main() {
            ascfuse_library library;
            ascfuse_vendor_open(&library);
            const int status = ascfuse_vendor_prepare(&library, nullptr, nullptr);
            puts(ascfuse_vendor_error());
            return ascfuse_vendor_close(&library) + status;
        }"#;
    std::fs::write(machine.folder.path().join("program.cpp"), program).unwrap();
    let emulation = repository("src/runtime/cuda/emulation");
    let mut build = machine.command("c++", "-std=c++17 -Wall -Wextra -Werror -Iout -o program -xc++ program.cpp");
    build.args(["out/model.cu", "out/vendor.cu", "-I"]).arg(&emulation).arg(emulation.join("emulation.cpp"));
    ends_with(0, build.arg("-ldl"));
    // An empty library stands before any real one.
    ends_with(0, &mut machine.command("c++", "-shared -xc++ /dev/null -o libcublasLt.so.13"));
    let printed = ends_with(100, machine.command("./program", "").env("LD_LIBRARY_PATH", "."));
    assert_says(&printed, &["node `hidden` (MatMul): libcublasLt.so.13 lacks cublasLtCreate"]);
}
