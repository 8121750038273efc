// The host side of the model: checks the dimensions, lays out the workspace and runs the steps in order.
#include "model.h"

#include <acl/acl.h>
#include <stdio.h>

#include <vector>

int ascfuse_k0_gather_sum_sqrt(void *stream, const int64_t *dims, void *const *buffers, void *scratch, int32_t *status);
int ascfuse_k1_max_exp_sum(void *stream, const int64_t *dims, void *const *buffers, void *scratch, int32_t *status);

namespace ascfuse_host {

// Arithmetic on dimensions. Division rounds down, and dividing by zero gives zero: the tensor in question is empty.
inline int64_t floor_div(int64_t a, int64_t b) { return b <= 0 ? 0 : a / b - (a % b < 0); }
inline int64_t floor_mod(int64_t a, int64_t b) { return b <= 0 ? 0 : a - floor_div(a, b) * b; }
inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
inline int64_t larger(int64_t a, int64_t b) { return a < b ? b : a; }

thread_local char message[1024];

int fail(int status, const char *why) {
    snprintf(message, sizeof message, "%s", why);
    return status;
}

int device(int code, const char *call) {
    if (code == 0) return ASCFUSE_OK;
    snprintf(message, sizeof message, "%s returned %d", call, code);
    return ASCFUSE_DEVICE_FAILED;
}

int call_out(const ascfuse_library *library, void *stream, const ascfuse_call &call) {
    const int code = library->run(library->context, stream, &call);
    if (code == 0) return ASCFUSE_OK;
    snprintf(message, sizeof message, "node `%s`: the library's %s returned %d", call.node, call.op, code);
    return ASCFUSE_LIBRARY_FAILED;
}

// Small constants. Each launch copies them to the workspace.
const uint32_t inlined[] = {
    // bias
    0x00000000, 0x3e000000, 0x3e800000, 0x3ec00000, 0x3f000000, 0x3f200000, 0x3f400000, 0x3f600000,
    0x3f800000, 0x3f900000, 0x3fa00000, 0x3fb00000, 0x3fc00000, 0x3fd00000, 0x3fe00000, 0x3ff00000,
    0x40000000, 0x40080000, 0x40100000, 0x40180000, 0x40200000, 0x40280000, 0x40300000, 0x40380000,
};

// A kernel that meets a bad index writes the number of the check, from 1, to its launch's status.
constexpr int checked_launches = 1, status_words = 768;

const char *checked_node(int launch, int32_t check) {
    if (launch == 0 && check == 1) return "rows";
    return "unknown";
}

int check_dimensions([[maybe_unused]] const int64_t *dims) {
    if (!dims) return fail(ASCFUSE_BAD_ARGUMENT, "the model has dimensions, but `dims` is null");
    [[maybe_unused]] const int64_t dim_T = dims[0];
    if (dim_T < 0 || dim_T > 72057594037927936) {
        return fail(ASCFUSE_BAD_ARGUMENT, "the dimension `T` must be 0 to 2^56");
    }
    if (1.0 * dim_T * 24 > 72057594037927936.0) {
        return fail(ASCFUSE_BAD_ARGUMENT, "a tensor of T * 24 elements is over the limit of 2^56");
    }
    if (1.0 * dim_T * 40 > 72057594037927936.0) {
        return fail(ASCFUSE_BAD_ARGUMENT, "a tensor of T * 40 elements is over the limit of 2^56");
    }
    return ASCFUSE_OK;
}

} // namespace ascfuse_host

const char *ascfuse_error(void) { return ascfuse_host::message; }

int64_t ascfuse_workspace_bytes(const int64_t *dims) {
    using namespace ascfuse_host;
    if (check_dimensions(dims)) return -1;
    [[maybe_unused]] const int64_t dim_T = dims[0];
    return floor_div(dim_T * 3 + 15, 16) * 512 + floor_div(dim_T * 5 + 15, 16) * 512 + 3584;
}

int ascfuse_output_shape(const int64_t *dims, int output, [[maybe_unused]] int64_t *shape) {
    using namespace ascfuse_host;
    if (check_dimensions(dims)) return -1;
    [[maybe_unused]] const int64_t dim_T = dims[0];
    switch (output) {
    case 0:
        if (shape) {
            shape[0] = dim_T;
            shape[1] = 24;
        }
        return 2;
    }
    return fail(-1, "the model has no output of that number");
}

