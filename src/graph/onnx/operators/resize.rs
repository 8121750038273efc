//! Resize. Each axis is resampled alone: a gather of fixed positions, then a weighted sum.

use super::Handling::One;
use super::{OnnxNode, OperatorTable, along, repeat_each};
use crate::graph::builder::resolve_axes;
use crate::graph::error::{Result, ensure, error};
use crate::graph::{Builder, DType, Expr, Tensor, Value, limits};

pub const OPERATORS: OperatorTable = &[("Resize", One(resize)), ("Upsample", One(resize))];

/// How the attributes say to sample.
struct Sampling {
    mode: &'static str,
    coordinates: &'static str,
    nearest: &'static str,
    cubic: f64,
    antialias: bool,
    exclude_outside: bool,
}

fn resize(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    let is_old = n.op == "Upsample" || n.opset < 11;
    let transforms = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"];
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
    let mut y = if method.mode == "nearest" { x } else { b.cast(x, DType::F32)? };
    let from: Vec<Expr> = axes.iter().map(|&axis| b.dim(x, axis)).collect();
    for (axis, (scale, size)) in axes.into_iter().zip(targets(b, n, &from, if is_old { 1 } else { 2 })?) {
        y = method.resample(b, y, axis, scale, size)?;
    }
    if b.dtype(y).is_float() && !b.dtype(x).is_float() {
        y = b.round(y)?;
    }
    b.cast(y, b.dtype(x))
}

fn fixed(size: &Expr) -> Result<f64> {
    size.as_const()
        .map(|size| size as f64)
        .ok_or_else(|| error!("resizing needs a fixed size for {size}; bind it with --dim"))
}

/// Each axis's scale, and its new size where that does not follow from the scale.
fn targets(b: &mut Builder, n: &OnnxNode, from: &[Expr], scales_slot: usize) -> Result<Vec<(f64, Option<f64>)>> {
    let scales = match n.optional(scales_slot) {
        Some(_) => n.numbers(b, scales_slot, "scales")?,
        None => n.floats("scales")?.unwrap_or_default(),
    };
    let mut targets: Vec<(f64, Option<f64>)> = scales.iter().map(|&scale| (scale, None)).collect();
    if scales.is_empty() {
        for (from, to) in from.iter().zip(n.sizes(b, 3, "sizes")?) {
            targets.push(match (to.exact_div(from).and_then(|ratio| ratio.as_const()), to.as_const()) {
                (Some(ratio), _) => (ratio as f64, None),
                _ => (fixed(&to)? / fixed(from)?, Some(fixed(&to)?)),
            });
        }
        let policy = n.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
        let common = targets.iter().map(|it| it.0).reduce(if policy == "not_larger" { f64::min } else { f64::max });
        if let Some(scale) = common.filter(|_| policy != "stretch") {
            targets =
                from.iter().map(|from| Ok((scale, Some((scale * fixed(from)?).round())))).collect::<Result<_>>()?;
        }
    }
    let is_valid = targets.len() == from.len() && targets.iter().all(|it| it.0 > 0.0 && it.0 < 1e9);
    ensure!(is_valid, "it needs one positive scale or size for each of {} axes", from.len());
    Ok(targets)
}

impl Sampling {
    fn resample(&self, b: &mut Builder, x: Value, axis: usize, scale: f64, size: Option<f64>) -> Result<Value> {
        // Whole factors repeat elements, which needs no gather and serves symbolic sizes.
        let repeats = match (self.mode, self.coordinates, self.nearest) {
            ("nearest", "asymmetric", "floor")
            | ("nearest", "half_pixel", "round_prefer_floor" | "round_prefer_ceil") => scale.fract() == 0.0,
            _ => scale == 1.0,
        };
        if repeats {
            return repeat_each(b, x, axis, (scale as i64).into());
        }
        let from = fixed(&b.dim(x, axis))?;
        let to = size.unwrap_or((from * scale).floor());
        let stretch = if self.antialias { scale.min(1.0) } else { 1.0 };
        let reach = match self.mode {
            "nearest" => 0.5,
            "linear" => (1.0 / stretch).ceil(),
            _ => (2.0 / stretch).ceil(),
        };
        let is_modest =
            to * 2.0 * reach <= limits::FOLDING_BUDGET as f64 && reach <= 512.0 && from < f64::from(i32::MAX);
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
        let taps = || (1 - reach as i64..=reach as i64).map(|tap| tap as f64);
        let weight = |source: f64, tap: f64| match source.floor() + tap {
            position if self.exclude_outside && !(0.0..from).contains(&position) => 0.0,
            position => self.kernel((position - source).abs() * stretch),
        };
        let totals: Vec<f64> = sources.iter().map(|&source| taps().map(|tap| weight(source, tap)).sum()).collect();
        let mut terms = Vec::new();
        for tap in taps() {
            let weights = sources.iter().zip(&totals).map(|(&source, total)| weight(source, tap) / total);
            let weights = b.constant(&Tensor::from_f64(DType::F32, vec![sources.len()], weights)?)?;
            let weights = along(b, weights, axis, b.rank(x))?;
            let samples = gather(b, &|source| source.floor() + tap)?;
            terms.push(b.mul(samples, weights)?);
        }
        terms[1..].iter().try_fold(terms[0], |sum, &term| b.add(sum, term))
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
