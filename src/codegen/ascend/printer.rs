//! The AscendC dialect of the C printer. It notes which names and helpers a function turns out to need.

use crate::codegen::c::{self, Code, Dialect, Lines, call};
use crate::graph::expr::Atom;
use crate::graph::{BinaryOp, DType, Expr, ReduceOp, Scalar, UnaryOp};
use crate::schedule::ascend::ir::{
    AscendIsa, Flag, Formula, FunctionCall, Instruction, LocalType, Loop, Memory, Operation, Space, THREAD, Unit,
};
use crate::schedule::ascend::vector::{Register, Routine};
use crate::schedule::ir::IndexOp;
use std::collections::BTreeSet;

/// What the functions of one file have in common.
#[derive(Default)]
pub(super) struct Shared {
    /// The parts of the templates' preamble.
    pub helpers: BTreeSet<&'static str>,
    /// With whether the scalar unit runs it.
    pub routines: BTreeSet<(Routine, bool)>,
    /// The symbols that the host knows, in the current variant.
    pub host: BTreeSet<String>,
    /// Parts of device expressions that the host evaluates instead, as `size0`, `size1`, ...
    pub sizes: Vec<Expr>,
    /// Divisors for which the host works out `magic0` and `shift0`, ...
    pub divisors: Vec<Expr>,
}

/// What a function takes from its caller.
#[derive(Clone, Default)]
pub(super) struct Free {
    pub memories: Vec<Memory>,
    pub symbols: BTreeSet<String>,
    pub status: bool,
}

pub(super) struct Printer<'a> {
    pub shared: &'a mut Shared,
    /// `Scalar` for the kernel itself.
    pub unit: Unit,
    pub registers: &'a [Register],
    /// The call of each of the entry's functions, and what that needs.
    pub calls: &'a [(Code, Free)],
    pub free: Free,
    /// The names in scope, innermost last.
    pub declared: Vec<String>,
    lines: Lines,
}

pub(super) fn stored_type(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 => "float",
        DType::F16 => "half",
        DType::BF16 => "bfloat16_t",
        DType::I8 => "int8_t",
        DType::I16 => "int16_t",
        DType::I32 => "int32_t",
        DType::I64 => "int64_t",
        DType::U8 | DType::Bool => "uint8_t",
        DType::U16 => "uint16_t",
        DType::U32 => "uint32_t",
        DType::U64 => "uint64_t",
        DType::F64 => unreachable!("a graph that needs f64 at launch is refused before it is planned"),
    }
}

/// A function of the file itself, spelt so that no function of the vendor's can be meant.
pub(super) fn own(function: &str) -> String {
    format!("own::{function}")
}

pub(super) fn index_type(unit: Unit) -> &'static str {
    if matches!(unit, Unit::Scalar | Unit::Threads { wide: true, .. }) { "int64_t" } else { "int32_t" }
}

fn atomic_name(op: ReduceOp) -> &'static str {
    match op {
        ReduceOp::Sum => "Add",
        ReduceOp::Max => "Max",
        ReduceOp::Min => "Min",
        ReduceOp::Prod => unreachable!("no scatter multiplies"),
    }
}

fn position_in(list: &mut Vec<Expr>, expr: &Expr) -> usize {
    list.iter().position(|known| known == expr).unwrap_or_else(|| {
        list.push(expr.clone());
        list.len() - 1
    })
}

impl<'a> Printer<'a> {
    pub fn new(shared: &'a mut Shared, unit: Unit, registers: &'a [Register], calls: &'a [(Code, Free)]) -> Self {
        Self { shared, unit, registers, calls, free: Free::default(), declared: Vec::new(), lines: Lines::at_depth(1) }
    }

    pub fn finish(self) -> (String, Free) {
        (self.lines.finish(), self.free)
    }

