//! Finds the first few elements of a row in one pass, where a top-k picks them one after another.
//!
//! That suits a worker who walks a row alone: it keeps the leaders in order, and inserts each element among them.

use super::*;

/// The low bits of an f32 that are zero if it was widened from 16 bits.
const FREE: i64 = 1 << 13;
/// The bits of one NaN, which are greater than those of infinity.
const NAN: i32 = 0x7fc0_0000;

/// A row of f32 that is searched by a key without NaN, and then by a tag that is the position of any other number.
#[derive(Clone, Copy)]
struct Row {
    elements: ValueId,
    over: LoopId,
    is_falling: bool,
    /// What is added to the position of a NaN.
    nan_shift: i32,
}

/// Two reductions that find one element of such a row, among the `keys` and `tags` that earlier picks have left.
#[derive(Clone, Copy)]
struct Pick {
    row: Row,
    rank: usize,
    keys: ValueId,
    tags: ValueId,
    key: ValueId,
    tag: ValueId,
}

impl Nest {
    /// The nest with [`Reducer::Ranked`] wherever it applies. `None` if that is nowhere.
    pub fn ranked(&self) -> Option<Nest> {
        let mut picks = Vec::new();
        for id in self.value_ids() {
            picks.extend(self.pick(id, &picks));
        }
        let ranks = self.ranks_of_unequal_keys();
        let has_any = !picks.is_empty() || ranks.iter().any(Option::is_some);
        let replaced = |builder: &mut NestBuilder, id: ValueId, copies: &[ValueId]| {
            if let Some((keys, over, rank)) = ranks[id] {
                return Some(builder.at_rank(over, copies[keys], rank, None));
            }
            let pick = picks.iter().find(|pick| pick.key == id || pick.tag == id)?;
            let [key, tag] = builder.picked(Row { elements: copies[pick.row.elements], ..pick.row }, pick.rank);
            Some(if pick.key == id { key } else { tag })
        };
        has_any.then(|| self.rebuilt(replaced))
    }

    /// The loop along which it ranks, if any.
    pub fn ranked_loop(&self) -> Option<LoopId> {
        self.values.iter().find_map(|value| match value.op {
            ValueOp::Reduce { reducer: Reducer::Ranked { .. }, over, .. } => Some(over),
            _ => None,
        })
    }

    /// A value by whose maximum a run of ranked `keys` can be told from other runs: the float that they put in falling
    /// order, before any rounding, or else the keys themselves.
    pub fn measure_of(&self, keys: ValueId) -> ValueId {
        let op = |id: ValueId| &self.values[id].op;
        let is_place = |id: ValueId| matches!(op(id), ValueOp::Position(place) if place.stays_below(&FREE.into()));
        let order = match *op(keys) {
            ValueOp::Binary(BinaryOp::Add, place, order) if is_place(place) => order,
            _ => keys,
        };
        let Some(float) = self.ordered_float(order) else { return keys };
        let cast_of = |id: ValueId| if let ValueOp::Cast(from) = *op(id) { Some(from) } else { None };
        let narrow = cast_of(float).filter(|&narrow| self.values[narrow].dtype.is_half());
        narrow.and_then(cast_of).filter(|&wide| self.values[wide].dtype == DType::F32).unwrap_or(float)
    }

    /// The f32 whose order the i32 `order` has, with NaN as the greatest.
    fn ordered_float(&self, order: ValueId) -> Option<ValueId> {
        let op = |id: ValueId| &self.values[id].op;
        let is = |id: ValueId, number: i32| *op(id) == ValueOp::Const(Scalar::from_int(DType::I32, number.into()));
        let (is_nan, nan, of_numbers) = self.selected(order)?;
        let (is_negative, below_zero, bits) = self.selected(of_numbers)?;
        let &ValueOp::Reinterpret(float) = op(bits) else { return None };
        let &ValueOp::Compare(CompareOp::Lt, compared, zero) = op(is_negative) else { return None };
        let &ValueOp::Binary(BinaryOp::Sub, least, subtracted) = op(below_zero) else { return None };
        let finds_nan = *op(is_nan) == ValueOp::Compare(CompareOp::Ne, float, float) && is(nan, NAN);
        let mirrors = is(zero, 0) && (is(least, i32::MIN) || is(least, i32::MIN + 1));
        (finds_nan && mirrors && compared == bits && subtracted == bits).then_some(float)
    }

    /// For each value in a chain where each is the greatest key below the last: the keys, their loop, and its rank.
    fn ranks_of_unequal_keys(&self) -> Vec<Option<(ValueId, LoopId, usize)>> {
        let mut ranks = vec![None; self.values.len()];
        for id in self.value_ids() {
            let Some((keys, last, over)) = self.next_below(id) else { continue };
            if self.values[last].op == plain(ReduceOp::Max, keys, over) && self.are_unequal(keys, over) {
                ranks[last] = Some((keys, over, 0));
            }
            let follows = |&(known, _, rank): &(ValueId, _, usize)| known == keys && self.has_rank(over, rank + 1);
            ranks[id] = ranks[last].filter(follows).map(|(.., rank)| (keys, over, rank + 1));
        }
        ranks
    }

