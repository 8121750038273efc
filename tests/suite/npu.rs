//! The way to an NPU, against a stand-in for CANN whose `bisheng` checks its arguments and builds on the simulator.

use ascfuse::{Builder, DType, Dims, Options, RunOptions, reference};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

const PROGRAM: &str = env!("CARGO_BIN_EXE_ascfuse");
const BISHENG: &str = "tools/bisheng_compiler/bin/bisheng";
const JUMP_EXPAND: &str = "-mllvm -cce-aicore-jump-expand=true";

pub(crate) struct Machine {
    pub folder: tempfile::TempDir,
    /// The same for every test, so that they share builds.
    cann: PathBuf,
}

pub(crate) fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Copies in the files that a toolkit is recognised by.
fn install(root: &Path) {
    let acl = repository("sim/include/acl/acl.h");
    let stand_in = repository("tests/data/stand-in-cann").join(BISHENG);
    // The stand-in links the simulator's library, so any file will do for ACL's.
    for (from, to) in [(&stand_in, BISHENG), (&acl, "include/acl/acl.h"), (&acl, "lib64/libascendcl.so")] {
        let to = root.join(to);
        std::fs::create_dir_all(to.parent().unwrap()).unwrap();
        let _ = std::fs::remove_file(&to);
        std::os::unix::fs::symlink(from, to).unwrap();
    }
    set_version(root, "9.1.0");
}

fn set_version(root: &Path, version: &str) {
    std::fs::create_dir_all(root.join("compiler")).unwrap();
    std::fs::write(root.join("compiler/version.info"), format!("Version={version}\nversion_dir=cann\n")).unwrap();
}

impl Machine {
    pub fn new() -> Self {
        static CANN: std::sync::OnceLock<tempfile::TempDir> = std::sync::OnceLock::new();
        let cann = CANN.get_or_init(|| {
            let root =
                tempfile::Builder::new().prefix("stand-in cann").tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
            install(root.path());
            root
        });
        let folder = tempfile::tempdir().unwrap();
        let model = r#"{"version": 1, "inputs": [{"name": "x", "dtype": "f32", "shape": [5, 40]}],
            "nodes": [{"name": "y", "op": "exp", "inputs": ["x"]}], "outputs": ["y"]}"#;
        std::fs::write(folder.path().join("model.json"), model).unwrap();
        Self { folder, cann: cann.path().to_owned() }
    }

    pub fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).args(arguments.split_whitespace());
        command.env("ASCFUSE", PROGRAM).env("ASCEND_HOME_PATH", &self.cann).env_remove("ASCEND_TOOLKIT_HOME");
        command.env("ASCFUSE_SIM_LEAKS", "1").env_remove("ASCFLAGS");
        command
    }

    pub fn ascfuse(&self, arguments: &str) -> Command {
        self.command(PROGRAM, arguments)
    }
}

/// All that a command printed, once it has ended with `status`.
pub(crate) fn ends_with(status: i32, command: &mut Command) -> String {
    let Output { status: found, stdout, stderr } = command.output().unwrap();
    let printed = String::from_utf8([stdout, stderr].concat()).unwrap();
    assert_eq!(found.code(), Some(status), "{printed}");
    printed
}

pub(crate) fn assert_says(printed: &str, pieces: &[&str]) {
    pieces.iter().for_each(|piece| assert!(printed.contains(piece), "`{piece}` is not in:\n{printed}"));
}

#[test]
fn without_aclnn_a_model_with_library_calls_is_still_checked_on_both_architectures() {
    let machine = Machine::new();
    for target in ["Ascend950PR", "Ascend910B3"] {
        let mut command = machine.ascfuse(&format!("check --on npu --target {target} --library-call Gemm"));
        command.arg(repository("tests/data/models/dlrm.onnx")).env_remove("LD_LIBRARY_PATH");
        let pieces = ["the host runs node `", "libnnopbase.so", "install CANN's operator package"];
        assert_says(&ends_with(0, &mut command), &pieces);
    }
}

