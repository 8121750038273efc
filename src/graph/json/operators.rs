//! The operators of graph files: their names, their attributes, and the builder calls that they stand for.

use super::format::{Call, Node, Size};
use super::read::SizeReader;
use crate::graph::builder::{BINARY, Minifloat, Range, Seed, UNARY, resolve_axes};
use crate::graph::error::{Result, ensure, error, suggestion};
use crate::graph::{Attribute, Builder, Combine, DType, Expr, LibraryCall, Op, PadMode, Scalar, Tensor, Value};
use serde_json::Value as Json;

/// Operators beside the elementwise functions, with their least and greatest number of inputs.
const OTHERS: &[(&str, usize, usize)] = &[
    ("constant", 0, 0),
    ("fill", 0, 0),
    ("iota", 0, 0),
    ("random_uniform", 0, 1),
    ("random_normal", 0, 1),
    ("identity", 1, 1),
    ("cast", 1, 1),
    ("reinterpret", 1, 1),
    ("to_f8_e4m3", 1, 1),
    ("to_f8_e5m2", 1, 1),
    ("from_f8_e4m3", 1, 1),
    ("from_f8_e5m2", 1, 1),
    ("select", 3, 3),
    ("broadcast", 1, 1),
    ("transpose", 1, 1),
    ("reshape", 1, 1),
    ("unsqueeze", 1, 1),
    ("squeeze", 1, 1),
    ("slice", 1, 1),
    ("pad", 1, 2),
    ("concat", 1, usize::MAX),
    ("indirect_load", 2, 2),
    ("gather", 2, 2),
    ("gather_nd", 2, 2),
    ("scatter", 3, 3),
    ("scatter_nd", 3, 3),
    ("wrap_index", 1, 1),
    ("reduce_sum", 1, 1),
    ("reduce_mean", 1, 1),
    ("reduce_prod", 1, 1),
    ("reduce_max", 1, 1),
    ("reduce_min", 1, 1),
    ("reduce_any", 1, 1),
    ("reduce_all", 1, 1),
    ("argmax", 1, 1),
    ("argmin", 1, 1),
    ("softmax", 1, 1),
    ("log_softmax", 1, 1),
    ("layer_norm", 1, 3),
    ("rms_norm", 1, 2),
    ("matmul", 2, 2),
    ("library", 0, usize::MAX),
    ("library_result", 1, 1),
];

/// What ONNX, NumPy and PyTorch call the same operators.
const ALIASES: &[(&str, &[&str])] = &[
    ("sub", &["subtract"]),
    ("mul", &["multiply"]),
    ("div", &["divide"]),
    ("neg", &["negative"]),
    ("rem", &["fmod"]),
    ("pow", &["power"]),
    ("min", &["minimum"]),
    ("max", &["maximum"]),
    ("silu", &["swish"]),
    ("eq", &["equal"]),
    ("ne", &["not_equal"]),
    ("lt", &["less"]),
    ("le", &["less_or_equal", "less_equal"]),
    ("gt", &["greater"]),
    ("ge", &["greater_or_equal", "greater_equal"]),
    ("not", &["logical_not", "bitwise_not"]),
    ("and", &["logical_and", "bitwise_and"]),
    ("or", &["logical_or", "bitwise_or"]),
    ("xor", &["logical_xor", "bitwise_xor"]),
    ("select", &["where"]),
    ("broadcast", &["broadcast_to", "expand"]),
    ("transpose", &["permute"]),
    ("concat", &["concatenate", "cat"]),
    ("indirect_load", &["gather_elements", "take_along_axis"]),
    ("gather", &["embedding", "index_select"]),
    ("scatter", &["scatter_elements", "put_along_axis"]),
    ("reduce_sum", &["sum"]),
    ("reduce_mean", &["mean"]),
    ("reduce_prod", &["prod"]),
    ("reduce_any", &["any"]),
    ("reduce_all", &["all"]),
    ("layer_norm", &["layer_normalization"]),
    ("rms_norm", &["rms_normalization"]),
    ("matmul", &["dot"]),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    UNARY.iter().map(|it| it.0).chain(BINARY.iter().map(|it| it.0)).chain(OTHERS.iter().map(|it| it.0))
}

