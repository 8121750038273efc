//! RNN, GRU and LSTM, unrolled. The input's share of the gates is one product for all steps, and the state's one for each.

use super::Handling::Mostly;
use super::activation::Activation;
use super::onnxruntime::times_quantized;
use super::{OnnxNode, OperatorTable, dims};
use crate::graph::dims::binding_advice;
use crate::graph::error::{Result, ensure, error};
use crate::graph::{BinaryOp, Builder, CompareOp, Expr, Value, limits};

pub const OPERATORS: OperatorTable = &[
    ("GRU", Mostly(is_generated, unroll)),
    ("LSTM", Mostly(is_generated, unroll)),
    ("RNN", Mostly(is_generated, unroll)),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Plain,
    Gru,
    Lstm,
}

/// A matrix from inputs to gates.
#[derive(Clone, Copy)]
enum Weights {
    Float(Value),
    Quantized { levels: Value, scale: Value, zero_point: Value },
}

/// One direction of a layer. Its vectors and its states are f32.
struct Cell {
    kind: Kind,
    size: Expr,
    of_input: Weights,
    of_state: Weights,
    /// Those of the input, then those of the state.
    biases: Option<[Value; 2]>,
    peepholes: Option<Value>,
    activations: Vec<Activation>,
    clip: Option<f64>,
    /// For a GRU `linear_before_reset`, and for an LSTM `input_forget`.
    is_variant: bool,
}

/// The hidden state, and for an LSTM the cell's too.
type State = Vec<Value>;

impl Kind {
    fn of(n: &OnnxNode) -> Self {
        match n.op {
            "RNN" => Self::Plain,
            "GRU" => Self::Gru,
            _ => Self::Lstm,
        }
    }

    fn gates(self) -> i64 {
        match self {
            Self::Plain => 1,
            Self::Gru => 3,
            Self::Lstm => 4,
        }
    }

    fn default_activations(self) -> &'static [&'static str] {
        match self {
            Self::Plain => &["Tanh"],
            Self::Gru => &["Sigmoid", "Tanh"],
            Self::Lstm => &["Sigmoid", "Tanh", "Tanh"],
        }
    }
}

fn step_count(b: &Builder, n: &OnnxNode) -> Result<i64> {
    let length = &dims::<3>(b, n.input(0)?)?[usize::from(n.flag("layout", false)?)];
    let steps = length.as_const();
    let steps = steps
        .ok_or_else(|| error!("{} is unrolled, so its length must be fixed; {}", n.op, binding_advice([length])))?;
    let most = limits::RECURRENT_STEPS;
    ensure!((1..=most).contains(&steps), "{} is unrolled for 1 to {most} steps, not {steps}; run it in parts", n.op);
    Ok(steps)
}

pub fn is_generated(b: &Builder, n: &OnnxNode) -> Result<()> {
    step_count(b, n).map(drop)
}

pub fn unroll(b: &mut Builder, n: &OnnxNode) -> Result<Vec<Value>> {
    let is_batch_first = n.flag("layout", false)?;
    let dtype = b.dtype(n.input(0)?);
    let mut x = n.input(0)?;
    if is_batch_first {
        x = b.transpose(x, &[1, 0, 2])?;
    }
    let backwards: &[bool] = match n.choice("direction", &["forward", "reverse", "bidirectional"])? {
        "forward" => &[false],
        "reverse" => &[true],
        _ => &[false, true],
    };
    let mut activations = activations(n, backwards.len())?;
    let mut directions = Vec::new();
    for (direction, &is_backwards) in backwards.iter().enumerate() {
        let own = activations.drain(..Kind::of(n).default_activations().len()).collect();
        let cell = Cell::of(b, n, direction as i64, own)?;
        let initial = cell.initial_state(b, n, direction as i64, b.dim(x, 1))?;
        directions.push(cell.run(b, n, x, initial, is_backwards)?);
    }
    // The results gain an axis for the direction, before that of the batch.
    let result = |nth: usize| {
        let axis = i64::from(nth == 0);
        let pieces = directions.iter().map(|results| b.unsqueeze(results[nth], &[axis])).collect::<Result<Vec<_>>>()?;
        let joined = b.concat(&pieces, axis).and_then(|joined| b.cast(joined, dtype))?;
        let perm: &[i64] = if nth == 0 { &[2, 0, 1, 3] } else { &[1, 0, 2] };
        if is_batch_first { b.transpose(joined, perm) } else { Ok(joined) }
    };
    (0..directions[0].len()).map(result).collect()
}

/// Those of all directions. Each takes from the lists of parameters what it needs.
fn activations(n: &OnnxNode, directions: usize) -> Result<Vec<Activation>> {
    let defaults = Kind::of(n).default_activations().repeat(directions);
    let names = n.texts("activations")?.unwrap_or_else(|| defaults.iter().map(ToString::to_string).collect());
    ensure!(names.len() >= defaults.len(), "it needs {} `activations`, not {}", defaults.len(), names.len());
    let list = |name: &str| n.floats(name).map(|values| values.unwrap_or_default().into_iter());
    let mut parameters = [list("activation_alpha")?, list("activation_beta")?];
    names.iter().map(|name| Activation::named(name, |nth| parameters[nth].next())).collect()
}

