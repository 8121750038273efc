// What all copies between global memory and UB share: their instruction, their traffic and their time.
#pragma once

#include <cstring>

#include "core.h"

namespace ascsim {

class Transfer {
public:
    Transfer(pipe_t pipe, bool bypass_l2) : pipe_(pipe), bypass_l2_(bypass_l2) { core->now = core->pipes.issue(pipe); }

    // Rows that follow each other in global memory move as one burst.
    void add(const GmRange &row) {
        (pipe_ == PIPE_MTE3 ? core->traffic.written_bytes : core->traffic.read_bytes) += row.bytes;
        rows_++;
        if (burst_bytes_ && allocation_ == &row.allocation && row.offset == burst_offset_ + burst_bytes_) {
            burst_bytes_ += row.bytes;
            return;
        }
        end_burst();
        allocation_ = &row.allocation, burst_offset_ = row.offset, burst_bytes_ = row.bytes;
    }

    void finish(const char *name, float least_cycles = 0, float extra_latency = 0) {
        end_burst();
        const bool out = pipe_ == PIPE_MTE3;
        // A row that only continues a burst still takes a turn at UB.
        const float row_cycles = bursts_ * costs.dma_row + (rows_ - bursts_) * costs.vector_access;
        const float byte_cycles = moved_ / (out ? costs.store_bytes_per_cycle : costs.dma_bytes_per_cycle);
        const float busy = larger(larger(costs.dma_issue, least_cycles), larger(row_cycles, byte_cycles));
        const float latency = (out ? costs.store_latency : costs.load_latency) + extra_latency;
        core->pipes.retire({Instruction::Work, pipe_, 0, name, 0, busy, latency, out ? 0 : moved_, out ? moved_ : 0});
    }

private:
    void end_burst() {
        if (!burst_bytes_) return;
        bursts_++;
        moved_ += gm_transfer({*allocation_, burst_offset_, burst_bytes_}, pipe_ == PIPE_MTE3, bypass_l2_);
        burst_bytes_ = 0;
    }

    pipe_t pipe_;
    bool bypass_l2_;
    Allocation *allocation_ = nullptr;
    uint64_t burst_offset_ = 0, burst_bytes_ = 0;
    float rows_ = 0, bursts_ = 0, moved_ = 0;
};

// Brings values into UB. Undefined ones stay undefined.
inline void load_bytes(uint32_t offset, const GmRange &source) {
    Ub &ub = core->ub;
    memcpy(ub.data + offset, source.data(), source.bytes);
    memset(&ub.poison[offset], DEFINED, source.bytes);
    const uint64_t defined = gm_first_undefined(source);
    if (defined == source.bytes) return;
    const Origin origin = origin_here("it was copied from global memory that nothing has written");
    for (uint64_t i = defined; i < source.bytes; i++) {
        if (!gm_first_undefined({source.allocation, source.offset + i, 1})) ub.poison[offset + i] = origin;
    }
}

}  // namespace ascsim
