// The language extensions of Ascend C, its 16-bit floats, and the tags by which element types reach the runtime.
#ifndef ASCSIM_BASE_H
#define ASCSIM_BASE_H

#include <stddef.h>
#include <stdint.h>

// Address spaces are told apart at run time, by address.
#define __gm__
#define __ubuf__
#define __global__
#define __vector__
#define __cube__
#define __aicore__
#define __mix__(cube_cores, vector_cores)
#define __schedmode__(mode)
#define __simd_vf__
#define __simd_callee__
#define __simt_vf__
#define __simt_callee__
#define __launch_bounds__(threads)
#define GM_ADDR uint8_t *

namespace ascsim {

template <class A, class B> inline constexpr bool same = false;
template <class A> inline constexpr bool same<A, A> = true;
template <class T> inline constexpr bool is_pointer = false;
template <class T> inline constexpr bool is_pointer<T *> = true;
// Keeps a parameter out of template argument deduction.
template <class T> struct Exactly {
    using type = T;
};

constexpr uint32_t bits_of(float value) { return __builtin_bit_cast(uint32_t, value); }
constexpr float float_of(uint32_t bits) { return __builtin_bit_cast(float, bits); }

struct HalfFormat {
    static constexpr float widen(uint16_t bits) {
        const uint32_t magnitude = (bits & 0x7fffu) << 13;
        // Scaling by 2^112 rebiases the exponent and normalises subnormals in one step.
        const uint32_t finite = bits_of(float_of(magnitude) * 0x1p112f);
        return float_of((bits & 0x8000u) << 16 | (magnitude >= 0x0f800000u ? magnitude | 0x7f800000u : finite));
    }
    static constexpr uint16_t narrow(float value) {
        const uint32_t sign = bits_of(value) >> 16 & 0x8000u, magnitude = bits_of(value) & 0x7fffffffu;
        if (magnitude >= 0x47800000u) return sign | (magnitude > 0x7f800000u ? 0x7e00u : 0x7c00u);
        // Beside 0.5 a float counts in steps of 2^-24, as a subnormal half does, so the addition rounds.
        if (magnitude < 0x38800000u) return sign | (bits_of(float_of(magnitude) + 0.5f) - bits_of(0.5f));
        return sign | (magnitude - 0x38000000u + 0xfffu + (magnitude >> 13 & 1)) >> 13;
    }
};

struct BrainFormat {
    static constexpr float widen(uint16_t bits) { return float_of(uint32_t{bits} << 16); }
    static constexpr uint16_t narrow(float value) {
        const uint32_t bits = bits_of(value);
        return (bits & 0x7fffffffu) > 0x7f800000u ? bits >> 16 | 0x40u : (bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
    }
};

template <class Format> struct Float16 {
    uint16_t bits;
    Float16() = default;
    template <class T, class = decltype(static_cast<float>(T{}))>
    constexpr Float16(T value) : bits(Format::narrow(static_cast<float>(value))) {}
    // Spelt out, because compilers do not report every trivial copy of a struct to the access hooks.
    constexpr Float16(const Float16 &other) : bits(other.bits) {}
    constexpr Float16 &operator=(const Float16 &other) {
        bits = other.bits;
        return *this;
    }
    constexpr operator float() const { return Format::widen(bits); }
    constexpr Float16 &operator+=(float other) { return *this = float(*this) + other; }
    constexpr Float16 &operator-=(float other) { return *this = float(*this) - other; }
    constexpr Float16 &operator*=(float other) { return *this = float(*this) * other; }
    constexpr Float16 &operator/=(float other) { return *this = float(*this) / other; }
};

}  // namespace ascsim

using half = ascsim::Float16<ascsim::HalfFormat>;
using bfloat16_t = ascsim::Float16<ascsim::BrainFormat>;

namespace ascsim {

enum Type : uint8_t { Bool, I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64, OtherType };

template <class T> inline constexpr Type type_of = OtherType;
template <> inline constexpr Type type_of<bool> = Bool;
template <> inline constexpr Type type_of<int8_t> = I8;
template <> inline constexpr Type type_of<uint8_t> = U8;
template <> inline constexpr Type type_of<int16_t> = I16;
template <> inline constexpr Type type_of<uint16_t> = U16;
template <> inline constexpr Type type_of<int32_t> = I32;
template <> inline constexpr Type type_of<uint32_t> = U32;
template <> inline constexpr Type type_of<long> = I64;
template <> inline constexpr Type type_of<unsigned long> = U64;
template <> inline constexpr Type type_of<long long> = I64;
template <> inline constexpr Type type_of<unsigned long long> = U64;
template <> inline constexpr Type type_of<half> = F16;
template <> inline constexpr Type type_of<bfloat16_t> = BF16;
template <> inline constexpr Type type_of<float> = F32;
template <> inline constexpr Type type_of<double> = F64;

// Lane-by-lane operations, shared by the register API and the memory API.
#define ASCSIM_OPS(X)                                                                                               \
    X(Add) X(Sub) X(Mul) X(Div) X(Max) X(Min) X(And) X(Or) X(Xor) X(ShiftLeft) X(ShiftRight) X(Prelu) X(AbsSub)     \
    X(ExpSub) X(MulAddDst) X(MulDstAdd) X(MulHigh) X(Abs) X(Neg) X(Not) X(Relu) X(Exp) X(Ln) X(Log2) X(Log10)       \
    X(Sqrt) X(Rsqrt) X(Reciprocal) X(Move)
#define ASCSIM_ENUMERATOR(name) name,
enum class Op : uint8_t { ASCSIM_OPS(ASCSIM_ENUMERATOR) };

}  // namespace ascsim

namespace AscendC {

enum class RoundMode : uint8_t {
    CAST_NONE,
    CAST_RINT,
    CAST_FLOOR,
    CAST_CEIL,
    CAST_ROUND,
    CAST_TRUNC,
    CAST_ODD,
    UNKNOWN = 0xff
};
enum class CMPMODE : uint8_t { LT, GT, EQ, LE, GE, NE };
enum class ReduceType : uint8_t { SUM, MAX, MIN };

template <class A, class B> struct IsSameType {
    static constexpr bool value = ascsim::same<A, B>;
};
template <bool first, class A, class B> struct Conditional : ascsim::Exactly<A> {};
template <class A, class B> struct Conditional<false, A, B> : ascsim::Exactly<B> {};

constexpr uint32_t ONE_BLK_SIZE = 32;
constexpr uint32_t VECTOR_REG_WIDTH = 256;
constexpr uint32_t GetVecLen() { return VECTOR_REG_WIDTH; }
constexpr int16_t GetDataBlockSizeInBytes() { return ONE_BLK_SIZE; }
constexpr int32_t CeilDivision(int32_t dividend, int32_t divisor) {
    return divisor == 0 ? 0 : (dividend + divisor - 1) / divisor;
}

}  // namespace AscendC
#endif
