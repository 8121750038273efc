//! The statements of a Cube core, and the flags between it and its vector cores.

use crate::analysis::ascend::cube::Outlet;
use crate::analysis::loops::Order;
use crate::graph::Expr;
use crate::schedule::ascend::instruction::{Visit, moved, sizes, word};
use crate::schedule::ascend::ir::{Instruction, Memory, Pipe, Stmt};
use crate::schedule::ir::Part;

/// A memory, from an offset in elements.
pub(crate) type At = (Memory, Expr);

/// A setting of the Cube, which outlasts the kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CubeMode {
    Hf32,
    /// It makes its sums in the order in which Fixpipe writes rows.
    RowByRow,
}

/// A matrix's *lines* are the rows of a left factor, and the columns of a right one.
#[derive(Clone, Debug)]
pub(crate) enum CubeInstruction {
    /// From global memory to L1.
    Stage {
        to: Memory,
        from: At,
        order: Order,
        lines: Expr,
        depth: Expr,
        pitch: Expr,
    },
    /// Zeroes a factor in L1.
    Clear {
        to: Memory,
        elements: Expr,
    },
    /// From L1, which holds `staged` terms of each line, to L0: `depth` terms from `start` on.
    Feed {
        to: Memory,
        from: Memory,
        order: Order,
        lines: Expr,
        staged: Expr,
        start: Expr,
        depth: Expr,
    },
    StageBias {
        to: Memory,
        from: At,
        columns: Expr,
    },
    FeedBias {
        to: Memory,
        from: Memory,
        columns: Expr,
    },
    /// Adds to the sums. Where `done`, the number of terms so far, is 0, it starts them: from the bias, if there is one.
    Multiply {
        sums: Memory,
        factors: [(Memory, Order); 2],
        bias: Option<Memory>,
        sides: [Expr; 3],
        done: Expr,
        /// The terms that are still to come, if unit flags hand the sums to Fixpipe once there are none.
        to_come: Option<Expr>,
    },
    /// From L0C to global memory. `corner` and `sides` are a part of a tile of `height` rows, as L0C pads them.
    Drain {
        to: At,
        from: Memory,
        corner: [Expr; 2],
        sides: [Expr; 2],
        height: Expr,
        pitch: Expr,
        outlet: Outlet,
        /// Whether it waits for unit flags.
        is_streamed: bool,
    },
    Switch {
        mode: CubeMode,
        is_on: bool,
    },
    /// Tells the other kind of core, once `pipe` has come this far.
    Signal {
        pipe: Pipe,
        flag: Expr,
    },
    /// Holds up `pipe` until the Cube core has signalled, or both vector cores have.
    Await {
        pipe: Pipe,
        flag: Expr,
    },
}

impl From<CubeInstruction> for Stmt {
    fn from(instruction: CubeInstruction) -> Self {
        Self::Own(Instruction::Cube(Box::new(instruction)))
    }
}

impl CubeInstruction {
    pub(in crate::schedule::ascend) fn parts(&self, visit: Visit) {
        let start = &Expr::ZERO;
        match self {
            Self::Stage { to, from, order, lines, depth, pitch } => {
                moved(visit, "stage", (to, start), (&from.0, &from.1));
                sizes(visit, "lines", [lines]);
                sizes(visit, "depth", [depth]);
                sizes(visit, "pitch", [pitch]);
                word(visit, order_in_words(*order));
            }
            Self::Clear { to, elements } => {
                word(visit, "clear");
                visit(Part::Memory(to, start));
                sizes(visit, "length", [elements]);
            }
            Self::Feed { to, from, order, lines, staged, start: first, depth } => {
                moved(visit, "feed", (to, start), (from, start));
                sizes(visit, "lines", [lines]);
                sizes(visit, "depth", [depth]);
                sizes(visit, "from", [first]);
                sizes(visit, "of", [staged]);
                word(visit, order_in_words(*order));
            }
            Self::StageBias { to, from, columns } => {
                moved(visit, "stage", (to, start), (&from.0, &from.1));
                sizes(visit, "columns", [columns]);
            }
            Self::FeedBias { to, from, columns } => {
                moved(visit, "feed", (to, start), (from, start));
                sizes(visit, "columns", [columns]);
            }
            Self::Multiply { sums, factors: [(left, _), (right, _)], bias, sides, done, to_come } => {
                moved(visit, "multiply", (sums, start), (left, start));
                [right].into_iter().chain(bias).for_each(|memory| visit(Part::Memory(memory, start)));
                sizes(visit, "sides", sides);
                sizes(visit, "after", [done]);
                to_come.iter().for_each(|to_come| sizes(visit, "before", [to_come]));
            }
            Self::Drain { to, from, corner, sides, height, pitch, outlet, is_streamed } => {
                moved(
                    visit,
                    if outlet.has_relu { "drain through ReLU" } else { "drain" },
                    (&to.0, &to.1),
                    (from, start),
                );
                sizes(visit, "corner", corner);
                sizes(visit, "sides", sides);
                sizes(visit, "height", [height]);
                sizes(visit, "pitch", [pitch]);
                outlet.scale.iter().for_each(|scale| word(visit, &format!("times {scale}")));
                if *is_streamed {
                    word(visit, "as they come");
                }
            }
            Self::Switch { mode, is_on } => word(visit, &format!("{mode:?} {}", if *is_on { "on" } else { "off" })),
            Self::Signal { pipe, flag } => sizes(visit, &format!("signal after {pipe}, flag"), [flag]),
            Self::Await { pipe, flag } => sizes(visit, &format!("await before {pipe}, flag"), [flag]),
        }
    }
}

fn order_in_words(order: Order) -> &'static str {
    match order {
        Order::AlongDepth => "along the depth",
        Order::AcrossDepth => "across the depth",
    }
}
