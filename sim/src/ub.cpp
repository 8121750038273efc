#include "ub.h"

#include <cstdio>
#include <cstring>

#include "ascsim/launch.h"
#include "core.h"

namespace ascsim {

Origin first_poison(const Origin *poison, size_t bytes) {
    Origin any = DEFINED;
    for (size_t i = 0; i < bytes; i++) any |= poison[i];
    if (any) {
        while (!*poison) poison++;
        return *poison;
    }
    return DEFINED;
}

Ub::Ub(Member owner) : owner_(owner) {
    static uint32_t made = 0;
    constexpr uintptr_t WINDOW = (GM_ZONE - UB_ZONE) / 65536;
    const uint32_t physical = device.ub_bytes + device.ub_reserved_bytes;
    data = map_at(UB_ZONE + made++ * WINDOW + WINDOW / 2, physical);
    if (!data) fail(Fault::Setup, "the host cannot map a core's UB; the simulator needs 47 address bits");
    poison.assign(physical, UNWRITTEN_UB);
    unknown_bits.resize(physical);
    uses_.resize(physical / BLOCK);
    tensor_ends_.resize(physical / BLOCK);
}

void Ub::begin_block() {
    memset(poison.data(), UNWRITTEN_UB, used_bytes_);
    memset(tensor_ends_.data(), 0, round_up(tensor_bytes_, BLOCK) / BLOCK * sizeof(uint32_t));
    allow_new_layout();
    statics_.clear();
    static_bytes_ = used_bytes_ = tensor_bytes_ = 0;
    dynamic_offset_ = -1;
    shared_with_simt_ = false;
}

uint32_t Ub::limit() const {
    return shared_with_simt_ ? static_bytes_ + round_up(launch.dynamic_ub_bytes, BLOCK) : device.ub_bytes;
}

void Ub::fail_overflow(const char *what, int64_t offset, uint64_t bytes) const {
    fail(Fault::UbOverflow, "%s covers bytes %ld to %ld of UB, but %s %u bytes", what, offset, offset + bytes,
         shared_with_simt_ ? "SIMT's cache takes all that the kernel and its launch do not declare, which is"
                           : "a kernel may use only",
         limit());
}

LocalView Ub::declare_tensor(uint64_t offset, uint64_t bytes) {
    require_aligned(data + offset, BLOCK, "a LocalTensor");
    if (offset + bytes > device.ub_bytes) fail_overflow("a LocalTensor", offset, bytes);
    // Copies and vector calls work in whole blocks, so the rest of its last block belongs to a tensor.
    const uint32_t end = round_up(offset + bytes, BLOCK);
    if (bytes && (tensor_ends_[offset / BLOCK] < end || !freshly_declared_[offset / BLOCK])) {
        for (uint32_t block = offset / BLOCK; block < end / BLOCK; block++) {
            tensor_ends_[block] = freshly_declared_[block] ? larger(tensor_ends_[block], end) : end;
            freshly_declared_[block] = true;
        }
        tensor_bytes_ = larger(tensor_bytes_, end);
    }
    return {data + offset, data + offset + bytes};
}

void *Ub::declare_static(const void *key, size_t bytes) {
    for (const StaticArray &array : statics_) {
        if (array.key == key) return data + array.offset;
    }
    // An array that is first reached after the dynamic part was placed goes above it.
    const uint32_t offset = static_bytes_ + (dynamic_offset_ < 0 ? 0 : round_up(launch.dynamic_ub_bytes, BLOCK));
    declare_tensor(offset, bytes);
    statics_.push_back({key, offset});
    static_bytes_ += round_up(bytes, BLOCK);
    if (shared_with_simt_) share_with_simt();
    return data + offset;
}

void *Ub::dynamic_start() {
    if (dynamic_offset_ < 0) dynamic_offset_ = static_bytes_;
    return data + dynamic_offset_;
}

void Ub::share_with_simt() {
    shared_with_simt_ = true;
    if (limit() > device.ub_bytes_beside_simt) {
        fail(Fault::UbOverflow, "the kernel declares %u bytes of UB; beside SIMT's cache there is room for %u", limit(),
             device.ub_bytes_beside_simt);
    }
    if (used_bytes_ > limit()) fail_overflow("what the kernel has used so far", 0, used_bytes_);
}

uint32_t Ub::locate(const void *address, uint64_t bytes, const uint8_t *end, const char *what) {
    if (!in_ub(address)) fail(Fault::OutOfBounds, "%s is at %p, which is not in UB", what, address);
    if (owner_ == CUBE) fail(Fault::WrongContext, "%s is in UB, which the Cube core lacks", what);
    const int64_t offset = (const uint8_t *)address - data;
    if (offset < 0 || offset + bytes > limit()) fail_overflow(what, offset, bytes);
    if (end && offset + bytes > round_up(end - data, BLOCK)) {
        fail(Fault::OutOfBounds, "%s covers bytes %ld to %ld of UB, but its tensor ends at %ld", what, offset,
             offset + bytes, end - data);
    }
    used_bytes_ = larger<uint32_t>(used_bytes_, offset + bytes);
    return offset;
}

const uint8_t *Ub::tensor_end(const void *address) const {
    const uint64_t block = uint64_t((const uint8_t *)address - data) / BLOCK;
    return block < tensor_ends_.size() && tensor_ends_[block] ? data + tensor_ends_[block] : nullptr;
}

uint32_t Ub::loadable(uint32_t offset, uint32_t bytes) const {
    if (offset + bytes > poison.size()) fail_overflow("a register load", offset, bytes);
    const uint32_t tensor = tensor_ends_[offset / BLOCK], end = tensor ? smaller(tensor, limit()) : limit();
    return offset < end ? smaller(bytes, end - offset) : 0;
}

void Ub::require_aligned(const void *address, uint32_t alignment, const char *what) const {
    if (uintptr_t(address) % alignment == 0 || !in_ub(address)) return;
    fail(Fault::Misaligned, "%s starts at byte %td of UB, which is no multiple of %u", what,
         (const uint8_t *)address - data, alignment);
}

void Ub::track_block(uint32_t block, uint32_t bytes, bool write) {
    const Stamp &now = core->now;
    BlockUses &uses = uses_[block];
    auto track = [&](int user) { return user == FIXPIPE_USER ? track_of(CUBE, PIPE_FIX) : track_of(owner_, user); };
    auto pending = [&](const Use &use, int user) { return !core->pipes.has_finished(track(user), use.serial, now); };
    auto check = [&](const Use *earlier, int users, bool wrote) {
        for (int user = 0; user < users; user++) {
            const Use &use = earlier[user];
            if (!(use.bytes & bytes) || !pending(use, user)) continue;
            char place[32];
            snprintf(place, sizeof place, "byte %u of UB", block * BLOCK + __builtin_ctz(use.bytes & bytes));
            fail_unordered(place, write, {pipe_of(track(user)), track(user), use.serial, use.site}, wrote);
        }
    };
    check(uses.writes, FIXPIPE_USER + 1, true);
    if (write) check(uses.reads, FIXPIPE_USER, false);
    const int user = smaller<int>(now.pipe, FIXPIPE_USER);
    Use &own = (write ? uses.writes : uses.reads)[user];
    // A pipe's unfinished uses of a block are kept as one, under the newest serial.
    own = {now.serial, own.serial == now.serial || pending(own, user) ? own.bytes | bytes : bytes, now.site};
}

// The calls of the API.

LocalView local_tensor(Hardware memory, uint64_t address, uint64_t bytes) {
    require_scalar("a LocalTensor");
    if (!core->settings.is_initialised) {
        fail(Fault::Uninitialised, "the core's modes are still those of the last kernel; call InitSocState first");
    }
    if (memory == Hardware::UB) return core->ub.declare_tensor(address, bytes);
    return cube_memory(memory).declare_tensor(address, bytes);
}

uint32_t ub_allocator_start() {
    require_scalar("LocalMemAllocator");
    return core->ub.static_bytes();
}

void *ub_element(const LocalView &view, uint64_t index, size_t size, bool write) {
    const char *what = write ? "SetValue" : "GetValue";
    require_scalar(what);
    if (view.memory != Hardware::UB || core->member == CUBE) {
        fail(Fault::WrongContext, "%s reaches only UB, and only from a vector core", what);
    }
    return core->ub.data + core->ub.locate(view.address + index * size, size, view.end, what);
}

void *static_ub(const void *key, size_t bytes) {
    require_device("a __ubuf__ array");
    return core->ub.declare_static(key, bytes);
}

void *dynamic_ub() {
    require_device("a __ubuf__ array");
    return core->ub.dynamic_start();
}

}  // namespace ascsim
