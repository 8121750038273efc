//! Matrix products.

use super::{Float, floats, from_floats, zeros};
use crate::graph::error::Result;
use crate::graph::tensor::{Offsets, dense_strides};
use crate::graph::{BinaryOp, DType, LibraryCall, Scalar, Tensor};
use ndarray::{ArrayView2, ArrayViewMut2, ShapeBuilder, linalg::general_mat_mul};

/// `out += a * b`, for dense matrices. `flipped` says which of the two are stored transposed.
pub(super) fn multiply<T: Float>(a: &[T], b: &[T], [m, k, n]: [usize; 3], flipped: [bool; 2], out: &mut [T]) {
    const FITS: &str = "the graph has checked the shapes";
    let a = ArrayView2::from_shape((m, k).set_f(flipped[0]), a).expect(FITS);
    let b = ArrayView2::from_shape((k, n).set_f(flipped[1]), b).expect(FITS);
    general_mat_mul(T::one(), &a, &b, T::one(), &mut ArrayViewMut2::from_shape((m, n), out).expect(FITS));
}

/// The positions, in an array of `from`, of the elements of its broadcast to `shape`.
fn broadcast_positions(from: &[usize], shape: &[usize]) -> Offsets {
    let own = from.iter().zip(dense_strides(from)).map(|(&size, stride)| if size == 1 { 0 } else { stride });
    Offsets::new(shape, &std::iter::repeat_n(0, shape.len() - from.len()).chain(own).collect::<Vec<_>>(), 0)
}

/// The products of each pair of matrices: in f32 or f64 for floats, and wrapping for integers.
fn products(
    x: &[Tensor],
    pairs: impl Iterator<Item = (usize, usize)>,
    sizes: [usize; 3],
    flipped: [bool; 2],
    shape: Vec<usize>,
) -> Result<Tensor> {
    let [m, k, n] = sizes;
    let dtype = x[0].dtype();
    match dtype.widened() {
        DType::F64 => return float_products::<f64>(x, pairs, sizes, flipped, shape),
        DType::F32 => return float_products::<f32>(x, pairs, sizes, flipped, shape),
        _ => {}
    }
    let values = pairs.flat_map(|(first, second)| {
        (0..m * n).map(move |at| {
            let row = at / n;
            let column = at % n;
            let terms = (0..k).map(|inner| {
                let a = x[0].get(first * m * k + if flipped[0] { inner * m + row } else { row * k + inner });
                let b = x[1].get(second * k * n + if flipped[1] { column * k + inner } else { inner * n + column });
                a.to_int().wrapping_mul(b.to_int())
            });
            Scalar::from_int(dtype, terms.fold(0, i128::wrapping_add))
        })
    });
    Tensor::from_scalars(dtype, shape, values)
}

fn float_products<T: Float>(
    x: &[Tensor],
    pairs: impl Iterator<Item = (usize, usize)>,
    sizes: [usize; 3],
    flipped: [bool; 2],
    shape: Vec<usize>,
) -> Result<Tensor> {
    let [m, k, n] = sizes;
    let a = floats::<T>(&x[0]);
    let b = floats(&x[1]);
    let mut out = zeros(&shape)?;
    for (out, (first, second)) in out.chunks_mut((m * n).max(1)).zip(pairs) {
        multiply(&a[first * m * k..][..m * k], &b[second * k * n..][..k * n], sizes, flipped, out);
    }
    from_floats(T::DTYPE, shape, &out)
}

pub fn matmul(_: &LibraryCall, x: &[Tensor]) -> Result<Vec<Tensor>> {
    let a = x[0].shape();
    let b = x[1].shape();
    let a_batch = &a[..a.len().saturating_sub(2)];
    let b_batch = &b[..b.len().saturating_sub(2)];
    let size = |batch: &[usize], back: usize| batch.len().checked_sub(back).map_or(1, |axis| batch[axis]);
    let batch = (1..=a_batch.len().max(b_batch.len())).rev();
    let batch: Vec<usize> =
        batch.map(|back| if size(a_batch, back) == 1 { size(b_batch, back) } else { size(a_batch, back) }).collect();
    let m = (a.len() > 1).then(|| a[a.len() - 2]);
    let n = (b.len() > 1).then(|| b[b.len() - 1]);
    let shape = batch.iter().copied().chain(m).chain(n).collect();
    let pairs = broadcast_positions(a_batch, &batch).zip(broadcast_positions(b_batch, &batch));
    let product = products(x, pairs, [m.unwrap_or(1), a[a.len() - 1], n.unwrap_or(1)], [false; 2], shape)?;
    let dtype = x[0].dtype();
    Ok(vec![if product.dtype() == dtype {
        product
    } else {
        from_floats(dtype, product.shape().to_vec(), &floats::<f32>(&product))?
    }])
}

pub fn gemm(call: &LibraryCall, x: &[Tensor]) -> Result<Vec<Tensor>> {
    let flipped = [call.int("transA", 0) != 0, call.int("transB", 0) != 0];
    let rows = usize::from(flipped[0]);
    let inner = usize::from(flipped[1]);
    let m = x[0].shape()[rows];
    let k = x[0].shape()[1 - rows];
    let n = x[1].shape()[1 - inner];
    let product = products(x, [(0, 0)].into_iter(), [m, k, n], flipped, vec![m, n])?;
    let dtype = x[0].dtype();
    let alpha = call.float("alpha", 1.0);
    let beta = call.float("beta", 1.0);
    let mut addends =
        x.get(2).filter(|_| beta != 0.0).map(|c| broadcast_positions(c.shape(), &[m, n]).map(|at| c.get(at)));
    let values = product.scalars().map(|value| {
        let addend = addends.as_mut().and_then(Iterator::next).unwrap_or(Scalar::from_int(dtype, 0));
        if !dtype.is_float() && alpha.fract() == 0.0 && beta.fract() == 0.0 {
            let scaled = |value, factor: f64| BinaryOp::Mul.apply(value, Scalar::from_int(dtype, factor as i128));
            return BinaryOp::Add.apply(scaled(value, alpha), scaled(addend, beta));
        }
        Scalar::from_f64(dtype, alpha * value.to_f64() + beta * addend.to_f64())
    });
    Ok(vec![Tensor::from_scalars(dtype, vec![m, n], values)?])
}
