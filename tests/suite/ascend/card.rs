//! What a real card and its compiler ask of a kernel, beyond what its values in the simulator show.

use ascfuse::{Builder, Compiled, DType, Graph, Options, RunOptions, Strategy, Target, Tensor, Tensors, reference};
use std::collections::BTreeSet;
use std::process::{Command, Output};

const ASCEND: [Target; 2] = [Target::Ascend950, Target::Ascend910b];

fn compile(graph: &Graph, target: Target, strategy: Strategy) -> Compiled {
    let mut options = Options::new(target);
    options.strategy = Some(strategy);
    ascfuse::compile(graph, &options).unwrap()
}

fn kernels(compiled: &Compiled) -> impl Iterator<Item = &str> {
    compiled.files().iter().filter(|file| file.name.ends_with(".asc")).map(|file| file.text.as_str())
}

fn floats(values: &[f32]) -> Tensor {
    Tensor::new(DType::F32, vec![values.len()], bytemuck::cast_slice(values).to_vec()).unwrap()
}

fn elements(tensor: &Tensor) -> Vec<f32> {
    tensor.bytes().chunks(4).map(bytemuck::pod_read_unaligned).collect()
}

fn run(compiled: &Compiled, inputs: &Tensors) -> Tensors {
    compiled.load(&RunOptions::default()).unwrap().run(inputs).unwrap()
}

/// Runs a model after `edit` has changed each of its kernel files.
fn run_edited(compiled: &Compiled, graph: &Graph, inputs: &Tensors, edit: impl Fn(&str) -> String) -> Tensors {
    let folder = tempfile::tempdir().unwrap();
    compiled.write(folder.path()).unwrap();
    for file in compiled.files().iter().filter(|file| file.name.ends_with(".asc")) {
        std::fs::write(folder.path().join(&file.name), edit(&file.text)).unwrap();
    }
    run(&Compiled::read(folder.path(), graph).unwrap(), inputs)
}

/// The names of the functions that a kernel file defines for the device.
fn device_functions(kernel: &str) -> BTreeSet<&str> {
    let definitions = kernel.lines().filter(|line| line.starts_with("__") && line.contains(" inline "));
    definitions.filter_map(|line| line.split_once(" inline ")?.1.split('(').next()?.rsplit([' ', '*']).next()).collect()
}

/// Between them, these use every helper of the templates that takes one of the vendor's types.
fn graph_with_many_helpers() -> Graph {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [48, 200]).unwrap();
    let y = b.input("y", DType::F32, [48, 200]).unwrap();
    let difference = b.sub(x, y).unwrap();
    b.output("difference", difference);

    let scores = b.input("scores", DType::F32, [70, 300]).unwrap();
    let angles = b.sin(scores).unwrap();
    let shares = b.softmax(angles, 1).unwrap();
    b.output("shares", shares);

    let plane = b.input("plane", DType::F32, [96, 160]).unwrap();
    let turned = b.transpose(plane, &[1, 0]).unwrap();
    b.output("turned", turned);

    let table = b.input("table", DType::F32, [40, 90]).unwrap();
    let ids = b.input("ids", DType::I32, [40, 130]).unwrap();
    let found = b.indirect_load(table, ids, 1).unwrap();
    b.output("found", found);
    b.finish().unwrap()
}

#[test]
fn no_function_of_the_vendors_can_take_over_a_call() {
    let graph = graph_with_many_helpers();
    let inputs = reference::random_inputs(&graph, 1).unwrap();
    for target in ASCEND {
        let compiled = compile(&graph, target, Strategy::Simd);
        let names: BTreeSet<&str> = kernels(&compiled).flat_map(device_functions).collect();
        assert!(names.contains("Compute") && names.contains("CopyIn"), "{names:?}");
        // A future devkit may hold any of our names. Looking at one of these rivals at all stops the build.
        let rival = |name: &&str| format!("template <class... A, int = Clash<A...>::value> void {name}(A &&...);\n");
        let rivals: String = names.iter().map(rival).collect();
        let rivals = format!(
            "#ifndef RIVALS\n#define RIVALS\nnamespace AscendC {{\n\
             template <class... A> struct Clash {{ static_assert(sizeof...(A) > 999, \"a name clashes\"); }};\n\
             {rivals}namespace Reg {{\n{rivals}}}\n}}\n#endif\n"
        );
        let outputs = run_edited(&compiled, &graph, &inputs, |kernel| format!("{rivals}{kernel}"));
        let comparison = reference::compare(&graph, &inputs, &outputs).unwrap();
        assert!(comparison.passed(), "{comparison}");
    }
}

