// ACL on the simulator. Work on a stream is done at once, but a host that does not wait for it is still caught.
#include "acl/acl.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>

#include "core.h"
#include "timing.h"

namespace ascsim {
namespace {

struct Host {
    bool initialised = false, has_device = false;
    int streams = 0, events = 0, buffers = 0;
    // The size of each block of pinned memory, by its address.
    std::map<uintptr_t, size_t> pinned;
    aclError last_error = ACL_SUCCESS;
    bool has_message = false;
    char message[160] = "";

    // With ASCFUSE_SIM_LEAKS set, a process must give back all that it took, however it ends.
    ~Host() {
        if (!getenv("ASCFUSE_SIM_LEAKS") || !(initialised || has_device || streams || events || buffers)) return;
        fail(Fault::Leak,
             "the process ends with %d buffers, %d streams, %d events, %d devices and %d uses of aclInit open", buffers,
             streams, events, has_device, initialised);
    }
} host;

struct Event {
    double cycles = 0;
    // In which stretch between waits for the stream it was recorded.
    uint64_t stretch = UINT64_MAX;
};

aclError refuse(aclError code, const char *call, const char *why) {
    snprintf(host.message, sizeof host.message, "%s: %s", call, why);
    host.has_message = true;
    host.last_error = code;
    return code;
}

bool is_pinned(const void *address) {
    auto block = host.pinned.upper_bound(uintptr_t(address));
    if (block == host.pinned.begin()) return false;
    --block;
    return uintptr_t(address) - block->first < block->second;
}

// ASCFUSE_SIM_FAIL=NAME or NAME:N makes the first or the Nth call of that function fail, to test a host's error paths.
bool fails_on_request(const char *call) {
    static const char *const request = getenv("ASCFUSE_SIM_FAIL");
    static int calls = 0;
    if (!request) return false;
    const size_t length = strcspn(request, ":");
    if (strlen(call) != length || strncmp(call, request, length) != 0) return false;
    return ++calls == (request[length] ? atoi(request + length + 1) : 1);
}

aclError enter(const char *call, bool needs_device) {
    if (mode != Mode::Host) fail_context(call, "host code");
    if (fails_on_request(call))
        return refuse(ACL_ERROR_INTERNAL_ERROR, call, "failed because ASCFUSE_SIM_FAIL says so");
    if (needs_device && !host.has_device) return refuse(ACL_ERROR_RT_CONTEXT_NULL, call, "no device is set");
    return ACL_SUCCESS;
}

// A call without a stream does not wait for any.
void require_idle(const GmRange &range, bool write, const char *call) {
    if ((write ? range.allocation.used_in : range.allocation.written_in) != stream_stretch) return;
    fail(Fault::MissingSync,
         "%s touches a buffer that the stream may still be using; call aclrtSynchronizeStream first", call);
}

GmRange claim(const void *address, size_t bytes, bool write, bool on_stream, const char *call) {
    const GmRange range = gm_locate(address, bytes, call);
    if (!on_stream) {
        require_idle(range, write, call);
        return range;
    }
    if (device.arch) stream_cycles += bytes / costs.gm_bytes_per_cycle;
    range.allocation.used_in = stream_stretch;
    if (write) range.allocation.written_in = stream_stretch;
    return range;
}

aclError copy(void *to, size_t room, const void *from, size_t bytes, aclrtMemcpyKind kind, bool on_stream,
              const char *call) {
    const bool to_device = kind == ACL_MEMCPY_HOST_TO_DEVICE || kind == ACL_MEMCPY_DEVICE_TO_DEVICE;
    const bool from_device = kind == ACL_MEMCPY_DEVICE_TO_HOST || kind == ACL_MEMCPY_DEVICE_TO_DEVICE;
    if (bytes == 0) return ACL_SUCCESS;
    if (!to || !from || bytes > room)
        return refuse(ACL_ERROR_INVALID_PARAM, call, "a null pointer, or too little room");
    if (on_device(to) != to_device || on_device(from) != from_device) {
        return refuse(ACL_ERROR_INVALID_PARAM, call, "the kind of copy does not match its pointers");
    }
    uint64_t defined = bytes;
    if (from_device) {
        const GmRange source = claim(from, bytes, false, on_stream, call);
        defined = gm_first_undefined(source);
        if (defined < bytes && !to_device) {
            fail(Fault::Uninitialised,
                 "the host reads byte %lu of a %lu-byte buffer in global memory, which nothing has written",
                 source.offset + defined, source.allocation.bytes);
        }
    }
    if (to_device) {
        const GmRange target = claim(to, bytes, true, on_stream, call);
        gm_set_defined(target, true);
        for (uint64_t i = defined; i < bytes; i++) {
            const bool is_defined = gm_first_undefined(gm_locate((const uint8_t *)from + i, 1, call));
            gm_set_defined({target.allocation, target.offset + i, 1}, is_defined);
        }
    }
    memmove(to, from, bytes);
    return ACL_SUCCESS;
}

aclError fill(void *to, size_t room, int32_t value, size_t bytes, bool on_stream, const char *call) {
    if (!to || bytes > room) return refuse(ACL_ERROR_INVALID_PARAM, call, "a null pointer, or too little room");
    if (on_device(to)) gm_set_defined(claim(to, bytes, true, on_stream, call), true);
    memset(to, value, bytes);
    return ACL_SUCCESS;
}

}  // namespace

bool launch_is_refused(void *stream) {
    if (enter("launch", true)) return true;
    const bool is_known = !stream || (stream == &host && host.streams);
    return !is_known && refuse(ACL_ERROR_RT_STREAM_CONTEXT, "launch", "no such stream");
}

}  // namespace ascsim

