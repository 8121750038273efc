// Faults: what a kernel did wrong, and at which line of its source.
#pragma once

#include <cstdint>

namespace ascsim {

#define ASCSIM_FAULTS(X)                                                                                   \
    X(UbOverflow, "ub-overflow") X(OutOfBounds, "out-of-bounds") X(Misaligned, "misaligned")               \
    X(Uninitialised, "uninitialised") X(MissingSync, "missing-sync") X(UnmatchedSync, "unmatched-sync")    \
    X(CoreRace, "core-race") X(ThreadRace, "thread-race") X(StaleCache, "stale-cache") X(Overlap, "overlap") \
    X(BadParameter, "bad-parameter") X(Unsupported, "unsupported") X(WrongContext, "wrong-context")        \
    X(Crash, "crash") X(Leak, "leak") X(Setup, "setup")
#define ASCSIM_FAULT_ENUMERATOR(name, text) name,
enum class Fault { ASCSIM_FAULTS(ASCSIM_FAULT_ENUMERATOR) };

// A place in the kernel's source, kept as return addresses until a report needs its line. 0 is nowhere.
using Site = uint32_t;
Site current_site();

[[noreturn, gnu::format(printf, 2, 3)]] void fail(Fault fault, const char *format, ...);
// Also shows the earlier half of a conflict.
[[noreturn, gnu::format(printf, 3, 4)]] void fail(Fault fault, Site earlier, const char *format, ...);
void require_range(const char *name, int64_t value, int64_t least, int64_t most);
// Turns signals into faults.
void catch_crashes();

// Why a value is undefined. Such a value may travel; it is a fault only once it has an effect.
using Origin = uint8_t;
constexpr Origin DEFINED = 0, UNWRITTEN_UB = 1, UNWRITTEN_REGISTER = 2, SOME_BITS = 3, UNWRITTEN_CUBE = 4;
// `cause` must be a literal, and completes "the value is undefined: ...".
Origin origin_here(const char *cause, Fault fault = Fault::Uninitialised);
void forget_origins();
[[noreturn]] void fail_undefined(Origin origin, const char *effect);

}  // namespace ascsim
