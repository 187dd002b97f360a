#pragma once

#include "python/bindings/bindings.h"
#include "winnow/session.h"

namespace winnow::python {

// From the dict that winnow._options.native_options makes. Its log goes to Python's logging.
SessionOptions to_session_options(const nb::dict& options);

// `source` is a path, or with `folder` given, the model itself. The result needs no GIL.
std::function<Session(const SessionOptions&)> opener(const nb::bytes& source, nb::handle folder);

// The inputs, and then the initializers that the model lists as inputs too.
std::vector<PortInfo> feedable_ports(const Session& session);

// From a winnow._native.Session.
const Session& session_of(nb::handle bound);

}  // namespace winnow::python
