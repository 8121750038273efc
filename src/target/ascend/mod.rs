//! Ascend cores as data: sizes, features and cost constants, and the names that users call them by.
//!
//! Sources are pages of the vendor's Ascend C devkit, CANN 9.1.0. The simulator is handed this same description.

mod costs;
mod cube;
mod names;
mod socs;

pub(crate) use costs::Costs;
pub(crate) use cube::Cube;
pub(crate) use socs::Soc;

/// The first CANN that has every call that we emit. On `dav-2201`, 9.0 lacks `SetCtrlSpr` and `ReduceType`.
pub(crate) const OLDEST_CANN: (u32, u32) = (9, 1);
/// Under the toolkit's root, the file with a line such as `Version=9.1.0`.
pub(crate) const CANN_VERSION_FILE: &str = "compiler/version.info";

/// Where in UB the vendor's `Select` keeps its scratch on `dav-2201` (the devkit's `TMP_UB_OFFSET`).
const DAV_2201_SCRATCH_OFFSET: u64 = 184 << 10;
/// The unit of UB addressing and of most alignment rules.
pub(crate) const BLOCK_BYTES: u64 = 32;
/// The unit in which SIMT threads reach global memory.
pub(crate) const SECTOR_BYTES: u64 = 128;
pub(crate) const WARP_THREADS: u64 = 32;
/// The most blocks of one launch.
const MOST_BLOCKS: u64 = 65535;
/// Less than this cannot hold the tiles of an ordinary kernel.
const LEAST_UB_BYTES: u64 = 16 << 10;

/// An instruction set that we generate code for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Arch {
    /// Ascend 950PR and 950DT: vector registers, SIMT and NDDMA.
    Dav3510,
    /// Atlas A2 and A3: vector calls from UB to UB only.
    Dav2201,
}

impl Arch {
    /// The value of `__NPU_ARCH__`.
    pub fn number(self) -> u32 {
        match self {
            Arch::Dav3510 => 3510,
            Arch::Dav2201 => 2201,
        }
    }

    /// As bisheng's `--npu-arch` and CMake spell it.
    pub fn flag(self) -> &'static str {
        match self {
            Arch::Dav3510 => "dav-3510",
            Arch::Dav2201 => "dav-2201",
        }
    }

    /// Our own name, which plans record.
    pub fn name(self) -> &'static str {
        match self {
            Arch::Dav3510 => "ascend950",
            Arch::Dav2201 => "ascend910b",
        }
    }
}

/// One device, and what its compiler is told.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ascend {
    pub arch: Arch,
    /// The SoC that gave the cores, the clock, L2 and the speed of memory, if one did.
    pub soc: Option<String>,
    /// Vector cores. Without a SoC, those of the vendor's test machines ("add_high_performance" example).
    pub cores: u64,
    /// Same source.
    pub clock_mhz: u64,
    /// The Unified Buffer less what the compiler reserves (the architecture pages of the programming guide).
    pub ub_bytes: u64,
    /// What the compiler reserves above that. A register load may run into it.
    pub ub_reserved_bytes: u64,
    /// The guide's page on cache coherence.
    pub l2_bytes: u64,
    pub costs: Costs,
    /// Further arguments for compiling a kernel.
    pub bisheng_flags: Vec<String>,
    /// Whether the Cube rounds f32 factors to HF32.
    pub uses_hf32: bool,
    /// Only tests turn it off, to reach the scalar unit of `dav-2201`.
    pub uses_vector_unit: bool,
}

impl Ascend {
    pub fn new(arch: Arch) -> Self {
        let (cores, clock_mhz, ub_physical_bytes, ub_reserved_bytes, l2_bytes, costs) = match arch {
            Arch::Dav3510 => (64, 1650, 256 << 10, 8 << 10, 128 << 20, Costs::DAV_3510),
            Arch::Dav2201 => (48, 1850, 192 << 10, (8 << 10) + 256, 192 << 20, Costs::DAV_2201),
        };
        let ub_bytes = ub_physical_bytes - ub_reserved_bytes;
        let bisheng_flags = Vec::new();
        Self {
            arch,
            soc: None,
            cores,
            clock_mhz,
            ub_bytes,
            ub_reserved_bytes,
            l2_bytes,
            costs,
            bisheng_flags,
            uses_hf32: false,
            uses_vector_unit: true,
        }
    }

