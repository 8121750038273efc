// Core state, synchronisation between pipes and cores, caches and atomics.
#ifndef ASCSIM_SYSTEM_H
#define ASCSIM_SYSTEM_H

#include "ascsim/tensor.h"

extern "C" int printf(const char *format, ...);

enum pipe_t : uint8_t { PIPE_S, PIPE_V, PIPE_MTE2, PIPE_MTE3, PIPE_MTE1, PIPE_M, PIPE_FIX, PIPE_ALL };
enum event_t { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };
extern uint32_t block_idx, block_num;

namespace ascsim {

enum class Atomic : uint8_t { Add, Sub, Max, Min, And, Or, Xor, Exchange, CompareSwap };

int64_t block_index();
int64_t block_count();
bool on_cube_core();
// Among the cores of its kind in a block.
int64_t sub_block_index();
int64_t sub_block_count();
void init_core_state();
void set_control(int low_bit, int high_bit, int64_t value);
int64_t get_control(int low_bit, int high_bit);
void set_saturation(bool of_integer_casts, bool saturate);
void set_flag(pipe_t from, pipe_t to, int32_t id);
void wait_flag(pipe_t from, pipe_t to, int32_t id);
void pipe_barrier(pipe_t pipe);
void lock_mutex(pipe_t pipe, uint32_t id);
void unlock_mutex(pipe_t pipe, uint32_t id);
uint8_t allocate_mutex();
void release_mutex(uint32_t id);
void sync_cores(bool vector_cores_only);
void set_cross_core_flag(uint32_t mode, pipe_t pipe, uint32_t id);
void wait_cross_core_flag(uint32_t mode, pipe_t pipe, uint32_t id);
// A null address means the whole cache.
void flush_scalar_cache(const void *address);
void set_dma_atomic(Op op, Type type);
// `value` holds the operand on entry and the old contents on return.
void atomic(Atomic kind, Type type, void *address, void *value, const void *expected = nullptr);

template <class T> T atomic_value(Atomic kind, T *address, T value) {
    atomic(kind, type_of<T>, address, &value);
    return value;
}

}  // namespace ascsim

#define ASCEND_IS_AIC (::ascsim::on_cube_core())
#define ASCEND_IS_AIV (!::ascsim::on_cube_core())

