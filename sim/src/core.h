// The launch that is running, and the core whose turn it is.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "ascsim/dma.h"
#include "ascsim/fixpipe.h"
#include "ascsim/unfold.h"
#include "cross_core.h"
#include "cube_memory.h"
#include "device.h"
#include "fiber.h"
#include "gm.h"
#include "pipes.h"
#include "ub.h"

namespace ascsim {

// Which kind of code is executing.
enum class Mode : uint8_t { Host, Scalar, Simd, Simt };

// The bytes of one allocation that a block brought into L2.
struct Misses {
    const Allocation *allocation;
    uint64_t read, written;
};

// What one block moved.
struct Traffic {
    // As reported: what DMA moves, and each line that SIMT or scalar code touches.
    uint64_t read_bytes, written_bytes;
    // In whole sectors, for the timing model.
    uint64_t l2_read_bytes, l2_written_bytes, allocated_bytes;
    uint64_t bypassing_missed_bytes, bypassing_written_bytes;
    uint64_t cube_loaded_bytes;
    std::vector<Misses> misses;

    Misses &misses_in(const Allocation &allocation) {
        for (Misses &known : misses) {
            if (known.allocation == &allocation) return known;
        }
        return misses.emplace_back(Misses{&allocation, 0, 0});
    }
};

// The state that a kernel can change and that outlasts a call.
struct CoreSettings {
    static constexpr uint64_t FLOATS_OVERFLOW = uint64_t{1} << 48, INTEGER_OPS_SATURATE = uint64_t{1} << 53;
    static constexpr uint64_t INTEGER_CASTS_WRAP = uint64_t{1} << 59, IGNORES_CAST_TRAITS = uint64_t{1} << 60;
    uint64_t control = IGNORES_CAST_TRAITS;
    Op dma_atomic = Op::Move;
    Type dma_atomic_type = U8;
    CopyLoops copy_loops[2] = {{{1, 1}, {}, {}}, {{1, 1}, {}, {}}};
    UnfoldRepeats unfold_repeats;
    // What a DataCopy from L0C takes from its setters.
    std::optional<uint64_t> result_scale;
    std::optional<LocalView> result_scales;
    std::optional<AscendC::Nz2NdParams> result_matrices;
    uint32_t allocated_mutexes = 0;
    uint64_t pad_value = 0;
    bool has_tpipe = false;
    bool is_initialised = false, has_pad_value = false, nddma_cache_is_fresh = false;
    bool uses_hf32 = false, hf32_ties_to_even = true;
};

struct Core;

// The cores that run one block: a vector core, a Cube core, or a Cube core with its one or two vector cores.
struct Group {
    // Each is made when a kernel first needs it.
    std::unique_ptr<Core> cores[MEMBERS];
    std::unique_ptr<CubeMemories> cube;
    History history;
    CrossCoreFlags flags;
    // Of a block that an estimate skips only the Cube core runs, for the sake of its loads. It waits for nobody.
    bool is_cube_alone = false;
    Traffic traffic{};
};

struct Core {
    enum class State : uint8_t { Ready, AwaitsFlag, AtBarrier, Ended };

    Core(Group &group, Member member)
        : group(group),
          member(member),
          ub(member),
          pipes(member, group.history),
          fiber(8 << 20),
          traffic(group.traffic) {}
    // As `GetBlockIdx` gives it.
    uint32_t index() const;

    Group &group;
    const Member member;
    State state = State::Ended;
    Ub ub;
    Pipes pipes;
    Fiber fiber;
    Stamp now{};
    uint32_t block = 0;
    // Counts the blocks of all launches.
    uint64_t run = 0;
    CoreSettings settings;
    Traffic &traffic;
    // Counts the times that the scalar cache and SIMT's were emptied.
    uint64_t cache_filling[2] = {};
    std::vector<Page *> dirty_pages;
};

// The cores of each block, as the kernel's qualifier gives them.
struct KernelKind {
    uint32_t cube_cores = 0, vector_cores = 1;
    // Only then can its cores wait for each other.
    bool is_mix = false;

    bool has(Member member) const { return member == CUBE ? cube_cores : member < vector_cores; }
};

struct CurrentLaunch {
    const char *name;
    KernelKind kind;
    uint64_t serial;
    uint32_t blocks, concurrent_blocks, dynamic_ub_bytes;
    // Counts the barriers that all cores have passed.
    uint32_t phase;
    // Time as L2 feels it: the bytes that had entered it when the launch began.
    double l2_time;
};

extern Mode mode;
extern Core *core;
extern CurrentLaunch launch;

[[noreturn]] void fail_context(const char *what, const char *belongs);
inline void require_device(const char *what) {
    if (mode == Mode::Host) fail_context(what, "device code");
}
inline void require_scalar(const char *what) {
    if (mode != Mode::Scalar) fail_context(what, "a kernel, outside vector functions");
}

// The index of the running SIMT thread within its block.
uint32_t current_thread();

}  // namespace ascsim
