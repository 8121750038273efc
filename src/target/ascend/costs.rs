//! The constants of the timing model, which `docs/simulator.md` explains. Times are cycles of the core clock.
//!
//! Each says where it comes from: *published* by the vendor, *fitted* to the vendor's published timings (`calibration`
//! in that page), taken from the *tiler* model of Huawei's graph-autofusion, or *assumed*.

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Costs {
    /// Of every launch. Fitted.
    pub launch: f64,
    /// From the start of one block to that of the next. Fitted.
    pub block_dispatch: f64,
    /// Global memory, all cores together. Published, as 1.6 and 1.8 TB/s; the share that copies reach is fitted.
    /// A SoC scales it by its own memory and clock.
    pub gm_bytes_per_cycle: f64,
    /// L2 hits, all cores together. Published, as 5.2 TB/s.
    pub l2_bytes_per_cycle: f64,
    /// The part of L2 that holds data for reuse, or written data until the kernel has ended. Fitted.
    pub l2_usable_share: f64,
    /// How much a write that stays in L2 holds up the reads, against a hit of the same size. Fitted.
    pub l2_write_share: f64,
    /// How much of its fair wait for shared bandwidth a transfer sees, since cores drift out of step. Fitted.
    pub contention: f64,
    /// One core's loads. On `dav-3510` read from the published times of the "trait" example. On `dav-2201` published,
    /// as 100.9 GB/s in the table for Ascend910B1 of MindStudio's `msopmodeling` 1.0.9.
    pub dma_bytes_per_cycle: f64,
    /// One core's stores, from the same sources: 188.5 GB/s on `dav-2201`.
    pub store_bytes_per_cycle: f64,
    /// The least time that a copy keeps its pipe busy. Fitted.
    pub dma_issue: f64,
    /// The least time for each row (burst) of a copy. Fitted.
    pub dma_row: f64,
    /// From the end of a load's transfer until a flag can tell of it. Fitted.
    pub load_latency: f64,
    /// The same for a store. Fitted.
    pub store_latency: f64,
    /// Added to the latency of an NDDMA load. Tiler.
    pub nddma_latency: f64,
    /// For each run of an NDDMA load that is contiguous on both sides; in a transpose each element is one. Assumed.
    pub nddma_run: f64,
    /// Scalar work around one call of the API. Fitted.
    pub scalar_call: f64,
    /// A scalar access to UB or to a cached line. Fitted.
    pub scalar_access: f64,
    /// A scalar access to a new line of global memory. Assumed.
    pub scalar_miss: f64,
    /// Of a register-level function, or of a vector call on `dav-2201`. Fitted.
    pub vector_start: f64,
    /// For 256 bytes through a simple operation (add, multiply, compare, select, logic). Fitted.
    pub vector_simple: f64,
    /// The same for Exp, Ln, Sqrt and float Div; twice this for f16. Tiler, then fitted.
    pub vector_slow: f64,
    /// The same for integer Div. Fitted.
    pub vector_divide: f64,
    /// For 64 lanes of a 64-bit Div. Fitted.
    pub vector_divide_wide: f64,
    /// How many plain operations a 64-bit one costs, or the precise form of a float one. Assumed.
    pub vector_sequence: f64,
    /// The same for a reduction. Tiler.
    pub vector_reduce: f64,
    /// Until the result of a simple operation or a load can be used. Tiler.
    pub vector_latency: f64,
    /// The same for the other operations. Tiler.
    pub vector_slow_latency: f64,
    /// For 256 bytes between UB and the vector unit, free of bank conflicts. Fitted.
    pub vector_access: f64,
    /// For a gather or scatter of 256 bytes, free of bank conflicts. On `dav-2201` published, as 5
    /// elements in a cycle; else assumed.
    pub vector_gather: f64,
    /// Blocks that can be reached in one cycle, one from each group. Published.
    pub ub_bank_groups: f64,
    /// Of a SIMT function. Fitted.
    pub simt_start: f64,
    /// For each warp that a SIMT function starts, and for each warp at a barrier. Fitted.
    pub simt_warp: f64,
    /// For one load or store of a warp, or one shuffle. Fitted.
    pub simt_access: f64,
    /// For each 128-byte line that a warp's access to global memory touches. Fitted.
    pub simt_line: f64,
    /// For each further turn that a warp's access to UB needs at one bank group. Fitted.
    pub simt_bank: f64,
    /// What a warp waits for global memory; other warps run meanwhile. Fitted.
    pub simt_latency: f64,
    /// For one operator of the source, in one warp. Fitted.
    pub simt_operation: f64,
    /// The same for a division by anything but a literal. Fitted.
    pub simt_divide: f64,
    /// The same for `expf`; other math functions cost a small multiple. Assumed.
    pub simt_math: f64,
    /// Added to `launch` for a kernel on both kinds of core. Published, as 1 to 5 µs.
    pub mixed_launch: f64,
    /// Until a flag of mode 1 or 2 reaches another core. Assumed.
    pub cross_core_latency: f64,
    /// One Cube core's loads into L1, of data that is in L2. Fitted.
    pub l1_bytes_per_cycle: f64,
    /// The same for data that has to come from global memory, whichever core asked for it first. Fitted.
    pub l1_cold_bytes_per_cycle: f64,
    /// The same for rows that start off a block's boundary. Fitted.
    pub l1_misaligned_bytes_per_cycle: f64,
    /// The least time for each row (burst) of such a load. Fitted.
    pub l1_row: f64,
    /// From L1 to L0A. Published.
    pub l0a_bytes_per_cycle: f64,
    /// From L1 to L0B. Published.
    pub l0b_bytes_per_cycle: f64,
    /// From L1 to the tables of biases and scales. Published.
    pub table_bytes_per_cycle: f64,
    /// The least time that a move between the Cube's memories keeps its pipe busy. Assumed.
    pub l0_issue: f64,
    /// From the end of such a move until a flag can tell of it. Assumed.
    pub l0_latency: f64,
    /// The steps along k that 16 by 16 sums take in a cycle for f32; other types and HF32 take 32 bytes. Published.
    pub mmad_f32_depth: f64,
    /// What each Mmad adds to its arithmetic. Read from the published times of eight in a row.
    pub mmad_issue: f64,
    /// From the end of an Mmad's arithmetic until a flag can tell of it. Read from the same times.
    pub mmad_latency: f64,
    /// One Cube core's stores to global memory. Fitted; on `dav-2201` read from the pipe times that are published with
    /// the "matmul_high_performance" example.
    pub fixpipe_bytes_per_cycle: f64,
    /// The same for rows that start off a block's boundary. Fitted.
    pub fixpipe_misaligned_bytes_per_cycle: f64,
    /// The least time for each row (burst) of such a store. Assumed.
    pub fixpipe_row: f64,
}

