//! A quick copy of a transposed weight. Only recipes use it, so the oracle that checks their results stays naive.

use super::array::Array;
use crate::graph::tensor::Offsets;

/// Rows that are copied together. Each cache line of the source then serves them all.
const BAND_ROWS: usize = 16;
/// Keeps a band to a few megabytes.
const MOST_COLUMNS: usize = 1 << 18;

/// The bytes in row-major order, a band of rows at a time, if the array is a stack of transposed matrices.
pub fn bands(array: &Array) -> Option<impl Iterator<Item = Vec<u8>>> {
    let (stack, &[rows, columns]) = array.shape.split_last_chunk()?;
    let (stack_strides, &[row_stride, column_stride]) = array.strides.split_last_chunk()?;
    if row_stride != 1 || column_stride < 0 || columns > MOST_COLUMNS {
        return None;
    }
    let copy = match array.dtype.bytes() {
        1 => band::<1>,
        2 => band::<2>,
        4 => band::<4>,
        _ => band::<8>,
    };
    let of_matrix = move |first: usize| {
        (0..rows).step_by(BAND_ROWS).map(move |row| {
            let height = BAND_ROWS.min(rows - row);
            copy(&array.bytes, first + row, height, columns, column_stride as usize)
        })
    };
    Some(Offsets::new(stack, stack_strides, array.offset).flat_map(of_matrix))
}

/// `first` and `column_stride` count elements of `WIDTH` bytes.
fn band<const WIDTH: usize>(source: &[u8], first: usize, rows: usize, columns: usize, column_stride: usize) -> Vec<u8> {
    let source = source.as_chunks::<WIDTH>().0;
    let mut band = vec![[0; WIDTH]; rows * columns];
    for column in 0..columns {
        for (row, element) in source[first + column * column_stride..][..rows].iter().enumerate() {
            band[row * columns + column] = *element;
        }
    }
    band.into_flattened()
}
