//! The one printer of kernel IR as C. A dialect says only how it spells types, operators and its own instructions.

use super::{Code, Lines, compare, polynomial};
use crate::graph::expr::Atom;
use crate::graph::{BinaryOp, DType, Expr, Scalar, UnaryOp};
use crate::schedule::ir::{
    Definition, Flag, Formula, FunctionCall, IndexOp, Isa, LocalType, Loop, Memory, Mutability, Operator, Place, Stmt,
    Storage,
};

/// The spellings of one dialect. The methods that are provided are the printer.
pub(crate) trait Dialect: Sized {
    type Isa: Isa;

    const BARRIER: &'static str;

    fn lines(&mut self) -> &mut Lines;

    /// An array's name is that of its items.
    fn type_name(&mut self, kind: &LocalType<Self::Isa>) -> String;
    /// A local, where it is read.
    fn local(&mut self, name: &str) -> Code;
    /// A memory, where it is used.
    fn memory(&mut self, memory: &Memory<Self::Isa>) -> Code;
    fn constant(&mut self, value: Scalar) -> Code;

    /// A factor of an index expression.
    fn atom(&mut self, atom: &Atom) -> Code;
    /// A quotient, a remainder, a minimum or a maximum of indices.
    fn index_function(&mut self, op: IndexOp, a: Code, b: Code) -> Code;
    fn inside(&mut self, position: &Formula<Self::Isa>, extent: &Formula<Self::Isa>) -> Code;
    fn unary(&mut self, op: UnaryOp, dtype: DType, a: Code) -> Code;
    fn binary(&mut self, op: BinaryOp, dtype: DType, a: Code, b: Code) -> Code;
    fn cast(&mut self, from: DType, to: DType, a: Code) -> Code;
    fn reinterpret(&mut self, to: DType, a: Code) -> Code;
    fn operation(&mut self, operation: &<Self::Isa as Isa>::Operation, operands: Vec<Code>) -> Code;

    fn read(&mut self, memory: &Memory<Self::Isa>, offset: Code) -> Code;
    /// This and the three after it give whole statements.
    fn write(&mut self, memory: &Memory<Self::Isa>, offset: Code, value: Code) -> Code;
    fn buffer(&mut self, memory: &Memory<Self::Isa>, byte_offset: &Expr, elements: &Expr) -> Code;
    fn call(&mut self, call: &FunctionCall) -> Code;
    fn flag(&mut self, flag: &Flag<Self::Isa>, is_set: bool) -> Code;
    fn instruction(&mut self, instruction: &<Self::Isa as Isa>::Instruction);

    /// What stands before the counter of a loop, and the loop's bound.
    fn loop_opening(&mut self, looped: &Loop<Self::Isa>) -> (String, Code);

    /// Hears of each name as it comes into scope.
    fn declare(&mut self, _name: &str) {}

    /// Runs `print`, at whose end the names that it declared go out of scope.
    fn scoped(&mut self, print: impl FnOnce(&mut Self)) {
        print(self);
    }

    fn line(&mut self, code: impl Into<Code>) {
        self.lines().line(code);
    }

    fn expr(&mut self, expr: &Expr) -> Code {
        polynomial(expr, &mut |atom| self.atom(atom))
    }

    fn formula(&mut self, formula: &Formula<Self::Isa>) -> Code {
        match formula {
            Formula::Const(value) => self.constant(*value),
            Formula::Index(expr) => self.expr(expr),
            Formula::Read(place) => read(self, place),
            Formula::Address(place) => address(self, place),
            Formula::Apply(Operator::Inside, operands) => self.inside(&operands[0], &operands[1]),
            Formula::Apply(operator, operands) => {
                let operands = operands.iter().map(|operand| self.formula(operand)).collect();
                apply(self, operator, operands)
            }
        }
    }

    fn stmts(&mut self, stmts: &[Stmt<Self::Isa>]) {
        stmts.iter().for_each(|it| stmt(self, it));
    }
}

fn read<D: Dialect>(dialect: &mut D, place: &Place<D::Isa>) -> Code {
    let subscripts: Vec<Code> = place.subscripts.iter().map(|subscript| dialect.formula(subscript)).collect();
    match &place.storage {
        Storage::Local(name) => subscripts.into_iter().fold(dialect.local(name), Code::at),
        Storage::Memory(memory) => dialect.read(memory, subscripts.into_iter().next().unwrap_or_default()),
    }
}

/// `pointer + offset`. The offset is summed first, in its own width.
fn address<D: Dialect>(dialect: &mut D, place: &Place<D::Isa>) -> Code {
    let pointer = match &place.storage {
        Storage::Local(name) => dialect.local(name),
        Storage::Memory(memory) => dialect.memory(memory),
    };
    let offsets = place.subscripts.iter().filter(|offset| !offset.is(0));
    offsets.fold(pointer, |pointer, offset| pointer.infix("+", dialect.formula(offset)))
}

