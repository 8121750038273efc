// The timing model: replays what each block recorded, and reports a launch's traffic and estimated cycles.
#pragma once

#include <vector>

#include "core.h"

namespace ascsim {

struct BlockRecord {
    uint32_t block;
    // How many blocks it stands for: more than itself only in an estimate.
    uint32_t copies;
    Traffic traffic;
    std::vector<Instruction> instructions;
};

// Cycles that a byte takes at the memory system, as one core sees it.
struct ByteTimes {
    double read, written;
    // What a byte takes on its way into L1, however free the memory system is.
    double into_l1;
};

// When each instruction of a block began and ended.
struct Timeline {
    struct Span {
        double start, end;
    };
    std::vector<Span> spans;
    // The lengths of the stretches between the barriers of all cores.
    std::vector<double> phases;
    double busy[TRACKS] = {};
};

// The estimated time of all that the stream has done.
extern double stream_cycles;

Timeline replay(const std::vector<Instruction> &instructions, ByteTimes times);
void report_launch(const std::vector<BlockRecord> &blocks);

}  // namespace ascsim
