//! A family of small graphs: a way to read a tensor of rank 3, a reduction over some of its axes, and a way to store.

use super::{Cell, Feature, ascend};
use crate::api::{Options, Strategy, Target};
use crate::graph::{Builder, DType, DimRule, Dims, Expr, Graph, GraphError, Value};
use fastrand::Rng;
use serde::{Deserialize, Serialize};

/// So little that small tensors take many tiles and chunks. The 950 gives 32 KB of it to SIMT.
const SMALL_UB: u64 = 48 << 10;
/// The length of the axis that gathers look up.
const TABLE: i64 = 11;
const NAMES: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reduction {
    None,
    Plain,
    Arg,
    Softmax,
    Variance,
}

impl Reduction {
    pub const ALL: [Self; 5] = [Self::None, Self::Plain, Self::Arg, Self::Softmax, Self::Variance];
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reading {
    Dense,
    /// With work that is worth keeping from pass to pass.
    Costly,
    Transposed,
    EveryOther,
    Broadcast,
    Padded,
    GatheredRows,
    GatheredElements,
    /// With work that is cheaper on the table than on what is gathered from it.
    GatheredCostly,
    /// Through an operator that the vector unit of the 950 lacks.
    Remainder,
    /// Beside one that both lack.
    Power,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Storing {
    Dense,
    Transposed,
    /// Only a value for each row.
    Rows,
    Remainder,
    /// Also a 64-bit count for each row.
    BesideCount,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Case {
    reduction: Reduction,
    reading: Reading,
    storing: Storing,
    shape: [i64; 3],
    /// The reduced axes.
    axes: Vec<i64>,
    /// The axes whose sizes are only known at launch.
    dynamic: Vec<usize>,
    is_half: bool,
    strategy: Option<Strategy>,
    cores: u64,
    /// What an Ascend kernel is asked to do, whatever it costs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aims: Vec<ascend::Feature>,
    /// Only on A2/A3.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    scalar_unit_only: bool,
}

type BuiltValue = Result<Value, GraphError>;

impl Case {
    pub fn drawn(rng: &mut Rng, target: Target) -> Self {
        use Reading::*;
        let readings = [
            Dense,
            Costly,
            Transposed,
            EveryOther,
            Broadcast,
            Padded,
            GatheredRows,
            GatheredElements,
            GatheredCostly,
            Remainder,
            Power,
        ];
        let storings = [Storing::Dense, Storing::Transposed, Storing::Rows, Storing::Remainder, Storing::BesideCount];
        let strategies = [None, None, Some(Strategy::Simd), Some(Strategy::Simt), Some(Strategy::Nddma)];
        let axis_sets: [&[i64]; 7] = [&[2], &[2], &[1], &[1], &[0], &[1, 2], &[0, 2]];
        let dynamic_sets: [&[usize]; 7] = [&[], &[], &[], &[0, 1, 2], &[0], &[0, 1], &[1, 2]];
        Self {
            reduction: rng.choice(Reduction::ALL).unwrap(),
            reading: rng.choice(readings).unwrap(),
            storing: rng.choice(storings).unwrap(),
            shape: drawn_shape(rng),
            axes: rng.choice(axis_sets).unwrap().to_vec(),
            dynamic: rng.choice(dynamic_sets).unwrap().to_vec(),
            is_half: rng.u8(..4) == 0,
            strategy: rng.choice(strategies).unwrap().filter(|_| target == Target::Ascend950),
            cores: rng.choice([1, 2, 2, 4, 16]).unwrap(),
            aims: Vec::new(),
            scalar_unit_only: target == Target::Ascend910b && rng.u8(..4) == 0,
        }
    }

    /// A small case that asks an Ascend target for `aims`, with a shape and a reading that are likely to admit them.
    pub fn aimed(rng: &mut Rng, reduction: Reduction, is_dynamic: bool, aims: &[ascend::Feature]) -> Self {
        use ascend::Feature::{Access, Threads, Tiles};
        use ascend::{Lanes, RowHandling, Way};
        let schedule = aims.iter().find(|aim| !matches!(aim, Access(_)));
        let (shape, axis) = match schedule {
            Some(Threads) => ([60, 60, 6], 2),
            Some(Tiles(Lanes::AcrossRows, RowHandling::SplitOverCores)) => ([1, 3000, 24], 1),
            Some(Tiles(Lanes::AcrossRows, RowHandling::InChunks)) => ([4, 400, 64], 1),
            Some(Tiles(_, RowHandling::SplitOverCores)) => ([1, 3, 24000], 2),
            Some(Tiles(_, RowHandling::InChunks)) => ([2, 3, 14000], 2),
            Some(Tiles(Lanes::AlongRows, RowHandling::InUb | RowHandling::Stashed)) => ([12, 4, 660], 2),
            Some(Tiles(Lanes::AlongRows | Lanes::ScalarUnit, _)) => ([40, 10, 70], 2),
            _ => ([40, 12, 70], 1),
        };
        let has_fixed_rows = matches!(schedule, Some(Tiles(_, RowHandling::InRegisters)));
        let dynamic_sets: [&[usize]; 3] = [&[0, 1], &[0, 1, 2], &[1, 2]];
        let dynamic = dynamic_sets[if has_fixed_rows { 0 } else { rng.usize(..3) }];
        let mut case = Self {
            reduction,
            reading: Reading::Dense,
            storing: rng.choice([Storing::Dense, Storing::Dense, Storing::Rows]).unwrap(),
            shape: shape.map(|size: i64| size + rng.i64(-size / 5..=size / 5)),
            axes: vec![axis],
            dynamic: if is_dynamic { dynamic.to_vec() } else { Vec::new() },
            is_half: rng.u8(..4) == 0,
            strategy: None,
            cores: if schedule == Some(&Threads) { 1 } else { 2 },
            aims: aims.to_vec(),
            scalar_unit_only: matches!(schedule, Some(Tiles(Lanes::ScalarUnit, _))),
        };
        for aim in aims {
            let readings: &[Reading] = match aim {
                Access(Way::Tile) => &[Reading::Dense, Reading::Broadcast, Reading::Padded],
                Access(Way::Rows) => &[Reading::GatheredRows],
                Access(Way::Reorder | Way::Transposed) => &[Reading::Transposed],
                Access(Way::Window) => &[Reading::Transposed, Reading::EveryOther, Reading::GatheredElements],
                Access(Way::WindowByNddma) => &[Reading::GatheredElements],
                Access(Way::WorkedWindow) => &[Reading::GatheredCostly],
                Access(Way::Elements) => &[Reading::Remainder, Reading::Power, Reading::GatheredElements],
                Tiles(_, RowHandling::Stashed) if matches!(case.reading, Reading::Dense) => &[Reading::Costly],
                _ => continue,
            };
            case.reading = *rng.choice(readings).unwrap();
        }
        if aims.contains(&Access(Way::Scatter)) {
            case.storing = Storing::Transposed;
        }
        case
    }

    /// In proportion to the time that a check takes, most of which is the build for a small case.
    pub fn effort(&self) -> f64 {
        60_000.0 + self.shape.iter().product::<i64>() as f64
    }

    pub fn options(&self, target: Target) -> Options {
        let mut options = Options::new(target);
        options.strategy = self.strategy;
        options.cores = Some(self.cores);
        options.scalar_unit_only = self.scalar_unit_only;
        options.ub_bytes = (target != Target::Cuda).then_some(SMALL_UB);
        if let Some(device) = options.machine().unwrap().ascend().filter(|_| !self.aims.is_empty()) {
            options.aim = Some(ascend::aim(self.aims.clone(), self.reduction, device.clone()));
        }
        options
    }

    pub fn cell(&self, feature: Feature) -> Cell {
        Cell { feature, reduction: self.reduction, is_dynamic: !self.dynamic.is_empty() }
    }

    pub fn dims(&self) -> Dims {
        self.dynamic.iter().map(|&axis| (NAMES[axis].to_owned(), self.shape[axis])).collect()
    }

    pub fn graph(&self) -> Graph {
        let mut b = Builder::new();
        let x = self.read(&mut b).unwrap();
        let y = self.reduced(&mut b, x).unwrap();
        let y = self.stored(&mut b, y).unwrap();
        b.output("y", y);
        if matches!(self.storing, Storing::BesideCount) {
            let count = self.count_positive(&mut b, x).unwrap();
            b.output("count", count);
        }
        // The code is the same for any range, but a narrow one leaves only the variant that is aimed at.
        let pinned = |(name, size)| (name, DimRule::Range { low: size, high: size });
        let rules: Vec<_> = self.dims().into_iter().filter(|_| !self.aims.is_empty()).map(pinned).collect();
        b.finish().unwrap().constrain(&rules).unwrap()
    }

    fn size(&self, axis: usize) -> Expr {
        if self.dynamic.contains(&axis) { Expr::symbol(NAMES[axis]) } else { self.shape[axis].into() }
    }

    fn floats(&self, b: &mut Builder, name: &str, shape: [Expr; 3]) -> BuiltValue {
        let input = b.input(name, if self.is_half { DType::F16 } else { DType::F32 }, shape)?;
        b.cast(input, DType::F32)
    }

    fn read(&self, b: &mut Builder) -> BuiltValue {
        let shape = [0, 1, 2].map(|axis| self.size(axis));
        let [outer, middle, inner] = shape.clone();
        match self.reading {
            Reading::Dense => self.floats(b, "x", shape),
            Reading::Costly => {
                let x = self.floats(b, "x", shape)?;
                b.atan(x)
            }
            Reading::Transposed => {
                let x = self.floats(b, "x", [outer, inner, middle])?;
                b.transpose(x, &[0, 2, 1])
            }
            Reading::EveryOther => {
                let x = self.floats(b, "x", [outer, middle, &inner * 2])?;
                b.slice(x, 2, 0, inner * 2, 2)
            }
            Reading::Broadcast => {
                let rows = self.floats(b, "rows", [outer, middle, Expr::ONE])?;
                let columns = self.floats(b, "columns", [Expr::ONE, Expr::ONE, inner])?;
                b.add(rows, columns)
            }
            Reading::Padded => {
                let x = self.floats(b, "x", shape)?;
                let filler = b.scalar(DType::F32, 0.5)?;
                b.pad(x, &[0, 1, 2], &[0, 0, 1], filler)
            }
            Reading::GatheredRows => {
                let table = self.floats(b, "table", [outer, TABLE.into(), inner])?;
                let index = b.input("index", DType::I32, [middle])?;
                b.gather(table, index, 1)
            }
            Reading::GatheredElements | Reading::GatheredCostly => {
                let table = self.floats(b, "table", [outer, middle, TABLE.into()])?;
                let index = b.input("index", DType::I32, shape)?;
                let x = b.indirect_load(table, index, 2)?;
                if matches!(self.reading, Reading::GatheredCostly) { b.atan(x) } else { Ok(x) }
            }
            Reading::Remainder => {
                let x = self.floats(b, "x", shape)?;
                remainder(b, x)
            }
            Reading::Power => {
                let x = self.floats(b, "x", shape)?;
                let whole = b.cast(x, DType::I64)?;
                let truth = b.cast(whole, DType::Bool)?;
                let bit = b.cast(truth, DType::I64)?;
                let power = b.pow(whole, bit)?;
                let power = b.cast(power, DType::F32)?;
                b.add(x, power)
            }
        }
    }

    fn reduced(&self, b: &mut Builder, x: Value) -> BuiltValue {
        let axes = &self.axes;
        let only_rows = matches!(self.storing, Storing::Rows | Storing::BesideCount);
        match self.reduction {
            Reduction::None => b.neg(x),
            Reduction::Plain => {
                let mean = b.reduce_mean(x, axes, true)?;
                if only_rows { Ok(mean) } else { b.sub(x, mean) }
            }
            Reduction::Arg => {
                let position = b.argmax(x, axes, true)?;
                let position = b.cast(position, DType::F32)?;
                if only_rows { Ok(position) } else { b.add(x, position) }
            }
            Reduction::Softmax => {
                let max = b.reduce_max(x, axes, true)?;
                let shifted = b.sub(x, max)?;
                let terms = b.exp(shifted)?;
                let sum = b.reduce_sum(terms, axes, true)?;
                if only_rows { Ok(sum) } else { b.div(terms, sum) }
            }
            Reduction::Variance => {
                let mean = b.reduce_mean(x, axes, true)?;
                let centred = b.sub(x, mean)?;
                let squares = b.mul(centred, centred)?;
                let variance = b.reduce_mean(squares, axes, true)?;
                if only_rows { Ok(variance) } else { b.mul(centred, variance) }
            }
        }
    }

    fn count_positive(&self, b: &mut Builder, x: Value) -> BuiltValue {
        let zero = b.scalar(DType::F32, 0.0)?;
        let is_positive = b.gt(x, zero)?;
        let ones = b.cast(is_positive, DType::I64)?;
        b.reduce_sum(ones, &self.axes, true)
    }

    fn stored(&self, b: &mut Builder, y: Value) -> BuiltValue {
        match self.storing {
            Storing::Dense | Storing::Rows | Storing::BesideCount => Ok(y),
            Storing::Transposed => b.transpose(y, &[0, 2, 1]),
            Storing::Remainder => remainder(b, y),
        }
    }
}

/// By a number so large that the value stays as it is, and the comparison stays strict.
fn remainder(b: &mut Builder, x: Value) -> BuiltValue {
    let divisor = b.scalar(DType::F32, 1e9)?;
    b.rem(x, divisor)
}

/// From a few thousand elements to a million and a half, split at random over the axes.
fn drawn_shape(rng: &mut Rng) -> [i64; 3] {
    let elements = (12.0 + rng.f64() * 8.5).exp2();
    let first = elements.powf(rng.f64() * rng.f64());
    let second = (elements / first).powf(rng.f64());
    let mut shape = [first, second, elements / first / second].map(|size| size as i64);
    for size in &mut shape {
        if *size > 8 && rng.bool() {
            *size -= *size % 8;
        }
    }
    rng.shuffle(&mut shape);
    shape
}
