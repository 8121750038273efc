// A core's pipes: which instruction is known to have finished before which, and the record of them all.
//
// Instructions execute at once, in program order. On the device the pipes overlap, so each keeps a vector clock of
// what it has waited for, and two accesses that the clocks do not order are a fault whatever values came out.
#pragma once

#include <vector>

#include "ascsim/system.h"
#include "fault.h"

namespace ascsim {

constexpr int PIPES = PIPE_ALL, EVENT_IDS = 8, MUTEXES = 28;
inline const char *const PIPE_NAMES[PIPES] = {"S", "V", "MTE2", "MTE3", "MTE1", "M", "FIX"};

// The cores that may run one block together.
enum Member : uint8_t { VECTOR_0, VECTOR_1, CUBE };
constexpr int MEMBERS = 3;
inline const char *const MEMBER_NAMES[MEMBERS] = {"vector core 0", "vector core 1", "the Cube core"};

// One pipe of one of them.
using Track = uint8_t;
constexpr int TRACKS = MEMBERS * PIPES;
constexpr Track track_of(int member, int pipe) { return member * PIPES + pipe; }
constexpr Member member_of(Track track) { return Member(track / PIPES); }
constexpr pipe_t pipe_of(Track track) { return pipe_t(track % PIPES); }

// The instruction to which an access belongs.
struct Stamp {
    pipe_t pipe;
    Track track;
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
    // Work that unit flags tie to earlier work runs just behind it: one more than the index of that, or 0.
    uint32_t trails = 0;
    Member member = VECTOR_0;

    Track track() const { return track_of(member, pipe); }
};

struct Clock {
    uint32_t serial[TRACKS];

    void join(const Clock &other) {
        for (int i = 0; i < TRACKS; i++) serial[i] = serial[i] < other.serial[i] ? other.serial[i] : serial[i];
    }
};

// What a pipe knew when it raised a flag, and where in the record it did.
struct Signal {
    bool raised;
    Clock clock;
    uint32_t index;
    Site site;
};

// What the cores of a block have done.
struct History {
    std::vector<Instruction> record;
    // Serials keep counting from block to block, which makes all that an earlier block left behind finished.
    Clock issued{};
};

class Pipes {
public:
    Pipes(Member member, History &history) : member_(member), history_(history) {}

    void begin_block();
    void end_block();

    // Starts an instruction on a pipe other than the scalar one; `retire` gives its cost.
    Stamp issue(pipe_t pipe);
    void retire(Instruction work) { append(work); }
    // Faults unless this kind of core has the pipe.
    void require(pipe_t pipe) const;
    bool has(pipe_t pipe) const;
    Stamp scalar_access(float cycles, float read_bytes = 0);
    void scalar_work(float cycles) { scalar_cycles_ += cycles; }

    bool has_finished(Track track, uint32_t serial, const Stamp &now) const {
        return serial <= known_[now.pipe].serial[track] || (track == now.track && serial == now.serial) ||
               (assumes_scalar_flags_ && member_of(track) == member_ && (track == own(PIPE_S) || now.pipe == PIPE_S));
    }

    Signal signal(pipe_t pipe);
    void wait(pipe_t pipe, const Signal &signal, float latency = 0);
    // The same for an order that the hardware keeps by itself, which costs no instruction.
    Signal last_work(pipe_t pipe) const;
    void learn(pipe_t pipe, const Signal &signal) { known_[pipe].join(signal.clock); }
    // All that the block's cores have issued is finished.
    void learn_all();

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
    struct Mutex {
        bool locked;
        pipe_t holder;
        Site site;
        Signal released;
    };

    void append(Instruction instruction);
    void follow_scalar(pipe_t pipe);
    Track own(int pipe) const { return track_of(member_, pipe); }
    uint32_t &issued(pipe_t pipe) const { return history_.issued.serial[own(pipe)]; }

    Member member_;
    History &history_;
    Clock known_[PIPES]{};
    uint32_t raised_flags_ = 0;
    Signal flags_[PIPES][PIPES][EVENT_IDS]{};
    Mutex mutexes_[MUTEXES]{};
    std::vector<Signal> tickets_;
    float scalar_cycles_ = 0, scalar_bytes_ = 0;
    bool assumes_scalar_flags_ = false;
};

// Reports two accesses to `place` that nothing orders.
[[noreturn]] void fail_unordered(const char *place, bool writes, const Stamp &earlier, bool wrote);

}  // namespace ascsim
