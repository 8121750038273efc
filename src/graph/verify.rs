//! The rules that every graph keeps, and on which all later stages rely:
//!
//! - operands and control edges point to earlier nodes, and names are unique;
//! - each node's dtype and shape follow from its operands, as [`Op`] describes;
//! - sizes are not negative and stay within [`limits`];
//! - whatever can be decided without the values of symbols holds (slices are in range, requirements are met).

use super::error::{Result, ensure};
use super::{DType, Expr, Graph, Node, Op, PadMode, ReduceOp, Requirement, Tensor, limits};
use rustc_hash::FxHashSet;

impl Graph {
    pub(crate) fn verify(&self) -> Result<()> {
        let mut names = FxHashSet::default();
        for (index, node) in self.nodes.iter().enumerate() {
            ensure!(names.insert(&node.name), "two values are named `{}`; rename one", node.name);
            verify_node(&self.nodes[..index], node).map_err(|error| error.at_node(&node.origin))?;
        }
        ensure!(!self.outputs.is_empty(), "the graph has no outputs; name at least one");
        names.clear();
        for output in &self.outputs {
            ensure!(names.insert(&output.name), "two outputs are named `{}`; rename one", output.name);
            verify_stored(&self[output.node]).map_err(|error| error.about(format!("output `{}`", output.name)))?;
        }
        self.verify_fixed_inputs()?;
        self.verify_aliases()?;
        self.requirements.iter().try_for_each(Requirement::verify)
    }
}

impl Requirement {
    fn verify(&self) -> Result<()> {
        let Self { low, high, origin } = self;
        ensure!(!exceeds(low, high), "node `{origin}` needs {low} <= {high}; use other sizes");
        Ok(())
    }
}

/// Whether `a > b` is already certain.
fn exceeds(a: &Expr, b: &Expr) -> bool {
    (a - b).as_const().is_some_and(|difference| difference > 0)
}

fn verify_stored(node: &Node) -> Result<()> {
    let least = |dim: &Expr| dim.as_const().map_or(1, |size| size as usize);
    Tensor::byte_size(node.dtype, &node.buffer_shape().iter().map(least).collect::<Vec<_>>()).map(drop)
}

pub(super) fn verify_shape(shape: &[Expr]) -> Result<()> {
    ensure!(shape.len() <= limits::RANK, "rank {} is over the limit of {}", shape.len(), limits::RANK);
    let mut elements = 1i64;
    for dim in shape {
        match dim.as_const() {
            Some(size) => {
                ensure!(size >= 0, "the shape {shape:?} has a negative size");
                elements = elements.saturating_mul(size.max(1));
            }
            None => verify_formula(dim)?,
        }
    }
    ensure!(elements <= limits::ELEMENTS, "the shape {shape:?} overflows: a value may have 2^56 elements at most");
    // The number of elements is multiplied out, so its formula is bounded as well.
    let terms = shape.iter().fold(1usize, |terms, dim| {
        terms.saturating_mul((dim.terms().len() + usize::from(dim.constant_term() != 0)).max(1))
    });
    ensure!(terms <= limits::DIMENSION_ATOMS, "the shape {shape:?} is too intricate; bind its symbols with --dim");
    Ok(())
}

pub(super) fn verify_formula(expr: &Expr) -> Result<()> {
    let too_long = Expr::have_more_atoms_than([expr], limits::DIMENSION_ATOMS);
    ensure!(!too_long, "a size's formula has over {} parts; bind its symbols with --dim", limits::DIMENSION_ATOMS);
    ensure!(expr.monomials().all(|term| is_modest(term.coefficient)), "the size {expr} overflows: the limit is 2^56");
    Ok(())
}

fn is_modest(value: i64) -> bool {
    (-limits::ELEMENTS..=limits::ELEMENTS).contains(&value)
}

/// Checks one node against the nodes before it.
pub(super) fn verify_node(earlier: &[Node], node: &Node) -> Result<()> {
    ensure!(node.predecessors().all(|id| id.index() < earlier.len()), "it depends on a node that comes after it");
    verify_shape(&node.shape)?;
    let operands: Vec<&Node> = node.operands.iter().map(|id| &earlier[id.index()]).collect();
    let arity = match node.op {
        Op::Input(_) | Op::Constant(_) | Op::Fill(_) | Op::Iota { .. } => 0,
        Op::Binary(_) | Op::Compare(_) | Op::IndirectLoad { .. } | Op::Pad { mode: PadMode::Constant, .. } => 2,
        Op::Select => 3,
        Op::Scatter { .. } => 4,
        Op::Dot => operands.len().clamp(2, 3),
        Op::Concat { .. } => operands.len().max(1),
        Op::Library(ref call) => call.slots.len(),
        _ => 1,
    };
    ensure!(operands.len() == arity, "{} takes {arity} operands, not {}", node.op.keyword(), operands.len());
    verify_dtypes(node, &operands)?;
    verify_shapes(node, &operands)
}

