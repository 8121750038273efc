//! Where a loaded model keeps its weights on the device.

use super::Layout;

/// As a device's allocator aligns, which the fastest copies need.
const ALIGNMENT: usize = 512;

pub(super) struct Weights {
    /// The model's own inputs, whose pointers come first.
    pub input_count: usize,
    pub places: Vec<Place>,
    pub bytes: usize,
}

pub(super) struct Place {
    pub offset: usize,
    pub bytes: usize,
}

impl Weights {
    pub fn new(layout: &Layout, input_count: usize) -> Self {
        let mut places = Vec::new();
        let mut end = 0;
        for (_, constant) in &layout.passed {
            places.push(Place { offset: end, bytes: constant.bytes.len() });
            end += constant.bytes.len().next_multiple_of(ALIGNMENT);
        }
        Self { input_count, places, bytes: end }
    }
}
