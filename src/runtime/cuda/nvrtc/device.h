// What the emitted kernels need of CUDA's and C's headers, which NVRTC lacks. It has the math functions built in.
// The integer types are the host's, so that a kernel has the same mangled name on both sides.
#pragma once

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;
using uintptr_t = unsigned long;

#define INT32_MAX 2147483647
#define INT32_MIN (-INT32_MAX - 1)
#define INT64_MAX 9223372036854775807L
#define INT64_MIN (-INT64_MAX - 1)
#define INT64_C(value) value##L
#define UINT64_C(value) value##UL
#define INFINITY __int_as_float(0x7F800000)

// The launchers share a file with their kernels. They run on the host, so here they only have to parse.
// Macros put these in place of CUDA's names, some of which some versions of NVRTC declare themselves.
struct UnusedLaunch {
    dim3 gridDim, blockDim;
    size_t dynamicSmemBytes;
    void *stream;
};
#define cudaLaunchConfig_t UnusedLaunch
#define cudaStream_t void *
#define cudaErrorInvalidValue 1
#define cudaFuncSetAttribute(...) 0
#define cudaLaunchKernelEx(...) 0
