//! Inputs whose values were taken at compile time, because a shape, an axis or a branch follows from them.
//!
//! They stay in the graph's interface, but the graph is right only for those values.

use super::error::{Result, ensure};
use super::json::Literal;
use super::{DType, Graph, Op, Tensor, Tensors};
use serde_json::Value as Json;

impl Graph {
    /// Refuses `inputs` if they give a fixed input another value.
    pub(crate) fn check_fixed_inputs(&self, inputs: &Tensors) -> Result<()> {
        for (name, fixed) in &self.fixed {
            if let Some(given) = inputs.get(name) {
                check_value(name, fixed, given)?;
            }
        }
        Ok(())
    }

    /// What the user of a compiled model must know: one line for each fixed input.
    pub(crate) fn fixed_input_warnings(&self) -> impl Iterator<Item = String> {
        self.fixed.iter().map(|(name, value)| {
            format!("the input `{name}` is fixed at {}; for another value, compile again", value.listing())
        })
    }

    pub(super) fn verify_fixed_inputs(&self) -> Result<()> {
        for node in self.inputs.iter().map(|&id| &self[id]) {
            let Some(value) = self.fixed.get(&*node.name) else { continue };
            let fits = node.op == Op::Input(None) && node.static_shape().as_deref() == Some(value.shape());
            ensure!(fits, "the fixed input `{}` must be dense, with the shape {:?}", node.name, value.shape());
        }
        Ok(())
    }
}

/// Refuses a `given` value of the input `name` that is not the `fixed` one.
pub(crate) fn check_value(name: &str, fixed: &Tensor, given: &Tensor) -> Result<()> {
    ensure!(
        to_json(fixed) == to_json(given),
        "the input `{name}` is {}, but it was fixed at {} when the model was compiled; \
         pass that value, or compile again with the new one in --inputs",
        given.listing(),
        fixed.listing()
    );
    Ok(())
}

/// The elements in row-major order, as graph files and plans write them.
pub(crate) fn to_json(value: &Tensor) -> Vec<Json> {
    value.scalars().map(|element| serde_json::json!(Literal::from(element))).collect()
}

/// The reverse of [`to_json`], as a vector.
pub(crate) fn from_json(dtype: DType, elements: &[Json]) -> Result<Tensor> {
    let mut scalars = Vec::new();
    for element in elements {
        let literal = Literal::from_json(element.clone()).map_err(super::GraphError::new)?;
        scalars.push(literal.to_scalar(dtype)?);
    }
    Tensor::from_scalars(dtype, vec![scalars.len()], scalars.into_iter())
}
