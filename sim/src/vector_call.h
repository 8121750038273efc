// One call of the memory-based vector API: its repeats, their lanes, the rules for their operands, and its time.
#pragma once

#include "ascsim/vector.h"
#include "simd.h"

namespace ascsim {

class VectorCall {
public:
    // A repeat covers 256 bytes of the widest operand, whose elements have `lane_bytes`.
    VectorCall(const char *name, const Extent &extent, uint32_t lane_bytes, float issue_cycles);
    ~VectorCall();

    // Moves on to the next repeat, if there is one.
    bool next();
    // On dav-2201 the vendor's code for some calls is two instructions, and each takes the time to start.
    void start_again() { cycles_ += device.is_3510() ? 0 : costs.vector_start; }
    uint32_t repeat() const { return repeat_; }
    uint32_t lanes() const { return lanes_; }
    bool is_enabled(uint32_t lane) const { return lane < prefix_ || (bits_ && bits_[lane / 64] >> lane % 64 & 1); }

    // The enabled lanes of an operand; the others are zero. `may_accumulate` lifts the rule that no repeat reads what
    // an earlier one wrote.
    void read(Value &value, const Strided &from, bool may_accumulate = false);
    void write(const Strided &to, const Value &value);
    // The device allows a source to be the target exactly, or to lie apart from it.
    void check_overlap(const Strided &to, const Strided &from) const;

    // For what does not lie in the blocks of a repeat. Both return the offset of the bytes, which the caller moves.
    uint32_t claim(const LocalView &view, uint64_t start, uint32_t bytes, bool write, bool may_accumulate = false);
    uint32_t claim_block(const void *address, bool write);

    // Calls `visit(offset in UB, offset in the lanes, bytes)` for each run of enabled lanes within a block.
    template <class Visit> void for_each_run(const Strided &operand, bool write, bool may_accumulate, Visit visit) {
        const uint32_t size = size_of(operand.type), per_block = BLOCK / size;
        core->ub.require_aligned(operand.view.address, BLOCK, name_);
        const uint64_t start = start_of(operand);
        for (uint32_t lane = 0, limit = bits_ ? lanes_ : prefix_, end; lane < limit; lane = end) {
            end = lane + 1;
            if (!is_enabled(lane)) continue;
            // Dense operands go in one piece.
            const uint32_t stop =
                operand.block_stride == 1 ? limit : smaller(limit, (lane / per_block + 1) * per_block);
            if (!bits_) end = stop;
            while (end < stop && is_enabled(end)) end++;
            const uint64_t place = start + lane / per_block * operand.block_stride * BLOCK + lane % per_block * size;
            visit(claim(operand.view, place, (end - lane) * size, write, may_accumulate), lane * size,
                  (end - lane) * size);
        }
    }

private:
    uint64_t start_of(const Strided &operand) const {
        return repeat_ * (is_count_ ? lanes_ * size_of(operand.type) : operand.repeat_stride * BLOCK);
    }
    void time_repeat();

    const char *name_;
    bool is_count_;
    uint32_t lanes_, repeats_, prefix_ = 0;
    int64_t repeat_ = -1, count_ = 0;
    const uint64_t *bits_ = nullptr;
    float issue_cycles_, cycles_ = 0;
    uint32_t moved_bytes_ = 0;
    BankTurns turns_[2];
};

}  // namespace ascsim
