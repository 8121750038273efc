#include "cube_memory.h"

#include <cstdio>
#include <cstring>

#include "core.h"

namespace ascsim {
namespace {

const char *const MEMORY_NAMES[] = {"global memory",   "UB", "L1", "L0A", "L0B", "L0C", "the bias table",
                                    "Fixpipe's buffer"};
constexpr uint32_t KEEPS_UNITS = 2, HANDS_UNITS_OVER = 3;

}  // namespace

CubeMemory::CubeMemory(Hardware kind, uint32_t bytes, uint32_t granule)
    : kind(kind),
      name(MEMORY_NAMES[int(kind)]),
      data(bytes),
      poison(bytes, cube_moves_data() ? UNWRITTEN_CUBE : DEFINED),
      granule_shift_(__builtin_ctz(granule)),
      uses_(round_up(bytes, granule) / granule) {}

void CubeMemory::begin_block() {
    if (cube_moves_data()) memset(poison.data(), UNWRITTEN_CUBE, used_bytes_);
    used_bytes_ = 0;
}

LocalView CubeMemory::declare_tensor(uint64_t offset, uint64_t bytes) {
    const size_t usable = kind == Hardware::L1 && launch.kind.vector_cores ? device.l1_bytes : data.size();
    if (offset + bytes > usable) {
        fail(Fault::OutOfBounds, "a LocalTensor covers bytes %lu to %lu of %s, but this kernel may use only %zu",
             offset, offset + bytes, name, usable);
    }
    const LocalView view = {data.data() + offset, data.data() + offset + bytes, kind};
    start_of(view, BLOCK, "a LocalTensor");
    return view;
}

uint32_t CubeMemory::start_of(const LocalView &view, uint32_t alignment, const char *what) const {
    if (view.memory != kind) {
        fail(Fault::BadParameter, "%s is in %s; it must be in %s", what, MEMORY_NAMES[int(view.memory)], name);
    }
    const int64_t offset = view.address - data.data();
    if (offset < 0 || offset > int64_t(data.size())) {
        fail(Fault::OutOfBounds, "%s starts at byte %ld of %s, which has only %zu", what, offset, name, data.size());
    }
    if (offset % alignment) {
        fail(Fault::Misaligned, "%s starts at byte %ld of %s, which is no multiple of %u", what, offset, name,
             alignment);
    }
    return offset;
}

void CubeMemory::require_within(const LocalView &view, int64_t offset, uint64_t bytes, const char *what) {
    const uint64_t end = smaller<uint64_t>(round_up(view.end - data.data(), BLOCK), data.size());
    if (offset < 0 || offset + bytes > end) {
        fail(Fault::OutOfBounds, "%s covers bytes %ld to %ld of %s, but its tensor ends at %ld", what, offset,
             offset + bytes, name, view.end - data.data());
    }
    used_bytes_ = larger<uint32_t>(used_bytes_, offset + bytes);
}

uint32_t CubeMemory::locate(const LocalView &view, uint32_t alignment, uint64_t bytes, const char *what) {
    const uint32_t offset = start_of(view, alignment, what);
    require_within(view, offset, bytes, what);
    return offset;
}

inline void CubeMemory::check(const Use &earlier, bool wrote, bool writes, uint32_t granule) const {
    if (core->pipes.has_finished(earlier.track, earlier.serial, core->now)) return;
    char place[48];
    snprintf(place, sizeof place, "byte %u of %s", granule << granule_shift_, name);
    fail_unordered(place, writes, {pipe_of(earlier.track), Track(earlier.track), earlier.serial, earlier.site}, wrote);
}

void CubeMemory::track_read(uint32_t offset, uint32_t bytes) {
    const Stamp &now = core->now;
    const Use use = {now.serial, now.site, now.track};
    const int reader = kind == Hardware::L1 && now.pipe != PIPE_MTE1;
    for (uint32_t i = offset >> granule_shift_; i << granule_shift_ < offset + bytes; i++) {
        check(uses_[i].write, true, false, i);
        uses_[i].reads[reader] = use;
    }
}

void CubeMemory::track_write(uint32_t offset, uint32_t bytes) {
    const Stamp &now = core->now;
    const Use use = {now.serial, now.site, now.track};
    for (uint32_t i = offset >> granule_shift_; i << granule_shift_ < offset + bytes; i++) {
        Uses &uses = uses_[i];
        if (uses.write.serial == now.serial && uses.write.track == now.track) {
            fail(Fault::Overlap, "one call writes byte %u of %s twice, in no fixed order", i << granule_shift_, name);
        }
        for (const Use &read : uses.reads) check(read, false, true, i);
        check(uses.write, true, true, i);
        uses.write = use;
    }
}

void CubeMemory::write(uint32_t offset, const uint8_t *values, const Origin *origins, uint32_t bytes) {
    track_write(offset, bytes);
    memcpy(&data[offset], values, bytes);
    memcpy(&poison[offset], origins, bytes);
}

void UnitFlags::begin_block() {
    units_.assign(units_.size(), {});
    changes_.clear();
}

void UnitFlags::await(uint32_t offset, uint32_t bytes, uint32_t unit_flag) {
    if (unit_flag == 0) return;
    if (unit_flag != KEEPS_UNITS && unit_flag != HANDS_UNITS_OVER) {
        fail(Fault::BadParameter, "unitFlag is %u; it must be 0, 2 or 3", unit_flag);
    }
    const bool reads = core->now.pipe == PIPE_FIX;
    for (uint32_t i = offset / FRACTAL; i * FRACTAL < offset + bytes && i < units_.size(); i++) {
        if (units_[i].is_full != reads) {
            fail(Fault::UnmatchedSync, "%s would hang at byte %u of L0C: no %s with unitFlag 3 has handed it over",
                 reads ? "Fixpipe" : "Mmad", i * FRACTAL, reads ? "Mmad" : "Fixpipe");
        }
        latest_change_ = larger(latest_change_, units_[i].change);
        awaited_.push_back(i);
    }
    // Changes to one state all come from one pipe, so the latest knows of the others.
    if (latest_change_) core->pipes.learn(core->now.pipe, changes_[latest_change_ - 1]);
}

void UnitFlags::hand_over(uint32_t unit_flag) {
    if (latest_change_) core->group.history.record.back().trails = changes_[latest_change_ - 1].index + 1;
    if (unit_flag == HANDS_UNITS_OVER) {
        changes_.push_back(core->pipes.last_work(core->now.pipe));
        for (const uint32_t i : awaited_) units_[i] = {core->now.pipe == PIPE_M, uint32_t(changes_.size())};
    }
    awaited_.clear();
    latest_change_ = 0;
}

void UnitFlags::empty_all() {
    for (Unit &unit : units_) {
        if (unit.is_full) unit = {};
    }
}

void UnitFlags::require_all_taken() const {
    for (size_t i = 0; i < units_.size(); i++) {
        if (!units_[i].is_full) continue;
        fail(Fault::UnmatchedSync, changes_[units_[i].change - 1].site,
             "the kernel ends with the unit flag of byte %zu of L0C set, which can hang the next one; a Fixpipe with "
             "unitFlag 3 must take all that Mmad handed over",
             i * FRACTAL);
    }
}

CubeMemories::CubeMemories()
    : memories{{Hardware::L1, device.l1_bytes + device.l1_reserved_bytes, BLOCK},
               {Hardware::L0A, device.l0a_bytes, FRACTAL},
               {Hardware::L0B, device.l0b_bytes, FRACTAL},
               {Hardware::L0C, device.l0c_bytes, SUM_ROW},
               {Hardware::BIAS, device.bias_bytes, 2 * BLOCK},
               {Hardware::FIXBUF, device.scale_bytes, 2 * BLOCK}} {}

void CubeMemories::begin_block() {
    for (CubeMemory &memory : memories) memory.begin_block();
    units.begin_block();
}

CubeMemory &cube_memory(Hardware kind) {
    if (kind < Hardware::L1) fail(Fault::BadParameter, "a LocalTensor cannot be in %s here", MEMORY_NAMES[int(kind)]);
    if (!launch.kind.cube_cores) {
        fail(Fault::WrongContext, "%s needs a kernel that is declared __cube__ or __mix__(1, 2)",
             MEMORY_NAMES[int(kind)]);
    }
    return core->group.cube->memories[int(kind) - int(Hardware::L1)];
}

void require_cube_core(const char *what) {
    require_scalar(what);
    if (core->member == CUBE) return;
    fail(Fault::WrongContext,
         "%s is used on a vector core; it belongs in a __cube__ kernel, or under `if ASCEND_IS_AIC`", what);
}

}  // namespace ascsim