    pub fn with_soc(self, name: &str) -> Result<Self, String> {
        let target = self.arch.name();
        let soc = Soc::named(name).filter(|soc| soc.arch == self.arch);
        let soc = soc.ok_or_else(|| format!("`{name}` is no SoC of {target} that ascfuse knows; leave it out"))?;
        // Global memory has a clock of its own, so a slower core gets more of its bytes in each cycle.
        let usual = Self::new(self.arch);
        let cycle_length = usual.clock_mhz as f64 / soc.clock_mhz as f64;
        let gm_bytes_per_cycle = usual.costs.gm_bytes_per_cycle * soc.memory_speed;
        let costs = Costs { gm_bytes_per_cycle, ..usual.costs }.with_cycle_length(cycle_length);
        let Soc { name, cores, clock_mhz, l2_bytes, .. } = soc;
        Ok(Self { soc: Some(name), cores, clock_mhz, l2_bytes, costs, ..self })
    }

    /// The flags also go into a CMake project, so they may hold nothing that CMake or a shell would interpret.
    pub fn with_bisheng_flags(self, flags: &[String]) -> Result<Self, String> {
        const PUNCTUATION: &str = "-_+=.,/:@%";
        let is_plain = |c: char| c.is_ascii_alphanumeric() || PUNCTUATION.contains(c);
        if let Some(flag) = flags.iter().find(|flag| flag.is_empty() || !flag.chars().all(is_plain)) {
            return Err(format!(
                "the bisheng flag `{flag}` must be one word of letters, digits and `{PUNCTUATION}`; \
                 pass any other in the variable ASCFLAGS"
            ));
        }
        Ok(Self { bisheng_flags: flags.to_vec(), ..self })
    }

    /// Refuses the card whose SoC is `card`, unless it has all that code for this device counts on. The target of a
    /// whole family counts on no number of cores: surplus blocks run in a second round.
    pub fn check_card(&self, card: &str) -> Result<(), String> {
        let target = self.soc.as_deref().unwrap_or(self.arch.name());
        let misfit = |why: String| Err(format!("the card is {card}, {why}; compile with --target {card}"));
        let arch = Arch::of_card(card)?;
        if arch != self.arch {
            return misfit(format!("a {}, but the code is for {target}, a {}", arch.flag(), self.arch.flag()));
        }
        if let (Some(found), Some(named)) = (Soc::named(card), Soc::named(target)) {
            let wanted = named.cores.min(self.cores);
            if found.cores < wanted {
                return misfit(format!(
                    "with {} vector cores, but the code is for {target} with {wanted}",
                    found.cores
                ));
            }
        }
        let ub_bytes = Self::new(arch).ub_bytes;
        if ub_bytes < self.ub_bytes {
            return misfit(format!("with {ub_bytes} bytes of usable UB, but --ub-bytes was {}", self.ub_bytes));
        }
        Ok(())
    }

    pub fn with_cores(self, cores: u64) -> Result<Self, String> {
        if !(1..=MOST_BLOCKS).contains(&cores) {
            return Err(format!("a device cannot have {cores} vector cores; give 1 to {MOST_BLOCKS}"));
        }
        Ok(Self { cores, ..self })
    }

    /// Sets the usable size of UB, rounded down to whole blocks.
    pub fn with_ub_bytes(self, bytes: u64) -> Result<Self, String> {
        // NDDMA strides and loop-mode pitches could not address more.
        const MOST_UB_BYTES: u64 = 1 << 20;
        let least = LEAST_UB_BYTES + self.simt_cache_bytes();
        if !(least..=MOST_UB_BYTES).contains(&bytes) {
            let name = self.arch.name();
            return Err(format!("{name} cannot have a UB of {bytes} bytes; give {least} to {MOST_UB_BYTES}"));
        }
        Ok(Self { ub_bytes: bytes / BLOCK_BYTES * BLOCK_BYTES, ..self })
    }

