// A kernel that only moves bytes, in straight lines. No kernel with the same traffic can be expected to be faster.
#include <cuda_runtime.h>
#include <stdint.h>

namespace {

constexpr int threads = 128;

// Each block reads one stretch of the source and writes one of the target. Lengths are in vectors.
template <int Slots>
__global__ void move(const uint4 *__restrict__ source, int reads, uint4 *__restrict__ target, int writes) {
    uint4 loaded[Slots] = {};
#pragma unroll
    for (int slot = 0; slot < Slots; ++slot) {
        const int at = slot * threads + threadIdx.x;
        if (at < reads) loaded[slot] = source[int64_t(blockIdx.x) * reads + at];
    }
    uint4 mixed = {threadIdx.x, blockIdx.x, 0, 0};
#pragma unroll
    for (const uint4 &it : loaded) mixed = {mixed.x ^ it.x, mixed.y ^ it.y, mixed.z ^ it.z, mixed.w ^ it.w};
    for (int at = threadIdx.x; at < writes; at += threads) target[int64_t(blockIdx.x) * writes + at] = mixed;
    // This keeps the loads of a thread that writes nothing.
    if ((mixed.x & mixed.y & mixed.z & mixed.w) == ~0u) target[0] = mixed;
}

} // namespace

// A block moves `slots` (1, 2, 4 or 8) vectors for each thread on the longer side. Its stretches are whole sectors, so
// the counts are rounded down by a little. Returns CUDA's error.
extern "C" int move_bytes(const uint4 *source, int64_t read, uint4 *target, int64_t written, int slots) {
    const int64_t blocks = (read > written ? read : written) / (int64_t(sizeof(uint4)) * threads * slots);
    const auto vectors = [&](int64_t bytes) { return int(bytes / blocks / 32 * 2); };
    const auto kernel = slots == 1 ? move<1> : slots == 2 ? move<2> : slots == 4 ? move<4> : move<8>;
    kernel<<<blocks, threads>>>(source, vectors(read), target, vectors(written));
    return cudaGetLastError();
}
