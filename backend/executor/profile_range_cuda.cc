#include <nvtx3/nvToolsExt.h>

#include "backend/executor/profile_range.h"

namespace winnow {

ProfileRange::ProfileRange(const char* name) { nvtxRangePushA(name); }
ProfileRange::~ProfileRange() { nvtxRangePop(); }

}  // namespace winnow
