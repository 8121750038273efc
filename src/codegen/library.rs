//! `vendor.h` and its source, which do a model's library calls with the vendor's libraries.
//!
//! This settles what each call means. What a library can do at given shapes is decided in `templates/library`.

use super::c::{self, Code, call};
use super::host::{DimNames, string_literal};
use super::{SourceFile, render};
use crate::graph::library::Window;
use crate::graph::{DType, Expr, LibraryCall, Op};
use crate::schedule::{Call, CallOperand, Fold, Program};
use askama::Template;
use std::collections::BTreeSet;

/// The source's name for CUDA.
pub(crate) const CUDA_FILE: &str = "vendor.cu";
/// The source's name for Ascend.
pub(crate) const ASCEND_FILE: &str = "vendor.cpp";
pub(crate) const UNBOUND: &str = "no vendor's function is bound to this operator";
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

#[derive(Default, Template)]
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
    /// The first call with each operation and shapes, and the statement that describes it.
    distinct: Vec<(usize, String)>,
    /// The same for every call that has a fold, as that.
    folds: Vec<(usize, String)>,
}

impl LibrarySource<'_> {
    /// The operation's number. Calls that are alike share it.
    fn number(&mut self, operation: Result<Fields, String>) -> i64 {
        let fields = operation.unwrap_or_else(|obstacle| vec![("obstacle", string_literal(&obstacle))]);
        let assignment = |(field, value)| c::laid_out(2, Code::assignment(format!("operation.{field}"), value));
        let fields: Vec<String> = fields.into_iter().map(assignment).collect();
        let known = self.operations.iter().position(|other| *other == fields);
        known.unwrap_or_else(|| {
            self.operations.push(fields);
            self.operations.len() - 1
        }) as i64
    }
}

/// The source and the header, or nothing for a model without library calls.
pub(crate) fn files(program: &Program, prefix: &str, cuda: bool) -> Option<[SourceFile; 2]> {
    let upper = &prefix.to_uppercase();
    let names = DimNames::of(program);
    let mut source = LibrarySource { prefix, upper, cuda, ..LibrarySource::default() };
    source.dims = names.definitions().collect();
    let mut seen = BTreeSet::new();
    for (number, (_, call)) in program.calls().enumerate() {
        let node = &program.graph[call.node];
        let Op::Library(library) = &node.op else { unreachable!("a call's node is a library operator") };
        let plain = source.number(operation(library, call));
        let described = description(plain, library, call, &Fold::default(), &names);
        // The user may take over one operator, and another that looks the same must still be prepared.
        if seen.insert((&library.op, described.clone())) {
            source.distinct.push((number, described));
        }
        if let Some(fold) = &call.fold {
            let folded = source.number(operation(library, call).map(|fields| with_fold(fields, fold)));
            source.folds.push((number, description(folded, library, call, fold, &names)));
        }
        let listed = [string_literal(&node.origin), string_literal(&library.op), plain.into()];
        source.calls.push(c::laid_out(1, Code::list("{", listed, "},")));
    }
    if source.calls.is_empty() {
        return None;
    }
    let name = if cuda { CUDA_FILE } else { ASCEND_FILE };
    Some([render(name, &source), render("vendor.h", &LibraryHeader { prefix, upper, cuda })])
}

/// A warning for each call that the vendor's libraries decline at every size.
pub(crate) fn declined(program: &Program) -> Vec<String> {
    let warning = |(_, call): (_, &Call)| {
        let node = &program.graph[call.node];
        let Op::Library(library) = &node.op else { return None };
        let obstacle = operation(library, call).err()?;
        let (name, op) = (&node.origin, &library.op);
        Some(format!("on a device, `{name}` ({op}) needs a library callback of your own: {obstacle}"))
    };
    program.calls().filter_map(warning).collect()
}

/// Fills in the template's `Key`: the strides of the first two operands, and the shapes of all and of the result.
fn description(operation: i64, library: &LibraryCall, call: &Call, fold: &Fold, names: &DimNames) -> String {
    let list = |sizes: &[Expr]| Code::list("{", sizes.iter().map(|size| names.print(size)), "}");
    let strides = fold.sources.iter().map(|source| source.as_ref().map_or(&[][..], |source| &source.view.strides));
    let operands = call.inputs.iter().flatten().map(|operand| &operand.shape[..]);
    let result = call.outputs.first().into_iter().flatten().map(|result| &result.shape[..]);
    let bias = fold.epilogue.as_ref().and_then(|epilogue| epilogue.bias).map(|_| {
        let shape = &library.results[0].1;
        if library.op == "Conv" { &shape[1..2] } else { &shape[shape.len() - 1..] }
    });
    let lists = Code::list("{", strides.chain(operands).chain(bias).chain(result).map(list), "}");
    c::laid_out(2, call!("return key.assign", operation, lists).then(";"))
}

fn with_fold(mut fields: Fields, fold: &Fold) -> Fields {
    fields.push(("is_folded", "true".into()));
    let Some(epilogue) = &fold.epilogue else { return fields };
    if epilogue.bias.is_some() {
        fields.retain(|(field, _)| *field != "beta");
    }
    fields.push(("has_residual", epilogue.residual.is_some().to_string().into()));
    fields.push(("has_relu", epilogue.has_relu.to_string().into()));
    fields
}

/// What the call does, or why no library is asked to do it.
fn operation(library: &LibraryCall, call: &Call) -> Result<Fields, String> {
    let mut fields = match (&*library.domain, &*library.op) {
        ("", "MatMul") => vec![("kind", "Kind::Product".into())],
        ("", "Gemm") => gemm(library)?,
        ("", "Conv" | "ConvTranspose" | "MaxPool" | "AveragePool") => windows(library, call)?,
        _ => return Err(UNBOUND.to_owned()),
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
