#include "lanes.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "core.h"

namespace ascsim {
namespace {

#define ASCSIM_EACH(expression)                                 \
    for (uint32_t i = 0; i < lanes; i++) to[i] = (expression); \
    break

float flushed(float x, float least) { return std::fabs(x) < least ? std::copysign(0.0f, x) : x; }

// NaN wins, and +0 is above -0.
float float_max(float a, float b) { return a != a ? a : a == b ? float_of(bits_of(a) & bits_of(b)) : a > b ? a : b; }
float float_min(float a, float b) { return a != a ? a : a == b ? float_of(bits_of(a) | bits_of(b)) : a < b ? a : b; }

#ifdef __x86_64__
[[gnu::target("fma")]] void multiply_add_in_hardware(uint32_t lanes, float *to, const float *a, const float *b,
                                                     const float *c) {
    for (uint32_t i = 0; i < lanes; i++) to[i] = __builtin_fmaf(a[i], b[i], c[i]);
}
#endif

void multiply_add(uint32_t lanes, float *to, const float *a, const float *b, const float *c) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("fma")) return multiply_add_in_hardware(lanes, to, a, b, c);
#endif
    for (uint32_t i = 0; i < lanes; i++) to[i] = std::fma(a[i], b[i], c[i]);
}

// Magnitudes under `least` count as zero in the operations that flush subnormals.
void compute_floats(Op op, float least, uint32_t lanes, float *to, const float *a, const float *b, const float *old) {
    switch (op) {
    case Op::Add: ASCSIM_EACH(a[i] + b[i]);
    case Op::Sub: ASCSIM_EACH(a[i] - b[i]);
    case Op::Mul: ASCSIM_EACH(a[i] * b[i]);
    case Op::Div: ASCSIM_EACH(flushed(flushed(a[i], least) / flushed(b[i], least), least));
    case Op::Max: ASCSIM_EACH(float_max(a[i], b[i]));
    case Op::Min: ASCSIM_EACH(float_min(a[i], b[i]));
    case Op::Prelu: ASCSIM_EACH(a[i] > 0 ? a[i] : a[i] * b[i]);
    case Op::AbsSub: ASCSIM_EACH(std::fabs(a[i] - b[i]));
    case Op::ExpSub: ASCSIM_EACH(flushed(std::exp(a[i] - b[i]), least));
    case Op::MulAddDst: return multiply_add(lanes, to, a, b, old);
    case Op::MulDstAdd: return multiply_add(lanes, to, old, a, b);
    case Op::Abs: ASCSIM_EACH(std::fabs(a[i]));
    case Op::Neg: ASCSIM_EACH(-a[i]);
    case Op::Relu: ASCSIM_EACH(float_max(a[i], 0));
    case Op::Exp: ASCSIM_EACH(flushed(std::exp(a[i]), least));
    case Op::Ln: ASCSIM_EACH(std::log(flushed(a[i], least)));
    case Op::Log2: ASCSIM_EACH(std::log2(flushed(a[i], least)));
    case Op::Log10: ASCSIM_EACH(std::log10(flushed(a[i], least)));
    case Op::Sqrt: ASCSIM_EACH(std::sqrt(flushed(a[i], least)));
    // The device only approximates these two, to about nine bits.
    case Op::Rsqrt: ASCSIM_EACH(float_of(bits_of(1 / std::sqrt(flushed(a[i], least))) & 0xffff8000));
    case Op::Reciprocal: ASCSIM_EACH(float_of(bits_of(1 / flushed(a[i], least)) & 0xffff8000));
    default: fail(Fault::Unsupported, "%s takes no floats", name_of(op));
    }
}

template <class T> T shifted_left(T value, T count) {
    using Bits = std::make_unsigned_t<T>;
    constexpr Bits WIDTH = 8 * sizeof(T), SIGN = std::is_signed_v<T> ? Bits{1} << (WIDTH - 1) : 0;
    // The vendor documents that a signed value keeps its sign bit.
    return Bits(count) >= WIDTH ? 0 : (Bits(Bits(value) << count) & ~SIGN) | (Bits(value) & SIGN);
}

template <class T> T shifted_right(T value, T count) {
    constexpr unsigned WIDTH = 8 * sizeof(T);
    return std::make_unsigned_t<T>(count) >= WIDTH ? value >> (WIDTH - 1) >> 1 : value >> count;
}