/// Case, spaces, hyphens and underscores do not matter: `ReduceSum` is `reduce_sum`.
pub fn canonical_name(written: &str) -> Result<&'static str, String> {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(|byte| !b"_- ".contains(byte)).map(|byte| byte.to_ascii_lowercase())
    }
    let aliases = || ALIASES.iter().flat_map(|(name, aliases)| aliases.iter().map(move |alias| (*alias, *name)));
    let spellings = || names().map(|name| (name, name)).chain(aliases());
    let found =
        spellings().find(|it| it.0 == written).or_else(|| spellings().find(|it| letters(it.0).eq(letters(written))));
    found.map(|(_, name)| name).ok_or_else(|| {
        let hint = Some(suggestion(written, spellings().map(|it| it.0))).filter(|hint| !hint.is_empty());
        format!("unknown operator `{written}`{}", hint.as_deref().unwrap_or("; docs/graph-format.md lists them"))
    })
}

/// Adds `node` to the graph, taking out the attributes that its operator uses.
pub fn build(b: &mut Builder, node: &mut Node, x: &[Value], sizes: &mut SizeReader) -> Result<Value> {
    let op = &*node.op.0.clone();
    let arity = |least: usize, most: usize| -> Result<()> {
        let wanted = || match most - least {
            0 => least.to_string(),
            1..3 => format!("{least} to {most}"),
            _ => format!("{least} or more"),
        };
        ensure!((least..=most).contains(&x.len()), "{op} takes {} inputs, not {}", wanted(), x.len());
        Ok(())
    };
    if let Some((_, function)) = UNARY.iter().find(|it| it.0 == op) {
        return arity(1, 1).and_then(|()| function(b, x[0]));
    }
    if let Some((_, function)) = BINARY.iter().find(|it| it.0 == op) {
        return arity(2, 2).and_then(|()| function(b, x[0], x[1]));
    }
    OTHERS.iter().filter(|it| it.0 == op).try_for_each(|&(_, least, most)| arity(least, most))?;
    macro_rules! need {
        ($attribute:ident) => {
            node.$attribute.take().ok_or_else(|| error!("{op} needs `{}`", stringify!($attribute)))?
        };
    }
    match op {
        "constant" => {
            let dtype = need!(dtype).0;
            let values = need!(values);
            let shape = node.shape.take().map_or(Ok(vec![(values.len() as i64).into()]), |shape| sizes.list(&shape))?;
            let fixed: Option<Vec<usize>> = shape.iter().map(|dim| usize::try_from(dim.as_const()?).ok()).collect();
            let fixed = fixed.filter(|_| Expr::product(&shape).is(values.len() as i64));
            let fixed = fixed.ok_or_else(|| error!("{} values do not make the shape {shape:?}", values.len()))?;
            let values: Vec<Scalar> = values.iter().map(|value| value.to_scalar(dtype)).collect::<Result<_>>()?;
            b.constant(&Tensor::from_scalars(dtype, fixed, values.into_iter())?)
        }
        "fill" => b.fill(need!(value).to_scalar(need!(dtype).0)?, sizes.list(&node.shape.take().unwrap_or_default())?),
        "iota" => match (sizes.list(&need!(shape))?, node.steps.take()) {
            (shape, Some(steps)) => {
                let start = sizes.one(&node.start.take().unwrap_or(Size::Number(0)))?;
                b.push(Op::Iota { start, steps: sizes.list(&steps)? }, &[], DType::I64, shape)
            }
            (shape, None) => b.iota(shape, node.axis.take().unwrap_or(0)),
        },
        "random_uniform" | "random_normal" => {
            let shape = sizes.list(&need!(shape))?;
            random(b, node, &shape, x.first().copied())
        }
        "identity" => Ok(x[0]),
        "cast" => b.cast(x[0], need!(dtype).0),
        "reinterpret" => b.reinterpreted(x[0], need!(dtype).0),
        "to_f8_e4m3" => b.float8_bits(x[0], Minifloat::E4M3),
        "to_f8_e5m2" => b.float8_bits(x[0], Minifloat::E5M2),
        "from_f8_e4m3" => b.float8_numbers(x[0], Minifloat::E4M3),
        "from_f8_e5m2" => b.float8_numbers(x[0], Minifloat::E5M2),
        "select" => b.select(x[0], x[1], x[2]),
        "broadcast" => b.broadcast(x[0], sizes.list(&need!(shape))?),
        "transpose" => b.transpose(x[0], &need!(perm)),
        "reshape" => b.reshape(x[0], sizes.list(&need!(shape))?),
        "unsqueeze" => b.unsqueeze(x[0], &axes(node).ok_or_else(|| error!("{op} needs `axes`"))?),
        "squeeze" => b.squeeze(x[0], &axes(node).ok_or_else(|| error!("{op} needs `axes`"))?),
        "slice" => {
            let starts = sizes.list(&need!(starts))?;
            slice(b, node, x[0], starts, sizes)
        }
        "pad" => {
            let mode = node.mode.take().map_or(Ok(PadMode::Constant), |mode| mode.parse())?;
            ensure!(x.len() == 1 || mode == PadMode::Constant, "only constant padding takes a filler");
            b.pad_with(x[0], &sizes.list(&need!(low))?, &sizes.list(&need!(high))?, mode, x.get(1).copied())
        }
        "concat" => b.concat(x, need!(axis)),
        "indirect_load" => b.indirect_load(x[0], x[1], node.axis.take().unwrap_or(0)),
        "gather" => b.gather(x[0], x[1], node.axis.take().unwrap_or(0)),
        "gather_nd" => b.gather_nd(x[0], x[1], node.batch_dims.take().unwrap_or(0)),
        "scatter" | "scatter_nd" => {
            let combine = node.reduction.take().map_or(Ok(Combine::Replace), |name| name.parse())?;
            match op {
                "scatter" => b.scatter(x[0], x[1], x[2], node.axis.take().unwrap_or(0), combine),
                _ => b.scatter_nd(x[0], x[1], x[2], combine),
            }
        }
        "wrap_index" => b.push(Op::WrapIndex { extent: sizes.one(&need!(extent))? }, x, DType::I64, b.shape(x[0])),
        "softmax" => b.softmax(x[0], node.axis.take().unwrap_or(-1)),
        "log_softmax" => b.log_softmax(x[0], node.axis.take().unwrap_or(-1)),
        "layer_norm" | "rms_norm" => {
            let axis = node.axis.take().unwrap_or(-1);
            let epsilon = node.epsilon.take().unwrap_or(1e-5);
            match op {
                "rms_norm" => b.rms_norm(x[0], x.get(1).copied(), axis, epsilon),
                _ => b.layer_norm(x[0], x.get(1).copied(), x.get(2).copied(), axis, epsilon),
            }
        }
        "matmul" => b.matmul(x[0], x[1]),
        "library" => Ok(b.library(library_call(*need!(call), x.len(), sizes)?, x)?[0]),
        "library_result" => {
            let index = need!(index);
            let result = if let Op::Library(call) = &b.node(x[0]).op { call.results.get(index).cloned() } else { None };
            let (dtype, shape) = result.ok_or_else(|| error!("its input is no library call with a result {index}"))?;
            if index == 0 { Ok(x[0]) } else { b.push(Op::LibraryResult { index }, x, dtype, shape) }
        }
        _ => reduction(b, node, x[0]),
    }
}

