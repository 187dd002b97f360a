#include "winnow/random_inputs.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <unordered_set>

#include "backend/session/engine.h"
#include "core/complex.h"
#include "core/dispatch.h"
#include "cpu_kernels/reference/cast.h"

namespace winnow {
namespace {

using Range = std::pair<double, double>;

// Away from zero, so that a logarithm or a quotient is finite in every type.
constexpr Range kUnitRange = {0x1p-14, 1};
constexpr Range kFreeIntegers = {1, 100};
constexpr int64_t kMaxParameterElements = 8;

// For free axes. Each is tried where the model refuses the one before, as a TopK's K may.
constexpr int64_t kFreeLengths[] = {1, 8, 64, 512, 4096};
constexpr double kMaxStretchedElements = 1 << 22;

// What a model does with an integer input.
struct Uses {
  std::vector<const Step*> indexes;  // Steps that take its very elements as indices.
  bool parameter = false;            // It decides a shape, a count, or indices by arithmetic.
  bool flag = false;                 // It may be a mask.
  const Step* last = nullptr;        // The last step of the main graph that could refuse it.
};

class UseFinder {
 public:
  UseFinder(const Program& program, ValueId input)
      : model_(program.model()), flow_(model_.values.size()) {
    flow_[input] = Flow::kCopied;
    for (const Step& step : program.main().steps)
      if (visit(step)) uses_.last = &step;
  }

  const Uses& uses() const { return uses_; }

 private:
  enum class Flow : uint8_t { kNone, kCopied, kDerived };

  // Says whether the step could refuse a value.
  bool visit(const Step& step) {
    const Node& node = *step.node;
    const OpDef& definition = *step.definition;
    bool checks = false;
    Flow out = Flow::kNone;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const Flow in = node.inputs[i] == kNoValue ? Flow::kNone : flow_[node.inputs[i]];
      if (in == Flow::kNone || step.use(i) == InputUse::kShape) continue;
      if (i == definition.indices.input && in == Flow::kCopied) {
        uses_.indexes.push_back(&step);
        checks = true;
        out = Flow::kDerived;
      } else if (i == definition.indices.input || step.use(i) == InputUse::kHost ||
                 !step.bodies.empty()) {
        uses_.parameter = true;
        checks |= step.bodies.empty();
      } else {
        checks |= i == 1 && definition.may_fault;
        const bool copies = definition.moved_inputs.contains(i) || node.op == "Cast";
        out = std::max(out, copies ? in : Flow::kDerived);
      }
    }
    for (const auto& body : step.bodies) {
      for (const ValueId id : body->graph->inputs) flow_[id] = derived_by(node);
      for (const Step& inner : body->steps) checks |= visit(inner);
      out = derived_by(node);
    }
    for (const ValueId id : node.outputs) {
      if (id == kNoValue || out == Flow::kNone) continue;
      const DType type = model_.values[id].type.element;
      uses_.flag |= node.op == "Cast" && (is_floating(type) || type == DType::kBool);
      if (!is_floating(type)) flow_[id] = out;
    }
    return checks;
  }

  Flow derived_by(const Node& node) const {
    for (const auto* ids : {&node.inputs, &node.captures})
      for (const ValueId id : *ids)
        if (id != kNoValue && flow_[id] != Flow::kNone) return Flow::kDerived;
    return Flow::kNone;
  }

  const Model& model_;
  std::vector<Flow> flow_;
  Uses uses_;
};

// One input to draw.
struct Draw {
  const Port* port;
  ValueId id;
  Extents extents;
  std::vector<std::size_t> free_axes;
  const Value* like = nullptr;     // Kept as it is.
  const Value* example = nullptr;  // Integers to fall back on.
  std::optional<Range> range;      // Where the caller or `like` has settled it.
  Uses uses;
  Extents bounds;  // Of an index; they repeat along the elements.

