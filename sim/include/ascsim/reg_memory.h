// The register-level API: loads and stores between UB and registers.
#ifndef ASCSIM_REG_MEMORY_H
#define ASCSIM_REG_MEMORY_H

#include "ascsim/reg_types.h"

namespace ascsim {

// `second` is the other register of the interleaving modes, else null.
void reg_load(Format format, AscendC::Reg::LoadDist dist, Register *to, Register *second, const void *from);
void reg_store(Format format, AscendC::Reg::StoreDist dist, void *to, const Register *from, const Register *second,
               const Mask &mask);
// Block `i` of the register lies `stride * i` blocks on, or `offsets[i]` bytes on.
void reg_load_blocks(Format format, Register *to, const void *from, uint32_t stride, const Register *offsets,
                     const Mask &mask);
void reg_store_blocks(Format format, void *to, const Register *from, uint32_t stride, const Mask &mask);
// A null `state` stands for a whole run of one access. `bytes` is how far the run moves on.
void reg_load_unaligned(Format format, Register *to, Unaligned *state, const void *from, uint32_t bytes);
void reg_store_unaligned(Format format, void *to, const Register *from, Unaligned *state, uint32_t bytes);
void reg_finish_unaligned(void *to, Unaligned &state);
void reg_gather(Format format, Type memory_type, Format index_format, Register *to, const void *base,
                const Register *index, const Mask &mask);
void reg_scatter(Format format, Format index_format, void *base, const Register *from, const Register *index,
                 const Mask &mask);
void mask_load(AscendC::Reg::MaskDist dist, Mask &to, const void *from);
void mask_store(AscendC::Reg::MaskDist dist, void *to, const Mask &from);
void reg_barrier(AscendC::Reg::MemType earlier, AscendC::Reg::MemType later);

template <class T> T *moved(T *address, AscendC::Reg::AddrReg offset) {
    return (T *)((uint8_t *)address + offset.bytes);
}
// The address of an access whose stride either moves the pointer afterwards or is an offset.
template <AscendC::Reg::PostLiteral mode, class T> T *stepped(T *&address, int64_t stride) {
    if (mode == AscendC::Reg::PostLiteral::POST_MODE_NORMAL) return address + stride;
    return (address += stride) - stride;
}

}  // namespace ascsim

