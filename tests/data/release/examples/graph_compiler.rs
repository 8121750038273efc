//! Uses ascfuse as the fusion stage of another compiler: `cargo run --example graph_compiler [FOLDER]`.
//!
//! The host compiler walks its own operators into a `Builder`, and gets back kernels and the calls left to it.

use ascfuse::plan::Step;
use ascfuse::{Builder, DType, Error, Expr, Graph, Options, RunOptions, Target, reference};

/// A stand-in for the host compiler's graph: a chain of layers.
enum Layer {
    Embedding { rows: i64 },
    RmsNorm,
    Linear,
    Softmax,
}

const WIDTH: i64 = 64;

fn lower(layers: &[Layer]) -> Result<Graph, Error> {
    let mut b = Builder::new();
    let mut x = b.input("tokens", DType::I32, [Expr::symbol("length")])?;
    for (number, layer) in layers.iter().enumerate() {
        let mut weight = |shape: &[i64]| b.input(&format!("weight{number}"), DType::F16, shape.to_vec());
        // Each name comes back in the plan, and in any error about that layer.
        x = match *layer {
            Layer::Embedding { rows } => {
                weight(&[rows, WIDTH]).and_then(|w| b.named("embedding", |b| b.gather(w, x, 0)))
            }
            Layer::RmsNorm => weight(&[WIDTH]).and_then(|w| b.named("norm", |b| b.rms_norm(x, Some(w), -1, 1e-6))),
            Layer::Linear => weight(&[WIDTH, WIDTH]).and_then(|w| b.named("linear", |b| b.matmul(x, w))),
            Layer::Softmax => b.named("softmax", |b| b.softmax(x, -1)),
        }?;
    }
    b.output("scores", x);
    Ok(b.finish()?)
}

fn main() -> Result<(), Error> {
    let graph = lower(&[Layer::Embedding { rows: 1000 }, Layer::RmsNorm, Layer::Linear, Layer::Softmax])?;
    let compiled = ascfuse::compile(&graph, &Options::new(Target::Ascend950))?;

    let plan = compiled.plan();
    for step in &plan.steps {
        match *step {
            Step::Kernel(at) => {
                println!("{} computes {}", plan.kernels[at].source, plan.kernels[at].nodes.join(" and "))
            }
            Step::LibraryCall(at) => {
                println!("{} is left to our {}", plan.library_calls[at].node, plan.library_calls[at].op)
            }
            _ => {}
        }
    }
    if let Some(folder) = std::env::args_os().nth(1) {
        compiled.write(folder)?;
    }

    // `length` was left unbound, so one build serves every size.
    let mut session = compiled.load(&RunOptions::default())?;
    for length in [1, 37] {
        let inputs = reference::random_inputs(&graph.bind(&[("length".to_owned(), length)].into())?, 0)?;
        let comparison = reference::compare(&graph, &inputs, &session.run(&inputs)?)?;
        println!("length {length}: {}", comparison.to_string().trim_end());
        assert!(comparison.passed());
    }
    Ok(())
}
