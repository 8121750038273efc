//! One obvious loop for each primitive, over a graph whose dimensions are bound.

use super::array::Array;
use super::memory::Backing;
use super::rounding::{Destination, Rounder, Rounding};
use super::{ReferenceError, library, ties};
use crate::graph::error::error;
use crate::graph::tensor::{Offsets, dense_strides};
use crate::graph::{
    BinaryOp, Constant, DType, Expr, Graph, LibraryCall, Node, NodeId, Op, Output, PadMode, ReduceOp, Scalar, Tensor,
    Tensors, UnaryOp,
};

pub type Result<T> = std::result::Result<T, ReferenceError>;

/// The results of each node. A library call has several; every other node has one.
type Values = [Vec<Array>];

/// The worst of a million f32 sums of this many terms is off by about the jitter of one operator.
const TERMS_WITHIN_JITTER: f64 = 64.0;

pub fn interpret(graph: &Graph, inputs: &Tensors, rounding: Rounding) -> Result<Tensors> {
    evaluate(graph, &vec![true; graph.nodes.len()], &graph.outputs, inputs, rounding, Backing::Heap)
}

/// A constant's bytes, computed if it has a recipe.
pub(crate) fn bytes_of(constant: &Constant) -> Result<bytes::Bytes> {
    let Some(recipe) = &constant.recipe else { return Ok(constant.bytes.clone()) };
    let graph = &recipe.graph;
    let rounding = if recipe.strict_rounding { Rounding::EachOperator } else { Rounding::Wide };
    let everything = vec![true; graph.nodes.len()];
    let results = evaluate(graph, &everything, &graph.outputs, &Tensors::new(), rounding, Backing::Files)?;
    Ok(results[&*graph.outputs[0].name].shared_bytes())
}

/// Evaluates only what these outputs need.
pub fn interpret_some(graph: &Graph, outputs: &[Output], inputs: &Tensors, rounding: Rounding) -> Result<Tensors> {
    let mut is_needed = vec![false; graph.nodes.len()];
    outputs.iter().for_each(|output| is_needed[output.node.index()] = true);
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        if is_needed[index] {
            node.operands.iter().for_each(|id| is_needed[id.index()] = true);
        }
    }
    evaluate(graph, &is_needed, outputs, inputs, rounding, Backing::Heap)
}

/// One for each node. A change of type counts as arithmetic.
fn roles(graph: &Graph) -> Vec<Destination> {
    let mut roles = vec![Destination { is_output: false, is_final: true }; graph.nodes.len()];
    for output in &graph.outputs {
        roles[output.node.index()].is_output = true;
    }
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        let role = roles[index];
        for &id in &node.operands {
            let operand = &mut roles[id.index()];
            operand.is_output |= role.is_output && node.op == Op::Reshape;
            operand.is_final &= role.is_final && is_exact(&node.op) && graph[id].dtype == node.dtype;
        }
    }
    roles
}

