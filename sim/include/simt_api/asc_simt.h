// The SIMT API. The vendor splits it over several headers; here each of them gives all of it.
#ifndef ASCSIM_ASC_SIMT_H
#define ASCSIM_ASC_SIMT_H

#include "ascsim/simt.h"
#include "ascsim/simt_math.h"

#endif
