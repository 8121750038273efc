// Loads the bundle in argv[1] on the emulation of CUDA, for memory.py.
#include <cuda_runtime.h>
#include <stdio.h>
#include <sys/mman.h>

#include "model.h"

// Stands for cudaMalloc. The device's memory is shared memory here, so that it does not count as the host's own.
cudaError_t allocate_shared(void **memory, size_t bytes) {
    *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return *memory == MAP_FAILED ? cudaErrorMemoryAllocation : cudaSuccess;
}

int main(int, char **argv) {
    ascfuse_model *model = nullptr;
    const int status = ascfuse_load(argv[1], &model);
    if (status) fprintf(stderr, "%s\n", ascfuse_error());
    return status;
}