  DType type() const { return port->type.element; }
  bool is_index() const { return !range && !uses.indexes.empty(); }
};

// Runs the model on the CPU as far as it must, and narrows the bounds of indices on the way.
class Probe final : public StepObserver {
 public:
  Probe(Engine& engine, std::vector<Draw>& draws, const RunOptions& run)
      : engine_(engine), draws_(draws), run_(run) {
    std::unordered_set<const Step*> checks;
    bool may_stretch = false;
    for (const Draw& draw : draws) {
      checks.insert(draw.uses.last);
      may_stretch |= !draw.free_axes.empty();
    }
    for (const Step& step : engine.program().main().steps) {
      const bool takes_k = step.definition->cost == Cost::kSelects && step.definition->may_fault &&
                           !step.definition->host_inputs.empty();
      if (checks.contains(&step) || (takes_k && may_stretch)) last_ = &step;
    }
  }

  bool accepts(const std::vector<NamedValue>& inputs) {
    const Request request = engine_.make_request(inputs, run_);
    if (last_ == nullptr || !request.on_device.empty()) return true;
    const Program& program = engine_.program();
    Frame frame;
    RunStats stats;
    Interpreter interpreter(program, frame, request.cpu, stats);
    for (std::size_t i = 0; i < request.inputs.size(); ++i)
      frame.slots[program.model().main.inputs[i]].host = *request.inputs[i];
    interpreter.observe_with(this);
    try {
      interpreter.run(program.main());
    } catch (const Done&) {
      return true;
    } catch (const InvalidArgument&) {
      return false;
    } catch (const LimitExceeded&) {
      return true;  // The run itself may fit the GPU, and otherwise will report this.
    }
    return true;
  }

  bool takes_over(const Step& step, Interpreter& interpreter) override {
    for (Draw& draw : draws_) {
      if (std::ranges::count(draw.uses.indexes, &step) == 0) continue;
      const Node& node = *step.node;
      const IndexInput& indices = step.definition->indices;
      std::vector<Extents> extents;
      for (const ValueId id : node.inputs)
        extents.push_back(id == kNoValue ? Extents{}
                                         : interpreter.slot(id).host->tensor().extents());
      narrow(draw, indices.bounds(node, extents), node.inputs[indices.input] == draw.id);
    }
    return false;
  }

  void finished(const Step& step, Interpreter& /*interpreter*/) override {
    if (&step == last_) throw Done{};
  }

 private:
  struct Done {};

  // Columns are told apart only where nothing can have moved them.
  static void narrow(Draw& draw, Extents bounds, bool by_column) {
    if (bounds.empty()) return;
    if (!by_column) bounds = {std::ranges::min(bounds)};
    if (bounds.size() > draw.bounds.size()) std::swap(bounds, draw.bounds);
    for (std::size_t i = 0; i < draw.bounds.size() && !bounds.empty(); ++i)
      draw.bounds[i] = std::min(draw.bounds[i], bounds[i % bounds.size()]);
  }

