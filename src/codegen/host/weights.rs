//! Where a loaded model keeps its weights on the device.

use super::Host;

/// As a device's allocator aligns, which the fastest copies need.
const ALIGNMENT: u64 = 512;

pub(super) struct WeightsSource {
    /// The model's own inputs, whose pointers come first.
    pub input_count: usize,
    pub places: Vec<WeightPlace>,
    pub bytes: u64,
}

pub(super) struct WeightPlace {
    pub offset: u64,
    pub bytes: u64,
}

impl WeightsSource {
    pub fn new(host: &Host) -> Self {
        let mut places = Vec::new();
        let mut end = 0;
        for constant in host.constants {
            places.push(WeightPlace { offset: end, bytes: constant.bytes });
            end += constant.bytes.next_multiple_of(ALIGNMENT);
        }
        Self { input_count: host.program.graph.inputs.len(), places, bytes: end }
    }
}
