//! Resize. Each axis is resampled alone: a gather, then a weighted sum. Between fixed sizes the positions and the weights
//! are constants, but for those of antialiasing.

mod crop;
mod symbolic;

pub use symbolic::cubic_weight;

use super::Handling::One;
use super::{OnnxNode, OperatorTable, along, grid, repeat_each};
use crate::graph::builder::resolve_axes;
use crate::graph::dims::binding_advice;
use crate::graph::error::{Result, ensure, error};
use crate::graph::fold::{Element, Fraction};
use crate::graph::{BinaryOp, Builder, DType, Expr, Tensor, Value, limits};

pub const OPERATORS: OperatorTable = &[
    ("AffineGrid", One(grid::affine_grid)),
    ("GridSample", One(grid::grid_sample)),
    ("Resize", One(resize)),
    ("Upsample", One(resize)),
];

/// How the attributes say to sample.
struct Sampling {
    mode: &'static str,
    coordinates: &'static str,
    nearest: &'static str,
    cubic: f64,
    antialias: bool,
    exclude_outside: bool,
}

/// What becomes of one axis.
struct Target {
    scale: Fraction,
    size: Expr,
}

fn resize(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    let is_old = n.op == "Upsample" || n.opset < 11;
    let transforms = [
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_crop_and_resize",
    ];
    let roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"];
    let method = Sampling {
        mode: n.choice("mode", &["nearest", "linear", "cubic"])?,
        coordinates: if is_old { "asymmetric" } else { n.choice("coordinate_transformation_mode", &transforms)? },
        nearest: if is_old { "floor" } else { n.choice("nearest_mode", &roundings)? },
        cubic: n.float("cubic_coeff_a", -0.75)?,
        antialias: n.flag("antialias", false)?,
        exclude_outside: n.flag("exclude_outside", false)?,
    };
    let axes = resolve_axes(&n.ints("axes")?.unwrap_or_else(|| (0..b.rank(x) as i64).collect()), b.rank(x))?;
    let mut y = if method.mode == "nearest" { x } else { b.cast(x, b.dtype(x).as_float())? };
    let from: Vec<Expr> = axes.iter().map(|&axis| b.dim(x, axis)).collect();
    let targets = targets(b, n, &from, if is_old { 1 } else { 2 })?;
    if method.coordinates == "tf_crop_and_resize" {
        y = method.crop(b, n, y, &axes, &targets)?;
    } else {
        for (axis, target) in axes.into_iter().zip(targets) {
            y = method.resample(b, y, axis, target)?;
        }
    }
    if b.dtype(y).is_float() && !b.dtype(x).is_float() {
        y = b.round(y)?;
    }
    b.cast(y, b.dtype(x))
}

fn targets(b: &mut Builder, n: &OnnxNode, from: &[Expr], scales_slot: usize) -> Result<Vec<Target>> {
    let scales = match (n.optional(scales_slot), n.floats("scales")?) {
        (Some(scales), _) => n.known(b, scales_slot, "scales").map(|_| Some(scales))?,
        (None, Some(scales)) => Some(b.constant(&Tensor::from_f64(DType::F32, vec![scales.len()], scales)?)?),
        (None, None) => None,
    };
    let targets = match scales.filter(|&scales| !b.node(scales).elements().is(0)) {
        Some(scales) => scaled(b, scales, from)?,
        None => sized(b, n, from)?,
    };
    let is_positive = |target: &Target| target.scale.to_f64().is_none_or(|scale| scale > 0.0);
    ensure!(targets.iter().all(is_positive), "it needs a positive scale or size for each axis");
    Ok(targets)
}

/// The new sizes are products in f32, as in ONNX's shape inference.
fn scaled(b: &mut Builder, scales: Value, from: &[Expr]) -> Result<Vec<Target>> {
    let count = from.len() as i64;
    ensure!(b.shape(scales) == [count.into()], "it needs one scale for each of {count} axes");
    let no_formula = || {
        error!(
            "no formula gives the new sizes at every size; {}, or pass --inputs with --dynamic",
            binding_advice(from)
        )
    };
    let target = |(nth, from): (i64, &Expr)| {
        let factor = b.narrow(scales, 0, nth.into(), Expr::ONE).and_then(|factor| b.cast(factor, DType::F32))?;
        let scale = b.known(factor).and_then(|it| it.first().and_then(Element::to_real)?.fraction());
        let scale = scale.ok_or_else(|| error!("the scale of axis {nth} must be a positive number below 10^8"))?;
        let exact = b.size_value(from.clone(), DType::F32).and_then(|from| b.mul(from, factor))?;
        let size = match scale.denominator.is(1) {
            true => from * &scale.numerator,
            false => b.floor(exact).and_then(|size| b.known_size(size)).map_err(|_| no_formula())?,
        };
        Ok(Target { scale, size })
    };
    (0..).zip(from).map(target).collect()
}

