// Which wait tells of which launch's fault, for lookup.json. It runs on the emulation and, built with nvcc, on a GPU.
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "model.h"

#define EXPECT(condition) \
    if (!(condition)) std::printf("line %d: %s (%s)\n", __LINE__, #condition, ascfuse_error()), std::exit(1)

template <class T> static char *upload(const std::vector<T> &values) {
    void *memory = nullptr;
    const size_t bytes = values.size() * sizeof(T);
    EXPECT(!cudaMalloc(&memory, bytes));
    EXPECT(!cudaMemcpyAsync(memory, values.data(), bytes, cudaMemcpyHostToDevice, nullptr));
    EXPECT(!cudaStreamSynchronize(nullptr));
    return static_cast<char *>(memory);
}

struct Lane {
    cudaStream_t stream;
    void *workspace;
    void *y = upload<float>({0, 0});

    void launch(const void *ids, const void *axis) const {
        static const void *table = upload<float>({10, 20, 30, 40});
        const void *inputs[] = {table, ids, axis};
        EXPECT(ascfuse_launch(stream, nullptr, inputs, &y, workspace, nullptr) == ASCFUSE_OK);
    }
    int wait() const { return ascfuse_wait(stream, workspace); }
};

int main() {
    const void *good = upload<int>({3, 0});
    const void *bad = upload<int>({3, 4});
    const void *seven = upload<int>({7});
    const void *eight = upload<int>({8});
    constexpr int spaces = 1100, space_bytes = 1024;
    EXPECT(ascfuse_workspace_bytes(nullptr) <= space_bytes);
    char *space = upload(std::vector<char>(spaces * space_bytes, 0x5A));
    cudaStream_t one = nullptr, two = nullptr;
    EXPECT(!cudaStreamCreate(&one) && !cudaStreamCreate(&two));

    // A fault is not that of another stream, or of another workspace.
    std::vector<Lane> others = {{two, space + space_bytes}, {one, space + space_bytes}};
    if (ascfuse_workspace_bytes(nullptr) == 0) others.push_back({two, space});
    const Lane lane{one, space};
    for (const Lane &other : others) {
        lane.launch(bad, seven);
        EXPECT(!cudaStreamSynchronize(one));
        other.launch(good, seven);
        EXPECT(other.wait() == ASCFUSE_OK);
        EXPECT(lane.wait() == ASCFUSE_BAD_INDEX && std::strstr(ascfuse_error(), "`rows`"));
        EXPECT(lane.wait() == ASCFUSE_OK);
    }

    // One wait covers several launches.
    lane.launch(bad, seven);
    lane.launch(good, seven);
    EXPECT(lane.wait() == ASCFUSE_BAD_INDEX);

    lane.launch(good, eight);
    EXPECT(lane.wait() == ASCFUSE_BAD_ARGUMENT && std::strstr(ascfuse_error(), "`axis` must be [7]"));
    EXPECT(lane.wait() == ASCFUSE_OK);
    lane.launch(good, nullptr);
    EXPECT(lane.wait() == ASCFUSE_OK);

    // With more workspaces than reports, a fault that nobody waited for is not inherited.
    Lane moving{two, nullptr};
    for (int at = 1; at < spaces; ++at) {
        moving.workspace = space + at * space_bytes;
        moving.launch(bad, seven);
    }
    EXPECT(moving.wait() == ASCFUSE_BAD_INDEX);
    lane.launch(good, seven);
    EXPECT(lane.wait() == ASCFUSE_OK);

    float y[2];
    EXPECT(!cudaMemcpyAsync(y, lane.y, sizeof y, cudaMemcpyDeviceToHost, one) && !cudaStreamSynchronize(one));
    EXPECT(y[0] == 41 && y[1] == 12);
    EXPECT(ascfuse_release() == ASCFUSE_OK);
    std::puts("passed");
}
