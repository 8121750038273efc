// How a model's library hands its compiled kernels to `runtime.cpp`.
#pragma once
#include <initializer_list>

namespace host_runtime {

struct Image {
    const char *begin, *end;
};

// A library has one of these. When it is unloaded, its kernels and variables leave the GPU.
struct Cubins {
    Cubins(std::initializer_list<Image> images);
    ~Cubins();
};

} // namespace host_runtime
