//! Prints the copies between global and shared memory, and how a slot finds its elements there.

use super::scalar::c_type;
use super::values::{Values, all, when};
use crate::graph::Expr;
use crate::graph::expr::Var;
use crate::schedule::cuda::{Banking, Moved, Side, Stage};
use askama::Template;

#[derive(Template)]
#[template(path = "cuda/stage.cu", escape = "none")]
struct Transfer {
    title: String,
    writes: bool,
    width: i64,
    pieces: String,
    threads: String,
    down: String,
    across: String,
    coordinates: Vec<String>,
    condition: String,
    shared: String,
    global: String,
}

/// The code of a block's stages. It expects `first_AXIS` to be the block's first position along each staged axis.
#[derive(Default)]
pub(super) struct Staging {
    pub declarations: String,
    pub windows: String,
    pub loads: String,
    /// Starts with the barrier that it needs.
    pub stores: String,
}

impl Values<'_> {
    /// `local` gives a slot's position within the block, along each of the skeleton's axes.
    pub fn stage(&mut self, stages: &[Stage], threads: &Expr, local: &[&str]) -> Staging {
        let mut code = Staging::default();
        for (number, stage) in stages.iter().enumerate() {
            let (name, dtype) = (format!("tile{number}"), c_type(stage.dtype));
            code.declarations +=
                &format!("{dtype} *const {name} = shared_at<{dtype}>({});\n", self.indexer.size(&stage.shared_byte));
            let copy = self.copy(stage, &name, threads).to_string() + "\n";
            let (text, per_lane) = match stage.moved {
                Moved::Window(id) => (&mut code.windows, self.body.per_lane[id]),
                Moved::Load(id) => (&mut code.loads, self.body.per_lane[id]),
                Moved::Store(_) => (&mut code.stores, self.body.width > 1),
            };
            *text += &copy;
            let position = |side: &Side| match side.var {
                Var::Index(_) => "INDEX".to_owned(),
                Var::Axis(axis) if per_lane && axis + 1 == local.len() => format!("({} + l)", local[axis]),
                Var::Axis(axis) => local[axis].to_owned(),
            };
            let place = self.place(stage, &position(&stage.rows), &position(&stage.columns));
            self.staged.push(format!("{name}[{place}]"));
        }
        if !code.stores.is_empty() {
            code.stores.insert_str(0, "__syncthreads();\n");
        }
        code
    }

    fn place(&self, stage: &Stage, row: &str, column: &str) -> String {
        let start = format!("{row} * {}", self.indexer.size(&stage.columns.span));
        let group = self.indexer.quotient(row, &self.body.width.into());
        match stage.banking {
            Banking::Plain => format!("{start} + {column}"),
            Banking::Swizzled(step) => {
                format!("{start} + swizzled<{}>({column}, {group} * {step})", c_type(stage.dtype))
            }
            Banking::Padded(step) => format!("{start} + {column} + {group} * {step}"),
        }
    }

    fn copy(&mut self, stage: &Stage, name: &str, threads: &Expr) -> Transfer {
        let (mut coordinates, mut inside, outside) = (Vec::new(), Vec::new(), self.known.clone());
        for (side, local) in [(&stage.rows, "down"), (&stage.columns, "across")] {
            match side.var {
                Var::Index(index) => self.known[index] = Some(local.to_owned()),
                Var::Axis(axis) => {
                    let axis = self.axis_names[axis];
                    coordinates.push(format!("const Index {axis} = first_{axis} + {local};"));
                    let overhangs = !side.extent.modulo(&side.span).is(0);
                    inside.extend(overhangs.then(|| format!("{axis} < {}", self.indexer.size(&side.extent))));
                }
            }
        }
        let global = self.address(stage.arg, &stage.offset);
        self.known = outside;
        let (per_row, pointer) = (stage.columns.span.floor_div(stage.width), &self.pointers[stage.arg]);
        Transfer {
            title: match stage.moved {
                Moved::Window(_) => format!("All of {pointer} that this block's indices can name."),
                _ => format!("A tile of {pointer}, along its contiguous side."),
            },
            writes: matches!(stage.moved, Moved::Store(_)),
            width: stage.width,
            pieces: self.indexer.size(&(&stage.rows.span * &per_row)),
            threads: self.indexer.size(threads),
            down: self.indexer.quotient("piece", &per_row),
            across: self.indexer.remainder("piece", &per_row),
            coordinates,
            condition: when(all(inside).as_deref(), ""),
            shared: format!("{name} + ({})", self.place(stage, "down", "across")),
            global,
        }
    }
}