using namespace ascsim;

#define ASCSIM_ENTER(needs_device) \
    if (const aclError error = enter(__func__, needs_device)) return error

aclError aclInit(const char *) {
    ASCSIM_ENTER(false);
    if (host.initialised) return refuse(ACL_ERROR_REPEAT_INITIALIZE, __func__, "called twice");
    host.initialised = true;
    return ACL_SUCCESS;
}

aclError aclFinalize() {
    host.initialised = false;
    return enter(__func__, false);
}

const char *aclGetRecentErrMsg() {
    const char *message = host.has_message ? host.message : nullptr;
    host.has_message = false;
    return message;
}

aclError aclrtGetLastError(aclrtLastErrLevel) {
    enter(__func__, false);
    const aclError error = host.last_error;
    host.last_error = ACL_SUCCESS;
    return error;
}

// ASCFUSE_SIM_SOC names the card. Without it, the card is one that can run the kernels loaded so far, if any are.
const char *aclrtGetSocName() {
    const char *named = getenv("ASCFUSE_SIM_SOC");
    if (named && *named) return named;
    if (!device.arch) return nullptr;
    return device.is_3510() ? "Ascend950PR_9589" : "Ascend910B1";
}

aclError aclrtGetDeviceCount(uint32_t *count) {
    *count = 1;
    return enter(__func__, false);
}

aclError aclrtSetDevice(int32_t index) {
    ASCSIM_ENTER(false);
    if (index != 0) return refuse(ACL_ERROR_RT_INVALID_DEVICEID, __func__, "the simulator has device 0 only");
    host.has_device = true;
    return ACL_SUCCESS;
}

aclError aclrtGetDevice(int32_t *index) {
    *index = 0;
    return enter(__func__, true);
}

aclError aclrtResetDevice(int32_t) {
    const aclError error = enter(__func__, true);
    host.has_device = false;
    return error;
}

aclError aclrtGetDeviceInfo(uint32_t, aclrtDevAttr attribute, int64_t *value) {
    ASCSIM_ENTER(false);
    if (attribute != ACL_DEV_ATTR_VECTOR_CORE_NUM)
        return refuse(ACL_ERROR_INVALID_PARAM, __func__, "an unknown attribute");
    *value = device.cores;
    return ACL_SUCCESS;
}

aclError aclrtCreateContext(aclrtContext *context, int32_t index) {
    *context = &host;
    return aclrtSetDevice(index);
}

aclError aclrtDestroyContext(aclrtContext) { return enter(__func__, false); }

aclError aclrtCreateStream(aclrtStream *stream) {
    ASCSIM_ENTER(true);
    *stream = &host;
    host.streams++;
    return ACL_SUCCESS;
}

aclError aclrtDestroyStream(aclrtStream stream) {
    if (stream != &host || !host.streams) return refuse(ACL_ERROR_INVALID_PARAM, __func__, "no such stream");
    host.streams--;
    return enter(__func__, true);
}

aclError aclrtSynchronizeStream(aclrtStream) {
    stream_stretch++;
    return enter(__func__, true);
}

aclError aclrtSynchronizeDevice() {
    stream_stretch++;
    return enter(__func__, true);
}

