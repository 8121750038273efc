//! An NVIDIA GPU as data. Sizes are the H100 SXM's, from the CUDA programming guide's table of compute capabilities;
//! the block sizes and depths are those that measured best on that card.

pub(crate) const WARP: i64 = 32;
/// The widest access of one thread.
pub(crate) const VECTOR_BYTES: i64 = 16;
/// The unit in which the caches move data.
pub(crate) const SECTOR_BYTES: i64 = 32;
/// A cache line, and one word from each bank of shared memory.
pub(crate) const LINE_BYTES: i64 = 128;
/// The shared memory of a multiprocessor.
pub(crate) const MOST_SHARED_BYTES: i64 = 228 << 10;
/// Its registers of 32 bits.
pub(crate) const REGISTERS: i64 = 64 << 10;
/// L2 has 50 MB in two partitions, and data that the whole device reads may lie in both.
pub(crate) const KEPT_L2_BYTES: i64 = 25 << 20;

/// Read plus written, as measured for a large copy on the H100.
pub(crate) const BYTES_PER_US: f64 = 3.0e6;
/// The gap between two launches, as measured there.
pub(crate) const LAUNCH_US: f64 = 2.5;
/// The boost clock. In each cycle, L1 answers for one line.
pub(crate) const CYCLES_PER_US: f64 = 1980.0;
/// Four schedulers each issue one instruction for a warp.
pub(crate) const INSTRUCTIONS_PER_CYCLE: f64 = 4.0 * WARP as f64;
/// A load from DRAM while the device is busy. This is a round figure, not a measurement.
pub(crate) const MEMORY_LATENCY_US: f64 = 0.6;

/// The 16-bit multiplications of one multiprocessor's tensor cores, by the data sheet.
pub(crate) const MULTIPLICATIONS_PER_CYCLE: f64 = 2048.0;
/// A product with at most this many rows, or columns, is generated. The library is faster at larger ones.
pub(crate) const SKINNY_LINES: i64 = 16;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cuda {
    pub multiprocessors: i64,
    /// The most that a block asks for. Two such blocks share a multiprocessor, and it fits every GPU since Ampere.
    pub shared_bytes: i64,
    /// L1 and shared memory together.
    pub l1_bytes: i64,
    /// A tensor under this size may as well stay in L2 for the next kernel.
    pub streamed_bytes: i64,
    /// The block of an elementwise kernel.
    pub map_threads: i64,
    /// What each thread of an elementwise kernel keeps in flight.
    pub map_bytes: i64,
    /// Short rows are batched into blocks of this many threads.
    pub row_threads: i64,
    /// How much of a row one thread holds in registers.
    pub row_elements: i64,
    /// The block of a reduction that loops over its rows.
    pub loop_threads: i64,
    /// Vectors that each of its threads keeps in flight.
    pub loop_slots: i64,
    /// The block that holds a row in shared memory.
    pub stash_threads: i64,
    /// The threads of 64 registers that a multiprocessor holds. Few rows are split until there are that many.
    pub resident_threads: i64,
    /// Neighbouring threads that read one row of a column reduction.
    pub column_width: i64,
    /// The block and the size of a two-dimensional tile.
    pub tile_threads: i64,
    pub tile_elements: i64,
    /// Whether a thread may take a patch of neighbours. That needs fixed sizes.
    pub forms_patches: bool,
}

impl Cuda {
    pub fn h100() -> Self {
        Self {
            multiprocessors: 132,
            shared_bytes: 99 << 10,
            l1_bytes: 256 << 10,
            streamed_bytes: 8 << 20,
            map_threads: 128,
            map_bytes: 16,
            row_threads: 128,
            row_elements: 32,
            loop_threads: 256,
            loop_slots: 4,
            stash_threads: 512,
            resident_threads: 1024,
            column_width: 16,
            tile_threads: 256,
            tile_elements: 4096,
            forms_patches: true,
        }
    }

    /// The choices as a tuning file overrides them: about how many elements a block takes at once, the multiprocessors
    /// to fill, and a factor on what each thread keeps in flight.
    pub fn tuned(&self, elements: Option<i64>, multiprocessors: Option<i64>, depth: Option<i64>) -> Self {
        let mut gpu = self.clone();
        if let Some(elements) = elements.map(|elements| 1i64 << elements.clamp(512, 1 << 15).ilog2()) {
            let threads = (elements / 8).min(512);
            gpu.map_threads = threads;
            gpu.row_threads = threads;
            gpu.loop_threads = threads;
            gpu.tile_threads = threads;
            let each = elements / threads;
            gpu.map_bytes = 2 * each;
            gpu.row_elements = 2 * each;
            gpu.loop_slots = each / 4;
            gpu.tile_elements = (2 * elements).min(1 << 14);
        }
        let depth = depth.unwrap_or(1).clamp(1, 2);
        gpu.map_bytes *= depth;
        gpu.row_elements = (gpu.row_elements * depth).min(64);
        gpu.loop_slots = (gpu.loop_slots * depth).min(8);
        gpu.multiprocessors = multiprocessors.map_or(gpu.multiprocessors, |count| count.clamp(1, gpu.multiprocessors));
        gpu
    }

    pub fn with_multiprocessors(self, count: u64) -> Result<Self, String> {
        match count {
            1..=4096 => Ok(Self { multiprocessors: count as i64, ..self }),
            _ => Err(format!("a GPU cannot have {count} multiprocessors; give 1 to 4096")),
        }
    }
}
