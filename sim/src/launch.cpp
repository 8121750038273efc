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
std::vector<Group *> idle_groups;
// A launch begins on a vector core. A kernel that needs other cores says so and returns, and the launch starts again.
KernelKind declared_kind;

bool starts_again() { return declared_kind.cube_cores != launch.kind.cube_cores; }

uint32_t groups_on_device() { return launch.kind.cube_cores ? device.cube_cores : device.cores; }

template <class Visit> void for_each_core(Group &group, Visit visit) {
    for (const Member member : {CUBE, VECTOR_0, VECTOR_1}) {
        if (!launch.kind.has(member)) continue;
        if (!group.cores[member]) group.cores[member] = std::make_unique<Core>(group, member);
        visit(*group.cores[member]);
    }
}

Group *begin_block(uint32_t block) {
    static uint64_t runs = 0;
    if (idle_groups.empty()) idle_groups.push_back(new Group);
    Group *group = idle_groups.back();
    idle_groups.pop_back();
    group->history.record.clear();
    group->traffic = {};
    group->is_cube_alone = false;
    if (launch.kind.cube_cores) {
        if (!group->cube) group->cube = std::make_unique<CubeMemories>();
        group->cube->begin_block();
    }
    for_each_core(*group, [&](Core &member) {
        member.state = Core::State::Ready;
        member.block = block;
        member.run = ++runs;
        member.settings = {};
        member.dirty_pages.clear();
        member.ub.begin_block();
        member.pipes.begin_block();
    });
    return group;
}

void run_core() {
    kernel.run(kernel.closure);
    core->pipes.end_block();
    if (core->member == CUBE) core->group.cube->units.require_all_taken();
    core->state = Core::State::Ended;
}

// Lets the cores of a block take turns until each has ended or stands at a barrier. Returns whether they have ended.
bool advance(Group &group) {
    for (bool has_moved = true; has_moved;) {
        has_moved = false;
        for_each_core(group, [&](Core &member) {
            if (member.state == Core::State::AwaitsFlag && group.flags.can_pass(member.member)) {
                member.state = Core::State::Ready;
            }
            if (member.state != Core::State::Ready) return;
            has_moved = true;
            core = &member;
            block_idx = member.block;
            mode = Mode::Scalar;
            member.fiber.is_busy() ? member.fiber.resume() : member.fiber.start(run_core);
        });
    }
    bool some_ended = false, some_wait = false;
    for_each_core(group, [&](Core &member) {
        // With nothing to wake it, it reports the hang from its own line.
        if (member.state == Core::State::AwaitsFlag) (core = &member)->fiber.resume();
        (member.state == Core::State::Ended ? some_ended : some_wait) = true;
    });
    if (some_ended && some_wait) fail(Fault::UnmatchedSync, "SyncAll would hang: some cores end without reaching it");
    if (some_ended) group.flags.require_all_taken();
    return some_ended;
}

void pass_barrier(Group &group) {
    for_each_core(group, [](Core &member) {
        member.state = Core::State::Ready;
        member.pipes.learn_all();
    });
}

// Runs these blocks to their end, taking turns at each barrier of all cores.
void run_together(BlockRecord *blocks, size_t count) {
    std::vector<Group *> groups(count);
    for (launch.phase = 0;; launch.phase++) {
        size_t ended = 0;
        for (size_t i = 0; i < count; i++) {
            if (launch.phase == 0) groups[i] = begin_block(blocks[i].block);
            else pass_barrier(*groups[i]);
            const bool has_ended = advance(*groups[i]);
            if (has_ended ? ended != i : ended != 0) {
                fail(Fault::UnmatchedSync, "SyncAll would hang: some blocks end without reaching it");
            }
            if (!has_ended) continue;
            ended++;
            blocks[i].traffic = groups[i]->traffic;
            blocks[i].instructions = groups[i]->history.record;
            idle_groups.push_back(groups[i]);
            if (starts_again()) return;
        }
        if (ended == count) return;
    }
}

