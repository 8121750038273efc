// How many values a SIMD function keeps in registers at once, and whether the device has room for them.
//
// A value lives from its write to its last read, in the order in which the function runs. Masks are not counted.
#pragma once

#include <cstdint>
#include <vector>

namespace ascsim {

class Liveness {
public:
    void begin();
    // Numbers a new value. Number 0 stands for a register that was never written.
    uint32_t write();
    void read(uint32_t value);
    // The vendor's code for the current call needs this many registers besides its operands.
    void borrow(uint32_t registers) { moments_.back().borrowed = registers; }
    void require_room() const;

private:
    // The time from the write of one value to that of the next.
    struct Moment {
        // One past the last moment in which this one's value is read.
        uint32_t read_until;
        uint32_t borrowed;
    };

    uint32_t most_at_once() const;

    std::vector<Moment> moments_;
};

}  // namespace ascsim
