//! Draws matrix products and attention, with views on their operands, odd sizes, masks and epilogues.

use super::{Draw, Drawn, is_float};
use ascfuse::{DType, Expr, GraphError, Value};

const SIDES: [i64; 14] = [1, 2, 5, 8, 16, 17, 31, 33, 48, 64, 100, 130, 257, 520];
const KEYS: [i64; 8] = [3, 19, 64, 130, 300, 1030, 2100, 3300];
const HEAD_SIZES: [i64; 7] = [8, 20, 32, 64, 80, 128, 256];
/// The multiplications of a product, for each element that a graph's tensors may have.
const WORK: i64 = 24;

impl Draw<'_> {
    /// One or two products that share their left factor, which may be `earlier`.
    pub fn products(&mut self, earlier: Value) -> Result<(), GraphError> {
        let dtype = self.dtype(&[DType::F16, DType::F16, DType::BF16, DType::F32, DType::I8]);
        let shape = self.b.shape(earlier);
        let left = if (1..=4).contains(&shape.len()) && self.rng.u8(..3) == 0 {
            let bounded = self.b.cast(earlier, DType::F32).and_then(|x| self.b.tanh(x))?;
            let spread = self.with_number(bounded, ascfuse::Builder::mul, 3.0)?;
            self.b.cast(spread, dtype)?
        } else {
            let mut shape: Vec<Expr> = (0..self.pick(&[0, 0, 1, 2])).map(|_| self.extent(3)).collect();
            for _ in 0..2 {
                shape.push(self.side(&SIDES, self.most_elements / self.elements(&shape)));
            }
            self.factor(dtype, shape)?
        };
        let shape = self.b.shape(left);
        let columns = self.side(&SIDES, WORK * self.room(left));
        let mut y = self.product(left, &shape, &columns)?;
        if self.rng.u8(..4) == 0 {
            let other = self.product(left, &shape, &columns)?;
            match self.rng.bool() {
                true => y = self.b.cast(other, self.b.dtype(y)).and_then(|other| self.b.mul(y, other))?,
                false => self.b.output(&format!("g{}_second_product", self.seed), other),
            }
        }
        self.finish(y, "product")
    }

    fn product(&mut self, left: Value, shape: &[Expr], columns: &Expr) -> Drawn {
        let dtype = self.b.dtype(left);
        let batch = &shape[..shape.len().saturating_sub(2)];
        let own_batch = &batch[self.rng.usize(..=batch.len())..];
        let right = self.factor(dtype, [own_batch, &[shape[shape.len() - 1].clone(), columns.clone()]].concat())?;
        let wide = match dtype {
            DType::I8 => DType::I32,
            _ => self.pick(&[dtype, dtype, self.wide]),
        };
        let [left, right] = [left, right].map(|factor| self.b.cast(factor, wide));
        let product = self.b.matmul(left?, right?)?;
        if self.rng.bool() {
            return Ok(product);
        }
        self.input(wide, vec![columns.clone()]).and_then(|bias| self.b.add(product, bias))
    }

    pub fn attention(&mut self) -> Result<(), GraphError> {
        let dtype = self.dtype(&[DType::F16, DType::BF16, DType::F32]);
        let batch = self.extent(2);
        let key_heads = self.pick(&[1, 1, 2, 3]);
        let sharing = self.pick(&[1, 1, 2]);
        let heads = self.size(&batch) * key_heads * sharing;
        let depth = self.pick(&HEAD_SIZES);
        let width = if self.rng.u8(..4) == 0 { self.pick(&HEAD_SIZES) } else { depth };
        let keys = self.side(&KEYS, 4 * self.most_elements / (heads * depth.max(width)));
        let queries = self.side(&SIDES, self.most_elements / (heads * self.size(&keys)));

        let of_heads =
            |heads: i64, length: &Expr, size: i64| vec![batch.clone(), heads.into(), length.clone(), size.into()];
        let query = self.factor(dtype, of_heads(key_heads * sharing, &queries, depth))?;
        let [key, value] = [depth, width].map(|size| {
            let own = self.factor(dtype, of_heads(key_heads, &keys, size))?;
            let mut repeated = self.b.shape(own);
            repeated.insert(2, sharing.into());
            let repeated = self.b.unsqueeze(own, &[2]).and_then(|own| self.b.broadcast(own, repeated))?;
            self.b.reshape(repeated, of_heads(key_heads * sharing, &keys, size))
        });
        let key = self.b.transpose(key?, &[0, 1, 3, 2])?;
        let mut scores = self.b.matmul(query, key)?;
        if self.rng.bool() {
            scores = self.b.cast(scores, self.wide)?;
        }
        scores = self.with_number(scores, ascfuse::Builder::mul, (depth as f64).sqrt().recip())?;
        let scores = self.masked(scores, [queries, keys])?;
        let mut weights = self.b.softmax(scores, -1)?;
        if self.rng.u8(..3) == 0 {
            let is_nan = self.b.is_nan(weights)?;
            let zero = self.b.scalar(self.b.dtype(weights), 0.0)?;
            weights = self.b.select(is_nan, zero, weights)?;
        }
        let weights = self.b.cast(weights, dtype)?;
        let y = self.b.matmul(weights, value?)?;
        self.finish(y, "attention")
    }

    fn masked(&mut self, scores: Value, sides: [Expr; 2]) -> Drawn {
        let dtype = self.b.dtype(scores);
        let is_seen = match self.rng.u8(..6) {
            0 | 1 => {
                let query = self.b.iota(sides.to_vec(), 0)?;
                let shift = self.pick(&[0, 0, -2, 40]);
                let last = self.with_number(query, ascfuse::Builder::add, f64::from(shift))?;
                self.b.iota(sides.to_vec(), 1).and_then(|key| self.b.le(key, last))?
            }
            2 => self.input(DType::Bool, sides.to_vec())?,
            3 => {
                return self
                    .partner(scores)
                    .and_then(|bias| self.b.tanh(bias))
                    .and_then(|bias| self.b.add(scores, bias));
            }
            4 => return self.b.tanh(scores),
            _ => return Ok(scores),
        };
        self.b.scalar(dtype, f64::NEG_INFINITY).and_then(|hidden| self.b.select(is_seen, scores, hidden))
    }

    fn side(&mut self, sizes: &[i64], most: i64) -> Expr {
        let size = self.pick(&sizes[..sizes.partition_point(|&size| size <= most).max(1)]);
        self.fixed_or_symbolic(size)
    }

    fn factor(&mut self, dtype: DType, shape: Vec<Expr>) -> Drawn {
        let depth = self.rng.u8(..3);
        self.chain(dtype, shape, depth)
    }

    /// Makes `y` an output, after up to three further operators.
    fn finish(&mut self, mut y: Value, name: &str) -> Result<(), GraphError> {
        for _ in 0..self.rng.u8(..4) {
            y = match self.rng.u8(..8) {
                0 if self.b.dtype(y) != DType::Bool => self.b.relu(y),
                1 if is_float(self.b.dtype(y)) => self.b.gelu(y),
                2 => self.b.cast(y, DType::F32).and_then(|y| self.unary(y)),
                3 | 4 => self.binary(y),
                5 | 6 => self.view(y),
                _ => self.cast(y),
            }?;
        }
        self.b.output(&format!("g{}_{name}", self.seed), y);
        Ok(())
    }
}
