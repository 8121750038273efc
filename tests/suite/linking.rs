//! The two C interfaces, from real C and C++ programs: a compiled model's `model.h`, and the compiler's own.

use ascfuse::{Builder, DType, Expr, Graph, GraphError, Options, Target, Tensor};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const STRICT: [&str; 3] = ["-Wall", "-Wextra", "-Werror"];

fn compiler(folder: &Path) -> Command {
    let mut command = Command::new(std::env::var("CXX").unwrap_or("c++".to_owned()));
    command.current_dir(folder).args(STRICT);
    command
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}\n{text}");
    text
}

fn lookup() -> Result<Graph, GraphError> {
    let mut b = Builder::new();
    let table = b.input("table", DType::F32, [Expr::symbol("V"), 8.into()])?;
    let ids = b.input("ids", DType::I32, [Expr::symbol("N")])?;
    let rows = b.named("rows", |b| b.gather(table, ids, 0))?;
    let small = b.constant(&Tensor::from_i64(DType::F32, vec![8], 1..9)?)?;
    let y = b.add(rows, small)?;
    b.output("y", y);
    b.finish()
}

fn dense() -> Result<Graph, GraphError> {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [Expr::symbol("N"), 2.into()])?;
    let w = b.input("w", DType::F32, [2, 2])?;
    let product = b.named("product \"1\"", |b| b.matmul(x, w))?;
    let y = b.relu(product)?;
    b.output("y", y);
    b.finish()
}

#[test]
fn two_models_link_into_one_program() {
    let folder = tempfile::tempdir().unwrap();
    let emulation = format!("{ROOT}/src/runtime/cuda/emulation");
    let mut build = compiler(folder.path());
    build.args(["-std=c++17", "-I.", "-I", &emulation, "-o", "program", "-xc++"]);
    for (prefix, graph) in [("lookup", lookup()), ("dense", dense())] {
        let mut options = Options::new(Target::Cuda);
        options.prefix = prefix.to_owned();
        options.library_calls.insert("MatMul".to_owned());
        let compiled = ascfuse::compile(&graph.unwrap(), &options).unwrap();
        compiled.write(folder.path().join(prefix)).unwrap();
        build.args(
            compiled
                .files()
                .iter()
                .filter(|file| file.name.ends_with(".cu"))
                .map(|file| format!("{prefix}/{}", file.name)),
        );
        succeed(compiler(folder.path()).args([
            "-xc",
            "-std=c99",
            "-pedantic",
            "-fsyntax-only",
            &format!("{prefix}/model.h"),
        ]));
    }
    succeed(build.args([format!("{emulation}/emulation.cpp"), format!("{ROOT}/tests/data/cuda/two_models.cpp")]));
    succeed(&mut Command::new(folder.path().join("program")));
}

/// Compiles `tests/data/host/lookup.json` into `folder`, and gives the sources to build.
fn write_lookup(folder: &Path, options: &Options) -> Vec<PathBuf> {
    let graph = Graph::load(format!("{ROOT}/tests/data/host/lookup.json"), &Default::default()).unwrap();
    let compiled = ascfuse::compile(&graph, options).unwrap();
    compiled.write(folder).unwrap();
    let is_source = |name: &&String| [".cu", ".asc", ".cpp"].iter().any(|ending| name.ends_with(ending));
    compiled.plan().files.iter().filter(is_source).map(|name| folder.join(name)).collect()
}

#[test]
fn on_cuda_a_fault_is_reported_only_to_its_own_stream_and_workspace() {
    let emulation = format!("{ROOT}/src/runtime/cuda/emulation");
    // Only the unfused model needs a workspace.
    for fuse in [true, false] {
        let folder = tempfile::tempdir().unwrap();
        let mut options = Options::new(Target::Cuda);
        options.fuse = fuse;
        let mut build = compiler(folder.path());
        build.args(["-std=c++17", "-I.", "-I", &emulation, "-o", "program", "-xc++"]);
        build.args(write_lookup(folder.path(), &options));
        succeed(build.args([format!("{emulation}/emulation.cpp"), format!("{ROOT}/tests/data/host/cuda_reports.cpp")]));
        succeed(&mut Command::new(folder.path().join("program")));
    }
}

#[test]
fn on_ascend_a_launch_does_not_wait_and_its_faults_are_seen() {
    let folder = tempfile::tempdir().unwrap();
    let options = Options::new(Target::Ascend910b);
    let mut arguments: Vec<OsString> = write_lookup(folder.path(), &options).into_iter().map(Into::into).collect();
    arguments.push(format!("{ROOT}/tests/data/host/ascend_launches.cpp").into());
    arguments.push(format!("-I{}", folder.path().display()).into());
    arguments.extend(STRICT.map(Into::into));
    let program = folder.path().join("program");
    ascfuse::build_for_simulator(&arguments, &program, &options).unwrap_or_else(|error| panic!("{error}"));
    succeed(Command::new(&program).env("ASCFUSE_SIM_LEAKS", "1"));

    let elsewhere = Command::new(&program).env("ASCFUSE_SIM_SOC", "Ascend950PR_9599").output().unwrap();
    let printed = String::from_utf8_lossy(&elsewhere.stdout);
    assert!(printed.contains("the card is Ascend950PR_9599, but the model is for ascend910b"), "{elsewhere:?}");
}

