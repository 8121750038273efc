// Copies in rows: DataCopy and DataCopyPad. NDDMA is in `nddma.cpp`.
#include "ascsim/dma.h"

#include <cstring>

#include "c_api/asc_simd.h"
#include "core.h"
#include "lanes.h"
#include "transfer.h"

namespace ascsim {
namespace {

constexpr int64_t MOST_ROWS = 4095, MOST_ROW_BYTES = (1 << 21) - 1;

// False if the copy moves nothing.
bool check_rows(const Rows &rows, bool inward) {
    require_scalar("a copy");
    if (rows.compact) require_3510("PaddingMode::Compact");
    require_range("blockCount", rows.count, 0, MOST_ROWS);
    require_range("blockLen in bytes", rows.bytes, 0, MOST_ROW_BYTES);
    if (rows.bytes % rows.element_bytes) {
        fail(Fault::BadParameter, "blockLen is %ld bytes, which is no whole number of %u-byte elements", rows.bytes,
             rows.element_bytes);
    }
    const bool wide = device.is_3510();
    require_range("the stride in global memory", rows.gm_gap, wide && inward ? -rows.bytes : 0,
                  wide ? (int64_t{1} << 40) - 1 : UINT32_MAX);
    require_range("the stride in UB", rows.ub_gap, 0, wide ? UINT16_MAX : UINT32_MAX);
    return rows.count && rows.bytes;
}

// Calls `visit(source offset, target offset)` for each turn of the loops that `SetLoopModePara` adds.
template <class Visit> void for_each_turn(bool inward, Visit visit) {
    const CopyLoops &loops = core->settings.copy_loops[inward];
    for (uint64_t outer = 0; outer < loops.size[1]; outer++) {
        for (uint64_t inner = 0; inner < loops.size[0]; inner++) {
            visit(outer * loops.source_pitch[1] + inner * loops.source_pitch[0],
                  outer * loops.target_pitch[1] + inner * loops.target_pitch[0]);
        }
    }
}

// A null value leaves the bytes undefined.
void pad(uint32_t offset, uint32_t bytes, const void *value, uint32_t element_bytes, Origin &filler) {
    if (!bytes) return;
    if (!value && !filler) filler = origin_here("it is the filler that a copy adds to a row");
    memset(&core->ub.poison[offset], value ? DEFINED : filler, bytes);
    for (uint32_t i = 0; value && i < bytes; i += element_bytes)
        memcpy(core->ub.data + offset + i, value, element_bytes);
}

}  // namespace

void store_bytes(const GmRange &target, const uint8_t *data, const Origin *poison) {
    if (const Origin origin = first_poison(poison, target.bytes)) {
        fail_undefined(origin, "a value that is copied to global memory");
    }
    const CoreSettings &settings = core->settings;
    if (settings.dma_atomic == Op::Move) {
        gm_track(target, GmUse::Write);
        gm_set_defined(target, true);
        memcpy(target.data(), data, target.bytes);
        return;
    }
    gm_track(target, GmUse::Atomic);
    if (gm_first_undefined(target) < target.bytes) {
        fail(Fault::Uninitialised, "an atomic copy updates global memory that nothing has written");
    }
    for (uint64_t done = 0; done < target.bytes; done += VECTOR) {
        const uint32_t lanes = smaller<uint64_t>(VECTOR, target.bytes - done) / size_of(settings.dma_atomic_type);
        uint8_t *at = target.data() + done;
        compute(settings.dma_atomic, settings.dma_atomic_type, 0, lanes, at, {at, data + done, nullptr});
    }
}

void copy_in(const LocalView &to, const GmView &from, const Rows &rows, const Padding &padding) {
    const bool moves = check_rows(rows, true);
    const uint32_t left = rows.compact ? 0 : padding.left * rows.element_bytes;
    const uint32_t right = rows.compact ? 0 : padding.right * rows.element_bytes;
    require_range("leftPadding in bytes", left, 0, BLOCK);
    require_range("rightPadding in bytes", right, 0, BLOCK);
    if (rows.element_bytes == 8 && padding.value && *(const uint64_t *)padding.value) {
        fail(Fault::BadParameter, "the padding value of a 64-bit type must be 0");
    }
    if (!moves) return;
    if (to.memory != Hardware::UB) return copy_rows_to_l1(to, from, rows, padding);
    const CoreSettings &settings = core->settings;
    const void *value = padding.value ? padding.value : settings.has_pad_value ? &settings.pad_value : nullptr;
    // Without padding the vendor promises no value for the filler, though its examples rely on one for dav-3510.
    if (!left && !right && !device.is_3510()) value = nullptr;

    Ub &ub = core->ub;
    Transfer transfer(PIPE_MTE2, from.reads_bypass_l2);
    const uint64_t row_span = rows.compact ? rows.bytes : round_up(left + rows.bytes + right, BLOCK);
    const uint64_t pitch = row_span + (rows.compact ? 0 : rows.ub_gap * BLOCK);
    const uint64_t span = round_up((rows.count - 1) * pitch + row_span, BLOCK);
    Origin filler = DEFINED;
    for_each_turn(true, [&](uint64_t source_offset, uint64_t target_offset) {
        ub.require_aligned(to.address + target_offset, BLOCK, "the target of a copy");
        const uint32_t start = ub.locate(to.address + target_offset, span, to.end, "the target of a copy");
        for (int64_t row = 0; row < rows.count; row++) {
            const uint8_t *address = from.address + source_offset + row * (rows.bytes + rows.gm_gap);
            const GmRange source = gm_locate(address, rows.bytes, "the source of a copy");
            const uint32_t first = start + row * pitch, body = first + left, body_end = body + rows.bytes;
            const uint32_t end = row + 1 == rows.count ? start + span : first + row_span;
            ub.track(first, end - first, true);
            gm_track(source, GmUse::Read);
            transfer.add(source);
            load_bytes(body, source);
            pad(first, left, value, rows.element_bytes, filler);
            pad(body_end, end - body_end, value, rows.element_bytes, filler);
        }
    });
    transfer.finish("copy in");
}

void copy_out(const GmView &to, const LocalView &from, const Rows &rows) {
    if (!check_rows(rows, false)) return;
    if (from.memory != Hardware::UB) return copy_rows_from_l1(to, from, rows);
    Ub &ub = core->ub;
    Transfer transfer(PIPE_MTE3, to.writes_bypass_l2);
    const uint64_t pitch = rows.compact ? rows.bytes : round_up(rows.bytes, BLOCK) + rows.ub_gap * BLOCK;
    for_each_turn(false, [&](uint64_t source_offset, uint64_t target_offset) {
        ub.require_aligned(from.address + source_offset, BLOCK, "the source of a copy");
        const uint32_t start = ub.locate(from.address + source_offset, (rows.count - 1) * pitch + rows.bytes, from.end,
                                         "the source of a copy");
        for (int64_t row = 0; row < rows.count; row++) {
            const uint8_t *address = to.address + target_offset + row * (rows.bytes + rows.gm_gap);
            const GmRange target = gm_locate(address, rows.bytes, "the target of a copy");
            const uint32_t offset = start + row * pitch;
            ub.track(offset, rows.bytes, false);
            store_bytes(target, ub.data + offset, &ub.poison[offset]);
            transfer.add(target);
        }
    });
    transfer.finish("copy out");
}

void copy_within_core(const LocalView &to, const LocalView &from, const LocalRows &copy) {
    require_scalar("a copy");
    require_range("blockCount", copy.count, 0, MOST_ROWS);
    if (copy.to_type != copy.from_type && to.memory != Hardware::BIAS) {
        fail(Fault::Unsupported, "only a copy to the bias table converts its elements");
    }
    if (to.memory != Hardware::UB || from.memory != Hardware::UB) return copy_cube_rows(to, from, copy);
    const auto [rows, blocks, from_gap, to_gap, to_type, from_type] = copy;
    Ub &ub = core->ub;
    ub.require_aligned(to.address, BLOCK, "the target of a copy");
    ub.require_aligned(from.address, BLOCK, "the source of a copy");
    core->now = core->pipes.issue(PIPE_V);
    const uint32_t bytes = blocks * BLOCK;
    for (int64_t row = 0; row < rows; row++) {
        const uint32_t source =
            ub.locate(from.address + row * (bytes + from_gap * BLOCK), bytes, from.end, "the source of a copy");
        const uint32_t target =
            ub.locate(to.address + row * (bytes + to_gap * BLOCK), bytes, to.end, "the target of a copy");
        if (source != target && source < target + bytes && target < source + bytes) {
            fail(Fault::Overlap, "the source and the target of a copy within UB overlap in part");
        }
        ub.track(source, bytes, false);
        ub.track(target, bytes, true);
        memmove(ub.data + target, ub.data + source, bytes);
        memmove(&ub.poison[target], &ub.poison[source], bytes);
    }
    const float vectors = rows * (round_up(bytes, VECTOR) / VECTOR);
    core->pipes.retire(
        {Instruction::Work, PIPE_V, 0, "copy within UB", 0, costs.vector_start + 2 * vectors * costs.vector_access});
}

Rows rows_by_pitch(int64_t count, int64_t bytes, uint32_t padding, int64_t gm_pitch, int64_t ub_pitch,
                   uint32_t element_bytes) {
    require_3510("this form of the C API's copies");
    if (count == 1) return {count, bytes, 0, 0, element_bytes, false};
    const bool compact = ub_pitch == bytes && bytes % BLOCK;
    if (!compact && ub_pitch % BLOCK)
        fail(Fault::Misaligned, "a pitch of %ld bytes in UB is no multiple of %u", ub_pitch, BLOCK);
    const int64_t ub_gap = compact ? 0 : (ub_pitch - int64_t(round_up(bytes + padding * element_bytes, BLOCK))) / BLOCK;
    return {count, bytes, gm_pitch - bytes, ub_gap, element_bytes, compact};
}

void set_pad_value(const void *value, size_t bytes) {
    require_scalar("SetPadValue");
    core->settings.has_pad_value = true;
    memcpy(&core->settings.pad_value, value, bytes);
}

void set_copy_loops(bool inward, const CopyLoops &loops) {
    require_scalar("SetLoopModePara");
    require_3510("SetLoopModePara");
    for (int i = 0; i < 2; i++) {
        require_range("a loop's size", loops.size[i], 0, MOST_ROW_BYTES);
        require_range("a loop's stride in UB", (inward ? loops.target_pitch : loops.source_pitch)[i], 0,
                      MOST_ROW_BYTES);
        require_range("a loop's stride in global memory", (inward ? loops.source_pitch : loops.target_pitch)[i], 0,
                      (int64_t{1} << 40) - 1);
    }
    core->settings.copy_loops[inward] = loops;
}

void set_dma_atomic(Op op, Type type) {
    require_scalar("an atomic mode");
    if (op != Op::Move) require_type("an atomic copy", type, types(I8, I16, I32, F16, BF16, F32));
    core->settings.dma_atomic = op;
    core->settings.dma_atomic_type = type;
}

}  // namespace ascsim