    /// Names a helper of the preamble, and has it included.
    pub fn helper(&mut self, name: &'static str) -> &'static str {
        self.shared.helpers.insert(name);
        name
    }

    /// The same for a function, which a call must name with its namespace.
    pub fn function(&mut self, name: &'static str) -> String {
        own(self.helper(name))
    }

    /// The same for a helper that threads and the scalar unit each have their own copy of.
    pub fn unit_helper(&mut self, name: &'static str) -> String {
        let space = self.helper(if matches!(self.unit, Unit::Threads { .. }) { "thread" } else { "scalar" });
        format!("{space}::{}", self.helper(name))
    }

    fn is_known_to_host(&self, expr: &Expr) -> bool {
        !expr.any_atom(&mut |atom| matches!(atom, Atom::Symbol(name) if !self.shared.host.contains(&**name)))
    }

    /// The multiplier and the shift that divide by `divisor`, which the host knows.
    pub fn magic(&mut self, divisor: &Expr) -> [Code; 2] {
        let Some(divisor) = divisor.as_const() else {
            let number = position_in(&mut self.shared.divisors, divisor);
            let multiplier = self.local(&format!("magic{number}"));
            return [call!("static_cast<uint32_t>", multiplier), self.local(&format!("shift{number}"))];
        };
        let divisor = divisor.clamp(1, i64::from(i32::MAX)) as u64;
        let shift = divisor.next_power_of_two().trailing_zeros();
        let multiplier = (((1u64 << shift) - divisor) << 32) / divisor + 1;
        [format!("{multiplier}u").into(), i64::from(shift).into()]
    }

    fn division(&mut self, a: &Expr, b: &Expr, op: IndexOp) -> Code {
        let is_remainder = op == IndexOp::Remainder;
        let on_threads = matches!(self.unit, Unit::Threads { .. });
        if let Some(power) = b.as_const().filter(|&power| on_threads && power > 0 && power.count_ones() == 1) {
            return match is_remainder {
                true => self.expr(a).infix("&", power - 1),
                false => self.expr(a).infix(">>", i64::from(power.trailing_zeros())),
            };
        }
        if matches!(self.unit, Unit::Threads { wide: false, .. }) && self.is_known_to_host(b) {
            let dividend = self.expr(a);
            let [multiplier, shift] = self.magic(b);
            let quotient = call!(self.unit_helper("Quotient"), &dividend, multiplier, shift);
            return if is_remainder { dividend.infix("-", quotient.infix("*", self.expr(b))) } else { quotient };
        }
        // An empty tensor can make a divisor zero, in an address that its guard then skips.
        let divisor = if self.is_known_to_host(b) { b.at_least(1) } else { b.clone() };
        // A register-level function can call no scalar one.
        let may_call = !is_remainder && self.unit != Unit::Registers && divisor == *b;
        if let Some(plain) = c::rounded_up(a, b).filter(|_| may_call) {
            let name = format!("{}<{}>", self.unit_helper("CeilDiv"), index_type(self.unit));
            return call!(name, self.expr(&plain), self.expr(b));
        }
        let dividend = self.expr(a);
        let divisor = self.expr(&divisor);
        self.index_function(op, dividend, divisor)
    }
}

impl Dialect for Printer<'_> {
    type Isa = AscendIsa;

    const BARRIER: &'static str = "PipeBarrier<PIPE_ALL>();";

    fn lines(&mut self) -> &mut Lines {
        &mut self.lines
    }

    fn type_name(&mut self, kind: &LocalType) -> String {
        match kind {
            LocalType::Index => index_type(self.unit).into(),
            LocalType::Element(dtype) => self.value_type(*dtype).into(),
            LocalType::Vector(item, _) | LocalType::Array(item, _) | LocalType::Pointer(item) => self.type_name(item),
            LocalType::Own(none) => match *none {},
        }
    }

    fn local(&mut self, name: &str) -> Code {
        if !self.declared.iter().rev().any(|known| known == name) {
            self.free.symbols.insert(name.into());
        }
        name.into()
    }

    fn memory(&mut self, memory: &Memory) -> Code {
        if !self.declared.contains(&memory.name) && !self.free.memories.contains(memory) {
            self.free.memories.push(memory.clone());
        }
        Code::from(&memory.name)
    }

    fn constant(&mut self, value: Scalar) -> Code {
        self.element_constant(value)
    }

