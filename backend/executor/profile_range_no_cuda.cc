#include "backend/executor/profile_range.h"

namespace winnow {

ProfileRange::ProfileRange(const char* /*name*/) {}
ProfileRange::~ProfileRange() = default;

}  // namespace winnow
