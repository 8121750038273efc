//! The error of our own math routines, in units in the last place of f32, on each Ascend unit that runs them.

use super::{Options, RunOptions, Strategy, Target, compile};
use crate::graph::{Builder, DType, GraphError, Tensor, Tensors, Value};

type Build = fn(&mut Builder, Value, Value) -> Result<Value, GraphError>;
type Exact = fn(f64, f64) -> f64;

/// The bounds that `docs/strategies.md` states.
const FUNCTIONS: [(&str, Build, Exact, f64); 14] = [
    ("exp", |b, x, _| b.exp(x), |x, _| x.exp(), 2.0),
    ("log", |b, x, _| b.log(x), |x, _| x.ln(), 2.0),
    ("sqrt", |b, x, _| b.sqrt(x), |x, _| x.sqrt(), 1.0),
    ("exp2", |b, x, _| b.exp2(x), |x, _| x.exp2(), 2.0),
    ("log2", |b, x, _| b.log2(x), |x, _| x.log2(), 3.0),
    ("expm1", |b, x, _| b.expm1(x), |x, _| x.exp_m1(), 3.0),
    ("log1p", |b, x, _| b.log1p(x), |x, _| x.ln_1p(), 3.0),
    ("sigmoid", |b, x, _| b.sigmoid(x), |x, _| 1.0 / (1.0 + (-x).exp()), 3.0),
    ("tanh", |b, x, _| b.tanh(x), |x, _| x.tanh(), 2.0),
    ("erf", |b, x, _| b.erf(x), |x, _| libm::erf(x), 2.0),
    ("sin", |b, x, _| b.sin(x), |x, _| x.sin(), 3.0),
    ("cos", |b, x, _| b.cos(x), |x, _| x.cos(), 3.0),
    ("atan", |b, x, _| b.atan(x), |x, _| x.atan(), 2.0),
    ("pow", |b, x, y| b.pow(x, y), f64::powf, 4.0),
];

/// Every pair of special values, then values of every size, and values near 1, where most functions change their method.
fn arguments(count: usize) -> (Vec<f32>, Vec<f32>) {
    let special = [
        0.0,
        -0.0,
        1.0,
        -1.0,
        2.0,
        -3.0,
        0.5,
        -0.5,
        8.0,
        1e-3,
        3e38,
        -3e38,
        f32::INFINITY,
        f32::NEG_INFINITY,
        f32::NAN,
    ];
    let pairs = special.iter().flat_map(|&x| special.map(|y| (x, y)));
    let mut rng = fastrand::Rng::with_seed(5);
    let drawn = (0..count).map(|at| {
        let x = (rng.f32() - 0.5) * if at % 2 == 0 { 2f32.powi(rng.i32(-100..128)) } else { 2f32.powi(rng.i32(0..8)) };
        (x, (rng.f32() - 0.5) * 200.0 / x.abs().log2().abs().max(0.5))
    });
    pairs.chain(drawn).unzip()
}

fn ulps(got: f32, exact: f64) -> f64 {
    let rounded = exact as f32;
    // The vector unit flushes subnormal results.
    if got == rounded || got.is_nan() && exact.is_nan() || got.abs().max(rounded.abs()) < 2.0 * f32::MIN_POSITIVE {
        return 0.0;
    }
    let unit = f64::from(rounded.abs().min(f32::MAX.next_down()).next_up() - rounded.abs().min(f32::MAX.next_down()));
    Some((f64::from(got) - exact).abs() / unit).filter(|error| !error.is_nan()).unwrap_or(f64::INFINITY)
}

fn tensor(values: &[f32]) -> Tensor {
    Tensor::new(DType::F32, vec![values.len()], bytemuck::cast_slice(values).to_vec()).unwrap()
}

fn floats(tensor: &Tensor) -> impl Iterator<Item = f32> {
    tensor.bytes().chunks(4).map(|bytes| f32::from_le_bytes(bytes.try_into().unwrap()))
}

