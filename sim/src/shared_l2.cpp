#include "shared_l2.h"

#include <algorithm>
#include <unordered_map>

#include "core.h"

namespace ascsim {
namespace {

// Keeps a run short enough to be taken as one moment.
constexpr uint64_t MOST_RUN_BYTES = 128 << 10;

// Bursts of one length at one pitch.
struct BurstRun {
    Allocation *allocation;
    uint64_t offset, pitch;
    // Cores load at about the same pace, so what a block has loaded before stands for the time.
    uint64_t loaded_before;
    uint32_t block, bytes, count;
    bool bypass_l2;

    bool takes(const GmRange &burst, bool bypass) {
        if (block != core->block || allocation != &burst.allocation || bytes != burst.bytes || bypass != bypass_l2)
            return false;
        if (count == 1) pitch = burst.offset - offset;
        return burst.offset == offset + count * pitch && uint64_t{count} * bytes < MOST_RUN_BYTES;
    }
};

std::vector<BurstRun> burst_runs;

}  // namespace

void note_cube_load(const GmRange &burst, bool bypass_l2) {
    uint64_t &loaded = core->traffic.cube_loaded_bytes;
    if (!burst_runs.empty() && burst_runs.back().takes(burst, bypass_l2)) burst_runs.back().count++;
    else
        burst_runs.push_back(
            {&burst.allocation, burst.offset, 0, loaded, core->block, uint32_t(burst.bytes), 1, bypass_l2});
    loaded += burst.bytes;
}

CubeMisses replay_cube_loads(double other_bytes) {
    // Surplus blocks start when an earlier round has ended.
    auto moment = [](const BurstRun &run) {
        return std::pair(run.block / launch.concurrent_blocks, run.loaded_before);
    };
    std::stable_sort(burst_runs.begin(), burst_runs.end(),
                     [&](const BurstRun &a, const BurstRun &b) { return moment(a) < moment(b); });
    CubeMisses misses;
    // When the run that starts at an address last missed.
    std::unordered_map<const uint8_t *, std::pair<uint32_t, uint64_t>> last_misses;
    double loaded = 0, cold = 0;
    for (size_t i = 0; i < burst_runs.size(); i++) {
        const BurstRun &run = burst_runs[i];
        const double time = launch.l2_time + misses.entered + other_bytes * i / burst_runs.size();
        uint64_t absent = 0;
        for (uint32_t burst = 0; burst < run.count; burst++) {
            absent += l2_look_up({*run.allocation, run.offset + burst * run.pitch, run.bytes}, time, !run.bypass_l2);
        }
        misses.read += absent;
        if (!run.bypass_l2) misses.entered += absent;

        const uint8_t *start = run.allocation->data + run.offset;
        const uint64_t bytes = uint64_t{run.count} * run.bytes;
        if (absent) last_misses[start] = moment(run);
        const auto miss = last_misses.find(start);
        const bool is_under_way = !absent && miss != last_misses.end() && miss->second.first == moment(run).first &&
                                  run.loaded_before < miss->second.second + MOST_RUN_BYTES;
        loaded += bytes;
        cold += is_under_way ? bytes : smaller(absent, bytes);
    }
    if (loaded) misses.cold_share = cold / loaded;
    burst_runs.clear();
    return misses;
}

}  // namespace ascsim
