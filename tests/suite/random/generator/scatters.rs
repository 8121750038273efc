//! Draws scatters.

use super::{Draw, Drawn, is_float};
use ascfuse::{Combine, Value};

/// Some forms compare all pairs of updates.
const MOST_UPDATES: i64 = 1500;

impl Draw<'_> {
    /// Updates elements or rows of `data`, with repeated indices.
    pub fn scatter(&mut self, data: Value) -> Drawn {
        let dtype = self.b.dtype(data);
        let mut shape = self.b.shape(data);
        let Some(axis) = self.axis(data).filter(|_| shape.iter().all(|dim| self.size(dim) > 0)) else {
            return self.unary(data);
        };
        let choices = [Combine::Replace, Combine::Replace, Combine::Add, Combine::Max, Combine::Min, Combine::Mul];
        // Long products of floats overflow in one order and not in another.
        let combine = self.pick(&choices[..if is_float(dtype) { 5 } else { 6 }]);
        let combine = if dtype == ascfuse::DType::Bool { Combine::Replace } else { combine };
        let depth = self.rng.u8(..3);
        if self.rng.bool() {
            shape[axis] = self.extent(MOST_UPDATES.min(self.room(data) * self.size(&shape[axis])));
            let index = self.index(shape.clone())?;
            let updates = self.chain(dtype, shape, depth)?;
            return self.b.scatter(data, index, updates, axis as i64, combine);
        }
        let count = self.extent(MOST_UPDATES.min(self.room(data) * self.elements(&shape[..=axis])));
        let indices = self.index(vec![count.clone(), (axis as i64 + 1).into()])?;
        let updates = self.chain(dtype, [&[count], &shape[axis + 1..]].concat(), depth)?;
        self.b.scatter_nd(data, indices, updates, combine)
    }
}