#[test]
fn tensors_may_bear_the_names_of_the_vendors_things() {
    let names = ["AscendC", "own", "PIPE_V", "half", "block_idx", "__gm__", "errno", "NULL", "Compute", "count"];
    let mut b = Builder::new();
    let shape = [ascfuse::Expr::symbol("EOF"), ascfuse::Expr::symbol("block_num")];
    let mut total = b.input("x", DType::F32, shape.clone()).unwrap();
    for name in names {
        let term = b.input(name, DType::F32, shape.clone()).unwrap();
        total = b.named(&format!("{name}_"), |b| b.add(total, term)).unwrap();
    }
    b.output("Reg", total);
    let graph = b.finish().unwrap();
    let bound = graph.bind(&[("EOF".to_owned(), 5), ("block_num".to_owned(), 70)].into()).unwrap();
    let inputs = reference::random_inputs(&bound, 1).unwrap();
    for target in ASCEND {
        let mut options = Options::new(target);
        options.prefix = "AscendC".into();
        let outputs = run(&ascfuse::compile(&graph, &options).unwrap(), &inputs);
        assert!(reference::compare(&bound, &inputs, &outputs).unwrap().passed());
    }
}

#[test]
fn a_prefix_that_would_take_a_vendors_name_is_refused() {
    let graph = graph_with_many_helpers();
    let outcome = |prefix: &str| {
        let mut options = Options::default();
        options.prefix = prefix.to_owned();
        ascfuse::compile(&graph, &options)
    };
    for prefix in ["asc_vf", "asc_sync", "acl", "ACL", "pthread_cond"] {
        let error = outcome(prefix).expect_err(prefix);
        assert!(error.is_bad_input() && error.to_string().contains("choose another"), "{error}");
        assert!(outcome(&format!("{prefix}_model")).is_ok());
    }
}

#[test]
fn buffers_stay_below_the_scratch_of_select_however_large_ub_is() {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [200_000]).unwrap();
    let y = b.input("y", DType::F32, [200_000]).unwrap();
    let is_less = b.lt(x, y).unwrap();
    let difference = b.sub(x, y).unwrap();
    let chosen = b.select(is_less, difference, x).unwrap();
    b.output("chosen", chosen);
    let graph = b.finish().unwrap();
    let inputs = reference::random_inputs(&graph, 1).unwrap();
    for ub_bytes in [192 << 10, 512 << 10] {
        let mut options = Options::new(Target::Ascend910b);
        options.cores = Some(1);
        options.ub_bytes = Some(ub_bytes);
        let compiled = ascfuse::compile(&graph, &options).unwrap();
        let buffers = &compiled.plan().kernels[0].variants[0].buffers;
        let end = buffers.iter().map(|buffer| buffer.offset + buffer.bytes).max().unwrap();
        assert!(end <= 184 << 10, "the buffers end at {end}");
        assert!(compiled.warnings()[0].contains("only 188416 bytes"));
        assert!(reference::compare(&graph, &inputs, &run(&compiled, &inputs)).unwrap().passed());
    }
}

#[test]
fn positions_are_counted_without_a_tpipe_at_every_length() {
    let mut b = Builder::new();
    let shape = [ascfuse::Expr::symbol("N")];
    let x = b.input("x", DType::F32, shape).unwrap();
    // The lanes of a reversed tensor gather by their numbers.
    let y = b.slice(x, 0, -1, i64::MIN, -1).unwrap();
    b.output("y", y);
    let mut options = Options::new(Target::Ascend910b);
    options.cores = Some(1);
    let compiled = ascfuse::compile(&b.finish().unwrap(), &options).unwrap();
    assert!(kernels(&compiled).all(|kernel| kernel.contains("own::CountUp(")));
    let mut session = compiled.load(&RunOptions::default()).unwrap();
    for length in [1, 7, 8, 9, 63, 65, 1000, 4096, 20_011] {
        let mut wanted: Vec<f32> = (0..length).map(|position| position as f32).collect();
        let outputs = session.run(&[("x".to_owned(), floats(&wanted))].into()).unwrap();
        wanted.reverse();
        assert!(elements(&outputs["y"]) == wanted, "{length} positions");
    }
}

