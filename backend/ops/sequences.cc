// Sequences and optionals. They stay on the CPU, and share their tensors' elements.
#include "backend/ops/layout.h"
#include "core/dispatch.h"
#include "core/sequence_view.h"

namespace winnow {
namespace {

// An input's position, which may count from the end, in [0, last].
int64_t position_in(const CpuCall& call, int input, int64_t length, int64_t last) {
  const int64_t position = call.integer(input);
  if (position < -length || position > last)
    throw InvalidArgument(
        fmt::format("position {} is out of range for a sequence of {}", position, length),
        position);
  return position < 0 ? position + length : position;
}

void expect_element_type(DType type, const Tensor& item) {
  if (item.type() != type)
    throw invalid("a sequence of {} cannot hold a tensor of {}", type, item.type());
}

void sequence_empty(CpuCall& call) {
  const auto code = call.node().integer("dtype", static_cast<int64_t>(DType::kFloat32));
  call.set_output(0, Sequence{dtype_from_code(code)});
}

void sequence_construct(CpuCall& call) {
  Sequence sequence{call.type(0)};
  for (int i = 0; i < call.input_count(); ++i) {
    expect_element_type(sequence.element_type, call.input(i));
    sequence.items.push_back(call.value(i));
  }
  call.set_output(0, std::move(sequence));
}

void sequence_insert(CpuCall& call) {
  const SequenceView view(call.value(0));
  const int64_t length = view.length();
  expect_element_type(view.element_type(), call.input(1));
  const int64_t at = call.has_input(2) ? position_in(call, 2, length, length) : length;
  if (at == length) return call.set_output(0, view.with_appended(call.value(1)));
  Sequence sequence = call.value(0).sequence();
  sequence.items.insert(sequence.items.begin() + at, call.value(1));
  call.set_output(0, std::move(sequence));
}

void sequence_erase(CpuCall& call) {
  const SequenceView view(call.value(0));
  const int64_t length = view.length();
  if (length == 0) throw invalid("the sequence is empty");
  const int64_t at = call.has_input(1) ? position_in(call, 1, length, length - 1) : length - 1;
  if (at == length - 1) return call.set_output(0, view.without_last());
  Sequence sequence = call.value(0).sequence();
  sequence.items.erase(sequence.items.begin() + at);
  call.set_output(0, std::move(sequence));
}

void sequence_at(CpuCall& call) {
  const SequenceView view(call.value(0));
  call.set_output(0, view.at(position_in(call, 1, view.length(), view.length() - 1)));
}

void sequence_length(CpuCall& call) {
  call.set_output(0, Tensor::of<int64_t>({}, {SequenceView(call.value(0)).length()}));
}

// Pieces of `piece` each, but for a shorter last one.
Shape even_pieces(CpuCall& call, int64_t length, int64_t piece) {
  if (piece < 1) throw invalid("split {} is not positive", piece);
  const int64_t count = ceil_div(length, piece);
  // An empty tensor's axis can have any length, so the memory limit must be asked about the items.
  constexpr int64_t kBytesPerItem = 1024;
  call.allocate(DType::kUint8, {count, kBytesPerItem});
  Shape lengths(count, piece);
  if (length % piece != 0) lengths.back() = length % piece;
  return lengths;
}

void split_to_sequence(CpuCall& call) {
  const Tensor& x = call.input(0);
  const int axis = normalize_axis(call.node().integer("axis"), x.rank());
  const bool has_split = call.has_input(1);
  const Shape lengths = has_split && call.input(1).rank() > 0
                            ? lengths_in(call, 1)
                            : even_pieces(call, x.extents()[axis], has_split ? call.integer(1) : 1);
  const bool keeps_axis = has_split || call.node().flag("keepdims");
  Sequence sequence{x.type()};
  for (const StridedView& view : split_views(call.shape(0), axis, lengths)) {
    Extents extents = to_extents(view.extents);
    if (!keeps_axis) extents.erase(extents.begin() + axis);
    sequence.items.emplace_back(take_view(call, x, view, std::move(extents)));
  }
  call.set_output(0, std::move(sequence));
}

Tensor with_new_axis(const Tensor& x, int64_t axis) {
  Extents extents = x.extents();
  extents.insert(extents.begin() + normalize_axis(axis, x.rank() + 1), 1);
  return x.view(std::move(extents));
}

void concat_from_sequence(CpuCall& call) {
  const int64_t axis = call.node().integer("axis");
  const bool stacks = call.node().flag("new_axis");
  std::vector<Tensor> items;
  for (const Value& item : call.value(0).sequence().items)
    items.push_back(stacks ? with_new_axis(item.tensor(), axis) : item.tensor());
  if (items.empty()) throw invalid("the sequence is empty");
  call.set_output(0, concatenate(call, items, axis));
}

bool has_element(const CpuCall& call) {
  return call.has_input(0) && call.value(0).kind() != ValueKind::kNone;
}

void make_optional(CpuCall& call) {
  call.set_output(0, call.has_input(0) ? call.value(0) : Value{});
}

void optional_has_element(CpuCall& call) {
  call.set_output(0, Tensor::of<bool>({}, {has_element(call)}));
}

void optional_get_element(CpuCall& call) {
  if (!has_element(call)) throw invalid("the optional is empty");
  call.set_output(0, call.value(0));
}

}  // namespace

void register_sequences(OpTable& table) {
  table.add({.op = "SequenceEmpty", .cpu = sequence_empty, .exact = true});
  table.add({.op = "SequenceConstruct", .cpu = sequence_construct, .exact = true});
  table.add({.op = "SequenceInsert", .cpu = sequence_insert, .exact = true});
  table.add({.op = "SequenceErase", .cpu = sequence_erase, .exact = true});
  table.add({.op = "SequenceAt", .cpu = sequence_at, .exact = true});
  table.add({.op = "SequenceLength", .cpu = sequence_length, .exact = true});
  table.add({.op = "SplitToSequence", .cpu = split_to_sequence, .exact = true});
  table.add({.op = "ConcatFromSequence", .cpu = concat_from_sequence, .exact = true});
  table.add({.op = "Optional", .cpu = make_optional, .exact = true});
  table.add({.op = "OptionalHasElement", .cpu = optional_has_element, .exact = true});
  table.add({.op = "OptionalGetElement", .cpu = optional_get_element, .exact = true});
}

}  // namespace winnow
