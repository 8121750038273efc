// The LoadData for convolutions, which unfolds an image in L1 into a matrix with one row for each place of the filter.
#ifndef ASCSIM_UNFOLD_H
#define ASCSIM_UNFOLD_H

#include "ascsim/tensor.h"

namespace ascsim {

// All of `LoadData3DParamsV2` that does not depend on the type.
struct Unfolding {
    uint8_t padList[4] = {};
    uint16_t l1H = 0, l1W = 0, channelSize = 0;
    uint16_t kExtension = 0, mExtension = 0, kStartPt = 0, mStartPt = 0;
    uint8_t strideW = 1, strideH = 1, filterW = 1, filterH = 1, dilationFilterW = 1, dilationFilterH = 1;
    bool enTranspose = false, filterSizeW = false, filterSizeH = false, fMatrixCtrl = false;
};

struct UnfoldRepeats {
    uint16_t repeatStride = 0;
    uint8_t repeatTime = 1, repeatMode = 0;
    uint16_t dstStride = 0;
};

void unfold(const LocalView &to, const LocalView &from, Type type, const Unfolding &params, const void *pad_value);
void set_unfold_repeats(const UnfoldRepeats &repeats);

}  // namespace ascsim

namespace AscendC {

template <class T> struct LoadData3DParamsV2 : ascsim::Unfolding {
    T padValue = 0;
};
using LoadDataRepeatParam = ascsim::UnfoldRepeats;

template <class T> void LoadData(const LocalTensor<T> &to, const LocalTensor<T> &from, const LoadData3DParamsV2<T> &p) {
    ascsim::unfold(to.view, from.view, ascsim::type_of<T>, p, &p.padValue);
}
inline void SetLoadDataRepeat(const LoadDataRepeatParam &p) { ascsim::set_unfold_repeats(p); }

#if __NPU_ARCH__ == 3510
using LoadDataRepeatParamWithStride = ascsim::UnfoldRepeats;

template <class T>
void LoadDataWithStride(const LocalTensor<T> &to, const LocalTensor<T> &from, const LoadData3DParamsV2<T> &p) {
    LoadData(to, from, p);
}
inline void SetLoadDataRepeatWithStride(const LoadDataRepeatParamWithStride &p) { ascsim::set_unfold_repeats(p); }
#endif

}  // namespace AscendC
#endif
