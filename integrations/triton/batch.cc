#include "integrations/triton/batch.h"

#include <numeric>

namespace winnow::triton {
namespace {

int64_t count_elements(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

std::byte* allocate_on_host(size_t bytes, std::vector<std::shared_ptr<void>>& owners) {
  owners.emplace_back(std::make_unique_for_overwrite<std::byte[]>(bytes));
  return static_cast<std::byte*>(owners.back().get());
}

}  // namespace

Batch::Batch(std::span<Request* const> requests, int gpu, Copier& copier)
    : requests_(requests), gpu_(gpu), copier_(copier) {
  for (const Request* request : requests) rows_ += request->rows();
  for (size_t i = 0; i < requests[0]->inputs().size(); ++i) inputs_.push_back(join(i));
}

winnow_value Batch::join(size_t input) {
  const Input& first = requests_[0]->inputs()[input];
  Shape& shape = shapes_.emplace_back(first.shape);
  if (requests_.size() > 1) shape[0] = rows_;
  std::vector<Piece> pieces;
  std::vector<winnow_string> strings;
  for (const Request* request : requests_) {
    const Input& part = request->inputs()[input];
    pieces.insert(pieces.end(), part.pieces.begin(), part.pieces.end());
    strings.insert(strings.end(), part.strings.begin(), part.strings.end());
  }
  const Piece joined = pieces.empty() ? Piece() : join_pieces(pieces, first.dtype);
  return {.name = first.name,
          .kind = joined.gpu == kHost ? WINNOW_TENSOR : WINNOW_CUDA_TENSOR,
          .dtype = first.dtype,
          .rank = shape.size(),
          .extents = shape.data(),
          .data = strings.empty() ? static_cast<void*>(joined.data)
                                  : strings_.emplace_back(std::move(strings)).data()};
}

Piece Batch::join_pieces(const std::vector<Piece>& pieces, winnow_dtype dtype) {
  const bool has_gpu = std::ranges::any_of(pieces, [](const Piece& at) { return at.gpu != kHost; });
  Piece joined{.gpu = has_gpu ? gpu_ : kHost};
  // A client may send any byte but 0 for true, and kernels take only 1.
  const bool needs_ones = dtype == WINNOW_BOOL && joined.gpu == kHost;
  const bool is_aligned =
      reinterpret_cast<uintptr_t>(pieces[0].data) % winnow_dtype_size(dtype) == 0;
  if (pieces.size() == 1 && pieces[0].gpu == joined.gpu && is_aligned && !needs_ones)
    return pieces[0];

  for (const Piece& piece : pieces) joined.bytes += piece.bytes;
  joined.data = joined.gpu == kHost
                    ? allocate_on_host(joined.bytes, memory_)
                    : static_cast<std::byte*>(
                          memory_.emplace_back(copier_.allocate(gpu_, joined.bytes)).get());
  Piece rest = joined;
  for (const Piece& piece : pieces) {
    copier_.copy(rest, piece);
    rest.data += piece.bytes;
  }
  if (joined.gpu == kHost) copier_.finish();
  if (needs_ones)
    for (std::byte& flag : std::span(joined.data, joined.bytes))
      flag = std::min(flag, std::byte{1});
  return joined;
}

void Batch::run(const winnow_session* session) {
  winnow_outputs* outputs = nullptr;
  if (gpu_ == kHost) {
    call(winnow_session_run, session, inputs_.data(), inputs_.size(), nullptr, &outputs);
  } else {
    const winnow_enqueue_options options{.struct_size = sizeof options,
                                         .stream = copier_.stream(gpu_)};
    winnow_run* started = nullptr;
    call(winnow_session_enqueue, session, inputs_.data(), inputs_.size(), &options, &started);
    const Owned<winnow_run, winnow_run_release> run{started};
    call(winnow_run_wait, started, &outputs);
  }
  outputs_.reset(outputs);
  if (requests_.size() == 1) return;
  for (const Request* request : requests_)
    for (const char* name : request->output_names())
      if (const winnow_value& value = output(name); value.rank == 0 || value.extents[0] != rows_)
        throw Failure(std::string("output '") + name + "' has other rows than the inputs");
}

const winnow_value& Batch::output(std::string_view name) const {
  for (size_t i = 0; const winnow_value* value = winnow_outputs_get(outputs_.get(), i); ++i)
    if (value->name == name && (value->kind == WINNOW_TENSOR || value->kind == WINNOW_CUDA_TENSOR))
      return *value;
  throw Failure("the run gave no tensor for output '" + std::string(name) + "'");
}

void Batch::deliver(Request& request, int64_t first_row) {
  for (const char* name : request.output_names()) {
    const winnow_value& value = output(name);
    Shape shape(value.extents, value.extents + value.rank);
    if (shape.empty()) shape = {1};  // Triton has no scalars.
    if (requests_.size() > 1) shape[0] = request.rows();
    const size_t count = count_elements(shape), size = winnow_dtype_size(value.dtype);
    const size_t first = first_row * count_elements(std::span(shape).subspan(1));
    const Piece rows = value.dtype == WINNOW_STRING
                           ? serialize({static_cast<winnow_string*>(value.data) + first, count})
                           : Piece{static_cast<std::byte*>(value.data) + first * size, count * size,
                                   value.kind == WINNOW_CUDA_TENSOR ? gpu_ : kHost};
    copier_.copy(request.add_output(name, value.dtype, shape, rows.bytes, rows.gpu), rows);
  }
}

Piece Batch::serialize(std::span<const winnow_string> strings) {
  Piece text;
  for (const winnow_string& each : strings) {
    if (each.size > UINT32_MAX) throw Failure("a string is too long for Triton");
    text.bytes += sizeof(uint32_t) + each.size;
  }
  std::byte* next = text.data = allocate_on_host(text.bytes, memory_);
  for (const auto& [data, size] : strings) {
    const auto length = static_cast<uint32_t>(size);
    std::memcpy(next, &length, sizeof length);
    std::memcpy(next + sizeof length, data, size);
    next += sizeof length + size;
  }
  return text;
}

}  // namespace winnow::triton
