// Copies between global memory and a core's own: DataCopy, DataCopyPad and the multi-dimensional NDDMA.
#ifndef ASCSIM_DMA_H
#define ASCSIM_DMA_H

#include "ascsim/tensor.h"

namespace ascsim {

// Gaps run from the end of a row to the start of the next: bytes in global memory, blocks in UB.
struct Rows {
    int64_t count, bytes, gm_gap, ub_gap;
    uint32_t element_bytes;
    bool compact;
};
// Lengths and gaps are in the units that `DataCopyParams` has for the two memories.
struct LocalRows {
    int64_t count, length, from_gap, to_gap;
    Type to_type, from_type;
};
// A null value stands for the one that `SetPadValue` gave, if any.
struct Padding {
    uint32_t left, right;
    const void *value;
};
// Every array has `rank` entries, innermost axis first, and counts elements.
struct NdCopy {
    uint32_t rank, element_bytes;
    const uint64_t *source_stride;
    const uint32_t *target_stride, *size;
    const uint8_t *left, *right;
    uint16_t left_everywhere, right_everywhere;
    bool pad_with_edge;
    const void *constant;
};
struct CopyLoops {
    uint64_t size[2], source_pitch[2], target_pitch[2];
};

void copy_in(const LocalView &to, const GmView &from, const Rows &rows, const Padding &padding);
void copy_out(const GmView &to, const LocalView &from, const Rows &rows);
void copy_within_core(const LocalView &to, const LocalView &from, const LocalRows &rows);
// The bytes that `blockLen` counts in a copy to this memory.
uint32_t copy_unit(Hardware target);
void copy_nd(const LocalView &to, const GmView &from, const NdCopy &copy);
void invalidate_nddma_cache();
void set_pad_value(const void *value, size_t bytes);
void set_copy_loops(bool inward, const CopyLoops &loops);

}  // namespace ascsim

