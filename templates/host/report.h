// A launch leaves a report on the device, which the wait reads.
constexpr int report_words = {{ report_words }};
constexpr size_t report_bytes = report_words * sizeof(int32_t);
{%- if !checked.is_empty() %}

// It starts with a status for each kernel that checks indices: the number, from 1, of a check that failed.
constexpr int checked_launches = {{ checked.len() }};
constexpr int status_words = {{ status_words }};
{%- if !cuda %}
constexpr int slot_words = {{ slot_words }}; // Each core has a slot of its own.
{%- endif %}

const char *checked_node(int launch, int32_t check) {
{%- for check in checked.iter().flatten() %}
{{ check }}
{%- endfor %}
    return "unknown";
}
{%- endif %}
{%- if !fixed.is_empty() %}

// It holds a copy of each input whose value was fixed when the model was compiled.
struct FixedInput {
    int position;
    int word;
    size_t bytes;
    const char *value;
    const char *complaint;
};
const FixedInput fixed_inputs[] = {
{%- for input in fixed %}
{{ input }}
{%- endfor %}
};
{%- endif %}

int examine(const int32_t *report) {
{%- if !fixed.is_empty() %}
    for (const FixedInput &input : fixed_inputs) {
        if (memcmp(report + input.word, input.value, input.bytes) != 0) {
            return fail({{ upper }}_BAD_ARGUMENT, input.complaint);
        }
    }
{%- endif %}
{%- if !checked.is_empty() %}
    for (int word = 0; word < status_words * checked_launches; word += {% if cuda %}status_words{% else %}slot_words{% endif %}) {
        if (report[word] == 0) continue;
        snprintf(message, sizeof message, "node `%s`: an index is out of range",
            checked_node(word / status_words, report[word]));
        return {{ upper }}_BAD_INDEX;
    }
{%- endif %}
    return {{ upper }}_OK;
}
