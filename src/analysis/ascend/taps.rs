//! What one gather brings of a window on registers.
//!
//! Its mask pads a tap with zeros. And since a 16-bit float takes only the lower half of a lane, the upper half can
//! fetch another tap, from a fixed distance further on.

use crate::analysis::loops::{ArgId, Nest, Strides, ValueId, ValueOp};
use crate::graph::{DType, Expr};
use crate::target::ascend::{Ascend, BLOCK_BYTES};

/// A pair's two offsets are worked out as one i32, so each part of them that is no register must stay below this.
pub(crate) const PAIR_REACH: i64 = 1 << 14;

/// A load of floats, converted or not, with zeros in place of what lies outside its guards.
pub(crate) struct Tap<'a> {
    pub load: ValueId,
    pub arg: ArgId,
    pub offset: &'a Expr,
    /// Each is an `Inside`.
    pub guards: Vec<ValueId>,
}

/// For one of two taps that share a gather.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pair {
    /// The load of the one in the lower halves.
    pub lower: ValueId,
    /// From its elements to those of the other.
    pub distance: i64,
}

impl<'a> Tap<'a> {
    pub fn of(nest: &'a Nest, id: ValueId) -> Option<Self> {
        let (inside, guards) = nest.zero_padding(id).map_or((id, Vec::new()), |it| (it.inside, it.guards));
        let load = if let ValueOp::Cast(load) = nest.values[inside].op { load } else { inside };
        let ValueOp::Load { arg, ref offset, .. } = nest.values[load].op else { return None };
        let is_float = [inside, load].iter().all(|&id| nest.values[id].dtype.is_float());
        is_float.then_some(Self { load, arg, offset, guards })
    }
}

impl Pair {
    /// For each value that is a widened tap. It pairs with the next in memory that has the same guards.
    pub fn of_each(nest: &Nest, device: &Ascend) -> Vec<Option<Self>> {
        let mut pairs = vec![None; nest.values.len()];
        let mut others = widened_taps(nest);
        while let Some((_, first, map)) = others.first() {
            let (guards, map, arg) = (first.guards.clone(), map.clone(), first.arg);
            let is_alike = |(_, tap, walk): &mut (ValueId, Tap, Strides)| {
                let is_in_step = walk.strides == map.strides && walk.irregular == map.irregular;
                is_in_step && (&walk.base - &map.base).as_const().is_some() && tap.guards == guards && tap.arg == arg
            };
            let placed = |(id, tap, walk): (ValueId, Tap, Strides)| (walk.base.constant_term(), id, tap.load);
            let mut alike: Vec<_> = others.extract_if(.., is_alike).map(placed).collect();
            alike.sort();
            // An odd one out pairs with itself, so that it needs no mask of its own.
            if alike.len() % 2 == 1 && alike.len() > 1 && !guards.is_empty() {
                alike.extend(alike.last().copied());
            }
            for two in alike.chunks_exact(2) {
                let [(start, first, lower), (end, second, _)] = [two[0], two[1]];
                let pair = Some(Self { lower, distance: end - start }).filter(|pair| pair.pays(device));
                (pairs[first], pairs[second]) = (pair, pair);
            }
        }
        pairs
    }

    /// Not where the two halves of a lane would meet in one bank group, and take turns.
    fn pays(&self, device: &Ascend) -> bool {
        let block = BLOCK_BYTES as i64 / DType::F16.bytes() as i64;
        let round = block * device.costs.ub_bank_groups as i64;
        let crowds = self.distance > block && (self.distance + block - 1) % round < 2 * block - 1;
        self.distance < PAIR_REACH && !crowds
    }
}

/// Those that more than their own padding reads.
fn widened_taps(nest: &Nest) -> Vec<(ValueId, Tap<'_>, Strides)> {
    let mut readers = nest.readers();
    for (id, value) in nest.numbered_values() {
        if let ValueOp::Select(_, inside, _) = value.op
            && nest.zero_padding(id).is_some()
        {
            readers[inside] -= 1;
        }
    }
    let widened = |id: ValueId| {
        let tap = Tap::of(nest, id)?;
        let load = &nest.values[tap.load];
        let map = nest.strides(tap.offset);
        (load.dtype.is_half() && load.op.operands().is_empty()).then_some((id, tap, map))
    };
    nest.value_ids().filter(|&id| readers[id] > 0 && nest.values[id].dtype == DType::F32).filter_map(widened).collect()
}
