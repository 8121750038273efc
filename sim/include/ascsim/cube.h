// The way of two matrices through the Cube: from global memory to L1, on to L0A and L0B, and by Mmad into L0C.
#ifndef ASCSIM_CUBE_H
#define ASCSIM_CUBE_H

#include "ascsim/tensor.h"

namespace AscendC {

struct Nd2NzParams {
#if __NPU_ARCH__ == 2201
    using Length = uint16_t;
    using Pitch = uint16_t;
#else
    using Length = uint32_t;
    using Pitch = uint64_t;
#endif
    uint16_t ndNum = 0, nValue = 0;
    Length dValue = 0;
    Pitch srcNdMatrixStride = 0, srcDValue = 0;
    uint16_t dstNzC0Stride = 0, dstNzNStride = 0;
    Length dstNzMatrixStride = 0;
    Nd2NzParams() {}
    Nd2NzParams(uint16_t matrices, uint16_t rows, Length columns, Pitch source_matrix_pitch, Pitch source_row_pitch,
                uint16_t target_column_pitch, uint16_t target_row_pitch, Length target_matrix_pitch)
        : ndNum(matrices),
          nValue(rows),
          dValue(columns),
          srcNdMatrixStride(source_matrix_pitch),
          srcDValue(source_row_pitch),
          dstNzC0Stride(target_column_pitch),
          dstNzNStride(target_row_pitch),
          dstNzMatrixStride(target_matrix_pitch) {}
};

// The same for a matrix that is column-major in global memory.
struct Dn2NzParams {
    uint16_t dnNum = 0, nValue = 0;
    uint32_t dValue = 0;
    uint64_t srcDnMatrixStride = 0, srcDValue = 0;
    uint16_t dstNzC0Stride = 0, dstNzNStride = 0;
    uint32_t dstNzMatrixStride = 0;
};

struct LoadData2DParams {
    uint16_t startIndex = 0;
    uint8_t repeatTimes = 0;
    uint16_t srcStride = 0;
    uint8_t sid = 0;
    uint16_t dstGap = 0;
    bool ifTranspose = false;
    uint8_t addrMode = 0;
    LoadData2DParams() {}
    LoadData2DParams(uint16_t start, uint8_t repeats, uint16_t source_pitch, uint8_t unused, uint16_t target_gap,
                     bool transpose, uint8_t backwards)
        : startIndex(start),
          repeatTimes(repeats),
          srcStride(source_pitch),
          sid(unused),
          dstGap(target_gap),
          ifTranspose(transpose),
          addrMode(backwards) {}
};
using LoadData2dParams = LoadData2DParams;

struct LoadData2DParamsV2 {
    uint32_t mStartPosition = 0, kStartPosition = 0;
    uint16_t mStep = 0, kStep = 0;
    int32_t srcStride = 0;
    uint16_t dstStride = 0;
    bool ifTranspose = false;
    uint8_t sid = 0;
    LoadData2DParamsV2() {}
    LoadData2DParamsV2(uint32_t first_row, uint32_t first_column, uint16_t rows, uint16_t columns, int32_t source_pitch,
                       uint16_t target_pitch, bool transpose, uint8_t unused)
        : mStartPosition(first_row),
          kStartPosition(first_column),
          mStep(rows),
          kStep(columns),
          srcStride(source_pitch),
          dstStride(target_pitch),
          ifTranspose(transpose),
          sid(unused) {}
};

struct LoadData2dTransposeParams {
    uint16_t startIndex = 0;
    uint8_t repeatTimes = 0;
    uint16_t srcStride = 0, dstGap = 0, dstFracGap = 0;
    uint8_t addrMode = 0;
    LoadData2dTransposeParams() {}
    LoadData2dTransposeParams(uint16_t start, uint8_t repeats, uint16_t source_pitch, uint16_t target_gap,
                              uint16_t gap_within_square, uint8_t backwards = 0)
        : startIndex(start),
          repeatTimes(repeats),
          srcStride(source_pitch),
          dstGap(target_gap),
          dstFracGap(gap_within_square),
          addrMode(backwards) {}
};

template <class T> struct InitConstValueParams {
    uint16_t repeatTimes = 0, blockNum = 0, dstGap = 0;
    T initValue = 0;
    InitConstValueParams() {}
    InitConstValueParams(uint16_t repeats, uint16_t blocks, uint16_t gap, T value)
        : repeatTimes(repeats), blockNum(blocks), dstGap(gap), initValue(value) {}
};

struct MmadParams {
    uint16_t m = 0, n = 0, k = 0;
    uint8_t unitFlag = 0;
    bool cmatrixSource = false, cmatrixInitVal = true, kDirectionAlign = false, isBias = false;
#if __NPU_ARCH__ != 2201
    bool disableGemv = false;
#endif
    MmadParams() {}
    MmadParams(uint16_t rows, uint16_t columns, uint16_t depth, uint8_t unit_flag, bool from_bias, bool from_zero)
        : m(rows), n(columns), k(depth), unitFlag(unit_flag), cmatrixSource(from_bias), cmatrixInitVal(from_zero) {}
};

// Only its name, which kernels for several types mention.
struct int4b_t {};

enum class HF32Mode { DISABLE, ENABLE };
enum class HF32TransMode { NEAREST_EVEN, NEAREST_ZERO };

}  // namespace AscendC

