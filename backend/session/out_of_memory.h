#pragma once

#include <new>

#include "winnow/error.h"

namespace winnow {

// Runs the body of a public function, whose callers expect only winnow's own errors.
template <typename Body>
decltype(auto) with_typed_errors(const Body& body) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    throw ResourceExhausted("out of memory");  // Short enough to need no allocation itself.
  }
}

}  // namespace winnow
