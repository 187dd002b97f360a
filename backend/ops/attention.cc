// The kernels behind ONNX Runtime's attention ops; see graph/load/vendor/transformer_terms.h.
#include "cpu_kernels/tuned/attention.h"

#include "backend/ops/matmul.h"
#include "backend/ops/nn/arguments.h"
#include "backend/ops/rows/rules.h"
#include "core/elements.h"
#include "cpu_kernels/reference/wide.h"
#include "cuda_kernels/nn/attention.h"

namespace winnow {
namespace {

// All from the bias on are optional. The count of keys comes only with the lengths.
enum Input : uint8_t { kQueries, kKeys, kValues, kBias, kMask, kStarts, kLengths, kCount, kSinks };

Extents heads_input(const OpCall& call, int input, std::string_view name) {
  Extents extents = input_extents(call, input);
  if (extents.size() != 4)
    throw invalid("{} must be [batch, heads, sequence, size], but has shape {}", name,
                  to_string(extents));
  return extents;
}

// Of a tensor of shape `from`, which has rank 4 too.
ScoreStrides broadcast_strides(const Extents& from, const Extents& scores, std::string_view name) {
  Extents strides = strides_of(from);
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != 1 && from[axis] != scores[axis])
      throw invalid("{} of shape {} does not fit scores of shape {}", name, to_string(from),
                    to_string(scores));
    if (from[axis] == 1) strides[axis] = 0;
  }
  return {strides[0], strides[1], strides[2], strides[3]};
}

// Its shape tells its meaning. The longest list starts with the ends, and repeats them as sums.
void plan_mask(Extents mask, const Extents& scores, AttentionPlan& plan) {
  if (mask == Extents{plan.batch} || mask == Extents{3 * plan.batch + 2}) {
    plan.mask = KeyMask::kEnds;
  } else if (mask == Extents{2 * plan.batch}) {
    plan.mask = KeyMask::kEndsAndStarts;
  } else if (mask.size() == 2 || mask.size() == 3) {
    mask.insert(mask.begin() + 1, 4 - mask.size(), 1);
    plan.flags = broadcast_strides(mask, scores, "the mask");
    if (mask.back() != 1) plan.mask = KeyMask::kFlags;  // One flag for all keys changes nothing.
  } else {
    throw invalid("a mask of shape {} is not supported for scores of shape {}", to_string(mask),
                  to_string(scores));
  }
}

struct Attention {
  AttentionPlan plan;
  Extents result;
  Extents scores;
};

Attention plan_attention(const OpCall& call) {
  const Node& node = call.node();
  const Extents q = heads_input(call, kQueries, "query"), k = heads_input(call, kKeys, "key");
  const Extents v = heads_input(call, kValues, "value");
  if (k[0] != q[0] || k[3] != q[3] || k[1] == 0 || q[1] % k[1] != 0 ||
      !std::equal(k.begin(), k.end() - 1, v.begin()))
    throw invalid("the heads of query {}, key {} and value {} do not fit", to_string(q),
                  to_string(k), to_string(v));
  const float scale = node.real("scale", 0);
  AttentionPlan plan{.batch = q[0],
                     .key_heads = k[1],
                     .group = q[1] / k[1],
                     .queries = q[2],
                     .keys = call.has_input(kCount) ? call.integer(kCount) : k[2],
                     .stored_keys = k[2],
                     .size = q[3],
                     .value_size = v[3],
                     .window = node.integer("local_window_size", 0),
                     .scale = scale != 0 ? scale : 1 / std::sqrt(float(std::max<int64_t>(q[3], 1))),
                     .softcap = node.real("softcap", 0),
                     .padding_score = node.real("mask_filter_value", 0),
                     .hidden_score = node.real("hidden_score", 0)};
  if (plan.keys < 0 || plan.keys > k[2])
    throw invalid("a total length of {} does not fit a cache of {}", plan.keys, k[2]);
  if (call.wants_output(1)) plan.shown = static_cast<ShownScores>(node.integer("qk_output"));

  const Extents scores = {q[0], q[1], q[2], plan.keys};
  if (call.has_input(kBias)) {
    const Extents bias = input_extents(call, kBias);
    if (bias.size() != 4) throw invalid("attention_bias has shape {}, not rank 4", to_string(bias));
    plan.bias = broadcast_strides(bias, scores, "attention_bias");
  }
  if (call.has_input(kMask)) plan_mask(input_extents(call, kMask), scores, plan);
  expect_shape(call, kStarts, "the list of past lengths", {plan.batch});
  expect_shape(call, kLengths, "the list of lengths", {plan.batch});
  expect_shape(call, kSinks, "head_sink", {q[1]});
  return {plan, {q[0], q[1], q[2], v[3]}, scores};
}

