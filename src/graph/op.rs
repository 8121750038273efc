//! The primitives. Importers and the builder decompose everything else into these.

use super::hoist::Derivation;
use super::{DType, Expr, Scalar};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

/// What a node computes. Its dtype and shape are in the [`super::Node`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    /// A graph input, dense unless it has a view.
    Input(Option<View>),
    /// Dense data that the host passes to the kernels.
    Constant(Arc<Constant>),
    /// One value at every position, inlined in the kernels.
    Fill(Scalar),
    /// The i64 `start + sum(steps[d] * position[d])`. With zero steps it makes a dimension's size a value.
    Iota {
        start: Expr,
        steps: Vec<Expr>,
    },
    Unary(UnaryOp),
    /// Both operands have the node's dtype and shape.
    Binary(BinaryOp),
    /// Two operands of one dtype give a bool. Only `Ne` holds for NaN.
    Compare(CompareOp),
    /// Operands: condition, value if true, value if false.
    Select,
    /// Floats round to nearest even, and other types reach 16-bit floats through f32. Float to integer truncates and
    /// saturates, with NaN giving 0. Integer to integer wraps. To bool is `!= 0`.
    Cast,
    /// The bits of an f32 as an i32, or the other way round.
    Reinterpret,
    /// Gives an i32 or i64 index as an i64 in `0..extent`: negative ones count from the end, and others out of range
    /// are reported. `IndirectLoad` does this itself; this serves indices that are combined first.
    WrapIndex {
        extent: Expr,
    },
    /// Repeats axes of size 1. The rank stays.
    Broadcast,
    /// Output axis `d` is input axis `perm[d]`.
    Transpose {
        perm: Vec<usize>,
    },
    Reshape,
    /// Output position `i` reads `starts[d] + steps[d] * i`, always in range. Steps may be negative.
    Slice {
        starts: Vec<Expr>,
        steps: Vec<i64>,
    },
    /// Output position `i` reads `i - before[d]`. Under `Constant`, a second operand of rank 0 is the filler.
    Pad {
        before: Vec<Expr>,
        mode: PadMode,
    },
    Concat {
        axis: usize,
    },
    /// Operands: table and index (i32 or i64), of one rank. The result has the index's shape. Off `axis` the table is
    /// at least as large as the index.
    IndirectLoad {
        axis: usize,
    },
    /// Operands: a tensor, and then an index, updates and a bool mask, which have one shape as in `IndirectLoad`. Where
    /// the mask holds, an update is combined with the element that its index names, in any order. Without `combine` it
    /// replaces that element, and no two may name the same one. `combine` is a sum, maximum or minimum of f32 or i32,
    /// or a sum of f64 or i64. Only planning makes one, from a scatter of ONNX's.
    Scatter {
        axis: usize,
        combine: Option<ReduceOp>,
    },
    /// The reduced axes (sorted) stay, with size 1. Over no elements the result is the identity.
    Reduce {
        op: ReduceOp,
        axes: Vec<usize>,
    },
    /// Each element combines itself and those before it along `axis` or, if `is_reversed`, those after it. It takes f32
    /// and i32. Only planning makes one, from a CumSum or a CumProd, on a target that scans rows.
    Scan {
        op: ReduceOp,
        axis: usize,
        is_reversed: bool,
    },
    /// The matrix products of `[.., m, k]` and `[.., k, n]`, which have the same leading axes and one dtype. Floats are
    /// summed in f32 and i8 in i32. A third operand, of the result's shape, is added before the sums are rounded.
    /// Only planning makes one, from a MatMul or a Gemm, on a target with a matrix unit.
    Dot,
    /// An operator that is not ours. The node is its first result.
    Library(Arc<LibraryCall>),
    /// A further result of the library call that is its operand.
    LibraryResult {
        index: usize,
    },
}

/// Where an input's elements lie in its buffer, in elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct View {
    pub offset: Expr,
    pub strides: Vec<Expr>,
}

/// The bytes are often a slice of a mapped file, so hashing and printing leave them unread.
#[derive(Clone)]
pub(crate) struct Constant {
    /// Empty if there is a recipe.
    pub bytes: bytes::Bytes,
    /// Where a file holds exactly these bytes.
    pub source: Option<FileRange>,
    /// For a constant that is computed from others. Only a graph on its way through the compiler has one.
    pub recipe: Option<Arc<Derivation>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FileRange {
    pub path: Arc<Path>,
    pub offset: u64,
}

impl Constant {
    /// Up to this many bytes, a constant is a part of the program rather than a weight.
    pub const SMALL_BYTES: usize = 1024;

    /// Whether its bytes are at hand, and few enough to be a part of the program.
    pub fn is_small(&self) -> bool {
        self.recipe.is_none() && self.bytes.len() <= Self::SMALL_BYTES
    }
}

impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        let same_bytes = std::ptr::eq::<[u8]>(&*self.bytes, &*other.bytes) || self.bytes == other.bytes;
        same_bytes && self.recipe == other.recipe
    }
}

impl Eq for Constant {}

impl std::hash::Hash for Constant {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.bytes.len().hash(state);
        if self.bytes.len() <= Self::SMALL_BYTES {
            self.bytes.hash(state);
        }
    }
}

impl std::fmt::Debug for Constant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.bytes.len())
    }
}

/// An ONNX operator, with its attributes as the model gave them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct LibraryCall {
    /// The ONNX operator type.
    pub op: String,
    /// Empty for the standard's own operators.
    pub domain: String,
    pub attributes: BTreeMap<String, Attribute>,
    /// Each operand's position among the operator's inputs, some of which may be left out.
    pub slots: Vec<usize>,
    /// The dtype and shape of every result.
    pub results: Vec<(DType, Vec<Expr>)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Attribute {
    Int(i64),
    Float(Scalar),
    Text(String),
    Ints(Vec<i64>),
    Floats(Vec<Scalar>),
    Texts(Vec<String>),
}

