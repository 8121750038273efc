// The Cube core's memories: their bounds, which bytes hold a defined value, and who touched each part last.
#pragma once

#include <vector>

#include "device.h"
#include "pipes.h"

namespace ascsim {

// An operand's fractal is 16 rows of one block each. In L0C a row holds 16 sums.
constexpr uint32_t FRACTAL_ROWS = 16, FRACTAL = FRACTAL_ROWS * BLOCK, SUM_ROW = 64;

// An estimate checks the parameters and bounds of the Cube's calls, but neither moves their data nor follows it.
inline bool cube_moves_data() { return !device.estimate_only; }

// Values on their way, and the origin of each of their bytes. New ones are defined zeros.
struct Bytes {
    std::vector<uint8_t> data;
    std::vector<Origin> poison;

    void resize(size_t count) { data.resize(count), poison.resize(count); }
};

class CubeMemory {
public:
    const Hardware kind;
    const char *const name;
    std::vector<uint8_t> data;
    std::vector<Origin> poison;

    // Every access covers whole granules.
    CubeMemory(Hardware kind, uint32_t bytes, uint32_t granule);
    void begin_block();
    LocalView declare_tensor(uint64_t offset, uint64_t bytes);

    // Checks that a view starts in this memory, on such a boundary, and returns where.
    uint32_t start_of(const LocalView &view, uint32_t alignment, const char *what) const;
    // Checks that `bytes` at `offset` lie within the view.
    void require_within(const LocalView &view, int64_t offset, uint64_t bytes, const char *what);
    // Both, for an access at the start of the view.
    uint32_t locate(const LocalView &view, uint32_t alignment, uint64_t bytes, const char *what);

    // Enter an access by the current instruction, which must be ordered after those that it conflicts with.
    void track_read(uint32_t offset, uint32_t bytes);
    void track_write(uint32_t offset, uint32_t bytes);
    void write(uint32_t offset, const uint8_t *values, const Origin *origins, uint32_t bytes);

private:
    struct Use {
        uint32_t serial;
        uint32_t site : 24, track : 8;
    };
    struct Uses {
        // Only L1 has a second kind of reader, Fixpipe or MTE3.
        Use write, reads[2];
    };

    void check(const Use &earlier, bool wrote, bool writes, uint32_t granule) const;

    uint32_t granule_shift_, used_bytes_ = 0;
    std::vector<Uses> uses_;
};

// The bit for each 512 bytes of L0C by which Mmad and Fixpipe hand it over, if their `unitFlag` asks for that.
class UnitFlags {
public:
    UnitFlags() : units_(device.l0c_bytes / FRACTAL) {}
    void begin_block();

    // The current instruction waits for a range: an Mmad until it is empty, a Fixpipe until it is full.
    void await(uint32_t offset, uint32_t bytes, uint32_t unit_flag);
    // Once that instruction is in the record.
    void hand_over(uint32_t unit_flag);
    void empty_all();
    void require_all_taken() const;

private:
    struct Unit {
        bool is_full = false;
        // One more than the index of the signal that last changed it, or 0.
        uint32_t change = 0;
    };

    std::vector<Unit> units_;
    std::vector<Signal> changes_;
    // Of the current instruction.
    std::vector<uint32_t> awaited_;
    uint32_t latest_change_ = 0;
};

struct CubeMemories {
    // In the order of `Hardware`, from L1.
    std::vector<CubeMemory> memories;
    UnitFlags units;

    CubeMemories();
    void begin_block();
};

// Of the block that is running.
CubeMemory &cube_memory(Hardware kind);
void require_cube_core(const char *what);

}  // namespace ascsim
