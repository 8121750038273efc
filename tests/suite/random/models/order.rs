//! Draws top-k, sorting and scans.

use super::*;

impl Draw<'_> {
    /// A shape with about so many rows, and its axis that has this length.
    fn rows(&mut self, length: Size, rows: i64) -> (Vec<Size>, i64) {
        let others = match self.rng.u8(..3) {
            0 if rows > 3 => vec![3, rows / 3],
            _ => vec![rows],
        };
        let mut shape: Vec<Size> = others.into_iter().map(|size| self.fixed_or_symbolic(size)).collect();
        let axis = if self.rng.bool() { shape.len() } else { self.rng.usize(..shape.len()) };
        shape.insert(axis, length);
        (shape, axis as i64)
    }

    fn number_of_rows(&mut self, length: i64) -> i64 {
        let elements = self.extent(&[1, 600, 6000], &[20_000, 100_000, 300_000]);
        (elements / length).max(1)
    }

    pub(super) fn top_k(&mut self) {
        let dtype = self.pick(&[FLOAT, FLOAT, FLOAT16, BFLOAT16, INT8, INT32, INT64]);
        let length = self.extent(&[1, 5, 8, 70, 128], &[16, 64, 256, 777, 5003]);
        let is_sorted = length < 1000 && self.rng.u8(..4) == 0;
        let count = if is_sorted { self.pick(&[length, length, 13]) } else { self.pick(&[1, 2, 3, 8, 12]) }.min(length);
        // A sort needs a bound on its length.
        let size = if is_sorted { length.to_string() } else { self.fixed_or_symbolic(length) };
        let rows = self.number_of_rows(length * if is_sorted { 8 } else { 1 });
        let (shape, axis) = self.rows(size, rows);
        let x = self.operand(dtype, &shape);
        let count = self.integers(&[1], &[count]);
        let attributes = [int_attribute("axis", axis), self.flag("largest")];
        let mut results = self.node_with_results("TopK", &[&x, &count], &attributes, 2);
        if FLOATS.contains(&dtype) && self.rng.bool() {
            results[0] = self.node("Softmax", &[&results[0]], &[int_attribute("axis", axis)]);
        }
        results.iter().for_each(|result| self.finish(result));
    }

    pub(super) fn scan(&mut self) {
        let dtype = self.pick(&[FLOAT, FLOAT, FLOAT, FLOAT16, INT32, INT32, INT64]);
        let length = self.extent(&[1, 7, 20, 64, 100, 1500], &[64, 200, 512, 4099, 20_000, 70_001]);
        let size = self.fixed_or_symbolic(length);
        let rows = self.number_of_rows(length);
        let (shape, axis) = self.rows(size, rows);
        let mut x = self.operand(dtype, &shape);
        if FLOATS.contains(&dtype) {
            // Terms of one sign, so that no result is a small difference of large sums.
            let op = self.pick(&["Softmax", "Sigmoid"]);
            x = self.node(op, &[&x], &Vec::from_iter((op == "Softmax").then(|| int_attribute("axis", axis))));
        }
        // Long products of floats overflow in one order and not in another.
        let multiplies = (dtype == INT32 || length <= 20) && self.rng.u8(..3) == 0;
        if multiplies && dtype == INT32 {
            let one = self.constant(INT32, &[], 1i32.to_le_bytes().into());
            x = self.node("BitwiseOr", &[&x, &one], &[]);
        }
        let axis = self.integers(&[], &[axis]);
        let attributes = ["exclusive", "reverse"].map(|name| int_attribute(name, self.pick(&[0, 0, 1])));
        let y = self.node(if multiplies { "CumProd" } else { "CumSum" }, &[&x, &axis], &attributes);
        self.finish(&y);
    }
}
