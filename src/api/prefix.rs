//! The prefixes that would give a name in `model.h` to something of a vendor's or of the C library's.

use super::Error;

/// Each of these, with one of our endings, is a global name in the headers of CANN, CUDA or the C library:
/// `ACL_BOOL`, `asc_vf_call`, `pthread_cond_wait`. Whole families such as `asc_*` stay open, since models bear them.
const TAKEN: [&str; 10] = [
    "acl",
    "acl_cann_attr",
    "asc_sync",
    "asc_sync_block",
    "asc_sync_inter",
    "asc_sync_intra",
    "asc_sync_subblock",
    "asc_vf",
    "pthread_barrier",
    "pthread_cond",
];

/// Letter case does not count, since constants take the prefix in capitals.
pub(super) fn ensure_free(prefix: &str) -> Result<(), Error> {
    if TAKEN.iter().any(|taken| taken.eq_ignore_ascii_case(prefix)) {
        return Err(Error::Options(format!(
            "the prefix `{prefix}` would give model.h a name that the toolkit's headers already have; \
             choose another, such as `{prefix}_model`"
        )));
    }
    Ok(())
}
