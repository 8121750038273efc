//! GridSample, a weighted sum of gathers around each point of a grid, and AffineGrid, which makes such grids.

use super::resize::cubic_weight;
use super::{OnnxNode, along, dims};
use crate::graph::error::{Result, ensure};
use crate::graph::{BinaryOp, Builder, DType, Expr, Value};

/// The most samples in one sum: a cubic in three dimensions.
const MOST_SAMPLES: usize = 64;

struct Sampling {
    mode: &'static str,
    padding: &'static str,
    aligns_corners: bool,
}

/// One of the positions that are read for each point, on some of the axes.
#[derive(Clone, Copy)]
struct Tap {
    /// An i32 that is always in range.
    index: Value,
    weight: Value,
    /// Where it stands for a zero.
    is_outside: Value,
}

pub fn grid_sample(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    let grid = n.input(1)?;
    let method = Sampling {
        mode: n.choice("mode", &["linear", "nearest", "cubic", "bilinear", "bicubic"])?.trim_start_matches("bi"),
        padding: n.choice("padding_mode", &["zeros", "border", "reflection"])?,
        aligns_corners: n.flag("align_corners", false)?,
    };
    let rank = b.rank(x);
    let fits = rank > 2 && b.rank(grid) == rank && b.dim(grid, rank - 1).is(rank as i64 - 2);
    ensure!(fits, "the grid {:?} needs the rank of {:?}, and a coordinate for each axis", b.shape(grid), b.shape(x));
    b.agree((x, 0), (grid, 0), "the input and the grid must have one batch")?;
    let shape = b.shape(x);
    let points = b.shape(grid)[1..rank - 1].to_vec();
    let area = Expr::product(&shape[2..]);
    b.require(area.clone(), i64::from(i32::MAX).into())?;
    let planes = b.view_as(x, vec![shape[0].clone(), shape[1].clone(), area])?;
    let grid = b.view_as(grid, vec![shape[0].clone(), Expr::ONE, Expr::product(&points), b.dim(grid, rank - 1)])?;

    let mut taps: Vec<Tap> = Vec::new();
    // The coordinates run from the last axis to the first.
    for (size, nth) in shape[2..].iter().zip((0..rank as i64 - 2).rev()) {
        let coordinate = b.narrow(grid, 3, nth.into(), Expr::ONE).and_then(|it| b.squeeze(it, &[3]))?;
        let own = b.widen(coordinate).and_then(|coordinate| method.taps(b, coordinate, size))?;
        ensure!(
            taps.len() * own.len() <= MOST_SAMPLES,
            "{} sampling on {} axes is not supported",
            method.mode,
            rank - 2
        );
        let pairs = taps.iter().flat_map(|outer| own.iter().map(move |inner| (outer, inner)));
        let joined = pairs.map(|(outer, inner)| outer.then(b, inner, size)).collect::<Result<Vec<_>>>()?;
        taps = if taps.is_empty() { own } else { joined };
    }
    let sampled = [shape[0].clone(), shape[1].clone(), Expr::product(&points)];
    let term = |tap: &Tap| {
        let mut samples = b.broadcast(tap.index, &sampled).and_then(|index| b.indirect_load(planes, index, 2))?;
        if method.padding == "zeros" {
            samples = b.number_where(tap.is_outside, 0.0, samples)?;
        }
        if method.mode == "nearest" {
            return Ok(samples);
        }
        b.cast(samples, b.dtype(tap.weight)).and_then(|samples| b.mul(samples, tap.weight))
    };
    let terms = taps.iter().map(term).collect::<Result<Vec<_>>>()?;
    let y = b.sum_of(&terms).and_then(|sum| b.cast(sum, b.dtype(x)))?;
    b.view_as(y, [&shape[..2], &points].concat())
}

impl Tap {
    /// This tap together with one on the next axis, which has `size` positions.
    fn then(&self, b: &mut Builder, inner: &Tap, size: &Expr) -> Result<Tap> {
        let stride = b.size_value(size.clone(), DType::I32)?;
        Ok(Tap {
            index: b.mul(self.index, stride).and_then(|start| b.add(start, inner.index))?,
            weight: b.mul(self.weight, inner.weight)?,
            is_outside: b.or(self.is_outside, inner.is_outside)?,
        })
    }
}