    /// If `id` is the first key that counting down from a limit meets: the keys, that limit and the loop.
    fn next_below(&self, id: ValueId) -> Option<(ValueId, ValueId, LoopId)> {
        let op = |id: ValueId| &self.values[id].op;
        let &ValueOp::Binary(BinaryOp::Add, greatest, origin) = op(id) else { return None };
        let &ValueOp::Reduce { reducer: Reducer::Plain(ReduceOp::Max), term, over } = op(greatest) else { return None };
        let &ValueOp::Binary(BinaryOp::Sub, keys, subtracted) = op(term) else { return None };
        let &ValueOp::Binary(BinaryOp::Add, limit, least) = op(origin) else { return None };
        (subtracted == origin && self.is_start(ReduceOp::Max, least)).then_some((keys, limit, over))
    }

    /// If `id` reduces some values where a condition holds: that condition, the values and the loop.
    fn among(&self, op: ReduceOp, id: ValueId) -> Option<(ValueId, ValueId, LoopId)> {
        let ValueOp::Reduce { reducer, term, over } = self.values[id].op else { return None };
        let (condition, values, none) = self.selected(term)?;
        (reducer == Reducer::Plain(op) && self.is_start(op, none)).then_some((condition, values, over))
    }

    /// Whether i32 keys hold their positions in their low bits.
    fn are_unequal(&self, keys: ValueId, over: LoopId) -> bool {
        let told_apart = || {
            let ValueOp::Binary(BinaryOp::Add | BinaryOp::Sub, place, rest) = self.values[keys].op else { return None };
            let ValueOp::Position(place) = &self.values[place].op else { return None };
            let (along, length) = self.only_axis(over)?;
            let step = self.strides(place).strides[along].as_const()?;
            (place - self.axis_var(along) * step).as_const()?;
            let [low, high] = self.low_bits(rest)?;
            Some(high - low < step.abs() && step.abs() <= FREE / length)
        };
        self.values[keys].dtype == DType::I32 && told_apart() == Some(true)
    }

    /// The range of an i32, less the nearest multiple of [`FREE`].
    fn low_bits(&self, id: ValueId) -> Option<[i64; 2]> {
        match self.values[id].op {
            ValueOp::Const(scalar) => Some([(scalar.to_int() as i64 + FREE / 2).rem_euclid(FREE) - FREE / 2; 2]),
            ValueOp::Reinterpret(float) => {
                matches!(self.values[float].op, ValueOp::Cast(narrow) if self.values[narrow].dtype.is_half())
                    .then_some([0, 0])
            }
            ValueOp::Select(_, a, b) => {
                let [a, b] = [self.low_bits(a)?, self.low_bits(b)?];
                Some([a[0].min(b[0]), a[1].max(b[1])])
            }
            ValueOp::Binary(BinaryOp::Sub, a, b) => {
                let [a, b] = [self.low_bits(a)?, self.low_bits(b)?];
                Some([a[0] - b[1], a[1] - b[0]])
            }
            _ => None,
        }
    }

    /// If `tag` is the least tag among the keys that equal their extreme, in a row or in what an `earlier` pick left.
    fn pick(&self, tag: ValueId, earlier: &[Pick]) -> Option<Pick> {
        let (is_extreme, tags, over) = self.among(ReduceOp::Min, tag)?;
        let ValueOp::Compare(CompareOp::Eq, keys, key) = self.values[is_extreme].op else { return None };
        let (row, rank) = match earlier.iter().find(|pick| self.is_left_by(pick, keys, tags)) {
            Some(last) => (last.row, last.rank + 1),
            None => (self.row(keys, tags, over)?, 0),
        };
        let is_pick = self.values[key].op == plain(row.extreme(), keys, over) && over == row.over;
        (is_pick && self.has_rank(over, rank)).then_some(Pick { row, rank, keys, tags, key, tag })
    }

    /// Whether these are the keys and tags of `pick`, with its element moved behind all others.
    fn is_left_by(&self, pick: &Pick, keys: ValueId, tags: ValueId) -> bool {
        let is_struck = |after: ValueId, before: ValueId, op: ReduceOp| {
            self.selected(after).is_some_and(|(is_picked, last, kept)| {
                let is_its_element = self.values[is_picked].op == ValueOp::Compare(CompareOp::Eq, pick.tags, pick.tag);
                is_its_element && self.is_start(op, last) && kept == before
            })
        };
        is_struck(keys, pick.keys, pick.row.extreme()) && is_struck(tags, pick.tags, ReduceOp::Min)
    }

