//! What the positions alone say of attention's mask.

use super::*;

impl Attention {
    /// If the logits are minus infinity for every key from some position on, as under a causal mask: that position. It
    /// does not fall along the innermost row axis, and does not depend on the others.
    pub fn end_of_keys(&self, nest: &Nest) -> Option<Expr> {
        let is_an_end = |margin: Expr| {
            let end = margin + nest.axis_var(self.keys) + 1;
            let mut allowed: AxisSet = self.batch.iter().copied().collect();
            let map = nest.strides(&end);
            allowed |=
                self.rows.last().filter(|&&row| map.strides[row].never_negative()).copied().into_iter().collect();
            let mut is_loaded = false;
            end.for_each_var(|var| is_loaded |= matches!(var, Var::Index(_)));
            (!is_loaded && map.irregular.is(0) && axes_in(&end, &[]).is_within(allowed)).then_some(end)
        };
        nest.margins_of_finite(self.logit).into_iter().find_map(is_an_end)
    }
}

impl Nest {
    /// Expressions that are not negative wherever the value is above minus infinity.
    fn margins_of_finite(&self, id: ValueId) -> Vec<Expr> {
        let constant =
            |id: ValueId| if let ValueOp::Const(scalar) = self.values[id].op { Some(scalar.to_f64()) } else { None };
        let is_masked = |id: ValueId| constant(id) == Some(f64::NEG_INFINITY);
        match self.values[id].op {
            ValueOp::Select(condition, a, b) if is_masked(b) => {
                [self.margins_of(condition, true), self.margins_of_finite(a)].concat()
            }
            ValueOp::Select(condition, a, b) if is_masked(a) => {
                [self.margins_of(condition, false), self.margins_of_finite(b)].concat()
            }
            ValueOp::Binary(BinaryOp::Add, a, b) => [self.margins_of_finite(a), self.margins_of_finite(b)].concat(),
            ValueOp::Binary(BinaryOp::Mul | BinaryOp::Div, a, b) if constant(b).is_some_and(|by| by > 0.0) => {
                self.margins_of_finite(a)
            }
            ValueOp::Cast(a) if self.values[a].dtype.is_float() => self.margins_of_finite(a),
            _ => Vec::new(),
        }
    }

    /// Expressions that are not negative wherever `condition` has the value `truth`.
    fn margins_of(&self, condition: ValueId, truth: bool) -> Vec<Expr> {
        match (&self.values[condition].op, truth) {
            (&ValueOp::Unary(UnaryOp::Not, inner), _) => self.margins_of(inner, !truth),
            (&ValueOp::Binary(BinaryOp::And, a, b), true) | (&ValueOp::Binary(BinaryOp::Or, a, b), false) => {
                [self.margins_of(a, truth), self.margins_of(b, truth)].concat()
            }
            (&ValueOp::Compare(op, ..), _) => {
                let margin = self.compared_positions(condition).and_then(|excess| match (op, truth) {
                    (CompareOp::Ge, true) | (CompareOp::Lt, false) => Some(excess),
                    (CompareOp::Gt, true) | (CompareOp::Le, false) => Some(excess - 1),
                    (CompareOp::Le, true) | (CompareOp::Gt, false) => Some(-excess),
                    (CompareOp::Lt, true) | (CompareOp::Ge, false) => Some(-excess - 1),
                    (CompareOp::Eq | CompareOp::Ne, _) => None,
                });
                margin.into_iter().collect()
            }
            _ => Vec::new(),
        }
    }

    /// The left side less the right, if the value compares two i64 that follow from the position alone.
    pub fn compared_positions(&self, id: ValueId) -> Option<Expr> {
        let ValueOp::Compare(_, a, b) = self.values[id].op else { return None };
        Some(self.position_of(a, 8)? - self.position_of(b, 8)?)
    }

    fn position_of(&self, id: ValueId, depth: u32) -> Option<Expr> {
        let operand = |id: ValueId| self.position_of(id, depth.checked_sub(1)?);
        match self.values[id] {
            Value { dtype: DType::I64, ref op, .. } => match *op {
                ValueOp::Const(scalar) => i32::try_from(scalar.to_int()).ok().map(|value| i64::from(value).into()),
                ValueOp::Position(ref position) if op.operands().is_empty() => Some(position.clone()),
                ValueOp::Binary(BinaryOp::Add, a, b) => Some(operand(a)? + operand(b)?),
                ValueOp::Binary(BinaryOp::Sub, a, b) => Some(operand(a)? - operand(b)?),
                _ => None,
            },
            _ => None,
        }
    }
}
