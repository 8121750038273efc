// Operations between registers.
#include "ascsim/reg_compute.h"

#include "simd.h"

namespace ascsim {
namespace {

using AscendC::Reg::CastTrait, AscendC::Reg::MaskMergeMode, AscendC::Reg::RegLayout, AscendC::Reg::SatMode;

constexpr TypeSet SIGNED = types(I8, I16, I32, I64), OVER_8_BITS = ~BYTES;

TypeSet register_types(Op op, bool with_scalar) {
    switch (op) {
    case Op::Add:
    case Op::Sub:
    case Op::Max:
    case Op::Min: return NUMBERS;
    case Op::Mul: return (with_scalar ? FLOATS | INTEGERS : NUMBERS) & OVER_8_BITS;
    case Op::MulAddDst: return with_scalar ? FLOATS | WIDE : NUMBERS & OVER_8_BITS;
    case Op::MulDstAdd: return FLOATS | types(BF16);
    case Op::MulHigh: return types(I32, U32);
    case Op::Div: return (FLOATS | INTEGERS) & OVER_8_BITS;
    case Op::And:
    case Op::Or:
    case Op::Xor: return INTEGERS | types(Bool);
    case Op::ShiftLeft:
    case Op::ShiftRight: return INTEGERS;
    case Op::Not: return INTEGERS | FLOATS;
    case Op::Abs:
    case Op::Neg: return SIGNED | FLOATS;
    case Op::AbsSub: return FLOATS | types(I64);
    case Op::Relu: return FLOATS | types(I32, I64);
    case Op::Move: return NUMBERS | types(Bool);
    default: return FLOATS;
    }
}

void check_operation(Op op, Type type, uint8_t flags, bool with_scalar) {
    require_simd(name_of(op));
    require_type(name_of(op), type, register_types(op, with_scalar));
    const bool can_merge = op == Op::Move || (!with_scalar && (op == Op::Add || op == Op::Max || op == Op::Min));
    if (flags & MERGES && !can_merge) fail(Fault::Unsupported, "%s has no MERGING mode", name_of(op));
    if (flags & ROUNDS_EXACTLY) require_type("an exactly rounded operation", type, types(F32));
    if (flags & KEEPS_SUBNORMALS) require_type("an operation that keeps subnormals", type, FLOATS);
}

void finish(Value &result, Register *to, const Mask *mask, uint8_t flags, OpCost cost) {
    if (mask && flags & MERGES) {
        const Value kept(result.layout, to);
        result.apply_mask(*mask, &kept);
        cost.issue += costs.vector_simple;
    } else if (mask) {
        result.apply_mask(*mask);
    }
    simd.operate(result.lineage, cost);
    result.write(to);
}

OpCost simple_cost(const Layout &layout) { return {layout.registers() * costs.vector_simple, costs.vector_latency}; }

// Some calls are long sequences in the vendor's headers. This is the most values of their own that those keep at once.
uint32_t hidden_registers(Op op, const Layout &layout, uint8_t flags) {
    if (op == Op::Div && layout.size == 8) return 19;
    if (op == Op::Div && flags & KEEPS_SUBNORMALS) return flags & ROUNDS_EXACTLY ? 14 : 8;
    if (op == Op::Div && flags & ROUNDS_EXACTLY) return 8;
    return flags & (KEEPS_SUBNORMALS | ROUNDS_EXACTLY) ? 3 : 0;
}

void operate(Op op, uint8_t flags, Register *to, const Value &a, const Value *b, const Mask *mask) {
    const Layout &layout = a.layout;
    simd.liveness.borrow(hidden_registers(op, layout, flags));
    Value result(layout);
    result.depend_on(a);
    if (b) result.depend_on(*b);
    const bool accumulates = op == Op::MulAddDst || op == Op::MulDstAdd;
    const Value old = accumulates ? Value(layout, to) : Value(layout);
    result.depend_on(old);
    const Operands operands = {a.bytes, b ? b->bytes : nullptr, accumulates ? old.bytes : nullptr};
    if (compute(op, layout.type, flags, layout.lanes, result.bytes, operands)) {
        Origin origin = DEFINED;
        for (uint32_t lane = 0; lane < layout.lanes; lane++) {
            const char *cause = is_undefined(op, layout.type, b->bytes + lane * layout.size);
            if (cause && !result.lane_poison(lane)) result.taint(lane, origin ? origin : origin = origin_here(cause));
        }
    }
    finish(result, to, mask, flags, op == Op::Move ? simple_cost(layout) : cost_of(op, layout.type, flags));
}

// What a pair of types needs in its CastTrait.
enum CastNeeds : uint8_t { NO_SUCH_CAST, EXISTS = 1, SATURATION = 2, ROUNDING = 4 };

uint8_t cast_needs(Type to, Type from) {
    struct Row {
        Type from;
        TypeSet plain, saturating, rounding, both;
    };
    static constexpr Row rows[] = {
        {I8, types(I16, F16, I32), 0, 0, 0},
        {U8, types(U16, F16, U32), 0, 0, 0},
        {I16, types(I32, U32, F32), types(U8), types(F16), 0},
        {U16, types(U32), types(U8), 0, 0},
        {I32, types(I64), types(U8, I16, U16), types(F32), 0},
        {U32, 0, types(U8, I16, U16), 0, 0},
        {I64, 0, types(I32), types(F32), 0},
        {F16, types(F32), 0, types(I32, BF16), types(I8, U8, I16)},
        {BF16, types(F32), 0, 0, types(F16, I32)},
        {F32, 0, 0, 0, types(I16, I32, I64, F16, BF16)},
    };
    for (const Row &row : rows) {
        if (row.from != from) continue;
        const uint8_t needs =
            ((row.saturating | row.both) >> to & 1) * SATURATION | ((row.rounding | row.both) >> to & 1) * ROUNDING;
        return needs || row.plain >> to & 1 ? EXISTS | needs : NO_SUCH_CAST;
    }
    return NO_SUCH_CAST;
}

uint8_t check_cast(const Layout &to, const Layout &from, const CastTrait &trait, uint32_t ratio) {
    const uint8_t needs = cast_needs(to.type, from.type);
    auto refuse = [&](Fault fault, const char *why) {
        fail(fault, "Cast from %s to %s %s", name_of(from.type), name_of(to.type), why);
    };
    if (!needs) refuse(Fault::Unsupported, "does not exist; on the device it compiles and does nothing");
    if (trait.mrgMode != MaskMergeMode::ZEROING) refuse(Fault::BadParameter, "needs MaskMergeMode::ZEROING");
    if (ratio > 1 && uint32_t(trait.layoutMode) >= ratio) refuse(Fault::BadParameter, "does not take this RegLayout");
    if (needs & SATURATION && trait.satMode == SatMode::UNKNOWN) refuse(Fault::BadParameter, "needs a SatMode");
    const RoundMode round = trait.roundMode;
    const bool to_half = from.type == F32 && to.type == F16, from_half = from.type == F16 && to.size == 1;
    const bool rounds = (round >= RoundMode::CAST_RINT && round <= RoundMode::CAST_TRUNC) ||
                        (round == RoundMode::CAST_ODD && to_half) ||
                        (round == RoundMode::CAST_NONE && (to_half || from_half));
    if (needs & ROUNDING && !rounds) refuse(Fault::BadParameter, "does not take this RoundMode");
    return needs;
}

}  // namespace

void reg_op(Op op, Format format, uint8_t flags, Register *to, const Register *a, const Register *b, const Mask *mask) {
    const Layout layout(format);
    check_operation(op, layout.type, flags, false);
    if (!b) return operate(op, flags, to, Value(layout, a), nullptr, mask);
    const Value second(layout, b);
    operate(op, flags, to, Value(layout, a), &second, mask);
}

void reg_scalar_op(Op op, Format format, uint8_t flags, Register *to, const Register *a, const void *scalar,
                   const Mask *mask) {
    const Layout layout(format);
    check_operation(op, layout.type, flags, true);
    Value spread(layout);
    spread.fill(scalar);
    if (a) return operate(op, flags, to, Value(layout, a), &spread, mask);
    finish(spread, to, mask, flags, simple_cost(layout));
}

void reg_multiply_wide(Format format, Register *low, Register *high, const Register *a, const Register *b,
                       const Mask &mask) {
    const Layout layout(format);
    require_simd("Mull");
    require_type("Mull", layout.type, register_types(Op::MulHigh, false));
    const Value first(layout, a), second(layout, b);
    operate(Op::Mul, 0, low, first, &second, &mask);
    operate(Op::MulHigh, 0, high, first, &second, &mask);
}

void reg_compare(CMPMODE mode, Format format, Mask &to, const Register *a, const Register *b, const void *scalar,
                 const Mask &mask) {
    const Layout layout(format);
    require_simd("Compare");
    require_type("Compare", layout.type, NUMBERS);
    Value first(layout, a), second = b ? Value(layout, b) : Value(layout);
    if (!b) second.fill(scalar);
    first.depend_on(second);
    bool holds[MOST_LANES];
    compare(mode, layout.type, layout.lanes, holds, first.bytes, second.bytes);
    Mask result = mask;
    uint64_t found[4] = {}, unknown[4] = {};
    for (uint32_t lane = 0; lane < layout.lanes; lane++) set_bit(found, lane * layout.mask_step, holds[lane]);
    for (uint32_t lane = 0; first.tainted && lane < layout.lanes; lane++) {
        const Origin origin = first.lane_poison(lane);
        if (!origin || !bit(mask.bits, lane * layout.mask_step)) continue;
        set_bit(unknown, lane * layout.mask_step, true);
        result.origin = origin;
    }
    for (int i = 0; i < 4; i++) {
        result.bits[i] &= found[i];
        result.undefined[i] = (result.undefined[i] & lane_bits(layout.mask_step)) | unknown[i];
    }
    result.lineage = joined(first.lineage, mask.lineage);
    simd.operate(result.lineage, cost_of(Op::Max, layout.type, 0));
    to = result;
}

void reg_select(Format format, Register *to, const Register *set, const Register *clear, const Mask &mask) {
    require_simd("Select");
    const Layout layout(format);
    Value result(layout, set);
    const Value other(layout, clear);
    result.apply_mask(mask, &other);
    result.lineage = joined(result.lineage, other.lineage);
    finish(result, to, nullptr, 0, simple_cost(layout));
}

void reg_arange(Format format, bool decreasing, Register *to, const void *start) {
    require_simd("Arange");
    const Layout layout(format);
    require_type("Arange", layout.type, SIGNED | FLOATS);
    int32_t steps[MOST_LANES];
    for (uint32_t lane = 0; lane < layout.lanes; lane++) steps[lane] = decreasing ? layout.lanes - 1 - lane : lane;
    Value offsets(layout), first(layout);
    convert(layout.type, I32, RoundMode::CAST_RINT, false, layout.lanes, offsets.bytes, steps);
    first.fill(start);
    operate(Op::Add, 0, to, first, &offsets, nullptr);
}

// Lanes do not move: the narrow type takes one of the slots that a lane of the wide type covers.
void reg_cast(Format to_format, Format from_format, const CastTrait &trait, Register *to, const Register *from,
              const Mask &mask) {
    require_simd("Cast");
    const Layout target(to_format), source(from_format);
    const uint32_t lanes = smaller(target.lanes, source.lanes), ratio = larger(target.lanes, source.lanes) / lanes;
    const uint8_t needs = check_cast(target, source, trait, ratio);
    const uint32_t slot = ratio > 1 ? uint32_t(trait.layoutMode) : 0;
    auto place = [&](const Layout &layout, uint32_t lane) {
        return layout.lanes == lanes ? lane : lane * ratio + slot;
    };

    const Value input(source, from);
    alignas(8) uint8_t dense[2 * VECTOR], converted[2 * VECTOR];
    copy_lanes(dense, source.size, input.bytes + place(source, 0) * source.size, source.bytes() / lanes, source.size,
               lanes);
    const bool saturates =
        needs & SATURATION ? cast_saturates(target.type, trait.satMode == SatMode::SAT) : !is_float(target.type);
    convert(target.type, source.type, needs & ROUNDING ? trait.roundMode : RoundMode::CAST_NONE, saturates, lanes,
            converted, dense);

    Value result(target);
    result.clear();
    result.lineage = joined(input.lineage, mask.lineage);
    const bool is_plain = !input.tainted && place(source, 0) == 0 && enables_all(mask, VECTOR / lanes);
    if (is_plain) {
        copy_lanes(result.bytes + place(target, 0) * target.size, target.bytes() / lanes, converted, target.size,
                   target.size, lanes);
    }
    for (uint32_t lane = 0; !is_plain && lane < lanes; lane++) {
        const uint32_t read = place(source, lane), written = place(target, lane);
        if (bit(mask.undefined, read * source.mask_step)) {
            result.taint(written, mask.origin);
        } else if (bit(mask.bits, read * source.mask_step)) {
            copy_lane(result.bytes + written * target.size, converted + lane * target.size, target.size);
            if (input.tainted) result.taint(written, input.lane_poison(read));
        }
    }
    finish(result, to, nullptr, 0, cost_of(Op::Add, target.paired || source.paired ? I64 : I32, 0));
}

void reg_truncate(Format format, RoundMode round, Register *to, const Register *from, const Mask &mask) {
    require_simd("Truncate");
    const Layout layout(format);
    require_type("Truncate", layout.type, FLOATS | types(BF16));
    if (round == RoundMode::CAST_NONE || round > RoundMode::CAST_TRUNC)
        fail(Fault::BadParameter, "Truncate does not take this RoundMode");
    const Value input(layout, from);
    Value result(layout);
    result.depend_on(input);
    float values[MOST_LANES];
    convert(F32, layout.type, RoundMode::CAST_NONE, false, layout.lanes, values, input.bytes);
    for (uint32_t lane = 0; lane < layout.lanes; lane++) values[lane] = round_to_integer(values[lane], round);
    convert(layout.type, F32, RoundMode::CAST_RINT, !(core->settings.control & CoreSettings::FLOATS_OVERFLOW),
            layout.lanes, result.bytes, values);
    finish(result, to, &mask, 0, simple_cost(layout));
}

void reg_reduce(ReduceType kind, uint32_t group_bytes, Format to_format, Format from_format, Register *to,
                const Register *from, const Mask &mask) {
    require_simd("Reduce");
    const Layout target(to_format), source(from_format);
    const bool whole = group_bytes >= VECTOR;
    require_type("Reduce", source.type,
                 whole                 ? (FLOATS | INTEGERS) & OVER_8_BITS
                 : group_bytes < BLOCK ? FLOATS
                                       : (FLOATS | INTEGERS) & OVER_8_BITS & ~WIDE);
    const bool widens = kind == ReduceType::SUM && source.size == 2 && !is_float(source.type);
    require_type("the result of this Reduce", target.type,
                 types(!widens              ? source.type
                       : source.type == I16 ? I32
                                            : U32));

    const Value input(source, from);
    alignas(8) uint8_t widened[2 * VECTOR];
    if (widens) convert(target.type, source.type, RoundMode::CAST_NONE, false, source.lanes, widened, input.bytes);
    Value result(target);
    result.clear();
    result.lineage = joined(input.lineage, mask.lineage);
    const uint32_t group = group_bytes / source.size;
    for (uint32_t first = 0, out = 0; first < source.lanes; first += group, out++) {
        bool enabled[MOST_LANES];
        Origin origin = DEFINED;
        for (uint32_t lane = first; lane < first + group; lane++) {
            enabled[lane - first] = bit(mask.bits, lane * source.mask_step);
            if (bit(mask.undefined, lane * source.mask_step)) origin = mask.origin;
            else if (enabled[lane - first] && !origin) origin = input.lane_poison(lane);
        }
        const uint64_t index = reduce(kind, target.type, group, enabled, result.bytes + out * target.size,
                                      (widens ? widened : input.bytes) + first * target.size);
        result.taint(out, origin);
        if (!whole || kind == ReduceType::SUM) continue;
        copy_lane(result.bytes + target.size, &index, target.size);
        result.taint(1, origin);
    }
    finish(result, to, nullptr, 0, {costs.vector_reduce * source.registers(), costs.vector_slow_latency});
}

void reg_spread(Format format, bool highest, uint8_t flags, Register *to, const Register *from, const Mask &mask) {
    require_simd("Duplicate");
    const Layout layout(format);
    const Value input(layout, from);
    const uint32_t lane = highest ? layout.lanes - 1 : 0;
    Value result(layout);
    result.fill(input.bytes + lane * layout.size);
    result.taint_bytes(0, layout.bytes(), input.lane_poison(lane));
    result.lineage = input.lineage;
    finish(result, to, &mask, flags, simple_cost(layout));
}

void reg_interleave(Format format, bool undo, Register *to0, Register *to1, const Register *a, const Register *b) {
    require_simd("Interleave");
    const Layout layout(format);
    const Value inputs[2] = {{layout, a}, {layout, b}};
    Value results[2] = {Value(layout), Value(layout)};
    for (uint32_t i = 0; i < 2 * layout.lanes; i++) {
        // Element `i` of the two registers end to end, and its place among the even and the odd ones.
        const uint32_t whole = i / layout.lanes, at = i % layout.lanes * layout.size, split = i / 2 * layout.size;
        if (undo) results[i % 2].take(split, inputs[whole], at, layout.size);
        else results[whole].take(at, inputs[i % 2], split, layout.size);
    }
    for (int i = 0; i < 2; i++) {
        results[i].lineage = joined(inputs[0].lineage, inputs[1].lineage);
        finish(results[i], i ? to1 : to0, nullptr, 0, simple_cost(layout));
    }
}

void reg_resize(Format to_format, Format from_format, bool highest, Register *to, const Register *from) {
    require_simd("Pack or UnPack");
    const Layout target(to_format), source(from_format);
    const bool widens = target.size > source.size, is_signed = is_signed_integer(source.type);
    require_type("Pack or UnPack", source.type, INTEGERS);
    require_type("the result of this Pack or UnPack", target.type, widens && is_signed ? SIGNED : INTEGERS & ~SIGNED);
    const Value input(source, from);
    Value result(target);
    result.clear();
    result.lineage = input.lineage;
    const uint32_t lanes = smaller(target.lanes, source.lanes), narrow = smaller(target.size, source.size);
    const uint32_t half = highest && target.lanes != source.lanes ? lanes : 0;
    for (uint32_t lane = 0; lane < lanes; lane++) {
        const uint32_t read = widens ? lane + half : lane, offset = (widens ? lane : lane + half) * target.size;
        result.take(offset, input, read * source.size, narrow);
        if (!widens || !is_signed) continue;
        if (result.bytes[offset + narrow - 1] & 0x80) memset(result.bytes + offset + narrow, 0xff, narrow);
        result.taint(lane, input.lane_poison(read));
    }
    finish(result, to, nullptr, 0, simple_cost(target));
}

void reg_permute(Format format, Format index_format, Register *to, const Register *from, const Register *index) {
    require_simd("Gather");
    const Layout layout(format), indices(index_format);
    require_type("Gather between registers", layout.type, ~WIDE);
    require_type("the index of this Gather", indices.type, types(layout.size == 1 ? U8 : layout.size == 2 ? U16 : U32));
    const Value input(layout, from), places(indices, index);
    Value result(layout);
    result.lineage = input.lineage;
    for (uint32_t lane = 0; lane < layout.lanes; lane++) {
        // Indices count modulo the number of lanes, which their low byte decides.
        result.take(lane * layout.size, input, places.bytes[lane * layout.size] % layout.lanes * layout.size,
                    layout.size);
    }
    result.depend_on(places);
    finish(result, to, nullptr, 0, {costs.vector_reduce, costs.vector_latency});
}

}  // namespace ascsim
