{% if let Some(file) = weights_file -%}
namespace {{ prefix }}_host {

// The layout of the bundle's weights. Their header lists them all, with a fingerprint of their values.
constexpr size_t file_bytes = {{ file.bytes }};
constexpr size_t header_bytes = {{ file.header.len() }};
constexpr uint64_t header_hash = {{ file.header_hash() }}u;
const size_t file_offsets[weight_count + 1] = {
{%- for offset in file.offsets %}
    {{ offset }},
{%- endfor %}
};

int refuse_file(const char *path, const char *why) {
    snprintf(message, sizeof message, "`%.800s`: %.200s", path, why);
    return {{ upper }}_BAD_ARGUMENT;
}

// Returns what is wrong with a file of this size, or null. It holds at least the header.
const char *fault_of(const unsigned char *file, size_t bytes) {
    uint64_t hash = 0xcbf29ce484222325u; // FNV-1a
    for (size_t at = 0; at < header_bytes; ++at) hash = (hash ^ file[at]) * 0x100000001b3u;
    if (hash != header_hash || bytes > file_bytes) {
        return "these are not this model's weights; use those that were compiled with it";
    }
    return bytes < file_bytes ? "it is truncated; copy it again" : nullptr;
}

int load_file(const char *path, int descriptor, {{ prefix }}_model **model) {
    struct stat status;
    if (fstat(descriptor, &status) != 0) return refuse_file(path, strerror(errno));
    const size_t bytes = status.st_size;
    if (bytes < header_bytes) return refuse_file(path, "it is truncated, or not this model's weights; copy it again");
    void *mapped = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, descriptor, 0);
    if (mapped == MAP_FAILED) return refuse_file(path, strerror(errno));
    const unsigned char *file = static_cast<const unsigned char *>(mapped);
    const char *fault = fault_of(file, bytes);
    const void *constants[weight_count + 1] = {};
    for (int at = 0; at < weight_count && !fault; ++at) constants[at] = file + file_offsets[at];
    const int result = fault ? refuse_file(path, fault) : {{ prefix }}_load_constants(constants, model);
    munmap(mapped, bytes);
    return result;
}

} // namespace {{ prefix }}_host

int {{ prefix }}_load(const char *folder, {{ prefix }}_model **model) {
    using namespace {{ prefix }}_host;
    if (model) *model = nullptr;
    if (!folder || !model) return fail({{ upper }}_BAD_ARGUMENT, "`folder` or `model` is null");
    char path[PATH_MAX];
    const int length = snprintf(path, sizeof path, "%s/{{ WEIGHTS_FILE }}", *folder ? folder : ".");
    if (length < 0 || length >= PATH_MAX) return refuse_file(folder, strerror(ENAMETOOLONG));
    // Without O_NONBLOCK, opening a pipe would wait for ever.
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return refuse_file(path, strerror(errno));
    const int result = load_file(path, descriptor, model);
    close(descriptor);
    return result;
}
{%- else -%}
int {{ prefix }}_load(const char *, {{ prefix }}_model **model) {
    if (model) *model = nullptr;
    return {{ prefix }}_host::fail({{ upper }}_BAD_ARGUMENT,
        "the model is no bundle; compile it with --bundle, or call {{ prefix }}_load_constants");
}
{%- endif %}