fn axes(node: &mut Node) -> Option<Vec<i64>> {
    node.axes.take().or_else(|| Some(vec![node.axis.take()?]))
}

fn random(b: &mut Builder, node: &mut Node, shape: &[Expr], per_launch: Option<Value>) -> Result<Value> {
    let fixed = node.seed.take().ok_or_else(|| error!("{} needs `seed`", node.op.0))?;
    let is_valid = per_launch.is_none_or(|seed| b.dtype(seed).is_int() && b.node(seed).elements().is(1));
    ensure!(is_valid, "its input, the seed of a launch, must be one integer");
    crate::graph::verify::verify_shape(shape)?;
    let draw = if node.op.0 == "random_uniform" { Builder::uniform } else { Builder::normal };
    draw(b, Seed { fixed, per_launch }, shape)
}

fn reduction(b: &mut Builder, node: &mut Node, x: Value) -> Result<Value> {
    let axes = axes(node).unwrap_or_else(|| (0..b.rank(x) as i64).collect());
    let keep_dims = node.keep_dims.take().unwrap_or(false);
    let x = if matches!(&*node.op.0, "reduce_any" | "reduce_all") { b.cast(x, DType::Bool)? } else { x };
    let reduce = match &*node.op.0 {
        "reduce_sum" => Builder::reduce_sum,
        "reduce_mean" => Builder::reduce_mean,
        "reduce_prod" => Builder::reduce_prod,
        "reduce_max" | "reduce_any" => Builder::reduce_max,
        "reduce_min" | "reduce_all" => Builder::reduce_min,
        "argmax" => Builder::argmax,
        "argmin" => Builder::argmin,
        other => unreachable!("`{other}` is listed but not built"),
    };
    reduce(b, x, &axes, keep_dims)
}

