//! Operators that rearrange elements.

use super::Handling::{Many, One};
use super::{OnnxNode, OperatorTable, dims, divided, windows};
use crate::graph::builder::{Range, resolve_axes};
use crate::graph::error::{Result, ensure, error};
use crate::graph::verify::verify_shape;
use crate::graph::{Builder, DType, Expr, PadMode, Scalar, Value};

pub const OPERATORS: OperatorTable = &[
    ("CenterCropPad", One(center_crop_pad)),
    ("Concat", One(|b, n| b.concat(&n.all_inputs()?, n.needed_int("axis")?))),
    ("DepthToSpace", One(depth_to_space)),
    ("Expand", One(expand)),
    ("Flatten", One(flatten)),
    ("Pad", One(pad)),
    ("Reshape", One(reshape)),
    ("Slice", One(slice)),
    ("SpaceToDepth", One(space_to_depth)),
    ("Split", Many(split)),
    ("Squeeze", One(squeeze)),
    ("Tile", One(tile)),
    ("Transpose", One(transpose)),
    ("Unsqueeze", One(unsqueeze)),
];

fn reshape(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    let mut shape = n.sizes(b, 1, "shape")?;
    let zero_copies = !n.flag("allowzero", false)?;
    for (axis, size) in shape.iter_mut().enumerate().filter(|(_, size)| zero_copies && size.is(0)) {
        ensure!(axis < b.rank(x), "a 0 copies the size of axis {axis}, which {:?} lacks", b.shape(x));
        *size = b.dim(x, axis);
    }
    b.reshape(x, shape)
}

fn flatten(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    let axis = n.int("axis", 1)?;
    let shape = b.shape(x);
    let axis = if axis == b.rank(x) as i64 { b.rank(x) } else { b.axis(x, axis)? };
    b.view_as(x, vec![Expr::product(&shape[..axis]), Expr::product(&shape[axis..])])
}

fn squeeze(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    let axes = n.maybe_fixed(b, 1, "axes")?;
    if let Some(axes) = axes {
        return b.squeeze(x, &axes);
    }
    // The result's rank is fixed now, so a symbolic size is 1 at every launch, as in the example, or at none.
    for axis in 0..b.rank(x) {
        let size = b.dim(x, axis);
        if b.peek_size(&size) == Some(1) {
            b.unify(size, Expr::ONE, &mut [])?;
        } else if size.as_const().is_none() {
            b.require(2.into(), size)?;
        }
    }
    b.view_as(x, b.shape(x).into_iter().filter(|size| !size.is(1)).collect())
}

fn unsqueeze(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let axes = n.maybe_fixed(b, 1, "axes")?.ok_or_else(|| error!("Unsqueeze needs its `axes`"))?;
    b.unsqueeze(n.input(0)?, &axes)
}

fn transpose(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    b.transpose(x, &n.ints("perm")?.unwrap_or_else(|| (0..b.rank(x) as i64).rev().collect()))
}

fn expand(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    let wanted = n.sizes(b, 1, "shape")?;
    verify_shape(&wanted)?;
    // Either side may have the size of 1, so the shape takes part as a tensor.
    let mut sides = [x, b.fill(Scalar::from_int(DType::Bool, 0), wanted)?];
    b.repeat_ones(&mut sides, 0)?;
    let shape = b.common_shape(&sides.map(|side| b.shape(side)))?;
    b.stretch(sides[0], &shape)
}

fn tile(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    let repeats = n.sizes(b, 1, "repeats")?;
    let shape = b.shape(x);
    ensure!(repeats.len() == shape.len(), "{repeats:?} does not give one count for each axis of {shape:?}");
    let single = b.view_as(x, shape.iter().flat_map(|size| [Expr::ONE, size.clone()]).collect())?;
    let pairs = || repeats.iter().zip(&shape);
    let copies =
        b.stretch(single, &pairs().flat_map(|(count, size)| [count.clone(), size.clone()]).collect::<Vec<_>>())?;
    b.view_as(copies, pairs().map(|(count, size)| count * size).collect())
}

fn slice(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    if let Some(window) = windows::slice(b, n)? {
        return Ok(window);
    }
    let x = n.input(0)?;
    let starts = n.sizes(b, 1, "starts")?;
    let ends = n.sizes(b, 2, "ends")?;
    let axes = n.maybe_fixed(b, 3, "axes")?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = n.maybe_fixed(b, 4, "steps")?.unwrap_or(vec![1; starts.len()]);
    b.slice_ranges(x, &Range::zip(resolve_axes(&axes, b.rank(x))?, starts, ends, steps)?)
}