template <typename T>
const T* elements_if_any(const CpuCall& call, int input) {
  return call.has_input(input) ? call.input(input).values<T>().data() : nullptr;
}

void attend_cpu(CpuCall& call) {
  const auto [plan, result, scores] = plan_attention(call);
  const Tensor q = wide_input(call, kQueries), k = wide_input(call, kKeys);
  const Tensor v = wide_input(call, kValues), bias = wide_input(call, kBias);
  const Tensor sinks = wide_input(call, kSinks);
  const bool shows = plan.shown != ShownScores::kNone;
  Tensor y = call.allocate(DType::kFloat32, result);
  Tensor shown = shows ? call.allocate(DType::kFloat32, scores) : Tensor();
  const AttentionArrays arrays{
      .queries = q.values<float>().data(),
      .keys = k.values<float>().data(),
      .values = v.values<float>().data(),
      .scores = {values_if_any<float>(bias).data(), elements_if_any<int32_t>(call, kMask),
                 elements_if_any<int64_t>(call, kStarts), elements_if_any<int64_t>(call, kLengths),
                 values_if_any<float>(sinks).data()},
      .y = y.mutable_values<float>().data(),
      .shown = shows ? shown.mutable_values<float>().data() : nullptr};
  if (plan.rows() > 0) check_counts(arrays.scores.lengths, plan.batch, plan.keys);
  (call.wants_reference() || shows ? attention_reference : attention_tuned)(plan, arrays, call);
  call.set_output(0, as_type(call, y, call.type(kQueries)));
  if (shows) call.set_output(1, as_type(call, shown, call.type(kQueries)));
}

void attend_cuda(CudaCall& call) {
  const auto [plan, result, scores] = plan_attention(call);
  if (decline_unless_cublas(call, score_product(plan, plan.batch * plan.key_heads))) return;
  const DType type = call.type(kQueries);
  const auto input = [&](Input i) { return call.has_input(i) ? call.input(i).data : DeviceRef(); };
  launch_attention(
      plan, type,
      {input(kQueries), input(kKeys), input(kValues), input(kBias), input(kMask), input(kStarts),
       input(kLengths), input(kSinks), call.output(0, type, to_shape(result)).data,
       call.wants_output(1) ? call.output(1, type, to_shape(scores)).data : DeviceRef()},
      call.recorder());
}

// ExtendCache(past, kept, total) makes room for `total` rows, and keeps each sample's first rows.

struct Extension {
  CacheCopyPlan plan;
  Extents result;
};

Extension plan_extension(const OpCall& call) {
  const Extents past = heads_input(call, 0, "the past");
  expect_shape(call, 1, "seqlens_k", {past[0]});
  if (const int64_t window = call.node().integer("local_window_size", 0); past[2] < window)
    throw invalid("a sliding cache of {} rows cannot hold a window of {}", past[2], window);
  const int64_t rows = std::max(past[2], call.integer(2));
  return {{past[0], past[1], past[2], rows, past[3] * dtype_size(call.type(0))},
          {past[0], past[1], rows, past[3]}};
}

void extend_cache_cpu(CpuCall& call) {
  const auto [plan, result] = plan_extension(call);
  copy_cache(plan, call.input(0).data(), call.input(1).values<int64_t>().data(),
             call.output(0, call.type(0), result).mutable_data(), call.threads());
}

void extend_cache_cuda(CudaCall& call) {
  const auto [plan, result] = plan_extension(call);
  const DeviceTensor past = call.input(0);
  // State that has the room stays where it is, for TensorScatter to update.
  if (plan.to_rows == plan.from_rows && call.is_callers_memory(0) && call.may_overwrite(0))
    return call.set_output(0, past);
  const DeviceRef kept = call.input(1).data;
  launch_cache_copy(plan, past.data, kept, call.output(0, past.type, to_shape(result)).data,
                    call.recorder());
}

