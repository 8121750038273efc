// Global memory: allocations, which bytes are defined, who touched them in this launch, and what the caches hold.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "fault.h"

namespace ascsim {

struct Page;

struct Allocation {
    uint8_t *data;
    uint64_t bytes;
    // Spares the pages of an input from keeping track.
    bool all_defined = false;
    // The stretches between two waits for the stream in which the device last used and last wrote it.
    uint64_t used_in = 0, written_in = 0;
    std::vector<std::unique_ptr<Page>> pages;

    Allocation(uint8_t *data, uint64_t bytes);
    ~Allocation();
};

// A range within one allocation.
struct GmRange {
    Allocation &allocation;
    uint64_t offset, bytes;
    uint8_t *data() const { return allocation.data + offset; }
};

enum class GmUse : uint8_t { Read, Write, Atomic };

// Null when the host has no room.
void *gm_allocate(uint64_t bytes);
// False if no allocation starts there.
bool gm_free(void *address);

GmRange gm_locate(const void *address, uint64_t bytes, const char *what);
// The offset within the range of its first undefined byte, or its length.
uint64_t gm_first_undefined(const GmRange &range);
void gm_set_defined(const GmRange &range, bool defined);

// Enters an access by the current instruction and checks it against the launch's earlier ones.
void gm_track(const GmRange &range, GmUse use);
// The bytes of the sectors that a range lies in.
uint64_t sector_bytes(const GmRange &range);
// How many of those L2 lacks at this time. Unless it `keeps` them, they still are lacking afterwards.
uint64_t l2_look_up(const GmRange &range, double time, bool keeps);
// Passes a range through L2 now, and returns its `sector_bytes`.
uint64_t gm_transfer(const GmRange &range, bool write, bool bypass_l2);
// The same for a scalar or SIMT access, through the core's own cache. Returns 0 if that has counted the line before.
uint32_t gm_cached_transfer(const GmRange &range, bool write);
// Writes back and drops one line, or with a null address all, of the scalar cache or of SIMT's.
void gm_invalidate(bool simt, const void *address);

// Counts the waits for the stream. L2 is taken to be cold after each.
extern uint64_t stream_stretch;

}  // namespace ascsim