impl LibraryCall {
    /// Whether its result is its first operand, but for some elements.
    pub fn scatters(&self) -> bool {
        self.domain.is_empty() && matches!(&*self.op, "Scatter" | "ScatterElements" | "ScatterND" | "TensorScatter")
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        if let Some(Attribute::Int(value)) = self.attributes.get(name) { *value } else { default }
    }

    pub fn float(&self, name: &str, default: f64) -> f64 {
        match self.attributes.get(name) {
            Some(Attribute::Float(value)) => value.to_f64(),
            Some(Attribute::Int(value)) => *value as f64,
            _ => default,
        }
    }

    pub fn ints(&self, name: &str) -> Option<&[i64]> {
        if let Some(Attribute::Ints(values)) = self.attributes.get(name) { Some(values) } else { None }
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        if let Some(Attribute::Text(text)) = self.attributes.get(name) { Some(text) } else { None }
    }
}

/// `Neg` and `Abs` also take integers (wrapping), `Not` takes bool and integers (bitwise); the rest take floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum UnaryOp {
    Neg,
    Abs,
    Not,
    Sqrt,
    Exp,
    Exp2,
    Expm1,
    Log,
    Log2,
    Log1p,
    Sigmoid,
    Tanh,
    Erf,
    Sin,
    Cos,
    Atan,
    Floor,
    Ceil,
    Trunc,
    /// Ties go to even.
    Round,
}

/// Integer arithmetic wraps. Bool takes only `And`, `Or` and `Xor`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum BinaryOp {
    Add,
    Sub,
    Mul,
    /// Integers truncate, and dividing them by zero gives zero.
    Div,
    /// Has the dividend's sign, as C's `%` and `fmod`. An integer remainder by zero is zero.
    Rem,
    /// For integers, a negative exponent gives the truncated real result, and zero for a base of zero.
    Pow,
    /// NaN if either operand is.
    Min,
    /// NaN if either operand is.
    Max,
    CopySign,
    And,
    Or,
    Xor,
    /// Unsigned types only; a count of the type's width or more gives zero.
    Shl,
    /// As `Shl`.
    Shr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum CompareOp {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

/// Bool takes `Max` (any) and `Min` (all). Mean, argmax and argmin are built from these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum ReduceOp {
    Sum,
    Prod,
    Max,
    Min,
}

/// What padding holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PadMode {
    /// One value.
    Constant,
    /// The nearest element.
    Edge,
    /// The tensor mirrored about its first or last element.
    Reflect,
    /// The tensor again, from its other end.
    Wrap,
}

impl Op {
    /// The operator's name in graph files.
    pub fn keyword(&self) -> String {
        let lower = |op: &dyn std::fmt::Debug| format!("{op:?}").to_lowercase();
        let keyword = match self {
            Self::Unary(op) => return lower(op),
            Self::Binary(op) => return lower(op),
            Self::Compare(op) => return lower(op),
            Self::Reduce { op, .. } => return format!("reduce_{}", lower(op)),
            Self::Scan { op, .. } => return format!("scan_{}", lower(op)),
            Self::Input(_) => "input",
            Self::Constant(_) => "constant",
            Self::Fill(_) => "fill",
            Self::Iota { .. } => "iota",
            Self::Select => "select",
            Self::Cast => "cast",
            Self::Reinterpret => "reinterpret",
            Self::WrapIndex { .. } => "wrap_index",
            Self::Broadcast => "broadcast",
            Self::Transpose { .. } => "transpose",
            Self::Reshape => "reshape",
            Self::Slice { .. } => "slice",
            Self::Pad { .. } => "pad",
            Self::Concat { .. } => "concat",
            Self::IndirectLoad { .. } => "indirect_load",
            Self::Scatter { .. } => "scatter",
            Self::Dot => "dot",
            Self::Library(_) => "library",
            Self::LibraryResult { .. } => "library_result",
        };
        keyword.to_owned()
    }

    /// Whether each result combines the terms along some axes.
    pub fn reduces(&self) -> bool {
        matches!(self, Self::Reduce { .. } | Self::Scan { .. } | Self::Dot)
    }

    /// Whether it only changes where its operand is read.
    pub fn is_view(&self) -> bool {
        matches!(self, Self::Broadcast | Self::Transpose { .. } | Self::Reshape | Self::Slice { .. })
    }

    /// Visits every symbolic parameter.
    pub fn for_each_expr(&mut self, visit: &mut impl FnMut(&mut Expr)) {
        match self {
            Self::Input(Some(View { offset: first, strides: rest })) | Self::Iota { start: first, steps: rest } => {
                visit(first);
                rest.iter_mut().for_each(visit);
            }
            Self::WrapIndex { extent } => visit(extent),
            Self::Slice { starts: exprs, .. } | Self::Pad { before: exprs, .. } => exprs.iter_mut().for_each(visit),
            Self::Library(call) => Arc::make_mut(call).results.iter_mut().flat_map(|(_, shape)| shape).for_each(visit),
            _ => {}
        }
    }
}

impl std::str::FromStr for PadMode {
    type Err = super::GraphError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match &*text.to_lowercase() {
            "constant" => Ok(Self::Constant),
            "edge" => Ok(Self::Edge),
            "reflect" => Ok(Self::Reflect),
            "wrap" => Ok(Self::Wrap),
            _ => Err(super::error::error!("unknown padding mode `{text}`; use constant, edge, reflect or wrap")),
        }
    }
}