int ascfuse_launch(void *stream, const int64_t *dims, const void *const *inputs, void *const *outputs,
    void *workspace, const ascfuse_library *library) {
    return ascfuse_launch_steps(stream, dims, inputs, outputs, workspace, library, 0, 3);
}

int ascfuse_launch_steps([[maybe_unused]] void *stream, const int64_t *dims, const void *const *inputs,
    [[maybe_unused]] void *const *outputs, void *workspace, [[maybe_unused]] const ascfuse_library *library,
    int first, int count) {
    using namespace ascfuse_host;
    int result = check_dimensions(dims);
    if (result) return result;
    if (!workspace && ascfuse_workspace_bytes(dims) > 0) return fail(ASCFUSE_BAD_ARGUMENT, "`workspace` is null");
    if (!library || !library->run) return fail(ASCFUSE_BAD_ARGUMENT, "the model makes library calls, but `library` is null");
    [[maybe_unused]] const int64_t dim_T = dims[0];
    [[maybe_unused]] void *const *in = const_cast<void *const *>(inputs);
    [[maybe_unused]] char *work = static_cast<char *>(workspace);
    int32_t *status = static_cast<int32_t *>(workspace);
    constexpr size_t status_bytes = sizeof(int32_t) * status_words * checked_launches;
    if (first == 0) result = device(aclrtMemsetAsync(status, status_bytes, 0, status_bytes, stream), "aclrtMemsetAsync");
    char *constants = work + 3072;
    if (first == 0 && !result) {
        const int code = aclrtMemcpyAsync(constants, sizeof inlined, inlined, sizeof inlined, ACL_MEMCPY_HOST_TO_DEVICE, stream);
        result = device(code, "aclrtMemcpyAsync");
    }
    for (int step = first; step < first + count && !result; ++step) {
        switch (step) {
        case 0: {
            void *const buffers[] = {
                in[0], // ids
                in[2], // table
                work + 3584, // normed
            };
            result = device(ascfuse_k0_gather_sum_sqrt(stream, dims, buffers, nullptr, status + 0 * status_words), "k0_gather_sum_sqrt");
            break;
        }
        case 1: {
            const int64_t shapes[] = {dim_T, 40, 40, 24, dim_T, 24};
            const ascfuse_tensor tensors[] = {
                {work + 3584, ASCFUSE_F32, 2, shapes + 0},
                {in[1], ASCFUSE_F32, 2, shapes + 2},
                {work + (floor_div(dim_T * 5 + 15, 16) * 512 + 3584), ASCFUSE_F32, 2, shapes + 4},
            };
            result = call_out(library, stream, {0, "logits", "MatMul", "{}", 2, 1, tensors, tensors + 2});
            break;
        }
        case 2: {
            void *const buffers[] = {
                work + (floor_div(dim_T * 5 + 15, 16) * 512 + 3584), // logits
                constants + 0, // bias
                outputs[0], // y
            };
            result = device(ascfuse_k1_max_exp_sum(stream, dims, buffers, nullptr, nullptr), "k1_max_exp_sum");
            break;
        }
        default: return fail(ASCFUSE_BAD_ARGUMENT, "the model has no step of that number");
        }
    }
    return result;
}

int ascfuse_wait(void *stream, [[maybe_unused]] void *workspace) {
    using namespace ascfuse_host;
    std::vector<int32_t> status(status_words * checked_launches);
    const size_t bytes = status.size() * sizeof(int32_t);
    int result = device(aclrtSynchronizeStream(stream), "aclrtSynchronizeStream");
    if (!result) result = device(aclrtMemcpy(status.data(), bytes, workspace, bytes, ACL_MEMCPY_DEVICE_TO_HOST), "aclrtMemcpy");
    constexpr int slot_words = 16; // Each core has a slot of its own.
    for (int word = 0; word < status_words * checked_launches && !result; word += slot_words) {
        if (status[word] == 0) continue;
        snprintf(message, sizeof message, "node `%s`: an index is out of range", checked_node(word / status_words, status[word]));
        return ASCFUSE_BAD_INDEX;
    }
    return result;
}
