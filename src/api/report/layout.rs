//! Places a picture's shapes with dagre: first the nodes inside each kernel, then the launches.

use super::picture::{BoxKind, Picture};
use dagre::graph::{Graph, GraphOptions};
use dagre::{EdgeLabel, LayoutOptions, NodeLabel};

/// The page draws labels in a 12 px monospace font, and shortens them to their shape.
const CHARACTER: f64 = 7.3;
const LONGEST_LABEL: usize = 34;
const ROW: f64 = 24.0;
const PADDING: f64 = 10.0;
/// dagre's time grows with the square of its shapes and of the ranks that edges cross.
const MOST_CROSSINGS: usize = 6000;

pub fn arrange(picture: &mut Picture) {
    // dagre recurses along paths.
    let worker = std::thread::Builder::new().stack_size(256 << 20);
    std::thread::scope(|scope| drop(worker.spawn_scoped(scope, || place(picture, 34.0)).map(|it| it.join())));
}

fn place(picture: &mut Picture, gap: f64) {
    for shape in &mut picture.shapes {
        let label = shape.label.chars().map(|it| if it.is_ascii() { 1 } else { 2 }).sum::<usize>().min(LONGEST_LABEL);
        let mut width = label as f64 * CHARACTER + 2.0 * PADDING;
        let mut height = ROW;
        if shape.kind == BoxKind::Kernel {
            place(&mut shape.inner, 14.0);
            width = width.max(shape.inner.width + 2.0 * PADDING);
            height = ROW + shape.inner.height + PADDING;
        }
        shape.frame = [0.0, 0.0, width, height];
    }
    let mut ranks = vec![0; picture.shapes.len()];
    picture.edges.iter().for_each(|edge| ranks[edge.to] = ranks[edge.to].max(ranks[edge.from] + 1));
    let crossings: usize = picture.edges.iter().map(|edge| usize::abs_diff(ranks[edge.to], ranks[edge.from])).sum();
    if picture.edges.is_empty() || crossings + ranks.len() > MOST_CROSSINGS {
        in_a_column(picture, gap)
    } else {
        in_layers(picture, gap)
    }

    let corners = picture.shapes.iter().map(|it| [it.frame[0] + it.frame[2], it.frame[1] + it.frame[3]]);
    for [x, y] in corners.chain(picture.edges.iter().flat_map(|edge| edge.points.clone())) {
        picture.width = picture.width.max(x);
        picture.height = picture.height.max(y);
    }
}

fn in_layers(picture: &mut Picture, gap: f64) {
    let mut graph = Graph::with_options(GraphOptions { directed: true, multigraph: true, compound: true });
    for (id, shape) in picture.shapes.iter().enumerate() {
        graph.set_node(
            id.to_string(),
            Some(NodeLabel { width: shape.frame[2], height: shape.frame[3], ..NodeLabel::default() }),
        );
    }
    for edge in &picture.edges {
        graph.set_edge(edge.from.to_string(), edge.to.to_string(), Some(EdgeLabel::default()), None);
    }
    dagre::layout(
        &mut graph,
        Some(LayoutOptions { nodesep: gap * 0.7, edgesep: 10.0, ranksep: gap, ..LayoutOptions::default() }),
    );
    for (id, shape) in picture.shapes.iter_mut().enumerate() {
        let (x, y) = graph.node(&id.to_string()).and_then(|node| node.x.zip(node.y)).unwrap_or_default();
        shape.frame[0] = (x - shape.frame[2] / 2.0).round();
        shape.frame[1] = (y - shape.frame[3] / 2.0).round();
    }
    for edge in &mut picture.edges {
        let route = graph.edge(&edge.from.to_string(), &edge.to.to_string(), None);
        edge.points =
            route.iter().flat_map(|route| &route.points).map(|point| [point.x.round(), point.y.round()]).collect();
    }
    // dagre starts the shapes at 0, and may route edges to the left of them.
    let left = picture.edges.iter().flat_map(|edge| &edge.points).map(|point| point[0]).fold(0.0, f64::min);
    picture.shapes.iter_mut().for_each(|shape| shape.frame[0] -= left);
    picture.edges.iter_mut().flat_map(|edge| &mut edge.points).for_each(|point| point[0] -= left);
}

/// In running order, with edges that skip a shape passing on the right.
fn in_a_column(picture: &mut Picture, gap: f64) {
    let width = picture.shapes.iter().map(|shape| shape.frame[2]).fold(0.0, f64::max);
    let mut top = 0.0;
    for shape in &mut picture.shapes {
        shape.frame[0] = (width - shape.frame[2]) / 2.0;
        shape.frame[1] = top;
        top += shape.frame[3] + gap;
    }
    for edge in &mut picture.edges {
        let from = picture.shapes[edge.from].frame;
        let to = picture.shapes[edge.to].frame;
        let leaves = from[1] + from[3];
        let arrives = to[1];
        let lane = width + gap + 6.0 * (edge.from % 16) as f64;
        let detour =
            [[lane, leaves + gap / 2.0], [lane, arrives - gap / 2.0]].into_iter().filter(|_| edge.to != edge.from + 1);
        edge.points = [[width / 2.0, leaves]].into_iter().chain(detour).chain([[width / 2.0, arrives]]).collect();
    }
}
