// cuda_runtime.h on a GPU, through NVIDIA's driver alone, so that running needs no toolkit.
//
// The host's compiler builds a model's launchers, and with them a twin of each kernel that never runs. A launch looks
// up the twin's symbol, and starts the kernel of that name among the cubins that NVRTC made of the same files.
#include <cuda_runtime.h>
#include <dlfcn.h>

#include <map>
#include <mutex>
#include <vector>

#include "cubins.h"

// Only the twins refer to these.
dim3 threadIdx, blockIdx, blockDim, gridDim;
__thread uint4 shared_memory[1];
void __syncthreads() {}
uint64_t host_runtime::shuffle_xor(unsigned, uint64_t value, int) { return value; }
const void *host_runtime::gather_warp(const void *own, size_t) { return own; }

namespace {

// The driver's codes, which for these are the runtime's too.
constexpr cudaError_t no_device = cudaError_t(100), symbol_not_found = cudaError_t(500);

// The functions of the driver API, by their signatures in NVIDIA's reference. Every handle is a pointer.
void *driver_function(const char *name) {
    static void *const driver = dlopen("libcuda.so.1", RTLD_NOW);
    return driver ? dlsym(driver, name) : nullptr;
}

template <class... Parameters> class Function {
    using Pointer = int (*)(Parameters...);
    Pointer pointer;

public:
    explicit Function(const char *name) : pointer(reinterpret_cast<Pointer>(driver_function(name))) {}
    cudaError_t operator()(Parameters... arguments) const {
        return pointer ? cudaError_t(pointer(arguments...)) : no_device;
    }
};

using Handle = void *;
const Function<unsigned> init("cuInit");
const Function<int, const char **> error_text("cuGetErrorString");
const Function<int *, int> device_of_number("cuDeviceGet");
const Function<Handle *, int> retain_context("cuDevicePrimaryCtxRetain");
const Function<Handle *> current_context("cuCtxGetCurrent");
const Function<Handle> set_context("cuCtxSetCurrent");
const Function<int *> current_device("cuCtxGetDevice");
const Function<void **, size_t> allocate("cuMemAlloc_v2");
const Function<void *> deallocate("cuMemFree_v2");
const Function<void *, const void *, size_t, cudaStream_t> copy("cuMemcpyAsync");
const Function<void *, unsigned char, size_t, cudaStream_t> fill("cuMemsetD8Async");
const Function<cudaStream_t *, unsigned> create_stream("cuStreamCreate");
const Function<cudaStream_t> destroy_stream("cuStreamDestroy_v2");
const Function<cudaStream_t> wait_for_stream("cuStreamSynchronize");
const Function<cudaEvent_t *, unsigned> create_event("cuEventCreate");
const Function<cudaEvent_t> destroy_event("cuEventDestroy_v2");
const Function<cudaEvent_t, cudaStream_t> record_event("cuEventRecord");
const Function<float *, cudaEvent_t, cudaEvent_t> elapsed_time("cuEventElapsedTime");
const Function<Handle *, const void *, void *, void *, unsigned, void *, void *, unsigned> load_cubin("cuLibraryLoadData");
const Function<Handle> unload_cubin("cuLibraryUnload");
const Function<Handle *, Handle, const char *> kernel_of_cubin("cuLibraryGetKernel");
const Function<int, int, Handle, int> set_attribute("cuKernelSetAttribute");
const Function<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, cudaStream_t, void **, void **>
    launch_kernel("cuLaunchKernel");

// As in CUDA's runtime, a thread that has chosen no device uses the first.
cudaError_t ensure_context() {
    Handle context = nullptr;
    if (current_context(&context) == cudaSuccess && context) return cudaSuccess;
    return cudaSetDevice(0);
}

// What one model's library has on the GPUs.
struct Model {
    std::vector<host_runtime::Image> images;
    std::vector<Handle> cubins;
};

struct Placed {
    const void *library; // Where the owner is mapped.
    Handle handle;
};

std::mutex registry_lock;
std::map<const void *, Model> models;
std::map<const void *, Placed> kernels;
std::map<std::pair<int, const void *>, Placed> variables; // By device and host address.

Dl_info symbol_at(const void *address) {
    Dl_info symbol{};
    dladdr(address, &symbol);
    return symbol;
}

cudaError_t load(Model &model) {
    while (model.cubins.size() < model.images.size()) {
        Handle cubin = nullptr;
        const char *image = model.images[model.cubins.size()].begin;
        if (const cudaError_t error = load_cubin(&cubin, image, nullptr, nullptr, 0, nullptr, nullptr, 0)) return error;
        model.cubins.push_back(cubin);
    }
    return cudaSuccess;
}

cudaError_t find_kernel(const void *twin, Handle *kernel) {
    if (const cudaError_t error = ensure_context()) return error;
    const std::lock_guard<std::mutex> guard(registry_lock);
    if (const auto known = kernels.find(twin); known != kernels.end()) {
        *kernel = known->second.handle;
        return cudaSuccess;
    }
    const Dl_info symbol = symbol_at(twin);
    if (!symbol.dli_sname) return symbol_not_found;
    Model &model = models[symbol.dli_fbase];
    if (const cudaError_t error = load(model)) return error;
    for (size_t at = 0; at < model.cubins.size(); ++at) {
        // compute-sanitizer counts every failed call as an error, so only a cubin that has the name is asked for it.
        const host_runtime::Image image = model.images[at];
        if (!memmem(image.begin, image.end - image.begin, symbol.dli_sname, strlen(symbol.dli_sname) + 1)) continue;
        if (kernel_of_cubin(kernel, model.cubins[at], symbol.dli_sname) != cudaSuccess) continue;
        kernels[twin] = {symbol.dli_fbase, *kernel};
        return cudaSuccess;
    }
    return symbol_not_found;
}

template <class Map, class Release> void forget(Map &placed, const void *library, Release release) {
    for (auto at = placed.begin(); at != placed.end();) {
        const bool is_owned = at->second.library == library;
        if (is_owned) release(at->second.handle);
        at = is_owned ? placed.erase(at) : std::next(at);
    }
}

} // namespace

