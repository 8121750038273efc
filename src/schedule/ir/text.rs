//! The IR as text, for `explain --dump kernel` and for tests. Nothing reads it back.

use super::{Definition, Flag, Formula, IndexOp, Isa, LocalType, Loop, Mutability, Operator, Part, Place, Stmt};
use std::fmt::{self, Display, Formatter};

/// Statements, one to a line, indented by their depth.
pub(crate) struct Listing<'a, T: Isa> {
    pub stmts: &'a [Stmt<T>],
    pub depth: usize,
}

impl<T: Isa> Display for Listing<'_, T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let indent = "  ".repeat(self.depth);
        for stmt in self.stmts {
            writeln!(f, "{indent}{stmt}")?;
            for (number, stmts) in stmt.bodies().enumerate().filter(|(_, stmts)| !stmts.is_empty()) {
                if number > 0 {
                    writeln!(f, "{indent}else")?;
                }
                Listing { stmts, depth: self.depth + 1 }.fmt(f)?;
            }
        }
        Ok(())
    }
}

fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// The statement's own line, without the scopes inside it.
impl<T: Isa> Display for Stmt<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Note(text) => write!(f, "# {text}"),
            Self::Let(name, value) => write!(f, "let {name} = {value}"),
            Self::Define(Definition { name, kind, mutability, value }) => {
                let keyword = if *mutability == Mutability::Constant { "const" } else { "var" };
                write!(f, "{keyword} {name}: {kind}")?;
                value.iter().try_for_each(|value| write!(f, " = {value}"))
            }
            Self::Assign(place, value) => write!(f, "{place} = {value}"),
            Self::Do(formula) => formula.fmt(f),
            Self::Buffer { memory, byte_offset, elements } => {
                let name = &memory.name;
                let dtype = memory.dtype;
                let space = memory.space;
                write!(f, "buffer {name}: {dtype}[{elements}] in {space} at byte {byte_offset}")
            }
            Self::Loop(Loop { label, counter, from, to, step, unroll, .. }) => {
                write!(f, "for {counter} in {from}..{to}")?;
                if !step.is(1) {
                    write!(f, " by {step}")?;
                }
                write!(f, " as {label}")?;
                unroll.iter().try_for_each(|unroll| write!(f, ", unroll {unroll}"))
            }
            Self::Block(guards, _) if guards.is_empty() => f.write_str("scope"),
            Self::Block(guards, _) => write!(f, "if {}", Formula::<T>::guards(guards)),
            Self::If { condition, .. } => write!(f, "if {condition}"),
            Self::Call(call) => write!(f, "call {}({})", call.function, joined(&call.captures, ", ")),
            Self::Return => f.write_str("return"),
            Self::Set(flag) => write!(f, "set {flag}"),
            Self::Wait(flag) => write!(f, "wait {flag}"),
            Self::Barrier => f.write_str("barrier"),
            Self::Own(instruction) => {
                let mut words = Vec::new();
                T::parts(instruction, &mut |part| {
                    words.push(match part {
                        Part::Word(word) => word.to_string(),
                        Part::Index(expr) if expr.is_simple() => expr.to_string(),
                        Part::Index(expr) => format!("({expr})"),
                        Part::Memory(memory, offset) => format!("{}[{offset}]", memory.name),
                    });
                });
                f.write_str(&words.join(" "))
            }
        }
    }
}

impl<T: Isa> Display for Flag<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} -> {}, event {}", self.from, self.to, self.event)
    }
}

impl<T: Isa> Display for LocalType<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index => f.write_str("index"),
            Self::Element(dtype) => dtype.fmt(f),
            Self::Vector(lane, lanes) => write!(f, "{lane}x{lanes}"),
            Self::Array(item, length) => write!(f, "{item}[{length}]"),
            Self::Pointer(target) => write!(f, "&{target}"),
            Self::Own(record) => record.fmt(f),
        }
    }
}

impl<T: Isa> Display for Place<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        self.subscripts.iter().try_for_each(|subscript| write!(f, "[{subscript}]"))
    }
}

impl<T: Isa> Display for Formula<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (operator, operands) = match self {
            Self::Const(value) => return value.fmt(f),
            Self::Index(expr) if expr.is_simple() => return expr.fmt(f),
            Self::Index(expr) => return write!(f, "({expr})"),
            Self::Read(place) => return place.fmt(f),
            Self::Address(place) => return write!(f, "&{place}"),
            Self::Apply(operator, operands) => (operator, operands),
        };
        let mut infix = |sign: &str| write!(f, "({})", joined(operands, sign));
        let name = match operator {
            Operator::Index(IndexOp::Add) => return infix(" + "),
            Operator::Index(IndexOp::Sub) => return infix(" - "),
            Operator::Index(IndexOp::Mul) => return infix(" * "),
            Operator::Index(IndexOp::Quotient) => return infix(" / "),
            Operator::Index(IndexOp::Remainder) => return infix(" % "),
            Operator::Index(IndexOp::BitAnd) => return infix(" & "),
            Operator::All => return infix(" and "),
            Operator::Index(IndexOp::Min) => "min".to_owned(),
            Operator::Index(IndexOp::Max) => "max".to_owned(),
            Operator::Unary(op, _) => format!("{op:?}"),
            Operator::Binary(op, _) => format!("{op:?}"),
            Operator::Compare(op) => format!("{op:?}"),
            Operator::Select => "Select".to_owned(),
            Operator::Reinterpret(to) => format!("bits as {to}"),
            Operator::Cast { to, .. } => to.to_string(),
            Operator::Inside => "inside".to_owned(),
            Operator::Own(operation) => operation.to_string(),
        };
        write!(f, "{name}({})", joined(operands, ", "))
    }
}
