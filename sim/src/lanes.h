// The arithmetic of the vector unit on plain arrays of lanes, shared by both vector APIs, atomics and warps.
#pragma once

#include "ascsim/reg_compute.h"
#include "device.h"

namespace ascsim {

using AscendC::CMPMODE, AscendC::ReduceType, AscendC::RoundMode;

// No call takes more lanes than this.
constexpr uint32_t MOST_LANES = 256;

inline uint32_t size_of(Type type) {
    static constexpr uint8_t sizes[] = {1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 1};
    return sizes[type];
}
inline bool is_float(Type type) { return type >= F16; }
inline bool is_signed_integer(Type type) { return type == I8 || type == I16 || type == I32 || type == I64; }
// A copy of constant size is one instruction.
inline void copy_lane(void *to, const void *from, uint32_t size) {
    if (size == 4) __builtin_memcpy(to, from, 4);
    else if (size == 2) __builtin_memcpy(to, from, 2);
    else if (size == 1) __builtin_memcpy(to, from, 1);
    else __builtin_memcpy(to, from, size);
}
// Copies `count` pieces of `size` bytes between places with the given pitches.
inline void copy_lanes(void *to, uint32_t to_pitch, const void *from, uint32_t from_pitch, uint32_t size,
                       uint32_t count) {
    auto each = [&](auto piece) {
        for (uint32_t i = 0; i < count; i++) {
            __builtin_memcpy((uint8_t *)to + i * to_pitch, (const uint8_t *)from + i * from_pitch, sizeof piece);
        }
    };
    if (to_pitch == size && from_pitch == size) __builtin_memcpy(to, from, count * size);
    else if (size == 1) each(uint8_t{});
    else if (size == 2) each(uint16_t{});
    else if (size == 4) each(uint32_t{});
    else each(uint64_t{});
}
const char *name_of(Type type);
const char *name_of(Op op);

using TypeSet = uint32_t;
template <class... Types> constexpr TypeSet types(Types... members) { return ((TypeSet{1} << members) | ... | 0); }
constexpr TypeSet FLOATS = types(F16, F32), INTEGERS = types(I8, U8, I16, U16, I32, U32, I64, U64);
constexpr TypeSet NUMBERS = FLOATS | INTEGERS | types(BF16), BYTES = types(Bool, I8, U8), WIDE = types(I64, U64);
void require_type(const char *what, Type type, TypeSet allowed);

// `old` is the target's value, for the operations that accumulate into it.
struct Operands {
    const void *a, *b, *old;
};
// `to` may be an operand. Returns whether the result of some lane is not defined; `is_undefined` tells which.
bool compute(Op op, Type type, uint8_t flags, uint32_t lanes, void *to, const Operands &operands);
// Why this second operand leaves a lane undefined, or null.
const char *is_undefined(Op op, Type type, const void *b);
void compare(CMPMODE mode, Type type, uint32_t lanes, bool *to, const void *a, const void *b);
// Cycles for 256 bytes, and until the result is ready.
struct OpCost {
    float issue, latency;
};
OpCost cost_of(Op op, Type type, uint8_t flags);

// Sums are pairwise trees over a power of two of lanes. Returns the first lane that holds the maximum or minimum.
uint32_t reduce(ReduceType kind, Type type, uint32_t lanes, const bool *enabled, void *to, const void *from);

void convert(Type to_type, Type from_type, RoundMode round, bool saturate, uint32_t lanes, void *to, const void *from);
// Whether a cast that asks for `wanted` saturates, given the core's control register.
bool cast_saturates(Type to_type, bool wanted);
double round_to_integer(double value, RoundMode round);

}  // namespace ascsim
