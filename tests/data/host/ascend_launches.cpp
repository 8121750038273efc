// What a launch of lookup.json does to its stream and what it reports, on the simulator's ACL.
#include <acl/acl.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "model.h"

#define EXPECT(condition) \
    if (!(condition)) std::printf("line %d: %s (%s)\n", __LINE__, #condition, ascfuse_error()), std::exit(1)

static std::vector<void *> buffers;

template <class T> static void *upload(const std::vector<T> &values) {
    void *memory = nullptr;
    const size_t bytes = values.size() * sizeof(T);
    EXPECT(!aclrtMalloc(&memory, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
    EXPECT(!aclrtMemcpy(memory, bytes, values.data(), bytes, ACL_MEMCPY_HOST_TO_DEVICE));
    buffers.push_back(memory);
    return memory;
}

// An event has a time only once the host has waited for it.
template <class Work> static bool waits(aclrtStream stream, Work work) {
    aclrtEvent event = nullptr;
    EXPECT(!aclrtCreateEvent(&event) && !aclrtRecordEvent(event, stream));
    work();
    float milliseconds = 0;
    const bool has_waited = aclrtEventElapsedTime(&milliseconds, event, event) == ACL_SUCCESS;
    EXPECT(!aclrtDestroyEvent(event));
    return has_waited;
}

int main() {
    aclrtStream stream = nullptr;
    EXPECT(!aclInit(nullptr) && !aclrtSetDevice(0) && !aclrtCreateStream(&stream));
    void *table = upload<float>({10, 20, 30, 40});
    void *good = upload<int>({3, 0});
    void *bad = upload<int>({3, 4});
    void *seven = upload<int>({7});
    void *eight = upload<int>({8});
    void *y = upload<float>({0, 0});
    const std::vector<char> rubbish(ascfuse_workspace_bytes(nullptr), 0x5A);
    void *space = upload(rubbish);
    void *other_space = upload(rubbish);
    const auto launch = [&](void *on, void *ids, void *axis, void *workspace) {
        const void *inputs[] = {table, ids, axis};
        return ascfuse_launch(on, nullptr, inputs, &y, workspace, nullptr);
    };

    // A copy from ordinary memory waits, and a launch does not.
    EXPECT(waits(stream, [&] { aclrtMemcpyAsync(space, 4, rubbish.data(), 4, ACL_MEMCPY_HOST_TO_DEVICE, stream); }));
    EXPECT(!waits(stream, [&] { EXPECT(launch(stream, good, seven, space) == ASCFUSE_OK); }));
    EXPECT(ascfuse_wait(stream, space) == ASCFUSE_OK);
    EXPECT(ascfuse_release() == ASCFUSE_OK);

    // Neither the caller's failed call nor a fault in another workspace is this launch's.
    EXPECT(launch(stream, bad, seven, other_space) == ASCFUSE_OK);
    EXPECT(aclrtSetDevice(9) != ACL_SUCCESS);
    EXPECT(launch(stream, good, seven, space) == ASCFUSE_OK);
    EXPECT(ascfuse_wait(stream, space) == ASCFUSE_OK);
    EXPECT(ascfuse_wait(stream, other_space) == ASCFUSE_BAD_INDEX);
    float values[2];
    EXPECT(!aclrtMemcpy(values, sizeof values, y, sizeof values, ACL_MEMCPY_DEVICE_TO_HOST));
    EXPECT(values[0] == 41 && values[1] == 12);

    EXPECT(launch(stream, good, eight, space) == ASCFUSE_OK);
    EXPECT(ascfuse_wait(stream, space) == ASCFUSE_BAD_ARGUMENT && std::strstr(ascfuse_error(), "`axis` must be [7]"));
    EXPECT(launch(stream, good, nullptr, space) == ASCFUSE_OK && ascfuse_wait(stream, space) == ASCFUSE_OK);

    void *no_stream = values;
    EXPECT(launch(no_stream, good, seven, space) == ASCFUSE_DEVICE_FAILED);
    EXPECT(std::strstr(ascfuse_error(), "k0_") && std::strstr(ascfuse_error(), "no such stream"));

    EXPECT(!aclrtSynchronizeStream(stream) && !ascfuse_release());
    for (void *memory : buffers) EXPECT(!aclrtFree(memory));
    EXPECT(!aclrtDestroyStream(stream) && !aclrtResetDevice(0) && !aclFinalize());
}
