// The bodies of the Open Inference Protocol (KServe v2), with its binary tensor data extension.
// Whatever is wrong with a request is thrown as winnow::InvalidArgument.
#pragma once

#include <winnow/session.h>

#include <optional>
#include <string>
#include <string_view>

namespace server {

inline constexpr const char* kModelVersion = "1";

struct Message {
  std::string body;
  std::optional<std::size_t> json_bytes;  // Set where binary tensors follow the JSON.
};

struct InferRequest {
  struct Output {
    std::size_t position;
    bool binary;
  };

  std::string id;
  std::vector<winnow::NamedValue> inputs;
  std::vector<Output> outputs;
};

InferRequest parse_request(Message message, const winnow::Session& session);

Message format_response(const std::string& model, const winnow::Session& session,
                        const InferRequest& request, const std::vector<winnow::Value>& results);

std::string server_metadata();

// Throws InvalidModel for a model with an input or output that the protocol cannot carry.
std::string model_metadata(const std::string& model, const winnow::Session& session);

std::string error_body(std::string_view message);

}  // namespace server