namespace AscendC::Reg {

template <class T>
AddrReg CreateAddrReg(uint16_t i0, uint32_t stride0, uint16_t i1 = 0, uint32_t stride1 = 0, uint16_t i2 = 0,
                      uint32_t stride2 = 0, uint16_t i3 = 0, uint32_t stride3 = 0) {
    return {uint32_t((i0 * stride0 + i1 * stride1 + i2 * stride2 + i3 * stride3) * sizeof(T))};
}
template <MemType earlier, MemType later> void LocalMemBar() { ascsim::reg_barrier(earlier, later); }

template <class T, LoadDist dist = LoadDist::DIST_NORM, class R> void LoadAlign(R &to, T *from) {
    ASCSIM_HOLDS(R, T);
    ascsim::reg_load(R::format, dist, to.reg, nullptr, from);
}
template <class T, LoadDist dist = LoadDist::DIST_NORM, class R> void LoadAlign(R &to, T *from, AddrReg offset) {
    LoadAlign<T, dist>(to, ascsim::moved(from, offset));
}
template <class T, PostLiteral post, LoadDist dist = LoadDist::DIST_NORM, class R>
void LoadAlign(R &to, T *&from, int32_t stride) {
    LoadAlign<T, dist>(to, ascsim::stepped<post>(from, stride));
}
template <class T, LoadDist dist, class R> void LoadAlign(R &even, R &odd, T *from, AddrReg offset = {}) {
    ASCSIM_HOLDS(R, T);
    ascsim::reg_load(R::format, dist, even.reg, odd.reg, ascsim::moved(from, offset));
}
template <class T, PostLiteral post, LoadDist dist, class R> void LoadAlign(R &even, R &odd, T *&from, int32_t stride) {
    LoadAlign<T, dist>(even, odd, ascsim::stepped<post>(from, stride));
}
template <class T, DataCopyMode, class R> void LoadAlign(R &to, T *from, uint32_t block_stride, MaskReg &mask) {
    ASCSIM_HOLDS(R, T);
    ascsim::reg_load_blocks(R::format, to.reg, from, block_stride, nullptr, mask);
}
template <class T, DataCopyMode mode, PostLiteral post, class R>
void LoadAlign(R &to, T *&from, uint32_t block_stride, uint32_t repeat_stride, MaskReg &mask) {
    LoadAlign<T, mode>(to, ascsim::stepped<post>(from, repeat_stride * (32 / sizeof(T))), block_stride, mask);
}

template <class T, StoreDist dist = StoreDist::DIST_NORM, class R> void StoreAlign(T *to, R &from, MaskReg &mask) {
    ASCSIM_HOLDS(R, T);
    ascsim::reg_store(R::format, dist, to, from.reg, nullptr, mask);
}
template <class T, StoreDist dist = StoreDist::DIST_NORM, class R>
void StoreAlign(T *to, R &from, AddrReg offset, MaskReg &mask) {
    StoreAlign<T, dist>(ascsim::moved(to, offset), from, mask);
}
template <class T, PostLiteral post, StoreDist dist = StoreDist::DIST_NORM, class R>
void StoreAlign(T *&to, R &from, int32_t stride, MaskReg &mask) {
    StoreAlign<T, dist>(ascsim::stepped<post>(to, stride), from, mask);
}
template <class T, StoreDist dist, class R> void StoreAlign(T *to, R &even, R &odd, MaskReg &mask) {
    ASCSIM_HOLDS(R, T);
    ascsim::reg_store(R::format, dist, to, even.reg, odd.reg, mask);
}
template <class T, StoreDist dist, class R> void StoreAlign(T *to, R &even, R &odd, AddrReg offset, MaskReg &mask) {
    StoreAlign<T, dist>(ascsim::moved(to, offset), even, odd, mask);
}
template <class T, DataCopyMode, class R> void StoreAlign(T *to, R &from, uint32_t block_stride, MaskReg &mask) {
    ASCSIM_HOLDS(R, T);
    ascsim::reg_store_blocks(R::format, to, from.reg, block_stride, mask);
}
template <class T, DataCopyMode mode, PostLiteral post, class R>
void StoreAlign(T *&to, R &from, uint32_t block_stride, uint32_t repeat_stride, MaskReg &mask) {
    StoreAlign<T, mode>(ascsim::stepped<post>(to, repeat_stride * (32 / sizeof(T))), from, block_stride, mask);
}

template <class T, MaskDist dist = MaskDist::DIST_NORM> void LoadAlign(MaskReg &to, T *from) {
    ascsim::mask_load(dist, to, from);
}
template <class T, MaskDist dist = MaskDist::DIST_NORM> void LoadAlign(MaskReg &to, T *from, AddrReg offset) {
    ascsim::mask_load(dist, to, ascsim::moved(from, offset));
}
template <class T, PostLiteral post, MaskDist dist = MaskDist::DIST_NORM>
void LoadAlign(MaskReg &to, T *&from, int32_t stride) {
    ascsim::mask_load(dist, to, ascsim::stepped<post>(from, stride));
}
template <class T, PostLiteral post, MaskDist dist = MaskDist::DIST_NORM>
void StoreAlign(T *&to, MaskReg &from, int32_t stride) {
    ascsim::mask_store(dist, ascsim::stepped<post>(to, stride), from);
}
template <class T, MaskDist dist = MaskDist::DIST_NORM> void StoreAlign(T *to, MaskReg &from, AddrReg offset = {}) {
    ascsim::mask_store(dist, ascsim::moved(to, offset), from);
}

template <class T> void LoadUnAlignPre(UnalignRegForLoad &state, T *from) { state.next = from; }
template <class T, PostLiteral post = PostLiteral::POST_MODE_UPDATE, class R>
void LoadUnAlign(R &to, UnalignRegForLoad &state, T *&from, uint32_t stride) {
    ASCSIM_HOLDS(R, T);
    static_assert(post == PostLiteral::POST_MODE_UPDATE, "LoadUnAlign only updates");
    ascsim::reg_load_unaligned(R::format, to.reg, &state, from, stride * sizeof(T));
    from += stride;
}
template <class T, class R> void LoadUnAlign(R &to, UnalignRegForLoad &state, T *from) {
    ASCSIM_HOLDS(R, T);
    static_assert(!(R::format & ascsim::PAIRED), "with RegTraitNumTwo, LoadUnAlign needs its stride");
    ascsim::reg_load_unaligned(R::format, to.reg, &state, from, 256);
}
template <class T, class R> void Load(R &to, T *from) {
    ASCSIM_HOLDS(R, T);
    static_assert(!(R::format & ascsim::PAIRED), "Load does not take RegTraitNumTwo");
    ascsim::reg_load_unaligned(R::format, to.reg, nullptr, from, 256);
}
template <class T, PostLiteral post = PostLiteral::POST_MODE_UPDATE, class R>
void StoreUnAlign(T *&to, R &from, UnalignRegForStore &state, uint32_t count) {
    ASCSIM_HOLDS(R, T);
    static_assert(post == PostLiteral::POST_MODE_UPDATE, "StoreUnAlign only updates");
    ascsim::reg_store_unaligned(R::format, to, from.reg, &state, count * sizeof(T));
    to += count;
}
template <class T, PostLiteral = PostLiteral::POST_MODE_UPDATE>
void StoreUnAlignPost(T *&to, UnalignRegForStore &state, int32_t stride) {
    ascsim::reg_finish_unaligned(to, state);
    to += stride;
}
template <class T, class R>
void Store(T *to, R &from, uint32_t count = sizeof(R::reg) / sizeof(ascsim::Register) * 256 / sizeof(T)) {
    ASCSIM_HOLDS(R, T);
    ascsim::reg_store_unaligned(R::format, to, from.reg, nullptr, count * sizeof(T));
}

template <class T = DefaultType, class M, class U = DefaultType, class R, class I>
void Gather(R &to, M *base, I &index, MaskReg &mask) {
    ASCSIM_HOLDS(R, T);
    ASCSIM_HOLDS(I, U);
    ascsim::reg_gather(R::format, ascsim::type_of<M>, I::format, to.reg, base, index.reg, mask);
}
template <class T, class R> void GatherB(R &to, T *base, RegTensor<uint32_t> &offsets, MaskReg &mask) {
    ASCSIM_HOLDS(R, T);
    ascsim::reg_load_blocks(R::format, to.reg, base, 0, offsets.reg, mask);
}
template <class T, class U = DefaultType, class R, class I> void Scatter(T *base, R &from, I &index, MaskReg &mask) {
    ASCSIM_HOLDS(R, T);
    ASCSIM_HOLDS(I, U);
    ascsim::reg_scatter(R::format, I::format, base, from.reg, index.reg, mask);
}

}  // namespace AscendC::Reg
#endif