#[test]
fn bench_times_kernels_by_the_devices_events() {
    let machine = Machine::new();
    let microseconds = |device: &str| {
        let output = machine.ascfuse(&format!("bench model.json --json --on {device}")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(report["kernels"][0]["estimated"], device == "sim");
        report["kernels"][0]["microseconds"].as_f64().unwrap()
    };
    // The stand-in's events read the simulator's clock.
    assert!((microseconds("npu") / microseconds("sim") - 1.0).abs() < 0.01);
}

#[test]
fn compile_builds_a_library_without_a_device() {
    let machine = Machine::new();
    ends_with(0, machine.ascfuse("compile model.json -o out --build").env("ASCFUSE_SIM_FAIL", "aclInit"));
    let library = std::fs::read(machine.folder.path().join("out/libmodel.so")).unwrap();
    assert!(library.starts_with(b"\x7fELF") && library.windows(15).any(|bytes| bytes == b"ascfuse_launch\0"));
}

#[test]
fn cann_is_found_only_through_its_variables() {
    let machine = Machine::new();
    let doctor = || {
        let mut command = machine.ascfuse("doctor");
        command.env_remove("ASCEND_HOME_PATH");
        command
    };
    let bisheng = format!("{} (stand-in bisheng 9.1.0)", machine.cann.join(BISHENG).display());
    assert_says(&ends_with(0, &mut machine.ascfuse("doctor")), &[&bisheng, "libascendcl.so", "Ascend NPU"]);
    assert_says(&ends_with(0, doctor().env("ASCEND_TOOLKIT_HOME", machine.cann.join("toolkit"))), &[&bisheng]);
    assert_says(
        &ends_with(0, doctor().env("ASCEND_HOME_PATH", "gone").env("ASCEND_TOOLKIT_HOME", &machine.cann)),
        &[&bisheng],
    );
    assert_says(&ends_with(0, &mut doctor()), &["neither ASCEND_HOME_PATH nor ASCEND_TOOLKIT_HOME"]);
}

#[test]
fn only_what_is_missing_is_asked_for() {
    let machine = Machine::new();
    let partial = machine.folder.path().join("partial");
    install(&partial);
    std::fs::remove_file(partial.join("lib64/libascendcl.so")).unwrap();
    let printed = ends_with(2, machine.ascfuse("check model.json --on npu").env("ASCEND_HOME_PATH", &partial));
    assert_says(&printed, &["environment failed", "partial/lib64/libascendcl.so", "--on sim"]);
    assert!(!printed.contains("bisheng"), "{printed}");
}

#[test]
fn a_failed_build_shows_its_stage_command_and_words() {
    let machine = Machine::new();
    for (step, stage, argument) in
        [("compile", "device compile failed", "--npu-arch=dav-2201"), ("link", "link failed", "-lascendcl")]
    {
        // A prefix of its own keeps the model out of the cache.
        let mut command = machine.ascfuse("compile model.json -o out --build --target dav-2201 --prefix refused");
        let printed = ends_with(1, command.env("STAND_IN_REFUSES", step));
        assert_says(&printed, &[stage, "command: ", BISHENG, argument, &format!("told to refuse the {step}")]);
        assert!(!machine.folder.path().join("out").exists());
    }
}

#[test]
fn every_failing_acl_call_is_reported_and_nothing_leaks() {
    let machine = Machine::new();
    let opening = ["aclInit", "aclrtSetDevice", "aclrtCreateStream"].map(|call| (call, 2, "environment failed"));
    let running = ["aclrtMalloc", "aclrtMalloc:2", "aclrtMemcpy", "aclrtMemcpy:2", "aclrtSynchronizeStream"];
    let closing = ["aclrtFree", "aclrtDestroyStream", "aclrtResetDevice", "aclFinalize"];
    for (call, status, stage) in
        opening.into_iter().chain(running.into_iter().chain(closing).map(|call| (call, 1, "launch failed")))
    {
        let printed = ends_with(status, machine.ascfuse("check model.json --on npu").env("ASCFUSE_SIM_FAIL", call));
        assert_says(&printed, &[stage, &format!("{} returned 500000", call.split(':').next().unwrap())]);
        assert_says(&printed, &["failed because ASCFUSE_SIM_FAIL says so"]);
        assert!(!printed.contains("[leak]"), "{printed}");
    }
}

#[test]
fn a_refused_launch_and_a_failed_copy_of_the_constants_are_reported() {
    let machine = Machine::new();
    for (call, culprit) in [("launch", "k0_"), ("aclrtMallocHost", "aclrtMallocHost returned")] {
        let mut command = machine.ascfuse("check --on npu");
        command.arg(repository("tests/data/host/lookup.json")).env("ASCFUSE_SIM_FAIL", call);
        let printed = ends_with(1, &mut command);
        assert_says(&printed, &["launch failed", culprit, &format!("{call}: failed because ASCFUSE_SIM_FAIL")]);
        assert!(!printed.contains("[leak]"), "{printed}");
    }
}

#[test]
fn a_cann_that_is_too_old_is_refused() {
    let machine = Machine::new();
    let root = machine.folder.path().join("other");
    install(&root);
    for version in ["9.0.0", "8.3.RC1"] {
        set_version(&root, version);
        let printed = ends_with(2, machine.ascfuse("compile model.json -o out --build").env("ASCEND_HOME_PATH", &root));
        assert_says(&printed, &[&format!("is {version}, but the kernels need 9.1 or later")]);
    }
    for version in ["9.1.0-beta.1", "10.0.0"] {
        set_version(&root, version);
        let printed = ends_with(0, machine.ascfuse("doctor").env("ASCEND_HOME_PATH", &root));
        assert_says(&printed, &[&format!("{} ({version})", root.display())]);
    }
}

#[test]
fn code_for_another_architecture_is_refused_by_the_cards_name() {
    let machine = Machine::new();
    for (card, complaint) in [
        (
            "Ascend910_9391",
            "a dav-2201, but the code is for ascend950, a dav-3510; compile with --target Ascend910_9391",
        ),
        ("Ascend310P3", "for which ascfuse generates no code"),
    ] {
        let mut command = machine.ascfuse("check model.json --on npu --target ascend950");
        let printed = ends_with(2, command.env("ASCFUSE_SIM_SOC", card));
        assert_says(&printed, &[&format!("the card is {card}, {complaint}")]);
    }
}

#[test]
fn the_card_settles_what_the_target_leaves_open() {
    let machine = Machine::new();
    let long =
        std::fs::read_to_string(machine.folder.path().join("model.json")).unwrap().replace("[5, 40]", "[9000000]");
    std::fs::write(machine.folder.path().join("long.json"), long).unwrap();
    let on_card = |arguments: &str| {
        let mut command = machine.ascfuse(arguments);
        command.env("ASCFUSE_SIM_SOC", "Ascend910B4");
        command
    };
    // A failed build leaves its sources behind, which show what was compiled.
    for target in ["", "--target ascend910b"] {
        let mut command = on_card(&format!("check long.json --on npu --prefix asked {target}"));
        let printed = ends_with(1, command.env("STAND_IN_REFUSES", "link"));
        let folder = printed.split_once("command: cd ").unwrap().1.split_once(" && ").unwrap().0;
        let kernel = std::fs::read_to_string(Path::new(folder).join("k0_exp.asc")).unwrap();
        assert_says(&kernel, &["dav-2201", "<<<40,"]);
    }
    ends_with(0, &mut on_card("check model.json --on npu"));
    ends_with(0, &mut on_card("check model.json --on npu --target Ascend910B3"));
    let printed = ends_with(2, &mut on_card("check model.json --on npu --target Ascend910B2"));
    assert_says(&printed, &["the card is Ascend910B4, with 40 vector cores, but the code is for Ascend910B2 with 48"]);

    // A folder remembers its SoC. One for the whole family runs on any card of it.
    ends_with(0, &mut machine.ascfuse("compile model.json -o out --target ascend910b2"));
    assert_says(&ends_with(2, &mut on_card("check model.json --on npu --from out")), &["is for Ascend910B2"]);
    ends_with(0, &mut machine.ascfuse("compile model.json -o out --target ascend910b"));
    ends_with(0, &mut on_card("check model.json --on npu --from out"));
}

#[test]
fn a_folder_is_timed_as_the_soc_that_it_was_compiled_for() {
    let machine = Machine::new();
    let bench = |arguments: &str| ends_with(0, &mut machine.ascfuse(&format!("bench model.json --json {arguments}")));
    ends_with(0, &mut machine.ascfuse("compile model.json -o out --target Ascend910B4"));
    assert_eq!(bench("--from out"), bench("--target Ascend910B4"));
    assert_ne!(bench("--from out"), bench("--target Ascend910B3"));
    let printed = ends_with(2, &mut machine.ascfuse("check model.json --from out --target Ascend910B3"));
    assert_says(&printed, &["--target is Ascend910B3, but the sources in the folder are for Ascend910B4"]);
}

#[test]
fn flags_reach_bisheng_even_when_the_model_is_in_the_cache() {
    let machine = Machine::new();
    let build = || machine.ascfuse("compile model.json -o out --build");
    ends_with(0, &mut build());
    assert_says(&ends_with(1, build().args(["--bisheng-flags", "-O3 -odd"])), &["unknown argument '-odd'"]);
    assert_says(&ends_with(1, build().env("ASCFLAGS", "-O3 '-o dd'")), &["unknown argument '-o dd'"]);
    assert_says(&ends_with(2, build().args(["--bisheng-flags", "-DX=$(date)"])), &["`-DX=$(date)`", "ASCFLAGS"]);
    ends_with(0, build().args(["--bisheng-flags", JUMP_EXPAND]));

    ends_with(0, &mut machine.ascfuse("compile model.json -o out --bisheng-flags -odd"));
    let printed = ends_with(1, &mut machine.ascfuse("check model.json --on npu --from out"));
    assert_says(&printed, &["unknown argument '-odd'"]);
}

#[test]
fn a_soc_sets_the_simulators_cores_clock_and_memory() {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [40 << 20]).unwrap();
    let y = b.neg(x).unwrap();
    b.output("y", y);
    let graph = b.finish().unwrap();
    let inputs = reference::random_indices(&graph, 0).unwrap();
    let estimate = |soc: &str| {
        let compiled = ascfuse::compile(&graph, &Options::for_target(soc).unwrap()).unwrap();
        let mut options = RunOptions::default();
        options.estimate_only = true;
        let timing = compiled.load(&options).unwrap().bench(&inputs, &Dims::new()).unwrap().remove(0);
        let cycles = timing.launches[0].estimated_cycles as f64;
        (compiled.plan().cores, (cycles / timing.microseconds).round(), cycles)
    };
    let (cores, clock_mhz, slow_cycles) = estimate("Ascend910B4");
    assert_eq!((cores, clock_mhz), (40, 1500.0));
    // It has the same cores and clock, and twice the bandwidth.
    let (.., fast_cycles) = estimate("Ascend910B4-1");
    assert!(fast_cycles < 0.6 * slow_cycles, "{fast_cycles} against {slow_cycles}");

    let mut crossed = Options::for_target("ascend950").unwrap();
    crossed.soc = Some("Ascend910B4".to_owned());
    assert_says(&ascfuse::compile(&graph, &crossed).unwrap_err().to_string(), &["is no SoC of ascend950"]);
}

