// Which blocks of a launch are run. An estimate runs only some, and lets each stand for those up to the next.
#pragma once

#include <vector>

#include "timing.h"

namespace ascsim {

class Sample {
public:
    // In the order of their numbers. The first and the last of the launch are always among them.
    std::vector<BlockRecord> blocks;

    Sample(uint32_t launched, bool may_skip);

    // Once all its blocks have run: adds the one that would tell most, or gives null if the sample is good enough.
    BlockRecord *extend();
};

}  // namespace ascsim
