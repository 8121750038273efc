// The memory-based vector API: calls from UB to UB. It is all that dav-2201 has; dav-3510 emulates it.
#ifndef ASCSIM_VECTOR_H
#define ASCSIM_VECTOR_H

#include "ascsim/tensor.h"

namespace AscendC {

enum class SELMODE : uint8_t { VSEL_CMPMASK_SPR, VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE };
enum class ReduceOrder : uint8_t { ORDER_VALUE_INDEX, ORDER_INDEX_VALUE, ORDER_ONLY_VALUE, ORDER_ONLY_INDEX };
constexpr int32_t NCHW_CONV_ADDR_LIST_SIZE = 16;

// Strides are pitches in blocks: between the blocks of one repeat, and from one repeat to the next.
struct BinaryRepeatParams {
    uint8_t dstBlkStride = 1, src0BlkStride = 1, src1BlkStride = 1, dstRepStride = 8, src0RepStride = 8,
            src1RepStride = 8;
    BinaryRepeatParams() {}
    BinaryRepeatParams(uint8_t to, uint8_t a, uint8_t b, uint8_t to_repeat, uint8_t a_repeat, uint8_t b_repeat)
        : dstBlkStride(to),
          src0BlkStride(a),
          src1BlkStride(b),
          dstRepStride(to_repeat),
          src0RepStride(a_repeat),
          src1RepStride(b_repeat) {}
};
struct UnaryRepeatParams {
    uint16_t dstBlkStride = 1, srcBlkStride = 1;
    uint8_t dstRepStride = 8, srcRepStride = 8;
    UnaryRepeatParams() {}
    UnaryRepeatParams(uint16_t to, uint16_t from, uint8_t to_repeat, uint8_t from_repeat)
        : dstBlkStride(to), srcBlkStride(from), dstRepStride(to_repeat), srcRepStride(from_repeat) {}
};
struct CopyRepeatParams {
    uint16_t dstStride = 0, srcStride = 0, dstRepeatSize = 8, srcRepeatSize = 8;
    CopyRepeatParams() {}
    CopyRepeatParams(uint16_t to, uint16_t from, uint16_t to_repeat, uint16_t from_repeat)
        : dstStride(to), srcStride(from), dstRepeatSize(to_repeat), srcRepeatSize(from_repeat) {}
};
struct BrcbRepeatParams {
    uint16_t dstBlkStride = 1, dstRepStride = 8;
    BrcbRepeatParams() {}
    BrcbRepeatParams(uint16_t block, uint16_t repeat) : dstBlkStride(block), dstRepStride(repeat) {}
};
struct GatherMaskParams {
    uint8_t src0BlockStride = 1;
    uint16_t repeatTimes = 0, src0RepeatStride = 8;
    uint8_t src1RepeatStride = 8;
    GatherMaskParams() {}
    GatherMaskParams(uint8_t block, uint16_t repeats, uint16_t repeat, uint8_t pattern_repeat)
        : src0BlockStride(block), repeatTimes(repeats), src0RepeatStride(repeat), src1RepeatStride(pattern_repeat) {}
};
struct TransDataTo5HDParams {
    bool dstHighHalf = false, srcHighHalf = false;
    uint8_t repeatTimes = 1;
    uint16_t dstRepStride = 0, srcRepStride = 0;
    constexpr TransDataTo5HDParams() {}
    constexpr TransDataTo5HDParams(bool to_high, bool from_high, uint8_t repeats, uint16_t to_repeat,
                                   uint16_t from_repeat)
        : dstHighHalf(to_high),
          srcHighHalf(from_high),
          repeatTimes(repeats),
          dstRepStride(to_repeat),
          srcRepStride(from_repeat) {}
};

}  // namespace AscendC

