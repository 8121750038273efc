// The C interface of the ascfuse compiler. Generated from src/ffi.rs; do not edit.

#ifndef ASCFUSE_H
#define ASCFUSE_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

// The call succeeded.
#define ASCFUSE_RESULT_OK 0

// A fault in ascfuse itself.
#define ASCFUSE_RESULT_INTERNAL 1

// The model, the options or a path is invalid or unsupported.
#define ASCFUSE_RESULT_BAD_INPUT 2

// A compiled model, or the reason why there is none. The text and bytes that it lends live as long as it does.
typedef struct ascfuse_result ascfuse_result;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0".
const char *ascfuse_version(void);

// Compiles an ONNX or JSON model. `options` is a JSON object (see docs/library.md), or null for the defaults.
// The result is never null; release it with `ascfuse_result_free`.
//
// # Safety
// `model` must hold `model_bytes` bytes, and `options` must end in a zero byte.
struct ascfuse_result *ascfuse_compile(const uint8_t *model, size_t model_bytes, const char *options);

// One of the `ASCFUSE_RESULT_` codes.
int ascfuse_result_status(const struct ascfuse_result *result);

// What went wrong; empty after a success. `ascfuse_result_write` replaces it.
const char *ascfuse_result_message(const struct ascfuse_result *result);

// The text of plan.json, or null after a failure.
const char *ascfuse_result_plan(const struct ascfuse_result *result);

// The number of files: kernels, host code, model.h, CMakeLists.txt and plan.json.
size_t ascfuse_result_file_count(const struct ascfuse_result *result);

// A file's name, or null past the last file.
const char *ascfuse_result_file_name(const struct ascfuse_result *result, size_t file);

// A file's text, or null past the last file.
const char *ascfuse_result_file_text(const struct ascfuse_result *result, size_t file);

// The bytes of an entry in the plan's `constants`, which gives their number; null past the last entry.
const uint8_t *ascfuse_result_constant(const struct ascfuse_result *result, size_t constant);

// Writes the files to a folder, as `ascfuse compile` does. Returns the new status.
//
// # Safety
// `folder` must end in a zero byte.
int ascfuse_result_write(struct ascfuse_result *result, const char *folder);

// Releases a result. Null is allowed.
void ascfuse_result_free(struct ascfuse_result *result);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* ASCFUSE_H */