template <class T> void compute_integers(Op op, uint32_t lanes, void *target, const Operands &operands) {
    // Wide enough that no operand is promoted to a signed type, whose overflow would be undefined.
    using Wrapping = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
    constexpr bool SIGNED = std::is_signed_v<T>;
    T *to = (T *)target;
    const T *a = (const T *)operands.a, *b = (const T *)operands.b, *old = (const T *)operands.old;
    switch (op) {
    case Op::Add: ASCSIM_EACH(Wrapping(a[i]) + b[i]);
    case Op::Sub: ASCSIM_EACH(Wrapping(a[i]) - b[i]);
    case Op::Mul: ASCSIM_EACH(Wrapping(a[i]) * b[i]);
    case Op::MulHigh: ASCSIM_EACH(uint64_t(a[i]) * uint64_t(b[i]) >> 32);
    case Op::MulAddDst: ASCSIM_EACH(Wrapping(a[i]) * b[i] + old[i]);
    case Op::Div: ASCSIM_EACH(b[i] == 0 ? 0 : SIGNED && b[i] == T(-1) ? -Wrapping(a[i]) : a[i] / b[i]);
    case Op::Max: ASCSIM_EACH(larger(a[i], b[i]));
    case Op::Min: ASCSIM_EACH(smaller(a[i], b[i]));
    case Op::ShiftLeft: ASCSIM_EACH(shifted_left(a[i], b[i]));
    case Op::ShiftRight: ASCSIM_EACH(shifted_right(a[i], b[i]));
    case Op::AbsSub: ASCSIM_EACH(Wrapping(larger(a[i], b[i])) - smaller(a[i], b[i]));
    case Op::Abs: ASCSIM_EACH(a[i] > 0 ? a[i] : -Wrapping(a[i]));
    case Op::Neg: ASCSIM_EACH(-Wrapping(a[i]));
    case Op::Relu: ASCSIM_EACH(larger<T>(a[i], 0));
    default: fail(Fault::Unsupported, "%s takes no integers", name_of(op));
    }
}

bool compute_bits(Op op, uint32_t lanes, uint8_t *to, const uint8_t *a, const uint8_t *b) {
    switch (op) {
    case Op::And: ASCSIM_EACH(a[i] & b[i]);
    case Op::Or: ASCSIM_EACH(a[i] | b[i]);
    case Op::Xor: ASCSIM_EACH(a[i] ^ b[i]);
    case Op::Not: ASCSIM_EACH(~a[i]);
    case Op::Move: memmove(to, a, lanes); break;
    default: return false;
    }
    return true;
}

// Calls `visit` with a value of the C++ type that holds an integer type.
template <class Visit> void with_integer(Type type, Visit visit) {
    switch (type) {
    case I8: return visit(int8_t{});
    case I16: return visit(int16_t{});
    case U16: return visit(uint16_t{});
    case I32: return visit(int32_t{});
    case U32: return visit(uint32_t{});
    case I64: return visit(int64_t{});
    case U64: return visit(uint64_t{});
    default: return visit(uint8_t{});
    }
}

// An operand as floats, which for 16-bit types means a copy.
struct AsFloats {
    float widened[MOST_LANES];
    const float *values;
    AsFloats(Type type, uint32_t lanes, const void *from) : values((const float *)from) {
        if (type == F32 || !from) return;
        convert(F32, type, RoundMode::CAST_NONE, false, lanes, widened, from);
        values = widened;
    }
};

template <class T> void compare_as(CMPMODE mode, uint32_t lanes, bool *to, const T *a, const T *b) {
    switch (mode) {
    case CMPMODE::GT: return compare_as(CMPMODE::LT, lanes, to, b, a);
    case CMPMODE::GE: return compare_as(CMPMODE::LE, lanes, to, b, a);
    case CMPMODE::LT: ASCSIM_EACH(a[i] < b[i]);
    case CMPMODE::LE: ASCSIM_EACH(a[i] <= b[i]);
    default: ASCSIM_EACH((a[i] == b[i]) == (mode == CMPMODE::EQ));
    }
}

void write_identity(ReduceType kind, Type type, void *to) {
    const float extreme = kind == ReduceType::SUM ? 0 : kind == ReduceType::MAX ? -INFINITY : INFINITY;
    convert(type, F32, RoundMode::CAST_RINT, !is_float(type), 1, to, &extreme);
}

}  // namespace

const char *name_of(Type type) {
    static const char *const names[] = {"bool",       "int8_t",   "uint8_t", "int16_t",  "uint16_t",
                                        "int32_t",    "uint32_t", "int64_t", "uint64_t", "half",
                                        "bfloat16_t", "float",    "double",  "this type"};
    return names[type];
}

const char *name_of(Op op) {
#define ASCSIM_OP_NAME(name) #name,
    static const char *const names[] = {ASCSIM_OPS(ASCSIM_OP_NAME)};
    return names[int(op)];
}

void require_type(const char *what, Type type, TypeSet allowed) {
    if (!(allowed >> type & 1))
        fail(Fault::Unsupported, "%s does not take %s on dav-%u", what, name_of(type), device.arch);
}

const char *is_undefined(Op op, Type type, const void *b) {
    if (is_float(type)) return nullptr;
    const uint8_t *bytes = (const uint8_t *)b, zero[8] = {};
    if (op == Op::Div) return memcmp(bytes, zero, size_of(type)) ? nullptr : "it is an integer divided by zero";
    return bytes[size_of(type) - 1] & 0x80 ? "it was shifted by a negative count" : nullptr;
}

