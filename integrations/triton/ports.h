#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "winnow/winnow_c.h"

namespace winnow::triton {

using PortList = std::vector<const winnow_port*>;

// A session's inputs and outputs. They last as long as it does.
struct Ports {
  explicit Ports(const winnow_session* session)
      : inputs(list(session, winnow_session_input)),
        initializers(list(session, winnow_session_initializer_input)),
        outputs(list(session, winnow_session_output)) {}

  PortList inputs;
  PortList initializers;
  PortList outputs;

 private:
  static PortList list(const winnow_session* session, decltype(winnow_session_input)* port_at) {
    PortList ports;
    while (const winnow_port* port = port_at(session, ports.size())) ports.push_back(port);
    return ports;
  }
};

// Null if there is none.
inline const winnow_port* find_port(const PortList& ports, std::string_view name) {
  const auto found = std::ranges::find(ports, name, &winnow_port::name);
  return found == ports.end() ? nullptr : *found;
}

}  // namespace winnow::triton
