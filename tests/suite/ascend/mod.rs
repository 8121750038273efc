//! The Ascend back end's own promises: accurate math, the least traffic, full use of the cores, and tuning.

mod card;
mod math;
mod plans;
mod tuning;
