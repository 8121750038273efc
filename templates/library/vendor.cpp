// The model's library calls on the vendor's libraries. vendor.h says how to use them.
#include "vendor.h"

{% if cuda -%}
#include <cuda_runtime.h>
{%- else -%}
#include <acl/acl.h>
{%- endif %}
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <algorithm>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace {{ prefix }}_vendor {
{%- if !dims.is_empty() %}

{% include "host/sizes.h" %}
{% endif %}
namespace {

{% include "library/problems.h" %}

{% include "library/shared_library.h" %}

{% if cuda -%}
{% include "library/cuda_api.h" %}

{% include "library/cuda_device.h" %}

{% include "library/cuda_products.h" %}

{% include "library/cuda_windows.h" %}
{%- else -%}
{% include "library/aclnn_api.h" %}

{% include "library/aclnn_device.h" %}

{% include "library/aclnn_plans.h" %}
{%- endif %}

// The model's calls.

Operation operation_of(int number) {
    Operation operation;
    switch (number) {
{%- for fields in operations %}
    case {{ loop.index0 }}:
{%- for assignment in fields %}
{{ assignment }}
{%- endfor %}
        break;
{%- endfor %}
    }
    return operation;
}

// In the order of `library_calls` in plan.json.
constexpr struct {
    const char *node, *op;
    int operation;
} calls[] = {
{%- for call in calls %}
{{ call }}
{%- endfor %}
};
constexpr int call_count = {{ calls.len() }};

// A call with the shapes of its operands and of its result.
struct Sized {
    int call;
    std::vector<Shape> shapes;
};

// One of each set of calls that are alike.
std::vector<Sized> distinct_calls([[maybe_unused]] const int64_t *dims) {
{%- for (name, value) in dims %}
    [[maybe_unused]] const int64_t {{ name }} = {{ value }};
{%- endfor %}
    return {
{%- for call in distinct %}
{{ call }}
{%- endfor %}
    };
}

{% include "library/serving.h" %}

} // namespace
} // namespace {{ prefix }}_vendor

int {{ prefix }}_vendor_open({{ prefix }}_library *library) {
    using namespace {{ prefix }}_vendor;
    return guarded(no_call, [&] {
        if (!library) throw Stop{ {{- upper }}_BAD_ARGUMENT, "`library` is null"};
        *library = {serve, new Server};
    });
}

int {{ prefix }}_vendor_prepare(const {{ prefix }}_library *library, void *stream, const int64_t *dims) {
    using namespace {{ prefix }}_vendor;
    std::vector<Sized> distinct;
    int result = guarded(no_call, [&] {
        server_of(library);
        if ({{ prefix }}_workspace_bytes(dims) < 0) throw Stop{ {{- upper }}_BAD_ARGUMENT, {{ prefix }}_error()};
        distinct = distinct_calls(dims);
    });
    for (const Sized &sized : distinct) {
        const int status = guarded(sized.call, [&] { server_of(library).prepare(stream, sized); });
        if (status != {{ upper }}_OK) result = status;
        if (status != {{ upper }}_OK && status != {{ upper }}_VENDOR_DECLINED) break;
    }
    return result;
}

int {{ prefix }}_vendor_close({{ prefix }}_library *library) {
    using namespace {{ prefix }}_vendor;
    return guarded(no_call, [&] {
        delete &server_of(library);
        *library = {nullptr, nullptr};
        const char *function = failed_release;
        failed_release = nullptr;
        if (function) throw Stop{ {{- upper }}_DEVICE_FAILED, function + std::string(" failed")};
    });
}

const char *{{ prefix }}_vendor_error(void) { return {{ prefix }}_vendor::message; }
