//! Takes out of a pooling window's maximum what it would do alike to every tap: a ReLU, and the padding of a whole row.

use crate::analysis::loops::{Nest, NestBuilder, Reducer, ValueId, ValueOp};
use crate::graph::{BinaryOp, ReduceOp};

pub(super) fn with_bare_taps(nest: &Nest) -> Nest {
    let variation = nest.variation();
    nest.rebuilt(|builder, id, copies| {
        let ValueOp::Reduce { reducer: Reducer::Plain(ReduceOp::Max), term, over } = nest.values[id].op else {
            return None;
        };
        let least = ReduceOp::Max.neutral(nest.values[id].dtype);
        let mut guards = Vec::new();
        let mut tap = term;
        while let ValueOp::Select(guard, inside, outside) = nest.values[tap].op
            && nest.values[outside].op == ValueOp::Const(least)
        {
            guards.push(guard);
            tap = inside;
        }
        let (of_taps, of_all): (Vec<_>, Vec<_>) =
            guards.into_iter().partition(|&guard| variation[guard].meets(nest.axes_of_loop(over)));
        let padded = |builder: &mut NestBuilder, value: ValueId, guards: &[ValueId]| {
            let padding = builder.constant(least);
            guards.iter().fold(value, |value, &guard| builder.select(copies[guard], value, padding))
        };
        let greatest = |builder: &mut NestBuilder, value: ValueId| {
            let term = padded(builder, copies[value], &of_taps);
            builder.reduce_over(over, ReduceOp::Max, term)
        };
        let result = match nest.values[tap].op {
            // The floor is padded too, for a window that has no tap inside. All rows share that reduction.
            ValueOp::Binary(BinaryOp::Max, bare, floor) if matches!(nest.values[floor].op, ValueOp::Const(_)) => {
                let floor = if of_taps.is_empty() { copies[floor] } else { greatest(builder, floor) };
                let bare = greatest(builder, bare);
                builder.binary(BinaryOp::Max, bare, floor)
            }
            _ if of_all.is_empty() => return None,
            _ => greatest(builder, tap),
        };
        Some(padded(builder, result, &of_all))
    })
}