/// One position of an axis, without that axis.
fn pick(b: &mut Builder, x: Value, axis: i64, position: i64) -> Result<Value> {
    let resolved = b.axis(x, axis)?;
    b.require((position + 1).into(), b.dim(x, resolved))?;
    b.narrow(x, resolved, position.into(), Expr::ONE).and_then(|part| b.squeeze(part, &[axis]))
}

impl Weights {
    /// Quantised weights are stored transposed, with their scales and zero points as further inputs.
    fn of(b: &mut Builder, n: &OnnxNode, slot: usize, direction: i64) -> Result<Self> {
        dims::<3>(b, n.input(slot)?)?;
        let matrix = pick(b, n.input(slot)?, 0, direction)?;
        if n.op != "DynamicQuantizeLSTM" {
            return b.transpose(matrix, &[1, 0]).map(Self::Float);
        }
        let scale = pick(b, n.input(6 + 2 * slot)?, 0, direction)?;
        let zero_point = pick(b, n.input(7 + 2 * slot)?, 0, direction)?;
        Ok(Self::Quantized { levels: matrix, scale, zero_point })
    }

    fn matrix(self) -> Value {
        let (Self::Float(matrix) | Self::Quantized { levels: matrix, .. }) = self;
        matrix
    }

    /// In f32.
    fn product(self, b: &mut Builder, x: Value) -> Result<Value> {
        match self {
            Self::Float(matrix) => {
                let product = b.cast(x, b.dtype(matrix)).and_then(|x| b.matmul(x, matrix))?;
                b.widen(product)
            }
            Self::Quantized { levels, scale, zero_point } => times_quantized(b, x, levels, scale, Some(zero_point)),
        }
    }
}

impl Cell {
    fn of(b: &mut Builder, n: &OnnxNode, direction: i64, activations: Vec<Activation>) -> Result<Self> {
        let kind = Kind::of(n);
        let of_input = Weights::of(b, n, 1, direction)?;
        let of_state = Weights::of(b, n, 2, direction)?;
        let size = b.dim(of_state.matrix(), 0);
        let width = &size * kind.gates();
        for weights in [of_input, of_state] {
            let found = b.dim(weights.matrix(), 1);
            ensure!(found == width, "{} gates of size {size} need weights for {width}, not {found}", kind.gates());
        }
        let mut vector = |slot: usize, shape: Vec<Expr>| {
            let own =
                |all| pick(b, all, 0, direction).and_then(|own| b.reshape(own, shape)).and_then(|own| b.widen(own));
            n.optional(slot).map(own).transpose()
        };
        let biases = vector(3, vec![2.into(), width])?;
        let peepholes = vector(7, vec![&size * 3])?;
        let biases = biases.map(|both| Ok([pick(b, both, 0, 0)?, pick(b, both, 0, 1)?])).transpose()?;
        let is_variant = n.flag(if kind == Kind::Gru { "linear_before_reset" } else { "input_forget" }, false)?;
        let clip = n.maybe_float("clip")?;
        Ok(Self { kind, size, of_input, of_state, biases, peepholes, activations, clip, is_variant })
    }

    fn initial_state(&self, b: &mut Builder, n: &OnnxNode, direction: i64, batch: Expr) -> Result<State> {
        let shape = [batch, self.size.clone()];
        let part = |slot: usize| {
            let given = n.optional(slot).map(|all| pick(b, all, n.flag("layout", false)?.into(), direction));
            let state = given.unwrap_or_else(|| b.scalar(b.dtype(n.input(0)?), 0.0))?;
            b.widen(state).and_then(|state| b.broadcast(state, &shape))
        };
        (5..if self.kind == Kind::Lstm { 7 } else { 6 }).map(part).collect()
    }

    /// The hidden states of all steps, then the last state. Past a row's length its state stands still and it gives zeros.
    fn run(&self, b: &mut Builder, n: &OnnxNode, x: Value, mut state: State, is_backwards: bool) -> Result<Vec<Value>> {
        let steps = step_count(b, n)?;
        let lengths = n.optional(4).map(|lengths| b.reshape(lengths, [b.dim(x, 1), Expr::ONE])).transpose()?;
        let mut from_input = self.of_input.product(b, x)?;
        if let Some([bias, _]) = self.biases {
            from_input = b.add(from_input, bias)?;
        }
        let mut hidden_states = Vec::new();
        for nth in 0..steps {
            let step = if is_backwards { steps - 1 - nth } else { nth };
            let gates = pick(b, from_input, 0, step)?;
            let mut next = self.step(b, gates, &state)?;
            let mut hidden = next[0];
            if let Some(lengths) = lengths {
                let has_ended = b.compare_with(lengths, CompareOp::Le, step as f64)?;
                hidden = b.number_where(has_ended, 0.0, hidden)?;
                next =
                    state.iter().zip(next).map(|(&old, new)| b.select(has_ended, old, new)).collect::<Result<_>>()?;
            }
            hidden_states.push(b.unsqueeze(hidden, &[0])?);
            state = next;
        }
        if is_backwards {
            hidden_states.reverse();
        }
        if let Some(lengths) = lengths {
            let is_empty = b.compare_with(lengths, CompareOp::Le, 0.0)?;
            state = state.into_iter().map(|last| b.number_where(is_empty, 0.0, last)).collect::<Result<_>>()?;
        }
        Ok([vec![b.concat(&hidden_states, 0)?], state].concat())
    }

