// A loaded model: the weights on the device, in one allocation.
struct {{ prefix }}_model {
    char *weights;
    char *small_constants;
};

namespace {{ prefix }}_host {

struct Weight {
    size_t offset, bytes;
};
constexpr int input_count = {{ weights.input_count }};
constexpr int weight_count = {{ weights.places.len() }};
constexpr size_t weight_bytes = {{ weights.bytes }};
// The last entry only keeps the list from being empty.
const Weight weights[] = {
{%- for place in weights.places %}
    {{ "{" }}{{ place.offset }}, {{ place.bytes }}},
{%- endfor %}
    {weight_bytes, 0},
};

} // namespace {{ prefix }}_host

int {{ prefix }}_load_constants(const void *const *constants, {{ prefix }}_model **model) {
    using namespace {{ prefix }}_host;
    if (!model) return fail({{ upper }}_BAD_ARGUMENT, "`model` is null");
    *model = nullptr;
    for (int at = 0; at < weight_count; ++at) {
        if (!constants || !constants[at]) {
            return fail({{ upper }}_BAD_ARGUMENT, "`constants` lacks one that plan.json lists");
        }
    }
    int result = prepare();
    void *memory = nullptr;
    char *small_constants = nullptr;
{%- if inlined.is_empty() || cuda %}
    if (!result && weight_count > 0) result = allocate(&memory, weight_bytes);
{%- if !inlined.is_empty() %}
    if (!result) result = locate_constants(&small_constants);
{%- endif %}
{%- else %}
    if (!result) result = allocate(&memory, weight_bytes + sizeof inlined);
    if (!result) {
        small_constants = static_cast<char *>(memory) + weight_bytes;
        result = upload(small_constants, inlined, sizeof inlined);
    }
{%- endif %}
    for (int at = 0; at < weight_count && !result; ++at) {
        result = upload(static_cast<char *>(memory) + weights[at].offset, constants[at], weights[at].bytes);
    }
    if (result) {
        if (memory) (void)deallocate(memory);
        return result;
    }
    *model = new {{ prefix }}_model{static_cast<char *>(memory), small_constants};
    return {{ upper }}_OK;
}

int {{ prefix }}_run(const {{ prefix }}_model *model, void *stream, const int64_t *dims, const void *const *inputs,
    void *const *outputs, void *workspace, const {{ prefix }}_library *library) {
    using namespace {{ prefix }}_host;
    if (!model) return fail({{ upper }}_BAD_ARGUMENT, "`model` is null");
    if (input_count > 0 && !inputs) return fail({{ upper }}_BAD_ARGUMENT, "`inputs` is null");
    const void *all[input_count + weight_count + 1] = {};
    for (int at = 0; at < input_count; ++at) all[at] = inputs[at];
    for (int at = 0; at < weight_count; ++at) all[input_count + at] = model->weights + weights[at].offset;
    return enqueue(stream, dims, all, outputs, workspace, library, 0, {{ steps.len() }}, model->small_constants);
}

int {{ prefix }}_free({{ prefix }}_model *model) {
    using namespace {{ prefix }}_host;
    void *memory = model ? model->weights : nullptr;
    delete model;
    return memory ? device(deallocate(memory), "freeing the weights") : {{ upper }}_OK;
}