fn evaluate(
    graph: &Graph,
    is_needed: &[bool],
    outputs: &[Output],
    inputs: &Tensors,
    rounding: Rounding,
    memory: Backing,
) -> Result<Tensors> {
    let mut uses = vec![0usize; graph.nodes.len()];
    for (node, _) in graph.nodes.iter().zip(is_needed).filter(|(_, is_needed)| **is_needed) {
        node.operands.iter().for_each(|id| uses[id.index()] += 1);
    }
    outputs.iter().for_each(|output| uses[output.node.index()] += 1);
    let roles = roles(graph);
    let rounded_weights = super::weights::rounded_weights(graph);
    let results_of = |index: usize, rounding: Rounding, values: &Values, plain: Option<&Values>| {
        let node = &graph.nodes[index];
        let shape = node.static_shape().ok_or_else(|| error!("its shape is not bound"))?;
        let rounder = rounding.of_node(index, node.dtype, roles[index]);
        let step = Evaluation { node, shape, operands: operands_of(node, values), rounder, memory };
        let result = match (&node.op, plain) {
            (Op::Library(call), _) => return step.library(call, graph),
            (Op::LibraryResult { index }, _) => values[node.operands[0].index()][*index].clone(),
            (Op::Cast, _) if rounded_weights[index] && rounder.is_jittered() => {
                step.collect(step.operands[0].iter().map(|weight| rounder.arithmetic(weight.to_f64())))?
            }
            (_, Some(plain)) if ties::goes_in_steps(graph, node) => {
                ties::crossed(&operands_of(node, plain), &step.operands, |operands| {
                    Evaluation { operands, ..step.clone() }.evaluate(inputs)
                })?
            }
            _ => step.evaluate(inputs)?,
        };
        Ok(vec![result])
    };
    let mut values = vec![Vec::new(); graph.nodes.len()];
    // The run without jitter goes alongside, to show how far each operand has moved.
    let mut plain = matches!(rounding, Rounding::AcrossTies { .. }).then(|| values.clone());
    for (index, node) in graph.nodes.iter().enumerate().filter(|(index, _)| is_needed[*index]) {
        let located = |error| match error {
            ReferenceError::Graph(error) => error.at_node(&node.origin).into(),
            other => other,
        };
        values[index] = results_of(index, rounding, &values, plain.as_deref()).map_err(located)?;
        if let Some(plain) = &mut plain {
            plain[index] = results_of(index, Rounding::Wide, plain, None).map_err(located)?;
        }
        for id in &node.operands {
            uses[id.index()] -= 1;
            if uses[id.index()] == 0 {
                plain.iter_mut().chain([&mut values]).for_each(|run| run[id.index()].clear());
            }
        }
    }
    let named = |output: &Output| {
        let tensor = values[output.node.index()][0].to_tensor(graph[output.node].dtype, memory)?;
        Ok((output.name.to_string(), tensor))
    };
    outputs.iter().map(named).collect()
}

fn operands_of<'a>(node: &Node, values: &'a Values) -> Vec<&'a Array> {
    node.operands.iter().map(|id| &values[id.index()][0]).collect()
}

/// Whether the operator gives a value of its operand's dtype without rounding.
pub fn is_exact(op: &Op) -> bool {
    match op {
        Op::Unary(op) => {
            matches!(op, UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Trunc | UnaryOp::Round)
        }
        Op::Binary(op) => matches!(op, BinaryOp::Min | BinaryOp::Max | BinaryOp::CopySign),
        Op::Reduce { op, .. } => matches!(op, ReduceOp::Max | ReduceOp::Min),
        Op::Scatter { combine, .. } => *combine != Some(ReduceOp::Sum),
        Op::Scan { .. } | Op::Dot | Op::Library(_) | Op::LibraryResult { .. } => false,
        _ => true,
    }
}

/// Whether the node is a matrix product that need not be left to a library.
pub fn may_be_generated(graph: &Graph, node: &Node) -> bool {
    let Op::Library(call) = &node.op else { return node.op == Op::Dot };
    let shape = |slot: usize| &graph[node.operands[slot]].shape[..];
    match call.op.as_str() {
        _ if !call.domain.is_empty() => false,
        "Conv" => call.has_separate_windows(shape(0), shape(1)),
        op => op == "MatMul" || op == "Gemm",
    }
}

/// Whether a factor was rounded at the end of one operator's own arithmetic. Attention may scale its scores instead of
/// its queries, and so skip that rounding.
fn is_narrowed_by_its_operator(graph: &Graph, mut id: NodeId) -> bool {
    while graph[id].op.is_view() {
        id = graph[id].operands[0];
    }
    let is_scaling = |wide: &Node| {
        let has_a_number =
            wide.operands.iter().any(|&operand| matches!(graph[operand].op, Op::Fill(_) | Op::Broadcast));
        matches!(wide.op, Op::Binary(BinaryOp::Mul | BinaryOp::Div)) && has_a_number && wide.origin == graph[id].origin
    };
    graph[id].op == Op::Cast && is_scaling(&graph[graph[id].operands[0]])
}

#[derive(Clone)]
struct Evaluation<'a> {
    node: &'a Node,
    shape: Vec<usize>,
    operands: Vec<&'a Array>,
    rounder: Rounder,
    memory: Backing,
}

