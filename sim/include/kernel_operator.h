// The Ascend C API as the simulator offers it. These headers only name types and forward calls: every check and all
// arithmetic is in the prebuilt runtime (`sim/src`), so that a kernel compiles quickly and still runs fast.
#ifndef ASCSIM_KERNEL_OPERATOR_H
#define ASCSIM_KERNEL_OPERATOR_H

#include "ascsim/cube.h"
#include "ascsim/dma.h"
#include "ascsim/fixpipe.h"
#include "ascsim/launch.h"
#include "ascsim/queue.h"
#include "ascsim/reg_compute.h"
#include "ascsim/reg_memory.h"
#include "ascsim/system.h"
#include "ascsim/unfold.h"
#include "ascsim/vector.h"

#endif