bool compute(Op op, Type type, uint8_t flags, uint32_t lanes, void *to, const Operands &operands) {
    const uint32_t size = size_of(type);
    if (compute_bits(op, lanes * size, (uint8_t *)to, (const uint8_t *)operands.a, (const uint8_t *)operands.b))
        return false;
    const uint64_t control = core->settings.control;
    if (!is_float(type)) {
        if (control & CoreSettings::INTEGER_OPS_SATURATE) {
            fail(Fault::Unsupported, "the simulator has no saturating integer arithmetic (control bit 53)");
        }
        bool undefined = false;
        if (op == Op::Div || op == Op::ShiftLeft || op == Op::ShiftRight) {
            with_integer(type, [&](auto zero) {
                const auto *b = (const std::make_signed_t<decltype(zero)> *)operands.b;
                for (uint32_t i = 0; i < lanes; i++) undefined |= op == Op::Div ? b[i] == 0 : b[i] < 0;
            });
        }
        with_integer(type, [&](auto zero) { compute_integers<decltype(zero)>(op, lanes, to, operands); });
        return undefined;
    }
    const float least = flags & KEEPS_SUBNORMALS ? 0 : type == F16 ? 0x1p-14f : std::numeric_limits<float>::min();
    const AsFloats a(type, lanes, operands.a), b(type, lanes, operands.b), old(type, lanes, operands.old);
    float result[MOST_LANES];
    compute_floats(op, least, lanes, type == F32 ? (float *)to : result, a.values, b.values, old.values);
    // The exact square root goes through the reciprocal one, which the vendor documents to fail above 2^126.
    for (uint32_t i = 0; op == Op::Sqrt && flags & ROUNDS_EXACTLY && i < lanes; i++) {
        if (float &root = ((float *)to)[i]; root > 0x1p63f && std::isfinite(root)) root = 0;
    }
    if (type == F32) return false;
    const bool saturates = !(control & CoreSettings::FLOATS_OVERFLOW) && (type == F16 || !device.is_3510());
    convert(type, F32, RoundMode::CAST_RINT, saturates, lanes, to, result);
    return false;
}

void compare(CMPMODE mode, Type type, uint32_t lanes, bool *to, const void *a, const void *b) {
    if (is_float(type))
        return compare_as(mode, lanes, to, AsFloats(type, lanes, a).values, AsFloats(type, lanes, b).values);
    with_integer(type,
                 [&](auto zero) { compare_as(mode, lanes, to, (const decltype(zero) *)a, (const decltype(zero) *)b); });
}

OpCost cost_of(Op op, Type type, uint8_t flags) {
    if (op == Op::Div && size_of(type) == 8) return {costs.vector_divide_wide, costs.vector_slow_latency};
    const float steps = size_of(type) == 8 || flags & (KEEPS_SUBNORMALS | ROUNDS_EXACTLY) ? costs.vector_sequence : 1;
    const bool is_slow = op == Op::Div || op == Op::ExpSub || (op >= Op::Exp && op <= Op::Sqrt);
    if (!is_slow) return {steps * costs.vector_simple, costs.vector_latency};
    const float issue = !is_float(type) ? costs.vector_divide : type == F32 ? costs.vector_slow : 2 * costs.vector_slow;
    return {steps * issue, costs.vector_slow_latency};
}

uint32_t reduce(ReduceType kind, Type type, uint32_t lanes, const bool *enabled, void *to, const void *from) {
    const uint32_t size = size_of(type);
    alignas(8) uint8_t values[2 * VECTOR], halves[2][VECTOR], identity[8];
    write_identity(kind, type, identity);
    memcpy(values, from, lanes * size);
    for (uint32_t i = 0; i < lanes; i++) {
        if (!enabled[i]) memcpy(values + i * size, identity, size);
    }
    const Op op = kind == ReduceType::SUM ? Op::Add : kind == ReduceType::MAX ? Op::Max : Op::Min;
    for (uint32_t pairs = lanes / 2; pairs; pairs /= 2) {
        for (uint32_t i = 0; i < 2 * pairs; i++) copy_lane(halves[i % 2] + i / 2 * size, values + i * size, size);
        compute(op, type, 0, pairs, values, {halves[0], halves[1], nullptr});
    }
    memcpy(to, values, size);
    if (kind == ReduceType::SUM) return 0;
    // A NaN equals nothing, so it is sought as the first lane that differs from itself.
    bool is_nan, matches[MOST_LANES];
    compare(CMPMODE::NE, type, 1, &is_nan, values, values);
    for (uint32_t i = 1; i < lanes; i++) copy_lane(values + i * size, values, size);
    compare(is_nan ? CMPMODE::NE : CMPMODE::EQ, type, lanes, matches, from, is_nan ? from : values);
    for (uint32_t i = 0; i < lanes; i++) {
        if (enabled[i] && matches[i]) return i;
    }
    return 0;
}

}  // namespace ascsim
