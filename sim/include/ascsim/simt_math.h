// Scalar math and conversions for SIMT functions.
#ifndef ASCSIM_SIMT_MATH_H
#define ASCSIM_SIMT_MATH_H

#include "ascsim/base.h"

// The functions that the C library has too, each with its assumed cost in units of `simt_math`.
#define ASCSIM_UNARY_MATH(X)                                                                                        \
    X(fabsf, 0) X(truncf, 0) X(roundf, 0) X(rintf, 0) X(nearbyintf, 0) X(floorf, 0) X(ceilf, 0) X(sqrtf, 1)         \
    X(expf, 1) X(exp2f, 1) X(exp10f, 1) X(expm1f, 2) X(logf, 1) X(log2f, 1) X(log10f, 1) X(log1pf, 2) X(cbrtf, 3)   \
    X(sinf, 4) X(cosf, 4) X(tanf, 4) X(asinf, 3) X(acosf, 3) X(atanf, 3) X(sinhf, 3) X(coshf, 3) X(tanhf, 3)        \
    X(asinhf, 4) X(acoshf, 4) X(atanhf, 3) X(erff, 3) X(erfcf, 4) X(tgammaf, 8) X(lgammaf, 8)
#define ASCSIM_BINARY_MATH(X) \
    X(fmaxf, 0) X(fminf, 0) X(copysignf, 0) X(fmodf, 3) X(remainderf, 3) X(powf, 4) X(atan2f, 4) X(hypotf, 2)

// The labels lead each call through the runtime, which times it. A later <math.h> keeps them.
#ifndef ASCSIM_RUNTIME
extern "C" {
#define ASCSIM_DECLARE_UNARY(name, cost) float name(float) noexcept __asm__("ascsim_" #name);
#define ASCSIM_DECLARE_BINARY(name, cost) float name(float, float) noexcept __asm__("ascsim_" #name);
ASCSIM_UNARY_MATH(ASCSIM_DECLARE_UNARY)
ASCSIM_BINARY_MATH(ASCSIM_DECLARE_BINARY)
float fmaf(float, float, float) noexcept;
float ldexpf(float, int) noexcept;
long lrintf(float) noexcept;
long long llrintf(float) noexcept;
long long llabs(long long) noexcept;
long labs(long) noexcept;
}

inline float rsqrtf(float x) { return 1.0f / sqrtf(x); }
inline float fdividef(float x, float y) { return x / y; }
// Templates, so that they give way to those of <math.h>.
template <class = void> bool isnan(float x) { return x != x; }
template <class = void> bool isinf(float x) { return __builtin_isinf(x); }
template <class = void> bool isfinite(float x) { return __builtin_isfinite(x); }
template <class = void> int signbit(float x) { return ascsim::bits_of(x) >> 31; }
#define ASCSIM_EXTREMA(T)                          \
    inline T max(T a, T b) { return a > b ? a : b; } \
    inline T min(T a, T b) { return a < b ? a : b; }
ASCSIM_EXTREMA(int32_t)
ASCSIM_EXTREMA(uint32_t)
ASCSIM_EXTREMA(int64_t)
ASCSIM_EXTREMA(uint64_t)
#endif

inline uint32_t __umulhi(uint32_t a, uint32_t b) { return uint64_t{a} * b >> 32; }
inline int32_t __mulhi(int32_t a, int32_t b) { return int64_t{a} * b >> 32; }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return __uint128_t{a} * b >> 64; }
inline int64_t __mul64hi(int64_t a, int64_t b) { return __int128_t{a} * b >> 64; }
inline int32_t __popc(uint32_t x) { return __builtin_popcount(x); }
inline int32_t __clz(int32_t x) { return x ? __builtin_clz(x) : 32; }

inline float __int_as_float(int32_t bits) { return ascsim::float_of(bits); }
inline float __uint_as_float(uint32_t bits) { return ascsim::float_of(bits); }
inline int32_t __float_as_int(float x) { return ascsim::bits_of(x); }
inline uint32_t __float_as_uint(float x) { return ascsim::bits_of(x); }

namespace ascsim {

// These two follow the core's saturation mode.
uint64_t simt_to_integer(Type type, AscendC::RoundMode mode, float value);
uint16_t simt_narrow(Type type, AscendC::RoundMode mode, float value);

template <class T> T with_bits(uint16_t bits) {
    T value{};
    value.bits = bits;
    return value;
}

}  // namespace ascsim

#define ASCSIM_CONVERSIONS(suffix, mode)                                                                             \
    inline int32_t __float2int##suffix(float x) { return ascsim::simt_to_integer(ascsim::I32, mode, x); }            \
    inline uint32_t __float2uint##suffix(float x) { return ascsim::simt_to_integer(ascsim::U32, mode, x); }          \
    inline long long __float2ll##suffix(float x) { return ascsim::simt_to_integer(ascsim::I64, mode, x); }           \
    inline unsigned long long __float2ull##suffix(float x) { return ascsim::simt_to_integer(ascsim::U64, mode, x); } \
    inline half __float2half##suffix(float x) {                                                                      \
        return ascsim::with_bits<half>(ascsim::simt_narrow(ascsim::F16, mode, x));                                   \
    }                                                                                                                \
    inline bfloat16_t __float2bfloat16##suffix(float x) {                                                            \
        return ascsim::with_bits<bfloat16_t>(ascsim::simt_narrow(ascsim::BF16, mode, x));                            \
    }
ASCSIM_CONVERSIONS(_rn, AscendC::RoundMode::CAST_RINT)
ASCSIM_CONVERSIONS(_rz, AscendC::RoundMode::CAST_TRUNC)
ASCSIM_CONVERSIONS(_rd, AscendC::RoundMode::CAST_FLOOR)
ASCSIM_CONVERSIONS(_ru, AscendC::RoundMode::CAST_CEIL)
ASCSIM_CONVERSIONS(_rna, AscendC::RoundMode::CAST_ROUND)

inline float __int2float_rn(int32_t x) { return float(x); }
inline float __uint2float_rn(uint32_t x) { return float(x); }
inline float __ll2float_rn(long long x) { return float(x); }
inline float __ull2float_rn(unsigned long long x) { return float(x); }
inline half __float2half(float x) { return __float2half_rn(x); }
inline bfloat16_t __float2bfloat16(float x) { return __float2bfloat16_rn(x); }
inline float __half2float(const half &x) { return ascsim::HalfFormat::widen(x.bits); }
inline float __bfloat162float(const bfloat16_t &x) { return ascsim::BrainFormat::widen(x.bits); }
inline half __ushort_as_half(uint16_t bits) { return ascsim::with_bits<half>(bits); }
inline bfloat16_t __ushort_as_bfloat16(uint16_t bits) { return ascsim::with_bits<bfloat16_t>(bits); }

#endif
