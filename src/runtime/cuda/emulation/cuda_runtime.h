// As much of CUDA's runtime as the emitted code and the driver use, for the host's C++ compiler.
// `emulation.cpp` implements it on the host, and `../nvrtc/runtime.cpp` on a GPU.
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

enum cudaError_t : int { cudaSuccess, cudaErrorInvalidValue, cudaErrorMemoryAllocation, cudaErrorNotSupported = 801 };
enum cudaMemcpyKind { cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize = 8 };
using cudaStream_t = struct CUstream_st *;
using cudaEvent_t = struct CUevent_st *;

struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
};

namespace host_runtime {
// A kernel with its arguments: as pointers to them for a GPU, and as a call for the host.
struct Launch {
    const void *kernel;
    void **arguments;
    void (*run_thread)(void *call);
    void *call;
};
cudaError_t launch(const cudaLaunchConfig_t &config, const Launch &launch);
cudaError_t allow_shared(const void *kernel, int bytes);
cudaError_t locate(void **address, void *variable, size_t bytes);
uint64_t shuffle_xor(unsigned mask, uint64_t value, int lane_mask);
// What each lane of the warp passes, one after another. It holds until the lane's next call.
const void *gather_warp(const void *own, size_t bytes);
} // namespace host_runtime

void __syncthreads();

template <class T> T __shfl_xor_sync(unsigned mask, T value, int lane_mask) {
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = host_runtime::shuffle_xor(mask, bits, lane_mask);
    memcpy(&value, &bits, sizeof value);
    return value;
}

inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) { return a * b; }

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...), Arguments &&...arguments) {
    const auto with_exact_types = [&](Parameters... parameters) {
        void *pointers[] = {&parameters..., nullptr};
        auto call = [&] { kernel(parameters...); };
        const auto run_thread = [](void *closure) { (*static_cast<decltype(call) *>(closure))(); };
        return host_runtime::launch(*config, {reinterpret_cast<const void *>(kernel), pointers, run_thread, &call});
    };
    return with_exact_types(arguments...);
}

template <class Kernel> cudaError_t cudaFuncSetAttribute(Kernel *kernel, cudaFuncAttribute, int value) {
    return host_runtime::allow_shared(reinterpret_cast<const void *>(kernel), value);
}

template <class T> cudaError_t cudaGetSymbolAddress(void **address, T &symbol) {
    return host_runtime::locate(address, &symbol, sizeof symbol);
}

cudaError_t cudaMalloc(void **memory, size_t bytes);
cudaError_t cudaFree(void *memory);
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind, cudaStream_t);
cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t);
const char *cudaGetErrorString(cudaError_t);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaGetDevice(int *device);
cudaError_t cudaStreamCreate(cudaStream_t *stream);
cudaError_t cudaStreamDestroy(cudaStream_t);
cudaError_t cudaStreamSynchronize(cudaStream_t);
cudaError_t cudaEventCreate(cudaEvent_t *event);
cudaError_t cudaEventDestroy(cudaEvent_t);
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t);
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end);
