// The running SIMD function: its registers as lanes, the order of its accesses to UB, and its time.
#pragma once

#include <cstring>

#include "core.h"
#include "lanes.h"
#include "liveness.h"

namespace ascsim {

struct Layout {
    Type type;
    bool paired;
    // `mask_step` is the distance between the mask bits of two lanes.
    uint32_t size, lanes, mask_step;

    explicit Layout(Format format)
        : type(Type(format & ~PAIRED)),
          paired(format & PAIRED),
          size(size_of(type)),
          lanes((paired ? 2 * VECTOR : VECTOR) / size),
          mask_step(paired ? 4 : size) {}
    uint32_t bytes() const { return lanes * size; }
    float registers() const { return paired ? 2 : 1; }
};

inline bool bit(const uint64_t (&words)[4], uint32_t index) { return words[index / 64] >> index % 64 & 1; }
inline void set_bit(uint64_t (&words)[4], uint32_t index, bool value) {
    words[index / 64] |= uint64_t{value} << index % 64;
}
// The bits of a mask's word that govern lanes.
inline uint64_t lane_bits(uint32_t mask_step) { return ~uint64_t{0} / bit_span(0, mask_step); }
inline bool enables_all(const Mask &mask, uint32_t mask_step) {
    uint64_t certain = ~uint64_t{0};
    for (int i = 0; i < 4; i++) certain &= mask.bits[i] & ~mask.undefined[i];
    return (certain & lane_bits(mask_step)) == lane_bits(mask_step);
}
inline Lineage joined(Lineage a, Lineage b) { return {larger(a.load, b.load), larger(a.ready, b.ready)}; }

// The lanes of a register or of a pair, one after another.
struct Value {
    Layout layout;
    alignas(8) uint8_t bytes[2 * VECTOR];
    Origin poison[2 * VECTOR];
    bool tainted = false;
    Lineage lineage{};

    explicit Value(Layout layout) : layout(layout) {}
    Value(Layout layout, const Register *from);

    void fill(const void *scalar);
    void clear() { memset(bytes, 0, layout.bytes()); }
    Origin lane_poison(uint32_t lane) const {
        return tainted ? first_poison(poison + lane * layout.size, layout.size) : DEFINED;
    }
    void taint_bytes(uint32_t offset, uint32_t count, Origin origin) {
        if (!tainted && !origin) return;
        if (!tainted) memset(poison, DEFINED, sizeof poison);
        tainted = true;
        memset(poison + offset, origin, count);
    }
    void taint(uint32_t lane, Origin origin) { taint_bytes(lane * layout.size, layout.size, origin); }
    // Takes the state of bytes of UB, of which some are undefined.
    void load_poison(uint32_t at, uint32_t offset, uint32_t count);
    // Each lane becomes undefined where that of `source` is.
    void depend_on(const Value &source);
    // Moves bytes with their state.
    void take(uint32_t offset, const Value &source, uint32_t source_offset, uint32_t count) {
        copy_lane(bytes + offset, source.bytes + source_offset, count);
        if (!tainted && !source.tainted) return;
        for (uint32_t i = 0; i < count; i++)
            taint_bytes(offset + i, 1, source.tainted ? source.poison[source_offset + i] : DEFINED);
    }
    // The same for `pieces` of `size` bytes, from the start of both values.
    void take_pieces(uint32_t pitch, const Value &source, uint32_t source_start, uint32_t source_pitch, uint32_t size,
                     uint32_t pieces) {
        copy_lanes(bytes, pitch, source.bytes + source_start, source_pitch, size, pieces);
        if (!source.tainted) return;
        taint_bytes(0, 0, UNWRITTEN_REGISTER);
        copy_lanes(poison, pitch, source.poison + source_start, source_pitch, size, pieces);
    }
    // Disabled lanes become zero, or those of `kept`.
    void apply_mask(const Mask &mask, const Value *kept = nullptr);
    void write(Register *to) const;
};

class SimdFunction {
public:
    void begin();
    float cycles() const { return costs.vector_start + elapsed(); }

    // Times an operation and moves `lineage` past it.
    void operate(Lineage &lineage, OpCost cost) {
        arithmetic_ += cost.issue;
        lineage.ready = larger(lineage.ready, barrier_time_) + cost.latency;
        last_ready_ = larger(last_ready_, lineage.ready);
    }
    // Starts a load or a store, whose bytes the next two calls then enter.
    void begin_access(Lineage &lineage, bool is_store, float cycles);
    // Returns the bytes of the block that an unordered store may or may not have reached.
    uint32_t load_block(uint32_t block, uint32_t bytes, const Register *into);
    void store_block(uint32_t block, uint32_t bytes, const Register *from, uint32_t depends_on_load);
    void barrier(bool after_stores, bool after_loads, bool before_stores, bool before_loads);

    // Counts an unaligned register: the state of a run, or the one inside a `Load` or `Store` call.
    void use_unaligned(bool for_store, const void *state);
    // Unaligned stores that still hold back their tail.
    int open_stores = 0;
    Liveness liveness;

private:
    struct Use {
        uint32_t serial, bytes;
        const Register *reg;
    };
    struct BlockUses {
        Use load, store;
    };

    float elapsed() const { return larger(barrier_time_ + larger(arithmetic_, accesses_), last_ready_); }
    void enter(Use &use, uint32_t bytes, const Register *reg, uint32_t ordered) const;

    std::vector<BlockUses> uses_;
    std::vector<uintptr_t> unaligned_[2];
    // Accesses up to these serials are complete for any later one of the named kind.
    uint32_t serial_ = 0, stores_before_loads_ = 0, stores_before_stores_ = 0, loads_before_stores_ = 0;
    float arithmetic_ = 0, accesses_ = 0, last_ready_ = 0, barrier_time_ = 0;
};

extern SimdFunction simd;

inline void require_simd(const char *what) {
    if (mode != Mode::Simd) fail_context(what, "a __simd_vf__ function");
}

// How many turns the busiest bank group needs to serve some blocks of UB.
class BankTurns {
public:
    void add(uint32_t block) {
        const uint32_t group = block % uint32_t(costs.ub_bank_groups) % MOST_GROUPS;
        if (turns_[group] && last_[group] == uint16_t(block)) return;
        last_[group] = block;
        most_ = larger(most_, ++turns_[group]);
    }
    uint32_t most() const { return most_; }

private:
    static constexpr uint32_t MOST_GROUPS = 16;
    uint16_t last_[MOST_GROUPS] = {};
    uint8_t turns_[MOST_GROUPS] = {}, most_ = 0;
};

}  // namespace ascsim
