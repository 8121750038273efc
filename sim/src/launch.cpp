// Runs the blocks of a launch one after another, and keeps each core's settings.
#include "ascsim/launch.h"

#include "core.h"
#include "sample.h"
#include "timing.h"

uint32_t block_idx, block_num;

namespace ascsim {

Mode mode = Mode::Host;
Core *core;
CurrentLaunch launch;

namespace {

constexpr uint32_t MOST_BLOCKS = 65535;

Body kernel;
std::vector<Core *> idle_cores;

Core *take_core() {
    static uint32_t made = 0;
    if (idle_cores.empty()) return new Core(made++);
    Core *taken = idle_cores.back();
    idle_cores.pop_back();
    return taken;
}

void run_block() {
    static uint64_t runs = 0;
    core->run = ++runs;
    core->settings = {};
    core->traffic = {};
    core->dirty_pages.clear();
    core->ub.begin_block();
    core->pipes.begin_block();
    kernel.run(kernel.closure);
    core->pipes.end_block();
}

// Runs these blocks to their end, taking turns at each barrier of all cores.
void run_together(BlockRecord *blocks, size_t count) {
    std::vector<Core *> waiting(count);
    for (launch.phase = 0;; launch.phase++) {
        size_t ended = 0;
        for (size_t i = 0; i < count; i++) {
            core = launch.phase ? waiting[i] : take_core();
            core->block = block_idx = blocks[i].block;
            mode = Mode::Scalar;
            const bool has_ended = launch.phase ? core->fiber.resume() : core->fiber.start(run_block);
            if (has_ended ? ended != i : ended != 0) {
                fail(Fault::UnmatchedSync, "SyncAll would hang: some blocks end without reaching it");
            }
            waiting[i] = core;
            if (!has_ended) continue;
            ended++;
            blocks[i].traffic = core->traffic;
            blocks[i].instructions = core->pipes.record;
            idle_cores.push_back(core);
        }
        if (ended == count) return;
    }
}

}  // namespace

void run_kernel(const char *name, const LaunchShape &shape, Body body) {
    if (mode != Mode::Host) fail_context("a launch", "host code");
    if (launch_is_refused(shape.stream)) return;
    require_range("the number of blocks", shape.blocks, 1, MOST_BLOCKS);
    require_range("the launch's dynamic UB", shape.dynamic_ub_bytes, 0, device.ub_bytes);
    static uint64_t stretch = 0;
    const double l2_time = launch.l2_time + (stretch == stream_stretch ? 0 : 4.0 * device.l2_bytes);
    stretch = stream_stretch;
    const uint32_t count = shape.blocks;
    launch = {name,   launch.serial + 1, count, smaller(count, device.cores), uint32_t(shape.dynamic_ub_bytes), 0,
              l2_time};
    kernel = body;
    block_num = count;
    forget_origins();

    Sample sample(count, device.estimate_only);
    run_together(sample.blocks.data(), sample.blocks.size());
    // Blocks that wait for each other cannot join after the others have ended.
    while (BlockRecord *further = launch.phase == 0 ? sample.extend() : nullptr) run_together(further, 1);
    mode = Mode::Host;
    report_launch(sample.blocks);
}

void check_kernel_pointer(const volatile void *pointer) {
    if (pointer && !in_gm(pointer))
        fail(Fault::BadParameter, "a kernel is handed %p, which is not device memory", pointer);
}

void enter_mix_kernel() {
    require_scalar("a kernel");
    core->settings.is_mix_kernel = true;
}

void sync_cores() {
    require_scalar("SyncAll");
    if (!core->settings.is_mix_kernel && !device.auto_sync) {
        fail(Fault::WrongContext, "SyncAll needs a kernel that is declared __mix__(0, 1)");
    }
    if (launch.blocks > device.cores) {
        fail(Fault::UnmatchedSync, "SyncAll would hang: %u blocks cannot all run on %u cores", launch.blocks,
             device.cores);
    }
    core->pipes.drain_all(Instruction::SyncCores);
    Fiber::yield();
}

void fail_context(const char *what, const char *belongs) {
    static const char *const places[] = {"host code", "a kernel's scalar code", "a SIMD function", "a SIMT function"};
    fail(Fault::WrongContext, "%s is used in %s; it belongs in %s", what, places[int(mode)], belongs);
}

int64_t block_index() {
    require_scalar("GetBlockIdx");
    return core->block;
}

int64_t block_count() {
    require_scalar("GetBlockNum");
    return launch.blocks;
}

void init_core_state() {
    require_scalar("InitSocState");
    CoreSettings &settings = core->settings;
    settings.is_initialised = true;
    settings.dma_atomic = Op::Move;
    // dav-2201 leaves its control register as it was.
    if (!device.is_3510()) return;
    settings.control = (settings.control & CoreSettings::FLOATS_OVERFLOW) | CoreSettings::IGNORES_CAST_TRAITS;
}

namespace {

uint64_t control_bits(int low, int high) {
    require_scalar("the control register");
    const bool on_3510 = low == 50 || low == 53 || low == 59 || low == 60;
    if (low != high || (low != 48 && !(on_3510 && device.is_3510()))) {
        fail(Fault::Unsupported, "bits %d to %d of the control register cannot be used on dav-%u", low, high,
             device.arch);
    }
    return bit_span(low, high + 1);
}

}  // namespace

void set_control(int low, int high, int64_t value) {
    const uint64_t bits = control_bits(low, high);
    require_range("the value of a control bit", value, 0, 1);
    core->settings.control = (core->settings.control & ~bits) | value << low;
}

int64_t get_control(int low, int high) { return (core->settings.control & control_bits(low, high)) >> low; }

void set_saturation(bool of_integer_casts, bool saturate) {
    require_scalar("SetSaturationFlag");
    if (device.is_3510()) fail(Fault::Unsupported, "dav-3510 has no SetSaturationFlag; use SetCtrlSpr");
    const uint64_t turns_it_off = of_integer_casts ? CoreSettings::INTEGER_CASTS_WRAP : CoreSettings::FLOATS_OVERFLOW;
    uint64_t &control = core->settings.control;
    control = saturate ? control & ~turns_it_off : control | turns_it_off;
}

void flush_scalar_cache(const void *address) {
    require_scalar("DataCacheCleanAndInvalid");
    core->pipes.scalar_work(costs.scalar_access);
    gm_invalidate(false, address);
}

}  // namespace ascsim