fn split(b: &mut Builder, n: &OnnxNode) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let axis = b.axis(x, n.int("axis", 0)?)?;
    let mut sizes = match n.maybe_sizes(b, 1, "split")?.filter(|sizes| !sizes.is_empty()) {
        Some(sizes) => sizes,
        None => {
            let whole = b.dim(x, axis);
            let parts = n.int("num_outputs", n.parts as i64)?;
            ensure!(parts == n.parts as i64, "`num_outputs` is {parts}, but the node has {} outputs", n.parts);
            // The last part may be smaller.
            let share = whole.ceil_div(parts);
            [vec![share.clone(); n.parts - 1], vec![whole - share * (parts - 1)]].concat()
        }
    };
    for size in &sizes {
        verify_shape(std::slice::from_ref(size)).and_then(|()| b.require(Expr::ZERO, size.clone()))?;
    }
    let adds_up = b.unify(b.dim(x, axis), Expr::sum(sizes.clone()), &mut sizes)?;
    ensure!(adds_up, "the parts {sizes:?} do not add up to the size {} of axis {axis}", b.dim(x, axis));
    let mut end = Expr::ZERO;
    let part = |size: Expr| {
        end = &end + &size;
        b.narrow(x, axis, &end - &size, size)
    };
    sizes.into_iter().map(part).collect()
}

fn pad(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    let pads = n.sizes(b, 1, "pads")?;
    let axes = n.maybe_fixed(b, 3, "axes")?.unwrap_or_else(|| (0..b.rank(x) as i64).collect());
    ensure!(
        pads.len() == 2 * axes.len(),
        "`pads` has {} values, but needs two for each of {} axes",
        pads.len(),
        axes.len()
    );
    let mut before = vec![Expr::ZERO; b.rank(x)];
    let mut after = vec![Expr::ZERO; b.rank(x)];
    for (nth, axis) in resolve_axes(&axes, b.rank(x))?.into_iter().enumerate() {
        before[axis] = pads[nth].clone();
        after[axis] = pads[nth + axes.len()].clone();
    }
    let filler = match n.optional(2) {
        Some(filler) if !b.node(filler).elements().is(0) => filler,
        _ => b.scalar(b.dtype(x), n.float("value", 0.0)?)?,
    };
    b.pad_with(x, &before, &after, n.text("mode")?.map_or(Ok(PadMode::Constant), |mode| mode.parse())?, Some(filler))
}

fn center_crop_pad(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    let sizes = n.sizes(b, 1, "shape")?;
    let axes = resolve_axes(&n.ints("axes")?.unwrap_or_else(|| (0..b.rank(x) as i64).collect()), b.rank(x))?;
    ensure!(sizes.len() == axes.len(), "{sizes:?} does not give one size for each of {} axes", axes.len());
    verify_shape(&sizes)?;
    let mut before = vec![Expr::ZERO; b.rank(x)];
    let mut after = vec![Expr::ZERO; b.rank(x)];
    for (axis, size) in axes.into_iter().zip(sizes) {
        let growth = size - b.dim(x, axis);
        before[axis] = growth.at_least(0).floor_div(2) - (-growth.clone()).at_least(0).floor_div(2);
        after[axis] = growth - &before[axis];
    }
    b.pad_with(x, &before, &after, PadMode::Constant, None)
}

fn depth_to_space(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    let block = n.count("blocksize")?;
    let depth = divided(b, &dims::<4>(b, x)?[1], block * block, "the number of channels")?;
    let [batch, _, height, width] = dims(b, x)?;
    let side = Expr::from(block);
    let (channels, perm) = match n.choice("mode", &["DCR", "CRD"])? {
        "DCR" => ([side.clone(), side, depth.clone()], [0, 3, 4, 1, 5, 2]),
        _ => ([depth.clone(), side.clone(), side], [0, 1, 4, 2, 5, 3]),
    };
    let blocks =
        b.view_as(x, [batch.clone()].into_iter().chain(channels).chain([height.clone(), width.clone()]).collect())?;
    b.transpose(blocks, &perm).and_then(|moved| b.view_as(moved, vec![batch, depth, height * block, width * block]))
}

fn space_to_depth(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    let block = n.count("blocksize")?;
    let height = divided(b, &dims::<4>(b, x)?[2], block, "the height")?;
    let width = divided(b, &b.dim(x, 3), block, "the width")?;
    let [batch, depth, ..] = dims::<4>(b, x)?;
    let perm = if n.choice("mode", &["DCR", "CRD"])? == "DCR" { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
    let blocks =
        b.view_as(x, vec![batch.clone(), depth.clone(), height.clone(), block.into(), width.clone(), block.into()])?;
    b.transpose(blocks, &perm).and_then(|moved| b.view_as(moved, vec![batch, depth * block * block, height, width]))
}
