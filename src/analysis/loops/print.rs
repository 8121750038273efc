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
            Self::Load { arg, offset, guards } => write!(f, "t{arg}[{offset}]{}", guarded(guards)),
            Self::Index { value, extent, guards, .. } => write!(f, "Index v{value} of {extent}{}", guarded(guards)),
            Self::Unary(op, a) => write!(f, "{op:?} v{a}"),
            Self::Binary(op, a, b) => write!(f, "{op:?} v{a} v{b}"),
            Self::Compare(op, a, b) => write!(f, "{op:?} v{a} v{b}"),
            Self::Select(a, b, c) => write!(f, "Select v{a} v{b} v{c}"),
            Self::Cast(a) => write!(f, "Cast v{a}"),
            Self::Reduce(Reducer::Plain(op), a) => write!(f, "Reduce{op:?} v{a}"),
            Self::Reduce(Reducer::ExpSum { max }, a) => write!(f, "ExpSum v{a} with v{max}"),
            Self::Reduce(Reducer::Deviation { sum }, a) => write!(f, "Deviation v{a} with v{sum}"),
        }
    }
}

impl fmt::Display for Nest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nest")?;
        for (at, axis) in self.axes.iter().enumerate() {
            let kind = match axis.kind {
                AxisKind::Kept => "for",
                AxisKind::Reduced => "reduce",
                AxisKind::Part => "part",
                AxisKind::Core => "core",
            };
            write!(f, " {kind} i{at} < {}", axis.extent)?;
        }
        for (id, value) in self.values.iter().enumerate() {
            write!(f, "\n  v{id}: {} = {}", value.dtype, value.op)?;
        }
        self.stores.iter().try_for_each(|store| write!(f, "\n  t{}[{}] = v{}", store.arg, store.offset, store.value))
    }
}
