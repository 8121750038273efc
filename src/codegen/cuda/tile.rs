//! Prints the tile skeleton: the copies to shared memory, then the tile's slots.

use super::Context;
use super::segment::{Frame, Goal};
use super::stage::Staging;
use super::values::{Values, all};
use crate::analysis::loops::AxisSet;
use crate::schedule::cuda::{Tile, Unrolling, Variant};
use askama::Template;

const AXES: [&str; 3] = ["outer", "a", "b"];

#[derive(Template)]
#[template(path = "cuda/tile.cu", escape = "none")]
struct Text {
    outer: String,
    a_origin: &'static str,
    b_origin: &'static str,
    first_a: String,
    first_b: String,
    before: String,
    staging: Staging,
    sweep: Option<Sweep>,
    compute: String,
    unrolling: Unrolling,
}

struct Sweep {
    origin: String,
    reach: String,
    extent: String,
    span: i64,
    /// Whether the next tile overwrites shared memory.
    restages: bool,
}

pub(super) fn body(variant: &Variant, tile: &Tile, context: &Context) -> String {
    let (body, indexer) = (&variant.body, context.indexer);
    let mut values = Values::new(body, context, &AXES, AxisSet::after(0));
    let extent = |axis: usize| &body.nest.axes[axis].extent;
    let tiles = [1, 2].map(|axis| extent(axis).ceil_div(&tile.reach[axis - 1]));
    let first = |axis: usize, number: &str| {
        format!("{} * {}", indexer.remainder(number, &tiles[axis - 1]), indexer.size(&tile.reach[axis - 1]))
    };
    let before = values.shared_values(|_| true);
    let staging = values.stage(&tile.stages, &variant.grid.threads, &["", "tile_a", "tile_b"]);
    let stores: Vec<Goal> = (0..body.stores.len()).map(Goal::Store).collect();
    let compute = values.segment(&frame(&values, variant, tile), &stores);
    let text = Text {
        outer: indexer.quotient("block", &(&tiles[0] * &tiles[1])),
        a_origin: if tile.sweep == Some(1) { "start" } else { "first_a" },
        b_origin: if tile.sweep == Some(2) { "start" } else { "first_b" },
        first_a: first(1, &indexer.quotient("block", &tiles[1])),
        first_b: first(2, "block"),
        before,
        sweep: tile.sweep.map(|axis| Sweep {
            origin: format!("first_{}", AXES[axis]),
            reach: indexer.size(&tile.reach[axis - 1]),
            extent: indexer.size(extent(axis)),
            span: tile.spans[axis - 1],
            restages: !(staging.loads.is_empty() && staging.stores.is_empty()),
        }),
        staging,
        compute,
        unrolling: variant.unrolling,
    };
    text.to_string()
}

/// Runs of threads along b, so that stores fill cache lines; then along a.
fn frame(values: &Values, variant: &Variant, tile: &Tile) -> Frame {
    let (body, run, span) = (values.body, tile.run, tile.spans[0]);
    let mut lines = vec![
        format!("const Index slot = u * {} + thread;", variant.grid.threads),
        format!("const Index tile_a = rem(quot(slot, {run}), {span});"),
        format!("const Index tile_b = (rem(slot, {run}) + quot(slot, {}) * {run}) * {};", run * span, body.width),
    ];
    let mut inside = Vec::new();
    for (axis, step) in [(1, 1), (2, body.width)] {
        let (name, extent) = (AXES[axis], &body.nest.axes[axis].extent);
        let mut position = format!("first_{name} + tile_{name}");
        if !extent.modulo(tile.spans[axis - 1]).is(0) {
            inside.push(format!("{position} < {}", values.indexer.size(extent)));
            position = format!("least<Index>({position}, {})", values.index(&(extent - step)));
        }
        lines.push(format!("const Index {name} = {position};"));
    }
    let live = all(inside);
    lines.extend(live.iter().map(|live| format!("const bool live = {live};")));
    Frame { slot: Some(lines), live: live.map(|_| "live".to_owned()), staging: true, ..Frame::default() }
}
