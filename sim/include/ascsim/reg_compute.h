// The register-level API: everything that stays within registers and masks.
#ifndef ASCSIM_REG_COMPUTE_H
#define ASCSIM_REG_COMPUTE_H

#include "ascsim/reg_types.h"

namespace ascsim {

enum OpFlags : uint8_t { MERGES = 1, KEEPS_SUBNORMALS = 2, ROUNDS_EXACTLY = 4 };

constexpr uint8_t flags_of(AscendC::Reg::MaskMergeMode mode) {
    return mode == AscendC::Reg::MaskMergeMode::MERGING ? MERGES : 0;
}
template <class Mode> constexpr uint8_t flags_of(const Mode *mode) {
    using Algo = decltype(mode->algo);
    const bool exact = mode->precisionMode || mode->algo > Algo::PRECISION_1ULP_FTZ_FALSE;
    bool keeps = mode->algo >= Algo::PRECISION_1ULP_FTZ_FALSE;
    if constexpr (same<Algo, AscendC::DivAlgo>) keeps = keeps && mode->algo <= Algo::PRECISION_0ULP_FTZ_FALSE;
    return flags_of(mode->mrgMode) | (keeps ? KEEPS_SUBNORMALS : 0) | (exact ? ROUNDS_EXACTLY : 0);
}
template <auto mode> inline constexpr uint8_t flags = flags_of(mode);

// Operands that an operation does not have are null. A null mask enables every lane.
void reg_op(Op op, Format format, uint8_t flags, Register *to, const Register *a, const Register *b, const Mask *mask);
void reg_scalar_op(Op op, Format format, uint8_t flags, Register *to, const Register *a, const void *scalar,
                   const Mask *mask);
void reg_multiply_wide(Format format, Register *low, Register *high, const Register *a, const Register *b,
                       const Mask &mask);
void reg_compare(AscendC::CMPMODE mode, Format format, Mask &to, const Register *a, const Register *b,
                 const void *scalar, const Mask &mask);
void reg_select(Format format, Register *to, const Register *set, const Register *clear, const Mask &mask);
void reg_arange(Format format, bool decreasing, Register *to, const void *start);
void reg_cast(Format to_format, Format from_format, const AscendC::Reg::CastTrait &trait, Register *to,
              const Register *from, const Mask &mask);
void reg_truncate(Format format, AscendC::RoundMode mode, Register *to, const Register *from, const Mask &mask);
// `group_bytes` of the source give each result.
void reg_reduce(AscendC::ReduceType kind, uint32_t group_bytes, Format to_format, Format from_format, Register *to,
                const Register *from, const Mask &mask);
void reg_spread(Format format, bool highest, uint8_t flags, Register *to, const Register *from, const Mask &mask);
void reg_interleave(Format format, bool undo, Register *to0, Register *to1, const Register *a, const Register *b);
void reg_resize(Format to_format, Format from_format, bool highest, Register *to, const Register *from);
void reg_permute(Format format, Format index_format, Register *to, const Register *from, const Register *index);

Mask mask_pattern(uint32_t lane_bytes, AscendC::Reg::MaskPattern pattern);
Mask mask_count_down(uint32_t lane_bytes, uint32_t &remaining);
void mask_op(Op op, Mask &to, const Mask &a, const Mask &b, const Mask *mask);
void mask_select(Mask &to, const Mask &set, const Mask &clear, const Mask &mask);
void mask_resize(bool widen, bool highest, Mask &to, const Mask &from);
void mask_interleave(uint32_t lane_bytes, bool undo, Mask &to0, Mask &to1, const Mask &a, const Mask &b);

}  // namespace ascsim