    /// If a NaN has the key of infinity, and a tag that makes it the greater.
    fn row(&self, keys: ValueId, tags: ValueId, over: LoopId) -> Option<Row> {
        let (is_nan, infinity, elements) = self.selected(keys)?;
        let (is_shifted, shifted, place) = self.selected(tags)?;
        let (along, length) = self.only_axis(over)?;
        let ValueOp::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), moved, shift) = self.values[shifted].op else {
            return None;
        };
        let ValueOp::Const(shift) = self.values[shift].op else { return None };
        let shift = Some(shift.to_int()).filter(|shift| (length.into()..=1 << 30).contains(shift))? as i32;
        let has_types = self.values[keys].dtype == DType::F32 && self.values[tags].dtype == DType::I32;
        let finds_nan =
            is_shifted == is_nan && self.values[is_nan].op == ValueOp::Compare(CompareOp::Ne, elements, elements);
        let has_places = moved == place && self.values[place].op == ValueOp::Position(self.axis_var(along));
        let is_falling = op == BinaryOp::Sub;
        let row = Row { elements, over, is_falling, nan_shift: if is_falling { -shift } else { shift } };
        (has_types && finds_nan && has_places && self.is_start(ReduceOp::Min, infinity)).then_some(row)
    }

    fn selected(&self, id: ValueId) -> Option<(ValueId, ValueId, ValueId)> {
        if let ValueOp::Select(condition, a, b) = self.values[id].op { Some((condition, a, b)) } else { None }
    }

    fn is_start(&self, op: ReduceOp, id: ValueId) -> bool {
        self.values[id].op == ValueOp::Const(op.start(self.values[id].dtype))
    }

    /// The axis of a loop that has one, and its length if that is fixed and not huge.
    fn only_axis(&self, over: LoopId) -> Option<(usize, i64)> {
        let axes = Some(self.axes_of_loop(over)).filter(|axes| axes.len() == 1)?;
        Some((axes.iter().next()?, self.positions(axes).as_const().filter(|&length| length <= FREE)?))
    }

    fn has_rank(&self, over: LoopId, rank: usize) -> bool {
        self.only_axis(over).is_some_and(|(_, length)| (rank as i64) < length)
    }
}

impl Row {
    fn extreme(&self) -> ReduceOp {
        if self.is_falling { ReduceOp::Max } else { ReduceOp::Min }
    }
}

impl NestBuilder {
    fn at_rank(&mut self, over: LoopId, term: ValueId, rank: usize, tag: Option<ValueId>) -> ValueId {
        self.add(ValueOp::Reduce { reducer: Reducer::Ranked { rank, tag }, term, over }, DType::I32)
    }

    fn int(&mut self, value: i32) -> ValueId {
        self.constant(Scalar::from_int(DType::I32, value.into()))
    }

    /// The key and the tag of a [`Pick`]. The row is ranked as integers of the same order, in which NaN has its place
    /// and the two zeros are equal. Beside each goes its position, and in the lowest bit its sign.
    fn picked(&mut self, row: Row, rank: usize) -> [ValueId; 2] {
        let [zero, one, sign_bit, nan] = [0, 1, i32::MIN, NAN].map(|value| self.int(value));
        let bits = self.add(ValueOp::Reinterpret(row.elements), DType::I32);
        let is_negative = self.compare(CompareOp::Lt, bits, zero);
        let below_zero = self.binary(BinaryOp::Sub, sign_bit, bits);
        let order = self.select(is_negative, below_zero, bits);
        let is_nan = self.compare(CompareOp::Ne, row.elements, row.elements);
        let order = self.select(is_nan, nan, order);
        let order = if row.is_falling { order } else { self.unary(UnaryOp::Neg, order) };
        let position = self.nest.flat_position(self.nest.axes_of_loop(row.over));
        let [unsigned, signed] = [0, 1].map(|sign| self.add(ValueOp::Position(&position * 2 + sign), DType::I32));
        let marks = self.select(is_negative, signed, unsigned);

        let found = self.at_rank(row.over, order, rank, None);
        let mark = self.at_rank(row.over, order, rank, Some(marks));

        let size = self.unary(UnaryOp::Abs, found);
        let is_nan = self.compare(CompareOp::Eq, size, nan);
        let sign = self.binary(BinaryOp::Mul, mark, sign_bit);
        let bits = self.binary(BinaryOp::Add, size, sign);
        let number = self.add(ValueOp::Reinterpret(bits), DType::F32);
        let infinity = self.float(f64::INFINITY);
        let place = self.binary(BinaryOp::Shr, mark, one);
        let nan_shift = self.int(row.nan_shift);
        let shifted = self.binary(BinaryOp::Add, place, nan_shift);
        [self.select(is_nan, infinity, number), self.select(is_nan, shifted, place)]
    }
}

fn plain(op: ReduceOp, term: ValueId, over: LoopId) -> ValueOp {
    ValueOp::Reduce { reducer: Reducer::Plain(op), term, over }
}
