//! Convolutions and pooling, over any number of spatial axes.

use super::products::multiply;
use super::{Float, floats, from_floats, zeros};
use crate::graph::error::{Result, ensure};
use crate::graph::library::Window;
use crate::graph::tensor::coordinates;
use crate::graph::{DType, Expr, LibraryCall, Tensor};

/// Which element of a plane each tap of each window reads.
struct Taps {
    /// The spatial shape of the result.
    output: Vec<usize>,
    windows: usize,
    /// By tap, then by window: a position in the plane, or one of the two marks.
    sources: Vec<isize>,
}

impl Taps {
    const PADDING: isize = -1;
    const BEYOND_PADDING: isize = -2;

    fn new(call: &LibraryCall, shape: &[usize], kernel: &[i64]) -> Result<Self> {
        let axes = Window::of(call, &shape.iter().map(|&size| Expr::from(size as i64)).collect::<Vec<_>>(), kernel)?;
        let number = |expr: &Expr| expr.as_const().unwrap_or(0);
        let output: Vec<usize> = axes.iter().map(|axis| number(&axis.output).max(0) as usize).collect();
        // A transposed convolution slides its windows over the result.
        let (grid, plane) =
            if call.op == "ConvTranspose" { (&shape[2..], &output[..]) } else { (&output[..], &shape[2..]) };
        let sizes: Vec<usize> = axes.iter().map(|axis| axis.size as usize).collect();
        Tensor::reserve(DType::I64, &[&sizes[..], grid].concat())?;
        let windows = grid.iter().product();
        let mut sources = Vec::new();
        for tap in (0..sizes.iter().product()).map(|tap| coordinates(tap, &sizes)) {
            sources.extend((0..windows).map(|window| {
                let window = coordinates(window, grid);
                let mut flat = 0;
                let mut mark = 0;
                for (index, axis) in axes.iter().enumerate() {
                    let at =
                        window[index] as i64 * axis.stride + tap[index] as i64 * axis.dilation - number(&axis.before);
                    let extent = plane[index] as i64;
                    match at {
                        _ if at >= extent + number(&axis.after) => mark = Self::BEYOND_PADDING,
                        _ if at < 0 || at >= extent => mark = mark.min(Self::PADDING),
                        _ => flat = flat * extent + at,
                    }
                }
                if mark < 0 { mark } else { flat as isize }
            }));
        }
        Ok(Self { output, windows, sources })
    }

    fn of_window(&self, window: usize) -> impl Iterator<Item = isize> + Clone {
        self.sources[window..].iter().step_by(self.windows).copied()
    }
}

/// What both kinds of convolution start from: the taps, the result's shape, and the result filled with the bias.
fn prepare<T: Float>(call: &LibraryCall, x: &[Tensor], channels: usize) -> Result<(Taps, Vec<usize>, Vec<T>)> {
    ensure!(x[0].dtype().is_float(), "{} takes floats, not {}", call.op, x[0].dtype());
    let kernel: Vec<i64> = x[1].shape()[2..].iter().map(|&size| size as i64).collect();
    let taps = Taps::new(call, x[0].shape(), &kernel)?;
    let shape = [&[x[0].shape()[0], channels], &taps.output[..]].concat();
    let mut out = zeros(&shape)?;
    if let Some(bias) = x.get(2) {
        let planes = out.chunks_mut(taps.output.iter().product::<usize>().max(1));
        planes.zip(floats(bias).iter().cycle()).for_each(|(plane, &bias)| plane.fill(bias));
    }
    Ok((taps, shape, out))
}

pub fn convolution(call: &LibraryCall, x: &[Tensor]) -> Result<Vec<Tensor>> {
    if x[0].dtype() == DType::F64 { by_columns::<f64>(call, x) } else { by_columns::<f32>(call, x) }
}

pub fn transposed_convolution(call: &LibraryCall, x: &[Tensor]) -> Result<Vec<Tensor>> {
    if x[0].dtype() == DType::F64 { into_windows::<f64>(call, x) } else { into_windows::<f32>(call, x) }
}

