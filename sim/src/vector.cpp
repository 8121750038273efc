// The calls of the memory-based vector API. Types are those of dav-2201, which dav-3510 takes too.
#include "ascsim/vector.h"

#include "vector_call.h"

namespace ascsim {
namespace {

using AscendC::ReduceOrder, AscendC::SELMODE;

constexpr TypeSet ARITHMETIC = FLOATS | types(I16, I32), MOVABLE = NUMBERS & ~BYTES & ~WIDE;

TypeSet vector_types(Op op) {
    switch (op) {
    case Op::Add:
    case Op::Sub:
    case Op::Mul:
    case Op::Max:
    case Op::Min: return ARITHMETIC;
    case Op::And:
    case Op::Or:
    case Op::Not: return types(I16, U16);
    case Op::ShiftLeft:
    case Op::ShiftRight: return types(I16, U16, I32, U32);
    case Op::Relu: return FLOATS | types(I32);
    case Op::Move: return device.is_3510() ? NUMBERS : MOVABLE;
    default: return FLOATS;
    }
}

// The bits of a byte of UB that are undefined.
uint8_t unknown_bits(uint32_t offset) {
    const Origin origin = core->ub.poison[offset];
    return origin == SOME_BITS ? core->ub.unknown_bits[offset] : origin ? 0xff : 0;
}

void write_bits(uint32_t offset, uint8_t unknown, Origin origin) {
    core->ub.poison[offset] = unknown == 0xff ? origin : unknown ? SOME_BITS : DEFINED;
    core->ub.unknown_bits[offset] = unknown;
}

// Logic keeps track of single bits, because the last byte of a comparison mixes real lanes with those past the tail.
void write_logic(VectorCall &call, Op op, const Strided &to, const Value &result, const Strided *const (&sources)[2],
                 const Value *const (&values)[2]) {
    uint8_t unknown[2][VECTOR] = {};
    for (int i = 0; i < 2; i++) {
        if (!values[i]->tainted) continue;
        call.for_each_run(*sources[i], false, true, [&](uint32_t offset, uint32_t at, uint32_t bytes) {
            for (uint32_t j = 0; j < bytes; j++) unknown[i][at + j] = unknown_bits(offset + j);
        });
    }
    call.for_each_run(to, true, false, [&](uint32_t offset, uint32_t at, uint32_t bytes) {
        memcpy(core->ub.data + offset, result.bytes + at, bytes);
        for (uint32_t j = at; j < at + bytes; j++) {
            // A known 0 decides an And, and a known 1 an Or.
            auto deciding = [&](int i) {
                return ~unknown[i][j] & (op == Op::And ? ~values[i]->bytes[j] : op == Op::Or ? values[i]->bytes[j] : 0);
            };
            write_bits(offset + j - at, (unknown[0][j] | unknown[1][j]) & ~deciding(0) & ~deciding(1),
                       result.poison[j]);
        }
    });
}

// The rounding modes that a cast takes, one bit for each.
uint32_t cast_modes(Type to, Type from) {
    constexpr uint32_t NONE = 1, ROUNDING = 0b111110, ODD = 0b1000000;
    struct Row {
        Type from;
        TypeSet to;
        uint32_t modes;
    };
    static constexpr Row rows[] = {
        {I8, types(F16), NONE},
        {U8, types(F16), NONE},
        {I16, types(F16), NONE | ROUNDING},
        {I16, types(F32), NONE},
        {I32, types(I16, I64), NONE},
        {I32, types(F32), NONE | ROUNDING},
        {I64, types(I32), NONE},
        {I64, types(F32), ROUNDING},
        {F16, types(I8, U8), NONE | ROUNDING},
        {F16, types(I16, I32), ROUNDING},
        {F16, types(F32), NONE},
        {BF16, types(I32), ROUNDING},
        {BF16, types(F32), NONE},
        {F32, types(I16, I32, I64, BF16, F32), ROUNDING},
        {F32, types(F16), NONE | ROUNDING | ODD},
    };
    for (const Row &row : rows) {
        if (row.from == from && row.to >> to & 1) return row.modes;
    }
    return 0;
}

void write_result(VectorCall &call, const LocalView &to, uint64_t start, const void *value, uint32_t bytes,
                  Origin origin) {
    const uint32_t offset = call.claim(to, start, bytes, true);
    memcpy(core->ub.data + offset, value, bytes);
    memset(&core->ub.poison[offset], origin, bytes);
}

// On dav-2201 no comparison holds of NaN, not even NE.
void drop_unordered(const Layout &layout, bool *holds, const Value &a, const Value &b) {
    for (const Value *operand : {&a, &b}) {
        bool is_number[MOST_LANES];
        compare(CMPMODE::EQ, layout.type, layout.lanes, is_number, operand->bytes, operand->bytes);
        for (uint32_t lane = 0; lane < layout.lanes; lane++) holds[lane] &= is_number[lane];
    }
}

// On dav-2201 Select keeps its scalar, or the address of its bits, just past the UB that kernels normally get.
void spoil_select_scratch(uint32_t element_bytes) {
    constexpr uint32_t SCRATCH = 184 << 10;
    if (device.is_3510() || device.ub_bytes <= SCRATCH) return;
    const uint32_t bytes = smaller(32 * element_bytes, device.ub_bytes - SCRATCH);
    memset(&core->ub.poison[SCRATCH], origin_here("Select used its place in UB as scratch"), bytes);
}

}  // namespace

void vector_op(const char *name, Op op, const Extent &extent, const Strided &to, const Strided &a, const Strided &b) {
    require_type(name, to.type, vector_types(op));
    const Layout layout(to.type);
    if (op == Op::ShiftLeft || op == Op::ShiftRight) {
        require_range("the shift", layout.size == 2 ? *(const int16_t *)b.scalar : *(const int32_t *)b.scalar, 0,
                      8 * layout.size);
    }
    if (op == Op::Move) require_range("a repeat stride", larger(to.repeat_stride, a.repeat_stride), 0, 4095);
    const bool binary = b.type != OtherType, reads_target = op == Op::MulAddDst || op == Op::MulDstAdd;
    const bool is_logic = op == Op::And || op == Op::Or || op == Op::Not || op == Op::Move;
    // The one documented way for repeats to feed each other: the second source is a target that does not move.
    const bool accumulates =
        op <= Op::Min && op != Op::Div && to.type != I16 && (b.repeat_stride == 0 || to.repeat_stride == 0);
    Value first(layout), second(layout), old(layout);
    // The vendor's table gives MulAddDst half the rate of Axpy, its form with a scalar.
    const bool is_halved = op == Op::MulAddDst && !b.scalar && !device.is_3510();
    const float issue = is_halved ? costs.vector_slow : cost_of(op, to.type, 0).issue;
    for (VectorCall call(name, extent, layout.size, issue); call.next();) {
        call.check_overlap(to, a);
        call.check_overlap(to, b);
        call.read(first, a);
        if (binary) call.read(second, b, accumulates);
        if (reads_target) call.read(old, to);
        Value result(layout);
        compute(op, to.type, 0, layout.lanes, result.bytes,
                {first.bytes, binary ? second.bytes : nullptr, reads_target ? old.bytes : nullptr});
        for (const Value *source : {&first, &second, &old}) result.depend_on(*source);
        if (is_logic && result.tainted) write_logic(call, op, to, result, {&a, &b}, {&first, &second});
        else call.write(to, result);
    }
}

void vector_cast(RoundMode round, const Extent &extent, const Strided &to, const Strided &from) {
    const uint32_t modes = cast_modes(to.type, from.type);
    if (round > RoundMode::CAST_ODD || !(modes >> int(round) & 1)) {
        fail(modes ? Fault::BadParameter : Fault::Unsupported, "Cast from %s to %s %s on dav-%u", name_of(from.type),
             name_of(to.type), modes ? "does not take this RoundMode" : "does not exist", device.arch);
    }
    const Layout target(to.type), source(from.type);
    Value input(source);
    for (VectorCall call("Cast", extent, larger(target.size, source.size), costs.vector_simple); call.next();) {
        call.check_overlap(to, from);
        call.read(input, from);
        Value result(target);
        if (to.type == from.type) {
            for (uint32_t i = 0; i < call.lanes(); i++) {
                const float whole = round_to_integer(((const float *)input.bytes)[i], round);
                // The vendor documents that dav-2201 turns -0 into +0.
                ((float *)result.bytes)[i] = whole == 0 && !device.is_3510() ? 0.0f : whole;
            }
        } else {
            convert(to.type, from.type, round, cast_saturates(to.type, false), call.lanes(), result.bytes, input.bytes);
        }
        for (uint32_t i = 0; input.tainted && i < call.lanes(); i++) result.taint(i, input.lane_poison(i));
        call.write(to, result);
    }
}

void vector_compare(CMPMODE mode, const Extent &extent, const LocalView &bits, const Strided &a, const Strided &b) {
    require_type(mode == CMPMODE::EQ ? "Compare" : "Compare, other than for EQ,", a.type,
                 device.is_3510() ? NUMBERS : FLOATS | (mode == CMPMODE::EQ ? types(I32) : 0));
    const Layout layout(a.type);
    if (extent.is_count && extent.mask.first % layout.lanes) {
        fail(Fault::BadParameter, "Compare skips what does not fill 256 bytes; its count must be a multiple of %u",
             layout.lanes);
    }
    Value first(layout), second(layout);
    // The mask of the strided form has no effect.
    for (VectorCall call("Compare", extent.is_count ? extent : Extent(layout.lanes, extent.repeats), layout.size,
                         costs.vector_simple);
         call.next();) {
        core->ub.require_aligned(bits.address, BLOCK, "the result of Compare");
        call.read(first, a);
        call.read(second, b);
        first.depend_on(second);
        bool holds[MOST_LANES];
        compare(mode, a.type, layout.lanes, holds, first.bytes, second.bytes);
        if (mode == CMPMODE::NE && !device.is_3510()) drop_unordered(layout, holds, first, second);
        const uint32_t bytes = layout.lanes / 8, offset = call.claim(bits, call.repeat() * bytes, bytes, true);
        for (uint32_t byte = 0; byte < bytes; byte++) {
            uint8_t found = 0, unknown = 0;
            for (uint32_t i = 0; i < 8; i++)
                found |= holds[8 * byte + i] << i, unknown |= bool(first.lane_poison(8 * byte + i)) << i;
            core->ub.data[offset + byte] = found;
            write_bits(offset + byte, unknown, first.lane_poison(8 * byte));
        }
    }
}

void vector_select(SELMODE mode, const Extent &extent, const LocalView &bits, const Strided &to, const Strided &a,
                   const Strided &b) {
    require_type("Select", to.type, device.is_3510() ? NUMBERS : FLOATS);
    if ((mode == SELMODE::VSEL_TENSOR_SCALAR_MODE) != (b.scalar != nullptr)) {
        fail(Fault::BadParameter, "Select takes a scalar in VSEL_TENSOR_SCALAR_MODE, and only then");
    }
    const Layout layout(to.type);
    if (mode != SELMODE::VSEL_CMPMASK_SPR) spoil_select_scratch(b.scalar ? layout.size : sizeof(uint32_t));
    Value set(layout), clear(layout);
    for (VectorCall call("Select", extent, layout.size, costs.vector_simple); call.next();) {
        // The scratch is filled by an instruction of its own.
        if (call.repeat() == 0 && mode != SELMODE::VSEL_CMPMASK_SPR) call.start_again();
        core->ub.require_aligned(bits.address, BLOCK, "the mask of Select");
        call.check_overlap(to, a);
        call.check_overlap(to, b);
        call.read(set, a);
        call.read(clear, b);
        uint32_t used = layout.lanes;
        while (used && !call.is_enabled(used - 1)) used--;
        const uint32_t start = mode == SELMODE::VSEL_CMPMASK_SPR ? 0 : call.repeat() * layout.lanes / 8;
        const uint32_t offset = call.claim(bits, start, round_up(used, 8) / 8, false);
        for (uint32_t lane = 0; lane < used; lane++) {
            const uint32_t byte = offset + lane / 8;
            if (unknown_bits(byte) >> lane % 8 & 1) set.taint(lane, core->ub.poison[byte]);
            else if (!(core->ub.data[byte] >> lane % 8 & 1))
                set.take(lane * layout.size, clear, lane * layout.size, layout.size);
        }
        call.write(to, set);
    }
}

void vector_index(const Extent &extent, const Strided &to, const void *first) {
    require_type("CreateVecIndex", to.type, ARITHMETIC);
    const Layout layout(to.type);
    Value start(layout), result(layout);
    start.fill(first);
    if (!device.is_3510()) {
        // The scalar unit writes the first block, and vector additions do the rest.
        require_scalar("CreateVecIndex");
        if (!core->settings.has_tpipe) {
            fail(Fault::WrongContext,
                 "on dav-2201 CreateVecIndex takes an event id from a TPipe, and there is none; "
                 "construct one, or if ascfuse generated this kernel, compile the model again");
        }
        const uint32_t offset = core->ub.locate(to.view.address, BLOCK, to.view.end, "CreateVecIndex");
        core->now = core->pipes.scalar_access(BLOCK / layout.size * costs.scalar_access);
        core->ub.track(offset, BLOCK, true);
        core->pipes.order(PIPE_S, PIPE_V);
    }
    for (VectorCall call("CreateVecIndex", extent, layout.size, costs.vector_simple); call.next();) {
        int32_t steps[MOST_LANES];
        for (uint32_t lane = 0; lane < layout.lanes; lane++) steps[lane] = call.repeat() * layout.lanes + lane;
        convert(to.type, I32, RoundMode::CAST_RINT, false, layout.lanes, result.bytes, steps);
        compute(Op::Add, to.type, 0, layout.lanes, result.bytes, {result.bytes, start.bytes, nullptr});
        call.write(to, result);
    }
}

void vector_gather(const Extent &extent, const Strided &to, const LocalView &from, const Strided &offsets,
                   uint32_t base) {
    require_type("Gather", to.type, MOVABLE);
    const Layout layout(to.type);
    // The vendor's count form keeps its repeats in a byte.
    if (extent.is_count && !device.is_3510())
        require_range("the count of Gather", extent.mask.first, 0, 256 * layout.lanes - 1);
    if (to.view.address == from.address) fail(Fault::Overlap, "Gather cannot work in place");
    const Strided dense_offsets(AscendC::LocalTensor<uint32_t>(offsets.view), 1, layout.lanes * 4 / BLOCK);
    Value places(Layout(U32 | PAIRED));
    for (VectorCall call("Gather", extent, layout.size, costs.vector_gather * layout.lanes / 64); call.next();) {
        Ub &ub = core->ub;
        ub.require_aligned(from.address, BLOCK, "the source of Gather");
        // The count form takes its tail in a second instruction.
        if (extent.is_count && call.repeat() > 0 && !call.is_enabled(layout.lanes - 1)) call.start_again();
        call.read(places, dense_offsets);
        Value result(layout);
        for (uint32_t lane = 0; lane < layout.lanes; lane++) {
            if (!call.is_enabled(lane)) continue;
            if (const Origin origin = places.lane_poison(lane)) fail_undefined(origin, "an offset of Gather");
            const uint64_t start = uint64_t{base} + ((const uint32_t *)places.bytes)[lane];
            ub.require_aligned(from.address + start, layout.size, "an element of Gather, whose offsets count bytes,");
            const uint32_t offset = call.claim(from, start, layout.size, false);
            copy_lane(result.bytes + lane * layout.size, ub.data + offset, layout.size);
            if (first_poison(&ub.poison[offset], layout.size))
                result.load_poison(lane * layout.size, offset, layout.size);
        }
        call.write(to, result);
    }
}

// Patterns 1 and 2 keep every second element, 3 to 6 every fourth, and 7 all. What is kept lies densely.
uint64_t vector_pick(uint8_t pattern, bool counts, int64_t repeats, const LocalView &to, const Strided &from) {
    require_type("GatherMask", from.type, MOVABLE);
    require_range("the pattern of GatherMask", pattern, 1, 7);
    if (counts) fail(Fault::Unsupported, "the counter mode of GatherMask is not simulated");
    const Layout layout(from.type);
    const uint32_t period = pattern <= 2 ? 2 : pattern <= 6 ? 4 : 1;
    const uint32_t first = pattern <= 2 ? pattern - 1 : pattern <= 6 ? pattern - 3 : 0;
    const uint32_t kept = layout.lanes / period;
    Value input(layout);
    for (VectorCall call("GatherMask", {layout.lanes, repeats}, layout.size, costs.vector_slow); call.next();) {
        Ub &ub = core->ub;
        ub.require_aligned(to.address, BLOCK, "the result of GatherMask");
        call.read(input, from);
        const uint32_t start = call.claim(to, call.repeat() * kept * layout.size, kept * layout.size, true);
        for (uint32_t i = 0; i < kept; i++) {
            const uint32_t lane = first + i * period, offset = start + i * layout.size;
            copy_lane(ub.data + offset, input.bytes + lane * layout.size, layout.size);
            memset(&ub.poison[offset], input.lane_poison(lane), layout.size);
        }
    }
    return repeats * kept;
}

void vector_spread_blocks(int64_t repeats, const Strided &to, const LocalView &from) {
    require_type("Brcb", to.type, MOVABLE);
    if (to.view.address == from.address) fail(Fault::Overlap, "Brcb cannot work in place");
    const Layout layout(to.type);
    constexpr uint32_t BLOCKS = VECTOR / BLOCK;
    for (VectorCall call("Brcb", {layout.lanes, repeats}, layout.size, costs.vector_simple); call.next();) {
        const Ub &ub = core->ub;
        ub.require_aligned(from.address, BLOCK, "the source of Brcb");
        const uint32_t start = call.claim(from, call.repeat() * BLOCKS * layout.size, BLOCKS * layout.size, false);
        Value result(layout);
        for (uint32_t block = 0; block < BLOCKS; block++) {
            const uint32_t offset = start + block * layout.size;
            for (uint32_t i = 0; i < BLOCK; i += layout.size)
                copy_lane(result.bytes + block * BLOCK + i, ub.data + offset, layout.size);
            result.taint_bytes(block * BLOCK, BLOCK, first_poison(&ub.poison[offset], layout.size));
        }
        call.write(to, result);
    }
}

void vector_reduce(ReduceType kind, ReduceUnit unit, ReduceOrder order, const Extent &extent, const Strided &to,
                   const Strided &from) {
    static const char *const names[] = {"ReducePairElem", "ReduceDataBlock", "ReduceRepeat"};
    const char *name = names[int(unit)];
    require_type(name, to.type, FLOATS);
    for (const int64_t stride : {to.repeat_stride, from.block_stride, from.repeat_stride})
        require_range("a stride", stride, 0, UINT16_MAX);
    if (unit == ReduceUnit::Pair && kind != ReduceType::SUM) fail(Fault::Unsupported, "ReducePairElem only sums");
    const Layout layout(to.type);
    if (unit != ReduceUnit::Repeat || kind == ReduceType::SUM) order = ReduceOrder::ORDER_ONLY_VALUE;
    const uint32_t size = layout.size, group = unit == ReduceUnit::Pair    ? 2
                                               : unit == ReduceUnit::Block ? BLOCK / size
                                                                           : layout.lanes;
    const uint32_t result_bytes = order == ReduceOrder::ORDER_ONLY_VALUE   ? size
                                  : order == ReduceOrder::ORDER_ONLY_INDEX ? 4
                                                                           : 2 * size;
    const uint32_t repeat_bytes = layout.lanes / group * result_bytes;
    Value input(layout);
    const bool is_slow = unit == ReduceUnit::Repeat || (unit == ReduceUnit::Block && size == 2 && !device.is_3510());
    for (VectorCall call(name, extent, size, is_slow ? costs.vector_reduce : costs.vector_simple); call.next();) {
        core->ub.require_aligned(to.view.address, smaller(repeat_bytes, BLOCK), "the result of a reduction");
        call.read(input, from);
        for (uint32_t first = 0; first < layout.lanes; first += group) {
            bool enabled[MOST_LANES], any = false;
            for (uint32_t i = 0; i < group; i++) any |= enabled[i] = call.is_enabled(first + i);
            // Where no lane takes part, dav-2201 leaves the result as it was.
            if (!any && (unit == ReduceUnit::Repeat || !device.is_3510())) continue;
            uint64_t value = 0;
            const uint64_t index = reduce(kind, to.type, group, enabled, &value, input.bytes + first * size);
            const uint64_t results[] = {value | index << 8 * size, index | value << 8 * size, value, index};
            const Origin origin = input.tainted ? first_poison(input.poison + first * size, group * size) : DEFINED;
            write_result(call, to.view, call.repeat() * to.repeat_stride * repeat_bytes + first / group * result_bytes,
                         &results[int(order)], result_bytes, origin);
        }
    }
}

// Element `j` of source block `i` becomes element `i` of row `j`. A row is one target block, or two, or half of one.
void vector_transpose(Type type, const uint64_t *to, const uint64_t *from,
                      const AscendC::TransDataTo5HDParams &params) {
    constexpr uint32_t BLOCKS = AscendC::NCHW_CONV_ADDR_LIST_SIZE;
    require_type("TransDataTo5HD", type, (INTEGERS & ~WIDE) | FLOATS | (device.is_3510() ? types(BF16) : 0));
    const uint32_t size = size_of(type), rows = smaller(BLOCKS, BLOCK / size);
    const uint32_t from_start = size == 1 && params.srcHighHalf ? BLOCK / 2 : 0,
                   to_start = size == 1 && params.dstHighHalf ? BLOCK / 2 : 0;
    for (VectorCall call("TransDataTo5HD", {1, params.repeatTimes}, size, 2 * costs.vector_simple); call.next();) {
        Ub &ub = core->ub;
        // With a single repeat, the strides offset it.
        const uint64_t step = (params.repeatTimes == 1 ? 1 : call.repeat()) * BLOCK;
        uint8_t data[BLOCKS][BLOCK];
        Origin poison[BLOCKS][BLOCK];
        uint32_t targets[BLOCKS];
        for (uint32_t i = 0; i < BLOCKS; i++) {
            const uint32_t offset = call.claim_block((const void *)(from[i] + step * params.srcRepStride), false);
            memcpy(data[i], ub.data + offset, BLOCK);
            memcpy(poison[i], &ub.poison[offset], BLOCK);
        }
        for (uint32_t i = 0; i < BLOCKS; i++)
            targets[i] = call.claim_block((const void *)(to[i] + step * params.dstRepStride), true);
        for (uint32_t row = 0; row < rows; row++) {
            for (uint32_t i = 0; i < BLOCKS; i++) {
                const uint32_t offset =
                    size == 4 ? targets[2 * row + i / 8] + i % 8 * size : targets[row] + to_start + i * size;
                copy_lane(ub.data + offset, data[i] + from_start + row * size, size);
                copy_lane(&ub.poison[offset], poison[i] + from_start + row * size, size);
            }
        }
    }
}

}  // namespace ascsim
