// What is precompiled, and put before every kernel file.
#include "acl/acl.h"
#include "kernel_operator.h"
#include "simt_api/asc_simt.h"