impl Sampling {
    /// The taps on one axis, for coordinates on which the input spans -1 to 1.
    fn taps(&self, b: &mut Builder, coordinate: Value, size: &Expr) -> Result<Vec<Tap>> {
        let span = b.size_value(size - i64::from(self.aligns_corners), b.dtype(coordinate))?;
        let edge = if self.aligns_corners { 0.0 } else { -0.5 };
        let twice = b.with_number(coordinate, BinaryOp::Add, 1.0).and_then(|shifted| b.mul(shifted, span))?;
        let position = b.affine(twice, 0.5, edge)?;
        let last = b.size_value(size - 1, DType::I32)?;
        let tap = |b: &mut Builder, mut position: Value, weight: Value| {
            if self.padding == "reflection" {
                position = reflected(b, position, edge, span)?;
            }
            // The cast saturates, and makes 0 of NaN.
            let whole = b.round(position).and_then(|whole| b.cast(whole, DType::I32))?;
            let index = b.relu(whole).and_then(|raised| b.min(raised, last))?;
            Ok(Tap { index, weight, is_outside: b.ne(index, whole)? })
        };
        if self.mode == "nearest" {
            let one = b.splat(position, 1.0)?;
            return Ok(vec![tap(b, position, one)?]);
        }
        let base = b.floor(position)?;
        let rest = b.sub(position, base)?;
        let neighbour = |offset: i32| {
            let distance = b.with_number(rest, BinaryOp::Sub, offset.into()).and_then(|signed| b.abs(signed))?;
            let weight = match self.mode {
                "linear" => b.number_then(1.0, BinaryOp::Sub, distance)?,
                _ => cubic_weight(b, distance, -0.75)?,
            };
            let position = b.with_number(base, BinaryOp::Add, offset.into())?;
            tap(b, position, weight)
        };
        if self.mode == "linear" { 0..=1 } else { -1..=2 }.map(neighbour).collect()
    }
}

/// `position`, mirrored at `edge` and at `edge + span` until it lies between them.
fn reflected(b: &mut Builder, position: Value, edge: f64, span: Value) -> Result<Value> {
    let period = b.scale(span, 2.0).and_then(|period| b.with_number(period, BinaryOp::Max, 1.0))?;
    let distance = b.with_number(position, BinaryOp::Sub, edge)?;
    let periods = b.div(distance, period).and_then(|periods| b.round(periods))?;
    let signed = b.mul(periods, period).and_then(|nearest| b.sub(distance, nearest))?;
    b.abs(signed).and_then(|within| b.with_number(within, BinaryOp::Add, edge))
}

pub fn affine_grid(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let sizes = n.sizes(b, 1, "size")?;
    crate::graph::verify::verify_shape(&sizes)?;
    let aligns_corners = n.flag("align_corners", false)?;
    b.in_f32(n.input(0)?, |b, theta| {
        let [batch, rows, columns] = dims(b, theta)?;
        let axes = sizes.len() as i64 - 2;
        let fits = axes > 0 && rows.is(axes) && columns.is(axes + 1);
        ensure!(fits, "the matrices {:?} do not suit the size {sizes:?}", b.shape(theta));
        let column_shape = [vec![batch], vec![Expr::ONE; axes as usize], vec![rows]].concat();
        let column = |b: &mut Builder, nth: i64| {
            b.narrow(theta, 2, nth.into(), Expr::ONE).and_then(|column| b.view_as(column, column_shape.clone()))
        };
        let mut grid = column(b, axes)?;
        for (axis, size) in sizes[2..].iter().enumerate() {
            // (2 i + 1 - size) / size, or with aligned corners (2 i - span) / span.
            let span = (size - i64::from(aligns_corners)).at_least(1);
            let span = b.size_value(span, b.dtype(theta))?;
            let steps = b.iota([size], 0).and_then(|steps| b.cast(steps, b.dtype(theta)))?;
            let share = b.affine(steps, 2.0, if aligns_corners { 0.0 } else { 1.0 }).and_then(|it| b.div(it, span))?;
            let coordinate =
                b.with_number(share, BinaryOp::Sub, 1.0).and_then(|it| along(b, it, axis + 1, sizes.len()))?;
            let term = column(b, axes - 1 - axis as i64).and_then(|column| b.mul(column, coordinate))?;
            grid = b.add(grid, term)?;
        }
        Ok(grid)
    })
}