namespace AscendC {

enum class PaddingMode : uint8_t { Normal, Compact };
enum class DataCopyMVType : uint8_t { UB_TO_OUT, OUT_TO_UB };

struct DataCopyParams {
    uint16_t blockCount = 1, blockLen = 0;
    union {
        uint16_t srcGap = 0, srcStride;
    };
    union {
        uint16_t dstGap = 0, dstStride;
    };
    DataCopyParams() {}
    DataCopyParams(uint16_t count, uint16_t length, uint16_t source_gap, uint16_t target_gap)
        : blockCount(count), blockLen(length), srcGap(source_gap), dstGap(target_gap) {}
};

struct DataCopyExtParams {
#if __NPU_ARCH__ == 2201
    using Gap = uint32_t;
#else
    using Gap = int64_t;
#endif
    uint16_t blockCount = 1;
    uint32_t blockLen = 0;
    Gap srcStride = 0, dstStride = 0;
    uint32_t rsv = 0;
    DataCopyExtParams() {}
    DataCopyExtParams(uint16_t count, uint32_t bytes, Gap source_gap, Gap target_gap, uint32_t reserved)
        : blockCount(count), blockLen(bytes), srcStride(source_gap), dstStride(target_gap), rsv(reserved) {}
};

template <class T> struct DataCopyPadExtParams {
    bool isPad = false;
    uint8_t leftPadding = 0, rightPadding = 0;
    T paddingValue = 0;
    DataCopyPadExtParams() {}
    DataCopyPadExtParams(bool use_value, uint8_t left, uint8_t right, T value)
        : isPad(use_value), leftPadding(left), rightPadding(right), paddingValue(value) {}
};
using DataCopyPadParams = DataCopyPadExtParams<uint64_t>;

struct LoopModeParams {
    uint32_t loop1Size = 0, loop2Size = 0;
    uint64_t loop1SrcStride = 0, loop1DstStride = 0, loop2SrcStride = 0, loop2DstStride = 0;
};

struct NdDmaConfig {
    static constexpr uint16_t unsetPad = 0xffff;
    bool isNearestValueMode = false;
    uint16_t loopLpSize = unsetPad, loopRpSize = unsetPad;
    bool ascOptimize = false;
};
inline constexpr NdDmaConfig kDefaultNdDmaConfig;

template <uint8_t rank> struct NdDmaLoopInfo {
    static_assert(rank >= 1 && rank <= 5, "NDDMA has 1 to 5 axes");
    uint64_t loopSrcStride[rank] = {};
    uint32_t loopDstStride[rank] = {}, loopSize[rank] = {};
    uint8_t loopLpSize[rank] = {}, loopRpSize[rank] = {};
};
template <class T, uint8_t rank> struct NdDmaParams {
    NdDmaLoopInfo<rank> loopInfo;
    T constantValue;
};

template <class T, PaddingMode mode = PaddingMode::Normal>
void DataCopyPad(const LocalTensor<T> &to, const GlobalTensor<T> &from, const DataCopyExtParams &p,
                 const DataCopyPadExtParams<T> &pad) {
    ascsim::copy_in(to.view, from.view,
                    {p.blockCount, p.blockLen, p.srcStride, p.dstStride, sizeof(T), mode == PaddingMode::Compact},
                    {pad.leftPadding, pad.rightPadding, pad.isPad ? &pad.paddingValue : nullptr});
}
template <class T, PaddingMode mode = PaddingMode::Normal>
void DataCopyPad(const LocalTensor<T> &to, const GlobalTensor<T> &from, const DataCopyParams &p,
                 const DataCopyPadParams &pad) {
    ascsim::copy_in(to.view, from.view,
                    {p.blockCount, p.blockLen, p.srcGap, p.dstGap, sizeof(T), mode == PaddingMode::Compact},
                    {pad.leftPadding, pad.rightPadding, pad.isPad ? &pad.paddingValue : nullptr});
}
template <class T, PaddingMode mode = PaddingMode::Normal>
void DataCopyPad(const GlobalTensor<T> &to, const LocalTensor<T> &from, const DataCopyExtParams &p) {
    ascsim::copy_out(to.view, from.view,
                     {p.blockCount, p.blockLen, p.dstStride, p.srcStride, sizeof(T), mode == PaddingMode::Compact});
}
template <class T, PaddingMode mode = PaddingMode::Normal>
void DataCopyPad(const GlobalTensor<T> &to, const LocalTensor<T> &from, const DataCopyParams &p) {
    ascsim::copy_out(to.view, from.view,
                     {p.blockCount, p.blockLen, p.dstGap, p.srcGap, sizeof(T), mode == PaddingMode::Compact});
}

template <class T> void DataCopy(const LocalTensor<T> &to, const GlobalTensor<T> &from, const DataCopyParams &p) {
    ascsim::copy_in(to.view, from.view, {p.blockCount, p.blockLen * 32, p.srcGap * 32, p.dstGap, sizeof(T), false}, {});
}
template <class T> void DataCopy(const GlobalTensor<T> &to, const LocalTensor<T> &from, const DataCopyParams &p) {
    ascsim::copy_out(to.view, from.view, {p.blockCount, p.blockLen * 32, p.dstGap * 32, p.srcGap, sizeof(T), false});
}
template <class T, class U>
void DataCopy(const LocalTensor<T> &to, const LocalTensor<U> &from, const DataCopyParams &p) {
    ascsim::copy_within_core(to.view, from.view,
                             {p.blockCount, p.blockLen, p.srcGap, p.dstGap, ascsim::type_of<T>, ascsim::type_of<U>});
}
// As on the device, a count is rounded down to whole blocks without a word.
template <class T, template <class> class To, template <class> class From>
void DataCopy(const To<T> &to, const From<T> &from, uint32_t count) {
    DataCopy(to, from, DataCopyParams(1, count * sizeof(T) / ONE_BLK_SIZE, 0, 0));
}
template <class T> void DataCopy(const LocalTensor<T> &to, const LocalTensor<T> &from, uint32_t count) {
    DataCopy(to, from, DataCopyParams(1, count * sizeof(T) / ascsim::copy_unit(to.view.memory), 0, 0));
}

template <class T, uint8_t rank, const NdDmaConfig &config = kDefaultNdDmaConfig>
void DataCopy(const LocalTensor<T> &to, const GlobalTensor<T> &from, const NdDmaParams<T, rank> &p) {
    const NdDmaLoopInfo<rank> &loops = p.loopInfo;
    ascsim::copy_nd(
        to.view, from.view,
        {rank, sizeof(T), loops.loopSrcStride, loops.loopDstStride, loops.loopSize, loops.loopLpSize, loops.loopRpSize,
         config.loopLpSize, config.loopRpSize, config.isNearestValueMode, &p.constantValue});
}
inline void NdDmaDci() { ascsim::invalidate_nddma_cache(); }

template <class T, TPosition = TPosition::VECIN> void SetPadValue(T value) { ascsim::set_pad_value(&value, sizeof(T)); }
inline void SetLoopModePara(const LoopModeParams &p, DataCopyMVType way) {
    ascsim::set_copy_loops(
        way == DataCopyMVType::OUT_TO_UB,
        {{p.loop1Size, p.loop2Size}, {p.loop1SrcStride, p.loop2SrcStride}, {p.loop1DstStride, p.loop2DstStride}});
}
inline void ResetLoopModePara(DataCopyMVType way) { SetLoopModePara({1, 1, 0, 0, 0, 0}, way); }

}  // namespace AscendC
#endif
