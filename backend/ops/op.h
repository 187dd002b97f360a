// What an op's definition is written against. Each file backend/ops/NAME.cc defines
// `void register_NAME(OpTable&)`, and the build calls it.
#pragma once

#include <initializer_list>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "core/cpu_context.h"
#include "core/errors.h"
#include "core/shape.h"
#include "graph/cost.h"
#include "graph/ir.h"
#include "graph/passes/layouts.h"

namespace winnow {

struct DeviceRef;
struct DeviceTensor;
class Recorder;
class RowCall;

// One node about to run, as its shape rule sees it: the same on both devices.
class OpCall {
 public:
  virtual const Node& node() const = 0;

  int input_count() const { return static_cast<int>(node().inputs.size()); }
  int output_count() const { return static_cast<int>(node().outputs.size()); }
  bool has_input(int i) const { return i < input_count() && node().inputs[i] != kNoValue; }
  bool wants_output(int i) const { return i < output_count() && node().outputs[i] != kNoValue; }

  // These throw InvalidArgument where the input is absent or not a tensor.
  virtual DType type(int input) const = 0;
  virtual Shape shape(int input) const = 0;

  // The rest read an input's elements, so on the GPU it must be one of OpDef::host_inputs.
  virtual const Tensor& host(int input) const = 0;
  std::vector<int64_t> integers(int input) const;

  // Integers that may come from a size on the device, such as Reshape's target. Reading them so
  // costs no wait, where host() or integers() would.
  virtual Shape dims(int input) const = 0;

  // Of any shape with exactly one element.
  int64_t integer(int input) const;
  double real(int input) const;
  Dim dim(int input) const;

 protected:
  ~OpCall() = default;
};

class CpuCall : public OpCall, public CpuContext {
 public:
  virtual const Value& value(int input) const = 0;
  const Tensor& input(int i) const { return host(i); }

  // An output that the node leaves out may be set all the same. Outputs may share an input's
  // elements, as a view does.
  virtual void set_output(int output, Value value) = 0;

  // Allocates an output, uninitialised, and gives a tensor that shares its elements.
  virtual Tensor output(int i, DType type, Extents extents);
  Tensor output(int i, DType type, const Shape& shape);
  Tensor output(int i, DType type, std::initializer_list<int64_t> extents);

  // Whether nothing else will ever read this input's elements.
  virtual bool may_overwrite(int input) const = 0;

  // Whether the session asks for the reference kernels rather than the tuned ones.
  virtual bool wants_reference() const = 0;

  // Whether the input is the same in every run, so that work on it may be kept.
  virtual bool is_constant(int input) const = 0;

  // State that this node keeps for the session's life, such as packed weights. `make` returns a
  // shared_ptr<T> and runs once. Concurrent runs share the result.
  template <typename T, typename Make>
  T& prepared(const Make& make) {
    return *static_cast<T*>(prepare([&] { return std::shared_ptr<void>(make()); }));
  }

 protected:
  ~CpuCall() = default;
  virtual void* prepare(FunctionRef<std::shared_ptr<void>()> make) = 0;
};

// Include cuda_kernels/launch.h to use this. Nothing runs yet: the op only records launches. If it
// throws SizeOnDevice, they are dropped, and it is called again once every size is known. What it
// records must follow from this call alone, since equal nodes share it.
class CudaCall : public OpCall {
 public:
  virtual Recorder& recorder() = 0;

  // Uploads the input if it is on the host.
  virtual DeviceTensor input(int i) = 0;

  // A new buffer for an output, of the shape's capacity.
  virtual DeviceTensor output(int i, DType type, const Shape& shape) = 0;

  // Makes an output of memory that exists: a view of an input, an overwritten input, or scratch.
  virtual void set_output(int i, const DeviceTensor& tensor) = 0;

  // Whether nothing else will ever read this input's buffer.
  virtual bool may_overwrite(int input) = 0;

  // Whether the input lies in the caller's memory, where a failed run must leave no partial write.
  virtual bool is_callers_memory(int input) = 0;

  // The input's elements where the host knows them whatever the run's data is, as for a weight
  // or the result of shape arithmetic; otherwise null.
  virtual const Tensor* known(int input) const = 0;

