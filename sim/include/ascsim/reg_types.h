// Vector registers, masks, and the modes of the register-level API (dav-3510).
#ifndef ASCSIM_REG_TYPES_H
#define ASCSIM_REG_TYPES_H

#include "ascsim/base.h"

namespace ascsim {

// What a register's value depends on.
struct Lineage {
    // The newest load among its sources, numbered within the vector function.
    uint32_t load;
    // The cycle at which it could be ready if the vector unit had no limits.
    float ready;
};

struct alignas(8) Register {
    uint8_t bytes[256];
    // Per byte, 0 or the origin of its undefined value. Only meaningful while `tainted`.
    uint8_t poison[256];
    bool tainted;
    Lineage lineage;
    // Which of the vector function's values it holds. A copy holds the same one.
    uint32_t value = 0;
    Register();
};

// One bit per byte of a register; a lane is governed by the bit of its first byte.
struct Mask {
    uint64_t bits[4];
    uint64_t undefined[4];
    uint8_t origin;
    Lineage lineage;
    Mask();
};

// An element type, plus `PAIRED` for 64-bit lanes split into a register of low and one of high words.
using Format = uint8_t;
constexpr Format PAIRED = 0x80;

// The state of a run of unaligned loads or stores.
struct Unaligned {
    const void *next = nullptr;
};

}  // namespace ascsim

namespace AscendC {

#define ASCSIM_FLUSH_ALGOS INTRINSIC, PRECISION_1ULP_FTZ_TRUE, PRECISION_1ULP_FTZ_FALSE
enum class ExpAlgo { ASCSIM_FLUSH_ALGOS };
enum class LnAlgo { ASCSIM_FLUSH_ALGOS };
enum class LogAlgo { ASCSIM_FLUSH_ALGOS };
enum class Log2Algo { ASCSIM_FLUSH_ALGOS };
enum class Log10Algo { ASCSIM_FLUSH_ALGOS };
enum class DivAlgo { ASCSIM_FLUSH_ALGOS, PRECISION_0ULP_FTZ_FALSE, PRECISION_0ULP_FTZ_TRUE, DIFF_COMPENSATION };
enum class SqrtAlgo { ASCSIM_FLUSH_ALGOS, PRECISION_0ULP_FTZ_FALSE, FAST_INVERSE };

namespace Reg {

struct DefaultType {};
struct RegTrait {
    int REG_NUM = 1;
};
inline constexpr RegTrait RegTraitNumOne{1}, RegTraitNumTwo{2};

template <class T, const RegTrait &regTrait = RegTraitNumOne> struct RegTensor {
    static_assert(ascsim::type_of<T> < ascsim::F64, "registers do not hold this type");
    static_assert(regTrait.REG_NUM == 1 || sizeof(T) == 8, "RegTraitNumTwo is for 64-bit types");
    using ActualT = T;
    static constexpr ascsim::Format format = ascsim::type_of<T> | (regTrait.REG_NUM == 2 ? ascsim::PAIRED : 0);
    ascsim::Register reg[regTrait.REG_NUM];
};

using MaskReg = ascsim::Mask;
using UnalignRegForLoad = ascsim::Unaligned;
using UnalignRegForStore = ascsim::Unaligned;
using UnalignReg = ascsim::Unaligned;
struct AddrReg {
    uint32_t bytes = 0;
};

using ReduceType = AscendC::ReduceType;
enum class RegLayout { UNKNOWN = -1, ZERO, ONE, TWO, THREE };
enum class SatMode { UNKNOWN = -1, NO_SAT, SAT };
enum class MaskMergeMode { UNKNOWN, MERGING, ZEROING };
enum class IndexOrder { INCREASE_ORDER, DECREASE_ORDER };
enum class HighLowPart { LOWEST, HIGHEST };
enum class PairReduce { SUM };
enum class PostLiteral { POST_MODE_NORMAL, POST_MODE_UPDATE };
enum class DataCopyMode { DATA_BLOCK_COPY };
enum class MaskPattern { ALL, VL1, VL2, VL3, VL4, VL8, VL16, VL32, VL64, VL128, M3, M4, H, Q, ALLF };
enum class MaskDist { DIST_NORM, DIST_US, DIST_DS, DIST_PACK };
enum class MemType { VEC_STORE, VEC_LOAD, SCALAR_STORE, SCALAR_LOAD, VEC_ALL, SCALAR_ALL };
enum class LoadDist {
    DIST_NORM,
    DIST_BRC_B8,
    DIST_BRC_B16,
    DIST_BRC_B32,
    DIST_US_B8,
    DIST_US_B16,
    DIST_DS_B8,
    DIST_DS_B16,
    DIST_UNPACK_B8,
    DIST_UNPACK_B16,
    DIST_UNPACK_B32,
    DIST_UNPACK4_B8,
    DIST_BLK,
    DIST_E2B_B16,
    DIST_E2B_B32,
    DIST_DINTLV_B8,
    DIST_DINTLV_B16,
    DIST_DINTLV_B32,
};
enum class StoreDist {
    DIST_NORM,
    DIST_NORM_B8,
    DIST_NORM_B16,
    DIST_NORM_B32,
    DIST_FIRST_ELEMENT_B8,
    DIST_FIRST_ELEMENT_B16,
    DIST_FIRST_ELEMENT_B32,
    DIST_PACK_B16,
    DIST_PACK_B32,
    DIST_PACK_B64,
    DIST_PACK4_B32,
    DIST_INTLV_B8,
    DIST_INTLV_B16,
    DIST_INTLV_B32,
};

struct CastTrait {
    RegLayout layoutMode = RegLayout::UNKNOWN;
    SatMode satMode = SatMode::UNKNOWN;
    MaskMergeMode mrgMode = MaskMergeMode::UNKNOWN;
    RoundMode roundMode = RoundMode::UNKNOWN;
};
inline constexpr CastTrait castTrait;

template <class Algo> struct AlgoMode {
    MaskMergeMode mrgMode = MaskMergeMode::ZEROING;
    Algo algo = Algo::INTRINSIC;
    static constexpr bool precisionMode = false;
};
template <class Algo> struct PrecisionMode {
    MaskMergeMode mrgMode = MaskMergeMode::ZEROING;
    bool precisionMode = false;
    Algo algo = Algo::INTRINSIC;
};
using ExpSpecificMode = AlgoMode<ExpAlgo>;
using LnSpecificMode = AlgoMode<LnAlgo>;
using LogSpecificMode = AlgoMode<LogAlgo>;
using Log2SpecificMode = AlgoMode<Log2Algo>;
using Log10SpecificMode = AlgoMode<Log10Algo>;
using DivSpecificMode = PrecisionMode<DivAlgo>;
using SqrtSpecificMode = PrecisionMode<SqrtAlgo>;

}  // namespace Reg
namespace MicroAPI = Reg;
}  // namespace AscendC

// An element type that is spelt out, or that a pointer gives, must be that of the register.
#define ASCSIM_HOLDS(R, T)                                                                              \
    static_assert(ascsim::same<T, AscendC::Reg::DefaultType> || ascsim::same<T, typename R::ActualT>, \
                  "the element type differs from that of the register")

#endif