impl Costs {
    /// For cores whose cycle is `cycle_length` times as long. What a Cube core loads and stores is bound by the way to
    /// L2, which has a clock of its own.
    pub(super) fn with_cycle_length(self, cycle_length: f64) -> Self {
        Self {
            gm_bytes_per_cycle: self.gm_bytes_per_cycle * cycle_length,
            l1_bytes_per_cycle: self.l1_bytes_per_cycle * cycle_length,
            l1_cold_bytes_per_cycle: self.l1_cold_bytes_per_cycle * cycle_length,
            l1_row: self.l1_row / cycle_length,
            fixpipe_bytes_per_cycle: self.fixpipe_bytes_per_cycle * cycle_length,
            ..self
        }
    }

    pub const DAV_3510: Costs = Costs {
        launch: 2020.0,
        block_dispatch: 23.8,
        gm_bytes_per_cycle: 976.0,
        l2_bytes_per_cycle: 3150.0,
        l2_usable_share: 0.85,
        l2_write_share: 0.299,
        contention: 0.902,
        dma_bytes_per_cycle: 128.0,
        store_bytes_per_cycle: 128.0,
        dma_issue: 39.0,
        dma_row: 8.31,
        load_latency: 389.0,
        store_latency: 196.0,
        nddma_latency: 259.0,
        nddma_run: 0.5,
        scalar_call: 5.0,
        scalar_access: 10.0,
        scalar_miss: 200.0,
        vector_start: 30.0,
        vector_simple: 0.574,
        vector_slow: 1.5,
        vector_divide: 40.0,
        vector_divide_wide: 371.0,
        vector_sequence: 4.0,
        vector_reduce: 2.0,
        vector_latency: 4.0,
        vector_slow_latency: 14.0,
        vector_access: 0.675,
        vector_gather: 4.0,
        ub_bank_groups: 8.0,
        simt_start: 64.8,
        simt_warp: 0.783,
        simt_access: 0.862,
        simt_line: 2.79,
        simt_bank: 1.77,
        simt_latency: 510.0,
        simt_operation: 0.258,
        simt_divide: 10.1,
        simt_math: 4.0,
        mixed_launch: 1650.0,
        cross_core_latency: 200.0,
        l1_bytes_per_cycle: 110.0,
        l1_cold_bytes_per_cycle: 63.8,
        l1_misaligned_bytes_per_cycle: 40.0,
        l1_row: 5.01,
        l0a_bytes_per_cycle: 256.0,
        l0b_bytes_per_cycle: 256.0,
        table_bytes_per_cycle: 32.0,
        l0_issue: 8.0,
        l0_latency: 25.0,
        mmad_f32_depth: 1.0,
        mmad_issue: 8.0,
        mmad_latency: 55.0,
        fixpipe_bytes_per_cycle: 59.8,
        fixpipe_misaligned_bytes_per_cycle: 25.5,
        fixpipe_row: 3.0,
    };

    /// What is not set here is assumed to be as on `dav-3510`.
    pub const DAV_2201: Costs = Costs {
        gm_bytes_per_cycle: 793.0,
        l2_bytes_per_cycle: 2810.0,
        dma_bytes_per_cycle: 54.5,
        store_bytes_per_cycle: 101.9,
        dma_issue: 20.8,
        load_latency: 379.0,
        vector_start: 22.8,
        vector_simple: 1.0,
        vector_slow: 2.0,
        vector_reduce: 7.0,
        vector_access: 1.0,
        vector_gather: 12.8,
        ub_bank_groups: 16.0,
        contention: 0.673,
        l1_bytes_per_cycle: 111.0,
        l1_cold_bytes_per_cycle: 46.5,
        l1_misaligned_bytes_per_cycle: 18.4,
        l1_row: 6.72,
        l0b_bytes_per_cycle: 128.0,
        fixpipe_bytes_per_cycle: 63.0,
        mmad_f32_depth: 4.0,
        ..Self::DAV_3510
    };
}
