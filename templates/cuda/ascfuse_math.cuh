// Arithmetic for the kernels beside this file. 16-bit floats are stored as bits and computed as float.
#pragma once
#include <math.h>

#include "ascfuse_memory.cuh"

namespace ascfuse_cuda {

struct f16 { uint16_t bits; };
struct bf16 { uint16_t bits; };

template <class T> ASCFUSE_INLINE T narrow(float x);

#ifdef ASCFUSE_PTX
// As a shift, the upper half of a word would take two instructions.
ASCFUSE_INLINE float widen(bf16 x) {
    float y;
    asm("mov.b32 %0, {0, %1};" : "=f"(y) : "h"(x.bits));
    return y;
}
ASCFUSE_INLINE float widen(f16 x) {
    float y;
    asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits));
    return y;
}
ASCFUSE_INLINE uint32_t narrow_pair(f16, float low, float high) {
    uint32_t y;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(y) : "f"(high), "f"(low));
    return y;
}
ASCFUSE_INLINE uint32_t narrow_pair(bf16, float low, float high) {
    uint32_t y;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(y) : "f"(high), "f"(low));
    return y;
}
template <class T> ASCFUSE_INLINE T narrow(float x) { return {uint16_t(narrow_pair(T{}, x, 0.0f))}; }

#define ASCFUSE_UNARY(name, instruction)                                                                               \
    ASCFUSE_INLINE float name(float x) {                                                                               \
        asm(instruction " %0, %0;" : "+f"(x));                                                                         \
        return x;                                                                                                      \
    }
// Both are within 2 ulps, and flush subnormal numbers to zero.
ASCFUSE_UNARY(exp2_unit, "ex2.approx.ftz.f32")
ASCFUSE_UNARY(reciprocal_unit, "rcp.approx.ftz.f32")
// So is this, which keeps them.
ASCFUSE_UNARY(rsqrt_coarse, "rsqrt.approx.f32")

