//! Random numbers as a function of a seed and of each element's position. No state passes from one element to the next,
//! so every target and every tiling gives the same bits.

use super::{Builder, Value};
use crate::graph::error::{Result, error};
use crate::graph::{BinaryOp, DType, Expr, Op, Scalar};
use std::f64::consts::TAU;

/// What tells one stream of random numbers from another.
#[derive(Clone, Copy)]
pub(in crate::graph) struct Seed {
    pub fixed: u64,
    /// An integer of one element that is given at each launch.
    pub per_launch: Option<Value>,
}

/// An f32 holds this many random bits exactly.
const FRACTION_BITS: i32 = 24;

impl Builder {
    /// f32 values in `[0, 1)`.
    pub(in crate::graph) fn uniform(&mut self, seed: Seed, shape: &[Expr]) -> Result<Value> {
        let bits = self.random_bits(seed, shape)?;
        let high_bits = self.with_number(bits, BinaryOp::Shr, f64::from(32 - FRACTION_BITS))?;
        let whole = self.cast(high_bits, DType::I32).and_then(|whole| self.cast(whole, DType::F32))?;
        self.scale(whole, 2f64.powi(-FRACTION_BITS))
    }

    /// f32 values with mean 0 and variance 1, by the Box-Muller transform.
    pub(in crate::graph) fn normal(&mut self, seed: Seed, shape: &[Expr]) -> Result<Value> {
        let first = self.uniform(seed, shape)?;
        let second = self.uniform(Seed { fixed: !seed.fixed, ..seed }, shape)?;
        let positive = self.number_then(1.0, BinaryOp::Sub, first)?;
        let log = self.log(positive)?;
        let radius = self.scale(log, -2.0).and_then(|square| self.sqrt(square))?;
        let direction = self.scale(second, TAU).and_then(|angle| self.cos(angle))?;
        self.mul(radius, direction)
    }

    /// Two rounds, each with a key of its own. After one, the streams of two seeds would be the same numbers reordered.
    fn random_bits(&mut self, seed: Seed, shape: &[Expr]) -> Result<Value> {
        let count = Expr::product(shape);
        self.require(count, (1i64 << 32).into())
            .map_err(|_| error!("{shape:?} is over the limit of 2^32 random numbers for one node"))?;
        let steps = (0..shape.len()).map(|axis| Expr::product(&shape[axis + 1..])).collect();
        let positions = self.push(Op::Iota { start: Expr::ZERO, steps }, &[], DType::I64, shape.to_vec())?;
        let mut bits = self.cast(positions, DType::U32)?;
        for key in self.keys(seed)? {
            let keyed = self.xor(bits, key)?;
            bits = self.mix(keyed)?;
        }
        Ok(bits)
    }

    /// Two u32 scalars, each of which depends on all of the seed.
    fn keys(&mut self, seed: Seed) -> Result<[Value; 2]> {
        let hash = blake3::hash(&seed.fixed.to_le_bytes());
        let words = hash.as_bytes().as_chunks().0;
        let mut key =
            |nth: usize| self.fill(Scalar::from_int(DType::U32, u32::from_le_bytes(words[nth]).into()), vec![]);
        let mut keys = [key(0)?, key(1)?];
        if let Some(per_launch) = seed.per_launch {
            let whole = self.view_as(per_launch, Vec::new()).and_then(|it| self.cast(it, DType::U64))?;
            let halves = [whole, self.with_number(whole, BinaryOp::Shr, 32.0)?];
            for key in &mut keys {
                for half in halves {
                    let keyed = self.cast(half, DType::U32).and_then(|half| self.xor(*key, half))?;
                    *key = self.mix(keyed)?;
                }
            }
        }
        Ok(keys)
    }

    /// MurmurHash3's last step: a permutation of the u32 in which each bit of `x` flips about half of the result's.
    fn mix(&mut self, mut x: Value) -> Result<Value> {
        for (shift, factor) in [(16.0, 0x85eb_ca6b_u32), (13.0, 0xc2b2_ae35), (16.0, 1)] {
            let shifted = self.with_number(x, BinaryOp::Shr, shift)?;
            let folded = self.xor(x, shifted)?;
            x = self.scale(folded, factor.into())?;
        }
        Ok(x)
    }
}