fn assert_accurate(target: Target, scalar: bool, count: usize) {
    let (xs, ys) = arguments(count);
    let mut b = Builder::new();
    let [x, y] = ["x", "y"].map(|name| b.input(name, DType::F32, [xs.len() as i64]).unwrap());
    for (name, build, ..) in FUNCTIONS {
        let value = build(&mut b, x, y).unwrap();
        b.output(name, value);
    }
    let mut options = Options::new(target);
    options.strategy = Some(Strategy::Simd);
    options.scalar_unit_only = scalar;
    let compiled = compile(&b.finish().unwrap(), &options).unwrap();
    assert_eq!(compiled.files().iter().any(|file| file.text.contains("ScalarTanh(")), scalar);
    let inputs: Tensors = [("x".to_owned(), tensor(&xs)), ("y".to_owned(), tensor(&ys))].into();
    let outputs = compiled.load(&RunOptions::default()).unwrap().run(&inputs).unwrap();
    let mut faults = Vec::new();
    for (name, _, exact, bound) in FUNCTIONS {
        let results = floats(&outputs[name]);
        let error = |(got, (&x, &y)): (f32, (&f32, &f32))| (ulps(got, exact(x.into(), y.into())), x, y, got);
        let (worst, x, y, got) = results.zip(xs.iter().zip(&ys)).map(error).max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        println!("{name}: {worst:.2}");
        faults.extend((worst > bound).then(|| format!("{name}({x:e}, {y:e}) = {got:e} is {worst:.1} ulps off")));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn is_accurate_in_registers() {
    assert_accurate(Target::Ascend950, false, 60_000);
}

#[test]
fn is_accurate_on_the_a2_vector_unit() {
    assert_accurate(Target::Ascend910b, false, 60_000);
}

#[test]
fn is_accurate_on_the_scalar_unit() {
    assert_accurate(Target::Ascend910b, true, 6000);
}

#[test]
fn a_remainder_is_exact_on_both_units_of_a2() {
    let mut rng = fastrand::Rng::with_seed(6);
    let (mut xs, mut ys) = arguments(2000);
    for _ in 0..6000 {
        xs.push(f32::from_bits(rng.u32(..)));
        // Every other divisor is subnormal, or nearly.
        ys.push(f32::from_bits(if rng.bool() { rng.u32(..) } else { rng.u32(..) >> rng.u32(6..32) }));
    }
    let mut b = Builder::new();
    let [x, y] = ["x", "y"].map(|name| b.input(name, DType::F32, [xs.len() as i64]).unwrap());
    let rest = b.rem(x, y).unwrap();
    b.output("rest", rest);
    let graph = b.finish().unwrap();
    let inputs: Tensors = [("x".to_owned(), tensor(&xs)), ("y".to_owned(), tensor(&ys))].into();
    for scalar in [false, true] {
        let options = Options { scalar_unit_only: scalar, ..Options::new(Target::Ascend910b) };
        let compiled = compile(&graph, &options).unwrap();
        assert_eq!(compiled.files().iter().any(|file| file.text.contains("GetValue")), scalar);
        let outputs = compiled.load(&RunOptions::default()).unwrap().run(&inputs).unwrap();
        for (got, (x, y)) in floats(&outputs["rest"]).zip(xs.iter().zip(&ys)) {
            let exact = x % y;
            assert!(got.to_bits() == exact.to_bits() || got.is_nan() && exact.is_nan(), "{x:e} % {y:e} = {got:e}");
        }
    }
}

/// Equal terms are the worst case, since each is rounded the same way.
#[test]
fn long_sums_keep_their_digits_on_the_scalar_unit() {
    const TERM: f32 = 0.1;
    const TERMS: usize = 100_000;
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [TERMS as i64]).unwrap();
    let sum = b.reduce_sum(x, &[0], false).unwrap();
    b.output("sum", sum);
    let graph = b.finish().unwrap();
    let options = Options { scalar_unit_only: true, cores: Some(1), ..Options::new(Target::Ascend910b) };
    let mut session = compile(&graph, &options).unwrap().load(&RunOptions::default()).unwrap();
    let mut sum_of =
        |terms: &[f32]| floats(&session.run(&[("x".to_owned(), tensor(terms))].into()).unwrap()["sum"]).sum::<f32>();
    let mut terms = vec![TERM; TERMS];
    let error = f64::from(sum_of(&terms)) / (f64::from(TERM) * TERMS as f64) - 1.0;
    assert!(error.abs() < 2e-6, "off by {error:e}");
    terms[0] = f32::INFINITY;
    assert_eq!(sum_of(&terms), f32::INFINITY);
}
