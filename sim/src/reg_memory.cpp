// Loads and stores between UB and registers.
#include "ascsim/reg_memory.h"

#include "simd.h"

namespace ascsim {
namespace {

using AscendC::Reg::LoadDist, AscendC::Reg::MaskDist, AscendC::Reg::StoreDist;

// Room for the most that one access moves.
const Layout TWO_REGISTERS(U64 | PAIRED);

// Copies checked bytes of UB into a value.
void read_bytes(Value &into, uint32_t at, uint32_t offset, uint32_t bytes, const Register *reg) {
    const Ub &ub = core->ub;
    copy_lane(into.bytes + at, ub.data + offset, bytes);
    if (first_poison(&ub.poison[offset], bytes)) into.load_poison(at, offset, bytes);
    for_each_block(offset, bytes, [&](uint32_t block, uint32_t wanted) {
        uint32_t racing = simd.load_block(block, wanted, reg);
        if (!racing) return;
        const Origin origin = origin_here(
            "its load may overtake a store; put LocalMemBar<VEC_STORE, VEC_LOAD> between them", Fault::MissingSync);
        for (; racing; racing &= racing - 1)
            into.taint_bytes(at + block * BLOCK + __builtin_ctz(racing) - offset, 1, origin);
    });
}

// A load takes no mask, so it may run past its tensor; those lanes are undefined.
void read_run(Value &into, const void *from, uint32_t bytes, uint32_t alignment, const Register *reg) {
    require_simd("a register load");
    Ub &ub = core->ub;
    ub.require_aligned(from, alignment, "a register load");
    const uint32_t offset = ub.locate(from, 0, nullptr, "a register load"), found = ub.loadable(offset, bytes);
    simd.begin_access(into.lineage, false,
                      costs.vector_access * (round_up(bytes, VECTOR) / VECTOR + (alignment == 1 && bytes >= VECTOR)));
    read_bytes(into, 0, offset, found, reg);
    if (found == bytes) return;
    memset(into.bytes + found, 0, bytes - found);
    into.taint_bytes(found, bytes - found, origin_here("it was loaded from beyond the end of its tensor"));
}

// One store, to places at or above `base`.
class Store {
public:
    Store(void *base, uint32_t alignment, Value &value, const Register *reg, const Mask *mask, float cycles)
        : base_((uint8_t *)base), value_(value), reg_(reg) {
        require_simd("a register store");
        core->ub.require_aligned(base, alignment, "a register store");
        end_ = core->ub.tensor_end(base);
        if (mask) value.lineage = joined(value.lineage, mask->lineage);
        simd.begin_access(value.lineage, true, cycles);
    }

    // Under an undefined mask bit, `doubt` is its origin.
    uint32_t write(uint64_t place, uint32_t at, uint32_t bytes, Origin doubt = DEFINED) {
        Ub &ub = core->ub;
        const uint32_t offset = ub.locate(base_ + place, bytes, end_, "a register store");
        for_each_block(offset, bytes, [&](uint32_t block, uint32_t mask) {
            simd.store_block(block, mask, reg_, value_.lineage.load);
        });
        copy_lane(ub.data + offset, value_.bytes + at, bytes);
        if (value_.tainted && !doubt) memcpy(&ub.poison[offset], value_.poison + at, bytes);
        else memset(&ub.poison[offset], doubt, bytes);
        return offset;
    }

