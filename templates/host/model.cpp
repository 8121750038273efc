// The host side of the model: checks the dimensions, lays out the workspace and runs the steps in order.
#include "model.h"

{% if cuda -%}
#include <cuda_runtime.h>
{%- else -%}
#include <acl/acl.h>
{%- endif %}
#include <stdio.h>
{%- if !checked.is_empty() && !cuda %}

#include <vector>
{%- endif %}
{% for kernel in kernels %}
int {{ prefix }}_{{ kernel }}(void *stream, const int64_t *dims, void *const *buffers, void *scratch, int32_t *status);
{%- endfor %}

namespace {{ prefix }}_host {
{% if !dims.is_empty() %}
{% include "host/sizes.h" %}
{% endif %}
thread_local char message[1024];

int fail(int status, const char *why) {
    snprintf(message, sizeof message, "%s", why);
    return status;
}

int device(int code, const char *call) {
    if (code == 0) return {{ upper }}_OK;
{%- if cuda %}
    snprintf(message, sizeof message, "%s returned %d: %s", call, code, cudaGetErrorString(cudaError_t(code)));
{%- else %}
    snprintf(message, sizeof message, "%s returned %d", call, code);
{%- endif %}
    return {{ upper }}_DEVICE_FAILED;
}
{%- if has_calls %}

int call_out(const {{ prefix }}_library *library, void *stream, const {{ prefix }}_call &call) {
    const int code = library->run(library->context, stream, &call);
    if (code == 0) return {{ upper }}_OK;
    snprintf(message, sizeof message, "node `%s`: the library's %s returned %d", call.node, call.op, code);
    return {{ upper }}_LIBRARY_FAILED;
}
{%- endif %}
{%- if !inlined.is_empty() %}

// Small constants.{% if !cuda %} Each launch copies them to the workspace.{% endif %}
{% if cuda %}__device__ uint4{% else %}const uint32_t{% endif %} inlined[] = {
{%- for line in inlined %}
    {{ line }}
{%- endfor %}
};
{%- endif %}
{%- if !checked.is_empty() %}

// A kernel that meets a bad index writes the number of the check, from 1, to its launch's status.
constexpr int checked_launches = {{ checked.len() }}, status_words = {{ status_words }};
{%- if cuda %}
// Outside the workspace, so that no launch has to clear it.
__device__ int32_t statuses[checked_launches];
{%- endif %}

const char *checked_node(int launch, int32_t check) {
{%- for nodes in checked %}
{%- let launch = loop.index0 %}
{%- for node in nodes %}
    if (launch == {{ launch }} && check == {{ loop.index }}) return {{ node }};
{%- endfor %}
{%- endfor %}
    return "unknown";
}
{%- endif %}

int check_dimensions([[maybe_unused]] const int64_t *dims) {
{%- if !dims.is_empty() %}
    if (!dims) return fail({{ upper }}_BAD_ARGUMENT, "the model has dimensions, but `dims` is null");
    {{ read_dims }}
{%- for check in requirements %}
    if ({{ check.fails }}) {
        return fail({{ upper }}_BAD_ARGUMENT, {{ check.message }});
    }
{%- endfor %}
{%- endif %}
    return {{ upper }}_OK;
}

} // namespace {{ prefix }}_host

const char *{{ prefix }}_error(void) { return {{ prefix }}_host::message; }

int64_t {{ prefix }}_workspace_bytes(const int64_t *dims) {
    using namespace {{ prefix }}_host;
    if (check_dimensions(dims)) return -1;
{%- if !dims.is_empty() %}
    {{ read_dims }}
{%- endif %}
    return {{ workspace_bytes }};
}

int {{ prefix }}_output_shape(const int64_t *dims, int output, [[maybe_unused]] int64_t *shape) {
    using namespace {{ prefix }}_host;
    if (check_dimensions(dims)) return -1;
{%- if !dims.is_empty() %}
    {{ read_dims }}
{%- endif %}
    switch (output) {
{%- for shape in output_shapes %}
    case {{ loop.index0 }}:
{%- if !shape.is_empty() %}
        if (shape) {
{%- for size in shape %}
            shape[{{ loop.index0 }}] = {{ size }};
{%- endfor %}
        }
{%- endif %}
        return {{ shape.len() }};
{%- endfor %}
    }
    return fail(-1, "the model has no output of that number");
}

int {{ prefix }}_launch(void *stream, const int64_t *dims, const void *const *inputs, void *const *outputs,
    void *workspace, const {{ prefix }}_library *library) {
    return {{ prefix }}_launch_steps(stream, dims, inputs, outputs, workspace, library, 0, {{ steps.len() }});
}

