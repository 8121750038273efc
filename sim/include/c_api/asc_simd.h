// The part of the pointer-based C API that mixed SIMD and SIMT kernels commonly use (dav-3510).
#ifndef ASCSIM_C_API_H
#define ASCSIM_C_API_H

#include "kernel_operator.h"

enum class asc_load_l2_cache_mode : uint8_t { NORMAL_FIRST_VICTIM, NOTALLOC_KEEP = 4 };
enum class asc_store_l2_cache_mode : uint8_t { NORMAL_FIRST_VICTIM, NOTALLOC_CLEAN = 4 };
enum mem_dsb_t { DSB_ALL, DSB_DDR, DSB_UB };

inline void asc_init() { ascsim::init_core_state(); }
constexpr int64_t asc_get_vf_len() { return AscendC::GetVecLen(); }
inline void asc_sync_notify(pipe_t from, pipe_t to, int32_t id) { ascsim::set_flag(from, to, id); }
inline void asc_sync_wait(pipe_t from, pipe_t to, int32_t id) { ascsim::wait_flag(from, to, id); }
inline void asc_sync_data_barrier(mem_dsb_t) {}
inline void asc_lock(pipe_t pipe, uint8_t id) { ascsim::lock_mutex(pipe, id); }
inline void asc_unlock(pipe_t pipe, uint8_t id) { ascsim::unlock_mutex(pipe, id); }

namespace ascsim {

// The C API gives pitches in bytes, where DataCopyPad gives gaps.
Rows rows_by_pitch(int64_t count, int64_t bytes, uint32_t padding, int64_t gm_pitch, int64_t ub_pitch,
                   uint32_t element_bytes);

}  // namespace ascsim

template <class T>
void asc_copy_gm2ub_align(T *to, T *from, uint16_t rows, uint32_t bytes, uint8_t left, uint8_t right, bool,
                          asc_load_l2_cache_mode cache, uint64_t from_pitch, uint32_t to_pitch) {
    ascsim::copy_in({(uint8_t *)to, nullptr}, {(uint8_t *)from, cache == asc_load_l2_cache_mode::NOTALLOC_KEEP, false},
                    ascsim::rows_by_pitch(rows, bytes, left + right, from_pitch, to_pitch, sizeof(T)),
                    {left, right, nullptr});
}
template <class T>
void asc_copy_ub2gm_align(T *to, T *from, uint16_t rows, uint32_t bytes, asc_store_l2_cache_mode cache,
                          uint64_t to_pitch, uint32_t from_pitch) {
    ascsim::copy_out({(uint8_t *)to, false, cache == asc_store_l2_cache_mode::NOTALLOC_CLEAN},
                     {(uint8_t *)from, nullptr},
                     ascsim::rows_by_pitch(rows, bytes, 0, to_pitch, from_pitch, sizeof(T)));
}

using vector_bool = AscendC::Reg::MaskReg;
using vector_float = AscendC::Reg::RegTensor<float>;
using vector_int32_t = AscendC::Reg::RegTensor<int32_t>;
using vector_uint32_t = AscendC::Reg::RegTensor<uint32_t>;

inline vector_bool asc_update_mask_b32(uint32_t &remaining) { return AscendC::Reg::UpdateMask<float>(remaining); }
#define ASCSIM_C_CALL(name, ...) \
    template <class... Operands> void name(Operands &&...operands) { AscendC::Reg::__VA_ARGS__(operands...); }
ASCSIM_C_CALL(asc_loadalign, LoadAlign)
ASCSIM_C_CALL(asc_storealign, StoreAlign)
ASCSIM_C_CALL(asc_duplicate_scalar, Duplicate)
ASCSIM_C_CALL(asc_add, Add)
ASCSIM_C_CALL(asc_add_scalar, Adds)
ASCSIM_C_CALL(asc_sub, Sub)
ASCSIM_C_CALL(asc_mul, Mul)
ASCSIM_C_CALL(asc_div, Div)
ASCSIM_C_CALL(asc_and, And)
ASCSIM_C_CALL(asc_select, Select)
ASCSIM_C_CALL(asc_ne, Compare<AscendC::Reg::DefaultType, AscendC::CMPMODE::NE>)
ASCSIM_C_CALL(asc_ne_scalar, Compares<AscendC::Reg::DefaultType, AscendC::CMPMODE::NE>)

#endif
