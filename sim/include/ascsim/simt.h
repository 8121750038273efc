// SIMT threads (dav-3510): their coordinates, barriers, warp calls, atomics and cache hints.
// Their plain loads and stores reach the runtime through the compiler's instrumentation.
#ifndef ASCSIM_SIMT_H
#define ASCSIM_SIMT_H

#include "ascsim/launch.h"
#include "ascsim/system.h"

namespace ascsim {

struct ThreadCoordinates {
    dim3 thread, threads, block, blocks;
};
extern ThreadCoordinates coordinates;

enum class Shuffle { Index, Up, Down, Xor };

void sync_threads();
void thread_fence();
void invalidate_simt_cache(const void *address);
void warp_shuffle(Shuffle kind, void *value, size_t bytes, int64_t operand, int32_t width);
void warp_reduce(Op op, Type type, void *value);
uint32_t warp_ballot(bool predicate);

template <class T> T shuffled(Shuffle kind, T value, int64_t operand, int32_t width) {
    static_assert(sizeof(T) >= 4 || type_of<T> >= F16, "shuffles take no 8- or 16-bit integers");
    warp_shuffle(kind, &value, sizeof value, operand, width);
    return value;
}
template <class T> T reduced(Op op, T value) {
    warp_reduce(op, type_of<T>, &value);
    return value;
}

}  // namespace ascsim

static constexpr const dim3 &threadIdx = ascsim::coordinates.thread, &blockDim = ascsim::coordinates.threads;
static constexpr const dim3 &blockIdx = ascsim::coordinates.block, &gridDim = ascsim::coordinates.blocks;
constexpr int32_t warpSize = 32;

inline void asc_syncthreads() { ascsim::sync_threads(); }
inline void asc_threadfence() { ascsim::thread_fence(); }
inline void asc_threadfence_block() { ascsim::thread_fence(); }
inline void asc_dcci_single(void *address) { ascsim::invalidate_simt_cache(address); }
inline void asc_dcci_entire(void *) { ascsim::invalidate_simt_cache(nullptr); }

template <class T> T asc_ldca(T *address) { return *address; }
template <class T> T asc_ldcg(T *address) {
    ascsim::invalidate_simt_cache(address);
    return *address;
}
template <class T> void asc_stcg(T *address, typename ascsim::Exactly<T>::type value) { *address = value; }
template <class T> void asc_stwt(T *address, typename ascsim::Exactly<T>::type value) { *address = value; }

inline uint32_t asc_ballot(int32_t predicate) { return ascsim::warp_ballot(predicate); }
inline uint32_t asc_activemask() { return ascsim::warp_ballot(true); }
inline int32_t asc_any(int32_t predicate) { return ascsim::warp_ballot(predicate) != 0; }
inline int32_t asc_all(int32_t predicate) { return ascsim::warp_ballot(!predicate) == 0; }

#define ASCSIM_SHUFFLE(name, kind, Operand)                                     \
    template <class T> T name(T value, Operand operand, int32_t width = warpSize) { \
        return ascsim::shuffled(ascsim::Shuffle::kind, value, operand, width);  \
    }
ASCSIM_SHUFFLE(asc_shfl, Index, int32_t)
ASCSIM_SHUFFLE(asc_shfl_up, Up, uint32_t)
ASCSIM_SHUFFLE(asc_shfl_down, Down, uint32_t)
ASCSIM_SHUFFLE(asc_shfl_xor, Xor, int32_t)
template <class T> T asc_reduce_add(T value) { return ascsim::reduced(ascsim::Op::Add, value); }
template <class T> T asc_reduce_max(T value) { return ascsim::reduced(ascsim::Op::Max, value); }
template <class T> T asc_reduce_min(T value) { return ascsim::reduced(ascsim::Op::Min, value); }

#define ASCSIM_ATOMIC(name, kind)                                                   \
    template <class T> T name(T *address, typename ascsim::Exactly<T>::type value) { \
        return ascsim::atomic_value(ascsim::Atomic::kind, address, value);          \
    }
ASCSIM_ATOMIC(asc_atomic_add, Add)
ASCSIM_ATOMIC(asc_atomic_sub, Sub)
ASCSIM_ATOMIC(asc_atomic_max, Max)
ASCSIM_ATOMIC(asc_atomic_min, Min)
ASCSIM_ATOMIC(asc_atomic_and, And)
ASCSIM_ATOMIC(asc_atomic_or, Or)
ASCSIM_ATOMIC(asc_atomic_xor, Xor)
ASCSIM_ATOMIC(asc_atomic_exch, Exchange)
template <class T>
T asc_atomic_cas(T *address, typename ascsim::Exactly<T>::type expected, typename ascsim::Exactly<T>::type value) {
    ascsim::atomic(ascsim::Atomic::CompareSwap, ascsim::type_of<T>, address, &value, &expected);
    return value;
}

#endif
