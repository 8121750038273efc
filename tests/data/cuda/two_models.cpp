// Drives two compiled models through model.h, linked into one program, on the CUDA emulation.
//   lookup: y = table[ids] + [1, 2, 3, 4, 5, 6, 7, 8], with table [V, 8] and ids [N]
//   dense:  y = relu(x @ w), with x [N, 2] and w [2, 2]
#include <cstdio>
#include <cstring>

#include "dense/model.h"
#include "lookup/model.h"

#define EXPECT(condition) \
    if (!(condition)) return std::printf("line %d: %s\n", __LINE__, #condition), 1

static int matmul(void *calls, void *, const dense_call *call) {
    ++*static_cast<int *>(calls);
    EXPECT(!std::strcmp(call->op, "MatMul") && !std::strcmp(call->node, "product \"1\""));
    EXPECT(call->input_count == 2 && call->output_count == 1 && call->inputs[0].dtype == DENSE_F32);
    const float *x = static_cast<float *>(call->inputs[0].data), *w = static_cast<float *>(call->inputs[1].data);
    float *y = static_cast<float *>(call->outputs[0].data);
    for (int i = 0; i < call->outputs[0].shape[0] * 2; ++i) y[i] = x[i / 2 * 2] * w[i % 2] + x[i / 2 * 2 + 1] * w[2 + i % 2];
    return 0;
}

int main() {
    alignas(512) static char workspace[4096];
    alignas(16) float table[1 + 16], y[1 + 24];
    int32_t ids[] = {1, -2, 0};
    const int64_t dims[] = {3, 2}, negative[] = {-1, 2}, vast[] = {int64_t(1) << 55, 2}, no_table[] = {3, 0};
    int64_t shape[2];
    EXPECT(lookup_output_shape(dims, 0, shape) == 2 && shape[0] == 3 && shape[1] == 8);
    EXPECT(lookup_output_shape(dims, 1, shape) == -1);
    EXPECT(lookup_workspace_bytes(negative) == -1 && std::strstr(lookup_error(), "`N`"));
    EXPECT(lookup_workspace_bytes(vast) == -1 && std::strstr(lookup_error(), "over the limit"));

    // Tensors that are not aligned to 16 bytes take another variant.
    for (int skew = 0; skew < 2; ++skew) {
        for (int i = 0; i < 16; ++i) table[skew + i] = 10 * i;
        const void *inputs[] = {table + skew, ids};
        void *outputs[] = {y + skew};
        EXPECT(lookup_launch(nullptr, no_table, inputs, outputs, workspace, nullptr) == LOOKUP_BAD_ARGUMENT);
        ids[2] = 2;
        EXPECT(lookup_launch(nullptr, dims, inputs, outputs, workspace, nullptr) == LOOKUP_OK);
        EXPECT(lookup_wait(nullptr, workspace) == LOOKUP_BAD_INDEX && std::strstr(lookup_error(), "`rows`"));
        ids[2] = 0;
        EXPECT(lookup_launch(nullptr, dims, inputs, outputs, workspace, nullptr) == LOOKUP_OK);
        EXPECT(lookup_wait(nullptr, workspace) == LOOKUP_OK);
        EXPECT(y[skew] == 81 && y[skew + 15] == 78 && y[skew + 17] == 12);
    }

    const float x[] = {1, 2, -3, 1}, w[] = {1, 0, 0, 2};
    const int64_t rows = 2;
    const void *inputs[] = {x, w};
    void *outputs[] = {y};
    int calls = 0;
    const dense_library library = {matmul, &calls};
    EXPECT(dense_workspace_bytes(&rows) <= int64_t(sizeof workspace));
    EXPECT(dense_launch(nullptr, &rows, inputs, outputs, workspace, nullptr) == DENSE_BAD_ARGUMENT);
    EXPECT(dense_launch(nullptr, &rows, inputs, outputs, workspace, &library) == DENSE_OK && calls == 1);
    EXPECT(y[0] == 1 && y[1] == 4 && y[2] == 0 && y[3] == 2);
}
