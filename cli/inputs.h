#pragma once

#include <string>
#include <vector>

#include "cli/options.h"

namespace winnow::cli {

// The files PREFIX_N.pb of a folder, one for each port: matched by the name inside, or else by N.
// A port without a file is left out.
std::vector<NamedValue> load_numbered(const std::string& folder, const std::string& prefix,
                                      const std::vector<PortInfo>& ports);

// A model with the inputs that the command line gives it.
struct LoadedModel {
  Session session;
  std::vector<NamedValue> inputs;
};

// With no input given at all, draws random ones and says so.
LoadedModel load_model(const ModelOptions& options, SessionOptions session_options);

}  // namespace winnow::cli
