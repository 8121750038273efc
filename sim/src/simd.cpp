#include "simd.h"

#include "ascsim/launch.h"
#include "ascsim/reg_memory.h"

namespace ascsim {

SimdFunction simd;

Register::Register() : bytes{}, tainted(true), lineage{} { memset(poison, UNWRITTEN_REGISTER, sizeof poison); }

Mask::Mask() : bits{}, origin(UNWRITTEN_REGISTER), lineage{} { memset(undefined, 0xff, sizeof undefined); }

Value::Value(Layout layout, const Register *from) : layout(layout), tainted(from->tainted), lineage(from->lineage) {
    for (int part = 0; part <= layout.paired; part++) simd.liveness.read(from[part].value);
    if (!layout.paired) {
        memcpy(bytes, from->bytes, VECTOR);
        if (tainted) memcpy(poison, from->poison, VECTOR);
        return;
    }
    tainted |= from[1].tainted;
    lineage = joined(lineage, from[1].lineage);
    const uint32_t defined = 0;
    for (uint32_t word = 0; word < 2 * VECTOR / 4; word++) {
        const Register &part = from[word % 2];
        memcpy(bytes + word * 4, part.bytes + word / 2 * 4, 4);
        if (tainted) memcpy(poison + word * 4, part.tainted ? (const void *)(part.poison + word / 2 * 4) : &defined, 4);
    }
}

void Value::fill(const void *scalar) {
    uint64_t word;
    for (uint32_t i = 0; i < 8; i += layout.size) copy_lane((uint8_t *)&word + i, scalar, layout.size);
    for (uint32_t i = 0; i < layout.bytes(); i += 8) memcpy(bytes + i, &word, 8);
}

void Value::load_poison(uint32_t at, uint32_t offset, uint32_t count) {
    const Origin *source = &core->ub.poison[offset];
    const bool any_unwritten = memchr(source, UNWRITTEN_UB, count);
    const Origin unwritten =
        any_unwritten ? origin_here("it was loaded from a part of UB that nothing has written") : DEFINED;
    taint_bytes(at, count, UNWRITTEN_UB);
    for (uint32_t i = 0; i < count; i++) poison[at + i] = source[i] == UNWRITTEN_UB ? unwritten : source[i];
}

void Value::depend_on(const Value &source) {
    lineage = joined(lineage, source.lineage);
    if (!source.tainted) return;
    for (uint32_t i = 0; i < layout.bytes(); i++) {
        if (!source.poison[i]) continue;
        taint(i / layout.size, source.poison[i]);
        i |= layout.size - 1;
    }
}

void Value::apply_mask(const Mask &mask, const Value *kept) {
    lineage = joined(lineage, mask.lineage);
    if (enables_all(mask, layout.mask_step)) return;
    const uint64_t zero = 0;
    for (uint32_t lane = 0; lane < layout.lanes; lane++) {
        const uint32_t offset = lane * layout.size;
        if (bit(mask.undefined, lane * layout.mask_step)) {
            taint(lane, mask.origin);
        } else if (bit(mask.bits, lane * layout.mask_step)) {
            continue;
        } else if (kept) {
            take(offset, *kept, offset, layout.size);
        } else {
            copy_lane(bytes + offset, &zero, layout.size);
            if (tainted) copy_lane(poison + offset, &zero, layout.size);
        }
    }
}

void Value::write(Register *to) const {
    const bool still_tainted = tainted && first_poison(poison, layout.bytes());
    for (int part = 0; part <= layout.paired; part++) {
        to[part].tainted = still_tainted;
        to[part].lineage = lineage;
        to[part].value = simd.liveness.write();
    }
    if (!layout.paired) {
        memcpy(to->bytes, bytes, VECTOR);
        if (still_tainted) memcpy(to->poison, poison, VECTOR);
        return;
    }
    for (uint32_t word = 0; word < 2 * VECTOR / 4; word++) {
        memcpy(to[word % 2].bytes + word / 2 * 4, bytes + word * 4, 4);
        if (still_tainted) memcpy(to[word % 2].poison + word / 2 * 4, poison + word * 4, 4);
    }
}

void SimdFunction::begin() {
    liveness.begin();
    uses_.resize(core->ub.poison.size() / BLOCK);
    for (std::vector<uintptr_t> &used : unaligned_) used.clear();
    stores_before_loads_ = stores_before_stores_ = loads_before_stores_ = serial_;
    arithmetic_ = accesses_ = last_ready_ = barrier_time_ = 0;
}

void SimdFunction::begin_access(Lineage &lineage, bool is_store, float cycles) {
    serial_++;
    accesses_ += cycles;
    if (!is_store) lineage.load = serial_;
    operate(lineage, {0, costs.vector_latency});
}

void SimdFunction::use_unaligned(bool for_store, const void *state) {
    constexpr size_t REGISTERS = 4;
    std::vector<uintptr_t> &used = unaligned_[for_store];
    const uintptr_t key = state ? uintptr_t(state) : current_site();
    for (const uintptr_t known : used) {
        if (known == key) return;
    }
    used.push_back(key);
    if (used.size() <= REGISTERS) return;
    fail(Fault::Unsupported, "a vector function has %zu registers for unaligned %s, and each %s call takes one",
         REGISTERS, for_store ? "stores" : "loads", for_store ? "Store" : "Load");
}

void SimdFunction::enter(Use &use, uint32_t bytes, const Register *reg, uint32_t ordered) const {
    const bool pending = use.serial > ordered;
    use = {serial_, pending ? use.bytes | bytes : bytes, reg};
}

// Accesses through one register keep their order, and so does a store whose value needs the load.
uint32_t SimdFunction::load_block(uint32_t block, uint32_t bytes, const Register *into) {
    core->ub.track_block(block, bytes, false);
    BlockUses &uses = uses_[block];
    enter(uses.load, bytes, into, loads_before_stores_);
    return uses.store.serial > stores_before_loads_ && uses.store.reg != into ? uses.store.bytes & bytes : 0;
}

void SimdFunction::store_block(uint32_t block, uint32_t bytes, const Register *from, uint32_t depends_on_load) {
    core->ub.track_block(block, bytes, true);
    BlockUses &uses = uses_[block];
    auto check = [&](const Use &use, uint32_t ordered, const char *earlier) {
        if (use.serial <= ordered || use.serial == serial_ || use.reg == from || !(use.bytes & bytes)) return;
        fail(Fault::MissingSync,
             "a store to byte %u of UB may overtake an earlier access; put LocalMemBar<%s, VEC_STORE> between them",
             block * BLOCK + __builtin_ctz(use.bytes & bytes), earlier);
    };
    // A value that was loaded after a barrier cannot be stored before it.
    const uint32_t loaded_stores = depends_on_load > stores_before_loads_ ? stores_before_loads_ : 0;
    check(uses.store, larger(stores_before_stores_, loaded_stores), "VEC_STORE");
    check(uses.load, larger(loads_before_stores_, depends_on_load), "VEC_LOAD");
    enter(uses.store, bytes, from, larger(stores_before_loads_, stores_before_stores_));
}

void SimdFunction::barrier(bool after_stores, bool after_loads, bool before_stores, bool before_loads) {
    if (after_stores && before_loads) stores_before_loads_ = serial_;
    if (after_stores && before_stores) stores_before_stores_ = serial_;
    if (after_loads && before_stores) loads_before_stores_ = serial_;
    barrier_time_ = elapsed();
    arithmetic_ = accesses_ = 0;
}

void reg_barrier(AscendC::Reg::MemType earlier, AscendC::Reg::MemType later) {
    using Kind = AscendC::Reg::MemType;
    require_simd("LocalMemBar");
    auto is_scalar = [](Kind kind) {
        return kind == Kind::SCALAR_STORE || kind == Kind::SCALAR_LOAD || kind == Kind::SCALAR_ALL;
    };
    auto stores = [](Kind kind) { return kind != Kind::VEC_LOAD && kind != Kind::SCALAR_LOAD; };
    auto loads = [](Kind kind) { return kind != Kind::VEC_STORE && kind != Kind::SCALAR_STORE; };
    const bool mixes_all = (earlier >= Kind::VEC_ALL) != (later >= Kind::VEC_ALL);
    if (mixes_all || (is_scalar(earlier) && is_scalar(later)) || (!stores(earlier) && !stores(later))) {
        fail(Fault::BadParameter, "LocalMemBar does not take this pair of kinds");
    }
    if (is_scalar(earlier) || is_scalar(later)) return;
    simd.barrier(stores(earlier), loads(earlier), stores(later), loads(later));
}

namespace {

// `asc_vf_call` and the function that it calls each open a scope.
int simd_scopes = 0;

}  // namespace

SimdScope::SimdScope() {
    if (simd_scopes++) return;
    require_scalar("a SIMD function");
    require_3510("register-level vector functions");
    core->now = core->pipes.issue(PIPE_V);
    simd.begin();
    mode = Mode::Simd;
}

SimdScope::~SimdScope() {
    if (--simd_scopes) return;
    mode = Mode::Scalar;
    simd.liveness.require_room();
    if (simd.open_stores)
        fail(Fault::UnmatchedSync, "a vector function ends without the StoreUnAlignPost that writes its last bytes");
    core->pipes.retire({Instruction::Work, PIPE_V, 0, "SIMD function", 0, simd.cycles()});
}

}  // namespace ascsim
