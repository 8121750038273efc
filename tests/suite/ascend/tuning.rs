//! Tuning files and unroll hints, through the library.

use ascfuse::{Builder, DType, Dims, Graph, Options, RunOptions, Strategy, Target, Tuning, reference};

fn transpose(rows: i64) -> Graph {
    let mut b = Builder::new();
    let y = b.input("x", DType::F32, [rows, 300]).and_then(|x| b.transpose(x, &[1, 0])).unwrap();
    b.output("y", y);
    b.finish().unwrap()
}

#[test]
fn what_is_tuned_is_saved_and_used_again() {
    let graph = transpose(700);
    let mut options = Options::default();
    let mut run = RunOptions::default();
    run.estimate_only = true;
    let indices = reference::random_indices(&graph, 0).unwrap();
    let tuning = ascfuse::tune(&graph, &options, &run, &indices).unwrap();
    let kernel = &tuning.kernels[0];
    assert!(kernel.trials >= 8, "{kernel:?}");
    for (tuning, claimed) in [(None, kernel.untuned_microseconds), (Some(tuning.clone()), kernel.microseconds)] {
        options.tuning = tuning;
        let mut session = ascfuse::compile(&graph, &options).unwrap().load(&run).unwrap();
        assert_eq!(session.bench(&indices, &Dims::new()).unwrap()[0].microseconds, claimed);
    }

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, tuning.to_json()).unwrap();
    let mut saved = Tuning::read(&file).unwrap();
    assert_eq!(saved, tuning);
    saved.kernels[0].settings.cores = Some(3);
    saved.kernels[0].settings.buffering = Some(1);
    options.tuning = Some(saved);
    let compiled = ascfuse::compile(&graph, &options).unwrap();
    let variant = &compiled.plan().kernels[0].variants[0];
    assert_eq!((variant.cores, variant.buffering, compiled.warnings()), (Some(3), 1, &[][..]));
    let inputs = reference::random_inputs(&graph, 0).unwrap();
    let outputs = compiled.load(&RunOptions::default()).unwrap().run(&inputs).unwrap();
    assert!(reference::compare(&graph, &inputs, &outputs).unwrap().passed());

    assert!(ascfuse::compile(&transpose(701), &options).unwrap().warnings()[0].contains("tune it again"));
    options.target = Target::Ascend910b;
    assert!(ascfuse::compile(&graph, &options).unwrap_err().to_string().contains("is for ascend950"));
}

#[test]
fn kernels_that_are_alike_keep_their_own_tuned_settings() {
    let mut b = Builder::new();
    for (input, output) in [("a", "p"), ("b", "q")] {
        let x = b.input(input, DType::F32, [1 << 23]).unwrap();
        let y = b.named(output, |b| b.exp(x)).unwrap();
        b.output(output, y);
    }
    let graph = b.finish().unwrap();
    let mut options = Options::default();
    options.node_strategies = [("p".into(), Strategy::Simd), ("q".into(), Strategy::Simd)].into();
    let mut run = RunOptions::default();
    run.estimate_only = true;
    let indices = reference::random_indices(&graph, 0).unwrap();
    let mut tuning = ascfuse::tune(&graph, &options, &run, &indices).unwrap();
    assert_eq!(tuning.kernels[0].fingerprint, tuning.kernels[1].fingerprint);
    tuning.kernels[0].settings.cores = Some(3);
    tuning.kernels[1].settings.cores = Some(5);
    options.tuning = Some(tuning);
    let compiled = ascfuse::compile(&graph, &options).unwrap();
    let cores: Vec<Option<u64>> = compiled.plan().kernels.iter().map(|kernel| kernel.variants[0].cores).collect();
    assert_eq!(cores, [Some(3), Some(5)]);
}

#[test]
fn foreign_and_newer_tuning_files_are_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (text, complaint) in [("[]", "not a tuning file"), (r#"{"version": 2}"#, "its version is 2")] {
        std::fs::write(&file, text).unwrap();
        assert!(Tuning::read(&file).unwrap_err().to_string().contains(complaint));
    }
}

#[test]
fn a_hint_that_replaces_another_gives_a_warning() {
    let mut b = Builder::new();
    let y = b.input("x", DType::F32, [1 << 20]).and_then(|x| b.exp(x)).unwrap();
    b.output("y", y);
    b.unroll("lanes", "4");
    let mut options = Options::default();
    options.unroll.push(("k0_exp.lanes".into(), "enable".into()));
    let compiled = ascfuse::compile(&b.finish().unwrap(), &options).unwrap();
    assert_eq!(compiled.warnings(), ["loop `k0_exp.lanes`: the unroll hint `enable` replaces `4`"]);
    assert_eq!(compiled.files()[0].text.matches("#pragma unroll").count(), 1);
    assert!(!compiled.files()[0].text.contains("strip_group"));
}