    /// Each has two vector cores beside it.
    pub fn cube_cores(&self) -> u64 {
        (self.cores / 2).max(1)
    }

    pub fn cube(&self) -> &'static Cube {
        match self.arch {
            Arch::Dav3510 => &Cube::DAV_3510,
            Arch::Dav2201 => &Cube::DAV_2201,
        }
    }

    /// Whether vector work runs in registers. Otherwise each call goes from UB to UB, on planes.
    pub fn has_registers(&self) -> bool {
        self.arch == Arch::Dav3510
    }

    /// Whether threads can reach global memory. Otherwise only the scalar unit reads single elements.
    pub fn has_simt(&self) -> bool {
        self.arch == Arch::Dav3510
    }

    pub fn has_nddma(&self) -> bool {
        self.arch == Arch::Dav3510
    }

    /// Whether a copy can leave its rows in UB without padding them to blocks.
    pub fn copies_compactly(&self) -> bool {
        self.arch == Arch::Dav3510
    }

    /// Whether the rows of one copy may overlap in global memory.
    pub fn copies_overlapping_rows(&self) -> bool {
        self.arch == Arch::Dav3510
    }

    /// The least part of UB that becomes SIMT's cache (the guide's page on mixed SIMD and SIMT memory).
    pub fn simt_cache_bytes(&self) -> u64 {
        if self.has_simt() { 32 << 10 } else { 0 }
    }

    /// What a kernel's own buffers may take. On `dav-2201` they end at the vendor's scratch, however large UB is.
    pub fn ub_bytes_for_buffers(&self) -> u64 {
        match self.arch {
            Arch::Dav3510 => self.ub_bytes,
            Arch::Dav2201 => self.ub_bytes.min(DAV_2201_SCRATCH_OFFSET),
        }
    }

    /// The same for a kernel with SIMT functions.
    pub fn ub_bytes_beside_simt(&self) -> u64 {
        self.ub_bytes_for_buffers() - self.simt_cache_bytes()
    }

    /// For a user who gave more UB than kernels can take.
    pub fn unused_ub_warning(&self) -> Option<String> {
        let usable = self.ub_bytes_for_buffers();
        let name = self.arch.name();
        (usable < self.ub_bytes).then(|| {
            format!("kernels for {name} use only {usable} bytes of UB, since the vendor's `Select` writes after them")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usable_ub_matches_the_vendors_figures() {
        assert_eq!(Ascend::new(Arch::Dav3510).ub_bytes, 248 << 10);
        assert_eq!(Ascend::new(Arch::Dav3510).ub_bytes_beside_simt(), 216 << 10);
        assert_eq!(Ascend::new(Arch::Dav2201).ub_bytes, (184 << 10) - 256);
    }

    #[test]
    fn memory_keeps_its_speed_under_a_slower_core() {
        let bytes_per_us = |soc: &str| {
            let device = Ascend::new(Arch::Dav2201).with_soc(soc).unwrap();
            (device.costs.gm_bytes_per_cycle * device.clock_mhz as f64).round()
        };
        assert_eq!(bytes_per_us("Ascend910B4-1"), bytes_per_us("Ascend910B1"));
        assert_eq!(2.0 * bytes_per_us("Ascend910B4"), bytes_per_us("Ascend910B1"));
    }

    #[test]
    fn overrides_are_checked() {
        let device = || Ascend::new(Arch::Dav3510);
        assert_eq!(device().with_cores(56).unwrap().cores, 56);
        assert_eq!(device().with_ub_bytes(100_001).unwrap().ub_bytes, 100_000);
        assert!(device().with_cores(0).is_err());
        assert!(device().with_ub_bytes(32 << 10).unwrap_err().contains("49152"));
    }
}
