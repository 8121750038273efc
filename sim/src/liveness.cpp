#include "liveness.h"

#include "device.h"
#include "fault.h"

namespace ascsim {

void Liveness::begin() { moments_.assign(1, Moment{}); }

uint32_t Liveness::write() {
    const uint32_t value = moments_.size();
    moments_.push_back({value, 0});
    return value;
}

void Liveness::read(uint32_t value) {
    if (value != 0 && value < moments_.size()) moments_[value].read_until = moments_.size();
}

uint32_t Liveness::most_at_once() const {
    std::vector<uint32_t> deaths(moments_.size() + 1);
    uint32_t alive = 0;
    uint32_t most = 0;
    for (uint32_t now = 0; now < moments_.size(); now++) {
        const Moment &moment = moments_[now];
        deaths[moment.read_until]++;
        alive = alive + 1 - deaths[now];
        most = larger(most, alive + moment.borrowed);
    }
    return most;
}

void Liveness::require_room() const {
    // The vendor gives 32 registers, and bisheng refuses to spill more than 6144 bytes.
    constexpr uint32_t REGISTERS = 32;
    constexpr uint32_t ON_STACK = 6144 / VECTOR;
    const uint32_t most = most_at_once();
    if (most <= REGISTERS + ON_STACK) return;
    fail(Fault::Unsupported,
         "a vector function needs %u registers at once, but has only %u and room for %u more on its stack; "
         "split it, or if ascfuse generated it, compile the model again",
         most, REGISTERS, ON_STACK);
}

}  // namespace ascsim
