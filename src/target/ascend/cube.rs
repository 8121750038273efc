//! The memories of a Cube core. Its rates are among the [`Costs`](super::Costs).

use serde::Serialize;

/// Sizes are from the architecture pages of the programming guide.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Cube {
    /// Holds operands as they come from global memory. Any kernel may use this much.
    pub l1_bytes: u64,
    /// What the compiler reserves above that, but only in a kernel that also has vector cores.
    pub l1_reserved_bytes: u64,
    /// The left operand of a product.
    pub l0a_bytes: u64,
    /// The right one.
    pub l0b_bytes: u64,
    /// The sums, of 32 bits each.
    pub l0c_bytes: u64,
    /// The bias table, of 32 bits for each column.
    pub bias_bytes: u64,
    /// Fixpipe's buffer of scales, of 64 bits for each column.
    pub scale_bytes: u64,
}

impl Cube {
    pub const DAV_3510: Cube = Cube {
        l1_bytes: 512 << 10,
        l1_reserved_bytes: 0,
        l0a_bytes: 64 << 10,
        l0b_bytes: 64 << 10,
        l0c_bytes: 256 << 10,
        bias_bytes: 4 << 10,
        scale_bytes: 4 << 10,
    };

    pub const DAV_2201: Cube = Cube {
        l1_bytes: (512 << 10) - 256,
        l1_reserved_bytes: 256,
        l0c_bytes: 128 << 10,
        bias_bytes: 1 << 10,
        scale_bytes: 2 << 10,
        ..Self::DAV_3510
    };
}
