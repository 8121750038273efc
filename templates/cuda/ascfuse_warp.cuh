// The tensor cores' instructions, which a whole warp issues together, each with its plain C++ twin.
//
// A lane is `4 * group + place`. One step of a product is 32 bytes deep, whatever the type: 8 words of each line.
//   Left, 16 lines:   words `place` of lines `group` and `group + 8`, and then words `place + 4` of the same.
//   Right, 8 lines:   words `place` and `place + 4` of line `group`.
//   Sums, 16 by 8:    columns `2 * place` and the next, in row `group` and then in row `group + 8`.
#pragma once
#include "ascfuse_math.cuh"

namespace ascfuse_cuda {

using LeftFragment = Pack<uint32_t, 4>;
using RightFragment = Pack<uint32_t, 2>;

// A float of which the hardware reads 10 bits after the point.
struct tf32 { uint32_t bits; };

ASCFUSE_INLINE int lane_in_warp() { return threadIdx.x % 32; }
ASCFUSE_INLINE int lane_group() { return threadIdx.x % 32 / 4; }
ASCFUSE_INLINE int lane_place() { return threadIdx.x % 4; }

#ifdef ASCFUSE_PTX
#define ASCFUSE_MMA(Type, Sum, kind, instruction)                                                                      \
    ASCFUSE_INLINE void multiply_step(Type, Pack<Sum, 4> &sums, const LeftFragment &a, const RightFragment &b) {       \
        asm volatile(instruction " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                    \
                     : kind(sums[0]), kind(sums[1]), kind(sums[2]), kind(sums[3])                                      \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));                              \
    }
ASCFUSE_MMA(f16, float, "+f", "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32")
ASCFUSE_MMA(bf16, float, "+f", "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32")
ASCFUSE_MMA(tf32, float, "+f", "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32")
ASCFUSE_MMA(int8_t, int32_t, "+r", "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32")

// Loads four blocks of 8 rows of 16 bytes from shared memory. Lane `8 * i + r` names row `r` of block `i`.
// Each lane gets word `place` of row `group` of every block, or of its transpose as 16-bit elements.
template <bool Transposed> ASCFUSE_INLINE Pack<uint32_t, 4> load_blocks(const void *row) {
    const uint32_t address = __cvta_generic_to_shared(row);
    Pack<uint32_t, 4> w;
    if constexpr (Transposed) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                     : "r"(address));
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                     : "r"(address));
    }
    return w;
}
#else
// The twins are long, and would take minutes to compile if they were inlined.
#ifdef __CUDACC__
#define ASCFUSE_TWIN __device__ __noinline__
#else
#define ASCFUSE_TWIN inline
#endif

// What every lane of the warp has offered. The whole warp must make one, and ask it the same number of times.
template <class T> struct Offers {
#ifdef __CUDACC__
    T own;
    ASCFUSE_INLINE explicit Offers(const T &own) : own(own) {}
    ASCFUSE_INLINE T of(int lane) const {
        auto words = bits_as<Pack<uint32_t, sizeof(T) / 4>>(own);
        UNROLL for (int i = 0; i < int(sizeof(T) / 4); ++i) words[i] = __shfl_sync(~0u, words[i], lane);
        return bits_as<T>(words);
    }
#else
    const T *all;
    explicit Offers(const T &own) : all(static_cast<const T *>(host_runtime::gather_warp(&own, sizeof own))) {}
    const T &of(int lane) const { return all[lane]; }
#endif
};

ASCFUSE_INLINE float as_factor(f16 x) { return widen(x); }
ASCFUSE_INLINE float as_factor(bf16 x) { return widen(x); }
ASCFUSE_INLINE float as_factor(tf32 x) { return bits_as<float>(x.bits & 0xFFFFE000); }
ASCFUSE_INLINE uint32_t as_factor(int8_t x) { return uint32_t(x); }

template <class T, class Sum>
ASCFUSE_TWIN void multiply_step(T, Pack<Sum, 4> &sums, const LeftFragment &a, const RightFragment &b) {
    using Factor = decltype(as_factor(T{}));
    constexpr int in_word = 4 / sizeof(T);
    struct Own { Factor left[2][2 * in_word], right[2 * in_word]; } own;
    const auto left = bits_as<Pack<T, 4 * in_word>>(a);
    const auto right = bits_as<Pack<T, 2 * in_word>>(b);
    for (int k = 0; k < 2 * in_word; ++k) {
        own.right[k] = as_factor(right.lanes[k]);
        own.left[0][k] = as_factor(left.lanes[k + k / in_word * in_word]);
        own.left[1][k] = as_factor(left.lanes[k + k / in_word * in_word + in_word]);
    }
    const Offers<Own> warp(own);
    Factor step[4] = {};
    for (int place = 0; place < 4; ++place) {
        const Own &rows = warp.of(4 * lane_group() + place);
        for (int column = 0; column < 2; ++column) {
            const Own &line = warp.of(4 * (2 * lane_place() + column) + place);
            for (int k = 0; k < 2 * in_word; ++k) {
                step[column] += rows.left[0][k] * line.right[k];
                step[column + 2] += rows.left[1][k] * line.right[k];
            }
        }
    }
    for (int i = 0; i < 4; ++i) sums.lanes[i] = Sum(Factor(sums.lanes[i]) + step[i]);
}

template <bool Transposed> ASCFUSE_TWIN Pack<uint32_t, 4> load_blocks(const void *row) {
    const Offers<Pack<uint16_t, 8>> rows(load<8>(static_cast<const uint16_t *>(row)));
    Pack<uint16_t, 8> halves;
    for (int i = 0; i < 8; ++i) {
        const int down = lane_group(), along = 2 * lane_place() + i % 2;
        halves.lanes[i] = rows.of(i / 2 * 8 + (Transposed ? along : down)).lanes[Transposed ? down : along];
    }
    return bits_as<Pack<uint32_t, 4>>(halves);
}
#endif

// A float as the sum of two TF32. The first is finite, so an infinity or NaN meets the other factor's first part only.
template <int N> struct Split {
    Pack<uint32_t, N> high, low;

    ASCFUSE_INLINE explicit Split(const Pack<uint32_t, N> &words) {
        UNROLL for (int i = 0; i < N; ++i) {
            const float whole = bits_as<float>(words[i]), finite = fminf(fmaxf(whole, -0x1.ffcp127f), 0x1.ffcp127f);
            high[i] = (bits_as<uint32_t>(finite) + 0x1000) & 0xFFFFE000;
            low[i] = bits_as<uint32_t>(whole - bits_as<float>(high[i]));
        }
    }
};

// Three TF32 products make one of f32. Tensor cores round their sums towards zero, so the long sum is kept outside them
// (Ootomo and Yokota, 2022).
ASCFUSE_INLINE void multiply_step(float, Pack<float, 4> &sums, const LeftFragment &a, const RightFragment &b) {
    const Split<4> left(a);
    const Split<2> right(b);
    Pack<float, 4> step{};
    multiply_step(tf32{}, step, left.low, right.high);
    multiply_step(tf32{}, step, left.high, right.low);
    multiply_step(tf32{}, step, left.high, right.high);
    UNROLL for (int i = 0; i < 4; ++i) sums[i] += step[i];
}

} // namespace ascfuse_cuda
