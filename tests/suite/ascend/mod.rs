//! The Ascend back end's own promises: the least traffic, full use of the cores, and tuning.

mod card;
mod dynamic;
mod plans;
mod products;
mod tuning;
mod windows_and_order;
