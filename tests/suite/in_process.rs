//! A model in the test's own process, on the CUDA emulation, whose device memory is ordinary memory.

use ascfuse::{Builder, DType, Device, DeviceCall, DeviceModel, Expr, Launch, Options, Target, Tensor};
use std::ffi::c_void;
use std::ptr::null_mut;

const WIDTH: usize = 64;
const ROWS: usize = 10;

/// Even tiny products stay library calls.
fn options() -> Options {
    let mut options = Options::new(Target::Cuda);
    options.library_calls.insert("MatMul".to_owned());
    options
}

fn load(b: Builder) -> DeviceModel {
    let compiled = ascfuse::compile(&b.finish().unwrap(), &options()).unwrap();
    compiled.load_in_process(Device::Simulator).unwrap()
}

/// `y = table[ids] * factor`. The table counts up from 0, and is too large to be inlined; the factors are inlined.
fn lookup(factor: i64) -> DeviceModel {
    let mut b = Builder::new();
    let ids = b.input("ids", DType::I32, [Expr::symbol("N")]).unwrap();
    let table = Tensor::from_i64(DType::F32, vec![ROWS, WIDTH], 0..(ROWS * WIDTH) as i64).unwrap();
    let table = b.constant(&table).unwrap();
    let rows = b.named("rows", |b| b.gather(table, ids, 0)).unwrap();
    let factors = Tensor::from_i64(DType::F32, vec![WIDTH], (0..WIDTH).map(|at| factor * (at as i64 % 2))).unwrap();
    let factors = b.constant(&factors).unwrap();
    let y = b.mul(rows, factors).unwrap();
    b.output("y", y);
    load(b)
}

fn workspace(model: &DeviceModel, dims: &[i64]) -> Vec<u128> {
    vec![0; model.workspace_bytes(dims).unwrap() as usize / 16 + 1]
}

fn look_up(model: &DeviceModel, stream: usize, ids: &[i32]) -> Result<Vec<f32>, ascfuse::Error> {
    let dims = [ids.len() as i64];
    assert_eq!(model.output_shape(&dims, 0)?, [dims[0], WIDTH as i64]);
    let mut y = vec![f32::NAN; ids.len() * WIDTH];
    let mut room = workspace(model, &dims);
    let launch = Launch {
        stream: stream as *mut c_void,
        dims: &dims,
        inputs: &[ids.as_ptr().cast()],
        outputs: &[y.as_mut_ptr().cast()],
        workspace: room.as_mut_ptr().cast(),
    };
    unsafe {
        model.launch(&launch)?;
        model.wait(launch.stream, launch.workspace)?;
    }
    Ok(y)
}

fn expected(ids: &[i32], factor: usize) -> Vec<f32> {
    let row = |&id: &i32| (0..WIDTH).map(move |at| ((id as usize * WIDTH + at) * factor * (at % 2)) as f32);
    ids.iter().flat_map(row).collect()
}

#[test]
fn two_models_with_one_prefix_keep_their_own_weights_and_code() {
    let twice = lookup(2);
    let thrice = lookup(3);
    for ids in [&[7, 0, 9][..], &[4], &[]] {
        assert_eq!(look_up(&twice, 1, ids).unwrap(), expected(ids, 2));
        assert_eq!(look_up(&thrice, 1, ids).unwrap(), expected(ids, 3));
    }
    drop(twice);
    assert_eq!(look_up(&thrice, 1, &[5]).unwrap(), expected(&[5], 3));
}

#[test]
fn two_streams_run_one_model_at_once_each_with_its_own_errors() {
    let model = lookup(5);
    std::thread::scope(|scope| {
        scope.spawn(|| (0..50).for_each(|_| assert_eq!(look_up(&model, 1, &[1, 2]).unwrap(), expected(&[1, 2], 5))));
        for _ in 0..50 {
            let error = look_up(&model, 2, &[1, ROWS as i32]).unwrap_err();
            assert!(error.to_string().contains("node `rows`: an index is out of range"), "{error}");
        }
    });
}

