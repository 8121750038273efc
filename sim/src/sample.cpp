// An estimate starts with a few blocks, spread evenly. Where two neighbours did unlike work, the change lies between
// them, so it runs the block halfway. It also fills the other gaps for as long as that is cheap, since a launch of
// light blocks may hide a heavy one anywhere.
#include "sample.h"

#include <cmath>
#include <numeric>

namespace ascsim {
namespace {

constexpr uint32_t FIRST_BLOCKS = 4;
// Enough to find two changes among 64 blocks exactly.
constexpr size_t MOST_HEAVY_BLOCKS = 16;
constexpr size_t MOST_LIGHT_BLOCKS = 128;
// Blocks whose pipes are busy for this many cycles in all take a fraction of a second to simulate.
constexpr double CHEAP_CYCLES = 150'000;
// Blocks are alike if no pipe's work differs by more than this share of the busiest pipe's.
constexpr double ALIKE = 0.08;

struct Work {
    double cycles[TRACKS] = {};

    explicit Work(const BlockRecord &block) {
        for (const Instruction &instruction : block.instructions) {
            cycles[track_of(instruction.member, PIPE_S)] += instruction.scalar;
            cycles[instruction.track()] += instruction.busy;
        }
    }
    double total() const { return std::accumulate(cycles, cycles + TRACKS, 0.0); }
};

// From 0 for the same work to 1.
double difference(const Work &a, const Work &b) {
    double widest = 0, busiest = 1;
    for (int pipe = 0; pipe < TRACKS; pipe++) {
        widest = larger(widest, std::fabs(a.cycles[pipe] - b.cycles[pipe]));
        busiest = larger(busiest, larger(a.cycles[pipe], b.cycles[pipe]));
    }
    return widest / busiest;
}

}  // namespace

Sample::Sample(uint32_t launched, bool may_skip) {
    const uint32_t count = may_skip ? smaller(launched, FIRST_BLOCKS) : launched;
    auto nth = [&](uint64_t i) { return i == count ? launched : uint32_t(i * (launched - 1) / larger(count - 1, 1u)); };
    for (uint32_t i = 0; i < count; i++) blocks.push_back({nth(i), nth(i + 1) - nth(i), {}, {}});
}

BlockRecord *Sample::extend() {
    if (blocks.size() >= MOST_LIGHT_BLOCKS) return nullptr;
    const std::vector<Work> work(blocks.begin(), blocks.end());
    double spent = 0;
    for (const Work &done : work) spent += done.total();
    const bool is_cheap = spent < CHEAP_CYCLES;
    if (!is_cheap && blocks.size() >= MOST_HEAVY_BLOCKS) return nullptr;

    size_t before = 0;
    double most_doubt = 0;
    for (size_t i = 0; i + 1 < blocks.size(); i++) {
        const double unlike = difference(work[i], work[i + 1]);
        if (unlike <= ALIKE && !is_cheap) continue;
        const double doubt = (blocks[i].copies - 1) * larger(unlike, ALIKE);
        if (doubt <= most_doubt) continue;
        before = i;
        most_doubt = doubt;
    }
    if (most_doubt == 0) return nullptr;

    const uint32_t gap = blocks[before].copies;
    blocks[before].copies = gap / 2;
    const BlockRecord halfway = {blocks[before].block + gap / 2, gap - gap / 2, {}, {}};
    return &*blocks.insert(blocks.begin() + before + 1, halfway);
}

}  // namespace ascsim
