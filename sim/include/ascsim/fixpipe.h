// Fixpipe, which takes the Cube's sums from L0C to global memory, L1 or UB, and scales and casts them on the way.
#ifndef ASCSIM_FIXPIPE_H
#define ASCSIM_FIXPIPE_H

#include "ascsim/tensor.h"

// A leading V asks for one scale for each column.
enum QuantMode_t {
    NoQuant,
    F322F16,
    F322BF16,
    DEQF16,
    VDEQF16,
    QF322B8_PRE,
    VQF322B8_PRE,
    REQ8,
    VREQ8,
    QS322BF16_PRE,
    VQS322BF16_PRE,
    QF322F16_PRE,
    VQF322F16_PRE,
    QF322BF16_PRE,
    VQF322BF16_PRE,
    QF322F32_PRE,
    VQF322F32_PRE,
};

namespace AscendC {

enum class CO2Layout : uint8_t { NZ, ROW_MAJOR, COLUMN_MAJOR };

struct FixpipeConfig {
    CO2Layout format;
    bool isToUB = false;
};
inline constexpr FixpipeConfig CFG_NZ = {CO2Layout::NZ}, CFG_ROW_MAJOR = {CO2Layout::ROW_MAJOR};
inline constexpr FixpipeConfig CFG_COLUMN_MAJOR = {CO2Layout::COLUMN_MAJOR};

struct FixpipeParamsV220 {
    uint16_t nSize = 0, mSize = 0, srcStride = 0;
    uint32_t dstStride = 0;
    bool reluEn = false;
    QuantMode_t quantPre = NoQuant;
    uint64_t deqScalar = 0;
    uint16_t ndNum = 1, srcNdStride = 0, dstNdStride = 0;
    uint8_t unitFlag = 0;
    bool isChannelSplit = false;
    FixpipeParamsV220() {}
    FixpipeParamsV220(uint16_t columns, uint16_t rows, uint16_t source_pitch, uint32_t target_pitch, bool relu)
        : nSize(columns), mSize(rows), srcStride(source_pitch), dstStride(target_pitch), reluEn(relu) {}
    FixpipeParamsV220(uint16_t columns, uint16_t rows, uint16_t source_pitch, uint32_t target_pitch, bool relu,
                      QuantMode_t mode, int64_t scale, uint16_t matrices, uint16_t source_matrix_pitch,
                      uint16_t target_matrix_pitch, uint8_t unit_flag, bool splits_channels = false)
        : nSize(columns),
          mSize(rows),
          srcStride(source_pitch),
          dstStride(target_pitch),
          reluEn(relu),
          quantPre(mode),
          deqScalar(scale),
          ndNum(matrices),
          srcNdStride(source_matrix_pitch),
          dstNdStride(target_matrix_pitch),
          unitFlag(unit_flag),
          isChannelSplit(splits_channels) {}
};

struct Nz2NdParams {
    uint16_t ndNum = 1, srcNdStride = 0;
    uint32_t dstNdStride = 0;
};
struct Nz2DnParams {
    uint16_t dnNum = 1, srcNzMatrixStride = 0;
    uint32_t dstDnMatrixStride = 0;
    uint16_t srcNzC0Stride = 0;
};

template <CO2Layout format = CO2Layout::ROW_MAJOR> struct FixpipeParamsArch3510 {
    using Matrices = typename Conditional<format == CO2Layout::ROW_MAJOR, Nz2NdParams, Nz2DnParams>::type;
    uint16_t nSize = 0, mSize = 0, srcStride = 0;
    uint32_t dstStride = 0;
    QuantMode_t quantPre = NoQuant;
    uint64_t deqScalar = 0;
    bool reluEn = false;
    uint8_t unitFlag = 0, dualDstCtl = 0;
    bool subBlockId = false, isChannelSplit = false;
    typename Conditional<format == CO2Layout::NZ, uint8_t, Matrices>::type params = {};
    FixpipeParamsArch3510() {}
    FixpipeParamsArch3510(uint16_t columns, uint16_t rows, uint16_t source_pitch, uint32_t target_pitch)
        : nSize(columns), mSize(rows), srcStride(source_pitch), dstStride(target_pitch) {}
};
template <CO2Layout format = CO2Layout::ROW_MAJOR> using FixpipeParamsC310 = FixpipeParamsArch3510<format>;

struct DataCopyCO12DstParams {
    uint16_t nSize = 0, mSize = 0;
    uint32_t dstStride = 0;
    uint16_t srcStride = 0;
    QuantMode_t quantPre = NoQuant;
    uint8_t reluPre = 0;
    bool channelSplit = false, nz2ndEn = false;
    uint8_t unitFlag = 0, sid = 0;
};

}  // namespace AscendC

