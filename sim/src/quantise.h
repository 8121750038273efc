// What Fixpipe does to each sum: ReLU, a scale, and a cast.
#pragma once

#include "ascsim/fixpipe.h"

namespace ascsim {

// Checks that the mode leads from the one type to the other on this device.
void check_quantisation(const Results &results);
bool scales_each_column(QuantMode_t mode);

void check_scale(uint64_t bits);

// Turns one row of sums, which it may change, into the target's type. `scales` has one entry for each.
void quantise(uint8_t *to, uint8_t *sums, const uint64_t *scales, const Results &results);

}  // namespace ascsim
