// The flags by which the cores of one block wait for each other.
#pragma once

#include <vector>

#include "pipes.h"

namespace ascsim {

class CrossCoreFlags {
public:
    void set(uint32_t mode, pipe_t pipe, uint32_t id);
    // Lets the block's other cores run until the flag is there.
    void wait(uint32_t mode, pipe_t pipe, uint32_t id);
    // Whether the flag that a core waits for has come.
    bool can_pass(Member waiter) const;
    void require_all_taken() const;

private:
    static constexpr uint32_t IDS = 16, MOST_PENDING = 15;
    // The sets of one id that one core has sent to another, which has not yet waited for them.
    using Pending = std::vector<Signal>;
    struct Awaited {
        bool is_pairwise;
        uint32_t id;
        // For mode 4.
        Member sender;
    };

    // The cores whose sets a wait would take now, one bit for each; none if it must go on waiting.
    uint32_t senders(Member waiter) const;
    void send(bool is_pairwise, Member to, uint32_t id, const Signal &signal);

    // By whether it is mode 4, which has ids of its own, and by receiver, sender and id.
    Pending pending_[2][MEMBERS][MEMBERS][IDS];
    uint32_t pending_count_ = 0;
    Awaited awaited_[MEMBERS];
};

}  // namespace ascsim
