//! Prints one function's statements, and notes which names and helpers it turns out to need.

use crate::analysis::loops::Guard;
use crate::graph::expr::Atom;
use crate::graph::{DType, Expr};
use crate::schedule::ascend::ir::{Flag, Loop, Memory, Pipe, Stmt, Unit};
use crate::schedule::ascend::vector::{Register, Routine};
use crate::schedule::unroll::Unroll;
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
    /// The text of a call to each of the entry's functions, and what that needs.
    pub calls: &'a [(String, Free)],
    pub free: Free,
    /// The names in scope, innermost last.
    pub declared: Vec<String>,
    /// A line that only defines a name is dropped if nothing uses that.
    lines: Vec<(String, Option<String>)>,
    used: BTreeSet<String>,
    depth: usize,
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
    }
}

/// A function of the file itself, spelt so that no function of the vendor's can be meant.
pub(super) fn own(function: &str) -> String {
    format!("own::{function}")
}

pub(super) fn index_type(unit: Unit) -> &'static str {
    if matches!(unit, Unit::Scalar | Unit::Threads { wide: true, .. }) { "int64_t" } else { "int32_t" }
}

fn pipe(pipe: Pipe) -> &'static str {
    match pipe {
        Pipe::Inbound => "MTE2",
        Pipe::Scalar => "S",
        Pipe::Vector => "V",
        Pipe::Outbound => "MTE3",
    }
}

fn position_in(list: &mut Vec<Expr>, expr: &Expr) -> usize {
    list.iter().position(|known| known == expr).unwrap_or_else(|| {
        list.push(expr.clone());
        list.len() - 1
    })
}

impl<'a> Printer<'a> {
    pub fn new(shared: &'a mut Shared, unit: Unit, registers: &'a [Register], calls: &'a [(String, Free)]) -> Self {
        Self {
            shared,
            unit,
            registers,
            calls,
            free: Free::default(),
            declared: Vec::new(),
            lines: Vec::new(),
            used: BTreeSet::new(),
            depth: 1,
        }
    }

    pub fn finish(self) -> (String, Free) {
        let kept =
            self.lines.iter().filter(|(_, defines)| defines.as_ref().is_none_or(|name| self.used.contains(name)));
        (kept.map(|(line, _)| line.as_str()).collect::<Vec<_>>().join("\n"), self.free)
    }

    pub fn line(&mut self, text: impl AsRef<str>) {
        self.lines.push(("    ".repeat(self.depth) + text.as_ref(), None));
    }

