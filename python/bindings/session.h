#pragma once

#include "python/bindings/bindings.h"
#include "winnow/session.h"

namespace winnow::python {

// From the dict that winnow._options.native_options makes. Its log goes to Python's logging.
SessionOptions to_session_options(const nb::dict& options);

}  // namespace winnow::python
