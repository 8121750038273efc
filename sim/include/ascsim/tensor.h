// Typed views of global memory and of a core's own memories: the Unified Buffer (UB), and those of the Cube.
#ifndef ASCSIM_TENSOR_H
#define ASCSIM_TENSOR_H

#include "ascsim/base.h"

namespace AscendC {

enum class TPosition : uint8_t {
    GM,
    A1,
    A2,
    B1,
    B2,
    C1,
    C2,
    CO1,
    VECIN,
    VECOUT,
    VECCALC,
    LCM = VECCALC,
    TSCM,
    C2PIPE2GM
};
enum class Hardware : uint8_t { GM, UB, L1, L0A, L0B, L0C, BIAS, FIXBUF };

}  // namespace AscendC

namespace ascsim {

using AscendC::Hardware, AscendC::TPosition;

constexpr Hardware memory_at(TPosition position) {
    switch (position) {
    case TPosition::GM: return Hardware::GM;
    case TPosition::A1:
    case TPosition::B1:
    case TPosition::C1:
    case TPosition::TSCM: return Hardware::L1;
    case TPosition::A2: return Hardware::L0A;
    case TPosition::B2: return Hardware::L0B;
    case TPosition::CO1: return Hardware::L0C;
    case TPosition::C2: return Hardware::BIAS;
    case TPosition::C2PIPE2GM: return Hardware::FIXBUF;
    default: return Hardware::UB;
    }
}

// `end` bounds every access made through the view.
struct LocalView {
    uint8_t *address = nullptr;
    uint8_t *end = nullptr;
    Hardware memory = Hardware::UB;
};
struct GmView {
    uint8_t *address = nullptr;
    bool reads_bypass_l2 = false;
    bool writes_bypass_l2 = false;
};

LocalView local_tensor(Hardware memory, uint64_t address, uint64_t bytes);
// Where `LocalMemAllocator` starts: above the static arrays.
uint32_t ub_allocator_start();
void *ub_element(const LocalView &view, uint64_t index, size_t size, bool write);

}  // namespace ascsim

namespace AscendC {

enum class CacheMode { CACHE_MODE_DISABLE, CACHE_MODE_NORMAL };
enum class CacheRwMode { READ = 1, WRITE, RW };

template <class T> class LocalTensor {
public:
    using PrimType = T;
    ascsim::LocalView view;

    LocalTensor() = default;
    explicit LocalTensor(ascsim::LocalView view) : view(view) {}
    LocalTensor(TPosition position, uint32_t address, uint32_t count)
        : view(ascsim::local_tensor(ascsim::memory_at(position), address, count * sizeof(T))) {}

    LocalTensor operator[](uint32_t offset) const {
        return LocalTensor({view.address + offset * sizeof(T), view.end, view.memory});
    }
    template <class U> LocalTensor<U> ReinterpretCast() const { return LocalTensor<U>(view); }
    uint64_t GetPhyAddr(uint32_t offset = 0) const { return uint64_t(view.address) + offset * sizeof(T); }
    void SetSize(uint32_t count) { view.end = view.address + count * sizeof(T); }
    uint32_t GetSize() const { return (view.end - view.address) / sizeof(T); }
    T GetValue(uint32_t index) const { return *static_cast<T *>(ascsim::ub_element(view, index, sizeof(T), false)); }
    template <class U> void SetValue(uint32_t index, U value) const {
        *static_cast<T *>(ascsim::ub_element(view, index, sizeof(T), true)) = static_cast<T>(value);
    }
};

template <class T> class GlobalTensor {
public:
    using PrimType = T;
    ascsim::GmView view;

    void SetGlobalBuffer(T *address, uint64_t count = 0) {
        view.address = (uint8_t *)address;
        count_ = count;
    }
    template <CacheRwMode use = CacheRwMode::RW> void SetL2CacheHint(CacheMode mode) {
        if (use != CacheRwMode::WRITE) view.reads_bypass_l2 = mode == CacheMode::CACHE_MODE_DISABLE;
        if (use != CacheRwMode::READ) view.writes_bypass_l2 = mode == CacheMode::CACHE_MODE_DISABLE;
    }
    GlobalTensor operator[](uint64_t offset) const {
        GlobalTensor moved = *this;
        moved.view.address += offset * sizeof(T);
        moved.count_ = count_ > offset ? count_ - offset : 0;
        return moved;
    }
    const T *GetPhyAddr() const { return (T *)view.address; }
    T *GetPhyAddr(uint64_t offset) const { return (T *)view.address + offset; }
    uint64_t GetSize() const { return count_; }
    T GetValue(uint64_t index) const { return ((T *)view.address)[index]; }
    void SetValue(uint64_t index, T value) { ((T *)view.address)[index] = value; }

private:
    uint64_t count_ = 0;
};

template <Hardware memory = Hardware::UB> class LocalMemAllocator {
public:
    uint32_t GetCurAddr() const { return next_; }
    template <class T> LocalTensor<T> Alloc(uint32_t count) {
        LocalTensor<T> tensor(ascsim::local_tensor(memory, next_, count * sizeof(T)));
        next_ += (count * sizeof(T) + ONE_BLK_SIZE - 1) / ONE_BLK_SIZE * ONE_BLK_SIZE;
        return tensor;
    }
    template <class T, uint32_t count> LocalTensor<T> Alloc() { return Alloc<T>(count); }
    template <TPosition, class T> LocalTensor<T> Alloc(uint32_t count) { return Alloc<T>(count); }
    template <TPosition, class T, uint32_t count> LocalTensor<T> Alloc() { return Alloc<T>(count); }

private:
    uint32_t next_ = memory == Hardware::UB ? ascsim::ub_allocator_start() : 0;
};

}  // namespace AscendC
#endif
