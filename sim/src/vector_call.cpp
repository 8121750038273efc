#include "vector_call.h"

namespace ascsim {
namespace {

constexpr int64_t MOST_REPEATS = 255;

// Which repeat of which call last wrote to a block.
struct BlockWrite {
    uint32_t call, repeat, bytes;
};
std::vector<BlockWrite> block_writes;
uint32_t vector_calls = 0;

}  // namespace

VectorCall::VectorCall(const char *name, const Extent &extent, uint32_t lane_bytes, float issue_cycles)
    : name_(name), is_count_(extent.is_count), lanes_(VECTOR / lane_bytes), issue_cycles_(issue_cycles) {
    require_scalar(name);
    // On dav-3510 these calls are vector functions in disguise, and an empty one is not sure to do nothing.
    const int64_t least = device.is_3510();
    if (is_count_) {
        count_ = extent.mask.first;
        require_range("the count", count_, least, INT32_MAX);
        repeats_ = round_up(count_, lanes_) / lanes_;
    } else {
        require_range("repeatTime", extent.repeats, least, MOST_REPEATS);
        repeats_ = extent.repeats;
        bits_ = extent.mask.bits;
        if (!bits_) require_range("the mask", extent.mask.first, 0, lanes_);
        if (bits_ && (lanes_ > 128 || (lanes_ <= 64 && bits_[1]) || (lanes_ == 32 && bits_[0] >> 32))) {
            fail(Fault::BadParameter, "the bits of the mask do not fit the %u lanes of a repeat", lanes_);
        }
        prefix_ = extent.mask.first;
    }
    block_writes.resize(core->ub.poison.size() / BLOCK);
    vector_calls++;
    core->now = core->pipes.issue(PIPE_V);
}

VectorCall::~VectorCall() {
    core->pipes.retire({Instruction::Work, PIPE_V, 0, name_, 0, costs.vector_start + cycles_});
}

bool VectorCall::next() {
    if (repeat_ >= 0) time_repeat();
    if (++repeat_ >= repeats_) return false;
    if (is_count_) prefix_ = smaller<int64_t>(lanes_, count_ - repeat_ * lanes_);
    return true;
}

// dav-2201 reads all sources of a repeat at once, so they compete for bank groups; dav-3510 loads them one by one.
void VectorCall::time_repeat() {
    const float access =
        device.is_3510() ? round_up(moved_bytes_, VECTOR) / VECTOR : larger(turns_[0].most(), turns_[1].most());
    cycles_ += larger(issue_cycles_, access * costs.vector_access);
    turns_[0] = turns_[1] = {};
    moved_bytes_ = 0;
}

uint32_t VectorCall::claim(const LocalView &view, uint64_t start, uint32_t bytes, bool write, bool may_accumulate) {
    Ub &ub = core->ub;
    const uint32_t offset = ub.locate(view.address + start, bytes, view.end, name_);
    moved_bytes_ += bytes;
    for_each_block(offset, bytes, [&](uint32_t block, uint32_t mask) {
        ub.track_block(block, mask, write);
        turns_[write].add(block);
        BlockWrite &last = block_writes[block];
        const bool written = last.call == vector_calls;
        if (write) last = {vector_calls, uint32_t(repeat_), written ? last.bytes | mask : mask};
        if (write || !written || last.repeat == repeat_ || !(last.bytes & mask) || may_accumulate) return;
        fail(Fault::Overlap, "repeat %ld of %s reads byte %u of UB, which repeat %u writes", repeat_, name_,
             block * BLOCK, last.repeat);
    });
    return offset;
}

uint32_t VectorCall::claim_block(const void *address, bool write) {
    core->ub.require_aligned(address, BLOCK, name_);
    return claim({(uint8_t *)address, (uint8_t *)core->ub.tensor_end(address)}, 0, BLOCK, write);
}

void VectorCall::read(Value &value, const Strided &from, bool may_accumulate) {
    value.tainted = false;
    if (from.scalar) return value.fill(from.scalar);
    if (prefix_ < lanes_) value.clear();
    const Ub &ub = core->ub;
    for_each_run(from, false, may_accumulate, [&](uint32_t offset, uint32_t at, uint32_t bytes) {
        memcpy(value.bytes + at, ub.data + offset, bytes);
        if (first_poison(&ub.poison[offset], bytes)) value.load_poison(at, offset, bytes);
    });
}

void VectorCall::write(const Strided &to, const Value &value) {
    if (to.block_stride == 0 && lanes_ * size_of(to.type) > BLOCK && (bits_ || prefix_ * size_of(to.type) > BLOCK)) {
        fail(Fault::BadParameter, "the target of %s has a block stride of 0", name_);
    }
    Ub &ub = core->ub;
    for_each_run(to, true, false, [&](uint32_t offset, uint32_t at, uint32_t bytes) {
        memcpy(ub.data + offset, value.bytes + at, bytes);
        if (value.tainted) memcpy(&ub.poison[offset], value.poison + at, bytes);
        else memset(&ub.poison[offset], DEFINED, bytes);
    });
}

void VectorCall::check_overlap(const Strided &to, const Strided &from) const {
    if (from.scalar || !from.view.address) return;
    const uint32_t used = bits_ ? lanes_ : prefix_, to_size = size_of(to.type), from_size = size_of(from.type);
    const int64_t to_blocks = round_up(used * to_size, BLOCK) / BLOCK,
                  from_blocks = round_up(used * from_size, BLOCK) / BLOCK;
    const int64_t distance = (to.view.address + start_of(to) - (from.view.address + start_of(from))) / BLOCK;
    if (distance > (from_blocks - 1) * from.block_stride || -distance > (to_blocks - 1) * to.block_stride) return;
    if (distance == 0 && to_size <= from_size && (to.block_stride == from.block_stride || to_blocks == 1)) return;
    for (int64_t i = 0; i < to_blocks; i++) {
        for (int64_t j = 0; j < from_blocks; j++) {
            if (distance + i * to.block_stride != j * from.block_stride) continue;
            fail(Fault::Overlap, "the target and a source of %s overlap in part; they must be the same or apart",
                 name_);
        }
    }
}

}  // namespace ascsim
