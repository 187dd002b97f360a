#include "integrations/triton/config.h"

#include <charconv>
#include <nlohmann/json.hpp>

#include "integrations/triton/data_types.h"
#include "integrations/triton/errors.h"
#include "integrations/triton/ports.h"

namespace winnow::triton {
namespace {

using Json = nlohmann::json;
using Message = Owned<TRITONSERVER_Message, TRITONSERVER_MessageDelete>;

Json parse(TRITONSERVER_Message* message) {
  const char* text = nullptr;
  size_t size = 0;
  check(TRITONSERVER_MessageSerializeToJson(message, &text, &size));
  return Json::parse(text, text + size);
}

Json read_config(TRITONBACKEND_Model* model) {
  TRITONSERVER_Message* message = nullptr;
  check(TRITONBACKEND_ModelConfig(model, kConfigVersion, &message));
  return parse(Message(message).get());
}

void write_config(TRITONBACKEND_Model* model, const Json& config) {
  const std::string text = config.dump();
  TRITONSERVER_Message* message = nullptr;
  check(TRITONSERVER_MessageNewFromSerializedJson(&message, text.data(), text.size()));
  check(TRITONBACKEND_ModelSetConfig(model, kConfigVersion, Message(message).get()));
}

template <typename Number>
void read_number(const Json& settings, const std::string& name, Number& number) {
  if (!settings.contains(name)) return;
  const std::string text = settings[name];
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, number);
  if (error != std::errc() || end != last || number < 0)
    throw Failure("the setting " + name + " must be a number from 0 up, but is '" + text + "'");
}

bool is_servable(const winnow_port* port) {
  return port->kind == WINNOW_TENSOR && to_triton(port->dtype) != DataType::kInvalid;
}

bool has_free_first_axis(const winnow_port* port) {
  return !is_servable(port) || (port->rank > 0 && port->extents[0] < 0);
}

// Empty where requests can be joined.
std::string obstacle_to_joining(const winnow_session* session, const Ports& ports) {
  try {
    call(winnow_session_check_batching, session);
  } catch (const Failure& obstacle) {
    return obstacle.what();
  }
  const bool is_free = std::ranges::all_of(ports.inputs, has_free_first_axis) &&
                       std::ranges::all_of(ports.outputs, has_free_first_axis);
  return is_free ? "" : "the first axis of an input or output is not declared free";
}

// Gives the configuration's dynamic batcher only to a model whose rows are proven independent.
void choose_batching(Json& config, const winnow_session* session, const Ports& ports,
                     int default_max_batch_size) {
  // With no size, the dims that are given have no batch axis left out.
  if (config["max_batch_size"] == 0 && !(config["input"].empty() && config["output"].empty()))
    return;
  const std::string name = config["name"], obstacle = obstacle_to_joining(session, ports);
  const bool has_batcher =
      config.contains("dynamic_batching") || config.contains("sequence_batching");
  if (obstacle.empty()) {
    if (config["max_batch_size"] == 0) config["max_batch_size"] = default_max_batch_size;
    if (config["max_batch_size"] > 1 && !has_batcher) config["dynamic_batching"] = Json::object();
  } else if (config["max_batch_size"] > 1 && has_batcher) {
    const std::string doubt = " joins requests as configured, though they may reach one another: ";
    log(LogLevel::kWarning, (name + doubt + obstacle).c_str());
  } else {
    log(LogLevel::kInfo, (name + " runs each request alone: " + obstacle).c_str());
  }
}

void complete_entry(Json& entry, const winnow_port& port, bool is_batched) {
  if (entry.value("data_type", kTypes[0].in_config) == std::string(kTypes[0].in_config))
    entry["data_type"] = name_of(to_triton(port.dtype)).in_config;
  if (!entry["dims"].empty()) return;
  if (port.rank < static_cast<int>(is_batched))
    throw Failure(std::string("'") + port.name + "' is " + port.type +
                  (port.rank < 0 ? ", so the configuration must give its dims"
                                 : ", so it has no axis for a batch"));
  entry["dims"] = Json::array();
  for (int axis = is_batched ? 1 : 0; axis < port.rank; ++axis)
    entry["dims"].push_back(port.extents[axis] > 0 ? port.extents[axis] : -1);
  // Triton has no scalars, so one is sent with an axis of length 1.
  if (!entry["dims"].empty()) return;
  entry["dims"].push_back(1);
  if (is_batched) entry["reshape"] = {{"shape", Json::array()}};
}

void add_entries(Json& config, const Ports& ports) {
  for (const winnow_port* port : ports.inputs) {
    const auto is_for_port = [&](const Json& entry) { return entry["name"] == port->name; };
    if (std::ranges::none_of(config["input"], is_for_port) && (port->required || is_servable(port)))
      config["input"].push_back({{"name", port->name}, {"optional", !port->required}});
  }
  if (!config["output"].empty()) return;
  for (const winnow_port* port : ports.outputs) {
    if (is_servable(port)) {
      config["output"].push_back({{"name", port->name}});
    } else {
      const std::string what = std::string(port->name) + "', which is " + port->type;
      log(LogLevel::kWarning, ("Triton cannot carry the output '" + what).c_str());
    }
  }
}

void check_entry(Json& entry, const std::string& role, const winnow_port* port, bool completes,
                 bool is_batched) {
  const std::string subject = role + " '" + entry["name"].get<std::string>() + "'";
  if (port == nullptr) throw Failure("the model has no " + subject);
  if (!is_servable(port)) throw Failure("Triton cannot carry " + subject + ", a " + port->type);
  if (completes) complete_entry(entry, *port, is_batched);
  if (entry["data_type"] != name_of(to_triton(port->dtype)).in_config)
    throw Failure(subject + " is " + port->type + ", but configured as " +
                  entry["data_type"].get<std::string>());
}

}  // namespace