fn apply<D: Dialect>(dialect: &mut D, operator: &Operator<D::Isa>, operands: Vec<Code>) -> Code {
    let mut operands = operands.into_iter();
    let mut next = || operands.next().expect("the verifier has counted the operands");
    match *operator {
        Operator::Index(IndexOp::Add) => next().infix("+", next()),
        Operator::Index(IndexOp::Sub) => next().infix("-", next()),
        Operator::Index(IndexOp::Mul) => next().infix("*", next()),
        Operator::Index(IndexOp::BitAnd) => next().infix("&", next()),
        Operator::Index(op) => dialect.index_function(op, next(), next()),
        Operator::Unary(op, dtype) => dialect.unary(op, dtype, next()),
        Operator::Binary(op, dtype) => dialect.binary(op, dtype, next(), next()),
        Operator::Compare(op) => compare(op, next(), next()),
        Operator::Select => next().select(next(), next()),
        Operator::Reinterpret(to) => dialect.reinterpret(to, next()),
        Operator::Cast { from, to } => dialect.cast(from, to, next()),
        Operator::All => Code::all(operands).unwrap_or("true".into()),
        Operator::Own(ref operation) => dialect.operation(operation, operands.collect()),
        Operator::Inside => unreachable!("`formula` prints it from its operands"),
    }
}

fn stmt<D: Dialect>(dialect: &mut D, stmt: &Stmt<D::Isa>) {
    if let Some(code) = action(dialect, stmt) {
        return dialect.line(code);
    }
    match stmt {
        Stmt::Note(text) => {
            dialect.lines().gap();
            dialect.lines().comment(text);
        }
        Stmt::Let(name, value) => {
            let head = format!("const {} {name}", dialect.type_name(&LocalType::Index));
            let value = dialect.expr(value);
            dialect.line(Code::assignment(head, value));
            dialect.declare(name);
        }
        Stmt::Define(definition) => define(dialect, definition),
        Stmt::Buffer { memory, byte_offset, elements } => {
            let code = dialect.buffer(memory, byte_offset, elements);
            dialect.line(code);
            dialect.declare(&memory.name);
        }
        Stmt::Loop(looped) => for_loop(dialect, looped),
        Stmt::Block(guards, body) => {
            let head = if guards.is_empty() { Code::default() } else { condition(dialect, &Formula::guards(guards)) };
            block(dialect, head, body);
        }
        Stmt::If { condition, then, otherwise } => branch(dialect, condition, then, otherwise),
        Stmt::Own(instruction) => dialect.instruction(instruction),
        _ => unreachable!("the rest are actions"),
    }
}

/// The code of a statement that takes one line and declares nothing.
fn action<D: Dialect>(dialect: &mut D, stmt: &Stmt<D::Isa>) -> Option<Code> {
    Some(match stmt {
        Stmt::Assign(Place { storage: Storage::Memory(memory), subscripts }, value) => {
            let offset = dialect.formula(&subscripts[0]);
            let value = dialect.formula(value);
            dialect.write(memory, offset, value)
        }
        Stmt::Assign(place, value) => Code::assignment(read(dialect, place), dialect.formula(value)),
        Stmt::Do(formula) => dialect.formula(formula).then(";"),
        Stmt::Call(call) => dialect.call(call),
        Stmt::Return => "return;".into(),
        Stmt::Set(flag) => dialect.flag(flag, true),
        Stmt::Wait(flag) => dialect.flag(flag, false),
        Stmt::Barrier => D::BARRIER.into(),
        _ => return None,
    })
}

fn define<D: Dialect>(dialect: &mut D, Definition { name, kind, mutability, value }: &Definition<D::Isa>) {
    let qualifier = if *mutability == Mutability::Constant { "const " } else { "" };
    let head = match kind {
        LocalType::Pointer(target) => format!("{} *{qualifier}{name}", dialect.type_name(target)),
        LocalType::Array(item, length) => format!("{qualifier}{} {name}[{length}]", dialect.type_name(item)),
        _ => format!("{qualifier}{} {name}", dialect.type_name(kind)),
    };
    let code = match value {
        Some(value) => Code::assignment(head, dialect.formula(value)),
        None => Code::from(head + ";"),
    };
    dialect.line(code);
    dialect.declare(name);
}

fn for_loop<D: Dialect>(dialect: &mut D, looped: &Loop<D::Isa>) {
    let Loop { counter, from, step, body, .. } = looped;
    let from = dialect.expr(from);
    let (opening, bound) = dialect.loop_opening(looped);
    let next = match step.is(1) {
        true => Code::from(format!("++{counter}")),
        false => Code::from(format!("{counter} +=")).and(dialect.expr(step)),
    };
    let clauses = [Code::from(format!("{counter} =")).and(from), Code::from(&**counter).infix("<", bound), next];
    dialect.scoped(|dialect| {
        dialect.declare(counter);
        block(dialect, Code::separated(&format!("{opening} "), clauses, ";", ")"), body);
    });
}

fn condition<D: Dialect>(dialect: &mut D, condition: &Formula<D::Isa>) -> Code {
    Code::list("if (", [dialect.formula(condition)], ")")
}

fn branch<D: Dialect>(dialect: &mut D, test: &Formula<D::Isa>, then: &[Stmt<D::Isa>], otherwise: &[Stmt<D::Isa>]) {
    let head = condition(dialect, test);
    if let ([only], []) = (then, otherwise)
        && let Some(code) = action(dialect, only)
    {
        return dialect.line(head.and(code));
    }
    dialect.lines().open(head);
    dialect.scoped(|dialect| dialect.stmts(then));
    if !otherwise.is_empty() {
        dialect.lines().otherwise();
        dialect.scoped(|dialect| dialect.stmts(otherwise));
    }
    dialect.lines().close();
}

fn block<D: Dialect>(dialect: &mut D, head: Code, body: &[Stmt<D::Isa>]) {
    dialect.lines().open(head);
    dialect.scoped(|dialect| dialect.stmts(body));
    dialect.lines().close();
}
