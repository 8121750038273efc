#include "pipes.h"

#include <cstdio>

#include "ascsim/queue.h"
#include "core.h"

namespace ascsim {

void Pipes::begin_block() {
    tickets_.clear();
    learn_all();
    for (Mutex &mutex : mutexes_) mutex = {};
    assumes_scalar_flags_ = device.auto_sync && member_ != CUBE;
}

void Pipes::end_block() {
    for (int from = 0; raised_flags_ && from < PIPES; from++) {
        for (int to = 0; to < PIPES; to++) {
            for (int id = 0; id < EVENT_IDS; id++) {
                if (!flags_[from][to][id].raised) continue;
                fail(Fault::UnmatchedSync, flags_[from][to][id].site,
                     "the kernel ends with flag %s_%s %d set, which can break the next one; every SetFlag needs a "
                     "WaitFlag",
                     PIPE_NAMES[from], PIPE_NAMES[to], id);
            }
        }
    }
    for (const Mutex &mutex : mutexes_) {
        if (mutex.locked) fail(Fault::UnmatchedSync, mutex.site, "the kernel ends with a mutex locked");
    }
    drain_all();
}

bool Pipes::has(pipe_t pipe) const {
    if (member_ != CUBE) return pipe <= PIPE_MTE3;
    return pipe != PIPE_V && pipe != PIPE_ALL && (pipe != PIPE_MTE3 || !device.is_3510());
}

void Pipes::require(pipe_t pipe) const {
    if (has(pipe)) return;
    if (pipe == PIPE_ALL) fail(Fault::BadParameter, "this call takes one pipe, not PIPE_ALL");
    fail(Fault::WrongContext, "%s has no PIPE_%s; this belongs %s", member_ == CUBE ? "the Cube core" : "a vector core",
         PIPE_NAMES[pipe],
         member_ == CUBE ? "under `if ASCEND_IS_AIV`" : "in a __cube__ kernel, or under `if ASCEND_IS_AIC`");
}

void Pipes::append(Instruction instruction) {
    if (scalar_bytes_ > 0) {
        history_.record.push_back(
            {Instruction::Work, PIPE_S, 0, "scalar loads", 0, scalar_cycles_, 0, scalar_bytes_, 0, 0, member_});
        scalar_cycles_ = scalar_bytes_ = 0;
    }
    instruction.member = member_;
    instruction.scalar = scalar_cycles_ + costs.scalar_call;
    scalar_cycles_ = 0;
    history_.record.push_back(instruction);
}

// The scalar unit issues everything, so what it has waited for precedes all later instructions. Its own accesses do
// not: they may still be under way.
void Pipes::follow_scalar(pipe_t pipe) {
    const uint32_t accesses = known_[pipe].serial[own(PIPE_S)];
    known_[pipe].join(known_[PIPE_S]);
    known_[pipe].serial[own(PIPE_S)] = accesses;
}

Stamp Pipes::issue(pipe_t pipe) {
    require(pipe);
    follow_scalar(pipe);
    if (pipe == PIPE_V && (device.is_3510() || device.auto_sync)) known_[pipe].serial[own(pipe)] = issued(pipe);
    return {pipe, own(pipe), ++issued(pipe), current_site()};
}

Stamp Pipes::scalar_access(float cycles, float read_bytes) {
    scalar_cycles_ += cycles;
    scalar_bytes_ += read_bytes;
    known_[PIPE_S].serial[own(PIPE_S)] = issued(PIPE_S);
    return {PIPE_S, own(PIPE_S), ++issued(PIPE_S), current_site()};
}

Signal Pipes::last_work(pipe_t pipe) const {
    Signal raised = {true, known_[pipe], uint32_t(history_.record.size() - 1), current_site()};
    raised.clock.serial[own(pipe)] = issued(pipe);
    return raised;
}

Signal Pipes::signal(pipe_t pipe) {
    require(pipe);
    follow_scalar(pipe);
    append({Instruction::Signal, pipe});
    return last_work(pipe);
}

void Pipes::wait(pipe_t pipe, const Signal &signal, float latency) {
    learn(pipe, signal);
    append({Instruction::Wait, pipe, signal.index, "", 0, 0, latency});
}

void Pipes::learn_all() {
    for (Clock &clock : known_) clock = history_.issued;
}

void Pipes::set_flag(pipe_t from, pipe_t to, int id) {
    Signal &flag = flags_[from][to][id];
    if (flag.raised) {
        fail(Fault::UnmatchedSync, flag.site, "flag %s_%s %d is set twice with no WaitFlag between, which can hang",
             PIPE_NAMES[from], PIPE_NAMES[to], id);
    }
    require(to);
    flag = signal(from);
    raised_flags_++;
}

void Pipes::wait_flag(pipe_t from, pipe_t to, int id) {
    require(from), require(to);
    Signal &flag = flags_[from][to][id];
    if (!flag.raised) {
        fail(Fault::UnmatchedSync, "WaitFlag on %s_%s %d would hang: no SetFlag comes before it", PIPE_NAMES[from],
             PIPE_NAMES[to], id);
    }
    flag.raised = false;
    raised_flags_--;
    wait(to, flag);
}

uint32_t Pipes::raise_ticket(pipe_t pipe) {
    tickets_.push_back(signal(pipe));
    return tickets_.size();
}

void Pipes::lock(pipe_t pipe, uint32_t id) {
    require_range("the mutex id", id, 0, MUTEXES - 1);
    Mutex &mutex = mutexes_[id];
    if (mutex.locked) fail(Fault::UnmatchedSync, mutex.site, "mutex %u is locked twice, which would hang", id);
    // A mutex does not order two uses by one pipe.
    if (mutex.released.raised && mutex.holder != pipe) wait(pipe, mutex.released);
    mutex = {true, pipe, current_site(), {}};
}

void Pipes::unlock(pipe_t pipe, uint32_t id) {
    require_range("the mutex id", id, 0, MUTEXES - 1);
    Mutex &mutex = mutexes_[id];
    if (!mutex.locked || mutex.holder != pipe) {
        fail(Fault::UnmatchedSync, "PIPE_%s unlocks mutex %u, which it does not hold", PIPE_NAMES[pipe], id);
    }
    mutex = {false, pipe, 0, signal(pipe)};
}

void Pipes::drain(pipe_t pipe) {
    known_[pipe].serial[own(pipe)] = issued(pipe);
    append({Instruction::Drain, pipe});
}

void Pipes::drain_all(Instruction::Kind kind) {
    Clock all{};
    for (int pipe = 0; pipe < PIPES; pipe++) {
        all.join(known_[pipe]);
        all.serial[own(pipe)] = issued(pipe_t(pipe));
    }
    for (Clock &clock : known_) clock = all;
    append({kind, PIPE_S});
}

void fail_unordered(const char *place, bool writes, const Stamp &earlier, bool wrote) {
    const char *from = PIPE_NAMES[earlier.pipe], *to = PIPE_NAMES[core->now.pipe];
    if (member_of(earlier.track) != core->member) {
        fail(Fault::CoreRace, earlier.site,
             "PIPE_%s of %s %s %s while a %s by PIPE_%s of %s may be under way; put CrossCoreSetFlag on PIPE_%s and "
             "CrossCoreWaitFlag between them",
             to, MEMBER_NAMES[core->member], writes ? "writes" : "reads", place, wrote ? "write" : "read", from,
             MEMBER_NAMES[member_of(earlier.track)], from);
    }
    char cure[64];
    snprintf(cure, sizeof cure, from == to ? "PipeBarrier<PIPE_%s>" : "SetFlag and WaitFlag on %s_%s", from, to);
    fail(Fault::MissingSync, earlier.site,
         "PIPE_%s %s %s while an earlier %s by PIPE_%s may be under way; put %s between them", to,
         writes ? "writes" : "reads", place, wrote ? "write" : "read", from, cure);
}

// The calls of the API.

namespace {

void check_event(int32_t id) {
    require_scalar("a flag");
    // TPipe owns ids 6 and 7, whether a kernel uses it or not.
    require_range("the event id", id, 0, 5);
}

}  // namespace

void set_flag(pipe_t from, pipe_t to, int32_t id) {
    check_event(id);
    core->pipes.set_flag(from, to, id);
}

void wait_flag(pipe_t from, pipe_t to, int32_t id) {
    check_event(id);
    core->pipes.wait_flag(from, to, id);
}

void pipe_barrier(pipe_t pipe) {
    require_scalar("PipeBarrier");
    if (pipe == PIPE_S) fail(Fault::BadParameter, "PipeBarrier<PIPE_S> is a hardware error");
    // The vendor's code drops a barrier on a pipe of the other kind of core.
    if (pipe != PIPE_ALL && !core->pipes.has(pipe)) return;
    pipe == PIPE_ALL ? core->pipes.drain_all() : core->pipes.drain(pipe);
    if (pipe == PIPE_ALL) core->ub.allow_new_layout();
}

uint32_t raise_ticket(pipe_t pipe) {
    require_scalar("a queue");
    return core->pipes.raise_ticket(pipe);
}

void await_ticket(pipe_t pipe, uint32_t ticket) {
    require_scalar("a queue");
    if (ticket) core->pipes.await_ticket(pipe, ticket);
}

void set_has_tpipe(bool exists) { core->settings.has_tpipe = exists; }

void require_queue(bool holds, const char *what_is_wrong) {
    if (!holds) fail(Fault::UnmatchedSync, "%s", what_is_wrong);
}

uint8_t allocate_mutex() {
    require_scalar("AllocMutexID");
    const int id = __builtin_ctz(~core->settings.allocated_mutexes);
    require_range("the number of mutexes in use", id + 1, 1, MUTEXES);
    core->settings.allocated_mutexes |= 1u << id;
    return id;
}

void release_mutex(uint32_t id) {
    require_scalar("ReleaseMutexID");
    require_range("the mutex id", id, 0, MUTEXES - 1);
    core->settings.allocated_mutexes &= ~(1u << id);
}

void lock_mutex(pipe_t pipe, uint32_t id) {
    require_scalar("Mutex::Lock");
    require_3510("Mutex");
    require_range("the pipe of a mutex", pipe, PIPE_S, PIPE_FIX);
    core->pipes.require(pipe);
    core->pipes.lock(pipe, id);
}

void unlock_mutex(pipe_t pipe, uint32_t id) {
    require_scalar("Mutex::Unlock");
    core->pipes.unlock(pipe, id);
}

}  // namespace ascsim