fn verify_dtypes(node: &Node, operands: &[&Node]) -> Result<()> {
    let dtype = node.dtype;
    let all = |operands: &[&Node], dtype: DType| {
        let other = operands.iter().map(|operand| operand.dtype).find(|&found| found != dtype).unwrap_or(dtype);
        ensure!(other == dtype, "{} cannot mix {dtype} and {other}; cast one to the other", node.op.keyword());
        Ok(())
    };
    let takes = |accepted: bool| {
        ensure!(accepted, "{} does not take {dtype}; cast the operand first", node.op.keyword());
        all(operands, dtype)
    };
    let gives = |wanted: DType| -> Result<()> {
        ensure!(dtype == wanted, "{} gives {wanted}, not {dtype}", node.op.keyword());
        Ok(())
    };
    let index = |index: &Node| -> Result<()> {
        let dtype = index.dtype;
        ensure!(matches!(dtype, DType::I32 | DType::I64), "its index is {dtype}; cast it to i32 or i64");
        Ok(())
    };
    match &node.op {
        Op::Input(_) | Op::Constant(_) | Op::Cast | Op::Library(_) | Op::LibraryResult { .. } => Ok(()),
        Op::Fill(value) => gives(value.dtype),
        Op::Iota { .. } => gives(DType::I64),
        Op::Unary(op) => takes(op.accepts(dtype)),
        Op::Binary(op) => takes(op.accepts(dtype)),
        Op::Reduce { op, .. } => takes(dtype != DType::Bool || matches!(op, ReduceOp::Max | ReduceOp::Min)),
        Op::Reinterpret => {
            gives(if operands[0].dtype == DType::F32 { DType::I32 } else { DType::F32 })?;
            all(operands, if dtype == DType::F32 { DType::I32 } else { DType::F32 })
        }
        Op::Scan { .. } => takes(matches!(dtype, DType::F32 | DType::I32)),
        Op::Compare(_) => gives(DType::Bool).and(all(operands, operands[0].dtype)),
        Op::Select => {
            ensure!(operands[0].dtype == DType::Bool, "the condition is {}; cast it to bool", operands[0].dtype);
            all(&operands[1..], dtype)
        }
        Op::Dot => all(&operands[..2], operands[0].dtype).and(all(&operands[2..], dtype)),
        Op::WrapIndex { .. } => gives(DType::I64).and(index(operands[0])),
        Op::IndirectLoad { .. } => gives(operands[0].dtype).and(index(operands[1])),
        Op::Scatter { combine, .. } => {
            let is_atomic = combine.is_none_or(|op| op.is_atomic_on(dtype));
            ensure!(is_atomic, "a scatter only adds f64 and i64, or adds or compares f32 and i32");
            all(&[operands[0], operands[2]], dtype).and(index(operands[1])).and(all(&operands[3..], DType::Bool))
        }
        Op::Broadcast | Op::Transpose { .. } | Op::Reshape | Op::Slice { .. } | Op::Pad { .. } | Op::Concat { .. } => {
            all(operands, dtype)
        }
    }
}