    // Lanes of `size` bytes from `first` on, in runs of those that the mask treats alike.
    void write_masked(uint64_t place, uint32_t first, uint32_t lanes, uint32_t size, const Mask &mask,
                      uint32_t mask_step) {
        if (enables_all(mask, mask_step)) return void(write(place, first * size, lanes * size));
        auto state = [&](uint32_t lane) {
            return bit(mask.undefined, lane * mask_step) ? 2 : bit(mask.bits, lane * mask_step);
        };
        for (uint32_t begin = first, end; begin < first + lanes; begin = end) {
            for (end = begin + 1; end < first + lanes && state(end) == state(begin);) end++;
            if (state(begin))
                write(place + (begin - first) * size, begin * size, (end - begin) * size,
                      state(begin) == 2 ? mask.origin : DEFINED);
        }
    }

private:
    uint8_t *base_;
    const uint8_t *end_;
    Value &value_;
    const Register *reg_;
};

// A load puts element `i * step / copies` of UB at byte `i * pitch` of the register, and zeros between.
struct LoadPattern {
    uint32_t size, pitch, copies, step;
};

LoadPattern pattern_of(LoadDist dist) {
    switch (dist) {
    case LoadDist::DIST_BRC_B8: return {1, 1, 256, 1};
    case LoadDist::DIST_BRC_B16: return {2, 2, 128, 1};
    case LoadDist::DIST_BRC_B32: return {4, 4, 64, 1};
    case LoadDist::DIST_US_B8: return {1, 1, 2, 1};
    case LoadDist::DIST_US_B16: return {2, 2, 2, 1};
    case LoadDist::DIST_DS_B8:
    case LoadDist::DIST_DINTLV_B8: return {1, 1, 1, 2};
    case LoadDist::DIST_DS_B16:
    case LoadDist::DIST_DINTLV_B16: return {2, 2, 1, 2};
    case LoadDist::DIST_DINTLV_B32: return {4, 4, 1, 2};
    case LoadDist::DIST_UNPACK_B8: return {1, 2, 1, 1};
    case LoadDist::DIST_UNPACK_B16: return {2, 4, 1, 1};
    case LoadDist::DIST_UNPACK_B32: return {4, 8, 1, 1};
    case LoadDist::DIST_UNPACK4_B8: return {1, 4, 1, 1};
    case LoadDist::DIST_BLK: return {32, 32, 8, 1};
    case LoadDist::DIST_E2B_B16: return {2, 2, 16, 1};
    default: return {4, 4, 8, 1};
    }
}

// A store keeps the low `kept` bytes of each lane of `size` bytes.
struct StorePattern {
    uint32_t size, kept;
};

StorePattern pattern_of(StoreDist dist) {
    static constexpr StorePattern patterns[] = {{0, 0}, {1, 1}, {2, 2}, {4, 4}, {1, 1}, {2, 2}, {4, 4},
                                                {2, 1}, {4, 2}, {8, 4}, {4, 1}, {1, 1}, {2, 2}, {4, 4}};
    return patterns[int(dist)];
}

void require_pairing(bool interleaves, const Register *second) {
    if (interleaves != (second != nullptr))
        fail(Fault::BadParameter, "the interleaving modes, and only they, take two registers");
}

// The index of an enabled lane, which as an address must be defined.
uint64_t index_at(const Value &indices, uint32_t lane) {
    if (const Origin origin = indices.lane_poison(lane)) fail_undefined(origin, "an index into UB");
    uint64_t index = 0;
    copy_lane(&index, indices.bytes + lane * indices.layout.size, indices.layout.size);
    return smaller<uint64_t>(index, UINT32_MAX);
}

bool is_enabled(const Mask &mask, uint32_t index) {
    if (bit(mask.undefined, index)) fail_undefined(mask.origin, "the mask of an indexed access to UB");
    return bit(mask.bits, index);
}

void check_indices(const char *what, uint32_t size, const Layout &indices, uint32_t lanes) {
    require_simd(what);
    require_type("the index of this Gather or Scatter", indices.type,
                 size <= 2   ? types(U16)
                 : size == 4 ? types(U32)
                             : types(U32, U64));
    if (indices.lanes < lanes) fail(Fault::Unsupported, "%s has fewer indices than lanes", what);
}

float indexed_cycles(const Layout &layout, const BankTurns &turns) {
    return larger(costs.vector_gather * layout.registers(), turns.most() * costs.vector_access);
}

}  // namespace

void reg_load(Format format, LoadDist dist, Register *to, Register *second, const void *from) {
    const Layout layout(format);
    require_pairing(dist >= LoadDist::DIST_DINTLV_B8, second);
    if (dist == LoadDist::DIST_NORM) {
        Value value(layout);
        read_run(value, from, layout.bytes(), BLOCK, to);
        return value.write(to);
    }
    require_type("a LoadDist other than DIST_NORM", layout.type, ~WIDE);
    const LoadPattern pattern = pattern_of(dist);
    const uint32_t slots = VECTOR / pattern.pitch, bytes = slots * pattern.step / pattern.copies * pattern.size;
    Value raw(TWO_REGISTERS);
    read_run(raw, from, bytes, smaller(bytes, BLOCK), to);
    for (uint32_t part = 0; part < (second ? 2 : 1); part++) {
        Value value(layout);
        value.clear();
        value.lineage = raw.lineage;
        if (pattern.size < BLOCK && (pattern.copies == 1 || pattern.copies == slots)) {
            const uint32_t pitch = pattern.copies == 1 ? pattern.step * pattern.size : 0;
            value.take_pieces(pattern.pitch, raw, part * pattern.size, pitch, pattern.size, slots);
        } else {
            for (uint32_t i = 0; i < slots; i++)
                value.take(i * pattern.pitch, raw, i / pattern.copies * pattern.size, pattern.size);
        }
        value.write(part ? second : to);
    }
}

void reg_store(Format format, StoreDist dist, void *to, const Register *from, const Register *second,
               const Mask &mask) {
    const Layout layout(format);
    require_pairing(dist >= StoreDist::DIST_INTLV_B8, second);
    Value value(layout, from);
    if (dist == StoreDist::DIST_NORM) {
        Store(to, BLOCK, value, from, &mask, costs.vector_access * layout.registers())
            .write_masked(0, 0, layout.lanes, layout.size, mask, layout.mask_step);
        return;
    }
    if (dist != StoreDist::DIST_PACK_B64 || layout.paired) require_type("this StoreDist", layout.type, ~WIDE);
    const auto [size, kept] = pattern_of(dist);
    if (dist >= StoreDist::DIST_FIRST_ELEMENT_B8 && dist <= StoreDist::DIST_FIRST_ELEMENT_B32) {
        Store(to, size, value, from, nullptr, costs.vector_access).write(0, 0, size);
        return;
    }
    Value packed(TWO_REGISTERS);
    packed.lineage = value.lineage;
    const uint32_t lanes = VECTOR / size;
    if (second) {
        const Value odd(layout, second);
        packed.lineage = joined(value.lineage, odd.lineage);
        for (uint32_t i = 0; i < 2 * lanes; i++) packed.take(i * size, i % 2 ? odd : value, i / 2 * size, size);
        Store(to, BLOCK, packed, from, nullptr, 2 * costs.vector_access).write(0, 0, 2 * VECTOR);
        return;
    }
    packed.take_pieces(kept, value, 0, size, kept, lanes);
    Store(to, BLOCK, packed, from, &mask, costs.vector_access).write_masked(0, 0, lanes, kept, mask, size);
}

void reg_load_blocks(Format format, Register *to, const void *from, uint32_t stride, const Register *offsets,
                     const Mask &mask) {
    require_simd("a register load");
    const Layout layout(format);
    if (!offsets || layout.paired) require_type("a load by blocks", layout.type, ~WIDE);
    Ub &ub = core->ub;
    const Value places = offsets ? Value(Layout(U32), offsets) : Value(Layout(U32));
    Value value(layout);
    value.clear();
    value.lineage = places.lineage;
    uint32_t starts[VECTOR / BLOCK];
    BankTurns turns;
    auto is_wanted = [&](uint32_t i) { return uint32_t(mask.bits[i / 2] >> i % 2 * BLOCK) != 0; };
    for (uint32_t i = 0; i < VECTOR / BLOCK; i++) {
        if (!is_wanted(i)) continue;
        const uint8_t *address = (const uint8_t *)from + (offsets ? index_at(places, i) : uint64_t{i} * stride * BLOCK);
        ub.require_aligned(address, BLOCK, "a block of a register load");
        starts[i] = ub.locate(address, BLOCK, ub.tensor_end(from), "a block of a register load");
        turns.add(starts[i] / BLOCK);
    }
    simd.begin_access(value.lineage, false, turns.most() * costs.vector_access);
    for (uint32_t i = 0; i < VECTOR / BLOCK; i++) {
        if (is_wanted(i)) read_bytes(value, i * BLOCK, starts[i], BLOCK, to);
    }
    value.write(to);
}

void reg_store_blocks(Format format, void *to, const Register *from, uint32_t stride, const Mask &mask) {
    const Layout layout(format);
    require_type("a store by blocks", layout.type, ~WIDE);
    Value value(layout, from);
    BankTurns turns;
    for (uint32_t i = 0; i < VECTOR / BLOCK; i++) turns.add(i * stride);
    Store store(to, BLOCK, value, from, &mask, turns.most() * costs.vector_access);
    const uint32_t lanes = BLOCK / layout.size;
    for (uint32_t i = 0; i < VECTOR / BLOCK; i++)
        store.write_masked(uint64_t{i} * stride * BLOCK, i * lanes, lanes, layout.size, mask, layout.size);
}

void reg_load_unaligned(Format format, Register *to, Unaligned *state, const void *from, uint32_t bytes) {
    const Layout layout(format);
    require_simd("an unaligned load");
    simd.use_unaligned(false, state);
    core->ub.require_aligned(from, layout.size, "an unaligned load");
    Value value(layout);
    read_run(value, from, layout.bytes(), 1, to);
    // The start of the load comes from the block that the state holds: the primed one, or where the last load ended.
    if (state && uintptr_t(state->next) / BLOCK != uintptr_t(from) / BLOCK) {
        value.taint_bytes(0, -uintptr_t(from) % BLOCK, origin_here("no LoadUnAlignPre came before its LoadUnAlign"));
    }
    if (state) state->next = (const uint8_t *)from + smaller(bytes, layout.bytes());
    value.write(to);
}

void reg_store_unaligned(Format format, void *to, const Register *from, Unaligned *state, uint32_t bytes) {
    const Layout layout(format);
    require_range("the bytes of an unaligned store", bytes, 0, layout.bytes());
    simd.use_unaligned(true, state);
    if (state) {
        if (state->next && state->next != to) {
            fail(Fault::UnmatchedSync,
                 "StoreUnAlign does not continue the last one, whose tail is lost; call StoreUnAlignPost first");
        }
        simd.open_stores += !state->next;
        state->next = (uint8_t *)to + bytes;
    }
    Value value(layout, from);
    Store(to, layout.size, value, from, nullptr, costs.vector_access * (layout.registers() + !state))
        .write(0, 0, bytes);
}

void reg_finish_unaligned(void *to, Unaligned &state) {
    require_simd("StoreUnAlignPost");
    if (!state.next) return;
    if (state.next != to)
        fail(Fault::BadParameter, "StoreUnAlignPost needs the address at which the last StoreUnAlign ended");
    state.next = nullptr;
    simd.open_stores--;
    Lineage none{};
    simd.begin_access(none, true, costs.vector_access);
}

void reg_gather(Format format, Type memory_type, Format index_format, Register *to, const void *base,
                const Register *index, const Mask &mask) {
    const Layout layout(format);
    const Value indices(Layout(index_format), index);
    const uint32_t size = size_of(memory_type);
    check_indices("Gather", size, indices.layout, layout.lanes);
    if (layout.size != larger(size, 2u)) {
        fail(Fault::Unsupported, "Gather cannot load %s into lanes of %s", name_of(memory_type), name_of(layout.type));
    }
    Ub &ub = core->ub;
    ub.require_aligned(base, BLOCK, "the base of a Gather");
    const uint8_t *end = ub.tensor_end(base);
    uint32_t offsets[MOST_LANES];
    BankTurns turns;
    for (uint32_t lane = 0; lane < layout.lanes; lane++) {
        if (!is_enabled(mask, lane * layout.mask_step)) continue;
        offsets[lane] =
            ub.locate((const uint8_t *)base + index_at(indices, lane) * size, size, end, "an element of a Gather");
        turns.add(offsets[lane] / BLOCK);
    }
    Value value(layout);
    value.clear();
    value.lineage = joined(indices.lineage, mask.lineage);
    simd.begin_access(value.lineage, false, indexed_cycles(layout, turns));
    for (uint32_t lane = 0; lane < layout.lanes; lane++) {
        if (bit(mask.bits, lane * layout.mask_step)) read_bytes(value, lane * layout.size, offsets[lane], size, to);
    }
    value.write(to);
}

void reg_scatter(Format format, Format index_format, void *base, const Register *from, const Register *index,
                 const Mask &mask) {
    const Layout layout(format);
    const Value indices(Layout(index_format), index);
    // Of 8-bit data, the even lanes are stored.
    const uint32_t pitch = larger(layout.size, 2u), lanes = layout.bytes() / pitch,
                   mask_step = larger(layout.mask_step, 2u);
    check_indices("Scatter", layout.size, indices.layout, lanes);
    BankTurns turns;
    for (uint32_t lane = 0; lane < lanes; lane++) {
        if (is_enabled(mask, lane * mask_step)) turns.add(index_at(indices, lane) * layout.size / BLOCK);
    }
    Value value(layout, from);
    value.lineage = joined(value.lineage, indices.lineage);
    Store store(base, BLOCK, value, from, &mask, indexed_cycles(layout, turns));
    static std::vector<uint32_t> scattered_by(core->ub.poison.size());
    static uint32_t scatters = 0;
    scatters++;
    for (uint32_t lane = 0; lane < lanes; lane++) {
        if (!bit(mask.bits, lane * mask_step)) continue;
        const uint32_t offset = store.write(index_at(indices, lane) * layout.size, lane * pitch, layout.size);
        if (scattered_by[offset] == scatters)
            fail(Fault::Overlap, "two lanes of a Scatter have the index %lu", index_at(indices, lane));
        scattered_by[offset] = scatters;
    }
}

void mask_load(MaskDist dist, Mask &to, const void *from) {
    require_range("the MaskDist of a load", int(dist), 0, int(MaskDist::DIST_DS));
    const uint32_t bytes = dist == MaskDist::DIST_US ? BLOCK / 2 : dist == MaskDist::DIST_DS ? 2 * BLOCK : BLOCK;
    Value raw(TWO_REGISTERS);
    read_run(raw, from, bytes, smaller(bytes, BLOCK), nullptr);
    to = {};
    memset(to.undefined, 0, sizeof to.undefined);
    to.lineage = raw.lineage;
    for (uint32_t i = 0; i < VECTOR; i++) {
        const uint32_t source = i * bytes / BLOCK;
        set_bit(to.bits, i, raw.bytes[source / 8] >> source % 8 & 1);
        if (!raw.tainted || !raw.poison[source / 8]) continue;
        set_bit(to.undefined, i, true);
        to.origin = raw.poison[source / 8];
    }
}

void mask_store(MaskDist dist, void *to, const Mask &from) {
    if (dist != MaskDist::DIST_NORM && dist != MaskDist::DIST_PACK)
        fail(Fault::BadParameter, "a mask store does not take this MaskDist");
    const uint32_t step = dist == MaskDist::DIST_PACK ? 2 : 1;
    Value raw(TWO_REGISTERS);
    raw.clear();
    for (uint32_t i = 0; i < VECTOR / step; i++) {
        raw.bytes[i / 8] |= bit(from.bits, i * step) << i % 8;
        if (bit(from.undefined, i * step)) raw.taint_bytes(i / 8, 1, from.origin);
    }
    Store(to, BLOCK / step, raw, (const Register *)&from, &from, costs.vector_access).write(0, 0, BLOCK / step);
}

}  // namespace ascsim
