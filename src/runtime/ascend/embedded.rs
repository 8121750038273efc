//! The simulator's C++ sources, as they lie in `sim/`.

macro_rules! embed {
    ($($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/sim/", $path)))),*]
    };
}

/// Each file's path within `sim/`, and its text.
pub(super) const FILES: &[(&str, &str)] = embed![
    "include/acl/acl.h",
    "include/ascsim/base.h",
    "include/ascsim/cube.h",
    "include/ascsim/dma.h",
    "include/ascsim/fixpipe.h",
    "include/ascsim/launch.h",
    "include/ascsim/prelude.h",
    "include/ascsim/queue.h",
    "include/ascsim/reg_compute.h",
    "include/ascsim/reg_memory.h",
    "include/ascsim/reg_types.h",
    "include/ascsim/simt.h",
    "include/ascsim/simt_math.h",
    "include/ascsim/system.h",
    "include/ascsim/tensor.h",
    "include/ascsim/unfold.h",
    "include/ascsim/vector.h",
    "include/c_api/asc_simd.h",
    "include/kernel_operator.h",
    "include/simt_api/asc_bf16.h",
    "include/simt_api/asc_fp16.h",
    "include/simt_api/asc_simt.h",
    "include/simt_api/device_atomic_functions.h",
    "include/simt_api/device_functions.h",
    "include/simt_api/device_sync_functions.h",
    "include/simt_api/device_warp_functions.h",
    "include/simt_api/math_functions.h",
    "src/access.cpp",
    "src/acl.cpp",
    "src/convert.cpp",
    "src/core.h",
    "src/cross_core.cpp",
    "src/cross_core.h",
    "src/cube_copy.cpp",
    "src/cube_load.cpp",
    "src/cube_memory.cpp",
    "src/cube_memory.h",
    "src/device.cpp",
    "src/device.h",
    "src/dma.cpp",
    "src/fault.cpp",
    "src/fault.h",
    "src/fiber.cpp",
    "src/fiber.h",
    "src/fixpipe.cpp",
    "src/fractal_load.cpp",
    "src/fractal_load.h",
    "src/gm.cpp",
    "src/gm.h",
    "src/lanes.cpp",
    "src/lanes.h",
    "src/launch.cpp",
    "src/liveness.cpp",
    "src/liveness.h",
    "src/matmul.cpp",
    "src/matmul.h",
    "src/mmad.cpp",
    "src/nddma.cpp",
    "src/pipes.cpp",
    "src/pipes.h",
    "src/quantise.cpp",
    "src/quantise.h",
    "src/reg_compute.cpp",
    "src/reg_mask.cpp",
    "src/reg_memory.cpp",
    "src/replay.cpp",
    "src/result_copy.cpp",
    "src/sample.cpp",
    "src/sample.h",
    "src/shared_l2.cpp",
    "src/shared_l2.h",
    "src/simd.cpp",
    "src/simd.h",
    "src/simt.cpp",
    "src/simt.h",
    "src/timing.cpp",
    "src/timing.h",
    "src/transfer.h",
    "src/ub.cpp",
    "src/ub.h",
    "src/unfold.cpp",
    "src/vector.cpp",
    "src/vector_call.cpp",
    "src/vector_call.h",
];

#[cfg(test)]
mod tests {
    use std::path::{Path, PathBuf};

    #[test]
    fn every_file_is_embedded() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("sim");
        let mut pending = vec![root.join("include"), root.join("src")];
        let mut found = Vec::new();
        while let Some(folder) = pending.pop() {
            for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() { &mut pending } else { &mut found }.push(path);
            }
        }
        let mut listed: Vec<PathBuf> = super::FILES.iter().map(|(path, _)| root.join(path)).collect();
        listed.sort();
        found.sort();
        assert_eq!(listed, found);
    }
}