namespace AscendC {

#define ASCSIM_EVENT(from, to) from##_##to = PIPE_##from * PIPE_ALL + PIPE_##to
enum class HardEvent : uint8_t {
    ASCSIM_EVENT(S, V),
    ASCSIM_EVENT(S, MTE2),
    ASCSIM_EVENT(S, MTE3),
    ASCSIM_EVENT(V, S),
    ASCSIM_EVENT(V, V),
    ASCSIM_EVENT(V, MTE2),
    ASCSIM_EVENT(V, MTE3),
    ASCSIM_EVENT(MTE2, S),
    ASCSIM_EVENT(MTE2, V),
    ASCSIM_EVENT(MTE2, MTE3),
    ASCSIM_EVENT(MTE3, S),
    ASCSIM_EVENT(MTE3, V),
    ASCSIM_EVENT(MTE3, MTE2),
    ASCSIM_EVENT(MTE2, MTE1),
    ASCSIM_EVENT(MTE1, MTE2),
    ASCSIM_EVENT(MTE1, M),
    ASCSIM_EVENT(M, MTE1),
    ASCSIM_EVENT(MTE3, MTE1),
    ASCSIM_EVENT(MTE1, MTE3),
    ASCSIM_EVENT(MTE2, M),
    ASCSIM_EVENT(M, MTE2),
    ASCSIM_EVENT(M, FIX),
    ASCSIM_EVENT(FIX, M),
    ASCSIM_EVENT(M, S),
    ASCSIM_EVENT(MTE2, FIX),
    ASCSIM_EVENT(FIX, MTE2),
    ASCSIM_EVENT(FIX, S),
    ASCSIM_EVENT(FIX, MTE3),
    ASCSIM_EVENT(MTE1, FIX),
    ASCSIM_EVENT(FIX, MTE1),
    ASCSIM_EVENT(FIX, FIX),
};
enum class CacheLine { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum class DcciDst { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC };
enum class MemDsbT { ALL, DDR, UB, SEQ };
enum class SaturationMode { FLOAT, CAST };
using ::printf;
using TEventID = int8_t;
using MutexID = uint8_t;

inline int64_t GetBlockIdx() { return ascsim::block_index(); }
inline int64_t GetBlockNum() { return ascsim::block_count(); }
inline int64_t GetSubBlockIdx() { return ascsim::sub_block_index(); }
inline int64_t GetSubBlockNum() { return ascsim::sub_block_count(); }
inline int64_t GetTaskRatio() { return ascsim::sub_block_count(); }
inline void InitSocState() { ascsim::init_core_state(); }
template <int8_t low, int8_t high> void SetCtrlSpr(int64_t value) { ascsim::set_control(low, high, value); }
template <int8_t low, int8_t high> int64_t GetCtrlSpr() { return ascsim::get_control(low, high); }
template <SaturationMode mode> void SetSaturationFlag(bool saturate) {
    ascsim::set_saturation(mode == SaturationMode::CAST, saturate);
}

template <HardEvent event> void SetFlag(int32_t id) {
    ascsim::set_flag(pipe_t(int(event) / PIPE_ALL), pipe_t(int(event) % PIPE_ALL), id);
}
template <HardEvent event> void WaitFlag(int32_t id) {
    ascsim::wait_flag(pipe_t(int(event) / PIPE_ALL), pipe_t(int(event) % PIPE_ALL), id);
}
template <pipe_t pipe> void PipeBarrier() { ascsim::pipe_barrier(pipe); }
// Scalar accesses complete at once here, so there is nothing to wait for.
template <MemDsbT> void DataSyncBarrier() {}
template <bool vector_cores_only = true> void SyncAll() { ascsim::sync_cores(vector_cores_only); }
template <uint8_t mode, pipe_t pipe> void CrossCoreSetFlag(uint16_t id) { ascsim::set_cross_core_flag(mode, pipe, id); }
template <uint8_t mode = 0, pipe_t pipe = PIPE_S> void CrossCoreWaitFlag(uint16_t id) {
    ascsim::wait_cross_core_flag(mode, pipe, id);
}

inline MutexID AllocMutexID() { return ascsim::allocate_mutex(); }
inline void ReleaseMutexID(MutexID id) { ascsim::release_mutex(id); }
struct Mutex {
    template <pipe_t pipe> static void Lock(MutexID id) { ascsim::lock_mutex(pipe, id); }
    template <pipe_t pipe> static void Unlock(MutexID id) { ascsim::unlock_mutex(pipe, id); }
};

template <class T, CacheLine lines, DcciDst = DcciDst::CACHELINE_OUT>
void DataCacheCleanAndInvalid(const GlobalTensor<T> &tensor) {
    ascsim::flush_scalar_cache(lines == CacheLine::SINGLE_CACHE_LINE ? tensor.view.address : nullptr);
}

template <class T> void SetAtomicAdd() { ascsim::set_dma_atomic(ascsim::Op::Add, ascsim::type_of<T>); }
template <class T> void SetAtomicMax() { ascsim::set_dma_atomic(ascsim::Op::Max, ascsim::type_of<T>); }
template <class T> void SetAtomicMin() { ascsim::set_dma_atomic(ascsim::Op::Min, ascsim::type_of<T>); }
inline void DisableDmaAtomic() { ascsim::set_dma_atomic(ascsim::Op::Move, ascsim::U8); }

template <class T> T AtomicAdd(T *at, T value) { return ascsim::atomic_value(ascsim::Atomic::Add, at, value); }
template <class T> T AtomicMax(T *at, T value) { return ascsim::atomic_value(ascsim::Atomic::Max, at, value); }
template <class T> T AtomicMin(T *at, T value) { return ascsim::atomic_value(ascsim::Atomic::Min, at, value); }
template <class T> T AtomicExch(T *at, T value) { return ascsim::atomic_value(ascsim::Atomic::Exchange, at, value); }

}  // namespace AscendC
#endif