namespace ascsim {

// Either kind of parameters. Pitches count rows of 16 sums in L0C, and elements in the target.
struct Results {
    AscendC::FixpipeConfig config;
    Type to_type, from_type;
    int64_t rows, columns, source_pitch, target_pitch;
    QuantMode_t mode;
    uint64_t scale;
    bool relu, splits_channels;
    uint32_t unit_flag;
    int64_t count = 1, source_matrix_pitch = 0, target_matrix_pitch = 0, source_row_pitch = 1;
    // Which vector core's UB is the target, or along which axis the two share the results.
    uint32_t sub_block = 0, dual_mode = 0;
    bool needs_3510 = false;
    // Fixpipe fetches its scales itself; a DataCopy finds them in Fixpipe's buffer.
    Hardware scales_memory = Hardware::L1;
};

void move_results(const GmView &to, const LocalView &from, const LocalView *scales, const Results &results);
void move_results(const LocalView &to, const LocalView &from, const LocalView *scales, const Results &results);

// A DataCopy from L0C is a Fixpipe that takes some of its parameters from these setters.
void copy_results(const GmView &to, const LocalView &from, Type to_type, Type from_type,
                  const AscendC::DataCopyCO12DstParams &params);
void copy_results(const LocalView &to, const LocalView &from, Type to_type, Type from_type,
                  const AscendC::DataCopyCO12DstParams &params);
void set_result_scale(uint64_t scale);
void set_result_scales(const LocalView &scales, bool clears_unit_flags);
void set_result_matrices(const AscendC::Nz2NdParams &matrices);

template <class T, class U, class Params> Results common_results(AscendC::FixpipeConfig config, const Params &p) {
    return {config,      type_of<T>, type_of<U>,  p.mSize,  p.nSize,          p.srcStride,
            p.dstStride, p.quantPre, p.deqScalar, p.reluEn, p.isChannelSplit, p.unitFlag};
}
template <class T, class U, const AscendC::FixpipeConfig &config>
Results results_of(const AscendC::FixpipeParamsV220 &p) {
    static_assert(config.format != AscendC::CO2Layout::COLUMN_MAJOR, "COLUMN_MAJOR needs FixpipeParamsArch3510");
    Results results = common_results<T, U>(config, p);
    // On dav-3510 the vendor's code hands the fields on as they are, so they have the units of `FixpipeParamsArch3510`.
#if __NPU_ARCH__ == 2201
    constexpr int64_t NZ_UNIT = AscendC::ONE_BLK_SIZE / sizeof(T), MATRIX_UNIT = 16;
#else
    constexpr int64_t NZ_UNIT = 1, MATRIX_UNIT = 1;
#endif
    if (config.format == AscendC::CO2Layout::NZ) {
        results.target_pitch *= NZ_UNIT;
        return results;
    }
    results.count = p.ndNum;
    results.source_matrix_pitch = MATRIX_UNIT * p.srcNdStride;
    results.target_matrix_pitch = p.dstNdStride;
    return results;
}
template <class T, class U, const AscendC::FixpipeConfig &config>
Results results_of(const AscendC::FixpipeParamsArch3510<config.format> &p) {
    Results results = common_results<T, U>(config, p);
    results.needs_3510 = true;
    results.sub_block = p.subBlockId;
    results.dual_mode = p.dualDstCtl;
    if constexpr (config.format == AscendC::CO2Layout::ROW_MAJOR) {
        results.count = p.params.ndNum;
        results.source_matrix_pitch = p.params.srcNdStride;
        results.target_matrix_pitch = p.params.dstNdStride;
    } else if constexpr (config.format == AscendC::CO2Layout::COLUMN_MAJOR) {
        results.count = p.params.dnNum;
        results.source_matrix_pitch = p.params.srcNzMatrixStride;
        results.target_matrix_pitch = p.params.dstDnMatrixStride;
        results.source_row_pitch = p.params.srcNzC0Stride;
    }
    return results;
}

}  // namespace ascsim

namespace AscendC {

template <class T, class U, const FixpipeConfig &config = CFG_ROW_MAJOR, template <class> class To, class Params>
void Fixpipe(const To<T> &to, const LocalTensor<U> &from, const Params &p) {
    ascsim::move_results(to.view, from.view, nullptr, ascsim::results_of<T, U, config>(p));
}
template <class T, class U, const FixpipeConfig &config = CFG_ROW_MAJOR, template <class> class To, class Params>
void Fixpipe(const To<T> &to, const LocalTensor<U> &from, const LocalTensor<uint64_t> &scales, const Params &p) {
    ascsim::move_results(to.view, from.view, &scales.view, ascsim::results_of<T, U, config>(p));
}

template <class T, class U, template <class> class To>
void DataCopy(const To<T> &to, const LocalTensor<U> &from, const DataCopyCO12DstParams &p) {
    ascsim::copy_results(to.view, from.view, ascsim::type_of<T>, ascsim::type_of<U>, p);
}
inline void SetFixpipePreQuantFlag(uint64_t scale) { ascsim::set_result_scale(scale); }
template <class T> void SetFixPipeConfig(const LocalTensor<T> &scales, bool clears_unit_flags = false) {
    ascsim::set_result_scales(scales.view, clears_unit_flags);
}
inline void SetFixpipeNz2ndFlag(uint16_t matrices, uint16_t source_pitch, uint32_t target_pitch) {
    ascsim::set_result_matrices({matrices, source_pitch, target_pitch});
}

}  // namespace AscendC
#endif
