//! The primitives. Importers and the builder decompose everything else into these.

use super::{Expr, Scalar};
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
    /// Floats round to nearest even, and integers reach 16-bit floats through f32. Float to integer truncates and
    /// saturates, with NaN giving 0. Integer to integer wraps. To bool is `!= 0`.
    Cast,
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
    /// The reduced axes (sorted) stay, with size 1. Over no elements the result is the identity.
    Reduce {
        op: ReduceOp,
        axes: Vec<usize>,
    },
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

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Constant {
    pub bytes: bytes::Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LibraryCall {
    /// The ONNX operator type.
    pub op: String,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PadMode {
    Constant,
    Edge,
    Reflect,
    Wrap,
}