impl Evaluation<'_> {
    fn evaluate(&self, inputs: &Tensors) -> Result<Array> {
        let Self { node, shape, operands: x, rounder, memory } = self;
        let dtype = node.dtype;
        let is_float = node.dtype.is_float();
        let exact = is_exact(&node.op);
        if shape.contains(&0) {
            return Ok(Array::dense(dtype, shape, Default::default()));
        }
        let pairs = || x[0].iter().zip(x[1].iter());
        match &node.op {
            Op::Input(None) => Ok(Array::from(&inputs[&*node.name])),
            Op::Input(Some(view)) => Ok(Array {
                strides: numbers(&view.strides).iter().map(|&stride| stride as isize).collect(),
                offset: number(&view.offset) as isize,
                shape: shape.clone(),
                ..Array::from(&inputs[&*node.name])
            }),
            Op::Constant(constant) => Ok(Array::dense(dtype, shape, bytes_of(constant)?)),
            Op::Fill(value) => {
                Ok(Array::collect(dtype, &vec![1; shape.len()], [*value].into_iter(), *memory)?.broadcast(shape))
            }
            Op::Iota { start, steps } => {
                let start = i128::from(number(start));
                let steps = numbers(steps);
                let value =
                    |at: &[usize]| at.iter().zip(&steps).map(|(&i, &step)| i as i128 * i128::from(step)).sum::<i128>();
                self.collect(self.at_each_position(|at| Scalar::from_int(dtype, start + value(at))))
            }
            Op::Unary(op) if is_float => self.collect(x[0].iter().map(|x| match op.on_float(x.to_f64()) {
                y if exact => rounder.exact(y),
                y if *op == UnaryOp::Sqrt => rounder.arithmetic(y),
                y => rounder.approximate(y, y.abs()),
            })),
            Op::Unary(op) => self.collect(x[0].iter().map(|x| op.apply(x))),
            Op::Binary(op) if is_float => {
                self.collect(pairs().map(|(a, b)| match op.on_floats(a.to_f64(), b.to_f64()) {
                    y if exact => rounder.exact(y),
                    y if *op == BinaryOp::Pow => rounder.approximate(y, y.abs()),
                    y => rounder.arithmetic(y),
                }))
            }
            Op::Binary(op) => self.collect(pairs().map(|(a, b)| op.apply(a, b))),
            Op::Compare(op) => self.collect(pairs().map(|(a, b)| Scalar::from_int(dtype, op.holds(a, b).into()))),
            Op::Select => {
                self.collect(pairs().zip(x[2].iter()).map(|((holds, a), b)| if holds.bits != 0 { a } else { b }))
            }
            Op::Cast => Ok(Array::collect(dtype, shape, x[0].iter(), *memory)?),
            Op::WrapIndex { extent } => {
                let extent = number(extent) as usize;
                self.check_indices(x[0], extent)?;
                self.collect(
                    x[0].iter().map(|index| Scalar::from_int(dtype, index.as_position(extent).unwrap_or(0) as i128)),
                )
            }
            Op::Broadcast => Ok(x[0].broadcast(shape)),
            Op::Transpose { perm } => Ok(x[0].transpose(perm)),
            Op::Reshape => Ok(x[0].reshape(shape, *memory)?),
            Op::Slice { starts, steps } => Ok(x[0].slice(&numbers(starts), steps, shape)),
            Op::Pad { before, mode } => self.pad(&numbers(before), *mode),
            Op::Concat { axis } => self.concat(*axis),
            Op::IndirectLoad { axis } => self.gather(*axis),
            Op::Scatter { axis, combine } => self.scatter(*axis, *combine),
            Op::Reduce { op, axes } => self.reduce(*op, axes),
            Op::Dot => self.dot(),
            Op::Reinterpret => self.collect(x[0].iter().map(|x| match dtype {
                DType::F32 => rounder.exact(f32::from_bits(x.to_int() as u32).into()),
                _ => Scalar::from_int(dtype, ((x.to_f64() as f32).to_bits() as i32).into()),
            })),
            Op::Scan { op, axis, is_reversed } => self.scan(*op, *axis, *is_reversed),
            Op::Library(_) | Op::LibraryResult { .. } => unreachable!("library calls may have several results"),
        }
    }

    fn collect(&self, values: impl Iterator<Item = Scalar>) -> Result<Array> {
        Ok(Array::collect(self.rounder.storage, &self.shape, values, self.memory)?)
    }

    /// What `value` gives for the coordinates of each element, in row-major order.
    fn at_each_position<T>(&self, value: impl Fn(&[usize]) -> T) -> impl Iterator<Item = T> {
        let mut at = vec![0; self.shape.len()];
        (0..self.shape.iter().product()).map(move |_: usize| {
            let result = value(&at);
            for (coordinate, &extent) in at.iter_mut().zip(&self.shape).rev() {
                *coordinate += 1;
                if *coordinate < extent {
                    break;
                }
                *coordinate = 0;
            }
            result
        })
    }

    fn pad(&self, before: &[i64], mode: PadMode) -> Result<Array> {
        let x = self.operands[0];
        let filler = self.operands.get(1).and_then(|filler| filler.iter().next());
        let values = self.at_each_position(|at| {
            let offset = (0..at.len()).try_fold(x.offset, |offset, axis| {
                Some(
                    offset
                        + mode.source(at[axis] as i64 - before[axis], x.shape[axis] as i64)? as isize * x.strides[axis],
                )
            });
            offset.map(|offset| x.read(offset as usize)).or(filler)
        });
        self.collect(values.flatten())
    }

    /// For each position before the axis, takes the next run of each piece in turn.
    fn concat(&self, axis: usize) -> Result<Array> {
        let mut pieces: Vec<_> =
            self.operands.iter().map(|x| (x.iter(), x.shape[axis..].iter().product::<usize>())).collect();
        let mut piece = 0;
        let mut taken = 0;
        let values = std::iter::from_fn(|| {
            while taken == pieces[piece].1 {
                piece = (piece + 1) % pieces.len();
                taken = 0;
            }
            taken += 1;
            pieces[piece].0.next()
        });
        self.collect(values)
    }

    /// Jitter may push a computed index over the edge; that run then reads position 0.
    fn check_indices(&self, indices: &Array, extent: usize) -> Result<()> {
        let distinct =
            indices.shape.iter().zip(&indices.strides).map(|(&size, &stride)| if stride == 0 { 1 } else { size });
        let indices = Array { shape: distinct.collect(), ..indices.clone() };
        match indices.iter().find(|index| index.as_position(extent).is_none()) {
            Some(index) if !self.rounder.is_jittered() || extent == 0 => Err(ReferenceError::IndexOutOfRange {
                node: self.node.origin.to_string(),
                index: index.to_int() as i64,
                extent,
            }),
            _ => Ok(()),
        }
    }

    fn gather(&self, axis: usize) -> Result<Array> {
        let table = self.operands[0];
        let indices = self.operands[1];
        self.check_indices(indices, table.shape[axis])?;
        let mut strides = table.strides.clone();
        let step = std::mem::take(&mut strides[axis]);
        let values = Offsets::new(&self.shape, &strides, table.offset).zip(indices.iter()).map(|(first, index)| {
            table.read(first.wrapping_add_signed(step * index.as_position(table.shape[axis]).unwrap_or(0) as isize))
        });
        Ok(Array::collect(table.dtype, &self.shape, values, self.memory)?)
    }

    fn scatter(&self, axis: usize, combine: Option<ReduceOp>) -> Result<Array> {
        let [data, indices, updates, mask] = self.operands[..] else { unreachable!("the graph is verified") };
        let extent = self.shape[axis];
        self.check_indices(indices, extent)?;
        let mut strides = dense_strides(&self.shape);
        let step = std::mem::take(&mut strides[axis]) as usize;
        // Each element, and the size of the terms that were added into it.
        let mut values: Vec<(Scalar, f64)> = data.iter().map(|value| (value, 0.0)).collect();
        let places = Offsets::new(&indices.shape, &strides, 0).zip(indices.iter());
        for (((first, index), update), _) in places.zip(updates.iter()).zip(mask.iter()).filter(|it| it.1.bits != 0) {
            let (value, magnitude) = &mut values[first + step * index.as_position(extent).unwrap_or(0)];
            *value = combine.map_or(update, |op| op.step().apply(*value, update));
            *magnitude += update.to_f64().abs();
        }
        let is_rounded = combine == Some(ReduceOp::Sum) && self.node.dtype.is_float();
        self.collect(values.into_iter().map(|(value, magnitude)| match is_rounded {
            true => self.rounder.approximate(value.to_f64(), magnitude + value.to_f64().abs()),
            false => value,
        }))
    }

    fn reduce(&self, op: ReduceOp, axes: &[usize]) -> Result<Array> {
        let x = self.operands[0];
        let dtype = self.node.dtype;
        let kept = (0..x.shape.len()).filter(|axis| !axes.contains(axis));
        let rows = x.transpose(&kept.chain(axes.iter().copied()).collect::<Vec<_>>());
        let mut elements = rows.iter();
        let length = axes.iter().map(|&axis| x.shape[axis]).product();
        self.collect((0..self.shape.iter().product()).map(|_: usize| {
            let row = elements.by_ref().take(length);
            if !dtype.is_float() {
                return row.fold(op.neutral(dtype), |total, next| op.step().apply(total, next));
            }
            let terms = row.map(Scalar::to_f64);
            if op == ReduceOp::Sum {
                let (total, magnitude) = sum_and_magnitude(terms);
                return self.rounder.approximate(total, magnitude);
            }
            let total = terms.fold(op.neutral(dtype).to_f64(), |total, next| op.step().on_floats(total, next));
            match op {
                ReduceOp::Prod => self.rounder.approximate(total, total.abs() * (length as f64).sqrt()),
                _ => self.rounder.exact(total),
            }
        }))
    }

    /// Only planned graphs have one, as in the search for the first wrong tensor.
    fn scan(&self, op: ReduceOp, axis: usize, is_reversed: bool) -> Result<Array> {
        let dtype = self.node.dtype;
        let length = self.shape[axis];
        let stride: usize = self.shape[axis + 1..].iter().product();
        let mut values: Vec<Scalar> = self.operands[0].iter().collect();
        for first in (0..values.len()).filter(|at| (at / stride).is_multiple_of(length)) {
            let mut whole = op.neutral(dtype);
            let (mut total, mut magnitude) = (whole.to_f64(), 0.0);
            for step in 0..length {
                let value = &mut values[first + stride * if is_reversed { length - 1 - step } else { step }];
                if !dtype.is_float() {
                    whole = op.step().apply(whole, *value);
                    *value = whole;
                    continue;
                }
                total = op.step().on_floats(total, value.to_f64());
                magnitude = match op {
                    ReduceOp::Prod => total.abs() * (step as f64 + 1.0).sqrt(),
                    _ => magnitude + value.to_f64().abs(),
                };
                *value = self.rounder.approximate(total, magnitude);
            }
        }
        self.collect(values.into_iter())
    }

    fn dot(&self) -> Result<Array> {
        let wide = self.node.dtype.widened();
        let matmul = LibraryCall { op: "MatMul".to_owned(), ..LibraryCall::default() };
        let factors = if self.rounder.uses_hf32() { self.in_hf32(2)? } else { self.operands_as(&[wide; 2])? };
        let sums = &self.on_the_host(&matmul, factors)?[0];
        match self.operands.get(2) {
            Some(addend) => self.collect(sums.iter().zip(addend.iter()).map(|(sum, addend)| {
                let addend = if wide.is_float() { Scalar::from_f64(sum.dtype, addend.to_f64()) } else { addend };
                BinaryOp::Add.apply(sum, addend)
            })),
            None => self.collect(sums.iter()),
        }
    }

    fn library(&self, call: &LibraryCall, graph: &Graph) -> Result<Vec<Array>> {
        if self.rounder.uses_hf32() && may_be_generated(graph, self.node) {
            return self.on_the_host(call, self.in_hf32(self.operands.len())?);
        }
        if self.rounder.keeps_sums && may_be_generated(graph, self.node) {
            let wide = |(x, &id): (&&Array, &NodeId)| match is_narrowed_by_its_operator(graph, id) {
                true => self.mapped(x, |value| self.rounder.approximate(value, value.abs())),
                false => self.mapped(x, |value| self.rounder.factor(value)),
            };
            let operands = self.operands.iter().zip(&self.node.operands).map(wide);
            return self.on_the_host(call, operands.collect::<Result<_>>()?);
        }
        let dtypes: Vec<DType> = self.node.operands.iter().map(|&id| graph[id].dtype).collect();
        self.on_the_host(call, self.operands_as(&dtypes)?)
    }

    /// The first `count` operands, with the two factors as HF32 may leave them.
    fn in_hf32(&self, count: usize) -> Result<Vec<Tensor>> {
        let operand = |slot: usize| match slot {
            0 | 1 => self.mapped(self.operands[slot], |value| self.rounder.in_hf32(value)),
            _ => self.mapped(self.operands[slot], |value| self.rounder.exact(value)),
        };
        (0..count).map(operand).collect()
    }

    /// An f32 tensor of what `change` makes of each element.
    fn mapped(&self, x: &Array, change: impl Fn(f64) -> Scalar) -> Result<Tensor> {
        let values = x.iter().map(|value| change(value.to_f64()));
        Ok(Array::collect(DType::F32, &x.shape, values, self.memory)?.to_tensor(DType::F32, self.memory)?)
    }

    /// One operand for each of `dtypes`, in that type.
    fn operands_as(&self, dtypes: &[DType]) -> Result<Vec<Tensor>> {
        self.operands.iter().zip(dtypes).map(|(x, &dtype)| Ok(x.to_tensor(dtype, self.memory)?)).collect()
    }

    fn on_the_host(&self, call: &LibraryCall, operands: Vec<Tensor>) -> Result<Vec<Array>> {
        if let Some((index, extent)) = library::bad_index(call, &operands) {
            return Err(ReferenceError::IndexOutOfRange { node: self.node.origin.to_string(), index, extent });
        }
        let refused = |message| ReferenceError::Library { node: self.node.origin.to_string(), message };
        let is_jittered = self.rounder.is_jittered() && self.node.dtype.is_float() && !library::only_picks(call);
        if is_jittered && library::adds_updates(call) {
            // As in a reduction, the errors are in proportion to the sum of the terms' sizes.
            let sums = library::scattered(call, &operands).map_err(|error| refused(error.to_string()))?;
            return Ok(vec![self.jittered(&Array::from(&sums.result), sums.magnitudes)?]);
        }
        let mut results: Vec<Array> = library::run(call, &operands).map_err(refused)?.iter().map(Array::from).collect();
        if is_jittered {
            results[0] = self.jittered(&results[0], scales_of_errors(call, &operands, &results[0]))?;
        }
        Ok(results)
    }

    /// A call's result, with each element off in proportion to its scale.
    fn jittered(&self, result: &Array, scales: Vec<f64>) -> Result<Array> {
        let values = result.iter().zip(scales).map(|(value, scale)| self.rounder.approximate(value.to_f64(), scale));
        Ok(Array::collect(self.node.dtype.widened(), &self.shape, values, self.memory)?)
    }
}

