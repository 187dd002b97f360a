#include "integrations/onnxruntime/provider.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "integrations/onnxruntime/device.h"
#include "integrations/onnxruntime/fused_node.h"

namespace winnow::ort {
namespace {

template <typename Number>
Number parse_count(const std::string& name, const std::string& text) {
  Number count = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr != end || count < 0)
    throw InvalidArgument(
        fmt::format("winnow's option '{}' must be a whole number, not '{}'", name, text));
  return count;
}

// ONNX Runtime files a provider's options among the session's, under "ep.PROVIDER.".
SessionOptions read_options(const OrtSessionOptions* settings) {
  std::string prefix = fmt::format("ep.{}.", provider_name());
  std::ranges::transform(prefix, prefix.begin(), [](unsigned char c) { return std::tolower(c); });
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(settings, &entries));

  SessionOptions options;
  for (const auto& [key, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (!key.starts_with(prefix)) continue;
    const std::string name = key.substr(prefix.size());
    if (name == "threads") {
      options.threads = parse_count<int>(name, value);
    } else if (name == "host_memory") {
      options.limits.host_bytes = parse_count<std::int64_t>(name, value);
    } else if (name == "device_memory") {
      options.limits.device_bytes = parse_count<std::int64_t>(name, value);
    } else {
      throw InvalidArgument(fmt::format(
          "winnow has no option '{}'; it has threads, host_memory and device_memory", name));
    }
  }
  return options;
}

// The nodes that ONNX Runtime puts between the host and a GPU. Its own kernel for them leaves an
// upload's result on the host.
Ort::KernelRegistry copy_kernels() {
  static constexpr OrtKernelImpl kCopy{
      .ort_version_supported = kApiVersion,
      .Compute =
          [](OrtKernelImpl*, OrtKernelContext* raw) noexcept {
            return as_status([&] {
              const Ort::KernelContext context(raw);
              const Ort::ConstValue from = context.GetInput(0);
              if (!from.IsTensor())
                throw InvalidModel("beside winnow, only tensors can pass to or from a GPU");
              copy_tensor(from, context.GetOutput(0, from.GetTensorTypeAndShapeInfo().GetShape()),
                          static_cast<CudaStream>(context.GetGPUComputeStream()));
            });
          },
      .Release = [](OrtKernelImpl* self) noexcept { delete self; }};
  Ort::KernelRegistry registry;
  for (const bool uploads : {true, false}) {
    Ort::KernelDefBuilder definition;
    definition.SetOperatorType(uploads ? "MemcpyFromHost" : "MemcpyToHost")
        .SetDomain("")
        .SetSinceVersion(1, 1)
        .SetExecutionProvider(provider_name());
    uploads ? definition.SetInputMemType(0, OrtMemTypeCPUInput)
            : definition.SetOutputMemType(0, OrtMemTypeCPUOutput);
    const auto create = [](void*, const OrtKernelInfo*, OrtKernelImpl** made) {
      return as_status([&] { *made = new OrtKernelImpl(kCopy); });
    };
    Ort::ThrowOnError(registry.AddKernel(definition.Build(), create, nullptr));
  }
  return registry;
}

void log_to(const Ort::Logger& logger, LogLevel level, std::string_view message) {
  const OrtLoggingLevel severity = level == LogLevel::kDebug  ? ORT_LOGGING_LEVEL_VERBOSE
                                   : level == LogLevel::kInfo ? ORT_LOGGING_LEVEL_INFO
                                                              : ORT_LOGGING_LEVEL_WARNING;
  ORT_CXX_LOG_NOEXCEPT(logger, severity, fmt::format("winnow: {}", message).c_str());
}

// Why winnow cannot load these nodes, or nothing.
std::string load_error(Ort::ConstGraph graph, const std::vector<Ort::ConstNode>& nodes,
                       const Region& region, const SessionOptions& options) {
  std::vector<Ort::ConstNode> members;
  for (const int at : region) members.push_back(nodes[at]);
  try {
    Session::from_bytes(write_trial(graph, members),
                        {.device = "cpu", .threads = 1, .limits = options.limits});
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

// A claim cannot be taken back, and a region that fails to load fails the whole session. So nodes
// that winnow refuses, as those of an opset newer than it knows, are left to the other providers.
std::vector<Region> find_loadable_regions(Ort::ConstGraph graph,
                                          const std::vector<Ort::ConstNode>& nodes,
                                          std::vector<NodeFacts>& facts,
                                          const SessionOptions& options) {
  while (true) {
    std::vector<Region> regions = find_regions(facts, graph.GetParentNode() != nullptr);
    bool all_load = true;
    for (const Region& region : regions) {
      const std::string error = load_error(graph, nodes, region, options);
      if (error.empty()) continue;
      all_load = false;
      Region refused = region;
      std::erase_if(refused,
                    [&](int at) { return load_error(graph, nodes, {at}, options).empty(); });
      if (refused.empty()) refused = region;
      for (const int at : refused) facts[at].available = false;
      options.log(LogLevel::kWarning,
                  fmt::format("leaves {} nodes to ONNX Runtime: {}", refused.size(), error));
    }
    if (all_load) return regions;
  }
}

}  // namespace

Provider::Provider(int gpu, const OrtSessionOptions* settings, const OrtLogger* logger)
    : OrtEp{.ort_version_supported = kApiVersion}, options_(read_options(settings)) {
  options_.log = std::bind_front(log_to, Ort::Logger(logger));
  options_.device = gpu < 0 ? "cpu" : "cuda";
  if (gpu >= 0) {
    options_.pool = GpuPool(gpu, options_.limits.device_bytes);
    kernels_ = copy_kernels();
  }

  GetName = [](const OrtEp*) noexcept { return provider_name(); };
  GetKernelRegistry = [](OrtEp* base, const OrtKernelRegistry** kernels) noexcept -> OrtStatus* {
    *kernels = static_cast<Provider*>(base)->kernels_;
    return nullptr;
  };
  GetCapability = [](OrtEp* base, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return as_status([&] { static_cast<Provider*>(base)->claim(Ort::ConstGraph(graph), claims); });
  };
  Compile = [](OrtEp* base, const OrtGraph** graphs, const OrtNode** fused, std::size_t count,
               OrtNodeComputeInfo** made, OrtNode**) noexcept {
    return as_status([&] {
      for (std::size_t i = 0; i < count; ++i)
        made[i] = new FusedNode(write_region(Ort::ConstGraph(graphs[i]), Ort::ConstNode(fused[i])),
                                static_cast<Provider*>(base)->options_);
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** nodes, std::size_t count) noexcept {
    for (std::size_t i = 0; i < count; ++i) delete static_cast<FusedNode*>(nodes[i]);
  };
}

void Provider::claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims) const {
  const std::vector<Ort::ConstNode> nodes = graph.GetNodes();
  std::vector<NodeFacts> facts = describe_nodes(nodes);
  for (const Region& region : find_loadable_regions(graph, nodes, facts, options_)) {
    std::vector<const OrtNode*> members;
    std::string message = "claims";
    for (const int at : region) {
      members.push_back(nodes[at]);
      message += " " + facts[at].op;
    }
    options_.log(LogLevel::kInfo, message);
    Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(claims, members.data(),
                                                                        members.size(), nullptr));
  }
}

}  // namespace winnow::ort
