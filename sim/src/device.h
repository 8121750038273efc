// The device that is simulated, and the switches of a run. Each kernel file describes its device as it is loaded.
#pragma once

#include <cstdint>

namespace ascsim {

// The fields of `Ascend`, `Cube` and `Costs` in `src/target/ascend`, where each is explained and has its source.
#define ASCSIM_SIZES(X)                                                                                               \
    X(arch) X(cores) X(clock_mhz) X(ub_bytes) X(ub_reserved_bytes) X(ub_bytes_beside_simt) X(l2_bytes)    \
    X(cube_cores) X(l1_bytes) X(l1_reserved_bytes) X(l0a_bytes) X(l0b_bytes) X(l0c_bytes) X(bias_bytes) X(scale_bytes)
#define ASCSIM_COSTS(X)                                                                                               \
    X(launch) X(block_dispatch) X(gm_bytes_per_cycle) X(l2_bytes_per_cycle) X(l2_usable_share) X(l2_write_share)      \
    X(contention) X(dma_bytes_per_cycle) X(store_bytes_per_cycle) X(dma_issue) X(dma_row)                             \
    X(load_latency) X(store_latency) X(nddma_latency)                                                                 \
    X(nddma_run) X(scalar_call) X(scalar_access) X(scalar_miss) X(vector_start) X(vector_simple) X(vector_slow)       \
    X(vector_divide) X(vector_divide_wide) X(vector_sequence) X(vector_reduce) X(vector_latency)                      \
    X(vector_slow_latency) X(vector_access) X(vector_gather) X(ub_bank_groups) X(simt_start) X(simt_warp)             \
    X(simt_access) X(simt_line) X(simt_bank) X(simt_latency) X(simt_operation) X(simt_divide) X(simt_math)    \
    X(mixed_launch) X(cross_core_latency) X(l1_bytes_per_cycle) X(l1_row) X(l0a_bytes_per_cycle)                      \
    X(l0b_bytes_per_cycle) X(table_bytes_per_cycle) X(l0_issue) X(l0_latency) X(mmad_f32_depth) X(mmad_issue)         \
    X(mmad_latency) X(fixpipe_bytes_per_cycle) X(fixpipe_row) X(l1_misaligned_bytes_per_cycle)                      \
    X(fixpipe_misaligned_bytes_per_cycle) X(l1_cold_bytes_per_cycle)

struct Device {
#define ASCSIM_SIZE_FIELD(name) uint32_t name;
    ASCSIM_SIZES(ASCSIM_SIZE_FIELD)
    struct Costs {
#define ASCSIM_COST_FIELD(name) float name;
        ASCSIM_COSTS(ASCSIM_COST_FIELD)
    } costs;

    // Runs some blocks of each launch and lets them stand for the rest.
    bool estimate_only;
    // Times each launch as the only one on the card, whose L2 then has room for what it writes.
    bool idle_card;
    // Assumes the flags and barriers that bisheng inserts around scalar accesses and between vector calls.
    bool auto_sync;
    const char *stats_path, *trace_path;

    bool is_3510() const { return arch == 3510; }
};

extern Device device;
inline const Device::Costs &costs = device.costs;

void require_3510(const char *what);
// Whether ACL turns down a launch on this stream. It then keeps the cause for `aclrtGetLastError`.
bool launch_is_refused(void *stream);

constexpr uint32_t BLOCK = 32, VECTOR = 256, SECTOR = 128, SCALAR_LINE = 64, WARP = 32;

// Device memory has addresses of its own, so that one comparison tells it from the host's: first a window for each
// core's UB, then slots for allocations, all so far apart that a stray access lands in no other.
constexpr uintptr_t UB_ZONE = 0x1000'0000'0000, GM_ZONE = 0x1100'0000'0000, ZONE_END = 0x5000'0000'0000;
inline bool on_device(const volatile void *address) { return uintptr_t(address) - UB_ZONE < ZONE_END - UB_ZONE; }
inline bool in_ub(const volatile void *address) { return uintptr_t(address) - UB_ZONE < GM_ZONE - UB_ZONE; }
inline bool in_gm(const volatile void *address) { return on_device(address) && !in_ub(address); }
// Zeroed memory at exactly this address, or null.
uint8_t *map_at(uintptr_t address, uint64_t bytes);

constexpr uint64_t round_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }
// Bits `first` up to but without `last`, which is greater.
constexpr uint64_t bit_span(uint32_t first, uint32_t last) { return ~uint64_t{0} >> (64 - (last - first)) << first; }
template <class T> constexpr T larger(T a, T b) { return a < b ? b : a; }
template <class T> constexpr T smaller(T a, T b) { return b < a ? b : a; }

}  // namespace ascsim
