//! Einsum, as diagonals, sums and one batched matrix product for each further operand.

use super::OnnxNode;
use crate::graph::dims::binding_advice;
use crate::graph::error::{Result, ensure, error};
use crate::graph::{Builder, Expr, Value};

/// A letter, or for the axes under `...` a number below any letter, counted so that they align from the right.
type Subscript = u8;

/// A value with one label for each axis.
struct Subscripted {
    value: Value,
    labels: Vec<Subscript>,
}

pub fn einsum(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let equation = n.text("equation")?.ok_or_else(|| error!("Einsum needs the attribute `equation`"))?.replace(' ', "");
    let (terms, result) = equation.split_once("->").map_or((&*equation, None), |(terms, result)| (terms, Some(result)));
    let values = n.all_inputs()?;
    ensure!(
        terms.split(',').count() == values.len(),
        "`{equation}` does not have one term for each of {} inputs",
        values.len()
    );
    let mut operands = Vec::new();
    for (term, value) in terms.split(',').zip(values) {
        let labels = labels(term, b.rank(value).saturating_sub(term.len().saturating_sub(3)))?;
        ensure!(labels.len() == b.rank(value), "`{term}` does not suit the shape {:?}", b.shape(value));
        operands.push(Subscripted { value, labels });
    }
    let mut all: Vec<Subscript> = operands.iter().flat_map(|operand| operand.labels.clone()).collect();
    all.sort_unstable();
    let runs = || all.chunk_by(|a, b| a == b);
    let wanted = match result {
        Some(result) => labels(result, runs().filter(|run| run[0] < b'A').count())?,
        None => runs().filter(|run| run[0] < b'A' || run.len() == 1).map(|run| run[0]).collect(),
    };
    let is_valid = wanted.iter().enumerate().all(|(at, label)| all.contains(label) && !wanted[..at].contains(label));
    ensure!(is_valid, "the result of `{equation}` repeats a letter, or has one that no input has");

    let mut total: Option<Subscripted> = None;
    while let Some(next) = (!operands.is_empty()).then(|| operands.remove(0)) {
        let later: Vec<Subscript> =
            operands.iter().flat_map(|operand| &operand.labels).chain(&wanted).copied().collect();
        let needed = [&later[..], total.as_ref().map_or(&[], |total| &total.labels)].concat();
        let next = diagonals(b, next).and_then(|next| sum_others(b, next, &needed))?;
        total = Some(if let Some(total) = total { contract(b, total, next, &later)? } else { next });
    }
    let total = total.ok_or_else(|| error!("Einsum needs an input"))?;
    arrange(b, &total, &wanted)
}

fn labels(term: &str, ellipsis_axes: usize) -> Result<Vec<Subscript>> {
    let (before, after, count) =
        term.split_once("...").map_or((term, "", 0), |(before, after)| (before, after, ellipsis_axes));
    ensure!(
        before.bytes().chain(after.bytes()).all(|byte| byte.is_ascii_alphabetic()),
        "`{term}` is not letters and `...`"
    );
    Ok(before.bytes().chain(b'A' - count as u8..b'A').chain(after.bytes()).collect())
}

/// The value with its axes in the order of `labels`.
fn arrange(b: &mut Builder, operand: &Subscripted, labels: &[Subscript]) -> Result<Value> {
    let perm: Vec<i64> = labels
        .iter()
        .filter_map(|label| operand.labels.iter().position(|own| own == label))
        .map(|axis| axis as i64)
        .collect();
    b.transpose(operand.value, &perm)
}

/// Joins axes that share a label: their diagonal is a strided slice of the two flattened.
fn diagonals(b: &mut Builder, Subscripted { mut value, mut labels }: Subscripted) -> Result<Subscripted> {
    let repeat = |labels: &[Subscript]| {
        (0..labels.len())
            .find_map(|second| Some((labels[..second].iter().position(|&it| it == labels[second])?, second)))
    };
    while let Some((first, second)) = repeat(&labels) {
        b.agree((value, first), (value, second), "a diagonal needs two axes of one size")?;
        let size = b
            .dim(value, first)
            .as_const()
            .ok_or_else(|| error!("a diagonal needs a fixed size; {}", binding_advice([&b.dim(value, first)])))?;
        let order: Vec<usize> =
            (0..labels.len()).filter(|&axis| axis != first && axis != second).chain([first, second]).collect();
        let moved = b.transpose(value, &order.iter().map(|&axis| axis as i64).collect::<Vec<_>>())?;
        let flat = b.view_as(moved, [&b.shape(moved)[..order.len() - 2], &[(size * size).into()]].concat())?;
        value = b.slice(flat, -1, 0, i64::MAX, size + 1)?;
        labels = order[..order.len() - 1].iter().map(|&axis| labels[axis]).collect();
    }
    Ok(Subscripted { value, labels })
}

fn sum_others(
    b: &mut Builder,
    Subscripted { value, mut labels }: Subscripted,
    needed: &[Subscript],
) -> Result<Subscripted> {
    let axes: Vec<i64> =
        (0..labels.len()).filter(|&axis| !needed.contains(&labels[axis])).map(|axis| axis as i64).collect();
    labels.retain(|label| needed.contains(label));
    Ok(Subscripted { value: b.reduce_sum(value, &axes, false)?, labels })
}

/// Multiplies two operands, summing over the shared labels that nothing `later` needs.
fn contract(b: &mut Builder, left: Subscripted, right: Subscripted, later: &[Subscript]) -> Result<Subscripted> {
    let (shared, rows): (Vec<Subscript>, Vec<Subscript>) =
        left.labels.iter().partition(|label| right.labels.contains(label));
    let (batch, inner): (Vec<Subscript>, Vec<Subscript>) = shared.iter().partition(|label| later.contains(label));
    let columns: Vec<Subscript> = right.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
    let mut matrices = |operand: &Subscripted, first: &[Subscript], second: &[Subscript]| {
        let arranged = arrange(b, operand, &[&batch, first, second].concat())?;
        let shape = b.shape(arranged);
        let (leading, rest) = shape.split_at(batch.len());
        let sides = [Expr::product(&rest[..first.len()]), Expr::product(&rest[first.len()..])];
        b.view_as(arranged, [leading, &sides].concat()).map(|matrices| (matrices, arranged))
    };
    let (x, x_axes) = matrices(&left, &rows, &inner)?;
    let (y, y_axes) = matrices(&right, &inner, &columns)?;
    let product = if inner.is_empty() { b.mul(x, y)? } else { b.matmul(x, y)? };
    let leading = b.shape(product);
    let x_shape = b.shape(x_axes);
    let y_shape = b.shape(y_axes);
    let shape = [&leading[..batch.len()], &x_shape[batch.len()..][..rows.len()], &y_shape[batch.len() + inner.len()..]]
        .concat();
    Ok(Subscripted { value: b.view_as(product, shape)?, labels: [batch, rows, columns].concat() })
}