fn verify_shapes(node: &Node, operands: &[&Node]) -> Result<()> {
    let shape = &node.shape;
    let rank = node.shape.len();
    let from: &[Expr] = operands.first().map_or(&[], |operand| &operand.shape);
    let is_empty = shape.iter().any(|dim| dim.is(0));
    let per_axis = |what: &str, count: usize| -> Result<()> {
        ensure!(count == rank, "{count} {what} are given for rank {rank}; give one for each axis");
        Ok(())
    };
    let each_axis = |holds: &dyn Fn(usize) -> bool| from.len() == rank && (0..rank).all(holds);
    let fits = match &node.op {
        Op::Input(view) => {
            if let Some(view) = view {
                per_axis("strides", view.strides.len())?;
                view.strides.iter().chain([&view.offset]).try_for_each(verify_formula)?;
                let back = shape.iter().zip(&view.strides).map(|(dim, stride)| (dim - 1) * stride.at_most(0));
                let before_start = exceeds(&-Expr::sum(back), &view.offset);
                ensure!(is_empty || !before_start, "the view reaches before its buffer; raise its offset");
            }
            return verify_stored(node);
        }
        Op::Constant(constant) => {
            let size = node.static_shape().map(|shape| Tensor::byte_size(node.dtype, &shape)).transpose()?;
            size == Some(constant.bytes.len()) || constant.recipe.is_some()
        }
        Op::Fill(_) => true,
        Op::Iota { steps, .. } => return per_axis("steps", steps.len()),
        Op::WrapIndex { extent } => verify_shape(std::slice::from_ref(extent)).map(|()| from == *shape)?,
        Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Cast | Op::Reinterpret => {
            operands.iter().all(|operand| operand.shape == *shape)
        }
        Op::Dot => {
            let right = &operands[1].shape;
            let sides_agree = || {
                let last = rank - 1;
                from[..last] == shape[..last]
                    && right[..last - 1] == shape[..last - 1]
                    && [&right[last - 1], &right[last]] == [&from[last], &shape[last]]
            };
            let has_this_rank = rank >= 2 && from.len() == rank && right.len() == rank;
            has_this_rank && sides_agree() && operands[2..].iter().all(|addend| addend.shape == *shape)
        }
        Op::Broadcast => each_axis(&|axis| from[axis] == shape[axis] || from[axis].is(1)),
        Op::Transpose { perm } => {
            perm.len() == rank && each_axis(&|axis| perm.contains(&axis) && from.get(perm[axis]) == Some(&shape[axis]))
        }
        Op::Reshape => {
            let had = Expr::product(from);
            let has = node.elements();
            ensure!(
                !exceeds(&had, &has) && !exceeds(&has, &had),
                "cannot reshape {from:?} ({had} elements) to {shape:?} ({has} elements)"
            );
            true
        }
        Op::Slice { starts, steps } => {
            per_axis("starts", starts.len()).and(per_axis("steps", steps.len()))?;
            starts.iter().try_for_each(verify_formula)?;
            each_axis(&|axis| {
                let last = &starts[axis] + (&shape[axis] - 1) * steps[axis];
                let inside = |at: &Expr| !exceeds(&Expr::ZERO, at) && !exceeds(at, &(&from[axis] - 1));
                steps[axis] != 0 && is_modest(steps[axis]) && (is_empty || inside(&starts[axis]) && inside(&last))
            })
        }
        Op::Pad { before, mode } => {
            per_axis("paddings", before.len())?;
            before.iter().try_for_each(verify_formula)?;
            let has_source = *mode == PadMode::Constant || is_empty || !from.iter().any(|dim| dim.is(0));
            ensure!(has_source, "an empty tensor can only be padded with a constant");
            from.len() == rank && operands.get(1).is_none_or(|filler| filler.shape.is_empty())
        }
        Op::Concat { axis } => {
            let agrees = |piece: &&Node| {
                piece.shape.len() == rank && (0..rank).all(|other| other == *axis || piece.shape[other] == shape[other])
            };
            *axis < rank && operands.iter().all(agrees) && {
                let total = Expr::sum(operands.iter().map(|piece| piece.shape[*axis].clone()));
                !exceeds(&total, &shape[*axis]) && !exceeds(&shape[*axis], &total)
            }
        }
        Op::IndirectLoad { axis } => {
            *axis < rank
                && operands[1].shape == *shape
                && each_axis(&|other| other == *axis || !exceeds(&shape[other], &from[other]))
        }
        Op::Scatter { axis, .. } => {
            let walked = &operands[1].shape;
            let is_alike = walked.len() == rank && operands[2..].iter().all(|operand| operand.shape == *walked);
            let is_inside = |other: usize| other == *axis || !exceeds(&walked[other], &shape[other]);
            *axis < rank && from == *shape && is_alike && each_axis(&is_inside)
        }
        Op::Scan { axis, .. } => *axis < rank && from == *shape,
        Op::Reduce { axes, .. } => {
            axes.is_sorted_by(|a, b| a < b)
                && axes.iter().all(|&axis| axis < rank)
                && each_axis(&|axis| if axes.contains(&axis) { shape[axis].is(1) } else { shape[axis] == from[axis] })
        }
        Op::Library(call) => {
            call.results.iter().try_for_each(|(_, shape)| verify_shape(shape))?;
            call.results.first().is_some_and(|first| first.0 == node.dtype && first.1 == *shape)
        }
        Op::LibraryResult { index } => {
            let Op::Library(call) = &operands[0].op else {
                return Err(super::error::error!("its operand is no library call"));
            };
            *index > 0 && call.results.get(*index).is_some_and(|result| result.0 == node.dtype && result.1 == *shape)
        }
    };
    let shapes = || operands.iter().map(|operand| &operand.shape).collect::<Vec<_>>();
    ensure!(fits, "{} cannot give the shape {shape:?} from the shapes {:?}", node.op.keyword(), shapes());
    Ok(())
}
