//! Keeps planning alive in a forked process, which inherits rayon's global pool but none of its threads.

use super::Error;
use std::sync::OnceLock;

/// As much as a main thread has, on which the work would otherwise run.
const STACK_BYTES: usize = 8 << 20;

/// Does `work` where its parallel parts have threads to run on.
pub(super) fn with_live_threads<T: Send>(work: impl FnOnce() -> Result<T, Error> + Send) -> Result<T, Error> {
    static OWNER_OF_THE_POOL: OnceLock<u32> = OnceLock::new();
    if *OWNER_OF_THE_POOL.get_or_init(std::process::id) == std::process::id() {
        return work();
    }
    let pool = rayon::ThreadPoolBuilder::new().stack_size(STACK_BYTES).build();
    pool.map_err(|error| Error::Internal(format!("cannot start threads in a forked process: {error}")))?.install(work)
}