namespace ascsim {

// The lanes of each repeat that take part: the first so many, or one bit for each.
struct LaneMask {
    int64_t first = 0;
    const uint64_t *bits = nullptr;
    template <class T> LaneMask(T count) : first(count) {}
    LaneMask(const uint64_t *bits) : bits(bits) {}
    LaneMask(uint64_t *bits) : bits(bits) {}
};

// How much a call covers. The wide types let the simulator see what the vendor's narrow ones would silently cut.
struct Extent {
    LaneMask mask;
    int64_t repeats;
    bool is_count;
    Extent(int64_t count) : mask(count), repeats(0), is_count(true) {}
    Extent(LaneMask mask, int64_t repeats) : mask(mask), repeats(repeats), is_count(false) {}
};

// A tensor with its strides, which a count form does not use, or a scalar, or nothing.
struct Strided {
    LocalView view;
    Type type = OtherType;
    int64_t block_stride = 1, repeat_stride = 8;
    const void *scalar = nullptr;
    Strided() {}
    template <class T>
    Strided(const AscendC::LocalTensor<T> &tensor, int64_t block_stride = 1, int64_t repeat_stride = 8)
        : view(tensor.view), type(type_of<T>), block_stride(block_stride), repeat_stride(repeat_stride) {}
    template <class T> Strided(const T *scalar) : type(type_of<T>), scalar(scalar) {}
};

enum class ReduceUnit { Pair, Block, Repeat };

void vector_op(const char *name, Op op, const Extent &extent, const Strided &to, const Strided &a, const Strided &b);
void vector_cast(AscendC::RoundMode round, const Extent &extent, const Strided &to, const Strided &from);
void vector_compare(AscendC::CMPMODE mode, const Extent &extent, const LocalView &bits, const Strided &a,
                    const Strided &b);
void vector_select(AscendC::SELMODE mode, const Extent &extent, const LocalView &bits, const Strided &to,
                   const Strided &a, const Strided &b);
void vector_index(const Extent &extent, const Strided &to, const void *first);
void vector_gather(const Extent &extent, const Strided &to, const LocalView &from, const Strided &offsets,
                   uint32_t base);
// Returns how many elements it has kept.
uint64_t vector_pick(uint8_t pattern, bool counts, int64_t repeats, const LocalView &to, const Strided &from);
void vector_spread_blocks(int64_t repeats, const Strided &to, const LocalView &from);
// `to.repeat_stride` counts the results of a repeat.
void vector_reduce(AscendC::ReduceType kind, ReduceUnit unit, AscendC::ReduceOrder order, const Extent &extent,
                   const Strided &to, const Strided &from);
void vector_transpose(Type type, const uint64_t *to, const uint64_t *from, const AscendC::TransDataTo5HDParams &params);

}  // namespace ascsim

