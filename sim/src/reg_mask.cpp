// Operations on masks.
#include "ascsim/reg_compute.h"
#include "simd.h"

namespace ascsim {
namespace {

using AscendC::Reg::MaskPattern;

Mask empty_mask(const char *what) {
    require_simd(what);
    Mask mask;
    memset(mask.undefined, 0, sizeof mask.undefined);
    return mask;
}

Mask first_lanes(uint32_t lane_bytes, uint32_t count) {
    Mask mask = empty_mask("a mask");
    for (uint32_t i = 0, bits = smaller(count * lane_bytes, VECTOR); i * 64 < bits; i++) {
        mask.bits[i] = bit_span(0, smaller(64u, bits - i * 64)) & lane_bits(lane_bytes);
    }
    return mask;
}

void inherit(Mask &result, const Mask &source) {
    result.lineage = joined(result.lineage, source.lineage);
    if (source.undefined[0] | source.undefined[1] | source.undefined[2] | source.undefined[3])
        result.origin = source.origin;
}

void move_bit(Mask &to, uint32_t index, const Mask &from, uint32_t from_index) {
    set_bit(to.bits, index, bit(from.bits, from_index));
    set_bit(to.undefined, index, bit(from.undefined, from_index));
}

void finish(Mask &to, Mask result, const Mask &a, const Mask &b) {
    inherit(result, a);
    inherit(result, b);
    simd.operate(result.lineage, {costs.vector_simple, costs.vector_latency});
    to = result;
}

}  // namespace

Mask mask_pattern(uint32_t lane_bytes, MaskPattern pattern) {
    const uint32_t lanes = VECTOR / lane_bytes;
    if (pattern == MaskPattern::M3 || pattern == MaskPattern::M4) {
        Mask mask = empty_mask("a mask");
        for (uint32_t lane = 0; lane < lanes; lane += pattern == MaskPattern::M3 ? 3 : 4)
            set_bit(mask.bits, lane * lane_bytes, true);
        return mask;
    }
    const uint32_t counts[] = {lanes, 1, 2, 3, 4, 8, 16, 32, 64, 128, 0, 0, lanes / 2, lanes / 4, 0};
    return first_lanes(lane_bytes, counts[int(pattern)]);
}

Mask mask_count_down(uint32_t lane_bytes, uint32_t &remaining) {
    const uint32_t count = smaller(remaining, VECTOR / lane_bytes);
    remaining -= count;
    return first_lanes(lane_bytes, count);
}

void mask_op(Op op, Mask &to, const Mask &a, const Mask &b, const Mask *mask) {
    Mask result = empty_mask("mask logic");
    for (int i = 0; i < 4; i++) {
        const uint64_t x = a.bits[i], y = b.bits[i];
        result.bits[i] = op == Op::And ? x & y : op == Op::Or ? x | y : op == Op::Xor ? x ^ y : op == Op::Not ? ~x : x;
        // A known 0 decides an And, and a known 1 an Or.
        auto deciding = [&](const Mask &side) {
            return ~side.undefined[i] & (op == Op::And ? ~side.bits[i] : op == Op::Or ? side.bits[i] : 0);
        };
        result.undefined[i] = (a.undefined[i] | b.undefined[i]) & ~deciding(a) & ~deciding(b);
        if (!mask) continue;
        result.undefined[i] = (result.undefined[i] & mask->bits[i]) | mask->undefined[i];
        result.bits[i] &= mask->bits[i];
    }
    if (mask) inherit(result, *mask);
    finish(to, result, a, b);
}

void mask_select(Mask &to, const Mask &set, const Mask &clear, const Mask &mask) {
    Mask result = empty_mask("Select");
    for (int i = 0; i < 4; i++) {
        result.bits[i] = (set.bits[i] & mask.bits[i]) | (clear.bits[i] & ~mask.bits[i]);
        result.undefined[i] =
            (set.undefined[i] & mask.bits[i]) | (clear.undefined[i] & ~mask.bits[i]) | mask.undefined[i];
    }
    inherit(result, mask);
    finish(to, result, set, clear);
}

void mask_resize(bool widen, bool highest, Mask &to, const Mask &from) {
    Mask result = empty_mask("Pack or UnPack");
    for (uint32_t i = 0, half = highest ? VECTOR / 2 : 0; i < VECTOR / 2; i++) {
        widen ? move_bit(result, 2 * i, from, half + i) : move_bit(result, half + i, from, 2 * i);
    }
    finish(to, result, from, from);
}

void mask_interleave(uint32_t lane_bytes, bool undo, Mask &to0, Mask &to1, const Mask &a, const Mask &b) {
    require_range("the lane size of interleaved masks", lane_bytes, 1, 4);
    const Mask inputs[2] = {a, b};
    Mask results[2] = {empty_mask("Interleave"), empty_mask("Interleave")};
    for (uint32_t i = 0; i < 2 * VECTOR; i++) {
        const uint32_t lane = i / lane_bytes, split = lane / 2 * lane_bytes + i % lane_bytes;
        if (undo) move_bit(results[lane % 2], split, inputs[i / VECTOR], i % VECTOR);
        else move_bit(results[i / VECTOR], i % VECTOR, inputs[lane % 2], split);
    }
    finish(to0, results[0], inputs[0], inputs[1]);
    finish(to1, results[1], inputs[0], inputs[1]);
}

}  // namespace ascsim
