// The host side of the simulator's test programs.
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "acl/acl.h"

#define EXPECT(condition)                                                    \
    do {                                                                     \
        if (!(condition)) {                                                  \
            fprintf(stderr, "line %d: expected %s\n", __LINE__, #condition); \
            exit(1);                                                         \
        }                                                                    \
    } while (0)

#define EXPECT_VALUE(found, wanted, index)                                                                    \
    do {                                                                                                      \
        if (!((found) == (wanted))) {                                                                         \
            fprintf(stderr, "line %d, element %d: %g, not %g\n", __LINE__, int(index), double(found), double(wanted)); \
            exit(1);                                                                                          \
        }                                                                                                     \
    } while (0)

struct Session {
    aclrtStream stream = nullptr;
    Session() { EXPECT(!aclInit(nullptr) && !aclrtSetDevice(0) && !aclrtCreateStream(&stream)); }
    ~Session() { EXPECT(!aclrtDestroyStream(stream) && !aclrtResetDevice(0) && !aclFinalize()); }
    void wait() { EXPECT(!aclrtSynchronizeStream(stream)); }
};

// An array on the device, with a copy on the host.
template <class T> struct Buffer {
    T *device = nullptr, *host;
    size_t bytes;

    explicit Buffer(size_t count) : host((T *)calloc(count, sizeof(T))), bytes(count * sizeof(T)) {
        EXPECT(!aclrtMalloc((void **)&device, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
    }
    template <class Value> Buffer(size_t count, Value value) : Buffer(count) {
        for (size_t i = 0; i < count; i++) host[i] = value(i);
        EXPECT(!aclrtMemcpy(device, bytes, host, bytes, ACL_MEMCPY_HOST_TO_DEVICE));
    }
    ~Buffer() {
        aclrtFree(device);
        free(host);
    }
    const T *fetch() {
        EXPECT(!aclrtMemcpy(host, bytes, device, bytes, ACL_MEMCPY_DEVICE_TO_HOST));
        return host;
    }
};