    fn atom(&mut self, atom: &Atom) -> Code {
        let whole = Expr::from(atom.clone());
        match atom {
            Atom::Symbol(name) if &**name == THREAD => call!("static_cast<int32_t>", THREAD),
            Atom::Symbol(name) => self.local(name),
            Atom::Of(..) => unreachable!("planning has made it a dimension"),
            Atom::Var(..) => whole.to_string().into(),
            _ if self.is_known_to_host(&whole) => {
                let number = position_in(&mut self.shared.sizes, &whole);
                self.local(&format!("size{number}"))
            }
            Atom::Div(a, b) => self.division(a, b, IndexOp::Quotient),
            Atom::Mod(a, b) => self.division(a, b, IndexOp::Remainder),
            Atom::Min(a, b) | Atom::Max(a, b) => {
                let op = if matches!(atom, Atom::Min(..)) { IndexOp::Min } else { IndexOp::Max };
                let [a, b] = [a, b].map(|operand| self.expr(operand));
                self.index_function(op, a, b)
            }
        }
    }

    fn index_function(&mut self, op: IndexOp, a: Code, b: Code) -> Code {
        let (sign, helper) = match op {
            IndexOp::Min => ("<", "Smaller"),
            IndexOp::Max => (">", "Larger"),
            IndexOp::Remainder => return a.infix("%", b),
            _ => return a.infix("/", b),
        };
        if self.unit == Unit::Registers {
            return a.clone().infix(sign, &b).select(a, b);
        }
        call!(format!("{}<{}>", self.unit_helper(helper), index_type(self.unit)), a, b)
    }

    fn inside(&mut self, position: &Formula, extent: &Formula) -> Code {
        let is_symbol = matches!(position, Formula::Index(it) if matches!(it.as_atom(), Some(Atom::Symbol(_))));
        let position = self.formula(position);
        let is_below = position.clone().infix("<", self.formula(extent));
        if is_symbol { is_below } else { Code::from(0).infix("<=", position).infix("&&", is_below) }
    }

    fn unary(&mut self, op: UnaryOp, dtype: DType, a: Code) -> Code {
        self.element_unary(op, dtype, a)
    }

    fn binary(&mut self, op: BinaryOp, dtype: DType, a: Code, b: Code) -> Code {
        self.element_binary(op, dtype, a, b)
    }

    fn reinterpret(&mut self, to: DType, a: Code) -> Code {
        let (union, from, field) = match to {
            DType::F32 => ("FloatBits", "uint32_t", "value"),
            _ => ("BitsOfFloat", "float", "bits"),
        };
        call!(format!("{}{{static_cast<{from}>", self.helper(union)), a).then(format!("}}.{field}"))
    }

    fn cast(&mut self, from: DType, to: DType, a: Code) -> Code {
        self.element_cast(from, to, a)
    }

    fn operation(&mut self, operation: &Operation, mut operands: Vec<Code>) -> Code {
        match operation {
            Operation::Routine(routine) => {
                self.helper("math");
                self.shared.routines.insert((*routine, true));
                Code::call(format!("Scalar{routine:?}"), operands)
            }
            Operation::Atomic(op) => Code::call(format!("asc_atomic_{}", atomic_name(*op).to_lowercase()), operands),
            Operation::Checked => {
                self.free.status = true;
                self.unit_helper("Report");
                operands.insert(2, "status".into());
                Code::call(format!("{}<{}>", self.unit_helper("Checked"), index_type(self.unit)), operands)
            }
        }
    }

    fn read(&mut self, memory: &Memory, offset: Code) -> Code {
        self.read_element(memory, offset)
    }

    fn write(&mut self, memory: &Memory, offset: Code, value: Code) -> Code {
        self.write_element(memory, offset, value)
    }

    fn buffer(&mut self, memory: &Memory, byte_offset: &Expr, elements: &Expr) -> Code {
        let head = format!("LocalTensor<{}> {}", stored_type(memory.dtype), memory.name);
        let position = match memory.space {
            Space::UnifiedBuffer | Space::Global => "VECCALC",
            Space::LeftL1 => "A1",
            Space::RightL1 => "B1",
            Space::BiasL1 => "C1",
            Space::LeftL0 => "A2",
            Space::RightL0 => "B2",
            Space::BiasTable => "C2",
            Space::Sums => "CO1",
        };
        call!(head, format!("TPosition::{position}"), self.expr(byte_offset), self.expr(elements)).then(";")
    }

