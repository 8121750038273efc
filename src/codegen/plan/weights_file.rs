//! The layout of a bundle's weights: a safetensors file, whose every offset is known before any weight is read.

use super::Constant;
use serde_json::{Map, json};
use std::cmp::Reverse;

pub(crate) const WEIGHTS_FILE: &str = "weights.safetensors";
/// The format keeps this key for itself.
const METADATA_KEY: &str = "__metadata__";

pub(crate) struct WeightsFile {
    /// All that comes before the first weight.
    pub header: Vec<u8>,
    /// From the start of the file, in the order of the plan's constants.
    pub offsets: Vec<u64>,
    pub bytes: u64,
}

impl WeightsFile {
    pub fn new(constants: &[Constant], fingerprint: &str) -> Self {
        // The format allows no gaps. With the widest elements first, each still lies at a multiple of its size.
        let mut order: Vec<usize> = (0..constants.len()).collect();
        order.sort_by_key(|&at| Reverse(element_bytes(&constants[at])));

        let mut entries = Map::new();
        entries.insert(METADATA_KEY.to_owned(), json!({"ascfuse_fingerprint": fingerprint}));
        let mut offsets = vec![0; constants.len()];
        let mut end = 0u64;
        for at in order {
            let Constant { name, dtype, shape, bytes, .. } = &constants[at];
            offsets[at] = end;
            end = end.saturating_add(*bytes);
            let mut key = name.clone();
            while entries.contains_key(&key) {
                key.push('_');
            }
            let entry = json!({"dtype": dtype.to_uppercase(), "shape": shape, "data_offsets": [offsets[at], end]});
            entries.insert(key, entry);
        }

        let mut text = serde_json::Value::from(entries).to_string().into_bytes();
        text.resize(text.len().next_multiple_of(8), b' ');
        let header = [&(text.len() as u64).to_le_bytes()[..], &text].concat();
        let start = header.len() as u64;
        let offsets = offsets.into_iter().map(|offset: u64| offset.saturating_add(start)).collect();
        Self { header, offsets, bytes: end.saturating_add(start) }
    }

    /// The same, and makes `constants` point into it.
    pub fn claim(constants: &mut [Constant], fingerprint: &str) -> Self {
        let file = Self::new(constants, fingerprint);
        for (constant, &offset) in constants.iter_mut().zip(&file.offsets) {
            constant.file = WEIGHTS_FILE.to_owned();
            constant.offset = offset;
        }
        file
    }

    /// FNV-1a, which takes the host code two lines to check.
    pub fn header_hash(&self) -> u64 {
        self.header.iter().fold(0xcbf29ce484222325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100000001b3))
    }
}

fn element_bytes(constant: &Constant) -> usize {
    constant.dtype.parse().map_or(1, crate::graph::DType::bytes)
}
