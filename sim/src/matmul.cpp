#include "matmul.h"

namespace ascsim {
namespace {

// Keeps eight registers of `BYTES` each full of sums.
template <class T, uint32_t BYTES>
[[gnu::always_inline]] inline void multiply_in_registers(T *sums, const T *a, const T *b, uint32_t rows,
                                                         uint32_t depth) {
    typedef T Register __attribute__((vector_size(BYTES), aligned(sizeof(T))));
    constexpr uint32_t REGISTERS = 8, ACROSS = 16 * sizeof(T) / BYTES, DOWN = REGISTERS / ACROSS;
    for (uint32_t row = 0; row < rows; row += DOWN, a += DOWN * depth) {
        Register held[REGISTERS] = {};
        for (uint64_t k = 0; k < depth; k++) {
#pragma GCC unroll 8
            for (uint32_t i = 0; i < REGISTERS; i++) {
                held[i] += a[i / ACROSS * uint64_t{depth} + k] * ((const Register *)b)[k * ACROSS + i % ACROSS];
            }
        }
#pragma GCC unroll 8
        for (uint32_t i = 0; i < REGISTERS; i++) ((Register *)sums)[row * ACROSS + i] = held[i];
    }
}

#ifdef __x86_64__
template <class T>
[[gnu::target("avx512f")]] void multiply_with_avx512(T *sums, const T *a, const T *b, uint32_t rows, uint32_t depth) {
    multiply_in_registers<T, 64>(sums, a, b, rows, depth);
}
template <class T>
[[gnu::target("avx2")]] void multiply_with_avx2(T *sums, const T *a, const T *b, uint32_t rows, uint32_t depth) {
    multiply_in_registers<T, 32>(sums, a, b, rows, depth);
}
#endif

template <class T> void multiply_on_this_host(T *sums, const T *a, const T *b, uint32_t rows, uint32_t depth) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f")) return multiply_with_avx512(sums, a, b, rows, depth);
    if (__builtin_cpu_supports("avx2")) return multiply_with_avx2(sums, a, b, rows, depth);
#endif
    multiply_in_registers<T, 16>(sums, a, b, rows, depth);
}

}  // namespace

void multiply_panel(float *sums, const float *a, const float *b, uint32_t rows, uint32_t depth) {
    multiply_on_this_host(sums, a, b, rows, depth);
}

void multiply_panel(int32_t *sums, const int32_t *a, const int32_t *b, uint32_t rows, uint32_t depth) {
    multiply_on_this_host(sums, a, b, rows, depth);
}

}  // namespace ascsim
