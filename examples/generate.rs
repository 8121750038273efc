//! Generates tokens greedily from the bundle of a language model: `generate BUNDLE COUNT TOKEN...`.
//!
//! One build serves both the prompt and each later token. `scripts/generate_text.py` exports such a model. It takes
//! `ids` and a cache `past.N`, and gives the `next` token and the longer cache `present.N`.

use anyhow::{Context, Result};
use ascfuse::plan::Size;
use ascfuse::{Compiled, DType, RunOptions, Tensor, Tensors};

/// A cache's only unbound dimension is its length, which starts at 0.
fn empty_cache(model: &Compiled) -> Result<Tensors> {
    let mut cache = Tensors::new();
    for tensor in model.plan().tensors.iter().filter(|tensor| tensor.name.starts_with("past.")) {
        let size = |size: &Size| if let Size::Fixed(size) = *size { size as usize } else { 0 };
        let shape = tensor.shape.iter().map(size).collect();
        cache.insert(tensor.name.clone(), Tensor::new(tensor.dtype.parse()?, shape, Vec::new())?);
    }
    Ok(cache)
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let bundle = arguments.next().context("usage: generate BUNDLE COUNT TOKEN...")?;
    let count: usize = arguments.next().context("give the number of tokens to generate")?.parse()?;
    let mut unseen: Vec<i64> = arguments.map(|token| token.parse()).collect::<Result<_, _>>()?;

    let model = Compiled::read_bundle(bundle)?;
    let mut session = model.load(&RunOptions::default())?;
    let mut inputs = empty_cache(&model)?;
    for _ in 0..count {
        inputs.insert("ids".to_owned(), Tensor::from_i64(DType::I64, vec![1, unseen.len()], unseen)?);
        let outputs = session.run(&inputs)?;
        let next = outputs.get("next").context("the model has no output `next`")?.to_f64()[0] as i64;
        println!("{next}");
        unseen = vec![next];
        for (name, tensor) in outputs {
            if let Some(number) = name.strip_prefix("present.") {
                inputs.insert(format!("past.{number}"), tensor);
            }
        }
    }
    Ok(())
}
