// What the Cube cores of a launch read, and how much of it L2 lacks.
//
// Their blocks share most operands, so no block's misses can be told without the others. Each block's loads are noted,
// and when the launch has ended all are passed through L2 side by side.
#pragma once

#include <cstdint>

#include "gm.h"

namespace ascsim {

// Notes a burst of the running block.
void note_cube_load(const GmRange &burst, bool bypass_l2);

struct CubeMisses {
    // Bytes that came from global memory, and those of them that entered L2.
    double read = 0, entered = 0;
    // The share of all loaded bytes that a core had to wait for, whether it or another core had asked for them first.
    double cold_share = 0;
};
// Forgets the notes. `other_bytes` enter L2 over the same time.
CubeMisses replay_cube_loads(double other_bytes);

}  // namespace ascsim
