#include "fault.h"

#include <dlfcn.h>
#include <elf.h>
#include <execinfo.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <unordered_map>

#include "core.h"

// The linker's marks around this library.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[], _end[];

namespace ascsim {
namespace {

constexpr int FAULT_STATUS = 3;

// Deep enough to get out of the API's own headers.
struct CallChain {
    const void *returns[5];
};
std::vector<CallChain> sites(1);

struct OriginRecord {
    const char *cause;
    Fault fault;
    Site site;
};
std::vector<OriginRecord> origins = {
    {"", Fault::Uninitialised, 0},
    {"nothing has written that part of UB", Fault::Uninitialised, 0},
    {"it comes from a register or mask that was never written", Fault::Uninitialised, 0},
    {"it comes from a comparison of undefined values", Fault::Uninitialised, 0},
    {"it comes from a part of the Cube's memories that nothing has written", Fault::Uninitialised, 0},
    {"it comes from one of many undefined places", Fault::Uninitialised, 0},
};
constexpr size_t FIXED_ORIGINS = 6;

bool in_runtime(const void *address) { return address >= __ehdr_start && address < _end; }

// What addr2line says of a call: "path:line", or nothing.
void look_up(const void *return_address, char (&line)[1024]) {
    line[0] = 0;
    Dl_info image;
    int ends[2];
    if (!dladdr(return_address, &image) || pipe(ends) != 0) return;
    const bool is_relocated = ((const Elf64_Ehdr *)image.dli_fbase)->e_type == ET_DYN;
    char offset[32];
    snprintf(offset, sizeof offset, "%#lx",
             uintptr_t(return_address) - 1 - (is_relocated ? uintptr_t(image.dli_fbase) : 0));
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    pid_t child = 0;
    for (const char *tool : {"addr2line", "llvm-addr2line"}) {
        const char *words[] = {tool, "-e", image.dli_fname, offset, nullptr};
        if (posix_spawnp(&child, tool, &actions, nullptr, (char **)words, environ) == 0) break;
        child = 0;
    }
    close(ends[1]);
    FILE *output = fdopen(ends[0], "r");
    // Warnings may come first; the answer is the last line.
    while (fgets(line, sizeof line, output)) continue;
    fclose(output);
    if (child) waitpid(child, nullptr, 0);
    line[strcspn(line, "\n")] = 0;
    if (char *remark = strstr(line, " (discriminator")) *remark = 0;
}

// Prints the calls that lie in the user's sources, innermost first, and returns how many there were.
int print_calls(const char *label, const void *const *returns, int count, int most) {
    int printed = 0;
    for (int i = 0; i < count && printed < most; i++) {
        char line[1024];
        if (!returns[i] || in_runtime(returns[i])) continue;
        look_up(returns[i], line);
        const char *slash = strrchr(line, '/'), *place = slash ? slash + 1 : line;
        if (!strstr(place, ".asc:") && !strstr(place, ".cpp:")) continue;
        fprintf(stderr, "  %s %s\n", printed++ ? "called from" : label, place);
    }
    return printed;
}

void print_site(const char *label, Site site) { print_calls(label, sites[site].returns, 5, 1); }

[[noreturn]] void report(Fault fault, const char *message, const char *other_label, Site other) {
#define ASCSIM_FAULT_NAME(name, text) text,
    static const char *const names[] = {ASCSIM_FAULTS(ASCSIM_FAULT_NAME)};
    fflush(stdout);
    fprintf(stderr, "simulator fault [%s]: %s\n", names[int(fault)], message);
    void *returns[32];
    const int lines = print_calls("at", returns, backtrace(returns, 32), 4);
    // A thread's own stack ends at its function.
    if (mode == Mode::Simt) print_site(lines ? "called from" : "at", core->now.site);
    print_site(other_label, other);
    if (mode != Mode::Host) {
        fprintf(stderr, "  in kernel %s, block %u", launch.name, core->block);
        if (launch.kind.cube_cores) fprintf(stderr, ", %s", MEMBER_NAMES[core->member]);
        if (mode == Mode::Simt) fprintf(stderr, ", thread %u", current_thread());
        fputc('\n', stderr);
    }
    _exit(FAULT_STATUS);
}

void on_signal(int number, siginfo_t *info, void *) {
    if (number == SIGFPE) fail(Fault::Crash, "an integer division by zero, or one that overflows");
    fail(Fault::Crash, "%s at address %p", strsignal(number), info->si_addr);
}

}  // namespace

Site current_site() {
    const Fiber *fiber = Fiber::current();
    if (!fiber) return 0;
    CallChain chain{};
    uint64_t hash = 0;
    // Kernels and the runtime keep frame pointers: each frame starts with its caller's frame and return address.
    auto *frame = (const void *const *)__builtin_frame_address(0);
    for (int depth = 0; depth < 5 && fiber->holds(frame); frame = (const void *const *)frame[0]) {
        if (in_runtime(frame[1])) {
            if (depth) break;
            continue;
        }
        chain.returns[depth++] = frame[1];
        hash = (hash ^ uintptr_t(frame[1])) * 0x9e3779b97f4a7c15;
    }
    static std::unordered_map<uint64_t, Site> known;
    Site &site = known[hash];
    if (!site) {
        site = sites.size();
        sites.push_back(chain);
    }
    return site;
}

#define ASCSIM_FORMAT_MESSAGE                                \
    char message[512];                                       \
    va_list arguments;                                       \
    va_start(arguments, format);                             \
    vsnprintf(message, sizeof message, format, arguments);   \
    va_end(arguments)

void fail(Fault fault, const char *format, ...) {
    ASCSIM_FORMAT_MESSAGE;
    report(fault, message, "", 0);
}

void fail(Fault fault, Site earlier, const char *format, ...) {
    ASCSIM_FORMAT_MESSAGE;
    report(fault, message, "the earlier one is at", earlier);
}

void require_range(const char *name, int64_t value, int64_t least, int64_t most) {
    if (value < least || value > most) {
        fail(Fault::BadParameter, "%s is %ld; it must be from %ld to %ld", name, value, least, most);
    }
}

void catch_crashes() {
    static char handler_stack[256 << 10];
    const stack_t stack = {handler_stack, 0, sizeof handler_stack};
    sigaltstack(&stack, nullptr);
    struct sigaction action = {};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESETHAND;
    for (int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigaction(number, &action, nullptr);
}

Origin origin_here(const char *cause, Fault fault) {
    const Site site = current_site();
    for (size_t i = FIXED_ORIGINS; i < origins.size(); i++) {
        if (origins[i].site == site && origins[i].cause == cause) return i;
    }
    if (origins.size() > UINT8_MAX) return FIXED_ORIGINS - 1;
    origins.push_back({cause, fault, site});
    return origins.size() - 1;
}

void forget_origins() { origins.resize(FIXED_ORIGINS); }

void fail_undefined(Origin origin, const char *effect) {
    char message[512];
    snprintf(message, sizeof message, "%s is undefined: %s", effect, origins[origin].cause);
    report(origins[origin].fault, message, "the value arose at", origins[origin].site);
}

}  // namespace ascsim