/// For each element of a call's result, what its rounding errors are in proportion to.
fn scales_of_errors(call: &LibraryCall, operands: &[Tensor], result: &Array) -> Vec<f64> {
    // The terms of each sum are out of sight, so the results' typical size stands in for theirs.
    let sizes = || result.iter().map(|value| value.to_f64().abs());
    let finite = || sizes().filter(|size| size.is_finite());
    let typical = finite().sum::<f64>() / finite().count().max(1) as f64;
    // A library adds in an order of its own, and the errors of its additions grow as a random walk does.
    let terms = library::terms_in_each_sum(call, operands) as f64;
    let growth = (terms / TERMS_WITHIN_JITTER).sqrt().max(1.0);
    sizes().map(|size| size + typical * growth).collect()
}

/// The sum of the terms, and that of their sizes. It keeps what each addition loses (Neumaier, 1974), or it would be
/// worse than a device's sum in f64.
fn sum_and_magnitude(terms: impl Iterator<Item = f64>) -> (f64, f64) {
    let mut total = 0.0f64;
    let mut lost = 0.0;
    let mut magnitude = 0.0;
    for term in terms {
        let next = total + term;
        lost += if total.abs() >= term.abs() { (total - next) + term } else { (term - next) + total };
        total = next;
        magnitude += term.abs();
    }
    (if total.is_finite() { total + lost } else { total }, magnitude)
}

fn number(expr: &Expr) -> i64 {
    expr.as_const().expect("the graph's dimensions are bound")
}

fn numbers(exprs: &[Expr]) -> Vec<i64> {
    exprs.iter().map(number).collect()
}
