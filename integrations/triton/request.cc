#include "integrations/triton/request.h"

#include <span>

#include "integrations/triton/data_types.h"

namespace winnow::triton {
namespace {

int gpu_of(MemoryType memory, int64_t device) {
  return memory == MemoryType::kGpu ? static_cast<int>(device) : kHost;
}

[[noreturn]] void refuse(const Input& input, const std::string& why) {
  throw Failure(std::string("input '") + input.name + "' " + why);
}

size_t size_of(const Input& input, size_t element_bytes) {
  size_t size = element_bytes;
  for (const int64_t length : input.shape)
    if (length < 0 || __builtin_mul_overflow(size, length, &size)) refuse(input, "has a bad shape");
  return size;
}

// Each string is its length in four bytes, and then its text.
void read_strings(Input& input, size_t bytes, Copier& copier) {
  input.text.resize(bytes);
  std::byte* end = input.text.data();
  for (const Piece& piece : input.pieces) {
    copier.copy({end}, piece);
    end += piece.bytes;
  }
  copier.finish();
  input.pieces.clear();
  for (const std::byte* next = input.text.data(); next != end;) {
    uint32_t length = 0;
    const size_t left = end - next;
    if (left >= sizeof length) std::memcpy(&length, next, sizeof length);
    if (left < sizeof length + length) refuse(input, "ends within a string");
    input.strings.push_back({reinterpret_cast<const char*>(next + sizeof length), length});
    next += sizeof length + length;
  }
  if (input.strings.size() != size_of(input, 1))
    refuse(input, "has another number of strings than its shape");
}

Input read_input(TRITONBACKEND_Input* handle, Copier& copier) {
  const char* name = nullptr;
  DataType type{};
  const int64_t* shape = nullptr;
  uint32_t rank = 0, buffers = 0;
  check(TRITONBACKEND_InputProperties(handle, &name, &type, &shape, &rank, nullptr, &buffers));
  Input input{name, name_of(type).dtype, {shape, shape + rank}};

  size_t total = 0;
  for (uint32_t i = 0; i < buffers; ++i) {
    const void* data = nullptr;
    uint64_t bytes = 0;
    MemoryType memory = MemoryType::kCpu;
    int64_t device = 0;
    check(TRITONBACKEND_InputBuffer(handle, i, &data, &bytes, &memory, &device));
    if (bytes == 0) continue;
    input.pieces.push_back(
        {static_cast<std::byte*>(const_cast<void*>(data)), bytes, gpu_of(memory, device)});
    total += bytes;
  }
  if (input.dtype == WINNOW_STRING) {
    read_strings(input, total, copier);
  } else if (total != size_of(input, winnow_dtype_size(input.dtype))) {
    refuse(input, "has " + std::to_string(total) + " bytes, which do not fit its shape");
  }
  return input;
}

// The conditions of the proof, as winnow/batching.h gives them. Triton has checked the first axes.
bool is_covered_by_proof(const std::vector<Input>& inputs, const Ports& ports) {
  std::map<std::string_view, int64_t> named_lengths;
  for (const Input& input : inputs) {
    const winnow_port* port = find_port(ports.inputs, input.name);
    if (port == nullptr || input.shape.empty() || std::ranges::count(input.shape, 0) > 0)
      return false;
    for (int axis = 0; axis < std::min<int>(port->rank, std::ssize(input.shape)); ++axis) {
      const char* name = port->axis_names[axis];
      if (name == nullptr || *name == '\0') continue;
      if (named_lengths.emplace(name, input.shape[axis]).first->second != input.shape[axis])
        return false;
    }
  }
  return !inputs.empty();
}

}  // namespace

void Request::read(const Ports& ports, bool is_batched, Copier& copier) {
  uint32_t count = 0;
  check(TRITONBACKEND_RequestInputCount(handle_, &count));
  inputs_.reserve(count);
  for (uint32_t i = 0; i < count; ++i) {
    TRITONBACKEND_Input* handle = nullptr;
    check(TRITONBACKEND_RequestInputByIndex(handle_, i, &handle));
    Input& input = inputs_.emplace_back(read_input(handle, copier));
    const winnow_port* port = find_port(ports.inputs, input.name);
    if (port == nullptr) port = find_port(ports.initializers, input.name);
    if (port != nullptr && port->rank == 0 && input.shape == Shape{1}) input.shape.clear();
  }
  std::ranges::sort(inputs_, {}, [](const Input& input) { return std::string_view(input.name); });
  if (is_batched && count > 0 && !inputs_[0].shape.empty()) rows_ = inputs_[0].shape[0];
  is_joinable_ = is_batched && is_covered_by_proof(inputs_, ports);

  check(TRITONBACKEND_RequestOutputCount(handle_, &count));
  output_names_.resize(count);
  for (uint32_t i = 0; i < count; ++i)
    check(TRITONBACKEND_RequestOutputName(handle_, i, &output_names_[i]));
}

bool Request::can_join(const Request& other) const {
  return is_joinable_ && other.is_joinable_ &&
         std::ranges::equal(inputs_, other.inputs_, [](const Input& a, const Input& b) {
           return std::string_view(a.name) == b.name &&
                  std::ranges::equal(std::span(a.shape).subspan(1), std::span(b.shape).subspan(1));
         });
}

bool Request::has_tensor_on_gpu(int gpu) const {
  for (const Input& input : inputs_)
    for (const Piece& piece : input.pieces)
      if (piece.gpu != kHost) return true;
  return std::ranges::any_of(output_names_, [&](const char* name) {
    MemoryType memory = MemoryType::kGpu;  // Which stands where Triton cannot tell.
    int64_t device = gpu;
    const OwnedStatus unknown{
        TRITONBACKEND_RequestOutputBufferProperties(handle_, name, nullptr, &memory, &device)};
    return memory == MemoryType::kGpu;
  });
}

TRITONBACKEND_Response* Request::response() {
  if (response_ == nullptr) check(TRITONBACKEND_ResponseNew(&response_, handle_));
  return response_;
}

Piece Request::add_output(const char* name, winnow_dtype dtype, const Shape& shape, size_t bytes,
                          int gpu) {
  TRITONBACKEND_Output* output = nullptr;
  check(TRITONBACKEND_ResponseOutput(response(), &output, name, to_triton(dtype), shape.data(),
                                     shape.size()));
  void* data = nullptr;
  MemoryType memory = gpu == kHost ? MemoryType::kCpu : MemoryType::kGpu;
  int64_t device = std::max(gpu, 0);
  check(TRITONBACKEND_OutputBuffer(output, &data, bytes, &memory, &device));
  if (data == nullptr && bytes > 0)
    throw Failure(std::string("Triton has no memory for output '") + name + "'",
                  ErrorCode::kUnavailable);
  return {static_cast<std::byte*>(data), bytes, gpu_of(memory, device)};
}

void Request::answer(Status error) noexcept {
  log_failure(
      guarded([&] { check(TRITONBACKEND_ResponseSend(response(), kFinalResponse, error)); }));
  log_failure(TRITONBACKEND_RequestRelease(handle_, kReleaseAll));
}

}  // namespace winnow::triton