#[test]
#[ignore = "needs CMake"]
fn the_emitted_cmake_project_builds() {
    let machine = Machine::new();
    // CMake drops an option that it has seen, unless it is told that the words belong together.
    let flags = format!("{JUMP_EXPAND} -mllvm -cce-aicore-stack-size=0x8000");
    let mut compile = machine.ascfuse("compile -o out --target ascend910b --library-call Gemm");
    ends_with(0, compile.arg(repository("tests/data/models/dlrm.onnx")).args(["--bisheng-flags", &flags]));
    let package = repository("tests/data/stand-in-cann/cmake");
    ends_with(0, machine.command("cmake", "-S out -B build").env("ASC_DIR", &package));
    assert_says(
        &ends_with(0, &mut machine.command("cmake", "--build build --verbose")),
        &["--npu-arch=dav-2201", &flags, "vendor.cpp"],
    );
    assert!(machine.folder.path().join("build/libascfuse_model.so").is_file());

    let old = machine.folder.path().join("old");
    install(&old);
    set_version(&old, "9.0.0");
    let mut configure = machine.command("cmake", "-S out -B old-build");
    let printed = ends_with(1, configure.env("ASC_DIR", &package).env("ASCEND_HOME_PATH", &old));
    assert_says(&printed, &["CANN is 9.0, but these kernels need 9.1 or later"]);
}

#[test]
fn a_cpp_program_runs_a_model_in_its_own_process_on_its_own_stream() {
    let machine = Machine::new();
    let folder = machine.folder.path();
    let mut arguments: Vec<std::ffi::OsString> = vec![repository("tests/data/host/in_process.cpp").into()];
    arguments.extend(["-DON_NPU".to_owned(), format!("-I{}", repository("include").display())].map(Into::into));
    arguments.extend(crate::linking::link_ascfuse().map(Into::into));
    let options = Options::new(ascfuse::Target::Ascend910b);
    ascfuse::build_for_simulator(&arguments, &folder.join("program"), &options).unwrap();

    let mut program = machine.command("./program", "");
    program.arg(crate::linking::write_table_model(folder)).env_remove("ASCFUSE_SIM_LEAKS");
    assert!(ends_with(0, &mut program).ends_with("passed\n"));
}
