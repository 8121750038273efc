// What the access hooks tell the running SIMT function.
#pragma once

#include <cstdint>

namespace ascsim {

// Checks an access of the current thread against those of the others, and times it.
void simt_ub_access(uint32_t offset, uint32_t bytes, bool write, bool atomic);
// `moved_bytes` is what the access brings from L2 or sends to it.
void simt_gm_access(const void *address, bool write, uint32_t moved_bytes);

}  // namespace ascsim
