// One core's Unified Buffer: its bounds, which bytes hold a defined value, and who touched each of them last.
#pragma once

#include <vector>

#include "device.h"
#include "pipes.h"

namespace ascsim {

// Calls `visit(block, bytes)` for each block of a range, with one bit for each of the range's bytes in it.
template <class Visit> void for_each_block(uint32_t offset, uint32_t bytes, Visit visit) {
    for (const uint32_t end = offset + bytes; offset < end;) {
        const uint32_t block = offset / BLOCK, stop = smaller(end, (block + 1) * BLOCK);
        visit(block, uint32_t(bit_span(offset % BLOCK, stop - block * BLOCK)));
        offset = stop;
    }
}

// The origin of the first undefined byte, if there is one.
Origin first_poison(const Origin *poison, size_t bytes);

class Ub {
public:
    uint8_t *data;
    std::vector<Origin> poison;
    // Where the origin is SOME_BITS, which ones.
    std::vector<uint8_t> unknown_bits;

    explicit Ub(Member owner);
    void begin_block();

    LocalView declare_tensor(uint64_t offset, uint64_t bytes);
    // Once every pipe is idle UB may be laid out anew, so later tensors replace the ones that they overlap.
    void allow_new_layout() { freshly_declared_.assign(tensor_ends_.size(), false); }
    void *declare_static(const void *key, size_t bytes);
    void *dynamic_start();
    uint32_t static_bytes() const { return static_bytes_; }
    // From now on the block may use only what it declared, because SIMT's cache takes the rest.
    void share_with_simt();

    // Checks an access through a view, or through a bare pointer if `end` is null, and returns its offset.
    uint32_t locate(const void *address, uint64_t bytes, const uint8_t *end, const char *what);
    // The end of the tensors around an address, or null if no tensor was declared there.
    const uint8_t *tensor_end(const void *address) const;
    // How many of `bytes` at `offset` a register load really finds; it may harmlessly run past them.
    uint32_t loadable(uint32_t offset, uint32_t bytes) const;
    void require_aligned(const void *address, uint32_t alignment, const char *what) const;

    // Enters an access by the current instruction, which must be ordered after those that it conflicts with.
    void track(uint32_t offset, uint32_t bytes, bool write) {
        for_each_block(offset, bytes, [&](uint32_t block, uint32_t mask) { track_block(block, mask, write); });
    }
    void track_block(uint32_t block, uint32_t bytes, bool write);

private:
    struct Use {
        uint32_t serial, bytes;
        Site site;
    };
    // The four pipes of its own core, and then the Cube core's Fixpipe.
    static constexpr int FIXPIPE_USER = PIPE_MTE3 + 1;
    struct BlockUses {
        Use writes[FIXPIPE_USER + 1], reads[FIXPIPE_USER];
    };
    struct StaticArray {
        const void *key;
        uint32_t offset;
    };

    [[noreturn]] void fail_overflow(const char *what, int64_t offset, uint64_t bytes) const;
    uint32_t limit() const;

    Member owner_;
    std::vector<BlockUses> uses_;
    std::vector<uint32_t> tensor_ends_;
    // For each block, whether its tensor was declared since the last barrier on all pipes.
    std::vector<bool> freshly_declared_;
    std::vector<StaticArray> statics_;
    uint32_t static_bytes_ = 0, used_bytes_ = 0, tensor_bytes_ = 0;
    int64_t dynamic_offset_ = -1;
    bool shared_with_simt_ = false;
};

}  // namespace ascsim
