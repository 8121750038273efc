// Stacks that can be left and resumed, for blocks and threads that wait for each other. Everything runs on one
// thread of the host, in a fixed order, so every run gives the same values and the same first fault.
#pragma once

#include <setjmp.h>

#include <cstddef>

namespace ascsim {

class Fiber {
public:
    explicit Fiber(size_t stack_bytes);
    Fiber(const Fiber &) = delete;

    // Both return when the job ends (true) or yields (false).
    bool start(void (*job)());
    bool resume();
    static void yield();
    bool is_busy() const { return job_; }

    // Null on the host's own stack.
    static Fiber *current() { return current_; }
    bool holds(const void *address) const { return address >= stack_ && address < stack_ + stack_bytes_; }

private:
    static void work();
    static Fiber *current_;
    char *stack_;
    size_t stack_bytes_;
    bool entered_ = false;
    void (*job_)() = nullptr;
    Fiber *parent_ = nullptr;
    jmp_buf inside_, outside_;
};

}  // namespace ascsim
