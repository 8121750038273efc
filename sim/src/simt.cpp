// SIMT functions. Threads run one after another as a plain loop; only one that waits for others keeps a stack.
#include "simt.h"

#include <cmath>
#include <cstring>

#include "ascsim/simt.h"
#include "ascsim/simt_math.h"
#include "simd.h"

namespace ascsim {

ThreadCoordinates coordinates;

namespace {

constexpr uint32_t MOST_THREADS = 2048;

struct Thread {
    enum State : uint8_t { Ready, AtWarpCall, AtBarrier, Ended } state;
    Fiber *fiber;
    Site waits_at;
    uint64_t offered;
    // Since its warp last started to run.
    uint32_t accesses;
    float arithmetic_cycles;
};

// The Nth access of each thread of a warp, which the device makes together.
struct WarpAccess {
    uintptr_t last_line = 0;
    uint16_t lines = 0;
    bool loads_gm = false;
    BankTurns turns;
};

// Who last used a byte of UB, and in which stretch between two barriers.
struct ByteUse {
    uint32_t stretch;
    uint16_t thread;
};
constexpr uint16_t SEVERAL_THREADS = UINT16_MAX;

// Threads may all store one value to one place, so such a store is judged once it has happened.
struct RivalStore {
    uint32_t offset, bytes, rival;
    uint64_t old_value;
    Site site;
};

struct {
    Body body;
    Thread threads[MOST_THREADS];
    uint32_t count, current, next_new, warp_end;
    std::vector<Fiber *> idle_fibers;
    // What the lanes that are being released offered.
    uint64_t offers[WARP];
    uint32_t active_lanes;

    uint32_t stretch = 0;
    std::vector<ByteUse> readers, writers;
    RivalStore rival_store;

