//! The loop form as text, for dumps and tests.

use super::*;
use std::fmt;

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "0 <= {} < {}", self.coordinate, self.extent)
    }
}

impl fmt::Display for ValueOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let guarded = |guards: &[Guard]| guards.iter().fold(String::new(), |text, guard| format!("{text} if {guard}"));
        match self {
            Self::Const(scalar) if scalar.dtype.is_float() => write!(f, "{:?}", scalar.to_f64() as f32),
            Self::Const(scalar) => write!(f, "{}", scalar.to_int()),
            Self::Position(expr) => write!(f, "{expr}"),
            Self::Inside(guard) => write!(f, "{guard}"),
            Self::Load { arg, offset, guards } => write!(f, "{arg}[{offset}]{}", guarded(guards)),
            Self::Index { value, extent, guards, .. } => write!(f, "Index {value} of {extent}{}", guarded(guards)),
            Self::Unary(op, a) => write!(f, "{op:?} {a}"),
            Self::Binary(op, a, b) => write!(f, "{op:?} {a} {b}"),
            Self::Compare(op, a, b) => write!(f, "{op:?} {a} {b}"),
            Self::Select(a, b, c) => write!(f, "Select {a} {b} {c}"),
            Self::Cast(a) => write!(f, "Cast {a}"),
            Self::Reduce { reducer: Reducer::Plain(op), term: a, .. } => write!(f, "Reduce{op:?} {a}"),
            Self::Reduce { reducer: Reducer::ExpSum { max }, term: a, .. } => write!(f, "ExpSum {a} with {max}"),
            Self::Reduce { reducer: Reducer::Deviation { sum }, term: a, .. } => write!(f, "Deviation {a} with {sum}"),
        }
    }
}

impl fmt::Display for Nest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nest")?;
        for (at, axis) in self.axes.iter().enumerate() {
            let kind = match axis.kind {
                AxisKind::Kept => "for",
                AxisKind::Inner(_) => "reduce",
                AxisKind::Part => "part",
                AxisKind::Core => "core",
            };
            write!(f, " {kind} i{at} < {}", axis.extent)?;
        }
        for (id, value) in self.numbered_values() {
            write!(f, "\n  {id}: {} = {}", value.dtype, value.op)?;
        }
        self.stores.iter().try_for_each(|store| write!(f, "\n  {}[{}] = {}", store.arg, store.offset, store.value))
    }
}
