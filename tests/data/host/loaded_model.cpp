// Loads the bundle in argv[1] and runs it on two streams: on the simulator's ACL, or on the emulation of CUDA.
// The model gives `table[ids] + bias`; see tests/suite/bundles.rs.
#ifdef ON_ASCEND
#include <acl/acl.h>
#else
#include <cuda_runtime.h>
#endif

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "model.h"

#define EXPECT(condition) \
    if (!(condition)) std::printf("line %d: %s (%s)\n", __LINE__, #condition, ascfuse_error()), std::exit(1)

#ifdef ON_ASCEND
// The linker's --wrap sends here each call that allocates, copies or waits.
static int costly_calls = 0;
#define COUNTED(name, parameters, arguments)    \
    extern "C" aclError __real_##name parameters; \
    extern "C" aclError __wrap_##name parameters { return ++costly_calls, __real_##name arguments; }
COUNTED(aclrtMalloc, (void **a, size_t b, aclrtMemMallocPolicy c), (a, b, c))
COUNTED(aclrtMallocHost, (void **a, size_t b), (a, b))
COUNTED(aclrtMemcpy, (void *a, size_t b, const void *c, size_t d, aclrtMemcpyKind e), (a, b, c, d, e))
COUNTED(aclrtMemcpyAsync, (void *a, size_t b, const void *c, size_t d, aclrtMemcpyKind e, aclrtStream f),
        (a, b, c, d, e, f))
COUNTED(aclrtMemset, (void *a, size_t b, int32_t c, size_t d), (a, b, c, d))
COUNTED(aclrtSynchronizeStream, (aclrtStream a), (a))
COUNTED(aclrtSynchronizeDevice, (), ())

using Stream = aclrtStream;
static int open_stream(Stream *stream) { return aclrtCreateStream(stream); }
static int allocate(void **memory, size_t bytes) { return aclrtMalloc(memory, bytes, ACL_MEM_MALLOC_HUGE_FIRST); }
static int to_device(void *to, const void *from, size_t n) { return aclrtMemcpy(to, n, from, n, ACL_MEMCPY_HOST_TO_DEVICE); }
static int to_host(void *to, const void *from, size_t n) { return aclrtMemcpy(to, n, from, n, ACL_MEMCPY_DEVICE_TO_HOST); }
#else
using Stream = cudaStream_t;
static int open_stream(Stream *stream) { return cudaStreamCreate(stream); }
static int allocate(void **memory, size_t bytes) { return cudaMalloc(memory, bytes); }
static int to_device(void *to, const void *from, size_t n) { return cudaMemcpyAsync(to, from, n, cudaMemcpyHostToDevice, nullptr); }
static int to_host(void *to, const void *from, size_t n) { return cudaMemcpyAsync(to, from, n, cudaMemcpyDeviceToHost, nullptr); }
#endif

static std::vector<void *> buffers;

template <class T> static void *upload(const std::vector<T> &values) {
    void *memory = nullptr;
    EXPECT(!allocate(&memory, values.size() * sizeof(T)));
    EXPECT(!to_device(memory, values.data(), values.size() * sizeof(T)));
    buffers.push_back(memory);
    return memory;
}

struct Request {
    Stream stream = nullptr;
    const void *ids;
    void *y = upload<float>({0, 0, 0, 0});
    void *workspace = upload(std::vector<char>(ascfuse_workspace_bytes(nullptr) + 1, 0x5A));

    explicit Request(const std::vector<int> &indices) : ids(upload(indices)) { EXPECT(!open_stream(&stream)); }
    int run(const ascfuse_model *model) { return ascfuse_run(model, stream, nullptr, &ids, &y, workspace, nullptr); }
    int wait() { return ascfuse_wait(stream, workspace); }
};

int main(int, char **argv) {
#ifdef ON_ASCEND
    EXPECT(!aclInit(nullptr) && !aclrtSetDevice(0));
#endif
    ascfuse_model *model = nullptr;
    if (const int status = ascfuse_load(argv[1], &model)) {
        EXPECT(status == ASCFUSE_BAD_ARGUMENT && !model);
        std::printf("refused: %s\n", ascfuse_error());
        std::fflush(stdout);
        std::_Exit(2);
    }
    Request good({299, 1});
    Request bad({3, 300});

#ifdef ON_ASCEND
    costly_calls = 0;
#endif
    EXPECT(good.run(model) == ASCFUSE_OK && bad.run(model) == ASCFUSE_OK);
#ifdef ON_ASCEND
    EXPECT(costly_calls == 0);
#endif
    EXPECT(bad.wait() == ASCFUSE_BAD_INDEX && std::strstr(ascfuse_error(), "`rows`"));
    EXPECT(good.wait() == ASCFUSE_OK);
    float y[4];
    EXPECT(!to_host(y, good.y, sizeof y));
    EXPECT(y[0] == 1299 && y[1] == 2599 && y[2] == 1001 && y[3] == 2301);

#ifdef ON_ASCEND
    // Without a loaded model the small constants come from the host, and the count shows it.
    const void *inputs[] = {good.ids, upload(std::vector<float>(600))};
    costly_calls = 0;
    EXPECT(!ascfuse_launch(good.stream, nullptr, inputs, &good.y, good.workspace, nullptr) && costly_calls > 0);
    EXPECT(!good.wait() && !ascfuse_release());
#endif
    EXPECT(ascfuse_free(model) == ASCFUSE_OK);
#ifdef ON_ASCEND
    for (void *memory : buffers) EXPECT(!aclrtFree(memory));
    EXPECT(!aclrtDestroyStream(good.stream) && !aclrtDestroyStream(bad.stream));
    EXPECT(!aclrtResetDevice(0) && !aclFinalize());
#endif
}
