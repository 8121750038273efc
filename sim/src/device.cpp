#include "device.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <initializer_list>

#include "ascsim/launch.h"
#include "fault.h"

namespace ascsim {

Device device;

namespace {

const char *setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : nullptr;
}

// A description is a list of `name=number`, separated by commas. ASCFUSE_SIM_DEVICE overrides any of them.
double field(const char *description, const char *name) {
    const size_t length = strlen(name);
    for (const char *list : {setting("ASCFUSE_SIM_DEVICE"), description}) {
        for (const char *at = list; at && (at = strstr(at, name)); at += length) {
            if ((at == list || at[-1] == ',') && at[length] == '=') return atof(at + length + 1);
        }
    }
    fail(Fault::Setup, "the description of the device lacks `%s`", name);
}

[[gnu::constructor]] void read_switches() {
    device.estimate_only = setting("ASCFUSE_SIM_ESTIMATE");
    device.idle_card = setting("ASCFUSE_SIM_IDLE");
    device.auto_sync = setting("ASCFUSE_SIM_AUTO_SYNC");
    device.stats_path = setting("ASCFUSE_SIM_STATS");
    device.trace_path = setting("ASCFUSE_SIM_TRACE");
}

}  // namespace

bool describe_device(const char *description) {
    if (device.arch && device.arch != field(description, "arch")) {
        fail(Fault::Setup, "one program holds kernels for two architectures");
    }
#define ASCSIM_READ_SIZE(name) device.name = field(description, #name);
#define ASCSIM_READ_COST(name) device.costs.name = field(description, #name);
    ASCSIM_SIZES(ASCSIM_READ_SIZE)
    ASCSIM_COSTS(ASCSIM_READ_COST)
    catch_crashes();
    return true;
}

void require_3510(const char *what) {
    if (!device.is_3510()) fail(Fault::Unsupported, "dav-%u has no %s", device.arch, what);
}

uint8_t *map_at(uintptr_t address, uint64_t bytes) {
    void *mapped = mmap((void *)address, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == (void *)address) return (uint8_t *)mapped;
    if (mapped != MAP_FAILED) munmap(mapped, bytes);
    return nullptr;
}

}  // namespace ascsim
