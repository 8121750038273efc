// cuda_runtime.h on the host. It checks values, not speed.
//
// Blocks run one after another. Their threads are coroutines that meet at barriers, shuffles and matrix instructions.
// Each thread runs as far as it can before the next starts, forwards in even blocks and backwards in odd ones, so a
// missing barrier shows as a wrong value. Shared memory starts poisoned, and every allocation ends at a guard page.
#undef _FORTIFY_SOURCE // Its longjmp refuses to change stacks.
#include "cuda_runtime.h"

#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <map>
#include <mutex>

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {
constexpr unsigned warp_size = 32, most_threads = 1024;
constexpr size_t default_shared_bytes = 48 << 10, most_shared_bytes = 227 << 10, shared_guard_bytes = 4096;
constexpr size_t stack_bytes = 256 << 10, most_gathered_bytes = 128;
constexpr unsigned char poison = 0xFF; // NaN in every float type.
} // namespace

__thread uint4 shared_memory[(most_shared_bytes + shared_guard_bytes) / sizeof(uint4)];

namespace {

enum class State { Ready, AtBarrier, AtShuffle, AtGather, Done };

struct Thread {
    jmp_buf resume;
    bool has_stack;
    State state;
    uint64_t offered, received;
    int lane_mask;
    const void *gathered;
    size_t gathered_bytes;
};

// The whole emulation is one device, which does one thing at a time.
std::mutex device_lock;
Thread threads[most_threads];
// One warp runs at a time, and all its lanes have read this before they meet again.
alignas(16) char gathered[warp_size * most_gathered_bytes];
jmp_buf scheduler;
void (*body)(void *);
void *body_arguments;
std::map<const void *, size_t> allowed_shared;
std::map<void *, std::pair<char *, size_t>> mappings;

[[noreturn]] void fault(const char *what) {
    std::fprintf(stderr, "CUDA emulation: %s (block %u, thread %u)\n", what, blockIdx.x, threadIdx.x);
    std::fflush(stdout);
    _exit(1);
}

void suspend(State state) {
    threads[threadIdx.x].state = state;
    if (!_setjmp(threads[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

void thread_main() {
    for (;;) {
        body(body_arguments);
        suspend(State::Done);
    }
}

// A context is needed only to reach a new stack; later switches avoid its system calls.
void run(unsigned id) {
    threadIdx.x = id;
    if (_setjmp(scheduler)) return;
    Thread &thread = threads[threadIdx.x];
    if (thread.has_stack) _longjmp(thread.resume, 1);
    thread.has_stack = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    context.uc_stack.ss_size = stack_bytes;
    if (context.uc_stack.ss_sp == MAP_FAILED) fault("no memory for a thread's stack");
    makecontext(&context, thread_main, 0);
    setcontext(&context);
}

void gather(Thread *warp, unsigned lanes) {
    if (lanes != warp_size) fault("only part of a warp reached a matrix instruction");
    const size_t bytes = warp[0].gathered_bytes;
    for (unsigned lane = 0; lane < warp_size; ++lane) {
        if (warp[lane].gathered_bytes != bytes) fault("the lanes of a warp reached different matrix instructions");
        memcpy(gathered + lane * bytes, warp[lane].gathered, bytes);
        warp[lane].state = State::Ready;
    }
}

// Until all of the warp is done or at a barrier.
void run_warp(unsigned first, bool backwards) {
    const unsigned count = std::min(warp_size, blockDim.x - first);
    Thread *warp = threads + first;
    for (;;) {
        unsigned shuffling = 0, gathering = 0;
        for (unsigned i = 0; i < count; ++i) {
            const unsigned lane = backwards ? count - 1 - i : i;
            if (warp[lane].state == State::Ready) run(first + lane);
            shuffling += warp[lane].state == State::AtShuffle;
            gathering += warp[lane].state == State::AtGather;
        }
        if (gathering != 0) {
            gather(warp, gathering);
            continue;
        }
        if (shuffling == 0) return;
        if (shuffling != warp_size) fault("only part of a warp reached a shuffle");
        for (unsigned lane = 0; lane < warp_size; ++lane) {
            warp[lane].received = warp[(lane ^ warp[lane].lane_mask) % warp_size].offered;
            warp[lane].state = State::Ready;
        }
    }
}

void run_block(bool backwards) {
    const unsigned warps = (blockDim.x + warp_size - 1) / warp_size;
    for (unsigned done = 0; done < blockDim.x;) {
        for (unsigned id = 0; id < blockDim.x; ++id) threads[id].state = State::Ready;
        for (unsigned i = 0; i < warps; ++i) run_warp((backwards ? warps - 1 - i : i) * warp_size, backwards);
        done = std::count_if(threads, threads + blockDim.x, [](const Thread &t) { return t.state == State::Done; });
        if (done != 0 && done != blockDim.x) fault("only part of a block reached a barrier");
    }
}

void on_signal(int signal) {
    fault(signal == SIGSEGV || signal == SIGBUS ? "an access outside every buffer" : "a misaligned access");
}

// Takes a signal for the length of a launch, and then gives it back to the program.
class Caught {
    int number;
    struct sigaction before {};

public:
    explicit Caught(int signal) : number(signal) {
        struct sigaction ours {};
        ours.sa_handler = on_signal;
        sigaction(number, &ours, &before);
    }
    ~Caught() { sigaction(number, &before, nullptr); }
};

} // namespace

void __syncthreads() { suspend(State::AtBarrier); }

uint64_t host_runtime::shuffle_xor(unsigned mask, uint64_t value, int lane_mask) {
    if (mask != ~0u) fault("only shuffles of a whole warp are emulated");
    Thread &thread = threads[threadIdx.x];
    thread.offered = value;
    thread.lane_mask = lane_mask;
    suspend(State::AtShuffle);
    return thread.received;
}

const void *host_runtime::gather_warp(const void *own, size_t bytes) {
    if (bytes > most_gathered_bytes) fault("a lane offers its warp more than is emulated");
    threads[threadIdx.x].gathered = own;
    threads[threadIdx.x].gathered_bytes = bytes;
    suspend(State::AtGather);
    return gathered;
}

cudaError_t host_runtime::allow_shared(const void *kernel, int bytes) {
    if (size_t(bytes) > most_shared_bytes) return cudaErrorInvalidValue;
    const std::lock_guard<std::mutex> guard(device_lock);
    allowed_shared[kernel] = bytes;
    return cudaSuccess;
}

cudaError_t host_runtime::locate(void **address, void *variable, size_t) {
    *address = variable;
    return cudaSuccess;
}

cudaError_t host_runtime::launch(const cudaLaunchConfig_t &config, const Launch &launch) {
    const std::lock_guard<std::mutex> one_at_a_time(device_lock);
    gridDim = config.gridDim;
    blockDim = config.blockDim;
    const size_t shared_bytes = config.dynamicSmemBytes;
    const bool block_fits = blockDim.x >= 1 && blockDim.x <= most_threads && blockDim.y == 1 && blockDim.z == 1;
    const bool grid_fits = gridDim.x >= 1 && gridDim.x <= INT32_MAX && gridDim.y >= 1 && gridDim.y <= 65535;
    const bool shared_fits = shared_bytes <= std::max(default_shared_bytes, allowed_shared[launch.kernel]);
    if (!block_fits || !grid_fits || gridDim.z != 1 || !shared_fits) return cudaErrorInvalidValue;
    const Caught signals[] = {Caught(SIGSEGV), Caught(SIGBUS), Caught(SIGILL), Caught(SIGTRAP)};
    body = launch.run_thread;
    body_arguments = launch.call;
    unsigned char *shared = reinterpret_cast<unsigned char *>(shared_memory), *guard = shared + shared_bytes;
    memset(guard, poison, shared_guard_bytes);
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y) {
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
            memset(shared, poison, shared_bytes);
            run_block((blockIdx.x + blockIdx.y) % 2);
        }
    }
    if (std::count(guard, guard + shared_guard_bytes, poison) != shared_guard_bytes) {
        fault("a write past the shared memory of the launch");
    }
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **memory, size_t bytes) {
    const size_t page = sysconf(_SC_PAGESIZE), usable = (bytes + page - 1) / page * page, total = usable + 2 * page;
    char *start = static_cast<char *>(mmap(nullptr, total, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (start == MAP_FAILED) return cudaErrorMemoryAllocation;
    if (mprotect(start + page, usable, PROT_READ | PROT_WRITE) != 0) return cudaErrorMemoryAllocation;
    *memory = start + page + usable - (bytes + sizeof(uint4) - 1) / sizeof(uint4) * sizeof(uint4);
    const std::lock_guard<std::mutex> guard(device_lock);
    mappings[*memory] = {start, total};
    return cudaSuccess;
}

cudaError_t cudaFree(void *memory) {
    const std::lock_guard<std::mutex> guard(device_lock);
    const auto found = mappings.find(memory);
    if (found == mappings.end()) return cudaErrorInvalidValue;
    munmap(found->second.first, found->second.second);
    mappings.erase(found);
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind, cudaStream_t) {
    memcpy(to, from, bytes);
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t) {
    memset(to, value, bytes);
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error) {
    switch (error) {
    case cudaSuccess: return "no error";
    case cudaErrorInvalidValue: return "invalid argument";
    case cudaErrorMemoryAllocation: return "out of memory";
    default: return "not supported by the host emulation";
    }
}

cudaError_t cudaSetDevice(int) { return cudaSuccess; }

cudaError_t cudaGetDevice(int *device) {
    *device = 0;
    return cudaSuccess;
}

// Work is done at once, so a stream is only a name.
cudaError_t cudaStreamCreate(cudaStream_t *stream) {
    static std::atomic<uintptr_t> streams{0};
    *stream = reinterpret_cast<cudaStream_t>(++streams);
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventCreate(cudaEvent_t *) { return cudaErrorNotSupported; }
cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaErrorNotSupported; }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaErrorNotSupported; }
cudaError_t cudaEventElapsedTime(float *, cudaEvent_t, cudaEvent_t) { return cudaErrorNotSupported; }