aclError aclrtCreateEvent(aclrtEvent *event) {
    ASCSIM_ENTER(true);
    *event = new Event;
    host.events++;
    return ACL_SUCCESS;
}

aclError aclrtDestroyEvent(aclrtEvent event) {
    if (!event) return refuse(ACL_ERROR_INVALID_PARAM, __func__, "a null pointer");
    delete (Event *)event;
    host.events--;
    return enter(__func__, false);
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream) {
    ASCSIM_ENTER(true);
    *(Event *)event = {stream_cycles, stream_stretch};
    return ACL_SUCCESS;
}

aclError aclrtEventElapsedTime(float *milliseconds, aclrtEvent start, aclrtEvent end) {
    ASCSIM_ENTER(true);
    const Event &first = *(Event *)start, &last = *(Event *)end;
    if (larger(first.stretch, last.stretch) >= stream_stretch) {
        return refuse(ACL_ERROR_INVALID_PARAM, __func__, "an event has not been recorded and waited for");
    }
    *milliseconds = (last.cycles - first.cycles) / device.clock_mhz / 1000;
    return ACL_SUCCESS;
}

aclError aclrtMalloc(void **address, size_t bytes, aclrtMemMallocPolicy) {
    ASCSIM_ENTER(true);
    if (!address || bytes == 0) return refuse(ACL_ERROR_INVALID_PARAM, __func__, "a null pointer, or no bytes");
    *address = gm_allocate(bytes);
    if (!*address)
        return refuse(ACL_ERROR_RT_MEMORY_ALLOCATION, __func__, "the host has too little memory to simulate this");
    host.buffers++;
    return ACL_SUCCESS;
}

aclError aclrtFree(void *address) {
    if (!gm_free(address)) return refuse(ACL_ERROR_INVALID_PARAM, __func__, "no buffer starts there");
    host.buffers--;
    return enter(__func__, false);
}

aclError aclrtMallocHost(void **address, size_t bytes) {
    ASCSIM_ENTER(false);
    if (!address || bytes == 0) return refuse(ACL_ERROR_INVALID_PARAM, __func__, "a null pointer, or no bytes");
    *address = malloc(bytes);
    if (!*address) return refuse(ACL_ERROR_RT_MEMORY_ALLOCATION, __func__, "out of memory");
    host.pinned[uintptr_t(*address)] = bytes;
    host.buffers++;
    return ACL_SUCCESS;
}

aclError aclrtFreeHost(void *address) {
    if (!host.pinned.erase(uintptr_t(address)))
        return refuse(ACL_ERROR_INVALID_PARAM, __func__, "no pinned memory starts there");
    free(address);
    host.buffers--;
    return enter(__func__, false);
}

aclError aclrtPointerGetAttributes(const void *address, aclrtPtrAttributes *attributes) {
    ASCSIM_ENTER(false);
    if (!address || !attributes) return refuse(ACL_ERROR_INVALID_PARAM, __func__, "a null pointer");
    *attributes = {};
    attributes->location.type = ACL_MEM_LOCATION_TYPE_UNREGISTERED;
    if (is_pinned(address)) attributes->location.type = ACL_MEM_LOCATION_TYPE_HOST;
    if (on_device(address)) attributes->location.type = ACL_MEM_LOCATION_TYPE_DEVICE;
    return ACL_SUCCESS;
}

aclError aclrtMemcpy(void *to, size_t room, const void *from, size_t bytes, aclrtMemcpyKind kind) {
    ASCSIM_ENTER(true);
    return copy(to, room, from, bytes, kind, false, __func__);
}

aclError aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t bytes, aclrtMemcpyKind kind, aclrtStream) {
    ASCSIM_ENTER(true);
    const aclError error = copy(to, room, from, bytes, kind, true, __func__);
    // With ordinary host memory the call returns only when the copy is done, and so is all that came before it.
    const auto is_ordinary = [](const void *address) { return !on_device(address) && !is_pinned(address); };
    if (!error && bytes > 0 && (is_ordinary(to) || is_ordinary(from))) stream_stretch++;
    return error;
}

aclError aclrtMemset(void *to, size_t room, int32_t value, size_t bytes) {
    ASCSIM_ENTER(true);
    return fill(to, room, value, bytes, false, __func__);
}

aclError aclrtMemsetAsync(void *to, size_t room, int32_t value, size_t bytes, aclrtStream) {
    ASCSIM_ENTER(true);
    return fill(to, room, value, bytes, true, __func__);
}
