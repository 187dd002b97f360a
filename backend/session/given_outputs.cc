#include "backend/session/given_outputs.h"

#include "core/elements.h"

namespace winnow {
namespace {

bool share_memory(const Tensor& a, const Tensor& b) {
  return overlap(a.data(), a.bytes(), b.data(), b.bytes());
}

}  // namespace

void check_given_outputs(std::span<const PortInfo> ports, const Request& request) {
  const std::span<const Tensor> given = request.cpu.run.outputs;
  if (given.size() != ports.size())
    throw invalid("the model has {} outputs, but {} tensors are given for them", ports.size(),
                  given.size());
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (!is_given(given[i])) continue;
    for (const Value* input : request.inputs)
      if (input->kind() == ValueKind::kTensor && share_memory(input->tensor(), given[i]))
        throw invalid("the tensor for output '{}' overlaps an input", ports[i].name);
    for (std::size_t other = 0; other < i; ++other)
      if (is_given(given[other]) && share_memory(given[other], given[i]))
        throw invalid("the tensors for outputs '{}' and '{}' overlap", ports[other].name,
                      ports[i].name);
  }
}

void fill_given_outputs(std::span<const PortInfo> ports, std::span<const Tensor> given,
                        std::span<Value> results) {
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (!is_given(given[i])) continue;
    if (results[i].kind() != ValueKind::kTensor)
      throw invalid("output '{}' is no tensor, but one is given for it", ports[i].name);
    const Tensor& result = results[i].tensor();
    if (result.type() != given[i].type() || result.extents() != given[i].extents())
      throw invalid("output '{}' is {}{}, but the tensor for it is {}{}", ports[i].name,
                    result.type(), to_string(result.extents()), given[i].type(),
                    to_string(given[i].extents()));
    if (result.data() == given[i].data() && !given[i].owner()) continue;
    Tensor destination = given[i];
    if (result.data() != destination.data())
      copy_elements(result, 0, destination, 0, result.size());
    results[i] = std::move(destination);
  }
}

}  // namespace winnow
