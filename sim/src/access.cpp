// Plain loads and stores through pointers, and atomics.
//
// Kernels are compiled with `-fsanitize=thread` but not linked with its library: the compiler then calls the hooks
// at the end of this file before each access, and those that reach device memory are checked like any other.
#include <cstring>

#include "ascsim/simt.h"
#include "core.h"
#include "lanes.h"
#include "simt.h"

namespace ascsim {
namespace {

void access_ub(const void *address, uint32_t bytes, GmUse use, const char *what) {
    Ub &ub = core->ub;
    const uint32_t offset = ub.locate(address, bytes, nullptr, what);
    if (mode == Mode::Scalar) core->now = core->pipes.scalar_access(costs.scalar_access);
    ub.track(offset, bytes, use != GmUse::Read);
    if (mode == Mode::Simt) simt_ub_access(offset, bytes, use != GmUse::Read, use == GmUse::Atomic);
    if (use == GmUse::Write) {
        memset(&ub.poison[offset], DEFINED, bytes);
    } else if (const Origin origin = first_poison(&ub.poison[offset], bytes)) {
        fail_undefined(origin, "a value that is read from UB");
    }
}

void access_gm(const void *address, uint32_t bytes, GmUse use, const char *what) {
    if (mode == Mode::Simd) fail_context("global memory", "a kernel or a SIMT function");
    const GmRange range = gm_locate(address, bytes, what);
    const bool write = use != GmUse::Read;
    const uint32_t moved = gm_cached_transfer(range, write);
    if (mode == Mode::Simt) simt_gm_access(address, write, moved);
    else core->now = core->pipes.scalar_access(moved ? costs.scalar_miss : costs.scalar_access, write ? 0 : moved);
    gm_track(range, use);
    if (use == GmUse::Write) {
        gm_set_defined(range, true);
    } else if (gm_first_undefined(range) < bytes) {
        fail(Fault::Uninitialised, "%s reads byte %lu of a %lu-byte buffer in global memory, which nothing has written",
             what, range.offset, range.allocation.bytes);
    }
}

[[gnu::noinline]] void access_device(const void *address, size_t bytes, size_t alignment, GmUse use) {
    require_device("a pointer to device memory");
    const char *what = use == GmUse::Read ? "a load" : use == GmUse::Write ? "a store" : "an atomic";
    if (uintptr_t(address) & (alignment - 1))
        fail(Fault::Misaligned, "%s of %zu bytes is at %p, which is no multiple of that", what, bytes, address);
    if (bytes) in_ub(address) ? access_ub(address, bytes, use, what) : access_gm(address, bytes, use, what);
}

inline void access(const void *address, size_t bytes, size_t alignment, GmUse use) {
    if (on_device(address)) return access_device(address, bytes, alignment, use);
    if (uintptr_t(address) - uintptr_t(&coordinates) < sizeof coordinates && mode != Mode::Simt) {
        fail_context("threadIdx, blockDim, blockIdx or gridDim", "a SIMT function");
    }
}

}  // namespace

void atomic(Atomic kind, Type type, void *address, void *value, const void *expected) {
    require_device("an atomic");
    require_3510("scalar or SIMT atomics");
    if (!on_device(address)) fail(Fault::OutOfBounds, "an atomic is at %p, which is not device memory", address);
    if (mode != Mode::Simt && in_ub(address)) fail_context("an atomic on UB", "a SIMT function");
    const bool on_bits = kind == Atomic::And || kind == Atomic::Or || kind == Atomic::Xor;
    const bool takes_halves = kind == Atomic::Add || kind == Atomic::Max || kind == Atomic::Min;
    require_type(in_ub(address) ? "this atomic on UB" : "this atomic", type,
                 types(I32, U32) | (in_ub(address) ? 0 : WIDE) | (on_bits ? 0 : types(F32)) |
                     (takes_halves ? types(F16, BF16) : 0));
    const uint32_t size = size_of(type);
    access_device(address, size, size, GmUse::Atomic);
    uint64_t old = 0;
    memcpy(&old, address, size);
    static constexpr Op ops[] = {Op::Add, Op::Sub, Op::Max, Op::Min, Op::And, Op::Or, Op::Xor};
    if (kind < Atomic::Exchange) compute(ops[int(kind)], type, 0, 1, address, {address, value, nullptr});
    else if (!expected || !memcmp(address, expected, size)) memcpy(address, value, size);
    memcpy(value, &old, size);
}

extern "C" {

#define ASCSIM_HOOKS(bytes)                                                                    \
    void __tsan_read##bytes(void *at) { access(at, bytes, bytes < 8 ? bytes : 8, GmUse::Read); }   \
    void __tsan_write##bytes(void *at) { access(at, bytes, bytes < 8 ? bytes : 8, GmUse::Write); } \
    void __tsan_unaligned_read##bytes(void *at) { access(at, bytes, 1, GmUse::Read); }         \
    void __tsan_unaligned_write##bytes(void *at) { access(at, bytes, 1, GmUse::Write); }
ASCSIM_HOOKS(1)
ASCSIM_HOOKS(2)
ASCSIM_HOOKS(4)
ASCSIM_HOOKS(8)
ASCSIM_HOOKS(16)

void __tsan_read_range(const void *at, size_t bytes) { access(at, bytes, 1, GmUse::Read); }
void __tsan_write_range(void *at, size_t bytes) { access(at, bytes, 1, GmUse::Write); }

void *__tsan_memmove(void *to, const void *from, size_t bytes) {
    __tsan_read_range(from, bytes);
    __tsan_write_range(to, bytes);
    return memmove(to, from, bytes);
}
void *__tsan_memcpy(void *to, const void *from, size_t bytes) { return __tsan_memmove(to, from, bytes); }
void *__tsan_memset(void *to, int value, size_t bytes) {
    __tsan_write_range(to, bytes);
    return memset(to, value, bytes);
}

// What else instrumented host code may call. It runs on one thread.
void __tsan_init() {}
void __tsan_func_entry(void *) {}
void __tsan_func_exit() {}
void __tsan_vptr_read(void *) {}
void __tsan_vptr_update(void *, void *) {}
uint8_t __tsan_atomic8_load(const uint8_t *at, int) { return *at; }
uint32_t __tsan_atomic32_load(const uint32_t *at, int) { return *at; }
uint64_t __tsan_atomic64_load(const uint64_t *at, int) { return *at; }
uint32_t __tsan_atomic32_fetch_add(uint32_t *at, uint32_t value, int) { return (*at += value) - value; }
}

}  // namespace ascsim
