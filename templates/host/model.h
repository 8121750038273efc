// The interface of a model compiled by ascfuse for {{ target }}. plan.json describes the same model as data.
//
{{ summary }}
#ifndef {{ upper }}_MODEL_H
#define {{ upper }}_MODEL_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// What the functions below return.
enum {
    {{ upper }}_OK = 0,
    {{ upper }}_BAD_ARGUMENT = 1,
    {{ upper }}_BAD_INDEX = 2,
    {{ upper }}_LIBRARY_FAILED = 3,
    {{ upper }}_DEVICE_FAILED = 4
};

enum {
{%- for dtype in dtypes %}
    {{ upper }}_{{ dtype }}{% if !loop.last %},{% endif %}
{%- endfor %}
};

// A dense, row-major tensor in device memory. An optional operand that is left out has null `data`,
// and so has a result that nothing reads.
typedef struct {
    void *data;
    int dtype;
    int rank;
    const int64_t *shape;
} {{ prefix }}_tensor;

// An ONNX operator that the caller runs, with its operands in their ONNX positions.
typedef struct {
    int index; // Its position in `library_calls` of plan.json.
    const char *node;
    const char *op;
    const char *attributes; // A JSON object.
    int input_count;
    int output_count;
    const {{ prefix }}_tensor *inputs;
    const {{ prefix }}_tensor *outputs;
} {{ prefix }}_call;

// `run` enqueues the operator on the stream, or waits for the stream and then does it. It returns 0 on success.
// The call and its shapes are valid only until it returns.
typedef struct {
    int (*run)(void *context, void *stream, const {{ prefix }}_call *call);
    void *context;
} {{ prefix }}_library;

// Returns -1 if the model cannot take these dimensions.
int64_t {{ prefix }}_workspace_bytes(const int64_t *dims);

// Returns the rank, or -1. `shape` may be null.
int {{ prefix }}_output_shape(const int64_t *dims, int output, int64_t *shape);

// Enqueues the model and does not wait. All pointers are device memory, and no output may overlap another tensor.
// An output that is written into an input is that input's pointer, or null.
// The workspace is aligned as the device's allocator aligns, and may hold anything.
// `library` may be null for a model without library calls.
int {{ prefix }}_launch(void *stream, const int64_t *dims, const void *const *inputs, void *const *outputs,
    void *workspace, const {{ prefix }}_library *library);

// The same for `count` of the steps in plan.json, for timing and debugging. Start at step 0 and keep the workspace.
int {{ prefix }}_launch_steps(void *stream, const int64_t *dims, const void *const *inputs, void *const *outputs,
    void *workspace, const {{ prefix }}_library *library, int first, int count);

// A model whose weights are on the device, so that the caller need not pass them.
typedef struct {{ prefix }}_model {{ prefix }}_model;

// Copies the weights of the bundle in `folder` to the current device. A file that is missing, truncated or another
// model's gives {{ upper }}_BAD_ARGUMENT, and so does a model that was compiled without --bundle.
int {{ prefix }}_load(const char *folder, {{ prefix }}_model **model);

// The same from host memory, for any model. `constants` are in the order of plan.json.
int {{ prefix }}_load_constants(const void *const *constants, {{ prefix }}_model **model);

// As {{ prefix }}_launch, with only the model's own inputs. It allocates nothing, copies nothing from the host and
// never waits, so it can be captured in a graph. Several streams may run one model at once, each with its own
// workspace.
int {{ prefix }}_run(const {{ prefix }}_model *model, void *stream, const int64_t *dims, const void *const *inputs,
    void *const *outputs, void *workspace, const {{ prefix }}_library *library);

// Gives the weights back. No run may be under way. Null is allowed.
int {{ prefix }}_free({{ prefix }}_model *model);

// Waits for the stream, and reports an index that was out of range, or a fixed input that had another value.
{%- if cuda %}
// For indices, the report covers the launches with this stream and this workspace since their last wait.
{%- else %}
// The report covers the last launch with this workspace, which must not have been used for anything else since.
{%- endif %}
int {{ prefix }}_wait(void *stream, void *workspace);

// Optional: gives back the little host memory that {{ prefix }}_launch keeps. No launch may be under way; a later
// one is fine.
int {{ prefix }}_release(void);

// Why the calling thread's last call failed, with the name of the node.
const char *{{ prefix }}_error(void);

#ifdef __cplusplus
}
#endif

#endif
