// The host side of the model: checks the dimensions, lays out the workspace and runs the steps in order.
#include "model.h"

{% if cuda -%}
#include <cuda_runtime.h>
{%- else -%}
#include <acl/acl.h>
{%- endif %}
#include <stdio.h>
#include <string.h>
{%- if weights_file.is_some() %}
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
{%- endif %}
{%- if !inlined.is_empty() && !cuda %}
#include <pthread.h>
{%- endif %}
{%- if report_words > 0 %}
{% if cuda %}
#include <mutex>
{%- endif %}
#include <vector>
{%- endif %}
{% for declaration in launchers %}
{{ declaration }}
{%- endfor %}
{%- if has_folds %}

namespace {{ prefix }}_vendor {
// It is null in a build without the source of vendor.h.
__attribute__((weak)) int fold(const {{ prefix }}_library *library, void *stream, int call, const int64_t *dims,
    void *const *operands);
} // namespace {{ prefix }}_vendor
{%- endif %}

namespace {{ prefix }}_host {
{% if !dims.is_empty() %}
{% include "host/sizes.h" %}
{% endif %}
using Launcher = int(void *stream, const int64_t *dims, void *const *buffers, void *scratch, int32_t *status);

thread_local char message[1024];

int fail(int status, const char *why) {
    snprintf(message, sizeof message, "%s", why);
    return status;
}
{%- if has_calls %}

int call_out(const {{ prefix }}_library *library, void *stream, const {{ prefix }}_call &call) {
    const int code = library->run(library->context, stream, &call);
    if (code == 0) return {{ upper }}_OK;
    snprintf(message, sizeof message, "node `%s`: the library's %s returned %d", call.node, call.op, code);
    return {{ upper }}_LIBRARY_FAILED;
}
{%- endif %}
{%- if has_folds %}

inline void *advanced(void *memory, int64_t bytes) { return static_cast<char *>(memory) + bytes; }

// Whether the callback of vendor.h took a call together with the kernels around it. If not, each step runs by itself.
bool is_folded(const {{ prefix }}_library *library, void *stream, int call, const char *node, const int64_t *dims,
    void *const *operands, int *result) {
    constexpr int declined = 100;
    if (!{{ prefix }}_vendor::fold) return false;
    const int code = {{ prefix }}_vendor::fold(library, stream, call, dims, operands);
    if (code == 0 || code == declined) return code == 0;
    snprintf(message, sizeof message, "node `%s`: the library returned %d", node, code);
    *result = {{ upper }}_LIBRARY_FAILED;
    return true;
}
{%- endif %}
{%- if !inlined.is_empty() %}

// Small constants.{% if !cuda %} A loaded model has them on the device; any other launch copies them to the workspace.{% endif %}
{% if cuda %}__device__ uint4{% else %}const uint32_t{% endif %} inlined[] = {
{{ inlined }}
};
{%- endif %}
{%- if report_words > 0 %}

{% include "host/report.h" %}
{%- endif %}

{% if cuda -%}
{% include "host/cuda_calls.h" %}
{%- else -%}
{% include "host/ascend_calls.h" %}
{%- endif %}

int check_dimensions([[maybe_unused]] const int64_t *dims) {
{%- if !dims.is_empty() %}
    if (!dims) return fail({{ upper }}_BAD_ARGUMENT, "the model has dimensions, but `dims` is null");
{{ read_dims }}
{{ requirements }}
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
{{ workspace_bytes }}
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
{{ size }}
{%- endfor %}
        }
{%- endif %}
        return {{ shape.len() }};
{%- endfor %}
    }
    return fail(-1, "the model has no output of that number");
}

namespace {{ prefix }}_host {

// `constants` is where the device has the small constants, or null if no loaded model holds them.
int enqueue([[maybe_unused]] void *stream, const int64_t *dims, const void *const *inputs,
    [[maybe_unused]] void *const *outputs, void *workspace, [[maybe_unused]] const {{ prefix }}_library *library,
    int first, int count, [[maybe_unused]] char *constants) {
    int result = check_dimensions(dims);
    if (result) return result;
    if (!workspace && {{ prefix }}_workspace_bytes(dims) > 0) return fail({{ upper }}_BAD_ARGUMENT, "`workspace` is null");
{%- if !output_shapes.is_empty() %}
    if (!outputs && count > 0) return fail({{ upper }}_BAD_ARGUMENT, "`outputs` is null");
{%- endif %}
{%- if !aliases.is_empty() %}
{{ aliases }}
{%- endif %}
{%- if has_calls %}
    if (!library || !library->run) {
        return fail({{ upper }}_BAD_ARGUMENT, "the model makes library calls, but `library` is null");
    }
{%- endif %}
{%- if !dims.is_empty() %}
{{ read_dims }}
{%- endif %}
    [[maybe_unused]] void *const *in = const_cast<void *const *>(inputs);
    [[maybe_unused]] char *work = static_cast<char *>(workspace);
{%- if cuda %}
{%- if report_words > 0 %}
    int32_t *report = nullptr;
    if ((result = claim_report(stream, workspace, &report))) return result;
{%- endif %}
{%- if !inlined.is_empty() %}
    if (!constants && (result = locate_constants(&constants))) return result;
{%- endif %}
{%- else %}
    if (first == 0) result = check_card();
{%- if report_words > 0 %}
    int32_t *report = static_cast<int32_t *>(workspace);
    if (first == 0 && !result) {
        result = device(aclrtMemsetAsync(report, report_bytes, 0, report_bytes, stream), "aclrtMemsetAsync");
    }
{%- endif %}
{%- if !inlined.is_empty() %}
    if (!constants) {
        constants = work + {{ inlined_offset }};
        if (first == 0 && !result) result = send_constants(constants, stream);
    }
{%- endif %}
{%- endif %}
{%- if !fixed.is_empty() %}
    for (const FixedInput &input : fixed_inputs) {
        if (first != 0 || result) break;
        // No kernel reads a fixed input, so a caller may leave it out. That counts as the right value.
        const void *given = in[input.position];
        result = given ? copy_on_device(report + input.word, given, input.bytes, stream)
                       : copy_to_device(report + input.word, input.value, input.bytes, stream);
    }
{%- endif %}
{%- if !places.is_empty() %}
    // What moves with the dimensions, such as places in the workspace.
{{ places }}
{%- endif %}
    for (int step = first; step < first + count && !result; ++step) {
        switch (step) {
{%- for step in steps %}
        case {{ loop.index0 }}: {
{{ step }}
            break;
        }
{%- endfor %}
        default: return fail({{ upper }}_BAD_ARGUMENT, "the model has no step of that number");
        }
    }
    return result;
}

} // namespace {{ prefix }}_host

int {{ prefix }}_launch(void *stream, const int64_t *dims, const void *const *inputs, void *const *outputs,
    void *workspace, const {{ prefix }}_library *library) {
    return {{ prefix }}_launch_steps(stream, dims, inputs, outputs, workspace, library, 0, {{ steps.len() }});
}

int {{ prefix }}_launch_steps(void *stream, const int64_t *dims, const void *const *inputs, void *const *outputs,
    void *workspace, const {{ prefix }}_library *library, int first, int count) {
    return {{ prefix }}_host::enqueue(stream, dims, inputs, outputs, workspace, library, first, count, nullptr);
}

int {{ prefix }}_wait(void *stream, void *workspace) { return {{ prefix }}_host::wait(stream, workspace); }

int {{ prefix }}_release(void) { return {{ prefix }}_host::release(); }

{% include "host/loading.h" %}

{% include "host/bundle.h" %}
