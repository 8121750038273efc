// Vectors, memory access and index arithmetic for the kernels beside this file.
// Each PTX instruction has a plain C++ twin, which serves GPUs before Ampere and the host emulation.
#pragma once
#include <cuda_runtime.h>
#include <stdint.h>
#include <string.h>

#define ASCFUSE_INLINE __device__ __forceinline__
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define ASCFUSE_PTX 1
#endif
#ifdef __CUDACC__
#define UNROLL _Pragma("unroll")
#define ASCFUSE_PRAGMA(words) _Pragma(#words)
#define UNROLL_BY(factor) ASCFUSE_PRAGMA(unroll factor)
#else
#define UNROLL
#define UNROLL_BY(factor)
#endif

extern __shared__ __align__(128) uint4 shared_memory[];

namespace ascfuse_cuda {

template <class To, class From> ASCFUSE_INLINE To bits_as(const From &from) {
    static_assert(sizeof(To) == sizeof(From), "sizes differ");
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

{% include "host/sizes.h" %}
{% raw %}
template <class T> __host__ ASCFUSE_INLINE T least(T a, T b) { return b < a ? b : a; }
template <class T> __host__ ASCFUSE_INLINE T greatest(T a, T b) { return a < b ? b : a; }

__host__ __device__ constexpr size_t word_dividing(size_t bytes) { return bytes % 16 ? bytes & -bytes : 16; }

// N neighbouring elements, moved up to 16 bytes at a time.
template <class T, int N> struct alignas(word_dividing(sizeof(T) * N)) Pack {
    T lanes[N];
    ASCFUSE_INLINE T &operator[](int lane) { return lanes[lane]; }
    ASCFUSE_INLINE const T &operator[](int lane) const { return lanes[lane]; }
};

template <class T, int N> ASCFUSE_INLINE Pack<T, N> splat(T value) {
    Pack<T, N> pack;
    UNROLL for (int l = 0; l < N; ++l) pack[l] = value;
    return pack;
}

template <int Bytes> struct WordOf;
template <> struct WordOf<1> { using Type = uint8_t; };
template <> struct WordOf<2> { using Type = uint16_t; };
template <> struct WordOf<4> { using Type = uint32_t; };
template <> struct WordOf<8> { using Type = uint2; };
template <> struct WordOf<16> { using Type = uint4; };
// A pack as the widest words that the hardware moves.
template <class P> using Words = Pack<typename WordOf<alignof(P)>::Type, sizeof(P) / alignof(P)>;

template <int N, class T> ASCFUSE_INLINE Words<Pack<T, N>> load_words(const T *from) {
    Words<Pack<T, N>> words;
    const auto *source = reinterpret_cast<const typename WordOf<alignof(Pack<T, N>)>::Type *>(from);
    UNROLL for (int i = 0; i < int(sizeof words / sizeof *source); ++i) words[i] = source[i];
    return words;
}

template <int N, class T> ASCFUSE_INLINE Pack<T, N> load(const T *from) {
    return bits_as<Pack<T, N>>(load_words<N>(from));
}

// A 16-byte vector that is the last to leave L2.
template <int N, class T> ASCFUSE_INLINE Pack<T, N> load_retained(const T *from) {
#ifdef ASCFUSE_PTX
    uint64_t policy;
    uint4 w;
    asm("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));
    asm("ld.global.nc.L2::cache_hint.v4.b32 {%0, %1, %2, %3}, [%4], %5;"
        : "=r"(w.x), "=r"(w.y), "=r"(w.z), "=r"(w.w)
        : "l"(from), "l"(policy));
    return bits_as<Pack<T, N>>(w);
#else
    return load<N>(from);
#endif
}

// A 16-byte vector that takes no room in L1.
template <int N, class T> ASCFUSE_INLINE Pack<T, N> load_once(const T *from) {
#ifdef ASCFUSE_PTX
    uint4 w;
    asm("ld.global.nc.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
        : "=r"(w.x), "=r"(w.y), "=r"(w.z), "=r"(w.w)
        : "l"(from));
    return bits_as<Pack<T, N>>(w);
#else
    return load<N>(from);
#endif
}

// Paths must meet on whole words. Were the lanes unpacked first, each load would be waited for in its own branch.
template <class T, int N> ASCFUSE_INLINE Words<Pack<T, N>> as_words(const Pack<T, N> &pack) {
#ifdef ASCFUSE_PTX
    if constexpr (sizeof(T) < 4 && sizeof pack >= 4) {
        auto opaque = bits_as<Pack<uint32_t, sizeof pack / 4>>(pack);
        UNROLL for (int i = 0; i < int(sizeof pack / 4); ++i) asm("" : "+r"(opaque[i]));
        return bits_as<Words<Pack<T, N>>>(opaque);
    }
#endif
    return bits_as<Words<Pack<T, N>>>(pack);
}

template <int N, class T> ASCFUSE_INLINE Pack<T, N> load_if(bool wanted, const T *from, T otherwise) {
    Words<Pack<T, N>> words = as_words(splat<T, N>(otherwise));
    if (wanted) words = load_words<N>(from);
    return bits_as<Pack<T, N>>(words);
}

// A `Streamed` store is the first to leave L2, which keeps room there for data that the kernel reads again.
enum Hint { Cached, Streamed };

template <Hint hint = Cached, class T, int N> ASCFUSE_INLINE void store(T *to, const Pack<T, N> &pack) {
    const auto words = bits_as<Words<Pack<T, N>>>(pack);
    auto *target = reinterpret_cast<typename WordOf<alignof(Pack<T, N>)>::Type *>(to);
    UNROLL for (int i = 0; i < int(sizeof words / sizeof *target); ++i) {
#ifdef ASCFUSE_PTX
        if (hint == Streamed) {
            __stcs(target + i, words[i]);
            continue;
        }
#endif
        target[i] = words[i];
    }
}

// The lanes of a vector that lie inside a run whose ends are not aligned, one bit each.
struct Lanes {
    uint32_t bits;
    ASCFUSE_INLINE bool has(int lane) const { return bits >> lane & 1; }
    ASCFUSE_INLINE Lanes only_if(bool wanted) const { return {wanted ? bits : 0}; }
};

// Written without a clamp: ptxas 13.0 miscompiles `min(max(x, 0), n) == n` for sm_90.
template <int N, class Index> ASCFUSE_INLINE Lanes lanes_inside(Index at, Index length) {
    const uint32_t before_end = at + N <= length ? (1u << N) - 1 : at < length ? (1u << (length - at)) - 1 : 0;
    return {at >= 0 ? before_end : at > -N ? before_end & ~0u << -at : 0};
}

// An aligned vector at an end of its run. The other lanes may read the neighbouring run, but never leave the tensor.
template <int N, class Index, class T>
ASCFUSE_INLINE Pack<T, N> load_run(Lanes lanes, const T *tensor, Index at, Index elements, T otherwise) {
    Words<Pack<T, N>> words = as_words(splat<T, N>(otherwise));
    if (lanes.bits && at + N <= elements) words = load_words<N>(tensor + at);
    if (lanes.bits && at + N > elements) {
        Pack<T, N> pack;
        UNROLL for (int l = 0; l < N; ++l) pack[l] = lanes.has(l) ? tensor[at + l] : otherwise;
        words = as_words(pack);
    }
    return bits_as<Pack<T, N>>(words);
}

template <Hint hint = Cached, class T, int N> ASCFUSE_INLINE void store(T *to, const Pack<T, N> &pack, Lanes lanes) {
    if (lanes.bits == (1u << N) - 1) return store<hint>(to, pack);
    UNROLL for (int l = 0; l < N; ++l) {
        if (lanes.has(l)) to[l] = pack[l];
    }
}

template <class T> ASCFUSE_INLINE T *shared_at(int byte) {
    return reinterpret_cast<T *>(reinterpret_cast<char *>(shared_memory) + byte);
}

template <class T> __host__ ASCFUSE_INLINE T *scratch_at(void *scratch, int64_t byte) {
    return reinterpret_cast<T *>(static_cast<char *>(scratch) + byte);
}

// Copies N elements to shared memory; whole 16-byte words bypass the registers.
template <int N, class T> ASCFUSE_INLINE void stage(T *to, const T *from) {
#ifdef ASCFUSE_PTX
    if (sizeof(T) * N == 16) {
        const uint32_t address = __cvta_generic_to_shared(to);
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from) : "memory");
        return;
    }
#endif
    store(to, load<N>(from));
}

// Waits for this thread's copies.
ASCFUSE_INLINE void own_staged() {
#ifdef ASCFUSE_PTX
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Waits for the whole block's.
ASCFUSE_INLINE void staged() {
    own_staged();
    __syncthreads();
}

// Permutes the columns within each 128 bytes, which is one word from every bank.
template <class T> ASCFUSE_INLINE int swizzled(int column, unsigned key) {
    return column ^ (key % unsigned(128 / sizeof(T)));
}

// Division of 31-bit numbers by a size known at launch, as a multiplication (Granlund and Montgomery, 1994).
struct Divisor {
    uint32_t divisor, multiplier, shift = 0;

    explicit Divisor(int64_t size) : divisor(uint32_t(least<int64_t>(greatest<int64_t>(size, 1), INT32_MAX))) {
        while ((uint64_t(1) << shift) < divisor) ++shift;
        multiplier = uint32_t((((uint64_t(1) << shift) - divisor) << 32) / divisor + 1);
    }
};

// Numerators are never negative where the result matters, and division without a sign is shorter.
ASCFUSE_INLINE int32_t quot(int32_t n, const Divisor &d) {
    return (__umulhi(n, d.multiplier) + uint32_t(n)) >> d.shift;
}
ASCFUSE_INLINE int32_t rem(int32_t n, const Divisor &d) { return n - quot(n, d) * d.divisor; }
ASCFUSE_INLINE int32_t quot(int32_t n, uint32_t d) { return uint32_t(n) / d; }
ASCFUSE_INLINE int32_t rem(int32_t n, uint32_t d) { return uint32_t(n) % d; }
ASCFUSE_INLINE int64_t quot(int64_t n, uint64_t d) { return d ? uint64_t(n) / d : 0; }
ASCFUSE_INLINE int64_t rem(int64_t n, uint64_t d) { return d ? uint64_t(n) % d : 0; }

template <class Index> ASCFUSE_INLINE bool within(Index at, Index extent) { return at >= 0 && at < extent; }

// An index counted from either end. One out of range is reported in `status` and replaced by zero.
template <class Index, class T>
ASCFUSE_INLINE Index checked(T index, Index extent, bool used, int32_t *status, int32_t id) {
    const auto wrapped = index < 0 ? index + extent : index;
    const bool inside = wrapped >= 0 && wrapped < extent;
    if (!inside && used) *status = id;
    return inside ? Index(wrapped) : 0;
}

// Launches a grid of `blocks` by `copies`. Returns 0 or CUDA's error.
template <class... Parameters, class... Arguments>
int launch(void (*kernel)(Parameters...), int64_t blocks, int64_t copies, int64_t threads, int64_t shared_bytes,
           void *stream, const Arguments &...arguments) {
    if (blocks == 0) return 0;
    if (blocks > INT32_MAX) return cudaErrorInvalidValue;
    if (shared_bytes > 48 * 1024) {
        const int error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, int(shared_bytes));
        if (error) return error;
    }
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(unsigned(blocks), unsigned(copies));
    config.blockDim = dim3(unsigned(threads));
    config.dynamicSmemBytes = size_t(shared_bytes);
    config.stream = static_cast<cudaStream_t>(stream);
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

inline int64_t power_of_two(int64_t value) {
    int64_t power = 1;
    while (power < value) power *= 2;
    return power;
}

inline bool aligned(const void *pointer) { return reinterpret_cast<uintptr_t>(pointer) % 16 == 0; }

} // namespace ascfuse_cuda
{% endraw %}