namespace AscendC::Reg {

#define ASCSIM_ZEROING MaskMergeMode mode = MaskMergeMode::ZEROING
#define ASCSIM_REG_UNARY(name, op)                                                                     \
    template <class T = DefaultType, auto mode = MaskMergeMode::ZEROING, class R>                      \
    void name(R &to, R &from, MaskReg &mask) {                                                         \
        ASCSIM_HOLDS(R, T);                                                                            \
        ascsim::reg_op(ascsim::Op::op, R::format, ascsim::flags<mode>, to.reg, from.reg, nullptr, &mask); \
    }
#define ASCSIM_REG_BINARY(name)                                                                     \
    template <class T = DefaultType, auto mode = MaskMergeMode::ZEROING, class R>                   \
    void name(R &to, R &a, R &b, MaskReg &mask) {                                                   \
        ASCSIM_HOLDS(R, T);                                                                         \
        ascsim::reg_op(ascsim::Op::name, R::format, ascsim::flags<mode>, to.reg, a.reg, b.reg, &mask); \
    }
#define ASCSIM_REG_SCALAR(name, op, scalar_rule)                                                          \
    template <class T = DefaultType, class S, ASCSIM_ZEROING, class R>                                    \
    void name(R &to, R &a, S scalar, MaskReg &mask) {                                                     \
        ASCSIM_HOLDS(R, T);                                                                               \
        static_assert(scalar_rule, #name " does not take a scalar of this type");                         \
        const typename R::ActualT value = scalar;                                                         \
        ascsim::reg_scalar_op(ascsim::Op::op, R::format, ascsim::flags<mode>, to.reg, a.reg, &value, &mask); \
    }
#define ASCSIM_REG_SHIFT(name)                                                                           \
    template <class T = DefaultType, class U = DefaultType, ASCSIM_ZEROING, class R, class C>            \
    void name(R &to, R &a, C &counts, MaskReg &mask) {                                                   \
        ASCSIM_HOLDS(R, T);                                                                              \
        using Count = typename C::ActualT;                                                               \
        static_assert(Count(-1) < 0 && Count(0.5) == 0 && sizeof(Count) == sizeof(typename R::ActualT) && \
                          sizeof(R) == sizeof(C), "shift counts are signed and as wide as the values");  \
        ascsim::reg_op(ascsim::Op::name, R::format, ascsim::flags<mode>, to.reg, a.reg, counts.reg, &mask); \
    }                                                                                                    \
    ASCSIM_REG_SCALAR(name##s, name, (ascsim::same<S, int16_t>))
#define ASCSIM_NUMBER (ascsim::type_of<S> > ascsim::Bool && ascsim::type_of<S> < ascsim::F64)

ASCSIM_REG_UNARY(Abs, Abs)
ASCSIM_REG_UNARY(Neg, Neg)
ASCSIM_REG_UNARY(Not, Not)
ASCSIM_REG_UNARY(Relu, Relu)
ASCSIM_REG_UNARY(Exp, Exp)
ASCSIM_REG_UNARY(Ln, Ln)
ASCSIM_REG_UNARY(Log, Ln)
ASCSIM_REG_UNARY(Log2, Log2)
ASCSIM_REG_UNARY(Log10, Log10)
ASCSIM_REG_UNARY(Sqrt, Sqrt)
ASCSIM_REG_BINARY(Add)
ASCSIM_REG_BINARY(Sub)
ASCSIM_REG_BINARY(Mul)
ASCSIM_REG_BINARY(Div)
ASCSIM_REG_BINARY(Max)
ASCSIM_REG_BINARY(Min)
ASCSIM_REG_BINARY(And)
ASCSIM_REG_BINARY(Or)
ASCSIM_REG_BINARY(Xor)
ASCSIM_REG_BINARY(Prelu)
ASCSIM_REG_BINARY(AbsSub)
ASCSIM_REG_BINARY(MulAddDst)
ASCSIM_REG_BINARY(MulDstAdd)
ASCSIM_REG_SCALAR(Adds, Add, ASCSIM_NUMBER)
ASCSIM_REG_SCALAR(Muls, Mul, ASCSIM_NUMBER && sizeof(S) > 1)
ASCSIM_REG_SCALAR(Maxs, Max, ASCSIM_NUMBER)
ASCSIM_REG_SCALAR(Mins, Min, ASCSIM_NUMBER)
ASCSIM_REG_SCALAR(LeakyRelu, Prelu, (ascsim::same<S, half> || ascsim::same<S, float>))
ASCSIM_REG_SCALAR(Axpy, MulAddDst, ASCSIM_NUMBER)
ASCSIM_REG_SHIFT(ShiftLeft)
ASCSIM_REG_SHIFT(ShiftRight)

template <class T = DefaultType, class U = DefaultType, RegLayout = RegLayout::ZERO, ASCSIM_ZEROING, class R>
void ExpSub(R &to, R &a, R &b, MaskReg &mask) {
    ascsim::reg_op(ascsim::Op::ExpSub, R::format, ascsim::flags<mode>, to.reg, a.reg, b.reg, &mask);
}
template <class T = DefaultType, class R> void Mull(R &low, R &high, R &a, R &b, MaskReg &mask) {
    ASCSIM_HOLDS(R, T);
    ascsim::reg_multiply_wide(R::format, low.reg, high.reg, a.reg, b.reg, mask);
}
template <class T = DefaultType, MaskMergeMode mode = MaskMergeMode::MERGING, class R>
void Move(R &to, R &from, MaskReg mask) {
    static_assert(mode == MaskMergeMode::MERGING, "Move only merges");
    ascsim::reg_op(ascsim::Op::Move, R::format, ascsim::MERGES, to.reg, from.reg, nullptr, &mask);
}
template <class T = DefaultType, class R> void Move(R &to, R &from) {
    ascsim::reg_op(ascsim::Op::Move, R::format, 0, to.reg, from.reg, nullptr, nullptr);
}

template <class T = DefaultType, class S, class R> void Duplicate(R &to, S scalar) {
    ASCSIM_HOLDS(R, T);
    const typename R::ActualT value = scalar;
    ascsim::reg_scalar_op(ascsim::Op::Move, R::format, 0, to.reg, nullptr, &value, nullptr);
}
template <class T = DefaultType, ASCSIM_ZEROING, class S, class R> void Duplicate(R &to, S scalar, MaskReg &mask) {
    ASCSIM_HOLDS(R, T);
    const typename R::ActualT value = scalar;
    ascsim::reg_scalar_op(ascsim::Op::Move, R::format, ascsim::flags<mode>, to.reg, nullptr, &value, &mask);
}
template <class T = DefaultType, HighLowPart lane = HighLowPart::LOWEST, ASCSIM_ZEROING, class R>
void Duplicate(R &to, R &from, MaskReg &mask) {
    ASCSIM_HOLDS(R, T);
    ascsim::reg_spread(R::format, lane == HighLowPart::HIGHEST, ascsim::flags<mode>, to.reg, from.reg, mask);
}
template <class T = DefaultType, IndexOrder order = IndexOrder::INCREASE_ORDER, class S, class R>
void Arange(R &to, S start) {
    ASCSIM_HOLDS(R, T);
    const typename R::ActualT value = start;
    ascsim::reg_arange(R::format, order == IndexOrder::DECREASE_ORDER, to.reg, &value);
}

template <class T = DefaultType, CMPMODE mode = CMPMODE::EQ, class R>
void Compare(MaskReg &to, R &a, R &b, MaskReg &mask) {
    ASCSIM_HOLDS(R, T);
    ascsim::reg_compare(mode, R::format, to, a.reg, b.reg, nullptr, mask);
}
template <class T = DefaultType, CMPMODE mode = CMPMODE::EQ, class R, class S>
void Compares(MaskReg &to, R &a, S scalar, MaskReg &mask) {
    ASCSIM_HOLDS(R, T);
    const typename R::ActualT value = scalar;
    ascsim::reg_compare(mode, R::format, to, a.reg, nullptr, &value, mask);
}
template <class T = DefaultType, class R> void Select(R &to, R &set, R &clear, MaskReg &mask) {
    ASCSIM_HOLDS(R, T);
    ascsim::reg_select(R::format, to.reg, set.reg, clear.reg, mask);
}

template <class T = DefaultType, class U = DefaultType, const CastTrait &trait = castTrait, class R, class S>
void Cast(R &to, S &from, MaskReg &mask) {
    ASCSIM_HOLDS(R, T);
    ASCSIM_HOLDS(S, U);
    ascsim::reg_cast(R::format, S::format, trait, to.reg, from.reg, mask);
}
template <class T = DefaultType, RoundMode round = RoundMode::CAST_NONE, ASCSIM_ZEROING, class R>
void Truncate(R &to, R &from, MaskReg &mask) {
    ASCSIM_HOLDS(R, T);
    static_assert(mode == MaskMergeMode::ZEROING, "Truncate only zeroes");
    ascsim::reg_truncate(R::format, round, to.reg, from.reg, mask);
}

template <ReduceType kind = ReduceType::SUM, class T = DefaultType, class U = DefaultType, class R, class S>
void Reduce(R &to, const S &from, const MaskReg &mask) {
    ASCSIM_HOLDS(R, T);
    ascsim::reg_reduce(kind, sizeof from.reg / sizeof(ascsim::Register) * 256, R::format, S::format, to.reg, from.reg,
                       mask);
}
template <ReduceType kind = ReduceType::SUM, class T = DefaultType, class U = DefaultType, class R, class S>
void ReduceDataBlock(R &to, const S &from, const MaskReg &mask) {
    ASCSIM_HOLDS(R, T);
    ascsim::reg_reduce(kind, 32, R::format, S::format, to.reg, from.reg, mask);
}
template <PairReduce = PairReduce::SUM, class T = DefaultType, class R>
void PairReduceElem(R &to, const R &from, const MaskReg &mask) {
    ascsim::reg_reduce(ReduceType::SUM, 2 * sizeof(typename R::ActualT), R::format, R::format, to.reg, from.reg, mask);
}

template <class T = DefaultType, class R> void Interleave(R &to0, R &to1, R &a, R &b) {
    ascsim::reg_interleave(R::format, false, to0.reg, to1.reg, a.reg, b.reg);
}
template <class T = DefaultType, class R> void DeInterleave(R &to0, R &to1, R &a, R &b) {
    ascsim::reg_interleave(R::format, true, to0.reg, to1.reg, a.reg, b.reg);
}
template <class T = DefaultType, class U = DefaultType, HighLowPart part = HighLowPart::LOWEST, class R, class S>
void Pack(R &to, S &from) {
    ASCSIM_HOLDS(R, T);
    ASCSIM_HOLDS(S, U);
    static_assert(2 * sizeof(typename R::ActualT) == sizeof(typename S::ActualT), "Pack halves the width");
    ascsim::reg_resize(R::format, S::format, part == HighLowPart::HIGHEST, to.reg, from.reg);
}
template <class T = DefaultType, class U = DefaultType, HighLowPart part = HighLowPart::LOWEST, class R, class S>
void UnPack(R &to, S &from) {
    ASCSIM_HOLDS(R, T);
    ASCSIM_HOLDS(S, U);
    static_assert(sizeof(typename R::ActualT) == 2 * sizeof(typename S::ActualT), "UnPack doubles the width");
    ascsim::reg_resize(R::format, S::format, part == HighLowPart::HIGHEST, to.reg, from.reg);
}
template <class T = DefaultType, class U = DefaultType, class R, class I> void Gather(R &to, R &from, I &index) {
    ascsim::reg_permute(R::format, I::format, to.reg, from.reg, index.reg);
}

template <class T, MaskPattern pattern = MaskPattern::ALL, const RegTrait &trait = RegTraitNumOne>
MaskReg CreateMask() {
    return ascsim::mask_pattern(sizeof(T) / trait.REG_NUM, pattern);
}
template <class T, const RegTrait &trait = RegTraitNumOne> MaskReg UpdateMask(uint32_t &remaining) {
    return ascsim::mask_count_down(sizeof(T) / trait.REG_NUM, remaining);
}
inline void Not(MaskReg &to, MaskReg &a, MaskReg &mask) { ascsim::mask_op(ascsim::Op::Not, to, a, a, &mask); }
inline void And(MaskReg &to, MaskReg &a, MaskReg &b, MaskReg &mask) {
    ascsim::mask_op(ascsim::Op::And, to, a, b, &mask);
}
inline void Or(MaskReg &to, MaskReg &a, MaskReg &b, MaskReg &mask) { ascsim::mask_op(ascsim::Op::Or, to, a, b, &mask); }
inline void Xor(MaskReg &to, MaskReg &a, MaskReg &b, MaskReg &mask) {
    ascsim::mask_op(ascsim::Op::Xor, to, a, b, &mask);
}
inline void Move(MaskReg &to, MaskReg &a, MaskReg &mask) { ascsim::mask_op(ascsim::Op::Move, to, a, a, &mask); }
inline void Move(MaskReg &to, MaskReg &a) { ascsim::mask_op(ascsim::Op::Move, to, a, a, nullptr); }
inline void Select(MaskReg &to, MaskReg &set, MaskReg &clear, MaskReg &mask) {
    ascsim::mask_select(to, set, clear, mask);
}
template <HighLowPart part = HighLowPart::LOWEST> void Pack(MaskReg &to, MaskReg &from) {
    ascsim::mask_resize(false, part == HighLowPart::HIGHEST, to, from);
}
template <HighLowPart part = HighLowPart::LOWEST> void UnPack(MaskReg &to, MaskReg &from) {
    ascsim::mask_resize(true, part == HighLowPart::HIGHEST, to, from);
}
template <class T> void Interleave(MaskReg &to0, MaskReg &to1, MaskReg &a, MaskReg &b) {
    ascsim::mask_interleave(sizeof(T), false, to0, to1, a, b);
}
template <class T> void DeInterleave(MaskReg &to0, MaskReg &to1, MaskReg &a, MaskReg &b) {
    ascsim::mask_interleave(sizeof(T), true, to0, to1, a, b);
}

}  // namespace AscendC::Reg
#endif