    fn step(&self, b: &mut Builder, from_input: Value, state: &[Value]) -> Result<State> {
        if self.kind == Kind::Gru {
            return self.gru_step(b, from_input, state[0]).map(|hidden| vec![hidden]);
        }
        let gates =
            self.share_of_state(b, state[0], 0, self.kind.gates()).and_then(|share| b.add(from_input, share))?;
        match self.kind {
            Kind::Lstm => self.lstm_step(b, gates, state[1]),
            _ => self.activate(b, 0, gates).map(|hidden| vec![hidden]),
        }
    }

    /// The gates lie in the order input, output, forget, candidate.
    fn lstm_step(&self, b: &mut Builder, gates: Value, old: Value) -> Result<State> {
        let gate = |b: &mut Builder, nth: i64, cell: Value| {
            let mut sum = self.part(b, gates, nth, 1)?;
            if let Some(peepholes) = self.peepholes {
                let peeped = self.part(b, peepholes, nth, 1).and_then(|peephole| b.mul(peephole, cell))?;
                sum = b.add(sum, peeped)?;
            }
            self.activate(b, 0, sum)
        };
        let input = gate(b, 0, old)?;
        let forget = if self.is_variant { b.number_then(1.0, BinaryOp::Sub, input)? } else { gate(b, 2, old)? };
        let candidate = self.part(b, gates, 3, 1).and_then(|sum| self.activate(b, 1, sum))?;
        let kept = b.mul(forget, old)?;
        let cell = b.mul(input, candidate).and_then(|added| b.add(kept, added))?;
        let output = gate(b, 1, cell)?;
        let hidden = self.activations[2].apply(b, cell).and_then(|squashed| b.mul(output, squashed))?;
        Ok(vec![hidden, cell])
    }

    /// The gates lie in the order update, reset, candidate.
    fn gru_step(&self, b: &mut Builder, from_input: Value, old: Value) -> Result<Value> {
        let from_state = self.share_of_state(b, old, 0, if self.is_variant { 3 } else { 2 })?;
        let mut gate = |nth: i64| {
            let shares = [self.part(b, from_input, nth, 1)?, self.part(b, from_state, nth, 1)?];
            b.sum_of(&shares).and_then(|sum| self.activate(b, 0, sum))
        };
        let update = gate(0)?;
        let reset = gate(1)?;
        let remembered = match self.is_variant {
            true => self.part(b, from_state, 2, 1).and_then(|share| b.mul(reset, share))?,
            false => b.mul(reset, old).and_then(|kept| self.share_of_state(b, kept, 2, 1))?,
        };
        let sum = self.part(b, from_input, 2, 1).and_then(|share| b.add(share, remembered))?;
        let candidate = self.activate(b, 1, sum)?;
        let kept = b.mul(update, old)?;
        let added = b.number_then(1.0, BinaryOp::Sub, update).and_then(|share| b.mul(share, candidate))?;
        b.add(added, kept)
    }

    /// What `hidden` and its bias add to `count` gates from `first` on.
    fn share_of_state(&self, b: &mut Builder, hidden: Value, first: i64, count: i64) -> Result<Value> {
        let weights = match self.of_state {
            Weights::Float(matrix) => Weights::Float(self.part(b, matrix, first, count)?),
            // Only an LSTM is quantised, and it takes all of its gates at once.
            whole => whole,
        };
        let product = weights.product(b, hidden)?;
        let Some([_, bias]) = self.biases else { return Ok(product) };
        self.part(b, bias, first, count).and_then(|bias| b.add(product, bias))
    }

    /// `count` gates of the last axis, from `first` on.
    fn part(&self, b: &mut Builder, gates: Value, first: i64, count: i64) -> Result<Value> {
        b.narrow(gates, b.rank(gates) - 1, &self.size * first, &self.size * count)
    }

    fn activate(&self, b: &mut Builder, nth: usize, sum: Value) -> Result<Value> {
        let clipped = self.clip.map_or(Ok(sum), |limit| b.clamp(sum, -limit, limit))?;
        self.activations[nth].apply(b, clipped)
    }
}
