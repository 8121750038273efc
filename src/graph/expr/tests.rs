use super::*;

fn axis(position: usize, extent: impl Into<Expr>) -> Expr {
    Expr::var(Var::Axis(position), &extent.into())
}

#[test]
fn a_reshape_and_its_inverse_cancel_with_symbolic_sizes() {
    let h = Expr::symbol("H") + 1;
    let w = Expr::symbol("W");
    let i = axis(0, 7);
    let j = axis(1, &h);
    let k = axis(2, &w);
    let flat = (&i * &h + &j) * &w + &k;
    assert_eq!(flat.floor_div(&h * &w), i);
    assert_eq!(flat.floor_div(&w).modulo(&h), j);
    assert_eq!(flat.modulo(&w), k);
}

#[test]
fn split_coordinates_recombine() {
    let x = axis(0, 60);
    assert_eq!((x.floor_div(12) * 12 + x.floor_div(4).modulo(3) * 4 + x.modulo(4)).recombined(), x);
}

#[test]
fn nested_clamps_collapse() {
    let clamped = Expr::symbol("S").at_most(512);
    assert_eq!(clamped.at_most(512), clamped);
    assert_eq!(clamped.at_least(0), clamped);
}

/// A random expression, and its value at `point` computed without any simplification.
fn random(rng: &mut fastrand::Rng, depth: u32, point: &[i64; 4]) -> (Expr, i64) {
    let n = Expr::symbol("N");
    if depth == 0 {
        let leaves = [axis(0, 12), axis(1, 4), axis(2, &n), n];
        let pick = rng.usize(0..5);
        let constant = rng.i64(-9..13);
        return leaves.get(pick).map_or((constant.into(), constant), |leaf| (leaf.clone(), point[pick]));
    }
    let (a, x) = random(rng, depth - 1, point);
    let (b, y) = random(rng, depth - 1, point);
    let step = rng.i64(1..13);
    let (divisor, d) =
        [(step.into(), step), (&n * step, point[3] * step), (n + 1, point[3] + 1)][rng.usize(0..3)].clone();
    match rng.u8(0..8) {
        0 => (a - b, x - y),
        1 => (a * b, x * y),
        2 => (a.floor_div(divisor), x.div_euclid(d)),
        3 => (a.modulo(divisor), x.rem_euclid(d)),
        4 => (a.at_most(b), x.min(y)),
        5 => (a.at_least(b), x.max(y)),
        _ => (a * divisor + b, x * d + y),
    }
}

#[test]
fn simplification_and_bounds_agree_with_plain_arithmetic() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..6000 {
        let n = rng.i64(1..9);
        let point = [rng.i64(0..12), rng.i64(0..4), rng.i64(0..n), n];
        let (expr, value) = random(&mut rng, 3, &point);
        let at_point = |var| if let Var::Axis(axis) = var { Some(point[axis]) } else { None };
        let eval = |expr: &Expr| expr.eval_with(&|_| Some(n), &at_point).unwrap();
        assert_eq!(eval(&expr.recombined()), value, "{expr} at {point:?}");
        assert!(expr.lowest().is_none_or(|lowest| eval(&lowest) <= value), "{expr} at {point:?}");
        assert!(expr.highest().is_none_or(|highest| eval(&highest) >= value), "{expr} at {point:?}");
    }
}

#[test]
fn a_half_that_is_rounded_up_never_exceeds_the_whole() {
    let n = Expr::symbol("N");
    assert!(n.ceil_div(2).never_exceeds(&n));
    assert!(!(&n + 2).floor_div(2).never_exceeds(&n), "it does at 0");
}