fn sized(b: &mut Builder, n: &OnnxNode, from: &[Expr]) -> Result<Vec<Target>> {
    let sizes = n.sizes(b, 3, "sizes")?;
    ensure!(sizes.len() == from.len(), "it needs one size for each of {} axes", from.len());
    crate::graph::verify::verify_shape(&sizes)?;
    let scales = sizes.iter().zip(from).map(|(to, from)| match to == from {
        // Also where both are 0.
        true => Fraction { numerator: Expr::ONE, denominator: Expr::ONE },
        false => Fraction { numerator: to.clone(), denominator: from.clone() },
    });
    let scales: Vec<Fraction> = scales.map(Fraction::reduced).collect();
    let policy = n.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    if policy == "stretch" {
        return Ok(scales.into_iter().zip(sizes).map(|(scale, size)| Target { scale, size }).collect());
    }
    let op = if policy == "not_larger" { BinaryOp::Min } else { BinaryOp::Max };
    let common = scales.into_iter().map(Some).reduce(|common, next| common?.with(op, next?));
    let target = |size: &Expr| {
        let scale = common.clone().flatten().ok_or_else(|| {
            error!(
                "the scale that keeps the aspect ratio is too intricate; {}",
                binding_advice(from.iter().chain(&sizes))
            )
        })?;
        let rounded = (size * &scale.numerator * 2 + &scale.denominator).floor_div(&scale.denominator * 2);
        Ok(Target { scale, size: rounded })
    };
    from.iter().map(target).collect()
}

impl Sampling {
    fn resample(&self, b: &mut Builder, x: Value, axis: usize, Target { scale, size }: Target) -> Result<Value> {
        // Whole factors repeat elements, which needs no gather.
        let repeats = match (self.mode, self.coordinates, self.nearest) {
            ("nearest", "asymmetric", "floor")
            | ("nearest", "half_pixel", "round_prefer_floor" | "round_prefer_ceil") => scale.denominator.is(1),
            _ => scale.to_f64() == Some(1.0),
        };
        if repeats {
            return repeat_each(b, x, axis, scale.numerator);
        }
        match (b.dim(x, axis).as_const(), size.as_const(), scale.to_f64()) {
            (Some(from), Some(to), Some(ratio)) if !self.has_wide_windows(&scale) => {
                self.resample_fixed(b, x, axis, ratio, from as f64, to as f64)
            }
            _ => self.resample_symbolic(b, x, axis, &scale, size),
        }
    }

    /// The positions that take part in a weighted sum, counted from the one at or before the source.
    fn taps(&self) -> &'static [f64] {
        match self.mode {
            "nearest" => &[0.0],
            "linear" => &[0.0, 1.0],
            _ => &[-1.0, 0.0, 1.0, 2.0],
        }
    }

    /// Whether the weights reach further than [`Sampling::taps`] at some size.
    fn has_wide_windows(&self, scale: &Fraction) -> bool {
        self.antialias && self.mode != "nearest" && scale.to_f64().is_none_or(|scale| scale < 1.0)
    }

    fn resample_fixed(&self, b: &mut Builder, x: Value, axis: usize, scale: f64, from: f64, to: f64) -> Result<Value> {
        let taps = self.taps();
        let is_modest = to * taps.len() as f64 <= limits::FOLDING_BUDGET as f64 && from < f64::from(i32::MAX);
        ensure!(is_modest, "resizing {from} to {to} takes too many weights");
        let sources: Vec<f64> = (0..to as usize).map(|at| self.source(at as f64, scale, from, to)).collect();
        let gather = |b: &mut Builder, position: &dyn Fn(f64) -> f64| {
            let positions = sources.iter().map(|&source| position(source).min(from - 1.0).max(0.0));
            let positions = b.constant(&Tensor::from_f64(DType::I32, vec![sources.len()], positions)?)?;
            b.gather(x, positions, axis as i64)
        };
        if self.mode == "nearest" {
            return gather(b, &|source| self.round(source));
        }
        let taps = || taps.iter().copied();
        let weight = |source: f64, tap: f64| match source.floor() + tap {
            position if self.exclude_outside && !(0.0..from).contains(&position) => 0.0,
            position => self.kernel((position - source).abs()),
        };
        let totals: Vec<f64> = sources.iter().map(|&source| taps().map(|tap| weight(source, tap)).sum()).collect();
        let mut terms = Vec::new();
        for tap in taps() {
            let weights = sources.iter().zip(&totals).map(|(&source, total)| weight(source, tap) / total);
            let weights = b.constant(&Tensor::from_f64(b.dtype(x), vec![sources.len()], weights)?)?;
            let weights = along(b, weights, axis, b.rank(x))?;
            let samples = gather(b, &|source| source.floor() + tap)?;
            terms.push(b.mul(samples, weights)?);
        }
        b.sum_of(&terms)
    }

    /// Where position `at` of the result lies in the input.
    fn source(&self, at: f64, scale: f64, from: f64, to: f64) -> f64 {
        let centred = (at + 0.5) / scale - 0.5;
        let exact = from * scale;
        match self.coordinates {
            "asymmetric" => at / scale,
            "align_corners" | "pytorch_half_pixel" if to <= 1.0 => 0.0,
            "align_corners" => at * (from - 1.0) / (to - 1.0),
            "half_pixel_symmetric" => from / 2.0 * (1.0 - to / exact) + centred,
            _ => centred,
        }
    }

    fn round(&self, source: f64) -> f64 {
        // A source that should be whole, or half, may be a hair off after dividing by the scale.
        let source = (source * 1e9).round() / 1e9;
        match self.nearest {
            "floor" => source.floor(),
            "ceil" => source.ceil(),
            "round_prefer_ceil" => (source + 0.5).floor(),
            _ => (source - 0.5).ceil(),
        }
    }

    /// The weight of a sample at distance `d`: a triangle, or Keys's cubic.
    fn kernel(&self, d: f64) -> f64 {
        let a = self.cubic;
        match d {
            _ if self.mode == "linear" => (1.0 - d).max(0.0),
            ..=1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            ..2.0 => a * (((d - 5.0) * d + 8.0) * d - 4.0),
            _ => 0.0,
        }
    }
}
