// A core's four pipes: which instruction is known to have finished before which, and the record of them all.
//
// Instructions execute at once, in program order. On the device the pipes overlap, so each keeps a vector clock of
// what it has waited for, and two accesses that the clocks do not order are a fault whatever values came out.
#pragma once

#include <vector>

#include "ascsim/system.h"
#include "fault.h"

namespace ascsim {

constexpr int PIPES = 4, EVENT_IDS = 8, MUTEXES = 28;
inline const char *const PIPE_NAMES[PIPES] = {"S", "V", "MTE2", "MTE3"};

// The instruction to which an access belongs.
struct Stamp {
    pipe_t pipe;
    uint32_t serial;
    Site site;
};

// One entry of a block's record, which the timing model replays.
struct Instruction {
    enum Kind : uint8_t { Work, Signal, Wait, Drain, DrainAll, SyncCores } kind;
    pipe_t pipe;
    // For Wait, the index of its Signal.
    uint32_t signal = 0;
    const char *name = "";
    // Cycles: of scalar work before it is issued, on its pipe if memory keeps up, and from then until it is complete.
    float scalar = 0, busy = 0, latency = 0;
    // Between the core and L2.
    float read_bytes = 0, written_bytes = 0;
};

class Pipes {
public:
    std::vector<Instruction> record;

    void begin_block();
    void end_block();

    // Starts an instruction on a pipe other than the scalar one; `retire` gives its cost.
    Stamp issue(pipe_t pipe);
    void retire(Instruction work) { append(work); }
    Stamp scalar_access(float cycles, float read_bytes = 0);
    void scalar_work(float cycles) { scalar_cycles_ += cycles; }

    bool has_finished(pipe_t pipe, uint32_t serial, const Stamp &now) const {
        return serial <= known_[now.pipe].serial[pipe] || (pipe == now.pipe && serial == now.serial) ||
               (assumes_scalar_flags_ && (pipe == PIPE_S || now.pipe == PIPE_S));
    }

    void set_flag(pipe_t from, pipe_t to, int id);
    void wait_flag(pipe_t from, pipe_t to, int id);
    // A flag that is set and awaited at once.
    void order(pipe_t from, pipe_t to) { wait(to, signal(from)); }
    uint32_t raise_ticket(pipe_t pipe);
    void await_ticket(pipe_t pipe, uint32_t ticket) { wait(pipe, tickets_[ticket - 1]); }
    void lock(pipe_t pipe, uint32_t id);
    void unlock(pipe_t pipe, uint32_t id);
    void drain(pipe_t pipe);
    void drain_all(Instruction::Kind kind = Instruction::DrainAll);

private:
    struct Clock {
        uint32_t serial[PIPES];
    };
    struct Signal {
        bool raised;
        Clock clock;
        uint32_t index;
        Site site;
    };
    struct Mutex {
        bool locked;
        pipe_t holder;
        Site site;
        Signal released;
    };

    void append(Instruction instruction);
    void follow_scalar(pipe_t pipe);
    Signal signal(pipe_t pipe);
    void wait(pipe_t pipe, const Signal &signal);

    // Serials keep counting from block to block, which makes all that an earlier block left behind finished.
    Clock issued_{}, known_[PIPES]{};
    Signal flags_[PIPES][PIPES][EVENT_IDS]{};
    Mutex mutexes_[MUTEXES]{};
    std::vector<Signal> tickets_;
    float scalar_cycles_ = 0, scalar_bytes_ = 0;
    bool assumes_scalar_flags_ = false;
};

// Reports two accesses to `place` that nothing orders.
[[noreturn]] void fail_unordered(const char *place, bool writes, const Stamp &earlier, bool wrote);

}  // namespace ascsim
