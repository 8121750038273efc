//! `vendor.h` and its source, which do a model's library calls with the vendor's libraries.
//!
//! This settles what each call means. What a library can do at given shapes is decided in `templates/library`.

use super::c::{self, Code};
use super::host::{DimNames, string_literal};
use super::{SourceFile, render};
use crate::graph::library::Window;
use crate::graph::{DType, Expr, LibraryCall, Op};
use crate::schedule::{Call, CallOperand, Program, Step};
use askama::Template;
use std::collections::BTreeSet;

/// The source's name for CUDA.
pub(crate) const CUDA_FILE: &str = "vendor.cu";
/// The source's name for Ascend.
pub(crate) const ASCEND_FILE: &str = "vendor.cpp";
const MOST_SPATIAL_AXES: usize = 3;

/// The fields of the template's `Operation`, each with its value in C++.
type Fields = Vec<(&'static str, Code)>;

#[derive(Template)]
#[template(path = "library/vendor.h", escape = "none")]
struct LibraryHeader<'a> {
    prefix: &'a str,
    upper: &'a str,
    cuda: bool,
}

#[derive(Template)]
#[template(path = "library/vendor.cpp", escape = "none")]
struct LibrarySource<'a> {
    prefix: &'a str,
    upper: &'a str,
    cuda: bool,
    /// Each dimension's name in C++, and where its value is.
    dims: Vec<(String, String)>,
    /// For each, the statements that set its fields.
    operations: Vec<Vec<String>>,
    calls: Vec<String>,
    /// The first call with each operation and shapes, and those shapes.
    distinct: Vec<String>,
}

/// The source and the header, or nothing for a model without library calls.
pub(crate) fn files(program: &Program, prefix: &str, cuda: bool) -> Option<[SourceFile; 2]> {
    let upper = &prefix.to_uppercase();
    let names = DimNames::new(&program.dims);
    let dims = names.definitions().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    let mut source =
        LibrarySource { prefix, upper, cuda, dims, operations: Vec::new(), calls: Vec::new(), distinct: Vec::new() };
    let mut seen = BTreeSet::new();
    for step in &program.steps {
        let Step::Library(call) = step else { continue };
        let node = &program.graph[call.node];
        let Op::Library(library) = &node.op else { unreachable!("a call's node is a library operator") };

        let fields = operation(library, call).unwrap_or_else(|obstacle| vec![("obstacle", string_literal(&obstacle))]);
        let assignment = |(field, value)| c::laid_out(2, Code::assignment(format!("operation.{field}"), value));
        let fields: Vec<String> = fields.into_iter().map(assignment).collect();
        let known = source.operations.iter().position(|other| *other == fields);
        let operation = known.unwrap_or(source.operations.len());
        if known.is_none() {
            source.operations.push(fields);
        }
        let shapes = shapes(call, &names);
        if seen.insert((operation, shapes.to_string())) {
            let number = Code::from(source.calls.len() as i64);
            source.distinct.push(c::laid_out(2, Code::list("{", [number, shapes], "},")));
        }
        let listed = [string_literal(&node.origin), string_literal(&library.op), (operation as i64).into()];
        source.calls.push(c::laid_out(1, Code::list("{", listed, "},")));
    }
    if source.calls.is_empty() {
        return None;
    }
    let name = if cuda { CUDA_FILE } else { ASCEND_FILE };
    Some([render(name, &source), render("vendor.h", &LibraryHeader { prefix, upper, cuda })])
}

/// Those of the operands, and then that of the first result.
fn shapes(call: &Call, names: &DimNames) -> Code {
    let shape = |operand: &CallOperand| Code::list("Shape{", operand.shape.iter().map(|size| names.print(size)), "}");
    let tensors = call.inputs.iter().chain(call.outputs.first()).flatten();
    Code::list("{", tensors.map(shape), "}")
}

/// What the call does, or why no library is asked to do it.
fn operation(library: &LibraryCall, call: &Call) -> Result<Fields, String> {
    let mut fields = match (&*library.domain, &*library.op) {
        ("", "MatMul") => vec![("kind", "Kind::Product".into())],
        ("", "Gemm") => gemm(library)?,
        ("", "Conv" | "ConvTranspose" | "MaxPool" | "AveragePool") => windows(library, call)?,
        _ => return Err("no vendor's function is bound to this operator".to_owned()),
    };
    if call.outputs.iter().skip(1).any(Option::is_some) {
        return Err("the libraries do not give the positions of the maxima".to_owned());
    }
    let element = match library.results[0].0 {
        DType::F32 => "Element::F32",
        DType::F16 => "Element::F16",
        DType::BF16 => "Element::BF16",
        other => return Err(format!("the libraries take f32, f16 and bf16, not {other}")),
    };
    fields.push(("element", element.into()));
    Ok(fields)
}

fn gemm(library: &LibraryCall) -> Result<Fields, String> {
    let factor = |name: &str| {
        let literal = c::float_literal(library.float(name, 1.0) as f32);
        literal.map(Code::from).ok_or_else(|| format!("`{name}` is not finite"))
    };
    Ok(vec![
        ("kind", "Kind::Product".into()),
        ("flip_a", (library.int("transA", 0) != 0).to_string().into()),
        ("flip_b", (library.int("transB", 0) != 0).to_string().into()),
        ("alpha", factor("alpha")?),
        ("beta", factor("beta")?),
    ])
}

fn windows(library: &LibraryCall, call: &Call) -> Result<Fields, String> {
    let operands: Vec<&CallOperand> = call.inputs.iter().flatten().collect();
    let kernel: Vec<i64> = match operands.get(1) {
        Some(weights) => weights.shape[2..].iter().filter_map(Expr::as_const).collect(),
        None => library.ints("kernel_shape").unwrap_or_default().to_vec(),
    };
    if kernel.len() > MOST_SPATIAL_AXES {
        return Err(format!("the libraries take up to {MOST_SPATIAL_AXES} spatial axes"));
    }
    let windows = Window::of(library, &operands[0].shape, &kernel).map_err(|error| error.to_string())?;
    let padding = match library.text("auto_pad") {
        _ if library.op == "ConvTranspose" => "Fixed",
        Some("SAME_UPPER") => "SameUpper",
        Some("SAME_LOWER") => "SameLower",
        _ => "Fixed",
    };
    let mut axes = Vec::new();
    for Window { size, stride, dilation, before, after, .. } in &windows {
        let sides = if padding == "Fixed" { before.as_const().zip(after.as_const()) } else { Some((0, 0)) };
        let (before, after) = sides.ok_or("its padding depends on a dimension; bind that with --dim")?;
        axes.push(format!("Axis{{{size}, {stride}, {dilation}, {before}, {after}}}"));
    }
    let counts_padding = library.op == "AveragePool" && library.int("count_include_pad", 0) != 0;
    Ok(vec![
        ("kind", format!("Kind::{}", library.op).into()),
        ("groups", library.int("group", 1).into()),
        ("counts_padding", counts_padding.to_string().into()),
        ("padding", format!("Padding::{padding}").into()),
        ("axes", Code::list("{", axes, "}")),
    ])
}
