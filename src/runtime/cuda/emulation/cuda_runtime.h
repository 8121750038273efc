// As much of CUDA as the emitted code and the driver use, on the host. It checks values, not speed.
// Blocks run one after another; a block's threads are coroutines that meet at barriers and shuffles.
#pragma once
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes)
// One host thread runs a whole block, so what is local to it is shared by the block.
#define __shared__ __thread

struct dim3 {
    unsigned x, y, z;
    dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
struct alignas(8) uint2 {
    unsigned x, y;
};
struct alignas(16) uint4 {
    unsigned x, y, z, w;
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorMemoryAllocation, cudaErrorNotSupported = 801 };
enum cudaMemcpyKind { cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize = 8 };
using cudaStream_t = struct CUstream_st *;
using cudaEvent_t = struct CUevent_st *;

struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
};

namespace emulation {
cudaError_t launch(const cudaLaunchConfig_t &config, const void *kernel, void (*thread)(void *), void *arguments);
cudaError_t allow_shared(const void *kernel, int bytes);
uint64_t shuffle_xor(unsigned mask, uint64_t value, int lane_mask);
} // namespace emulation

void __syncthreads();

template <class T> T __shfl_xor_sync(unsigned mask, T value, int lane_mask) {
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = emulation::shuffle_xor(mask, bits, lane_mask);
    memcpy(&value, &bits, sizeof value);
    return value;
}

inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...), Arguments &&...arguments) {
    auto call = [&] { kernel(arguments...); };
    const auto thread = [](void *closure) { (*static_cast<decltype(call) *>(closure))(); };
    return emulation::launch(*config, reinterpret_cast<const void *>(kernel), thread, &call);
}

template <class Kernel> cudaError_t cudaFuncSetAttribute(Kernel *kernel, cudaFuncAttribute, int value) {
    return emulation::allow_shared(reinterpret_cast<const void *>(kernel), value);
}

template <class T> cudaError_t cudaGetSymbolAddress(void **address, T &symbol) {
    *address = &symbol;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **memory, size_t bytes);
cudaError_t cudaFree(void *memory);
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind, cudaStream_t);
cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t);
const char *cudaGetErrorString(cudaError_t);
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaGetDevice(int *device) {
    *device = 0;
    return cudaSuccess;
}
// Work is done at once, so a stream is only a name.
inline cudaError_t cudaStreamCreate(cudaStream_t *stream) {
    static uintptr_t streams = 0;
    *stream = reinterpret_cast<cudaStream_t>(++streams);
    return cudaSuccess;
}
inline cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaEventCreate(cudaEvent_t *) { return cudaErrorNotSupported; }
inline cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaErrorNotSupported; }
inline cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaErrorNotSupported; }
inline cudaError_t cudaEventElapsedTime(float *, cudaEvent_t, cudaEvent_t) { return cudaErrorNotSupported; }