/// Cargo leaves the shared library beside the test programs. An older one may lie on its `LD_LIBRARY_PATH`.
pub fn link_ascfuse() -> [String; 3] {
    let test_program = std::env::current_exe().unwrap();
    let libraries = test_program.parent().unwrap().display();
    [format!("-L{libraries}"), format!("-Wl,--disable-new-dtags,-rpath,{libraries}"), "-lascfuse".to_owned()]
}

/// Writes the model that `tests/data/host/in_process.cpp` runs.
pub fn write_table_model(folder: &Path) -> PathBuf {
    let mut b = Builder::new();
    let ids = b.input("ids", DType::I32, [Expr::symbol("N")]).unwrap();
    let table = b.constant(&Tensor::from_i64(DType::F32, vec![3, 512], 0..3 * 512).unwrap()).unwrap();
    let y = b.named("y", |b| b.gather(table, ids, 0)).unwrap();
    b.output("y", y);
    let path = folder.join("table.json");
    std::fs::write(&path, b.finish().unwrap().to_json()).unwrap();
    path
}

#[test]
fn a_cpp_program_runs_a_model_in_its_own_process() {
    let folder = tempfile::tempdir().unwrap();
    let source = [format!("-I{ROOT}/include"), format!("{ROOT}/tests/data/host/in_process.cpp")];
    succeed(compiler(folder.path()).args(["-std=c++17", "-o", "program"]).args(source).args(link_ascfuse()));
    let printed = succeed(Command::new(folder.path().join("program")).arg(write_table_model(folder.path())));
    assert!(printed.ends_with("passed\n"), "{printed}");
}

#[test]
fn the_cpp_example_compiles_a_model_through_the_c_abi() {
    let folder = tempfile::tempdir().unwrap();
    let source = [format!("-I{ROOT}/include"), format!("{ROOT}/examples/link_from_cpp.cpp")];
    succeed(compiler(folder.path()).args(["-std=c++17", "-o", "example"]).args(source).args(link_ascfuse()));
    succeed(compiler(folder.path()).args(["-xc", "-std=c99", "-fsyntax-only", &format!("{ROOT}/include/ascfuse.h")]));

    let example = |model: &str, options: &str| {
        let mut command = Command::new(folder.path().join("example"));
        command.current_dir(folder.path()).args([&format!("{ROOT}/{model}"), "out", options]);
        command
    };
    let model = "tests/data/workloads/add_rmsnorm.onnx";
    let listing = succeed(&mut example(model, r#"{"target": "Ascend910B3", "dims": {"H": 512}}"#));
    assert!(listing.contains(".asc") && listing.contains("model.h"), "{listing}");
    let plan: serde_json::Value =
        serde_json::from_slice(&std::fs::read(folder.path().join("out/plan.json")).unwrap()).unwrap();
    assert_eq!((&plan["target"], &plan["dims"]), (&"ascend910b".into(), &vec!["T"].into()));
    assert_eq!((&plan["soc"], &plan["cores"]), (&"Ascend910B3".into(), &40.into()));
    for (model, options, complaint) in [(model, r#"{"targte": "cuda"}"#, "targte"), ("LICENSE", "{}", "ONNX")] {
        let output = example(model, options).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(complaint), "{output:?}");
    }
}

/// `UPDATE_HEADER=1 cargo test header` writes it anew.
#[test]
fn the_c_header_is_generated_from_the_source() {
    let mut config = cbindgen::Config {
        language: cbindgen::Language::C,
        header: Some("// The C interface of the ascfuse compiler. Generated from src/ffi/; do not edit.".to_owned()),
        include_guard: Some("ASCFUSE_H".to_owned()),
        documentation_style: cbindgen::DocumentationStyle::C99,
        line_length: 120,
        cpp_compat: true,
        usize_is_size_t: true,
        ..Default::default()
    };
    let names = [
        ("Outcome", "ascfuse_result"),
        ("Loaded", "ascfuse_loaded"),
        ("RawTensor", "ascfuse_loaded_tensor"),
        ("RawCall", "ascfuse_loaded_call"),
        ("RawLibrary", "ascfuse_loaded_library"),
    ];
    config.export.rename.extend(names.map(|(ours, theirs)| (ours.to_owned(), theirs.to_owned())));
    let mut header = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(format!("{ROOT}/src/ffi/mod.rs"))
        .with_src(format!("{ROOT}/src/runtime/model_library.rs"))
        .generate()
        .unwrap()
        .write(&mut header);
    let path = format!("{ROOT}/include/ascfuse.h");
    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write(&path, &header).unwrap();
    }
    assert_eq!(String::from_utf8(header).unwrap(), std::fs::read_to_string(path).unwrap());
}
