#pragma once

#include <string>
#include <vector>

#include "cli/options.h"
#include "winnow/random_inputs.h"

namespace winnow::cli {

// Of a case in ONNX's test layout.
inline constexpr const char* kModelFile = "model.onnx";

// Both are sorted by name.
std::vector<std::string> subfolders(const std::string& folder);
std::vector<std::string> data_sets_in(const std::string& folder);

// The files PREFIX_N.pb of a folder, one for each port: matched by the name inside, or else by N.
// A port without a file is left out.
std::vector<NamedValue> load_numbered(const std::string& folder, const std::string& prefix,
                                      const std::vector<PortInfo>& ports);

// What --input and --data give.
std::vector<NamedValue> load_given(const ModelOptions& options, const std::vector<PortInfo>& ports);

// The names that are no input's. Each may be an initializer's, which was folded in as a constant.
std::vector<std::string> unknown_names(const std::vector<NamedValue>& inputs,
                                       const std::vector<PortInfo>& ports);

DrawOptions draw_options(const ModelOptions& options);

void say_inputs_are_random(const std::vector<PortInfo>& ports, std::uint64_t seed);
void say_if_no_gpu(const Session& session, const CommonOptions& common);

// A model with the inputs that the command line gives it.
struct LoadedModel {
  Session session;
  std::vector<NamedValue> inputs;
};

// With no input given at all, draws random ones and says so.
LoadedModel load_model(const ModelOptions& options, const CommonOptions& common);

}  // namespace winnow::cli