/// With `ends` the bounds are Python's; with `shape` they are exact, one for each axis.
fn slice(b: &mut Builder, node: &mut Node, x: Value, starts: Vec<Expr>, sizes: &mut SizeReader) -> Result<Value> {
    let steps = node.steps.take().map_or(Ok(vec![Expr::ONE; starts.len()]), |steps| sizes.list(&steps))?;
    let steps: Option<Vec<i64>> = steps.iter().map(Expr::as_const).collect();
    let steps = steps.ok_or_else(|| error!("a slice's `steps` must be numbers"))?;
    if let Some(shape) = node.shape.take() {
        return b.push(Op::Slice { starts, steps }, &[x], b.dtype(x), sizes.list(&shape)?);
    }
    let ends = sizes.list(&node.ends.take().ok_or_else(|| error!("slice needs `ends`"))?)?;
    let axes = resolve_axes(&axes(node).unwrap_or_else(|| (0..starts.len() as i64).collect()), b.rank(x))?;
    b.slice_ranges(x, &Range::zip(axes, starts, ends, steps)?)
}

fn library_call(call: Call, operands: usize, sizes: &mut SizeReader) -> Result<LibraryCall> {
    let float = |json: &Json| {
        let value = json.as_f64().or_else(|| json.as_str()?.parse().ok().filter(|value: &f64| !value.is_finite()))?;
        Some(Scalar::from_f64(DType::F32, value))
    };
    let attribute = |json: &Json| match json {
        Json::Array(items) => (items.iter().map(Json::as_i64).collect::<Option<_>>().map(Attribute::Ints))
            .or_else(|| items.iter().map(float).collect::<Option<_>>().map(Attribute::Floats))
            .or_else(|| {
                items.iter().map(|item| item.as_str().map(String::from)).collect::<Option<_>>().map(Attribute::Texts)
            }),
        _ => (json.as_i64().or(json.as_bool().map(i64::from)).map(Attribute::Int))
            .or_else(|| float(json).map(Attribute::Float))
            .or_else(|| Some(Attribute::Text(json.as_str()?.to_owned()))),
    };
    let attributes = call.attributes.iter().map(|(name, json)| {
        let value =
            attribute(json).ok_or_else(|| error!("the attribute `{name}` must be a number, a string or a list"))?;
        Ok((name.clone(), value))
    });
    let slots = call.slots.unwrap_or_else(|| (0..operands).collect());
    let in_order = slots.is_sorted_by(|a, b| a < b) && slots.last().is_none_or(|&last| last < operands + 64);
    ensure!(in_order, "the `slots` {slots:?} must rise, and leave out at most 64 inputs");
    Ok(LibraryCall {
        attributes: attributes.collect::<Result<_>>()?,
        results: call.results.iter().map(|it| Ok((it.dtype.0, sizes.list(&it.shape)?))).collect::<Result<_>>()?,
        slots,
        op: call.op,
        domain: call.domain,
    })
}