namespace AscendC {

#define ASCSIM_IN(T, name) const LocalTensor<T> &name
#define ASCSIM_SCALAR(name) const typename ascsim::Exactly<T>::type &name
#define ASCSIM_REPEATS ascsim::LaneMask mask, int64_t repeats
#define ASCSIM_TO {to, p.dstBlkStride, p.dstRepStride}
#define ASCSIM_FROM {a, p.srcBlkStride, p.srcRepStride}
#define ASCSIM_A {a, p.src0BlkStride, p.src0RepStride}
#define ASCSIM_B {b, p.src1BlkStride, p.src1RepStride}

#define ASCSIM_VECTOR_UNARY(name)                                                                             \
    template <class T> void name(ASCSIM_IN(T, to), ASCSIM_IN(T, a), int32_t count) {                          \
        ascsim::vector_op(#name, ascsim::Op::name, count, to, a, {});                                         \
    }                                                                                                         \
    template <class T> void name(ASCSIM_IN(T, to), ASCSIM_IN(T, a), ASCSIM_REPEATS, const UnaryRepeatParams &p) { \
        ascsim::vector_op(#name, ascsim::Op::name, {mask, repeats}, ASCSIM_TO, ASCSIM_FROM, {});              \
    }
#define ASCSIM_VECTOR_BINARY(name, op)                                                                            \
    template <class T> void name(ASCSIM_IN(T, to), ASCSIM_IN(T, a), ASCSIM_IN(T, b), int32_t count) {             \
        ascsim::vector_op(#name, ascsim::Op::op, count, to, a, b);                                                \
    }                                                                                                             \
    template <class T>                                                                                            \
    void name(ASCSIM_IN(T, to), ASCSIM_IN(T, a), ASCSIM_IN(T, b), ASCSIM_REPEATS, const BinaryRepeatParams &p) {  \
        ascsim::vector_op(#name, ascsim::Op::op, {mask, repeats}, ASCSIM_TO, ASCSIM_A, ASCSIM_B);                 \
    }
#define ASCSIM_VECTOR_SCALAR(name, op)                                                                            \
    template <class T> void name(ASCSIM_IN(T, to), ASCSIM_IN(T, a), ASCSIM_SCALAR(b), int32_t count) {            \
        ascsim::vector_op(#name, ascsim::Op::op, count, to, a, &b);                                               \
    }                                                                                                             \
    template <class T>                                                                                            \
    void name(ASCSIM_IN(T, to), ASCSIM_IN(T, a), ASCSIM_SCALAR(b), ASCSIM_REPEATS, const UnaryRepeatParams &p) {  \
        ascsim::vector_op(#name, ascsim::Op::op, {mask, repeats}, ASCSIM_TO, ASCSIM_FROM, &b);                    \
    }

ASCSIM_VECTOR_UNARY(Abs)
ASCSIM_VECTOR_UNARY(Not)
ASCSIM_VECTOR_UNARY(Relu)
ASCSIM_VECTOR_UNARY(Exp)
ASCSIM_VECTOR_UNARY(Ln)
ASCSIM_VECTOR_UNARY(Sqrt)
ASCSIM_VECTOR_UNARY(Rsqrt)
ASCSIM_VECTOR_UNARY(Reciprocal)
ASCSIM_VECTOR_BINARY(Add, Add)
ASCSIM_VECTOR_BINARY(Sub, Sub)
ASCSIM_VECTOR_BINARY(Mul, Mul)
ASCSIM_VECTOR_BINARY(Div, Div)
ASCSIM_VECTOR_BINARY(Max, Max)
ASCSIM_VECTOR_BINARY(Min, Min)
ASCSIM_VECTOR_BINARY(And, And)
ASCSIM_VECTOR_BINARY(Or, Or)
ASCSIM_VECTOR_BINARY(MulAddDst, MulAddDst)
ASCSIM_VECTOR_BINARY(FusedMulAdd, MulDstAdd)
ASCSIM_VECTOR_SCALAR(Adds, Add)
ASCSIM_VECTOR_SCALAR(Muls, Mul)
ASCSIM_VECTOR_SCALAR(Maxs, Max)
ASCSIM_VECTOR_SCALAR(Mins, Min)
ASCSIM_VECTOR_SCALAR(LeakyRelu, Prelu)
ASCSIM_VECTOR_SCALAR(Axpy, MulAddDst)
ASCSIM_VECTOR_SCALAR(ShiftLeft, ShiftLeft)
ASCSIM_VECTOR_SCALAR(ShiftRight, ShiftRight)

template <class T> void Duplicate(ASCSIM_IN(T, to), ASCSIM_SCALAR(value), int32_t count) {
    ascsim::vector_op("Duplicate", ascsim::Op::Move, count, to, &value, {});
}
template <class T>
void Duplicate(ASCSIM_IN(T, to), ASCSIM_SCALAR(value), ASCSIM_REPEATS, uint16_t block_stride, uint8_t repeat_stride) {
    ascsim::vector_op("Duplicate", ascsim::Op::Move, {mask, repeats}, {to, block_stride, repeat_stride}, &value, {});
}
template <class T> void Copy(ASCSIM_IN(T, to), ASCSIM_IN(T, a), ASCSIM_REPEATS, const CopyRepeatParams &p) {
    ascsim::vector_op("Copy", ascsim::Op::Move, {mask, repeats}, {to, p.dstStride, p.dstRepeatSize},
                      {a, p.srcStride, p.srcRepeatSize}, {});
}
template <class T> void Brcb(ASCSIM_IN(T, to), ASCSIM_IN(T, a), int64_t repeats, const BrcbRepeatParams &p) {
    ascsim::vector_spread_blocks(repeats, ASCSIM_TO, a.view);
}
template <class T> void CreateVecIndex(ASCSIM_IN(T, to), ASCSIM_SCALAR(first), uint32_t count) {
    ascsim::vector_index(count, to, &first);
}
template <class T>
void CreateVecIndex(ASCSIM_IN(T, to), ASCSIM_SCALAR(first), ASCSIM_REPEATS, uint16_t block_stride,
                    uint8_t repeat_stride) {
    ascsim::vector_index({mask, repeats}, {to, block_stride, repeat_stride}, &first);
}

template <class T, class U> void Cast(ASCSIM_IN(T, to), ASCSIM_IN(U, a), RoundMode round, uint32_t count) {
    ascsim::vector_cast(round, count, to, a);
}
template <class T, class U>
void Cast(ASCSIM_IN(T, to), ASCSIM_IN(U, a), RoundMode round, ASCSIM_REPEATS, const UnaryRepeatParams &p) {
    ascsim::vector_cast(round, {mask, repeats}, ASCSIM_TO, ASCSIM_FROM);
}

template <class T, class U>
void Compare(ASCSIM_IN(U, bits), ASCSIM_IN(T, a), ASCSIM_IN(T, b), CMPMODE mode, uint32_t count) {
    ascsim::vector_compare(mode, count, bits.view, a, b);
}
template <class T, class U>
void Compare(ASCSIM_IN(U, bits), ASCSIM_IN(T, a), ASCSIM_IN(T, b), CMPMODE mode, ASCSIM_REPEATS,
             const BinaryRepeatParams &p) {
    ascsim::vector_compare(mode, {mask, repeats}, bits.view, ASCSIM_A, ASCSIM_B);
}
template <class T, class U>
void Compares(ASCSIM_IN(U, bits), ASCSIM_IN(T, a), ASCSIM_SCALAR(b), CMPMODE mode, uint32_t count) {
    ascsim::vector_compare(mode, count, bits.view, a, &b);
}
template <class T, class U>
void Compares(ASCSIM_IN(U, bits), ASCSIM_IN(T, a), ASCSIM_SCALAR(b), CMPMODE mode, ASCSIM_REPEATS,
              const UnaryRepeatParams &p) {
    ascsim::vector_compare(mode, {mask, repeats}, bits.view, ASCSIM_FROM, &b);
}

template <class T, class U>
void Select(ASCSIM_IN(T, to), ASCSIM_IN(U, bits), ASCSIM_IN(T, a), ASCSIM_IN(T, b), SELMODE mode, uint32_t count) {
    ascsim::vector_select(mode, count, bits.view, to, a, b);
}
template <class T, class U>
void Select(ASCSIM_IN(T, to), ASCSIM_IN(U, bits), ASCSIM_IN(T, a), ASCSIM_SCALAR(b), SELMODE mode, uint32_t count) {
    ascsim::vector_select(mode, count, bits.view, to, a, &b);
}
template <class T, class U>
void Select(ASCSIM_IN(T, to), ASCSIM_IN(U, bits), ASCSIM_IN(T, a), ASCSIM_IN(T, b), SELMODE mode, ASCSIM_REPEATS,
            const BinaryRepeatParams &p) {
    ascsim::vector_select(mode, {mask, repeats}, bits.view, ASCSIM_TO, ASCSIM_A, ASCSIM_B);
}
template <class T, class U>
void Select(ASCSIM_IN(T, to), ASCSIM_IN(U, bits), ASCSIM_IN(T, a), ASCSIM_SCALAR(b), SELMODE mode, ASCSIM_REPEATS,
            const BinaryRepeatParams &p) {
    ascsim::vector_select(mode, {mask, repeats}, bits.view, ASCSIM_TO, ASCSIM_A, &b);
}

template <class T>
void Gather(ASCSIM_IN(T, to), ASCSIM_IN(T, a), ASCSIM_IN(uint32_t, offsets), uint32_t base, uint32_t count) {
    ascsim::vector_gather(count, to, a.view, offsets, base);
}
template <class T>
void Gather(ASCSIM_IN(T, to), ASCSIM_IN(T, a), ASCSIM_IN(uint32_t, offsets), uint32_t base, ASCSIM_REPEATS,
            uint16_t repeat_stride) {
    ascsim::vector_gather({mask, repeats}, {to, 1, repeat_stride}, a.view, offsets, base);
}

template <class T>
void GatherMask(ASCSIM_IN(T, to), ASCSIM_IN(T, a), uint8_t pattern, bool counts, uint32_t, const GatherMaskParams &p,
                uint64_t &kept) {
    kept = ascsim::vector_pick(pattern, counts, p.repeatTimes, to.view, {a, p.src0BlockStride, p.src0RepeatStride});
}

#define ASCSIM_VECTOR_REDUCE(name, unit)                                                                         \
    template <ReduceType kind, class T, class U = T>                                                             \
    void name(ASCSIM_IN(T, to), ASCSIM_IN(T, a), ASCSIM_REPEATS, int32_t to_repeat, int32_t from_block,          \
              int32_t from_repeat, ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX) {                         \
        ascsim::vector_reduce(kind, ascsim::ReduceUnit::unit, order, {mask, repeats}, {to, 1, to_repeat},        \
                              {a, from_block, from_repeat});                                                     \
    }
ASCSIM_VECTOR_REDUCE(ReducePairElem, Pair)
ASCSIM_VECTOR_REDUCE(ReduceDataBlock, Block)
ASCSIM_VECTOR_REDUCE(ReduceRepeat, Repeat)

template <class T> void TransDataTo5HD(uint64_t *to, uint64_t *from, const TransDataTo5HDParams &p) {
    ascsim::vector_transpose(ascsim::type_of<T>, to, from, p);
}
template <class T>
void TransDataTo5HD(const LocalTensor<T> (&to)[16], const LocalTensor<T> (&from)[16], const TransDataTo5HDParams &p) {
    uint64_t targets[16], sources[16];
    for (int i = 0; i < 16; i++) targets[i] = to[i].GetPhyAddr(), sources[i] = from[i].GetPhyAddr();
    TransDataTo5HD<T>(targets, sources, p);
}
template <class T> void Transpose(ASCSIM_IN(T, to), ASCSIM_IN(T, from)) {
    static_assert(sizeof(T) == 2, "Transpose takes 16 by 16 elements of 16 bits");
    uint64_t targets[16], sources[16];
    for (int i = 0; i < 16; i++) targets[i] = to.GetPhyAddr(16 * i), sources[i] = from.GetPhyAddr(16 * i);
    TransDataTo5HD<T>(targets, sources, {});
}

}  // namespace AscendC
#endif
