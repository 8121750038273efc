// The arithmetic of Mmad on plain arrays. Each sum is taken in the order of k, so every host gives the same values.
#pragma once

#include <cstdint>

namespace ascsim {

// `a` is row-major, and `rows` a multiple of 8. `b` and `sums` are 16 columns wide.
void multiply_panel(float *sums, const float *a, const float *b, uint32_t rows, uint32_t depth);
void multiply_panel(int32_t *sums, const int32_t *a, const int32_t *b, uint32_t rows, uint32_t depth);

}  // namespace ascsim
