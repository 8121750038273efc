//! Draws scatters.

use super::{Draw, Drawn, is_float};
use ascfuse::{Combine, GraphError, Value};

const MOST_UPDATES: i64 = 1500;

impl Draw<'_> {
    /// Scatters into a new input that is shaped `like` a value, and has the result written over it.
    pub fn update_in_place(&mut self, like: Value) -> Result<(), GraphError> {
        let shape: Vec<i64> = self.b.shape(like).iter().map(|size| self.size(size)).collect();
        if shape.is_empty() || shape.contains(&0) {
            return Ok(());
        }
        let shape: Vec<_> = shape.into_iter().map(|size| self.fixed_or_symbolic(size)).collect();
        let [old, new] = ["old", "new"].map(|name| format!("g{}_{name}", self.seed));
        let data = self.b.input(&old, self.b.dtype(like), shape)?;
        let updated = self.scatter(data)?;
        self.b.output(&new, updated);
        self.b.alias(&new, &old);
        Ok(())
    }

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