  // A size in [0, capacity], which one of this node's kernels sets in every run, with
  // Run::set_count.
  virtual Dim new_count(int64_t capacity) = 0;

  // The same, for the sum of these sizes. Nodes that sum the same ones share a count, so that
  // their outputs are known to be equally long.
  virtual Dim count_for_sum(const Shape& addends) = 0;

  // Says that the last launch has saved, in `log`, what the next ones overwrite of such an input.
  virtual void undo_with(int input, const DeviceRef& log) = 0;

  // Sends the node to the CPU after all; the op then returns. Plans show the reason.
  virtual void decline(std::string_view reason) = 0;

 protected:
  ~CudaCall() = default;
};

// A set of a node's inputs, by position, such as `{1, 2}`.
class InputSet {
 public:
  constexpr InputSet() = default;
  constexpr InputSet(std::initializer_list<int> inputs) {
    for (const int input : inputs) bits_ |= uint32_t{1} << input;
  }

  // Input `first` and all that follow it.
  static constexpr InputSet from(int first) {
    InputSet set;
    set.bits_ = ~uint32_t{0} << first;
    return set;
  }

  constexpr bool contains(int input) const { return (bits_ >> (input < 31 ? input : 31) & 1) != 0; }
  constexpr bool empty() const { return bits_ == 0; }

 private:
  uint32_t bits_ = 0;
};

// A small integer or bool tensor whose elements may be sizes on the device.
struct SizeTensor {
  DType type;
  Extents extents;
  Shape values;
};

// An input whose elements index the node's first input.
struct IndexInput {
  int input = -1;

  // The lengths that they must stay below: one, or one for each column. It gets the extents of
  // all the node's inputs, unchecked, and gives nothing where those do not fit the op.
  Extents (*bounds)(const Node&, std::span<const Extents> inputs) = nullptr;
};

inline constexpr int kNewestOpset = 29;

struct OpDef {
  std::string_view op;
  std::string_view domain;
  int first_opset = 1;
  int last_opset = kNewestOpset;

  void (*cpu)(CpuCall&) = nullptr;
  void (*cuda)(CudaCall&) = nullptr;  // Set it through on_cuda().

  // Null where `cuda` takes every tensor type but strings. Otherwise asked about each input and
  // output that is not a host input; a no sends the node to the CPU.
  bool (*cuda_takes)(DType) = nullptr;

  // For an op that calls a library: loads it, and says what to install if that fails.
  std::string (*cuda_lacks)() = nullptr;

  // Inputs whose elements the shape rule reads, such as axes or K.
  InputSet host_inputs;

  // Inputs of which only the type and shape are used.
  InputSet shape_inputs;

  // For an op whose outputs are only copies of elements of these inputs. Such an op carries
  // sizes that are on the device, as in Shape -> Gather -> Concat, with no code of its own.
  InputSet moved_inputs;

  // For other ops of shape arithmetic: the first output, from OpCall::dims of the inputs. It throws
  // SizeOnDevice where Dims cannot express that.
  SizeTensor (*size_rule)(const OpCall&) = nullptr;

  // Whether every device gives the same floating-point bits. Other types are always exact.
  bool exact = false;

  // Whether its kernels can refuse an integer in the data, such as an index or a divisor.
  bool may_fault = false;

  IndexInput indices;

  Cost cost = Cost::kLight;

  // Whether it applies its weights at many positions, and so is worth the GPU however few they are.
  bool slides_weights = false;

  // Whether it is a light step of selection, which compares, masks or cuts.
  bool filters = false;

  // Whether an output's shape follows the elements of a data input.
  bool sized_by_data = false;

  ChannelsLast channels_last = ChannelsLast::kNever;

  // Whether it may give other results for the same inputs. Such a node is never folded or merged.
  bool random = false;

  // Where the rows of a batch go. Without it, the op is taken to mix them.
  void (*rows)(RowCall&) = nullptr;
};

// In a build without CUDA, drops the function, and with it the need for its launchers.
consteval auto on_cuda([[maybe_unused]] void (*function)(CudaCall&)) -> void (*)(CudaCall&) {
#if WINNOW_HAS_CUDA
  return function;
#else
  return nullptr;
#endif
}

class OpTable {
 public:
  virtual void add(const OpDef& definition) = 0;

 protected:
  ~OpTable() = default;
};

}  // namespace winnow