ASCFUSE_INLINE float maximum(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
ASCFUSE_INLINE float minimum(float a, float b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#else
ASCFUSE_INLINE float widen(bf16 x) { return bits_as<float>(uint32_t(x.bits) << 16); }
ASCFUSE_INLINE float widen(f16 x) {
    const uint32_t sign = uint32_t(x.bits & 0x8000) << 16, rest = uint32_t(x.bits & 0x7FFF) << 13;
    // Scaling by 2^112 corrects the exponent's bias, subnormal numbers included.
    if (rest < 0x0F800000) return bits_as<float>(sign | rest) * 0x1p112f;
    return bits_as<float>(sign | rest | 0x7F800000);
}
template <> ASCFUSE_INLINE f16 narrow<f16>(float x) {
    const uint32_t sign = bits_as<uint32_t>(x) >> 16 & 0x8000, size = bits_as<uint32_t>(x) & 0x7FFFFFFF;
    if (x != x) return {0x7FFF};
    if (fabsf(x) >= 65520.0f) return {uint16_t(sign | 0x7C00)};
    if (fabsf(x) < 0x1p-14f) return {uint16_t(sign | uint32_t(rintf(fabsf(x) * 0x1p24f)))};
    return {uint16_t(sign | (size - (112u << 23) + 0xFFF + (size >> 13 & 1)) >> 13)};
}
template <> ASCFUSE_INLINE bf16 narrow<bf16>(float x) {
    const uint32_t bits = bits_as<uint32_t>(x);
    return {uint16_t(x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)};
}
template <class T> ASCFUSE_INLINE uint32_t narrow_pair(T, float low, float high) {
    return narrow<T>(low).bits | uint32_t(narrow<T>(high).bits) << 16;
}
ASCFUSE_INLINE float flushed(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0.0f, x) : x; }
ASCFUSE_INLINE float exp2_unit(float x) { return flushed(exp2f(x)); }
ASCFUSE_INLINE float reciprocal_unit(float x) { return flushed(1.0f / flushed(x)); }
ASCFUSE_INLINE float rsqrt_coarse(float x) { return 1.0f / sqrtf(x); }
ASCFUSE_INLINE float maximum(float a, float b) { return a != a || a > b || (a == b && signbit(b)) ? a : b; }
ASCFUSE_INLINE float minimum(float a, float b) { return a != a || a < b || (a == b && signbit(a)) ? a : b; }
#endif

template <class T, int N> ASCFUSE_INLINE Pack<T, N> narrow(const Pack<float, N> &x) {
    Pack<uint32_t, N / 2> pairs;
    UNROLL for (int i = 0; i < N / 2; ++i) pairs[i] = narrow_pair(T{}, x[2 * i], x[2 * i + 1]);
    return bits_as<Pack<T, N>>(pairs);
}

template <class T> ASCFUSE_INLINE float rounded(float x) { return widen(narrow<T>(x)); }
ASCFUSE_INLINE bool has_sign(double x) { return bits_as<int64_t>(x) < 0; }
ASCFUSE_INLINE double maximum(double a, double b) { return a != a || a > b || (a == b && has_sign(b)) ? a : b; }
ASCFUSE_INLINE double minimum(double a, double b) { return a != a || a < b || (a == b && has_sign(a)) ? a : b; }
// A bf16 above 16 zeros is a float already.
ASCFUSE_INLINE float rounded_to_bf16(float x) { return bits_as<float>(narrow_pair(bf16{}, 0.0f, x)); }
template <class T> ASCFUSE_INLINE T maximum(T a, T b) { return greatest(a, b); }
template <class T> ASCFUSE_INLINE T minimum(T a, T b) { return least(a, b); }

// For scatters. Emulated threads never run at the same time.
#ifdef __CUDA_ARCH__
template <class T> ASCFUSE_INLINE void atomic_sum(T *at, T value) { atomicAdd(at, value); }
ASCFUSE_INLINE void atomic_sum(int64_t *at, int64_t value) {
    atomicAdd(reinterpret_cast<unsigned long long *>(at), static_cast<unsigned long long>(value));
}
ASCFUSE_INLINE void atomic_max(int32_t *at, int32_t value) { atomicMax(at, value); }
ASCFUSE_INLINE void atomic_min(int32_t *at, int32_t value) { atomicMin(at, value); }
// Without a sign, floats rise with their bits as signed integers. With one, they fall with their bits as unsigned ones.
// NaN is given the bits that win both ways.
template <bool is_max> ASCFUSE_INLINE void atomic_extreme(float *at, float value) {
    const float old = *at;
    const int32_t bits = value == value ? bits_as<int32_t>(value) : is_max ? 0x7FFFFFFF : -1;
    if (old != old || (is_max ? old > value : old < value)) return;
    int32_t *as_signed = reinterpret_cast<int32_t *>(at);
    uint32_t *as_unsigned = reinterpret_cast<uint32_t *>(at);
    if (bits >= 0) {
        is_max ? atomicMax(as_signed, bits) : atomicMin(as_signed, bits);
    } else {
        is_max ? atomicMin(as_unsigned, uint32_t(bits)) : atomicMax(as_unsigned, uint32_t(bits));
    }
}
ASCFUSE_INLINE void atomic_max(float *at, float value) { atomic_extreme<true>(at, value); }
ASCFUSE_INLINE void atomic_min(float *at, float value) { atomic_extreme<false>(at, value); }
#else
ASCFUSE_INLINE void atomic_sum(float *at, float value) { *at += value; }
ASCFUSE_INLINE void atomic_sum(int64_t *at, int64_t value) { *at = int64_t(uint64_t(*at) + uint64_t(value)); }
ASCFUSE_INLINE void atomic_sum(double *at, double value) { *at += value; }
ASCFUSE_INLINE void atomic_sum(int32_t *at, int32_t value) { *at = int32_t(uint32_t(*at) + uint32_t(value)); }
template <class T> ASCFUSE_INLINE void atomic_max(T *at, T value) { *at = maximum(*at, value); }
template <class T> ASCFUSE_INLINE void atomic_min(T *at, T value) { *at = minimum(*at, value); }
#endif

template <int N> ASCFUSE_INLINE void atomic_sum(float *at, const Pack<float, N> &x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    if constexpr (N == 4) {
        asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
                     :
                     : "l"(at), "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3]));
        return;
    }
#endif
    UNROLL for (int l = 0; l < N; ++l) atomic_sum(at + l, x[l]);
}

ASCFUSE_INLINE float sigmoid(float x) {
    const float e = expf(-fabsf(x));
    return (x < 0 ? e : 1.0f) * reciprocal_unit(1.0f + e);
}
ASCFUSE_INLINE double sigmoid(double x) {
    const double e = exp(-fabs(x));
    return (x < 0 ? e : 1.0) / (1.0 + e);
}

// For results that are rounded to 16 bits or fewer: the error grows to about 2 + |x| ulps of a float.
ASCFUSE_INLINE float exp_coarse(float x) { return exp2_unit(x * 1.44269504f); }
ASCFUSE_INLINE float sigmoid_coarse(float x) { return reciprocal_unit(1.0f + exp_coarse(-x)); }

// Where 1 is added to the result, as in GELU: within 2e-7 of erf, though not relative to it near zero.
// The polynomial is a minimax fit of log2(erfc(x)) / x on [0, 4].
ASCFUSE_INLINE float erf_coarse(float x) {
    const float t = minimum(fabsf(x), 4.0f);
    const float high = fmaf(fmaf(fmaf(5.07247678e-5f, t, -1.70481289e-4f), t, -2.94355094e-3f), t, 3.0116098e-2f);
    const float fit = fmaf(fmaf(fmaf(high, t, -0.149293751f), t, -0.918257236f), t, -1.6279186f);
    return copysignf(1.0f - exp2_unit(fit * t), x);
}

// Division by a number that many elements share, whose reciprocal the compiler then forms once. Scaling keeps that
// reciprocal a normal number. Zeros, infinities and NaN behave as in plain division.
ASCFUSE_INLINE float safe_scale(float d) {
    return fabsf(d) < 0x1p-100f ? 0x1p64f : fabsf(d) > 0x1p100f ? 0x1p-16f : 1.0f;
}
ASCFUSE_INLINE float reciprocal(float d) {
    const float unit = reciprocal_unit(d), better = fmaf(fmaf(-d, unit, 1.0f), unit, unit);
    return better == better ? better : unit;
}
ASCFUSE_INLINE float divide_coarse(float a, float d) {
    return __fmul_rn(a, safe_scale(d)) * reciprocal(d * safe_scale(d));
}
// A Newton step then rounds the quotient correctly (Markstein, 1990).
ASCFUSE_INLINE float divide_shared(float a, float divisor) {
    const float n = __fmul_rn(a, safe_scale(divisor)), d = divisor * safe_scale(divisor);
    const float first = __fmul_rn(n, reciprocal(d)), second = fmaf(fmaf(-first, d, n), reciprocal(d), first);
    return fabsf(second) > 0 ? second : first;
}

template <class T> constexpr bool is_signed = T(-1) < T(0);
template <class T> constexpr T highest = T(~uint64_t(0) >> (64 - 8 * sizeof(T) + is_signed<T>));
template <class T> constexpr T lowest = T(~highest<T>);

// Truncates and saturates; NaN gives zero.
template <class T> ASCFUSE_INLINE T to_integer(float x) {
#ifdef ASCFUSE_PTX
    if (sizeof(T) < 4) return T(least<int>(greatest<int>(__float2int_rz(x), lowest<T>), highest<T>));
    if (sizeof(T) == 4) return is_signed<T> ? T(__float2int_rz(x)) : T(__float2uint_rz(x));
#endif
    return x != x ? T(0) : x <= float(lowest<T>) ? lowest<T> : x >= float(highest<T>) ? highest<T> : T(x);
}
template <class T> ASCFUSE_INLINE T to_integer(double x) {
    return x != x ? T(0) : x <= double(lowest<T>) ? lowest<T> : x >= double(highest<T>) ? highest<T> : T(x);
}

// Integer arithmetic wraps, and dividing by zero gives zero.
template <class T> ASCFUSE_INLINE T add(T a, T b) { return T(uint64_t(a) + uint64_t(b)); }
template <class T> ASCFUSE_INLINE T subtract(T a, T b) { return T(uint64_t(a) - uint64_t(b)); }
template <class T> ASCFUSE_INLINE T multiply(T a, T b) { return T(uint64_t(a) * uint64_t(b)); }
template <class T> ASCFUSE_INLINE T negate(T a) { return subtract(T(0), a); }
template <class T> ASCFUSE_INLINE T absolute(T a) { return a > 0 ? a : negate(a); }
template <class T> ASCFUSE_INLINE bool is_minus_one(T a) { return is_signed<T> && a == T(-1); }
template <class T> ASCFUSE_INLINE T divide(T a, T b) { return b == 0 ? T(0) : is_minus_one(b) ? negate(a) : T(a / b); }
template <class T> ASCFUSE_INLINE T modulo(T a, T b) { return b == 0 || is_minus_one(b) ? T(0) : T(a % b); }
template <class T> ASCFUSE_INLINE T shift_left(T a, T n) { return n < 8 * sizeof(T) ? T(uint64_t(a) << n) : T(0); }
template <class T> ASCFUSE_INLINE T shift_right(T a, T n) { return n < 8 * sizeof(T) ? T(a >> n) : T(0); }

template <class T> ASCFUSE_INLINE T power(T base, T exponent) {
    if (is_signed<T> && int64_t(exponent) < 0 && base != 1 && !is_minus_one(base)) return 0;
    T result = 1;
    for (uint64_t left = exponent; left != 0; left >>= 1, base = multiply(base, base)) {
        if (left & 1) result = multiply(result, base);
    }
    return result;
}

} // namespace ascfuse_cuda