  Engine& engine_;
  std::vector<Draw>& draws_;
  const RunOptions& run_;
  const Step* last_ = nullptr;
};

// How integers are drawn. Each is tried where the model refuses the one before.
enum class Caution : uint8_t { kInBounds, kZeroOrOne, kZeroIndices, kAllZero };

double greatest(DType type) {
  if (type == DType::kBool || type == DType::kString) return 1;
  return std::exp2(std::min(dtype_bits(type) - (is_signed_integer(type) ? 1 : 0), 53)) - 1;
}

// A lone integer is 1, which suits a count.
Range integer_range(const Draw& draw, int64_t at, bool alone, Caution caution) {
  if (draw.range) return {std::ceil(draw.range->first), std::floor(draw.range->second)};
  const Uses& uses = draw.uses;
  const double most = greatest(draw.type());
  if (uses.indexes.empty() && !uses.parameter && !uses.flag && most >= kFreeIntegers.second)
    return kFreeIntegers;
  if (caution == Caution::kAllZero) return {0, 0};
  if (uses.indexes.empty() && alone) return {1, 1};
  if (caution == Caution::kZeroIndices) return {0, 0};
  if (draw.bounds.empty()) return {0, 1};
  const auto last = static_cast<double>(draw.bounds[at % std::ssize(draw.bounds)] - 1);
  return {0, std::clamp(last, 0.0, caution == Caution::kInBounds ? most : 1)};
}

bool holds_reals(DType type) { return is_floating(type) || is_complex(type); }

Tensor draw_tensor(const Draw& draw, Caution caution, std::mt19937_64& random, HostPool& memory) {
  constexpr int64_t kChunk = 4096;
  Tensor tensor = memory.allocate(draw.type(), draw.extents);
  const bool is_real = holds_reals(draw.type());
  Tensor numbers = is_complex(draw.type()) ? complex_parts(tensor) : tensor;
  std::vector<double> chunk;
  for (int64_t first = 0; first < numbers.size(); first += kChunk) {
    chunk.resize(std::min(kChunk, numbers.size() - first));
    for (int64_t i = 0; i < std::ssize(chunk); ++i) {
      const double unit = static_cast<double>(random() >> 11) * 0x1p-53;
      const auto [low, high] = is_real
                                   ? draw.range.value_or(kUnitRange)
                                   : integer_range(draw, first + i, tensor.size() == 1, caution);
      chunk[i] = is_real ? std::lerp(low, high, unit) : low + std::floor(unit * (high - low + 1));
      if (draw.type() == DType::kString)
        tensor.mutable_values<std::string>()[first + i] = fmt::format("{}", chunk[i]);
    }
    if (draw.type() != DType::kString) write_reals(chunk, numbers, first);
  }
  return tensor;
}

std::optional<Range> range_of(const Tensor& tensor) {
  if (is_complex(tensor.type())) return range_of(complex_parts(tensor));
  std::vector<double> values(tensor.size());
  read_reals(tensor, 0, values);
  std::erase_if(values, [](double value) { return !std::isfinite(value); });
  if (values.empty()) return std::nullopt;
  const auto [low, high] = std::ranges::minmax(values);
  return Range{low, high};
}

class Drawer {
 public:
  Drawer(Engine& engine, const DrawOptions& options) : engine_(engine), options_(options) {
    const Model& model = engine.program().model();
    for (const auto& [name, extents] : options.shapes) name_axes(port(name, "shape"), extents);
    for (const auto& [name, range] : options.ranges) {
      if (!name.empty()) port(name, "range");
      if (!(range.first <= range.second) || std::isinf(range.second - range.first))
        throw invalid("{} to {} is no range to draw from", range.first, range.second);
    }
    const std::vector<const Value*> like =
        options.like.empty() ? std::vector<const Value*>(model.inputs.size())
                             : engine.make_request(options.like, options.run).inputs;
    for (std::size_t i = 0; i < model.inputs.size(); ++i) {
      const Port& input = model.inputs[i];
      const bool required = engine.inputs()[i].required;
      if (!required && (like[i] == nullptr || like[i]->kind() == ValueKind::kNone)) continue;
      Draw draw{&input, model.main.inputs[i]};
      if (!holds_reals(draw.type())) draw.uses = UseFinder(engine.program(), draw.id).uses();
      if (like[i] != nullptr && (!required || is_parameter(draw, *like[i], i))) {
        draw.like = like[i];
      } else {
        settle_shape_and_range(draw, like[i]);
      }
      draws_.push_back(std::move(draw));
    }
  }

  std::vector<NamedValue> draw() {
    for (const int64_t length : kFreeLengths) {
      if (!stretch_free_axes(length) && length > 1) break;
      if (auto inputs = draw_accepted()) return *std::move(inputs);
    }
    // If the model refuses these too, the run will say why.
    stretch_free_axes(1);
    for (Draw& draw : draws_)
      if (draw.example != nullptr) draw.like = draw.example;
    return draw(Caution::kZeroIndices);
  }

 private:
  // False if there are none, or an input has become too large.
  bool stretch_free_axes(int64_t length) {
    double largest = -1;
    for (Draw& draw : draws_) {
      if (draw.free_axes.empty()) continue;
      for (const std::size_t axis : draw.free_axes) draw.extents[axis] = length;
      largest = std::max(largest, std::accumulate(draw.extents.begin(), draw.extents.end(), 1.0,
                                                  std::multiplies<double>()));
    }
    return largest >= 0 && largest <= kMaxStretchedElements;
  }

