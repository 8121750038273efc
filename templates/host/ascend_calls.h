int device(int code, const char *call) {
    if (code == 0) return {{ upper }}_OK;
    const char *why = aclGetRecentErrMsg();
    snprintf(message, sizeof message, "%s returned %d%s%s", call, code, why ? ": " : "", why ? why : "");
    return {{ upper }}_DEVICE_FAILED;
}

int check_card() {
    const char *soc = aclrtGetSocName();
    if (!soc) return {{ upper }}_OK;
{%- for series in soc_series %}
    if (strncmp(soc, "{{ series }}", {{ series.len() }}) == 0) return {{ upper }}_OK;
{%- endfor %}
    snprintf(message, sizeof message, "the card is %s, but the model is for {{ target }}; compile it with --target %s",
        soc, soc);
    return {{ upper }}_DEVICE_FAILED;
}
{%- if !inlined.is_empty() %}

// A copy from ordinary host memory waits for the stream, so `inlined` is sent from a pinned twin.
void *pinned = nullptr;
pthread_mutex_t pinned_lock = PTHREAD_MUTEX_INITIALIZER;

// The twin may have gone with a reset of the device.
bool is_pinned() {
    aclrtPtrAttributes attributes = {};
    if (!pinned || aclrtPointerGetAttributes(pinned, &attributes) != ACL_SUCCESS) return false;
    return attributes.location.type == ACL_MEM_LOCATION_TYPE_HOST && memcmp(pinned, inlined, sizeof inlined) == 0;
}

int send_constants(void *to, void *stream) {
    int result = {{ upper }}_OK;
    pthread_mutex_lock(&pinned_lock);
    if (!is_pinned()) {
        pinned = nullptr;
        result = device(aclrtMallocHost(&pinned, sizeof inlined), "aclrtMallocHost");
        if (!result) memcpy(pinned, inlined, sizeof inlined);
    }
    const void *from = pinned;
    pthread_mutex_unlock(&pinned_lock);
    if (result) return result;
    return device(aclrtMemcpyAsync(to, sizeof inlined, from, sizeof inlined, ACL_MEMCPY_HOST_TO_DEVICE, stream),
        "aclrtMemcpyAsync");
}
{%- endif %}

int release() {
    int result = {{ upper }}_OK;
{%- if !inlined.is_empty() %}
    pthread_mutex_lock(&pinned_lock);
    if (is_pinned()) result = device(aclrtFreeHost(pinned), "aclrtFreeHost");
    pinned = nullptr;
    pthread_mutex_unlock(&pinned_lock);
{%- endif %}
    return result;
}
{%- if !launchers.is_empty() %}

// `<<<>>>` returns nothing: a launch that is refused shows only as the thread's last error.
int run_kernel(Launcher *launcher, const char *name, void *stream, const int64_t *dims, void *const *buffers,
    void *scratch, int32_t *status) {
    (void)aclrtGetLastError(ACL_RT_THREAD_LEVEL); // What an earlier call left there is not this kernel's.
    const int code = launcher(stream, dims, buffers, scratch, status);
    return device(code ? code : aclrtGetLastError(ACL_RT_THREAD_LEVEL), name);
}
{%- endif %}
{%- if !fixed.is_empty() %}

int copy_on_device(void *to, const void *from, size_t bytes, void *stream) {
    return device(aclrtMemcpyAsync(to, bytes, from, bytes, ACL_MEMCPY_DEVICE_TO_DEVICE, stream), "aclrtMemcpyAsync");
}

int copy_to_device(void *to, const void *from, size_t bytes, void *stream) {
    return device(aclrtMemcpyAsync(to, bytes, from, bytes, ACL_MEMCPY_HOST_TO_DEVICE, stream), "aclrtMemcpyAsync");
}
{%- endif %}

int wait(void *stream, [[maybe_unused]] void *workspace) {
    int result = device(aclrtSynchronizeStream(stream), "aclrtSynchronizeStream");
{%- if report_words > 0 %}
    if (result) return result;
    if (!workspace) return fail({{ upper }}_BAD_ARGUMENT, "`workspace` is null");
    std::vector<int32_t> report(report_words);
    result = device(aclrtMemcpy(report.data(), report_bytes, workspace, report_bytes, ACL_MEMCPY_DEVICE_TO_HOST),
        "aclrtMemcpy");
    if (!result) result = examine(report.data());
{%- endif %}
    return result;
}

int prepare() { return check_card(); }

int allocate(void **memory, size_t bytes) {
    return device(aclrtMalloc(memory, bytes, ACL_MEM_MALLOC_HUGE_FIRST), "aclrtMalloc");
}

// Gives ACL's own code.
int deallocate(void *memory) { return aclrtFree(memory); }

int upload(void *to, const void *from, size_t bytes) {
    return device(aclrtMemcpy(to, bytes, from, bytes, ACL_MEMCPY_HOST_TO_DEVICE), "aclrtMemcpy");
}
