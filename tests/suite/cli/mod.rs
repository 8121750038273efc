//! The command line, as scripts see it: exit statuses, files and messages.

mod bundles;
mod dim_rules;
mod overwriting;
mod signals;
mod sizes;

use ascfuse::{DType, Tensor, tensor_file};
use serde_json::Value;
use std::collections::BTreeMap;
use std::process::Command;

/// Three operators, so that `--no-fuse` leaves tensors between kernels.
const MODEL: &str = r#"{"version": 1,
  "inputs": [{"name": "table", "dtype": "f32", "shape": [4, 2]}, {"name": "ids", "dtype": "i64", "shape": ["N"]}],
  "nodes": [{"name": "rows", "op": "gather", "inputs": ["table", "ids"], "axis": 0},
            {"name": "doubled", "op": "mul", "inputs": ["rows", 2.0]},
            {"name": "y", "op": "add", "inputs": ["doubled", 1.0]}],
  "outputs": ["y"]}"#;

/// A folder with the model in it, whose name has a space.
struct Desk(tempfile::TempDir);

impl Desk {
    fn new() -> Self {
        let desk = Self(tempfile::Builder::new().prefix("a desk").tempdir().unwrap());
        desk.write("model.json", MODEL);
        desk.inputs(&[3, -4, 1]);
        desk
    }

    fn inputs(&self, ids: &[i64]) {
        let table = Tensor::from_i64(DType::F32, vec![4, 2], 0..8).unwrap();
        let ids = Tensor::from_i64(DType::I64, vec![ids.len()], ids.iter().copied()).unwrap();
        tensor_file::write(
            self.0.path().join("in.npz"),
            &[("table".to_owned(), table), ("ids".to_owned(), ids)].into(),
        )
        .unwrap();
    }

    fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    /// Copies a file of `tests/data` here.
    fn fetch(&self, file: &str) {
        let source = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(file);
        std::fs::copy(&source, self.0.path().join(source.file_name().unwrap())).unwrap();
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.0.path().join(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn listing(&self, folder: &str) -> BTreeMap<String, String> {
        let names = std::fs::read_dir(self.0.path().join(folder))
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.map(|name| (name.clone(), self.read(&format!("{folder}/{name}")))).collect()
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ascfuse"));
        command.current_dir(self.0.path()).args(line.split(' '));
        command
    }

    /// Asserts the exit status, and gives all that was printed.
    fn run_with(&self, env: &[(&str, &str)], status: i32, line: &str) -> String {
        let output = self.command(line).envs(env.iter().copied()).output().unwrap();
        let printed = if status == 0 { output.stdout } else { [output.stdout, output.stderr.clone()].concat() };
        let text = String::from_utf8(printed).unwrap();
        assert_eq!(output.status.code(), Some(status), "{line}\n{text}{}", String::from_utf8_lossy(&output.stderr));
        text
    }

    fn run(&self, status: i32, line: &str) -> String {
        self.run_with(&[], status, line)
    }

    /// Only standard output, whatever the status.
    fn run_for_output(&self, status: i32, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{line}\n{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn edit(&self, start: &str, (good, bad): (&str, &str)) {
        let (name, text) = self.listing("out").into_iter().find(|(name, _)| name.starts_with(start)).unwrap();
        assert!(text.contains(good), "{text}");
        self.write(&format!("out/{name}"), &text.replace(good, bad));
    }
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn run_writes_outputs_and_counts_on_every_host_device() {
    let desk = Desk::new();
    for flags in ["--stats stats.json", "--dynamic --target dav-2201", "--target CUDA", "--on reference"] {
        desk.run(0, &format!("run model.json --inputs in.npz --outputs out.safetensors {flags}"));
        let outputs = tensor_file::read(desk.0.path().join("out.safetensors")).unwrap();
        assert_eq!(outputs["y"].to_f64(), [13.0, 15.0, 1.0, 3.0, 5.0, 7.0], "{flags}");
        std::fs::remove_file(desk.0.path().join("out.safetensors")).unwrap();
    }
    let stats = json(&desk.read("stats.json"));
    let plan = json(&desk.run(0, "explain model.json --json"));
    assert_eq!(stats["kernels"][0]["name"], plan["kernels"][0]["name"]);
    assert!(stats["kernels"][0]["gm_write_bytes"].as_u64().unwrap() >= 24);
}

#[test]
fn a_bad_index_fails_the_run_and_names_its_node() {
    let desk = Desk::new();
    desk.inputs(&[0, 4, 1]);
    for flags in ["--on sim", "--target cuda", "--on reference"] {
        let said = desk.run(1, &format!("run model.json --inputs in.npz --outputs out.npz {flags}"));
        assert!(said.contains("node `rows`") && said.contains("out of range"), "{said}");
        assert!(!desk.0.path().join("out.npz").exists());
    }
}

#[test]
fn compile_replaces_its_own_files_and_no_others() {
    let desk = Desk::new();
    desk.run(0, "compile model.json -o out --no-fuse");
    desk.write("out/notes.txt", "mine");
    let before = desk.listing("out");
    desk.run(2, "compile model.json -o out --dim M=3");
    desk.run_with(
        &[("PATH", ""), ("CUDA_HOME", ""), ("CUDA_PATH", "")],
        2,
        "compile model.json -o out --target cuda --build",
    );
    assert_eq!(desk.listing("out"), before);

    desk.run(0, "compile model.json -o out --target cuda");
    desk.run_with(&[("RAYON_NUM_THREADS", "1")], 0, "compile model.json -o deep/again --target cuda");
    let mut after = desk.listing("out");
    assert_eq!(after.remove("notes.txt").unwrap(), "mine");
    assert_eq!(after, desk.listing("deep/again"));
}

#[test]
fn check_names_the_first_kernel_that_an_edit_broke() {
    let desk = Desk::new();
    desk.run(0, "compile model.json -o out --target cuda --no-fuse");
    desk.run(0, "check model.json --from out --dim N=9");
    desk.edit("k1", ("2.0f", "2.5f"));
    let said = desk.run(1, "check model.json --from out --inputs in.npz");
    assert!(
        said.contains("`doubled`, written by k1_mul") && said.contains("check model.json --from out --inputs in.npz"),
        "{said}"
    );
    let report = json(&desk.run_for_output(1, "check model.json --from out --inputs in.npz --json"));
    assert_eq!(report["first_divergence"]["comparison"]["outputs"][0]["worst"]["position"], serde_json::json!([0, 1]));
}

#[test]
fn sources_for_other_sizes_are_refused() {
    let desk = Desk::new();
    desk.run(0, "compile model.json -o out --target cuda --dim N=2");
    desk.run(0, "check model.json --from out");
    assert!(desk.run(2, "check model.json --from out --inputs in.npz").contains("`ids`"));
    assert!(desk.run(2, "check model.json --from out --target ascend950").contains("are for cuda"));
    desk.edit("plan", ("\"version\": 1", "\"version\": 2"));
    assert!(desk.run(2, "check model.json --from out").contains("version"));
}

#[test]
fn a_kernel_that_hangs_crashes_or_does_not_compile_is_reported() {
    let desk = Desk::new();
    for (fault, words) in [
        ("for (volatile int n = 0;; n = 1);", "no answer"),
        ("__builtin_abort();", "signal"),
        ("nonsense;", "command: "),
    ] {
        desk.run(0, "compile model.json -o out --target cuda");
        desk.edit("k0", ("const Index block", &format!("{fault} const Index block")));
        let timeout = if words == "no answer" { 0.5 } else { 60.0 };
        let said = desk.run(1, &format!("check model.json --from out --timeout {timeout}"));
        assert!(said.contains(words) && !said.contains("fault in ascfuse"), "{said}");
    }
}

#[test]
fn check_sees_a_divisor_that_is_a_little_off() {
    let desk = Desk::new();
    desk.fetch("faults/mean_bf16.json");
    desk.run(0, "compile mean_bf16.json -o out --target cuda");
    desk.edit("k0", ("4099.0f", "4160.5f"));
    let report = json(&desk.run_for_output(1, "check mean_bf16.json --from out --json"));
    assert_eq!(report["outputs"][0]["drift"]["kind"], "scale");
}

#[test]
fn estimates_do_not_depend_on_values_that_they_never_compute() {
    let desk = Desk::new();
    desk.fetch("faults/bench_topk.onnx");
    let model = "bench_topk.onnx --library-call TopK --library-call CumSum";
    assert!(desk.run(0, &format!("bench {model}")).contains("k0_"));
    desk.run(0, &format!("explain {model} --html report.html"));
    assert!(desk.read("report.html").contains(r#""no_timeline":null"#));
}

#[test]
fn estimates_do_not_stop_at_indices_that_they_never_compute() {
    let desk = Desk::new();
    // The floats of an estimate are zeros, for which these indices would be -9.
    let model = r#"{"version": 1, "inputs": [{"name": "x", "dtype": "f32", "shape": [8]}],
      "nodes": [{"name": "set", "op": "ne", "inputs": ["x", 0]},
                {"name": "ones", "op": "cast", "inputs": ["set"], "dtype": "i32"},
                {"name": "at", "op": "sub", "inputs": ["ones", 9]},
                {"name": "y", "op": "gather", "inputs": ["x", "at"]}],
      "outputs": ["y"]}"#;
    desk.write("model.json", model);
    desk.run(0, "check model.json");
    assert!(desk.run(0, "bench model.json").contains("k0_"));
}

#[test]
fn bad_usage_exits_with_2_and_says_the_way_out() {
    let desk = Desk::new();
    let bare = [("PATH", ""), ("CXX", ""), ("CUDA_HOME", ""), ("CUDA_PATH", "")];
    for (line, words) in [
        ("check model.json", "install one or set CXX"),
        ("check model.json --on cuda", "no nvcc"),
        ("check model.json --on cuda --target ascend950", "--target cuda"),
        ("check absent.onnx", "absent.onnx"),
        ("check model.json --dim N", "NAME=N"),
        ("check model.json --dim N=1..4 --dim N=6..9", "no size of the dimension `N` meets both 6..9"),
        ("check model.json --dim N=1 --dim N=2", "both 1 and 2"),
        ("explain model.json --target kirin9030", "kirin9030"),
        ("explain model.json --keep-apart rowz", "`rows`"),
        ("compile model.json -o out --prefix 9lives", "prefix"),
        ("compile model.json -o model.json", "name a folder"),
        ("run model.json --inputs model.json --outputs out.npz", "model.json"),
        ("run model.json --inputs in.npz --outputs out.npz --on reference --stats s.json", "--stats"),
    ] {
        let said = desk.run_with(&bare, 2, line);
        assert!(said.contains(words), "{line}: {said}");
    }
    let pieces = json(&desk.run_with(&bare, 0, "doctor --json"));
    assert_eq!((&pieces["pieces"][0]["name"], &pieces["pieces"][0]["found"]), (&"C++ compiler".into(), &false.into()));
}

#[test]
fn reports_print_what_was_asked_for() {
    let desk = Desk::new();
    for (line, words) in [
        ("explain model.json --keep-apart doubled", "`rows` goes through memory: fusion is turned off"),
        ("explain model.json --dump loops", "Index v0 of 4"),
        ("explain model.json --dump source --target cuda", "__global__"),
        ("bench model.json --dim N=64", "estimates"),
        ("completions bash", "--allow-global-scratch"),
        ("schema", "$schema"),
        ("check --help", "Examples:"),
    ] {
        let said = desk.run(0, line);
        assert!(said.contains(words) && !said.contains('\x1b'), "{line}: {said}");
    }
    desk.write("again.json", &desk.run(0, "explain model.json --dump simplified"));
    assert_eq!(desk.run(0, "explain again.json --dump loops"), desk.run(0, "explain model.json --dump loops"));
}
