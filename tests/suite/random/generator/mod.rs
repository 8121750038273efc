//! Draws valid graphs at random: operators, ranks, odd sizes, dtypes, views, and chains on both sides of gathers.

mod products;
mod scatters;

use ascfuse::{Builder, DType, Dims, Expr, Graph, GraphError, PadMode, Tensor, Value};
use fastrand::Rng;
use std::ops::Range;

type Drawn = Result<Value, GraphError>;
type Unary = fn(&mut Builder, Value) -> Drawn;
type Binary = fn(&mut Builder, Value, Value) -> Drawn;

/// Keeps the reference quick, and is still several tiles on a few cores.
const MAX_ELEMENTS: i64 = 6000;
/// From this seed on, tensors have real sizes, most graphs reduce, and half of them are dynamic.
pub const FIRST_LARGE_SEED: u64 = 1_000_000;
/// The elements of a large graph's first input lie in this range of powers of two.
const LARGE_POWERS: Range<f64> = 14.0..20.0;
const LARGE_SIZES: [i64; 6] = [64, 256, 515, 2048, 5003, 40_001];
const SIZES: [i64; 20] = [1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 13, 16, 17, 32, 33, 65, 130, 777];
const DTYPES: [DType; 20] = {
    use DType::*;
    [F32, F32, F32, F32, F32, F16, F16, F16, F16, BF16, BF16, I8, I16, I32, I64, U8, U16, U32, U64, Bool]
};

/// The graphs of these seeds, side by side in one, and sizes for its dimensions. Building is most of a test's time.
/// With `has_doubles`, one graph in three has f64 in place of f32, and f32 in place of bf16.
pub fn graphs(seeds: Range<u64>, has_doubles: bool) -> (Graph, Dims) {
    let mut b = Builder::new();
    let mut dims = Dims::new();
    for seed in seeds {
        let mut rng = Rng::with_seed(seed);
        let is_large = seed >= FIRST_LARGE_SEED;
        let is_dynamic = rng.u8(..if is_large { 2 } else { 4 }) == 0;
        let most_elements = if is_large { large_elements(&mut rng) } else { MAX_ELEMENTS };
        let mut draw = Draw {
            b: &mut b,
            dims: &mut dims,
            rng,
            seed,
            is_large,
            is_dynamic,
            most_elements,
            wide: if has_doubles && seed % 3 == 0 { DType::F64 } else { DType::F32 },
            inputs: 0,
            values: Vec::new(),
        };
        draw.graph().unwrap_or_else(|error| panic!("seed {seed} drew an invalid graph: {error}"));
    }
    (b.finish().expect("the drawn graph is valid"), dims)
}

/// One graph in ten has the largest size.
fn large_elements(rng: &mut Rng) -> i64 {
    let share = (rng.f64() / 0.9).min(1.0);
    (LARGE_POWERS.start + share * (LARGE_POWERS.end - LARGE_POWERS.start)).exp2() as i64
}

struct Draw<'a> {
    b: &'a mut Builder,
    dims: &'a mut Dims,
    rng: Rng,
    seed: u64,
    is_large: bool,
    is_dynamic: bool,
    most_elements: i64,
    /// The widest float.
    wide: DType,
    inputs: usize,
    values: Vec<Value>,
}

fn is_float(dtype: DType) -> bool {
    matches!(dtype, DType::F64 | DType::F32 | DType::F16 | DType::BF16)
}