#[test]
fn arguments_that_do_not_fit_are_refused_by_name() {
    let model = lookup(2);
    let message = |error: ascfuse::Error| {
        assert!(error.is_bad_input(), "{error}");
        error.to_string()
    };
    assert!(message(model.workspace_bytes(&[]).unwrap_err()).contains(r#"takes 1: ["N"]"#));
    assert!(message(model.workspace_bytes(&[-1]).unwrap_err()).contains('N'));
    assert!(message(model.output_shape(&[1], 1).unwrap_err()).contains("no output"));
    let launch = Launch { stream: null_mut(), dims: &[1], inputs: &[], outputs: &[null_mut()], workspace: null_mut() };
    assert!(message(unsafe { model.launch(&launch) }.unwrap_err()).contains(r#"takes 1: ["ids"]"#));
}

#[test]
fn a_closure_serves_the_library_calls_in_their_place() {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [Expr::symbol("N"), 2.into()]).unwrap();
    let w = b.input("w", DType::F32, [2, 2]).unwrap();
    let negated = b.neg(x).unwrap();
    let product = b.named("product", |b| b.matmul(negated, w)).unwrap();
    let y = b.relu(product).unwrap();
    b.output("y", y);
    let model = load(b);

    let x = [1.0f32, -2.0, -3.0, 4.0];
    let w = [1.0f32, 10.0, 100.0, 1.0];
    let mut y = [f32::NAN; 4];
    let mut room = workspace(&model, &[2]);
    let launch = Launch {
        stream: null_mut(),
        dims: &[2],
        inputs: &[x.as_ptr().cast(), w.as_ptr().cast()],
        outputs: &[y.as_mut_ptr().cast()],
        workspace: room.as_mut_ptr().cast(),
    };
    let multiply = |call: &DeviceCall| {
        assert_eq!((&*call.call.op, call.inputs[0].dtype, call.outputs[0].shape), ("MatMul", DType::F32, &[2, 2][..]));
        let [a, b] = [0, 1].map(|at| unsafe { *call.inputs[at].data.cast::<[f32; 4]>() });
        let product = [0, 1, 2, 3].map(|at| a[at / 2 * 2] * b[at % 2] + a[at / 2 * 2 + 1] * b[2 + at % 2]);
        unsafe { call.outputs[0].data.cast::<[f32; 4]>().write(product) };
        Ok(())
    };
    unsafe { model.launch_with(&launch, multiply) }.unwrap();
    assert_eq!(y, [199.0, 0.0, 0.0, 26.0]);

    let refused = unsafe { model.launch_with(&launch, |_| Err("no room".to_owned())) }.unwrap_err();
    assert!(refused.to_string().contains("node `product`: no room"), "{refused}");
    assert!(unsafe { model.launch(&launch) }.unwrap_err().to_string().contains("library calls"));
    let panicking = || unsafe { model.launch_with(&launch, |_| panic!("planted")) };
    let panic = std::panic::catch_unwind(std::panic::AssertUnwindSafe(panicking)).unwrap_err();
    assert_eq!(panic.downcast_ref::<&str>(), Some(&"planted"));
}

/// The functions of `vendor.h`, for a product that copies its first operand and takes at most two rows.
const COPYING_VENDOR: &str = r#"
static int copy_rows(void *, void *, const ascfuse_call *call) {
    if (call->inputs[0].shape[0] > 2) return 100;
    memcpy(call->outputs[0].data, call->inputs[0].data, call->inputs[0].shape[0] * 2 * sizeof(float));
    return 0;
}
extern "C" int ascfuse_vendor_open(ascfuse_library *library) { return *library = {copy_rows, nullptr}, 0; }
extern "C" int ascfuse_vendor_prepare(const ascfuse_library *, void *, const int64_t *dims) { return dims[0] > 2 ? 100 : 0; }
extern "C" int ascfuse_vendor_close(ascfuse_library *) { return 0; }
extern "C" const char *ascfuse_vendor_error() { return "node `product` (MatMul): too many rows"; }
"#;

#[test]
fn without_a_closure_the_vendor_serves_the_library_calls() {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [Expr::symbol("N"), 2.into()]).unwrap();
    let w = b.input("w", DType::F32, [2, 2]).unwrap();
    let y = b.named("product", |b| b.matmul(x, w)).unwrap();
    b.output("y", y);
    let graph = b.finish().unwrap();
    let folder = tempfile::tempdir().unwrap();
    ascfuse::compile(&graph, &options()).unwrap().write(folder.path()).unwrap();
    let host_code = folder.path().join("model.cu");
    std::fs::write(&host_code, std::fs::read_to_string(&host_code).unwrap() + COPYING_VENDOR).unwrap();
    let model = ascfuse::Compiled::read(folder.path(), &graph).unwrap().load_in_process(Device::Simulator).unwrap();

    let x = [1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0];
    let mut y = [0.0f32; 6];
    let mut room = workspace(&model, &[3]);
    let launch = Launch {
        stream: null_mut(),
        dims: &[2],
        inputs: &[x.as_ptr().cast(), x.as_ptr().cast()],
        outputs: &[y.as_mut_ptr().cast()],
        workspace: room.as_mut_ptr().cast(),
    };
    model.prepare(launch.stream, launch.dims).unwrap();
    unsafe { model.launch(&launch) }.unwrap();
    assert_eq!(y, [1.0, 2.0, 3.0, 4.0, 0.0, 0.0]);

    let unprepared = model.prepare(launch.stream, &[3]).unwrap_err();
    let declined = unsafe { model.launch(&Launch { dims: &[3], ..launch }) }.unwrap_err();
    for error in [unprepared, declined] {
        assert!(error.to_string().ends_with("failed: node `product` (MatMul): too many rows"), "{error}");
    }
}

#[test]
fn an_operator_of_another_domain_is_known_before_planning_and_refused_by_name_without_a_closure() {
    let text = r#"{"version": 1, "inputs": [{"name": "x", "dtype": "f32", "shape": [64, 64]}], "nodes": [
        {"name": "tiny", "op": "slice", "inputs": ["x"], "starts": [0, 0], "steps": [1, 1], "shape": [2, 64]},
        {"name": "skinny", "op": "matmul", "inputs": ["tiny", "x"]},
        {"name": "square", "op": "matmul", "inputs": ["x", "x"]},
        {"name": "mine", "op": "library", "inputs": ["x"],
         "call": {"op": "Shuffle", "domain": "mine", "results": [{"dtype": "f32", "shape": [1]}]}}],
        "outputs": OUTPUTS}"#;
    let graph = |outputs: &str| ascfuse::Graph::from_bytes(text.replace("OUTPUTS", outputs), &Default::default());
    let options = Options::new(Target::Cuda);
    let all = graph(r#"["skinny", "square", "mine"]"#).unwrap();
    let planned = ascfuse::compile(&all, &options).unwrap();
    let planned: Vec<&str> = planned.plan().library_calls.iter().map(|call| &*call.node).collect();
    assert_eq!(planned, ["square", "mine"]);
    assert_eq!(ascfuse::library_calls(&all, &options).unwrap(), planned);

    let compiled = ascfuse::compile(&graph(r#"["mine"]"#).unwrap(), &options).unwrap();
    compiled.build_in_process(Device::Simulator).unwrap();
    let model = compiled.load_in_process(Device::Simulator).unwrap();
    let refusal = model.prepare(null_mut(), &[]).unwrap_err().to_string();
    assert!(refusal.ends_with("node `mine` (Shuffle): no vendor's function is bound to this operator"), "{refusal}");
}