BackendSettings read_settings(TRITONBACKEND_Backend* backend) {
  TRITONSERVER_Message* message = nullptr;  // Triton keeps this one.
  check(TRITONBACKEND_BackendConfig(backend, &message));
  const Json given = parse(message)["cmdline"];
  BackendSettings settings;
  read_number(given, "threads", settings.runtime.threads);
  read_number(given, "max-host-bytes", settings.runtime.max_host_bytes);
  read_number(given, "max-device-bytes", settings.runtime.max_device_bytes);
  read_number(given, "default-max-batch-size", settings.default_max_batch_size);
  return settings;
}

std::string device_of(InstanceKind kind, int gpu) {
  if (kind == InstanceKind::kGpu) return "cuda:" + std::to_string(gpu);
  return kind == InstanceKind::kCpu ? "cpu" : "auto";
}

ModelSource find_source(TRITONBACKEND_Model* model) {
  int kind = 0;
  const char* folder = nullptr;
  uint64_t version = 0;
  check(TRITONBACKEND_ModelRepository(model, &kind, &folder));
  check(TRITONBACKEND_ModelVersion(model, &version));
  const Json config = read_config(model);
  const std::string file = config.value("default_model_filename", "");
  const Json& group = config.at("instance_group").at(0);
  return {
      folder + ("/" + std::to_string(version)) + "/" + (file.empty() ? "model.onnx" : file),
      group["kind"] == "KIND_GPU"
          ? device_of(InstanceKind::kGpu, group["gpus"].at(0))
          : device_of(group["kind"] == "KIND_CPU" ? InstanceKind::kCpu : InstanceKind::kModel, 0)};
}

bool complete_config(TRITONBACKEND_Model* model, const winnow_session* session,
                     int default_max_batch_size) {
  Json config = read_config(model);
  if (config.contains("sequence_batching") && !config["sequence_batching"]["state"].empty())
    throw Failure("the sequence batcher's implicit state is not served", ErrorCode::kUnsupported);
  bool completes = false;
  check(TRITONBACKEND_ModelAutoCompleteConfig(model, &completes));
  const Ports ports(session);
  if (completes) {
    choose_batching(config, session, ports, default_max_batch_size);
    add_entries(config, ports);
  }
  const bool is_batched = config["max_batch_size"] > 0;
  for (Json& entry : config["input"]) {
    const std::string name = entry["name"];
    const winnow_port* port = find_port(ports.inputs, name);
    check_entry(entry, "input", port != nullptr ? port : find_port(ports.initializers, name),
                completes, is_batched);
  }
  for (Json& entry : config["output"])
    check_entry(entry, "output", find_port(ports.outputs, entry["name"].get<std::string>()),
                completes, is_batched);
  if (completes) write_config(model, config);
  return is_batched;
}

}  // namespace winnow::triton