    fn call(&mut self, call: &FunctionCall) -> Code {
        let (code, free) = &self.calls[call.function];
        free.memories.iter().for_each(|memory| drop(self.memory(memory)));
        free.symbols.iter().for_each(|symbol| drop(self.local(symbol)));
        self.free.status |= free.status;
        code.clone()
    }

    fn flag(&mut self, flag: &Flag, is_set: bool) -> Code {
        let verb = if is_set { "SetFlag" } else { "WaitFlag" };
        call!(format!("{verb}<HardEvent::{}_{}>", flag.from, flag.to), self.expr(&flag.event)).then(";")
    }

    fn instruction(&mut self, instruction: &Instruction) {
        let code = match instruction {
            Instruction::Copy(copy) => self.copy(copy),
            Instruction::Reorder(reorder) => self.reorder(reorder),
            Instruction::CombineCopies(Some((op, dtype))) => {
                format!("SetAtomic{}<{}>()", atomic_name(*op), stored_type(*dtype)).into()
            }
            Instruction::CombineCopies(None) => "DisableDmaAtomic()".into(),
            Instruction::Transpose { from, to, offset, sizes } => {
                let planes = [to, from].map(|memory| self.at(memory, offset, false));
                let sizes = sizes.each_ref().map(|size| self.expr(size));
                Code::call(self.function("TransposePlane"), planes.into_iter().chain(sizes))
            }
            Instruction::ClearRow { row, length } => {
                call!(self.function("ClearRow"), self.memory(row), self.expr(length))
            }
            Instruction::AddRow { total, terms, length } => {
                call!(self.function("AddRow"), self.memory(total), self.memory(terms), self.expr(length))
            }
            Instruction::FoldRows { terms, rows, pitch } => {
                call!(self.function("FoldRows"), self.memory(terms), self.expr(rows), self.expr(pitch))
            }
            Instruction::ClearFlag(flag) => call!(self.function("ClearFlag"), self.memory(flag)),
            Instruction::ReportFlag(flag) => {
                self.free.status = true;
                self.unit_helper("Report");
                call!(own("ReportFlag"), self.memory(flag), "status")
            }
            Instruction::Lanes(count) => Code::from("uint32_t left =").and(self.expr(count)),
            Instruction::NextStrip => "Reg::MaskReg live = Reg::UpdateMask<float>(left)".into(),
            Instruction::Publish => "asc_threadfence()".into(),
            Instruction::Fence { after_stores } => {
                let (first, then) = if *after_stores { ("STORE", "LOAD") } else { ("LOAD", "STORE") };
                format!("Reg::LocalMemBar<Reg::MemType::VEC_{first}, Reg::MemType::VEC_{then}>()").into()
            }
            Instruction::Vector(instr) if self.unit == Unit::Registers => return self.on_registers(instr),
            Instruction::Vector(instr) => return self.on_scalars(instr),
            Instruction::OnPlanes(call) => self.on_planes(call),
            Instruction::VectorBarrier => "PipeBarrier<PIPE_V>()".into(),
            Instruction::Cube(instruction) => self.on_the_cube(instruction),
        };
        self.line(code.then(";"));
    }

    fn loop_opening(&mut self, looped: &Loop) -> (String, Code) {
        if looped.unroll.is_some() {
            self.line("#pragma unroll");
        }
        let bound = self.expr(&looped.to);
        match self.unit {
            // A hardware loop counts in 16 bits.
            Unit::Registers if looped.to.as_const().is_some() => ("for (uint16_t".into(), bound),
            Unit::Registers => ("for (uint16_t".into(), call!("static_cast<uint16_t>", bound)),
            unit => (format!("for ({}", index_type(unit)), bound),
        }
    }

    fn declare(&mut self, name: &str) {
        self.declared.push(name.into());
    }

    fn scoped(&mut self, print: impl FnOnce(&mut Self)) {
        let outside = self.declared.len();
        print(self);
        self.declared.truncate(outside);
    }
}
