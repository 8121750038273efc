// The interface of a model compiled by ascfuse for ascend910b. plan.json describes the same model as data.
//
// dims[0]  T
// inputs[0]  ids: i64 [T]
// inputs[1]  w: f32 [40, 24]
// inputs[2]  table: f32 [8, 40]
// outputs[0]  y: f32 [T, 24]
#ifndef ASCFUSE_MODEL_H
#define ASCFUSE_MODEL_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// What the functions below return.
enum {
    ASCFUSE_OK = 0,
    ASCFUSE_BAD_ARGUMENT = 1,
    ASCFUSE_BAD_INDEX = 2,
    ASCFUSE_LIBRARY_FAILED = 3,
    ASCFUSE_DEVICE_FAILED = 4
};

enum {
    ASCFUSE_F32,
    ASCFUSE_F16,
    ASCFUSE_BF16,
    ASCFUSE_I8,
    ASCFUSE_I16,
    ASCFUSE_I32,
    ASCFUSE_I64,
    ASCFUSE_U8,
    ASCFUSE_U16,
    ASCFUSE_U32,
    ASCFUSE_U64,
    ASCFUSE_BOOL
};

// A dense, row-major tensor in device memory. An optional operand that is left out has null `data`.
typedef struct {
    void *data;
    int dtype;
    int rank;
    const int64_t *shape;
} ascfuse_tensor;

// An ONNX operator that the caller runs, with its operands in their ONNX positions.
typedef struct {
    int index; // Its position in `library_calls` of plan.json.
    const char *node;
    const char *op;
    const char *attributes; // A JSON object.
    int input_count;
    int output_count;
    const ascfuse_tensor *inputs;
    const ascfuse_tensor *outputs;
} ascfuse_call;

// `run` enqueues the operator on the stream, or waits for the stream and then does it. It returns 0 on success.
// The call and its shapes are valid only until it returns.
typedef struct {
    int (*run)(void *context, void *stream, const ascfuse_call *call);
    void *context;
} ascfuse_library;

// Returns -1 if the model cannot take these dimensions.
int64_t ascfuse_workspace_bytes(const int64_t *dims);

// Returns the rank, or -1. `shape` may be null.
int ascfuse_output_shape(const int64_t *dims, int output, int64_t *shape);

// Enqueues the model and does not wait. All pointers are device memory, and no output may overlap another tensor.
// The workspace is aligned as the device's allocator aligns, and may hold anything.
// `library` may be null for a model without library calls.
int ascfuse_launch(void *stream, const int64_t *dims, const void *const *inputs, void *const *outputs,
    void *workspace, const ascfuse_library *library);

// The same for `count` of the steps in plan.json, for timing and debugging. Start at step 0 and keep the workspace.
int ascfuse_launch_steps(void *stream, const int64_t *dims, const void *const *inputs, void *const *outputs,
    void *workspace, const ascfuse_library *library, int first, int count);

// Waits for the stream, and reports an index that was out of range.
int ascfuse_wait(void *stream, void *workspace);

// Why the calling thread's last call failed, with the name of the node.
const char *ascfuse_error(void);

#ifdef __cplusplus
}
#endif

#endif