#[test]
fn nan_is_made_without_a_string_on_every_unit() {
    let units = [
        (Target::Ascend950, Strategy::Simd, false),
        (Target::Ascend950, Strategy::Simt, false),
        (Target::Ascend910b, Strategy::Simd, false),
        (Target::Ascend910b, Strategy::Simd, true),
    ];
    for (target, strategy, on_scalar_unit) in units {
        let mut b = Builder::new();
        let x = b.input("x", DType::F32, [2]).unwrap();
        let zero = b.scalar(DType::F32, 0.0).unwrap();
        let nan = b.scalar(DType::F32, f64::NAN).unwrap();
        let is_negative = b.lt(x, zero).unwrap();
        let y = b.select(is_negative, nan, x).unwrap();
        if on_scalar_unit {
            // The vector unit has no power of 64-bit integers, so the scalar unit computes all that leads to it.
            let whole = b.cast(y, DType::I64).unwrap();
            let power = b.pow(whole, whole).unwrap();
            b.output("power", power);
        }
        b.output("y", y);
        let compiled = compile(&b.finish().unwrap(), target, strategy);
        let is_code = |line: &&str| !line.starts_with(['#', '/']);
        assert_eq!(kernels(&compiled).flat_map(str::lines).filter(is_code).find(|line| line.contains('"')), None);
        let outputs = run(&compiled, &[("x".to_owned(), floats(&[-1.0, 3.0]))].into());
        let y: Vec<f32> = elements(&outputs["y"]);
        assert!(y[0].is_nan() && y[1] == 3.0, "{y:?} on {target:?}");
    }
}

#[test]
fn nan_is_unequal_to_everything_and_a_rounded_zero_keeps_its_sign() {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [4]).unwrap();
    let one = b.scalar(DType::F32, 1.0).unwrap();
    let truths = [("is_nan", b.is_nan(x)), ("is_not_one", b.ne(x, one)), ("as_bool", b.cast(x, DType::Bool))];
    for (name, truth) in truths {
        b.output(name, truth.unwrap());
    }
    let ceiling = b.ceil(x).unwrap();
    b.output("ceiling", ceiling);
    // Here the sign shows only by way of another operator.
    let whole = b.trunc(x).unwrap();
    let sign = b.copysign(one, whole).unwrap();
    let is_negative = b.lt(sign, one).unwrap();
    b.output("is_negative", is_negative);
    let graph = b.finish().unwrap();
    let inputs: Tensors = [("x".to_owned(), floats(&[f32::NAN, 1.0, -0.0, -0.5]))].into();
    for target in ASCEND {
        let outputs = run(&compile(&graph, target, Strategy::Simd), &inputs);
        assert_eq!(outputs["is_nan"].bytes(), [1, 0, 0, 0]);
        assert_eq!(outputs["is_not_one"].bytes(), [1, 0, 1, 1]);
        assert_eq!(outputs["as_bool"].bytes(), [1, 1, 0, 1]);
        assert_eq!(&outputs["ceiling"].bytes()[4..], floats(&[1.0, -0.0, -0.0]).bytes());
        assert_eq!(outputs["is_negative"].bytes()[1..], [0, 1, 1]);
    }
}

#[test]
fn casts_saturate_whatever_an_earlier_kernel_left_behind() {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [1]).unwrap();
    let y = b.cast(x, DType::I32).unwrap();
    b.output("y", y);
    let graph = b.finish().unwrap();
    let compiled = compile(&graph, Target::Ascend910b, Strategy::Simd);
    let inputs: Tensors = [("x".to_owned(), floats(&[3e9]))].into();
    let left_wrapping = |kernel: &str| {
        kernel.replace("InitSocState();", "SetSaturationFlag<SaturationMode::CAST>(false); InitSocState();")
    };
    assert_eq!(run_edited(&compiled, &graph, &inputs, left_wrapping)["y"].bytes(), i32::MAX.to_le_bytes());

    let careless = |kernel: &str| left_wrapping(kernel).replace("SetSaturationFlag<SaturationMode::CAST>(true);", "");
    assert_eq!(run_edited(&compiled, &graph, &inputs, careless)["y"].bytes(), 3_000_000_000u32.to_le_bytes());
}

/// Runs the preprocessor on a kernel, beside the header in which CANN states its version.
fn preprocess(kernel: &str, major: u32, minor: u32) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let version = format!("#define ASC_DEVKIT_MAJOR {major}\n#define ASC_DEVKIT_MINOR {minor}\n");
    std::fs::create_dir(folder.path().join("version")).unwrap();
    std::fs::write(folder.path().join("version/asc_devkit_version.h"), version).unwrap();
    std::fs::write(folder.path().join("kernel.cpp"), kernel).unwrap();
    let includes = concat!(env!("CARGO_MANIFEST_DIR"), "/sim/include");
    Command::new("c++").args(["-std=c++17", "-E", "-I", includes, "kernel.cpp"]).current_dir(&folder).output().unwrap()
}

#[test]
fn an_old_cann_is_named_as_the_cause() {
    let compiled = compile(&graph_with_many_helpers(), Target::Ascend910b, Strategy::Simd);
    let kernel = kernels(&compiled).next().unwrap();
    for (major, minor, suffices) in [(8, 5, false), (9, 0, false), (9, 1, true), (10, 0, true)] {
        let output = preprocess(kernel, major, minor);
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.success(), suffices, "{major}.{minor}: {complaint}");
        assert_eq!(complaint.contains("need CANN 9.1.0 or later"), !suffices);
    }
}
