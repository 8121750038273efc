//! Folds a model's repeated layers into one, with the inputs and outputs that each has of its own, such as its cache.

use super::picture::{BoxKind, Edge, Picture};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// A few steps that come twice or three times, as for queries, keys and values, are no layer.
const FEWEST_HIDDEN_STEPS: usize = 8;
/// Bounds the search.
const LONGEST_LAYER: usize = 1000;

/// A run of steps that comes `count` times in a row.
#[derive(Clone, Copy, Serialize)]
pub struct Layer {
    /// The position of its first shape.
    pub start: usize,
    pub length: usize,
    pub count: usize,
}

impl Layer {
    fn hidden_steps(&self) -> usize {
        self.length * (self.count - 1)
    }

    fn span(&self) -> Range<usize> {
        self.start..self.start + self.length * self.count
    }
}

/// Leaves the first of each layer's repeats, and moves the others' shapes to `picture.folded`.
pub fn fold(picture: &mut Picture) {
    let mut layers = find_layers(picture);
    // By shape: the one that is drawn for it.
    let mut stand_ins: Vec<usize> = (0..picture.shapes.len()).collect();
    for layer in &layers {
        layer.span().for_each(|at| stand_ins[at] = layer.start + (at - layer.start) % layer.length);
    }
    fold_ends(picture, &mut stand_ins);

    let mut positions = Vec::new();
    for (at, mut shape) in std::mem::take(&mut picture.shapes).into_iter().enumerate() {
        if stand_ins[at] == at {
            positions.push(picture.shapes.len());
            picture.shapes.push(shape);
        } else {
            positions.push(positions[stand_ins[at]]);
            shape.stand_in = Some(positions[at]);
            shape.inner = Picture::default();
            picture.folded.push(shape);
        }
    }

    let joins_two_repeats = |edge: &Edge| {
        let repeat = |layer: &Layer, at: usize| layer.span().contains(&at).then(|| (at - layer.start) / layer.length);
        layers.iter().any(|layer| repeat(layer, edge.from).zip(repeat(layer, edge.to)).is_some_and(|(a, b)| a != b))
    };
    let mut edges: BTreeMap<(usize, usize), Edge> = BTreeMap::new();
    for edge in std::mem::take(&mut picture.edges).into_iter().filter(|edge| !joins_two_repeats(edge)) {
        let from = positions[edge.from];
        let to = positions[edge.to];
        edges.entry((from, to)).or_insert(Edge { from, to, ..edge });
    }
    picture.edges = edges.into_values().collect();
    layers.iter_mut().for_each(|layer| layer.start = positions[layer.start]);
    picture.layers = layers;
}

fn find_layers(picture: &Picture) -> Vec<Layer> {
    let is_step = |kind| matches!(kind, BoxKind::Kernel | BoxKind::LibraryCall);
    let codes: Vec<Option<(BoxKind, usize)>> =
        picture.shapes.iter().map(|shape| is_step(shape.kind).then_some((shape.kind, shape.code))).collect();
    let mut layers = Vec::new();
    let mut stretches = Vec::new();
    stretches.push(0..codes.len());
    while let Some(stretch) = stretches.pop() {
        if let Some(layer) = best_layer(&codes, stretch.clone()) {
            stretches.extend([stretch.start..layer.span().start, layer.span().end..stretch.end]);
            layers.push(layer);
        }
    }
    layers
}

/// The layer within `stretch` that hides the most steps.
fn best_layer<T: PartialEq>(codes: &[Option<T>], stretch: Range<usize>) -> Option<Layer> {
    let mut best: Option<Layer> = None;
    for length in 1..=LONGEST_LAYER.min(stretch.len() / 2) {
        // How many steps in a row, up to this one, come again a layer later.
        let mut matched = 0;
        for at in stretch.start..stretch.end - length {
            matched = if codes[at].is_some() && codes[at] == codes[at + length] { matched + 1 } else { 0 };
            let layer = Layer { start: at + 1 - matched, length, count: matched / length + 1 };
            if layer.hidden_steps() > best.map_or(FEWEST_HIDDEN_STEPS - 1, |best| best.hidden_steps()) {
                best = Some(layer);
            }
        }
    }
    best
}

/// An input or output of a hidden repeat goes with the one that has the same place at the first.
fn fold_ends(picture: &Picture, stand_ins: &mut [usize]) {
    let mut neighbours = vec![BTreeSet::new(); picture.shapes.len()];
    for edge in &picture.edges {
        neighbours[edge.from].insert(edge.to);
        neighbours[edge.to].insert(edge.from);
    }
    // Keys and values may meet the same steps, and are then told apart by their order.
    let mut siblings: FxHashMap<_, usize> = FxHashMap::default();
    let mut first_in_place = FxHashMap::default();
    for (at, shape) in picture.shapes.iter().enumerate() {
        if !matches!(shape.kind, BoxKind::Input | BoxKind::Output) {
            continue;
        }
        let nth = siblings.entry((shape.kind, &neighbours[at])).or_default();
        *nth += 1;
        let drawn: BTreeSet<usize> = neighbours[at].iter().map(|&neighbour| stand_ins[neighbour]).collect();
        stand_ins[at] = *first_in_place.entry((shape.kind, drawn, *nth)).or_insert(at);
    }
}
