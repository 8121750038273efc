// Mode 1 joins the two vector cores, mode 2 the Cube core and both of them, and mode 4 the Cube core and one.
#include "cross_core.h"

#include "core.h"

namespace ascsim {
namespace {

constexpr uint32_t AMONG_VECTORS = 1, CUBE_AND_VECTORS = 2, PAIRWISE = 4;

void check_cross_core_call(const char *what, uint32_t flag_mode, uint32_t id) {
    require_scalar(what);
    const KernelKind &kind = launch.kind;
    if (!kind.cube_cores || kind.vector_cores < (flag_mode == PAIRWISE ? 2 : 1)) {
        fail(Fault::WrongContext, "%s needs a kernel that is declared __mix__(1, 2)", what);
    }
    if (flag_mode == PAIRWISE) require_3510("mode 4 of the cross-core flags");
    // Mode 4 has ids 0 to 10, to which the Cube core adds 16 for its second vector core.
    const bool names_second = flag_mode == PAIRWISE && core->member == CUBE && id >= 16;
    const uint32_t first = names_second ? 16 : 0;
    require_range("flagId", id, first, first + (flag_mode == PAIRWISE ? 10 : 15));
}

}  // namespace

void CrossCoreFlags::send(bool is_pairwise, Member to, uint32_t id, const Signal &signal) {
    Pending &pending = pending_[is_pairwise][to][core->member][id];
    // A core runs until it has to wait, so it is as far ahead of the others here as it can get on the device.
    if (pending.size() == MOST_PENDING) {
        fail(Fault::UnmatchedSync,
             "cross-core flag %u may be set %u times before %s waits for it, but it counts only to %u", id,
             MOST_PENDING + 1, MEMBER_NAMES[to], MOST_PENDING);
    }
    pending.push_back(signal);
    pending_count_++;
}

void CrossCoreFlags::set(uint32_t flag_mode, pipe_t pipe, uint32_t id) {
    const Signal signal = core->pipes.signal(pipe);
    if (flag_mode != AMONG_VECTORS && core->member != CUBE) return send(flag_mode == PAIRWISE, CUBE, id, signal);
    if (flag_mode == PAIRWISE) return send(true, Member(id / IDS), id % IDS, signal);
    for (uint32_t to = 0; to < launch.kind.vector_cores; to++) send(false, Member(to), id, signal);
}

uint32_t CrossCoreFlags::senders(Member waiter) const {
    const Awaited &awaited = awaited_[waiter];
    auto has_sent = [&](int sender) { return !pending_[awaited.is_pairwise][waiter][sender][awaited.id].empty(); };
    if (awaited.is_pairwise) return has_sent(awaited.sender) << awaited.sender;
    // Modes 1 and 2 share each id's counter, so only the set tells them apart.
    if (has_sent(CUBE)) return 1 << CUBE;
    for (uint32_t sender = 0; sender < launch.kind.vector_cores; sender++) {
        if (!has_sent(sender)) return 0;
    }
    return bit_span(0, launch.kind.vector_cores);
}

bool CrossCoreFlags::can_pass(Member waiter) const { return senders(waiter); }

void CrossCoreFlags::wait(uint32_t flag_mode, pipe_t pipe, uint32_t id) {
    const Member waiter = core->member;
    awaited_[waiter] = {flag_mode == PAIRWISE, id % IDS, waiter == CUBE ? Member(id / IDS) : CUBE};
    if (!can_pass(waiter)) {
        core->state = Core::State::AwaitsFlag;
        Fiber::yield();
    }
    const uint32_t from = senders(waiter);
    if (!from) {
        fail(Fault::UnmatchedSync, "CrossCoreWaitFlag %u would hang: %s", id,
             waiter == CUBE && flag_mode != PAIRWISE ? "not every vector core of the block sets it"
                                                     : "no other core sets it");
    }
    for (int sender = 0; sender < MEMBERS; sender++) {
        if (!(from >> sender & 1)) continue;
        Pending &pending = pending_[flag_mode == PAIRWISE][waiter][sender][id % IDS];
        core->pipes.wait(pipe, pending.front(), flag_mode == PAIRWISE ? 0 : costs.cross_core_latency);
        pending.erase(pending.begin());
        pending_count_--;
    }
}

void CrossCoreFlags::require_all_taken() const {
    if (pending_count_ == 0) return;
    for (const auto &of_mode : pending_) {
        for (int to = 0; to < MEMBERS; to++) {
            for (const auto &of_sender : of_mode[to]) {
                for (uint32_t id = 0; id < IDS; id++) {
                    if (of_sender[id].empty()) continue;
                    fail(Fault::UnmatchedSync, of_sender[id].front().site,
                         "the kernel ends with cross-core flag %u set; %s needs a CrossCoreWaitFlag for each set", id,
                         MEMBER_NAMES[to]);
                }
            }
        }
    }
}

void set_cross_core_flag(uint32_t flag_mode, pipe_t pipe, uint32_t id) {
    if (flag_mode == 0) fail(Fault::Unsupported, "the simulator has no mode 0 of the cross-core flags; use SyncAll");
    if (flag_mode != AMONG_VECTORS && flag_mode != CUBE_AND_VECTORS && flag_mode != PAIRWISE) {
        fail(Fault::BadParameter, "modeId is %u; it must be 0, 1, 2 or 4", flag_mode);
    }
    check_cross_core_call("CrossCoreSetFlag", flag_mode, id);
    if (pipe == PIPE_S && flag_mode != PAIRWISE) fail(Fault::BadParameter, "only mode 4 sets a flag from PIPE_S");
    if (flag_mode == AMONG_VECTORS && core->member == CUBE) fail_context("mode 1", "a vector core's code");
    if (!core->group.is_cube_alone) core->group.flags.set(flag_mode, pipe, id);
}

void wait_cross_core_flag(uint32_t flag_mode, pipe_t pipe, uint32_t id) {
    check_cross_core_call("CrossCoreWaitFlag", flag_mode, id);
    // On dav-2201 the wait holds up the scalar unit, and so all that follows, whichever pipe is named.
    if (!device.is_3510()) pipe = PIPE_S;
    core->pipes.require(pipe);
    if (!core->group.is_cube_alone) core->group.flags.wait(flag_mode, pipe, id);
}

}  // namespace ascsim