int {{ prefix }}_launch_steps([[maybe_unused]] void *stream, const int64_t *dims, const void *const *inputs,
    [[maybe_unused]] void *const *outputs, void *workspace, [[maybe_unused]] const {{ prefix }}_library *library,
    int first, int count) {
    using namespace {{ prefix }}_host;
    int result = check_dimensions(dims);
    if (result) return result;
    if (!workspace && {{ prefix }}_workspace_bytes(dims) > 0) return fail({{ upper }}_BAD_ARGUMENT, "`workspace` is null");
{%- if has_calls %}
    if (!library || !library->run) return fail({{ upper }}_BAD_ARGUMENT, "the model makes library calls, but `library` is null");
{%- endif %}
{%- if !dims.is_empty() %}
    {{ read_dims }}
{%- endif %}
    [[maybe_unused]] void *const *in = const_cast<void *const *>(inputs);
    [[maybe_unused]] char *work = static_cast<char *>(workspace);
{%- if cuda %}
{%- if !checked.is_empty() %}
    void *status_address = nullptr;
    if ((result = device(cudaGetSymbolAddress(&status_address, statuses), "cudaGetSymbolAddress"))) return result;
    int32_t *status = static_cast<int32_t *>(status_address);
{%- endif %}
{%- if !inlined.is_empty() %}
    void *inlined_address = nullptr;
    if ((result = device(cudaGetSymbolAddress(&inlined_address, inlined), "cudaGetSymbolAddress"))) return result;
    char *constants = static_cast<char *>(inlined_address);
{%- endif %}
{%- else %}
{%- if !checked.is_empty() %}
    int32_t *status = static_cast<int32_t *>(workspace);
    constexpr size_t status_bytes = sizeof(int32_t) * status_words * checked_launches;
    if (first == 0) result = device(aclrtMemsetAsync(status, status_bytes, 0, status_bytes, stream), "aclrtMemsetAsync");
{%- endif %}
{%- if !inlined.is_empty() %}
    char *constants = work + {{ inlined_offset }};
    if (first == 0 && !result) {
        const int code = aclrtMemcpyAsync(constants, sizeof inlined, inlined, sizeof inlined, ACL_MEMCPY_HOST_TO_DEVICE, stream);
        result = device(code, "aclrtMemcpyAsync");
    }
{%- endif %}
{%- endif %}
    for (int step = first; step < first + count && !result; ++step) {
        switch (step) {
{%- for step in steps %}
{%- match step %}
{%- when Step::Launch { name, kernel, buffers, scratch, status } %}
        case {{ loop.index0 }}: {
            void *const buffers[] = {
{%- for buffer in buffers %}
                {{ buffer.pointer }}, // {{ buffer.name }}
{%- endfor %}
            };
            result = device({{ prefix }}_{{ kernel }}(stream, dims, buffers, {{ scratch }}, {{ status }}), "{{ name }}");
            break;
        }
{%- when Step::Call { index, node, op, attributes, shapes, tensors, inputs } %}
        case {{ loop.index0 }}: {
            const int64_t shapes[] = {{ "{" }}{{ shapes }}};
            const {{ prefix }}_tensor tensors[] = {
{%- for tensor in tensors %}
                {{ tensor }},
{%- endfor %}
            };
            result = call_out(library, stream, {{ "{" }}{{ index }}, {{ node }}, {{ op }}, {{ attributes }}, {{ inputs }}, {{ tensors.len() - *inputs }}, tensors, tensors + {{ inputs }}});
            break;
        }
{%- endmatch %}
{%- endfor %}
        default: return fail({{ upper }}_BAD_ARGUMENT, "the model has no step of that number");
        }
    }
    return result;
}

int {{ prefix }}_wait(void *stream, [[maybe_unused]] void *workspace) {
    using namespace {{ prefix }}_host;
{%- if checked.is_empty() %}
{%- if cuda %}
    return device(cudaStreamSynchronize(cudaStream_t(stream)), "cudaStreamSynchronize");
{%- else %}
    return device(aclrtSynchronizeStream(stream), "aclrtSynchronizeStream");
{%- endif %}
{%- else %}
{%- if cuda %}
    int32_t status[checked_launches];
    void *address = nullptr;
    int result = device(cudaGetSymbolAddress(&address, statuses), "cudaGetSymbolAddress");
    const cudaStream_t queue = cudaStream_t(stream);
    if (!result) result = device(cudaMemcpyAsync(status, address, sizeof status, cudaMemcpyDeviceToHost, queue), "cudaMemcpyAsync");
    if (!result) result = device(cudaMemsetAsync(address, 0, sizeof status, queue), "cudaMemsetAsync");
    if (!result) result = device(cudaStreamSynchronize(queue), "cudaStreamSynchronize");
    constexpr int slot_words = 1;
{%- else %}
    std::vector<int32_t> status(status_words * checked_launches);
    const size_t bytes = status.size() * sizeof(int32_t);
    int result = device(aclrtSynchronizeStream(stream), "aclrtSynchronizeStream");
    if (!result) result = device(aclrtMemcpy(status.data(), bytes, workspace, bytes, ACL_MEMCPY_DEVICE_TO_HOST), "aclrtMemcpy");
    constexpr int slot_words = {{ slot_words }}; // Each core has a slot of its own.
{%- endif %}
    for (int word = 0; word < status_words * checked_launches && !result; word += slot_words) {
        if (status[word] == 0) continue;
        snprintf(message, sizeof message, "node `%s`: an index is out of range", checked_node(word / status_words, status[word]));
        return {{ upper }}_BAD_INDEX;
    }
    return result;
{%- endif %}
}

