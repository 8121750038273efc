int device(int code, const char *call) {
    if (code == 0) return {{ upper }}_OK;
    snprintf(message, sizeof message, "%s returned %d: %s", call, code, cudaGetErrorString(cudaError_t(code)));
    return {{ upper }}_DEVICE_FAILED;
}

int release() { return {{ upper }}_OK; }
{%- if !inlined.is_empty() %}

int locate_constants(char **constants) {
    void *address = nullptr;
    const int result = device(cudaGetSymbolAddress(&address, inlined), "cudaGetSymbolAddress");
    *constants = static_cast<char *>(address);
    return result;
}
{%- endif %}
{%- if !launchers.is_empty() %}

int run_kernel(Launcher *launcher, const char *name, void *stream, const int64_t *dims, void *const *buffers,
    void *scratch, int32_t *status) {
    return device(launcher(stream, dims, buffers, scratch, status), name);
}
{%- endif %}
{%- if !fixed.is_empty() %}

int copy_on_device(void *to, const void *from, size_t bytes, void *stream) {
    return device(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, cudaStream_t(stream)), "cudaMemcpyAsync");
}

int copy_to_device(void *to, const void *from, size_t bytes, void *stream) {
    return device(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, cudaStream_t(stream)), "cudaMemcpyAsync");
}
{%- endif %}
{%- if report_words > 0 %}

// Each pair of a stream and a workspace has a report of its own. The reports lie outside the workspace, so that no
// launch has to clear one, and a fault stays on record until a wait has told of it.
constexpr int most_reports = {{ MOST_CUDA_REPORTS }};
__device__ int32_t reports[most_reports][report_words];

struct Owner {
    int gpu;
    void *stream, *workspace;
    uint64_t last_launch;
};
Owner owners[most_reports];
int owner_count = 0;
uint64_t launch_count = 0;
std::mutex owners_lock;

int locate_reports(int *gpu, int32_t **first) {
    void *address = nullptr;
    int result = device(cudaGetDevice(gpu), "cudaGetDevice");
    if (!result) result = device(cudaGetSymbolAddress(&address, reports), "cudaGetSymbolAddress");
    *first = static_cast<int32_t *>(address);
    return result;
}

int clear(int32_t *report, void *stream) {
    return device(cudaMemsetAsync(report, 0, report_bytes, cudaStream_t(stream)), "cudaMemsetAsync");
}

// The report of this stream and workspace. When all are taken, a new pair gets the one that has rested longest.
int claim_report(void *stream, void *workspace, int32_t **report) {
    int gpu = 0;
    if (const int result = locate_reports(&gpu, report)) return result;
    const std::lock_guard<std::mutex> guard(owners_lock);
    int at = 0;
    int oldest = 0;
    for (; at < owner_count; ++at) {
        if (owners[at].gpu == gpu && owners[at].stream == stream && owners[at].workspace == workspace) break;
        if (owners[at].last_launch < owners[oldest].last_launch) oldest = at;
    }
    const bool takes_over = at == most_reports;
    if (takes_over) at = oldest;
    if (at == owner_count) ++owner_count;
    owners[at] = {gpu, stream, workspace, ++launch_count};
    *report += at * report_words;
    return takes_over ? clear(*report, stream) : {{ upper }}_OK;
}

// The reports that a wait speaks for.
std::vector<int> reports_of(int gpu, void *stream, void *workspace) {
    const std::lock_guard<std::mutex> guard(owners_lock);
    std::vector<int> found;
    for (int at = 0; at < owner_count; ++at) {
        const Owner &owner = owners[at];
{%- if !has_workspace %}
        // The model needs no workspace, so streams may share one pointer.
        const bool matches = owner.stream == stream && (!workspace || owner.workspace == workspace);
{%- else %}
        // A workspace serves one launch at a time, even if that moves to another stream, as a captured graph does.
        const bool matches = workspace ? owner.workspace == workspace : owner.stream == stream;
{%- endif %}
        if (owner.gpu == gpu && matches) found.push_back(at);
    }
    return found;
}

// Makes a report read as that of a good launch.
int acquit(int32_t *report, void *stream) {
    int result = clear(report, stream);
{%- if !fixed.is_empty() %}
    for (const FixedInput &input : fixed_inputs) {
        if (result) return result;
        result = copy_to_device(report + input.word, input.value, input.bytes, stream);
    }
{%- endif %}
    return result ? result : device(cudaStreamSynchronize(cudaStream_t(stream)), "cudaStreamSynchronize");
}
{%- endif %}

int wait(void *stream, [[maybe_unused]] void *workspace) {
    const cudaStream_t queue = cudaStream_t(stream);
{%- if report_words == 0 %}
    return device(cudaStreamSynchronize(queue), "cudaStreamSynchronize");
{%- else %}
    int gpu = 0;
    int32_t *first = nullptr;
    int result = locate_reports(&gpu, &first);
    if (result) return result;
    const std::vector<int> awaited = reports_of(gpu, stream, workspace);
    std::vector<int32_t> copies(awaited.size() * report_words);
    for (size_t nth = 0; nth < awaited.size() && !result; ++nth) {
        const int32_t *report = first + awaited[nth] * report_words;
        result = device(cudaMemcpyAsync(&copies[nth * report_words], report, report_bytes,
            cudaMemcpyDeviceToHost, queue), "cudaMemcpyAsync");
    }
    if (!result) result = device(cudaStreamSynchronize(queue), "cudaStreamSynchronize");
    int verdict = {{ upper }}_OK;
    for (size_t nth = 0; nth < awaited.size() && !result; ++nth) {
        const int fault = examine(&copies[nth * report_words]);
        if (!fault) continue;
        verdict = fault;
        result = acquit(first + awaited[nth] * report_words, stream);
    }
    return result ? result : verdict;
{%- endif %}
}

// Puts the reports on the device, which a first launch would otherwise do, perhaps during a capture.
int prepare() {
{%- if report_words > 0 %}
    int gpu = 0;
    int32_t *first = nullptr;
    return locate_reports(&gpu, &first);
{%- else %}
    return {{ upper }}_OK;
{%- endif %}
}

int allocate(void **memory, size_t bytes) { return device(cudaMalloc(memory, bytes), "cudaMalloc"); }

// Gives CUDA's own code.
int deallocate(void *memory) { return cudaFree(memory); }

int upload(void *to, const void *from, size_t bytes) {
    const int result = device(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, nullptr), "cudaMemcpyAsync");
    return result ? result : device(cudaStreamSynchronize(nullptr), "cudaStreamSynchronize");
}