    std::vector<WarpAccess> accesses;
    float issue_cycles, longest_wait, read_bytes, written_bytes;
} block;

void require_simt(const char *what) {
    if (mode != Mode::Simt) fail_context(what, "a SIMT function that asc_vf_call starts");
}

void judge_rival_store() {
    RivalStore &store = block.rival_store;
    if (!store.bytes) return;
    if (memcmp(core->ub.data + store.offset, &store.old_value, store.bytes)) {
        fail(Fault::ThreadRace, store.site, "threads %u and %u store different values to byte %u of UB", store.rival,
             block.current, store.offset);
    }
    store.bytes = 0;
}

void make_current(uint32_t index) {
    const dim3 &size = coordinates.threads;
    block.current = index;
    coordinates.thread = size.x == block.count ? dim3(index, 0, 0)
                                               : dim3(index % size.x, index / size.x % size.y, index / size.x / size.y);
}

void run_new_threads() {
    while (block.next_new < block.warp_end) {
        make_current(block.next_new++);
        block.threads[block.current] = {Thread::Ready, Fiber::current(), 0, 0, 0, 0};
        block.body.run(block.body.closure);
        judge_rival_store();
        block.threads[block.current].state = Thread::Ended;
    }
}

void resume(uint32_t index) {
    make_current(index);
    Fiber *fiber = block.threads[index].fiber;
    if (fiber->resume()) block.idle_fibers.push_back(fiber);
}

void wait_for_others(Thread::State state) {
    judge_rival_store();
    Thread &thread = block.threads[block.current];
    thread.state = state;
    thread.waits_at = current_site();
    Fiber::yield();
}

// Lets the lanes that wait at the same warp call go on. False if none waits at any.
bool release_warp_call(uint32_t first) {
    // Sites are numbered as they are first met, so lanes in a branch go before those that wait behind it.
    Site site = UINT32_MAX;
    for (uint32_t i = first; i < block.warp_end; i++) {
        if (block.threads[i].state == Thread::AtWarpCall) site = smaller(site, block.threads[i].waits_at);
    }
    uint32_t lanes = 0;
    for (uint32_t i = first; i < block.warp_end; i++) {
        lanes |= uint32_t(block.threads[i].state == Thread::AtWarpCall && block.threads[i].waits_at == site)
                 << (i - first);
        block.offers[i - first] = block.threads[i].offered;
    }
    block.active_lanes = lanes;
    for (uint32_t rest = lanes; rest; rest &= rest - 1) resume(first + __builtin_ctz(rest));
    return lanes;
}

// Returns the cycles that the warp spends waiting for global memory.
float time_warp(uint32_t first) {
    float math = 0, waiting = 0;
    for (uint32_t i = first; i < block.warp_end; i++) {
        math = larger(math, block.threads[i].arithmetic_cycles);
        block.threads[i].arithmetic_cycles = block.threads[i].accesses = 0;
    }
    block.issue_cycles += costs.simt_warp + math;
    for (const WarpAccess &access : block.accesses) {
        block.issue_cycles += costs.simt_access + access.lines * costs.simt_line +
                              (larger(access.turns.most(), 1u) - 1) * costs.simt_bank;
        if (access.loads_gm) waiting += costs.simt_latency;
    }
    block.accesses.clear();
    return waiting;
}

// Runs every warp to the next barrier or to its end, and returns whether there was a barrier.
bool run_stretch() {
    block.stretch++;
    float waiting = 0;
    for (uint32_t first = 0; first < block.count; first += WARP) {
        block.warp_end = smaller(first + WARP, block.count);
        const bool started = block.next_new >= block.warp_end;
        for (uint32_t i = first; started && i < block.warp_end; i++) resume(i);
        while (block.next_new < block.warp_end) {
            if (block.idle_fibers.empty()) block.idle_fibers.push_back(new Fiber(192 << 10));
            Fiber *fiber = block.idle_fibers.back();
            block.idle_fibers.pop_back();
            if (fiber->start(run_new_threads)) block.idle_fibers.push_back(fiber);
        }
        while (release_warp_call(first)) continue;
        waiting = larger(waiting, time_warp(first));
    }
    block.longest_wait += waiting;
    const Thread &leader = block.threads[0];
    for (uint32_t i = 1; i < block.count; i++) {
        const Thread &thread = block.threads[i];
        if (thread.state == leader.state && (thread.state == Thread::Ended || thread.waits_at == leader.waits_at))
            continue;
        block.current = leader.state == Thread::Ended ? 0 : i;
        fail(Fault::UnmatchedSync, (leader.state == Thread::Ended ? thread : leader).waits_at,
             "asc_syncthreads would hang: this thread does not reach the one at which others wait");
    }
    return leader.state == Thread::AtBarrier;
}

WarpAccess &next_access() {
    const uint32_t index = block.threads[block.current].accesses++;
    if (index == block.accesses.size()) block.accesses.emplace_back();
    return block.accesses[index];
}

// Returns once the lanes of the warp have all offered their values.
void meet_warp(const void *value, size_t bytes) {
    require_simt("a warp call");
    Thread &thread = block.threads[block.current];
    thread.offered = 0;
    memcpy(&thread.offered, value, bytes);
    thread.arithmetic_cycles += costs.simt_access;
    wait_for_others(Thread::AtWarpCall);
}

void charge(float cycles) {
    if (mode == Mode::Simt) block.threads[block.current].arithmetic_cycles += cycles;
}

void charge_math(float units) { charge(larger(units * costs.simt_math, costs.simt_operation)); }

}  // namespace

uint32_t current_thread() { return block.current; }

void count_simt_work(uint32_t operations, uint32_t divisions) {
    charge(operations * costs.simt_operation + divisions * costs.simt_divide);
}

void enter_simt_function(uint32_t launch_bound) {
    require_simt("a __simt_vf__ function");
    if (block.current != 0) return;
    require_range("__launch_bounds__", launch_bound, 1, MOST_THREADS);
    require_range("the number of threads under this __launch_bounds__", block.count, 1, launch_bound);
}

void run_simt_function(dim3 threads, Body body) {
    require_scalar("asc_vf_call");
    require_3510("SIMT");
    for (const uint32_t size : {threads.x, threads.y, threads.z})
        require_range("a number of threads", size, 1, MOST_THREADS);
    require_range("the number of threads", uint64_t{threads.x} * threads.y * threads.z, 1, MOST_THREADS);
    core->ub.share_with_simt();
    core->now = core->pipes.issue(PIPE_V);
    coordinates = {{}, threads, {core->index(), 0, 0}, {launch.blocks, 1, 1}};
    block.body = body;
    block.count = threads.x * threads.y * threads.z;
    block.next_new = 0;
    block.issue_cycles = block.longest_wait = block.read_bytes = block.written_bytes = 0;
    mode = Mode::Simt;
    while (run_stretch()) continue;
    mode = Mode::Scalar;
    // Warps hide each other's waits, fully only when there is far more of one kind of time than of the other.
    const float busy = costs.simt_start + std::hypot(block.issue_cycles, block.longest_wait);
    core->pipes.retire(
        {Instruction::Work, PIPE_V, 0, "SIMT function", 0, busy, 0, block.read_bytes, block.written_bytes});
}

void simt_ub_access(uint32_t offset, uint32_t bytes, bool write, bool atomic) {
    judge_rival_store();
    next_access().turns.add(offset / BLOCK);
    if (atomic) return;
    block.readers.resize(core->ub.poison.size());
    block.writers.resize(core->ub.poison.size());
    auto is_rival = [](const ByteUse &use) { return use.stretch == block.stretch && use.thread != block.current; };
    for (uint32_t at = offset; at < offset + bytes; at++) {
        ByteUse &reader = block.readers[at], &writer = block.writers[at];
        if (is_rival(write ? reader : writer)) {
            fail(Fault::ThreadRace, "this thread %s byte %u of UB, which another %s; put asc_syncthreads between them",
                 write ? "writes" : "reads", at, write ? "reads" : "writes");
        }
        if (write && is_rival(writer) && !block.rival_store.bytes) {
            block.rival_store = {at, smaller(offset + bytes - at, 8u), writer.thread, 0, current_site()};
            memcpy(&block.rival_store.old_value, core->ub.data + at, block.rival_store.bytes);
        }
        if (write) writer = {block.stretch, uint16_t(block.current)};
        else reader = {block.stretch, is_rival(reader) ? SEVERAL_THREADS : uint16_t(block.current)};
    }
}

void simt_gm_access(const void *address, bool write, uint32_t moved_bytes) {
    judge_rival_store();
    WarpAccess &access = next_access();
    const uintptr_t line = uintptr_t(address) / SECTOR;
    access.lines += line != access.last_line;
    access.last_line = line;
    access.loads_gm |= !write && moved_bytes;
    (write ? block.written_bytes : block.read_bytes) += moved_bytes;
}

void sync_threads() {
    require_simt("asc_syncthreads");
    wait_for_others(Thread::AtBarrier);
}

// Accesses take effect at once here, so a fence has nothing to wait for.
void thread_fence() { require_simt("a fence"); }

void invalidate_simt_cache(const void *address) {
    require_simt("SIMT's cache");
    gm_invalidate(true, address);
}

void warp_shuffle(Shuffle kind, void *value, size_t bytes, int64_t operand, int32_t width) {
    if (width < 1 || width > int32_t{WARP} || width & (width - 1)) {
        fail(Fault::BadParameter, "the width of a shuffle is %d; it must be a power of two up to 32", width);
    }
    meet_warp(value, bytes);
    const int64_t lane = block.current % WARP, first = lane / width * width;
    int64_t source = kind == Shuffle::Index  ? first + (operand & (width - 1))
                     : kind == Shuffle::Up   ? lane - operand
                     : kind == Shuffle::Down ? lane + operand
                                             : lane ^ (operand & (WARP - 1));
    if (source >= first + width || (source < first && kind != Shuffle::Xor)) source = lane;
    // An inactive lane gives garbage, which a kernel may ignore. Make it a NaN, so that any use shows.
    const uint64_t garbage = 0x7fff'7fff'7fff'7fff;
    memcpy(value, block.active_lanes >> source & 1 ? &block.offers[source] : &garbage, bytes);
}

void warp_reduce(Op op, Type type, void *value) {
    require_type("a warp's reduction", type, types(I32, U32, F16, F32));
    const uint32_t size = size_of(type);
    meet_warp(value, size);
    static uint64_t result;
    // The first lane to go on works for all.
    if (block.current % WARP == uint32_t(__builtin_ctz(block.active_lanes))) {
        alignas(8) uint8_t values[WARP * 4];
        bool enabled[WARP];
        for (uint32_t lane = 0; lane < WARP; lane++) {
            copy_lane(values + lane * size, &block.offers[lane], size);
            enabled[lane] = block.active_lanes >> lane & 1;
        }
        reduce(op == Op::Add   ? ReduceType::SUM
               : op == Op::Max ? ReduceType::MAX
                               : ReduceType::MIN,
               type, WARP, enabled, &result, values);
    }
    memcpy(value, &result, size);
}

uint32_t warp_ballot(bool predicate) {
    meet_warp(&predicate, sizeof predicate);
    uint32_t votes = 0;
    for (uint32_t lane = 0; lane < WARP; lane++) votes |= uint32_t(block.offers[lane] & 1) << lane;
    return votes & block.active_lanes;
}

#define ASCSIM_DEFINE_UNARY(name, cost) \
    extern "C" float ascsim_##name(float x) { return charge_math(cost), ::name(x); }
#define ASCSIM_DEFINE_BINARY(name, cost) \
    extern "C" float ascsim_##name(float x, float y) { return charge_math(cost), ::name(x, y); }
ASCSIM_UNARY_MATH(ASCSIM_DEFINE_UNARY)
ASCSIM_BINARY_MATH(ASCSIM_DEFINE_BINARY)

}  // namespace ascsim