/// Gathers each group's windows into columns, and multiplies them by its weights.
fn by_columns<T: Float>(call: &LibraryCall, x: &[Tensor]) -> Result<Vec<Tensor>> {
    let (taps, shape, mut out) = prepare::<T>(call, x, x[1].shape()[0])?;
    let input = floats(&x[0]);
    let weights = floats(&x[1]);
    let groups = call.int("group", 1) as usize;
    let filters = shape[1] / groups;
    let channels = x[1].shape()[1];
    let plane = x[0].shape()[2..].iter().product::<usize>();
    let depth: usize = x[1].shape()[1..].iter().product();
    let mut columns = zeros(&[depth, taps.windows])?;
    for (group, out) in out.chunks_mut((filters * taps.windows).max(1)).enumerate() {
        for (channel, rows) in columns.chunks_mut(taps.sources.len()).enumerate() {
            let plane = &input[(group * channels + channel) * plane..];
            rows.iter_mut()
                .zip(&taps.sources)
                .for_each(|(cell, &at)| *cell = if at < 0 { T::zero() } else { plane[at as usize] });
        }
        let weights = &weights[group % groups * filters * depth..][..filters * depth];
        multiply(weights, &columns, [filters, depth, taps.windows], [false; 2], out);
    }
    Ok(vec![from_floats(x[0].dtype(), shape, &out)?])
}

/// Multiplies first, then adds each column to the window that it belongs to.
fn into_windows<T: Float>(call: &LibraryCall, x: &[Tensor]) -> Result<Vec<Tensor>> {
    let groups = call.int("group", 1) as usize;
    let filters = x[1].shape()[1];
    let (taps, shape, mut out) = prepare::<T>(call, x, filters * groups)?;
    let input = floats(&x[0]);
    let weights = floats(&x[1]);
    let channels = x[1].shape()[0] / groups;
    let depth: usize = x[1].shape()[1..].iter().product();
    let plane: usize = taps.output.iter().product();
    for (group, out) in out.chunks_mut((filters * plane).max(1)).enumerate() {
        let mut columns = zeros(&[depth, taps.windows])?;
        let weights = &weights[group % groups * channels * depth..][..channels * depth];
        let input = &input[group * channels * taps.windows..][..channels * taps.windows];
        multiply(weights, input, [depth, channels, taps.windows], [true, false], &mut columns);
        for (plane, rows) in out.chunks_mut(plane).zip(columns.chunks(taps.sources.len().max(1))) {
            rows.iter()
                .zip(&taps.sources)
                .filter(|(_, at)| **at >= 0)
                .for_each(|(&term, &at)| plane[at as usize] = plane[at as usize] + term);
        }
    }
    Ok(vec![from_floats(x[0].dtype(), shape, &out)?])
}

pub fn ensure_well_defined(call: &LibraryCall, shape: &[Expr]) -> Result<()> {
    ensure!(
        !call.has_disputed_divisor(shape),
        "with `ceil_mode` and `count_include_pad`, a dilated window reaches past the padding, and runtimes disagree on \
         its divisor; clear one of the two, or pad explicitly"
    );
    Ok(())
}

pub fn pool(call: &LibraryCall, x: &[Tensor]) -> Result<Vec<Tensor>> {
    let input = floats::<f64>(&x[0]);
    let from = x[0].shape();
    let taps = Taps::new(call, from, call.ints("kernel_shape").unwrap_or_default())?;
    let shape = [&from[..2], &taps.output[..]].concat();
    let plane = from[2..].iter().product::<usize>();
    let counts_padding = call.int("count_include_pad", 0) != 0;
    let power = call.int("p", 2) as f64;
    let mut out = zeros(&shape)?;
    let mut positions = Vec::new();
    for (at, out) in out.iter_mut().enumerate() {
        let first = at / taps.windows * plane;
        let sources = taps.of_window(at % taps.windows);
        let inside = sources.clone().filter_map(|source| usize::try_from(source).ok());
        let values = inside.clone().map(|source| input[first + source]);
        *out = match &*call.op {
            "MaxPool" => {
                let beats = |next: f64, best: f64| next > best || next.is_nan() && !best.is_nan();
                let best = inside
                    .reduce(|best, next| if beats(input[first + next], input[first + best]) { next } else { best });
                if call.results.len() > 1 {
                    positions.push(best.map_or(-1, |best| (first + stored_position(call, best, &from[2..])) as i64));
                }
                best.map_or(f64::NEG_INFINITY, |best| input[first + best])
            }
            "LpPool" => values.map(|value| value.abs().powf(power)).sum::<f64>().powf(power.recip()),
            _ => {
                let count = sources.filter(|&source| source >= 0 || counts_padding && source == Taps::PADDING).count();
                values.sum::<f64>() / count as f64
            }
        };
    }
    let positions = (call.results.len() > 1).then(|| Tensor::from_i64(DType::I64, shape.clone(), positions));
    [from_floats(x[0].dtype(), shape, &out)].into_iter().chain(positions).collect()
}

/// MaxPool may ask for its positions in column-major order.
fn stored_position(call: &LibraryCall, position: usize, plane: &[usize]) -> usize {
    match call.int("storage_order", 0) {
        0 => position,
        _ => coordinates(position, plane).iter().zip(plane).rev().fold(0, |flat, (at, extent)| flat * extent + at),
    }
}
