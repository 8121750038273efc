// What all copies between global memory and a core share: their instruction, their traffic and their time.
#pragma once

#include <cstring>

#include "core.h"
#include "shared_l2.h"

namespace ascsim {

class Transfer {
public:
    Transfer(pipe_t pipe, bool bypass_l2) : pipe_(pipe), bypass_l2_(bypass_l2) { core->now = core->pipes.issue(pipe); }

    // Rows that follow each other in global memory move as one burst.
    void add(const GmRange &row) {
        (is_outward() ? core->traffic.written_bytes : core->traffic.read_bytes) += row.bytes;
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
        const bool out = is_outward();
        const Rates rates = rates_of_pipe();
        // A row that only continues a burst still takes a turn at the core's memory.
        const float row_cycles = bursts_ * rates.burst + (rows_ - bursts_) * costs.vector_access;
        const float byte_cycles =
            (moved_ - misaligned_) / rates.bytes_per_cycle + misaligned_ / rates.misaligned_bytes_per_cycle;
        const float busy = larger(larger(costs.dma_issue, least_cycles), larger(row_cycles, byte_cycles));
        const float latency = (out ? costs.store_latency : costs.load_latency) + extra_latency;
        core->pipes.retire({Instruction::Work, pipe_, 0, name, 0, busy, latency, out ? 0 : moved_, out ? moved_ : 0});
    }

private:
    struct Rates {
        float bytes_per_cycle, misaligned_bytes_per_cycle, burst;
    };

    bool is_outward() const { return pipe_ != PIPE_MTE2; }
    Rates rates_of_pipe() const {
        if (pipe_ == PIPE_FIX)
            return {costs.fixpipe_bytes_per_cycle, costs.fixpipe_misaligned_bytes_per_cycle, costs.fixpipe_row};
        if (pipe_ == PIPE_MTE3) return {costs.store_bytes_per_cycle, costs.store_bytes_per_cycle, costs.dma_row};
        if (core->member == CUBE) return {costs.l1_bytes_per_cycle, costs.l1_misaligned_bytes_per_cycle, costs.l1_row};
        return {costs.dma_bytes_per_cycle, costs.dma_bytes_per_cycle, costs.dma_row};
    }

    void end_burst() {
        if (!burst_bytes_) return;
        bursts_++;
        const GmRange burst = {*allocation_, burst_offset_, burst_bytes_};
        const uint64_t bytes = sector_bytes(burst);
        moved_ += bytes;
        if (core->member == CUBE && burst.offset % BLOCK) misaligned_ += bytes;
        if (core->member == CUBE && !is_outward()) {
            core->traffic.l2_read_bytes += bytes;
            note_cube_load(burst, bypass_l2_);
        } else {
            gm_transfer(burst, is_outward(), bypass_l2_);
        }
        burst_bytes_ = 0;
    }

    pipe_t pipe_;
    bool bypass_l2_;
    Allocation *allocation_ = nullptr;
    uint64_t burst_offset_ = 0, burst_bytes_ = 0;
    float rows_ = 0, bursts_ = 0, moved_ = 0, misaligned_ = 0;
};

// Brings values into a core. Undefined ones stay undefined.
inline void load_bytes(uint8_t *data, Origin *poison, const GmRange &source) {
    memcpy(data, source.data(), source.bytes);
    memset(poison, DEFINED, source.bytes);
    const uint64_t defined = gm_first_undefined(source);
    if (defined == source.bytes) return;
    const Origin origin = origin_here("it was copied from global memory that nothing has written");
    for (uint64_t i = defined; i < source.bytes; i++) {
        if (!gm_first_undefined({source.allocation, source.offset + i, 1})) poison[i] = origin;
    }
}
inline void load_bytes(uint32_t ub_offset, const GmRange &source) {
    load_bytes(core->ub.data + ub_offset, &core->ub.poison[ub_offset], source);
}

// Takes values out to global memory, atomically if the core is set to. They must be defined.
void store_bytes(const GmRange &target, const uint8_t *data, const Origin *poison);

// The copies in rows of which one side is in the Cube's memories. `Rows` have been checked.
void copy_rows_to_l1(const LocalView &to, const GmView &from, const Rows &rows, const Padding &padding);
void copy_rows_from_l1(const GmView &to, const LocalView &from, const Rows &rows);
void copy_cube_rows(const LocalView &to, const LocalView &from, const LocalRows &rows);

}  // namespace ascsim