namespace ascsim {

// The fields of `Nd2NzParams`, whose types differ between the architectures.
struct Matrices {
    int64_t count, rows, columns, source_matrix_pitch, source_pitch;
    int64_t target_column_pitch, target_row_pitch, target_matrix_pitch;
    uint32_t element_bytes;
    bool is_column_major = false;
};
// The same for `MmadParams`.
struct Product {
    uint32_t m, n, k, unit_flag;
    bool from_bias, from_zero, aligns_k, is_gemv;
    Type sum_type, operand_type;
};

void copy_to_fractals(const LocalView &to, const GmView &from, const Matrices &matrices);
void fill_cube_memory(const LocalView &to, int64_t repeats, int64_t blocks, int64_t gap, Type type, const void *value);
void load_fractals(const LocalView &to, const LocalView &from, Type type, const AscendC::LoadData2DParams &params);
void load_fractals(const LocalView &to, const LocalView &from, Type type, const AscendC::LoadData2DParamsV2 &params);
void load_squares(const LocalView &to, const LocalView &from, Type type,
                  const AscendC::LoadData2dTransposeParams &params);
// Without a `bias`, one that is asked for lies at the start of its table.
void multiply(const LocalView &c, const LocalView &a, const LocalView &b, const LocalView *bias,
              const Product &product);
void set_hf32(bool enabled);
void set_hf32_ties(bool to_even);

template <class Sum, class Operand> Product product_of(const AscendC::MmadParams &p, bool from_bias) {
    const bool from_zero = p.cmatrixInitVal && (from_bias || !p.isBias);
    bool is_gemv = p.m == 1;
#if __NPU_ARCH__ != 2201
    is_gemv &= !p.disableGemv;
#endif
    return {
        p.m, p.n, p.k, p.unitFlag, from_bias, from_zero, p.kDirectionAlign, is_gemv, type_of<Sum>, type_of<Operand>};
}

}  // namespace ascsim

namespace AscendC {

template <class T, bool small_c0 = false>
void DataCopy(const LocalTensor<T> &to, const GlobalTensor<T> &from, const Nd2NzParams &p) {
    static_assert(!small_c0, "the simulator has no enableSmallC0");
    ascsim::copy_to_fractals(to.view, from.view,
                             {p.ndNum, p.nValue, p.dValue, int64_t(p.srcNdMatrixStride), int64_t(p.srcDValue),
                              p.dstNzC0Stride, p.dstNzNStride, p.dstNzMatrixStride, sizeof(T)});
}

template <class T> void DataCopy(const LocalTensor<T> &to, const GlobalTensor<T> &from, const Dn2NzParams &p) {
    ascsim::copy_to_fractals(to.view, from.view,
                             {p.dnNum, p.nValue, p.dValue, int64_t(p.srcDnMatrixStride), int64_t(p.srcDValue),
                              p.dstNzC0Stride, p.dstNzNStride, p.dstNzMatrixStride, sizeof(T), true});
}

template <class T>
void Fill(const LocalTensor<T> &to, const InitConstValueParams<typename ascsim::Exactly<T>::type> &p) {
    ascsim::fill_cube_memory(to.view, p.repeatTimes, p.blockNum, p.dstGap, ascsim::type_of<T>, &p.initValue);
}

template <class T> void LoadData(const LocalTensor<T> &to, const LocalTensor<T> &from, const LoadData2DParams &p) {
    ascsim::load_fractals(to.view, from.view, ascsim::type_of<T>, p);
}
template <class T> void LoadData(const LocalTensor<T> &to, const LocalTensor<T> &from, const LoadData2DParamsV2 &p) {
    ascsim::load_fractals(to.view, from.view, ascsim::type_of<T>, p);
}
template <class T>
void LoadDataWithTranspose(const LocalTensor<T> &to, const LocalTensor<T> &from, const LoadData2dTransposeParams &p) {
    ascsim::load_squares(to.view, from.view, ascsim::type_of<T>, p);
}

template <class T, class U>
void Mmad(const LocalTensor<T> &c, const LocalTensor<U> &a, const LocalTensor<U> &b, const MmadParams &p) {
    ascsim::multiply(c.view, a.view, b.view, nullptr, ascsim::product_of<T, U>(p, p.cmatrixSource));
}
template <class T, class U>
void Mmad(const LocalTensor<T> &c, const LocalTensor<U> &a, const LocalTensor<U> &b, const LocalTensor<T> &bias,
          const MmadParams &p) {
    ascsim::multiply(c.view, a.view, b.view, &bias.view, ascsim::product_of<T, U>(p, true));
}

inline void SetHF32Mode(HF32Mode mode) { ascsim::set_hf32(mode == HF32Mode::ENABLE); }
inline void SetHF32TransMode(HF32TransMode mode) { ascsim::set_hf32_ties(mode == HF32TransMode::NEAREST_EVEN); }
// The order in which Mmad visits the fractals of L0C changes no value.
inline void SetMMRowMajor() {}
inline void SetMMColumnMajor() {}

}  // namespace AscendC
#endif
