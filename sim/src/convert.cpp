// Conversions between element types, under every rounding and saturation mode.
#include <cmath>
#include <cstring>

#include "ascsim/simt_math.h"
#include "core.h"
#include "lanes.h"

namespace ascsim {
namespace {

// Holds every value of every element type exactly.
using Exact = long double;

int64_t load_integer(Type type, const void *from, uint32_t i) {
    switch (type) {
    case I8: return ((const int8_t *)from)[i];
    case I16: return ((const int16_t *)from)[i];
    case U16: return ((const uint16_t *)from)[i];
    case I32: return ((const int32_t *)from)[i];
    case U32: return ((const uint32_t *)from)[i];
    case I64:
    case U64: return ((const int64_t *)from)[i];
    default: return ((const uint8_t *)from)[i];
    }
}

float decode(Type type, uint32_t bits) {
    return type == F16 ? HalfFormat::widen(bits) : type == BF16 ? BrainFormat::widen(bits) : float_of(bits);
}

uint32_t encode(Type type, float value) {
    return type == F16 ? HalfFormat::narrow(value) : type == BF16 ? BrainFormat::narrow(value) : bits_of(value);
}

float load_float(Type type, const void *from, uint32_t i) {
    return decode(type, type == F32 ? ((const uint32_t *)from)[i] : ((const uint16_t *)from)[i]);
}

// Floats are sign and magnitude, so the neighbours of an inexact value have consecutive bit patterns.
uint32_t round_to_float(Type type, Exact value, RoundMode round) {
    const uint32_t nearest = encode(type, float(value));
    const Exact size = std::fabs(value), nearest_size = std::fabs(decode(type, nearest));
    if (nearest_size == size || value != value) return nearest;
    const uint32_t inner = nearest - (nearest_size > size), outer = inner + 1;
    switch (round) {
    case RoundMode::CAST_TRUNC: return inner;
    case RoundMode::CAST_FLOOR: return value < 0 ? outer : inner;
    case RoundMode::CAST_CEIL: return value < 0 ? inner : outer;
    case RoundMode::CAST_ODD: return inner | 1;
    case RoundMode::CAST_ROUND: return Exact(decode(type, inner)) + decode(type, outer) == 2 * value ? outer : nearest;
    default: return nearest;
    }
}

void saturate_floats(Type type, uint32_t lanes, uint16_t *values) {
    const uint16_t infinity = encode(type, INFINITY);
    for (uint32_t i = 0; i < lanes; i++) {
        const uint16_t magnitude = values[i] & 0x7fff;
        values[i] = magnitude > infinity ? 0 : values[i] - (magnitude == infinity);
    }
}

struct IntegerRange {
    int64_t least;
    uint64_t most;
    explicit IntegerRange(Type type) {
        const bool is_signed = is_signed_integer(type);
        most = bit_span(0, 8 * size_of(type) - is_signed);
        least = is_signed ? ~most : 0;
    }
};

// Without saturation the low bits survive; infinities always saturate and NaN is always 0.
uint64_t float_to_integer(float value, RoundMode round, bool saturate, const IntegerRange &range) {
    if (value != value) return 0;
    const double whole = round_to_integer(value, round);
    if (saturate || std::isinf(value)) {
        if (whole <= range.least) return range.least;
        if (whole >= range.most) return range.most;
    }
    if (std::fabs(whole) < 0x1p63) return int64_t(whole);
    const uint64_t low_bits = std::fmod(std::fabs(whole), 0x1p64);
    return whole < 0 ? -low_bits : low_bits;
}

// The common conversions, as loops that the compiler can vectorise.
bool convert_quickly(Type to_type, Type from_type, RoundMode round, uint32_t lanes, void *to, const void *from) {
    auto each = [&](auto *target, auto *source, auto function) {
        for (uint32_t i = 0; i < lanes; i++) target[i] = function(source[i]);
        return true;
    };
    float *floats = (float *)to;
    uint16_t *halves = (uint16_t *)to;
    if (to_type == F32 && from_type == F16)
        return each(floats, (const uint16_t *)from, [](uint16_t x) { return HalfFormat::widen(x); });
    if (to_type == F32 && from_type == BF16)
        return each(floats, (const uint16_t *)from, [](uint16_t x) { return BrainFormat::widen(x); });
    if (round > RoundMode::CAST_RINT) return false;
    if (to_type == F16 && from_type == F32)
        return each(halves, (const float *)from, [](float x) { return HalfFormat::narrow(x); });
    if (to_type == BF16 && from_type == F32)
        return each(halves, (const float *)from, [](float x) { return BrainFormat::narrow(x); });
    if (to_type == F32 && from_type == I32)
        return each(floats, (const int32_t *)from, [](int32_t x) { return float(x); });
    return false;
}

}  // namespace

double round_to_integer(double value, RoundMode round) {
    switch (round) {
    case RoundMode::CAST_FLOOR: return std::floor(value);
    case RoundMode::CAST_CEIL: return std::ceil(value);
    case RoundMode::CAST_ROUND: return std::round(value);
    case RoundMode::CAST_TRUNC: return std::trunc(value);
    default: return std::rint(value);
    }
}

void convert(Type to_type, Type from_type, RoundMode round, bool saturate, uint32_t lanes, void *to, const void *from) {
    const uint32_t size = size_of(to_type);
    if (is_float(to_type)) {
        const bool done = convert_quickly(to_type, from_type, round, lanes, to, from);
        for (uint32_t i = 0; !done && i < lanes; i++) {
            const Exact value =
                is_float(from_type) ? Exact(load_float(from_type, from, i)) : Exact(load_integer(from_type, from, i));
            const uint32_t bits = round_to_float(to_type, value, round);
            copy_lane((uint8_t *)to + i * size, &bits, size);
        }
        if (saturate && size == 2) saturate_floats(to_type, lanes, (uint16_t *)to);
        return;
    }
    const IntegerRange range(to_type);
    for (uint32_t i = 0; i < lanes; i++) {
        int64_t value;
        if (is_float(from_type)) {
            value = float_to_integer(load_float(from_type, from, i), round, saturate, range);
        } else {
            value = load_integer(from_type, from, i);
            if (saturate) value = value < 0 ? larger(value, range.least) : smaller<uint64_t>(value, range.most);
        }
        copy_lane((uint8_t *)to + i * size, &value, size);
    }
}

bool cast_saturates(Type to_type, bool wanted) {
    const uint64_t control = core->settings.control;
    if (!(control & CoreSettings::IGNORES_CAST_TRAITS)) return wanted;
    return !(control & (is_float(to_type) ? CoreSettings::FLOATS_OVERFLOW : CoreSettings::INTEGER_CASTS_WRAP));
}

uint64_t simt_to_integer(Type type, RoundMode round, float value) {
    require_device("a SIMT conversion");
    return float_to_integer(value, round, cast_saturates(type, true), IntegerRange(type));
}

uint16_t simt_narrow(Type type, RoundMode round, float value) {
    require_device("a SIMT conversion");
    uint16_t bits;
    convert(type, F32, round, cast_saturates(type, false), 1, &bits, &value);
    return bits;
}

}  // namespace ascsim
