#include "fiber.h"

#include <sys/mman.h>
#include <ucontext.h>

#include "fault.h"

namespace ascsim {

Fiber *Fiber::current_ = nullptr;

Fiber::Fiber(size_t stack_bytes) : stack_bytes_(stack_bytes) {
    constexpr size_t GUARD = 64 << 10;
    void *mapped = mmap(nullptr, GUARD + stack_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    stack_ = (char *)mapped + GUARD;
    if (mapped == MAP_FAILED || mprotect(stack_, stack_bytes, PROT_READ | PROT_WRITE) != 0) {
        fail(Fault::Setup, "the host has no memory left for a stack");
    }
}

bool Fiber::start(void (*job)()) {
    job_ = job;
    return resume();
}

// A context gets us onto the stack once. After that jumps do, because they need no system call.
bool Fiber::resume() {
    parent_ = current_;
    current_ = this;
    if (_setjmp(outside_)) return job_ == nullptr;
    if (entered_) _longjmp(inside_, 1);
    entered_ = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stack_, 0, stack_bytes_};
    context.uc_link = nullptr;
    makecontext(&context, work, 0);
    setcontext(&context);
    fail(Fault::Setup, "the host cannot switch stacks");
}

void Fiber::yield() {
    if (_setjmp(current_->inside_)) return;
    Fiber *leaving = current_;
    current_ = leaving->parent_;
    _longjmp(leaving->outside_, 1);
}

void Fiber::work() {
    for (;;) {
        current_->job_();
        current_->job_ = nullptr;
        yield();
    }
}

}  // namespace ascsim