    pub fn definition(&mut self, name: &str, text: String) {
        self.lines.push(("    ".repeat(self.depth) + &text, Some(name.into())));
        self.declared.push(name.into());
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

    pub fn symbol(&mut self, name: &str) -> String {
        if !self.used.contains(name) {
            self.used.insert(name.into());
        }
        if !self.declared.iter().any(|known| known == name) {
            self.free.symbols.insert(name.into());
        }
        name.into()
    }

    pub fn memory(&mut self, memory: &Memory) -> String {
        self.used.insert(memory.name.clone());
        if !self.declared.contains(&memory.name) && !self.free.memories.contains(memory) {
            self.free.memories.push(memory.clone());
        }
        memory.name.clone()
    }

    fn is_known_to_host(&self, expr: &Expr) -> bool {
        !expr.any_atom(&mut |atom| matches!(atom, Atom::Symbol(name) if !self.shared.host.contains(&**name)))
    }

    /// The multiplier and the shift that divide by `divisor`, which the host knows.
    pub fn magic(&mut self, divisor: &Expr) -> String {
        match divisor.as_const() {
            Some(divisor) => {
                let divisor = divisor.clamp(1, i64::from(i32::MAX)) as u64;
                let shift = divisor.next_power_of_two().trailing_zeros();
                format!("{}u, {shift}", (((1u64 << shift) - divisor) << 32) / divisor + 1)
            }
            None => {
                let number = position_in(&mut self.shared.divisors, divisor);
                format!(
                    "static_cast<uint32_t>({}), {}",
                    self.symbol(&format!("magic{number}")),
                    self.symbol(&format!("shift{number}"))
                )
            }
        }
    }

    pub fn expr(&mut self, expr: &Expr) -> String {
        let printer = std::cell::RefCell::new(self);
        expr.render(&|atom| printer.borrow_mut().atom(atom), &|number| number.to_string())
    }

    pub fn operand(&mut self, expr: &Expr) -> String {
        if expr.is_simple() { self.expr(expr) } else { format!("({})", self.expr(expr)) }
    }

    fn atom(&mut self, atom: &Atom) -> String {
        let whole = Expr::from(atom.clone());
        match atom {
            Atom::Symbol(name) if &**name == "threadIdx.x" => "static_cast<int32_t>(threadIdx.x)".into(),
            Atom::Symbol(name) => self.symbol(name),
            Atom::Var(..) => whole.to_string(),
            _ if self.is_known_to_host(&whole) => {
                let number = position_in(&mut self.shared.sizes, &whole);
                self.symbol(&format!("size{number}"))
            }
            Atom::Div(a, b) | Atom::Mod(a, b) => self.division(a, b, matches!(atom, Atom::Mod(..))),
            Atom::Min(a, b) | Atom::Max(a, b) if self.unit == Unit::Registers => {
                let (a, b) = (self.operand(a), self.operand(b));
                format!("({a} {} {b} ? {a} : {b})", if matches!(atom, Atom::Min(..)) { '<' } else { '>' })
            }
            Atom::Min(a, b) | Atom::Max(a, b) => {
                let name = self.unit_helper(if matches!(atom, Atom::Min(..)) { "Smaller" } else { "Larger" });
                format!("{name}<{}>({}, {})", index_type(self.unit), self.expr(a), self.expr(b))
            }
        }
    }

    fn division(&mut self, a: &Expr, b: &Expr, remainder: bool) -> String {
        let (threads, dividend) = (matches!(self.unit, Unit::Threads { .. }), self.operand(a));
        match b.as_const() {
            Some(power) if threads && power > 0 && power & (power - 1) == 0 => match remainder {
                true => format!("({dividend} & {})", power - 1),
                false => format!("({dividend} >> {})", power.trailing_zeros()),
            },
            _ if matches!(self.unit, Unit::Threads { wide: false, .. }) && self.is_known_to_host(b) => {
                let quotient = format!("{}({dividend}, {})", self.unit_helper("Quotient"), self.magic(b));
                if remainder { format!("({dividend} - {quotient} * {})", self.operand(b)) } else { quotient }
            }
            // An empty tensor can make a divisor zero, in an address that its guard then skips.
            None if self.is_known_to_host(b) => {
                format!("({dividend} {} {})", if remainder { '%' } else { '/' }, self.operand(&b.at_least(1)))
            }
            _ => format!("({dividend} {} {})", if remainder { '%' } else { '/' }, self.operand(b)),
        }
    }

    pub fn guards(&mut self, guards: &[Guard]) -> String {
        let holds = |guard: &Guard| {
            let (coordinate, extent) = (self.expr(&guard.coordinate), self.expr(&guard.extent));
            if guard.coordinate.as_atom().is_some_and(|atom| matches!(atom, Atom::Symbol(_))) {
                format!("{coordinate} < {extent}")
            } else {
                format!("0 <= {coordinate} && {coordinate} < {extent}")
            }
        };
        let all: Vec<String> = guards.iter().map(holds).collect();
        if all.is_empty() { "true".into() } else { all.join(" && ") }
    }

    fn block(&mut self, opening: String, counter: Option<&str>, body: &[Stmt]) {
        self.line(format!("{opening}{{"));
        let outside = self.declared.len();
        self.declared.extend(counter.map(str::to_owned));
        self.depth += 1;
        self.stmts(body);
        self.depth -= 1;
        self.declared.truncate(outside);
        self.line("}");
    }

    pub fn stmts(&mut self, stmts: &[Stmt]) {
        stmts.iter().for_each(|stmt| self.stmt(stmt));
    }

    fn flag(&mut self, call: &str, flag: &Flag) {
        let text = format!("{call}<HardEvent::{}_{}>({});", pipe(flag.from), pipe(flag.to), self.expr(&flag.id));
        self.line(text);
    }

    fn stmt(&mut self, stmt: &Stmt) {
        match stmt {
            Stmt::Note(text) => self.line(format!("// {text}")),
            Stmt::Let(name, value) => {
                let text = format!("const {} {name} = {};", index_type(self.unit), self.expr(value));
                self.definition(name, text);
            }
            Stmt::Loop(Loop { counter, from, to, step, unroll, body, .. }) => {
                if *unroll == Some(Unroll::Enable) {
                    self.line("#pragma unroll");
                }
                let (from, bound) = (self.expr(from), self.expr(to));
                let (kind, to) = match self.unit {
                    Unit::Registers if to.as_const().is_none() => {
                        ("uint16_t", format!("static_cast<uint16_t>({bound})"))
                    }
                    Unit::Registers => ("uint16_t", bound),
                    unit => (index_type(unit), bound),
                };
                let next = if *step == 1 { format!("++{counter}") } else { format!("{counter} += {step}") };
                self.block(format!("for ({kind} {counter} = {from}; {counter} < {to}; {next}) "), Some(counter), body);
            }
            Stmt::Block(guards, body) => {
                let opening = if guards.is_empty() { String::new() } else { format!("if ({}) ", self.guards(guards)) };
                self.block(opening, None, body);
            }
            Stmt::Unseen(name) => self.line(format!("int64_t {name} = -1;")),
            Stmt::WhenChanged { last, key, body } => {
                let key = self.expr(key);
                self.block(format!("if ({last} != {key}) "), None, body);
                self.line(format!("{last} = {key};"));
            }
            Stmt::Buffer { memory, byte_offset, elements } => {
                let (kind, name) = (stored_type(memory.dtype), &memory.name);
                let text = format!(
                    "LocalTensor<{kind}> {name}(TPosition::VECCALC, {}, {});",
                    self.expr(byte_offset),
                    self.expr(elements)
                );
                self.definition(name, text);
            }
            Stmt::Copy(copy) => self.copy(copy),
            Stmt::Reorder(reorder) => self.reorder(reorder),
            Stmt::Transpose { from, to, offset, sizes } => {
                let ([to, from], sizes) = (
                    [to, from].map(|memory| self.at(memory, offset, false)),
                    sizes.each_ref().map(|size| self.expr(size)),
                );
                let text = format!("{}({to}, {from}, {});", self.function("TransposePlane"), sizes.join(", "));
                self.line(text);
            }
            Stmt::Set(flag) => self.flag("SetFlag", flag),
            Stmt::Wait(flag) => self.flag("WaitFlag", flag),
            Stmt::Barrier => self.line("PipeBarrier<PIPE_ALL>();"),
            Stmt::Call(function) => {
                let (text, free) = &self.calls[*function];
                free.memories.iter().for_each(|memory| drop(self.memory(memory)));
                free.symbols.iter().for_each(|symbol| drop(self.symbol(symbol)));
                self.free.status |= free.status;
                self.line(text);
            }
            Stmt::ClearFlag(flag) => {
                let text = format!("{}({});", self.function("ClearFlag"), self.memory(flag));
                self.line(text);
            }
            Stmt::ReportFlag(flag) => {
                self.free.status = true;
                self.unit_helper("Report");
                let text = format!("{}({}, status);", own("ReportFlag"), self.memory(flag));
                self.line(text);
            }
            Stmt::Value { name, dtype, op, declares } => self.value(name, *dtype, op, *declares),
            Stmt::Write { memory, offset, value } => self.write(memory, offset, value),
            Stmt::Lanes(count) => {
                let text = format!(
                    "{} left = {};",
                    if self.unit == Unit::Registers { "uint32_t" } else { "int32_t" },
                    self.expr(count)
                );
                self.line(text);
            }
            Stmt::NextStrip if self.unit == Unit::Registers => {
                self.line("Reg::MaskReg live = Reg::UpdateMask<float>(left);")
            }
            Stmt::NextStrip => {
                let width = self.symbol("width");
                self.line(format!("const int32_t count = left < {width} ? left : {width};"));
                self.line("left -= count;");
            }
            Stmt::Publish => self.line("asc_threadfence();"),
            Stmt::Fence { after_stores } => {
                let (first, then) = if *after_stores { ("STORE", "LOAD") } else { ("LOAD", "STORE") };
                self.line(format!("Reg::LocalMemBar<Reg::MemType::VEC_{first}, Reg::MemType::VEC_{then}>();"));
            }
            Stmt::Vector(instr) => match self.unit {
                Unit::Registers => self.on_registers(instr),
                Unit::Temporaries => self.on_temporaries(instr),
                Unit::Scalar | Unit::Threads { .. } => self.on_scalars(instr),
            },
        }
    }
}
