//! Places the temporaries of `dav-2201` in UB by liveness, and makes the strips as long as that leaves room for.

use super::liveness::lives;
use super::{Home, Register};
use crate::analysis::ascend::LANES;
use crate::graph::Expr;
use crate::schedule::ascend::ir::Stmt;
use crate::schedule::{Failure, Room};

/// One repeat: a comparison reads that much even of a value that is the same in all lanes.
const NARROW_BYTES: i64 = 4 * LANES;
/// Two rounds of `ReduceRepeat` fold this many.
pub(super) const LONGEST_STRIP: i64 = LANES * LANES;

/// Returns the length of a strip, if that can be `least` or more.
pub(super) fn assign(
    body: &[Stmt],
    registers: &mut [Register],
    byte_offset: &Expr,
    bytes: i64,
    least: i64,
) -> Result<i64, Failure> {
    let lives = lives(body, registers.len()).into_iter().enumerate();
    let mut order: Vec<(usize, usize, usize)> =
        lives.filter_map(|(id, life)| life.map(|life| (life.first, life.last, id))).collect();
    order.sort_unstable();
    // For narrow slots and for wide ones, when each becomes free.
    let mut busy_until: [Vec<usize>; 2] = Default::default();
    let mut slots = Vec::new();
    for (from, to, id) in order.into_iter().filter(|&(.., id)| registers[id].home == Home::Undecided) {
        let pool = &mut busy_until[usize::from(registers[id].varies)];
        let slot = pool.iter().position(|&until| until < from).unwrap_or(pool.len());
        pool.resize(pool.len().max(slot + 1), 0);
        pool[slot] = to;
        slots.push((id, slot as i64));
    }
    let (narrow, wide) = (busy_until[0].len() as i64 * NARROW_BYTES, busy_until[1].len().max(1) as i64);
    let width = (((bytes - narrow) / wide - NARROW_BYTES) / 4 / LANES * LANES).min(LONGEST_STRIP);
    // An odd number of repeats apart, neighbouring temporaries are read from different banks.
    let pitch = (4 * width) | NARROW_BYTES;
    if width < least {
        return Err(Failure::NoRoom { what: format!("its {wide} live values"), room: Room::UnifiedBuffer });
    }
    for (id, slot) in slots {
        let (start, bytes) =
            if registers[id].varies { (narrow + slot * pitch, 4 * width) } else { (slot * NARROW_BYTES, NARROW_BYTES) };
        registers[id].home = Home::Temporary { byte_offset: byte_offset + start, bytes };
    }
    Ok(width)
}
