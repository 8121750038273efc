//! Prints the tile skeleton: the copies to shared memory, then the tile's slots.

use super::Context;
use super::segment::{Frame, Goal};
use super::values::{Values, all, when};
use crate::analysis::loops::ValueOp;
use crate::graph::Expr;
use crate::graph::expr::Var;
use crate::schedule::cuda::{Side, Stage, Tile, Unrolling, Variant};
use askama::Template;

const AXES: [&str; 3] = ["outer", "a", "b"];

#[derive(Template)]
#[template(path = "cuda/tile.cu", escape = "none")]
struct Text {
    threads: String,
    outer: String,
    a_origin: &'static str,
    b_origin: &'static str,
    first_a: String,
    first_b: String,
    before: String,
    stages: Vec<StageText>,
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

struct StageText {
    name: String,
    dtype: &'static str,
    byte: String,
    title: String,
    is_window: bool,
    unroll: &'static str,
    pieces: String,
    down: String,
    across: String,
    coordinates: Vec<String>,
    condition: String,
    width: i64,
    place: String,
    source: String,
}

pub(super) fn body(variant: &Variant, tile: &Tile, context: &Context) -> String {
    let (body, indexer) = (&variant.body, context.indexer);
    let mut values = Values::new(body, context, &AXES, !1);
    let extent = |axis: usize| &body.nest.axes[axis].extent;
    let tiles = [1, 2].map(|axis| extent(axis).ceil_div(&tile.reach[axis - 1]));
    let first = |axis: usize, number: &str| {
        format!("{} * {}", indexer.remainder(number, &tiles[axis - 1]), indexer.size(&tile.reach[axis - 1]))
    };
    let before = values.shared_values(|_| true);
    let stages: Vec<StageText> = tile.stages.iter().map(|stage| stage_text(&mut values, stage)).collect();
    values.staged = tile.stages.iter().zip(&stages).map(|(stage, text)| element(&values, stage, &text.name)).collect();
    let stores: Vec<Goal> = (0..body.stores.len()).map(Goal::Store).collect();
    let compute = values.segment(&frame(&values, variant, tile), &stores);
    let text = Text {
        threads: variant.grid.threads.to_string(),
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
            restages: stages.iter().any(|stage| !stage.is_window),
        }),
        stages,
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

fn place(values: &Values, stage: &Stage, row: &str, column: &str) -> String {
    let columns = values.indexer.size(&stage.columns.span);
    match stage.swizzle {
        Some(step) => format!(
            "swizzled<{}, {columns}, {}, {step}>({row}, {column})",
            values.type_of(stage.load),
            values.body.width
        ),
        None => format!("({row}) * {columns} + {column}"),
    }
}

fn element(values: &Values, stage: &Stage, name: &str) -> String {
    let local = |side: &Side| match side.var {
        Var::Index(_) => "INDEX",
        Var::Axis(1) => "tile_a",
        Var::Axis(_) if values.body.per_lane[stage.load] => "tile_b + l",
        Var::Axis(_) => "tile_b",
    };
    format!("{name}[{}]", place(values, stage, local(&stage.rows), local(&stage.columns)))
}

fn stage_text(values: &mut Values, stage: &Stage) -> StageText {
    let ValueOp::Load { arg, .. } = values.body.nest.values[stage.load].op else {
        unreachable!("only loads are staged")
    };
    let (mut coordinates, mut inside, outside) = (Vec::new(), Vec::new(), values.known.clone());
    for (side, local) in [(&stage.rows, "down"), (&stage.columns, "across")] {
        match side.var {
            Var::Index(index) => values.known[index] = Some(local.to_owned()),
            Var::Axis(axis) => {
                coordinates.push(format!("const Index {0} = first_{0} + {local};", AXES[axis]));
                let overhangs = !side.extent.modulo(&side.span).is(0);
                inside.extend(overhangs.then(|| format!("{} < {}", AXES[axis], values.indexer.size(&side.extent))));
            }
        }
    }
    let source = values.address(arg, &stage.offset);
    values.known = outside;
    let (per_row, is_window) = (stage.columns.span.floor_div(stage.width), stage.swizzle.is_none());
    let pieces: Expr = &stage.rows.span * &per_row;
    let pointer = &values.pointers[arg];
    StageText {
        name: format!("{}_tile", values.name(stage.load)),
        dtype: values.type_of(stage.load),
        byte: values.indexer.size(&stage.shared_byte),
        title: if is_window {
            format!("All of {pointer} that this block's indices can name.")
        } else {
            format!("A tile of {pointer}, read along a.")
        },
        is_window,
        unroll: if stage.width == 1 { "UNROLL_8 " } else { "" },
        pieces: values.indexer.size(&pieces),
        down: values.indexer.quotient("piece", &per_row),
        across: format!("{} * {}", values.indexer.remainder("piece", &per_row), stage.width),
        coordinates,
        condition: when(all(inside).as_deref(), ""),
        width: stage.width,
        place: place(values, stage, "down", "across"),
        source,
    }
}