host_runtime::Cubins::Cubins(std::initializer_list<Image> images) {
    const void *library = symbol_at(this).dli_fbase;
    const std::lock_guard<std::mutex> guard(registry_lock);
    models[library].images = images;
}

// At the program's end the driver may be gone already, and then there is nothing to give back.
host_runtime::Cubins::~Cubins() {
    const void *library = symbol_at(this).dli_fbase;
    const std::lock_guard<std::mutex> guard(registry_lock);
    forget(kernels, library, [](Handle) {});
    forget(variables, library, deallocate);
    for (const Handle cubin : models[library].cubins) unload_cubin(cubin);
    models.erase(library);
}

cudaError_t host_runtime::launch(const cudaLaunchConfig_t &config, const Launch &launch) {
    Handle kernel = nullptr;
    if (const cudaError_t error = find_kernel(launch.kernel, &kernel)) return error;
    const dim3 grid = config.gridDim, block = config.blockDim;
    return launch_kernel(kernel, grid.x, grid.y, grid.z, block.x, block.y, block.z, config.dynamicSmemBytes,
                         config.stream, launch.arguments, nullptr);
}

cudaError_t host_runtime::allow_shared(const void *twin, int bytes) {
    Handle kernel = nullptr;
    int device = 0;
    if (const cudaError_t error = find_kernel(twin, &kernel)) return error;
    if (const cudaError_t error = current_device(&device)) return error;
    return set_attribute(cudaFuncAttributeMaxDynamicSharedMemorySize, bytes, kernel, device);
}

// A `__device__` variable is an ordinary one here. Its first use on each device makes a copy there.
cudaError_t host_runtime::locate(void **address, void *variable, size_t bytes) {
    int device = 0;
    if (const cudaError_t error = cudaGetDevice(&device)) return error;
    const std::lock_guard<std::mutex> guard(registry_lock);
    if (const auto known = variables.find({device, variable}); known != variables.end()) {
        *address = known->second.handle;
        return cudaSuccess;
    }
    if (const cudaError_t error = allocate(address, bytes)) return error;
    cudaError_t error = copy(*address, variable, bytes, nullptr);
    if (!error) error = wait_for_stream(nullptr);
    if (error) {
        deallocate(*address);
        return error;
    }
    variables[{device, variable}] = {symbol_at(variable).dli_fbase, *address};
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int number) {
    int device = 0;
    Handle context = nullptr;
    if (const cudaError_t error = init(0)) return error;
    if (const cudaError_t error = device_of_number(&device, number)) return error;
    if (const cudaError_t error = retain_context(&context, device)) return error;
    return set_context(context);
}

cudaError_t cudaGetDevice(int *device) {
    const cudaError_t error = ensure_context();
    return error ? error : current_device(device);
}

cudaError_t cudaMalloc(void **memory, size_t bytes) {
    const cudaError_t error = ensure_context();
    return error ? error : allocate(memory, bytes);
}

cudaError_t cudaFree(void *memory) {
    const cudaError_t error = ensure_context();
    return error ? error : deallocate(memory);
}

// With unified addressing, the pointers tell the direction.
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
    const cudaError_t error = ensure_context();
    return error || bytes == 0 ? error : copy(to, from, bytes, stream);
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) {
    const cudaError_t error = ensure_context();
    return error || bytes == 0 ? error : fill(to, value, bytes, stream);
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) {
    const cudaError_t error = ensure_context();
    return error ? error : create_stream(stream, 0);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    const cudaError_t error = ensure_context();
    return error ? error : wait_for_stream(stream);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return destroy_stream(stream); }
cudaError_t cudaEventCreate(cudaEvent_t *event) { return create_event(event, 0); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy_event(event); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { return record_event(event, stream); }

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    return elapsed_time(milliseconds, start, end);
}

const char *cudaGetErrorString(cudaError_t error) {
    const char *text = nullptr;
    error_text(error, &text);
    return text ? text : "NVIDIA's driver (libcuda.so.1) is missing, or older than CUDA 12";
}
