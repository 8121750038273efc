// Starting kernels and vector functions, and what the rewritten parts of a source file call.
#ifndef ASCSIM_LAUNCH_H
#define ASCSIM_LAUNCH_H

#include "ascsim/base.h"

struct dim3 {
    uint32_t x, y, z;
    constexpr dim3(uint32_t x = 1, uint32_t y = 1, uint32_t z = 1) : x(x), y(y), z(z) {}
};

namespace ascsim {

struct Body {
    void (*run)(void *closure);
    void *closure;
};
template <class F> void run_closure(void *closure) { (*static_cast<F *>(closure))(); }

struct LaunchShape {
    uint64_t blocks;
    uint64_t dynamic_ub_bytes;
    void *stream;
    template <class N, class B = int>
    LaunchShape(N blocks, B bytes = 0, void *stream = nullptr) : blocks(blocks), dynamic_ub_bytes(0), stream(stream) {
        if constexpr (!same<B, decltype(nullptr)>) dynamic_ub_bytes = bytes;
    }
};

bool describe_device(const char *description);
void check_kernel_pointer(const volatile void *pointer);
void run_kernel(const char *name, const LaunchShape &shape, Body body);
void run_simt_function(dim3 threads, Body body);

// The rewriter puts one of these first in each function that has the qualifier.
// A SIMD function may also be called directly, so it is this scope that starts it.
struct SimdScope {
    SimdScope();
    ~SimdScope();
};
void enter_simt_function(uint32_t launch_bound = 1024);
// False if the launch has only now learnt which cores the kernel needs; it then starts again on those.
bool enter_kernel(uint32_t cube_cores, uint32_t vector_cores, bool is_mix = true);
// And this one first in each block of SIMT code.
void count_simt_work(uint32_t operations, uint32_t divisions);

// For `__ubuf__ T a[n]`, where `key` is the same each time the declaration is reached, and `extern __ubuf__ T a[]`.
void *static_ub(const void *key, size_t bytes);
void *dynamic_ub();

template <class T> void check_kernel_argument(const T &argument) {
    if constexpr (is_pointer<T>) check_kernel_pointer(argument);
}

// `k<<<shape>>>(arguments)` becomes `Launch("k", [&](auto... a) { k(a...); }, {shape})(arguments)`.
template <class Kernel> struct Launch {
    const char *name;
    Kernel kernel;
    LaunchShape shape;
    Launch(const char *name, Kernel kernel, LaunchShape shape) : name(name), kernel(kernel), shape(shape) {}
    template <class... Arguments> void operator()(Arguments... arguments) {
        (check_kernel_argument(arguments), ...);
        auto block = [&] { kernel(arguments...); };
        run_kernel(name, shape, {run_closure<decltype(block)>, &block});
    }
};

template <class T> inline constexpr bool is_plain = !__is_class(T) || type_of<T> != OtherType;
template <class T> inline constexpr bool is_plain<T &> = false;
template <class... Parameters> constexpr bool takes_plain_values(void (*)(Parameters...)) {
    return (is_plain<Parameters> && ...);
}

}  // namespace ascsim

template <auto function, class... Arguments> void asc_vf_call(Arguments... arguments) {
    static_assert(ascsim::takes_plain_values(function), "a vector function takes only UB pointers and scalars");
    ascsim::SimdScope scope;
    function(arguments...);
}

template <auto function, class... Arguments> void asc_vf_call(dim3 threads, Arguments... arguments) {
    auto call = [&] { function(arguments...); };
    ascsim::run_simt_function(threads, {ascsim::run_closure<decltype(call)>, &call});
}

#endif