// RotaryEmbedding, with ONNX Runtime's inputs and attributes. With "from_starts", the positions are
// those of each sample's first token.

enum RotaryInput : uint8_t { kHeads, kPositions, kCos, kSin };

RotaryPlan plan_rotary(const OpCall& call) {
  const Extents x = input_extents(call, kHeads), table = input_extents(call, kCos);
  const Extents positions = input_extents(call, kPositions);
  if ((x.size() != 3 && x.size() != 4) || table.size() != 2)
    throw invalid("the input {} must have rank 3 or 4, and cos_cache {} rank 2", to_string(x),
                  to_string(table));
  expect_shape(call, kSin, "sin_cache", table);
  const int64_t heads = call.node().integer("num_heads", 0);
  const int64_t given = call.node().integer("rotary_embedding_dim", 0);
  const int64_t turned = given != 0 ? given : 2 * table[1], sequence = x[x.size() - 2];
  const int64_t size = x.size() == 4 ? x[3] : heads > 0 ? x[2] / heads : turned;
  if (turned <= 0 || turned % 2 != 0 || turned > size || turned > 2 * table[1] ||
      x.back() % size != 0)
    throw invalid("heads of {} in an input of shape {} cannot turn {} elements by {} angles", size,
                  to_string(x), turned, table[1]);
  const bool from_starts = call.node().flag("from_starts");
  if (from_starts) expect_shape(call, kPositions, "seqlens_k", {x[0]});
  const bool counts_on = from_starts || positions.empty() || positions == Extents{1};
  if (!counts_on && positions != Extents{1, sequence})
    expect_shape(call, kPositions, "position_ids", {x[0], sequence});
  return {.batch = x[0],
          .outer_heads = x.size() == 4 ? x[1] : 1,
          .sequence = sequence,
          .inner_heads = x.back() / size,
          .size = size,
          .pairs = turned / 2,
          .table_rows = table[0],
          .table_width = table[1],
          .position_stride = positions.empty() || positions[0] == 1 ? 0 : sequence,
          .counts_on = counts_on,
          .interleaved = call.node().flag("interleaved")};
}

Extents bound_of_positions(const Node&, std::span<const Extents> inputs) {
  const Extents &x = inputs[kHeads], &table = inputs[kCos];
  if (x.size() < 2 || table.empty()) return {};
  return {table[0] - (inputs[kPositions].size() < 2 ? x[x.size() - 2] - 1 : 0)};
}

void rotary_cpu(CpuCall& call) {
  const RotaryPlan plan = plan_rotary(call);
  Tensor y = call.output(0, call.type(kHeads), call.shape(kHeads));
  rotate_heads(plan, call.input(kHeads), call.input(kPositions).values<int64_t>().data(),
               call.input(kCos), call.input(kSin), y, call.threads());
}

void rotary_cuda(CudaCall& call) {
  const RotaryPlan plan = plan_rotary(call);
  const DeviceTensor x = call.input(kHeads);
  const DeviceRef positions = call.input(kPositions).data;
  const DeviceRef cos = call.input(kCos).data, sin = call.input(kSin).data;
  launch_rotary(plan, x.type, x.data, positions, cos, sin, call.output(0, x.type, x.shape).data,
                call.recorder());
}

}  // namespace

void register_attention(OpTable& table) {
  table.add({.op = "Attend",
             .domain = kInternalDomain,
             .cpu = attend_cpu,
             .cuda = on_cuda(attend_cuda),
             .host_inputs = {kCount},
             .may_fault = true,
             .cost = Cost::kHeavy,
             .rows = rows::attend});
  table.add({.op = "ExtendCache",
             .domain = kInternalDomain,
             .cpu = extend_cache_cpu,
             .cuda = on_cuda(extend_cache_cuda),
             .host_inputs = {2},
             .exact = true,
             .may_fault = true});
  table.add({.op = "RotaryEmbedding",
             .domain = kInternalDomain,
             .cpu = rotary_cpu,
             .cuda = on_cuda(rotary_cuda),
             .may_fault = true,
             .indices = {kPositions, bound_of_positions},
             .rows = rows::rotary});
}

}  // namespace winnow
