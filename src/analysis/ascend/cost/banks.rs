//! Lanes that meet in one bank group of UB take turns.

use crate::target::ascend::{BLOCK_BYTES, Costs};

const MOST_GROUPS: usize = 16;

/// The turns of the busiest group, where so many `lanes` walk `sides`: each a length and a pitch, innermost first.
pub(in crate::analysis::ascend) fn busiest_bank(
    sides: &[(i64, i64)],
    lanes: i64,
    element_bytes: i64,
    costs: &Costs,
) -> f64 {
    let groups = (costs.ub_bank_groups as usize).clamp(1, MOST_GROUPS);
    let mut last_blocks = [-1; MOST_GROUPS];
    let mut turns = [0u8; MOST_GROUPS];
    for lane in 0..lanes {
        let mut rest = lane;
        let mut offset = 0;
        for &(length, pitch) in sides {
            offset += rest % length * pitch;
            rest /= length;
        }
        let block = offset * element_bytes / BLOCK_BYTES as i64;
        let group = block as usize % groups;
        turns[group] += u8::from(last_blocks[group] != block);
        last_blocks[group] = block;
    }
    turns.into_iter().max().map_or(0.0, f64::from)
}