impl Draw<'_> {
    fn small_shape(&mut self) -> Vec<Expr> {
        let rank = self.pick(&[0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 3, 3, 4, 4, 4, 5, 6, 8]);
        let mut shape = Vec::new();
        let mut room = self.most_elements;
        for _ in 0..rank {
            shape.push(self.extent(room.min(if rank > 4 { 4 } else { room })));
            room /= self.size(&shape[shape.len() - 1]).max(1);
        }
        shape
    }

    /// Uses up the graph's elements: each axis takes a random share of the digits that are left.
    fn large_shape(&mut self) -> Vec<Expr> {
        let rank = self.pick(&[1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5]);
        let mut shape = Vec::new();
        let mut room = self.most_elements;
        for axes_left in (1..=rank).rev() {
            let share = if axes_left == 1 { 1.0 } else { self.rng.f64() * 2.0 / f64::from(axes_left) };
            let mut size = ((room as f64).powf(share) as i64).clamp(1, room);
            if size > 64 && self.rng.u8(..3) == 0 {
                size -= size % 64;
            }
            room /= size;
            shape.push(self.fixed_or_symbolic(size));
        }
        shape
    }

    fn graph(&mut self) -> Result<(), GraphError> {
        let mut shape = if self.is_large { self.large_shape() } else { self.small_shape() };
        self.rng.shuffle(&mut shape);
        let dtype = self.dtype(&DTYPES);
        let mut x = self.input(dtype, shape)?;
        let steps = self.rng.usize(1..8);
        let early_reduction = (self.is_large && self.rng.u8(..4) > 0).then(|| self.rng.usize(..steps.min(3)));
        for step in 0..steps {
            self.values.push(x);
            x = match self.rng.u8(..20) {
                _ if early_reduction == Some(step) => self.reduction(x),
                0..3 => self.unary(x),
                3..7 => self.binary(x),
                7 => self.cast(x),
                8..12 => self.view(x),
                12..14 => self.join(x),
                14..18 => self.gather(x),
                _ => self.reduction(x),
            }?;
        }
        self.b.output(&format!("g{}_y", self.seed), x);
        for extra in 0..self.pick(&[0, 0, 1, 2]) {
            let value = self.pick(&self.values.clone());
            self.b.output(&format!("g{}_extra{extra}", self.seed), value);
        }
        if self.rng.u8(..4) == 0 {
            let value = self.pick(&self.values.clone());
            self.rows_in_two_ways(value)?;
        }
        match self.rng.u8(..12) {
            0..3 => self.products(x)?,
            3 => self.attention()?,
            4 | 5 => {
                let scattered = self.scatter(x)?;
                let y = self.view(scattered)?;
                self.b.output(&format!("g{}_scattered", self.seed), y);
            }
            6 => self.update_in_place(x)?,
            _ => {}
        }
        Ok(())
    }

    /// Outputs for which one flat nest is not enough: work along the last axis, and then either sums across the rows
    /// or rows of another length.
    fn rows_in_two_ways(&mut self, x: Value) -> Result<(), GraphError> {
        let shape = self.b.shape(x);
        if shape.len() < 2 || shape.iter().any(|dim| self.size(dim) == 0) {
            return Ok(());
        }
        let x = self.b.cast(x, self.wide)?;
        let x = self.b.tanh(x)?;
        let last = shape.len() as i64 - 1;
        let y = if self.rng.bool() { self.b.softmax(x, last)? } else { self.b.rms_norm(x, None, last, 1e-3)? };
        let other = match self.rng.u8(..4) {
            0 | 1 => {
                self.b.output(&format!("g{}_rows", self.seed), y);
                let terms = self.b.mul(x, y)?;
                self.b.reduce_sum(terms, &(0..last).collect::<Vec<_>>(), self.rng.bool())?
            }
            2 => self.b.slice(y, last, 0, self.rng.i64(1..=self.size(&shape[last as usize])), 1)?,
            _ => {
                let part = self.b.slice(y, last, 0, self.size(&shape[last as usize]), 2)?;
                self.reduction(part)?
            }
        };
        self.b.output(&format!("g{}_other", self.seed), other);
        Ok(())
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn dtype(&mut self, choices: &[DType]) -> DType {
        match self.pick(choices) {
            DType::F32 => self.wide,
            DType::BF16 if self.wide == DType::F64 => DType::F32,
            other => other,
        }
    }

    fn size(&self, dim: &Expr) -> i64 {
        dim.eval(&|name| self.dims.get(name).copied()).expect("every symbol has a size")
    }

    fn elements(&self, shape: &[Expr]) -> i64 {
        shape.iter().map(|dim| self.size(dim).max(1)).product()
    }

    /// By how much `x` may still grow.
    fn room(&self, x: Value) -> i64 {
        (self.most_elements / self.elements(&self.b.shape(x))).max(1)
    }

    fn fixed_extent(&mut self, most: i64) -> i64 {
        if self.is_large && self.rng.u8(..3) == 0 {
            return self.pick(&LARGE_SIZES).min(most).max(1);
        }
        self.pick(&SIZES[..SIZES.partition_point(|&size| size <= most.max(1))])
    }

    fn extent(&mut self, most: i64) -> Expr {
        let size = self.fixed_extent(most);
        self.fixed_or_symbolic(size)
    }

    fn fixed_or_symbolic(&mut self, size: i64) -> Expr {
        if !self.is_dynamic || self.rng.bool() {
            return size.into();
        }
        let name = format!("g{}_n{}_{}", self.seed, self.inputs, self.rng.u16(..));
        self.dims.insert(name.clone(), size);
        Expr::symbol(&name)
    }

    fn axis(&mut self, x: Value) -> Option<usize> {
        self.rng.choice(0..self.b.shape(x).len())
    }

    /// A new input: dense, or now and then a view with gaps, an offset and axes in any order.
    fn input(&mut self, dtype: DType, shape: Vec<Expr>) -> Drawn {
        self.inputs += 1;
        let name = format!("g{}_x{}", self.seed, self.inputs);
        if self.is_dynamic || self.rng.u8(..6) > 0 {
            return self.b.input(&name, dtype, shape);
        }
        let mut order = (0..shape.len()).rev().collect::<Vec<_>>();
        let mut strides = vec![0; shape.len()];
        let mut span = 1;
        if self.rng.bool() {
            self.rng.shuffle(&mut order);
        }
        for axis in order {
            if self.rng.u8(..8) > 0 {
                strides[axis] = span + self.pick(&[0, 0, 0, 1, 3]);
                span = strides[axis] * self.size(&shape[axis]).max(1);
            }
        }
        let offset = self.pick(&[0, 1, 5, 32]);
        self.b.strided_input(&name, dtype, shape, strides, offset)
    }

    /// A value of exactly this shape that reaches it from a new input through up to `depth` views and functions.
    fn chain(&mut self, dtype: DType, shape: Vec<Expr>, depth: u8) -> Drawn {
        let rank = shape.len();
        let mut from = shape.clone();
        let Some(axis) = self.rng.choice(0..rank).filter(|_| depth > 0) else { return self.input(dtype, shape) };
        match self.rng.u8(..7) {
            0 | 1 => {
                let perm = self.permutation(rank);
                perm.iter().zip(&shape).for_each(|(&axis, size)| from[axis as usize] = size.clone());
                self.chain(dtype, from, depth - 1).and_then(|x| self.b.transpose(x, &perm))
            }
            2 if self.elements(&shape) < self.most_elements => {
                let start = self.rng.i64(0..4);
                let step = self.pick(&[1, 1, 2, 3]);
                let end = &shape[axis] * step + start;
                from[axis] = &end + self.rng.i64(0..3);
                self.chain(dtype, from, depth - 1).and_then(|x| self.b.slice(x, axis as i64, start, end, step))
            }
            3 if shape[axis].as_const().is_some() || self.is_settled(&shape[axis]) => {
                from[axis] = 1.into();
                self.chain(dtype, from, depth - 1).and_then(|x| self.b.broadcast(x, shape))
            }
            4 if axis > 0 && shape.iter().all(|dim| dim.as_const().is_some()) => {
                from[axis - 1] = from.remove(axis) * &from[axis - 1];
                self.chain(dtype, from, depth - 1).and_then(|x| self.b.reshape(x, shape))
            }
            5 => {
                let source = if is_float(dtype) {
                    self.dtype(&DTYPES[..11])
                } else {
                    self.pick(&[DType::I32, DType::I64, self.wide])
                };
                self.chain(source, shape, depth - 1).and_then(|x| self.b.cast(x, dtype))
            }
            _ if dtype != DType::Bool => self.chain(dtype, shape, depth - 1).and_then(|x| self.b.abs(x)),
            _ => self.input(dtype, shape),
        }
    }

    /// Whether an earlier value has this size, so that the inputs show it.
    fn is_settled(&self, size: &Expr) -> bool {
        self.values.iter().any(|&value| self.b.shape(value).contains(size))
    }

    fn permutation(&mut self, rank: usize) -> Vec<i64> {
        let mut perm: Vec<i64> = (0..rank as i64).collect();
        self.rng.shuffle(&mut perm);
        perm
    }

    /// A second operand for `x`: an earlier value, a number, a constant, positions, or a new chain.
    fn partner(&mut self, x: Value) -> Drawn {
        let dtype = self.b.dtype(x);
        let mut shape = self.b.shape(x);
        let earlier: Vec<Value> =
            self.values.iter().copied().filter(|&it| it != x && self.b.shape(it) == shape).collect();
        match (self.rng.u8(..8), shape.last().and_then(Expr::as_const)) {
            (0..3, _) if !earlier.is_empty() => {
                let value = self.pick(&earlier);
                self.b.cast(value, dtype)
            }
            (3, _) => self.b.scalar(dtype, f64::from(self.rng.u8(1..12)) / 2.0),
            (4, Some(last)) => {
                let values: Vec<f64> = (0..last).map(|_| self.rng.f64() * 4.0).collect();
                self.b.constant(&Tensor::from_f64(dtype, vec![last as usize], values)?)
            }
            (5, Some(_)) => self.b.iota(shape, -1).and_then(|positions| self.b.cast(positions, dtype)),
            _ => {
                shape.drain(..self.pick(&[0, 0, 0, 1]).min(shape.len()));
                let depth = self.rng.u8(..3);
                self.chain(dtype, shape, depth)
            }
        }
    }

    fn with_number(&mut self, x: Value, function: Binary, number: f64) -> Drawn {
        self.b.scalar(self.b.dtype(x), number).and_then(|number| function(self.b, x, number))
    }

    /// At least a half, so that it can divide and be a base.
    fn positive(&mut self, x: Value) -> Drawn {
        self.b.abs(x).and_then(|size| self.with_number(size, Builder::add, 0.5))
    }

    fn unary(&mut self, x: Value) -> Drawn {
        use Builder as B;
        let (x, choices): (_, &[Unary]) = match (self.b.dtype(x), self.rng.u8(..4)) {
            (DType::Bool, _) => (x, &[B::not]),
            (dtype, _) if !is_float(dtype) => (x, &[B::neg, B::abs, B::not, B::sign, B::relu, B::square]),
            (_, 0) => (self.positive(x)?, &[B::sqrt, B::log, B::log2, B::log1p, B::rsqrt, B::reciprocal]),
            (_, 1) => {
                let bounded = self.with_number(x, B::min, 9.0).and_then(|x| self.with_number(x, B::max, -9.0))?;
                (bounded, &[B::exp, B::exp2, B::expm1, B::sin, B::cos, B::sinh])
            }
            (_, 2) => (x, &[B::neg, B::abs, B::relu, B::floor, B::ceil, B::trunc, B::round, B::sign]),
            _ => (x, &[B::sigmoid, B::tanh, B::erf, B::atan, B::gelu, B::gelu_tanh, B::silu, B::softplus]),
        };
        self.pick(choices)(self.b, x)
    }

    fn binary(&mut self, x: Value) -> Drawn {
        use Builder as B;
        let y = self.partner(x)?;
        let (x, y) = if self.rng.bool() { (x, y) } else { (y, x) };
        let (x, y, choices): (_, _, &[Binary]) = match (self.b.dtype(x), self.rng.u8(..8)) {
            (DType::Bool, _) => (x, y, &[B::and, B::or, B::xor, B::eq]),
            (_, 0) => {
                let holds = self.pick::<Binary>(&[B::lt, B::le, B::gt, B::ge, B::eq, B::ne])(self.b, x, y)?;
                return if self.rng.u8(..4) == 0 { Ok(holds) } else { self.b.select(holds, x, y) };
            }
            (dtype, 1 | 2) if !is_float(dtype) => {
                (x, y, &[B::div, B::rem, B::floor_mod, B::and, B::or, B::xor, B::shl, B::shr])
            }
            (_, 1) => (x, self.positive(y)?, &[B::div, B::div, B::copysign]),
            (_, 2) => (self.positive(x)?, self.b.tanh(y)?, &[B::pow, B::mul]),
            _ => (x, y, &[B::add, B::add, B::sub, B::mul, B::mul, B::min, B::max]),
        };
        self.pick(choices)(self.b, x, y)
    }

    fn cast(&mut self, x: Value) -> Drawn {
        let dtype = self.dtype(&DTYPES);
        self.b.cast(x, dtype)
    }

    fn view(&mut self, x: Value) -> Drawn {
        let mut shape = self.b.shape(x);
        let Some(axis) = self.axis(x) else { return self.b.unsqueeze(x, &[0]) };
        let size = self.size(&shape[axis]);
        match self.rng.u8(..8) {
            0..3 => {
                let perm = self.permutation(shape.len());
                self.b.transpose(x, &perm)
            }
            3 | 4 => {
                let first = self.rng.i64(0..=size / 2);
                let step = self.pick(&[1, 1, 1, 2, 3, -1, -2]);
                let last = self.rng.i64(first..=size + 1);
                let (start, end) = if step > 0 { (first, last + 1) } else { (last, first - size - 1) };
                self.b.slice(x, axis as i64, start, end, step)
            }
            5 if axis > 0 => {
                shape[axis - 1] = shape.remove(axis) * &shape[axis - 1];
                self.b.reshape(x, shape)
            }
            6 if shape.len() < 8 && shape[axis].as_const().is_some() && size > 0 => {
                let factor = self.pick(&(1..=size).filter(|factor| size % factor == 0).collect::<Vec<_>>());
                shape.splice(axis..=axis, [factor.into(), (size / factor).into()]);
                self.b.reshape(x, shape)
            }
            _ if shape.len() < 8 => {
                let axis = self.rng.usize(..=shape.len());
                shape.insert(axis, self.fixed_extent(self.room(x)).into());
                self.b.unsqueeze(x, &[axis as i64]).and_then(|x| self.b.broadcast(x, shape))
            }
            _ => Ok(x),
        }
    }

    /// Concat or Pad.
    fn join(&mut self, x: Value) -> Drawn {
        let dtype = self.b.dtype(x);
        let shape = self.b.shape(x);
        let Some(axis) = self.axis(x).filter(|_| self.room(x) > 1) else { return self.unary(x) };
        if self.rng.bool() {
            let mut pieces = vec![x];
            for _ in 0..self.rng.u8(1..4) {
                let mut shape = shape.clone();
                shape[axis] = self.extent(self.size(&shape[axis]) + 2);
                pieces.push(if self.rng.u8(..4) == 0 { x } else { self.chain(dtype, shape, 1)? });
            }
            self.rng.shuffle(&mut pieces);
            return self.b.concat(&pieces, axis as i64);
        }
        let mut before = vec![0; shape.len()];
        let mut after = vec![0; shape.len()];
        for axis in [axis, self.rng.usize(..shape.len())] {
            before[axis] = self.rng.i64(0..4);
            after[axis] = self.rng.i64(0..3);
        }
        match self.pick(&[PadMode::Constant, PadMode::Constant, PadMode::Edge, PadMode::Reflect, PadMode::Wrap]) {
            mode if mode != PadMode::Constant && shape.iter().all(|dim| self.size(dim) > 0) => {
                self.b.pad_from_edges(x, &before, &after, mode)
            }
            _ => self.b.scalar(dtype, 1.0).and_then(|one| self.b.pad(x, &before, &after, one)),
        }
    }

    fn gather(&mut self, table: Value) -> Drawn {
        let mut shape = self.b.shape(table);
        let Some(axis) = self.axis(table).filter(|&axis| self.size(&shape[axis]) > 0) else { return self.view(table) };
        let most = self.room(table) * self.size(&shape[axis]);
        match self.rng.u8(..8) {
            0..4 => {
                shape[axis] = self.extent(most);
                let other = self.rng.usize(..shape.len());
                if let Some(size @ 2..) = shape[other].as_const().filter(|_| self.rng.u8(..4) == 0) {
                    shape[other] = (size - 1).into();
                }
                self.index(shape).and_then(|index| self.b.indirect_load(table, index, axis as i64))
            }
            4 if shape.iter().take(2).all(|dim| self.size(dim) > 0) => {
                let depth = shape.len().min(2);
                let lookups = self.fixed_extent(self.room(table) * self.elements(&shape[..depth]));
                self.index(vec![lookups.into(), (depth as i64).into()])
                    .and_then(|index| self.b.gather_nd(table, index, 0))
            }
            _ => {
                let rank = self.pick(&[0, 1, 1, 1, 2, 2]).min(9 - shape.len());
                let lookups = (0..rank).map(|_| self.extent(if rank == 2 { most.isqrt() } else { most })).collect();
                self.index(lookups).and_then(|index| self.b.gather(table, index, axis as i64))
            }
        }
    }

    /// Indices: a chain from an input, sometimes looked up in a table of indices or the greater of two.
    fn index(&mut self, shape: Vec<Expr>) -> Drawn {
        let dtype = self.pick(&[DType::I32, DType::I64]);
        let depth = self.rng.u8(..4);
        let index = self.chain(dtype, shape.clone(), depth)?;
        match self.rng.u8(..10) {
            0 => self.input(dtype, vec![11.into()]).and_then(|map| self.b.gather(map, index, 0)),
            1 => self.input(dtype, shape).and_then(|other| self.b.max(index, other)),
            _ => Ok(index),
        }
    }

    fn reduction(&mut self, x: Value) -> Drawn {
        type Reduce = fn(&mut Builder, Value, &[i64], bool) -> Drawn;
        use Builder as B;
        let dtype = self.b.dtype(x);
        let shape = self.b.shape(x);
        let Some(axis) = self.axis(x).filter(|_| shape.iter().all(|dim| self.size(dim) > 0)) else {
            return self.binary(x);
        };
        let axes: Vec<i64> =
            (0..shape.len()).filter(|&other| other == axis || self.rng.u8(..3) == 0).map(|axis| axis as i64).collect();
        let axis = self.pick(&[-1, axis as i64, axis as i64]);
        let choices: &[Reduce] = match (dtype, self.rng.u8(..10)) {
            (DType::Bool, _) => &[B::reduce_max, B::reduce_min],
            (_, 0) => &[B::argmax, B::argmin],
            (_, 1) if !is_float(dtype) => &[B::reduce_prod],
            (_, 1) => return self.b.softmax(x, axis),
            (_, 2) if is_float(dtype) && self.rng.bool() => return self.b.log_softmax(x, axis),
            (_, 2) if is_float(dtype) => return self.log_sum_exp(x, &axes),
            (_, 3) if is_float(dtype) && self.rng.bool() => return self.b.layer_norm(x, None, None, axis, 1e-3),
            (_, 3) if is_float(dtype) => return self.b.rms_norm(x, None, axis, 1e-3),
            (_, 4) if is_float(dtype) => return self.variance(x, &axes),
            _ => &[B::reduce_sum, B::reduce_sum, B::reduce_mean, B::reduce_max, B::reduce_min],
        };
        let keep_dims = self.rng.bool();
        let reduced = self.pick(choices)(self.b, x, &axes, keep_dims)?;
        let rejoins = keep_dims && self.b.dtype(reduced) == dtype && dtype != DType::Bool && self.rng.bool();
        if rejoins { self.b.sub(x, reduced) } else { Ok(reduced) }
    }

    fn log_sum_exp(&mut self, x: Value, axes: &[i64]) -> Drawn {
        let dtype = self.b.dtype(x);
        let x = self.b.cast(x, self.wide)?;
        let max = self.b.reduce_max(x, axes, true)?;
        let shifted = self.b.sub(x, max)?;
        let terms = self.b.exp(shifted)?;
        let sum = self.b.reduce_sum(terms, axes, true)?;
        let log = self.b.log(sum)?;
        let result = self.b.add(log, max)?;
        self.b.cast(result, dtype)
    }

    /// The variance over `axes`, or `x` normalised by it, as instance and batch norms do.
    fn variance(&mut self, x: Value, axes: &[i64]) -> Drawn {
        let dtype = self.b.dtype(x);
        let x = self.b.cast(x, self.wide)?;
        let mean = self.b.reduce_mean(x, axes, true)?;
        let centred = self.b.sub(x, mean)?;
        let squares = self.b.mul(centred, centred)?;
        let mut result = self.b.reduce_mean(squares, axes, true)?;
        if self.rng.u8(..4) > 0 {
            let padded = self.with_number(result, Builder::add, 1e-3)?;
            let deviation = self.b.sqrt(padded)?;
            result = self.b.div(centred, deviation)?;
        }
        self.b.cast(result, dtype)
    }
}