  std::optional<std::vector<NamedValue>> draw_accepted() {
    for (Draw& draw : draws_) draw.bounds.clear();
    Probe probe(engine_, draws_, options_.run);
    if (std::ranges::any_of(draws_, &Draw::is_index) && !probe.accepts(draw(Caution::kZeroIndices)))
      probe.accepts(draw(Caution::kAllZero));
    for (const Caution caution :
         {Caution::kInBounds, Caution::kZeroOrOne, Caution::kZeroIndices, Caution::kAllZero})
      if (std::vector<NamedValue> inputs = draw(caution); probe.accepts(inputs)) return inputs;
    return std::nullopt;
  }

  const Port& port(const std::string& name, const char* what) const {
    const std::vector<Port>& ports = engine_.program().model().inputs;
    const auto found = std::ranges::find(ports, name, &Port::name);
    if (found == ports.end())
      throw invalid("there is a {} for '{}', but the model has no such input", what, name);
    return *found;
  }

  void name_axes(const Port& port, const Extents& extents) {
    if (!port.type.shape || port.type.shape->size() != extents.size()) return;
    for (std::size_t axis = 0; axis < extents.size(); ++axis)
      axis_lengths_[(*port.type.shape)[axis].name] = extents[axis];
    axis_lengths_.erase("");
  }

  bool is_parameter(const Draw& draw, const Value& value, std::size_t input) const {
    if (options_.ranges.contains(draw.port->name)) return false;
    if (value.kind() != ValueKind::kTensor || draw.type() == DType::kString) return true;
    const int64_t size = value.tensor().size();
    return draw.uses.parameter || (size == 1 && draw.uses.indexes.empty()) ||
           (size <= kMaxParameterElements && engine_.program().partition().host_inputs[input]);
  }

  void settle_shape_and_range(Draw& draw, const Value* like) const {
    const auto& [name, type, default_value] = *draw.port;
    if (type.kind == ValueKind::kNone || type.key != DType::kUndefined)
      throw invalid("input '{}' ({}) cannot be drawn, and must be given", name, to_string(type));
    const bool imitates = like != nullptr && like->kind() == ValueKind::kTensor;
    if (options_.shapes.contains(name)) {
      draw.extents = options_.shapes.at(name);
    } else if (imitates) {
      draw.extents = like->tensor().extents();
    } else {
      for (const auto& [length, axis] : type.shape.value_or(std::vector<DeclaredDim>(1))) {
        const bool is_free = length < 0 && !axis_lengths_.contains(axis);
        if (is_free) draw.free_axes.push_back(draw.extents.size());
        draw.extents.push_back(length >= 0 ? length : is_free ? 1 : axis_lengths_.at(axis));
      }
    }
    if (options_.ranges.contains(name)) {
      draw.range = options_.ranges.at(name);
    } else if (holds_reals(draw.type()) && options_.ranges.contains("")) {
      draw.range = options_.ranges.at("");
    } else if (imitates && draw.uses.indexes.empty()) {
      draw.range = range_of(like->tensor());
    }
    if (imitates && !holds_reals(draw.type()) && !options_.shapes.contains(name) &&
        !options_.ranges.contains(name))
      draw.example = like;
  }

  std::vector<NamedValue> draw(Caution caution) const {
    std::mt19937_64 random(options_.seed);
    std::vector<NamedValue> inputs;
    for (const Draw& draw : draws_) {
      Value& value = inputs.emplace_back(NamedValue{draw.port->name}).value;
      try {
        value = draw.like != nullptr ? *draw.like
                                     : draw_tensor(draw, caution, random, engine_.host_memory());
      } catch (Error& error) {
        error.add_context(fmt::format("input '{}'", draw.port->name));
        throw;
      }
      if (draw.like == nullptr && draw.port->type.kind == ValueKind::kSequence)
        value = Sequence{draw.type(), {value}};
    }
    return inputs;
  }

  Engine& engine_;
  const DrawOptions& options_;
  std::map<std::string, int64_t> axis_lengths_;
  std::vector<Draw> draws_;
};

}  // namespace

std::vector<NamedValue> random_inputs(const Session& session, const DrawOptions& options) {
  return Drawer(*engine_of(session), options).draw();
}

}  // namespace winnow