void run_cube_alone(uint32_t block) {
    Group *group = begin_block(block);
    group->is_cube_alone = true;
    for_each_core(*group, [](Core &member) {
        if (member.member != CUBE) member.state = Core::State::Ended;
    });
    advance(*group);
    idle_groups.push_back(group);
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
    launch = {name, {}, launch.serial + 1, count, 0, uint32_t(shape.dynamic_ub_bytes), 0, l2_time};
    kernel = body;
    declared_kind = {};
    block_num = count;
    forget_origins();

    Sample sample(count, device.estimate_only);
    do {
        launch.kind = declared_kind;
        launch.concurrent_blocks = smaller(count, groups_on_device());
        run_together(sample.blocks.data(), sample.blocks.size());
    } while (starts_again());
    // Blocks that wait for each other cannot join after the others have ended.
    while (BlockRecord *further = launch.phase == 0 ? sample.extend() : nullptr) run_together(further, 1);
    for (const BlockRecord &run : sample.blocks) {
        for (uint32_t i = 1; launch.kind.cube_cores && i < run.copies; i++) run_cube_alone(run.block + i);
    }
    mode = Mode::Host;
    report_launch(sample.blocks);
}

void check_kernel_pointer(const volatile void *pointer) {
    if (pointer && !in_gm(pointer))
        fail(Fault::BadParameter, "a kernel is handed %p, which is not device memory", pointer);
}

bool enter_kernel(uint32_t cube_cores, uint32_t vector_cores, bool is_mix) {
    require_scalar("a kernel");
    if (cube_cores ? cube_cores > 1 || vector_cores > 2 : vector_cores != 1) {
        fail(Fault::BadParameter, "__mix__(%u, %u) is none of (0, 1), (1, 0), (1, 1) and (1, 2)", cube_cores,
             vector_cores);
    }
    launch.kind.is_mix = is_mix;
    declared_kind = {cube_cores, vector_cores, is_mix};
    return !starts_again();
}

void sync_cores(bool vector_cores_only) {
    require_scalar("SyncAll");
    if (!launch.kind.is_mix && !device.auto_sync) {
        fail(Fault::WrongContext,
             "SyncAll needs a kernel that is declared __mix__(0, 1), or __mix__(1, 2) for the Cube");
    }
    if (launch.kind.cube_cores && (vector_cores_only || !launch.kind.vector_cores)) {
        fail(Fault::Unsupported,
             "with a Cube core the simulator has only SyncAll<false>, for both kinds of core together");
    }
    if (!launch.kind.cube_cores && !vector_cores_only) {
        fail(Fault::UnmatchedSync, "SyncAll<false> would hang: the kernel has no Cube cores");
    }
    if (launch.blocks > groups_on_device()) {
        fail(Fault::UnmatchedSync, "SyncAll would hang: %u blocks cannot all run on %u cores", launch.blocks,
             groups_on_device());
    }
    core->pipes.drain_all(Instruction::SyncCores);
    if (core->group.is_cube_alone) return;
    core->state = Core::State::AtBarrier;
    Fiber::yield();
}

void fail_context(const char *what, const char *belongs) {
    static const char *const places[] = {"host code", "a kernel's scalar code", "a SIMD function", "a SIMT function"};
    fail(Fault::WrongContext, "%s is used in %s; it belongs in %s", what, places[int(mode)], belongs);
}

int64_t block_index() {
    require_scalar("GetBlockIdx");
    return core->index();
}

uint32_t Core::index() const { return member == CUBE ? block : block * launch.kind.vector_cores + member; }

bool on_cube_core() { return mode != Mode::Host && core->member == CUBE; }

int64_t sub_block_index() {
    require_scalar("GetSubBlockIdx");
    return core->member == VECTOR_1;
}

int64_t sub_block_count() {
    require_scalar("GetSubBlockNum");
    return core->member == CUBE ? 1 : launch.kind.vector_cores;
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
