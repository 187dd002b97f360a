// Each family of workloads: its parameters, model, inputs and compulsory bytes.
#include "benchmarks/harness/workload.h"

#include <limits>
#include <stdexcept>

#include "benchmarks/harness/samples.h"
#include "benchmarks/harness/spec.h"
#include "winnow/recipes.h"
#include "winnow/session.h"

namespace winnow::benchmarks {
namespace {

using std::int64_t;

constexpr int kOpset = 18;
constexpr int64_t kSectorBytes = 32;
constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();
constexpr DType kFloat = DType::kFloat32;
constexpr DType kIndex = DType::kInt64;

// The sectors of one tensor that are touched.
class Sectors {
 public:
  explicit Sectors(const Tensor& tensor) : touched_(tensor.bytes() / kSectorBytes + 1) {}

  void touch(int64_t first_byte, int64_t bytes) {
    for (int64_t at = first_byte / kSectorBytes; at * kSectorBytes < first_byte + bytes; ++at) {
      count_ += touched_[at] ? 0 : 1;
      touched_[at] = true;
    }
  }

  int64_t bytes() const { return count_ * kSectorBytes; }

 private:
  std::vector<bool> touched_;
  int64_t count_ = 0;
};

int64_t product(const Extents& shape, int64_t first, int64_t last) {
  return element_count(std::span(shape).subspan(first, last - first));
}

int64_t checked_axis(int64_t axis, const Extents& shape) {
  if (axis < -std::ssize(shape) || axis >= std::ssize(shape))
    throw std::invalid_argument("axis " + std::to_string(axis) + " is outside " + to_string(shape));
  return axis < 0 ? axis + std::ssize(shape) : axis;
}

// Of a tensor whose first `depth` axes number its rows.
int64_t row_sector_bytes(const Tensor& data, int64_t depth, const Tensor& rows) {
  const int64_t row_bytes = data.bytes() / product(data.extents(), 0, depth);
  Sectors sectors(data);
  for (const int64_t row : rows.values<int64_t>()) sectors.touch(row * row_bytes, row_bytes);
  return sectors.bytes();
}

Tensor as_tuples(const Tensor& rows, const Extents& shape, int64_t depth) {
  Tensor tuples(kIndex, {rows.size(), depth});
  int64_t* tuple = tuples.mutable_values<int64_t>().data();
  for (int64_t row : rows.values<int64_t>()) {
    for (int64_t axis = depth - 1; axis >= 0; row /= shape[axis--]) tuple[axis] = row % shape[axis];
    tuple += depth;
  }
  return tuples;
}

class Maker {
 public:
  Maker(const std::string& words, bool blank, Workload& workload)
      : spec_(words), samples_(blank), blank_(blank), workload_(workload) {}

  void make() {
    static const std::map<std::string, void (Maker::*)()> kFamilies = {
        {"Gather", &Maker::gather},
        {"GatherND", &Maker::gather_nd},
        {"ScatterND", &Maker::scatter_nd},
        {"TopK", &Maker::topk},
        {"NonMaxSuppression", &Maker::nms},
        {"CumSum", &Maker::cumsum},
        {"Slice", &Maker::slice},
        {"yolo", &Maker::yolo},
        {"detr", &Maker::detr},
        {"sample", &Maker::sample}};
    const auto family = kFamilies.find(spec_.family());
    (this->*(family != kFamilies.end() ? family->second : &Maker::elementwise))();
    workload_.spec = spec_.resolved();
    workload_.tuning = spec_.tuning();
    workload_.model = graph_.build().bytes();
  }

 private:
  DType type() {
    const std::string name = spec_.word("type", "float");
    for (const DType known : {kFloat, DType::kFloat16, kIndex, DType::kInt32, DType::kUint32,
                              DType::kUint8, DType::kBool})
      if (dtype_name(known) == name) return known;
    throw std::invalid_argument("workloads have no type '" + name + "'");
  }

  Expr input(const std::string& name, const Tensor& tensor, int64_t read_bytes = -1) {
    workload_.inputs.push_back({name, tensor});
    workload_.read_bytes += read_bytes < 0 ? tensor.bytes() : read_bytes;
    return graph_.input(name, tensor.type(), {tensor.extents().begin(), tensor.extents().end()});
  }

  // Small whole numbers of both signs, whose sums are exact in any order.
  Tensor summands(const Extents& shape) { return samples_.integers(type(), shape, -3, 4); }

  int64_t depth(const Extents& shape) {
    return checked_axis(spec_.count("depth", "1") - 1, shape) + 1;
  }

  void gather() {
    const Extents shape = spec_.shape("data");
    const int64_t axis = checked_axis(spec_.integer("axis", "0"), shape);
    const Tensor data = samples_.uniform(type(), shape);
    const Tensor rows = samples_.integers(kIndex, {spec_.count("items")}, 0, shape[axis]);
    const Tensor slab = data.view({shape.begin() + axis, shape.end()});
    const int64_t read = product(shape, 0, axis) * row_sector_bytes(slab, 1, rows);
    graph_.output("y", graph_.op("Gather", {input("data", data, read), input("indices", rows)},
                                 {{"axis", axis}}));
  }

  void gather_nd() {
    const Extents shape = spec_.shape("data");
    const int64_t indexed = depth(shape);
    const Tensor data = samples_.uniform(type(), shape);
    const Tensor rows =
        samples_.integers(kIndex, {spec_.count("items")}, 0, product(shape, 0, indexed));
    graph_.output("y",
                  graph_.op("GatherND", {input("data", data, row_sector_bytes(data, indexed, rows)),
                                         input("indices", as_tuples(rows, shape, indexed))}));
  }

  Tensor targets(int64_t items, int64_t row_count) {
    const std::string kind = spec_.word("targets", "random");
    if (kind == "distinct") return samples_.distinct(items, row_count);
    if (kind != "random" && kind != "hot")
      throw std::invalid_argument("targets must be distinct, random or hot");
    Tensor rows = samples_.integers(kIndex, {items}, 0, row_count);
    if (kind == "hot")  // Half of the updates go to one row.
      for (int64_t& row : rows.mutable_values<int64_t>()) row = row % 2 == 0 ? 0 : row;
    return rows;
  }

  void scatter_nd() {
    const Extents shape = spec_.shape("data");
    const int64_t indexed = depth(shape), items = spec_.count("items");
    const std::string reduction = spec_.word("reduction", "none");
    Extents update_shape = {items};
    update_shape.insert(update_shape.end(), shape.begin() + indexed, shape.end());
    const Tensor data = summands(shape), rows = targets(items, product(shape, 0, indexed));
    const Exprs operands = {input("data", data), input("indices", as_tuples(rows, shape, indexed)),
                            input("updates", summands(update_shape))};
    graph_.output("y", graph_.op("ScatterND", operands, {{"reduction", reduction}}));

    const int64_t touched = row_sector_bytes(data, indexed, rows);
    if (spec_.integer("in_place", "0") != 0)
      workload_.in_place_bytes =
          workload_.read_bytes - data.bytes() + (reduction == "none" ? touched : 2 * touched);
  }

  void topk() {
    const Extents shape = spec_.shape("data");
    const auto axis = static_cast<int>(checked_axis(spec_.integer("axis", "-1"), shape));
    const Exprs top =
        graph_.topk(input("data", samples_.logits(type(), shape)), spec_.count("k"), axis);
    graph_.output("values", top[0]);
    graph_.output("indices", top[1]);
  }

  SceneSize scene_size() {
    return {spec_.count("batch", "1"), spec_.count("classes", "1"), spec_.count("boxes"),
            spec_.count("objects"), spec_.count("shifted", "1")};
  }

  void nms() {
    const Scene scene = samples_.scene(scene_size(), false);
    const int64_t limit = spec_.integer("limit", "0");
    const float least_score = spec_.real("score", "-1");
    Exprs operands = {input("boxes", scene.boxes), input("scores", scene.scores),
                      Extents{limit > 0 ? limit : kNoLimit}, spec_.real("iou", "0.5")};
    if (least_score >= 0) operands.emplace_back(least_score);
    graph_.output("selected", graph_.op("NonMaxSuppression", operands));
  }

  void cumsum() {
    const Extents shape = spec_.shape("data");
    const int64_t axis = checked_axis(spec_.integer("axis", "-1"), shape);
    graph_.output("y", graph_.op("CumSum", {input("data", summands(shape)), axis}));
  }

  // Marks what a slice reads of the block at `first_byte`, which spans the axes from `axis` on.
  static void touch_slice(const std::vector<Extents>& picked_offsets, std::size_t axis,
                          int64_t first_byte, int64_t element_bytes, Sectors& sectors) {
    if (axis == picked_offsets.size()) return sectors.touch(first_byte, element_bytes);
    for (const int64_t offset : picked_offsets[axis])
      touch_slice(picked_offsets, axis + 1, first_byte + offset, element_bytes, sectors);
  }

  void slice() {
    const Extents shape = spec_.shape("data"), axes = spec_.integers("axes");
    const Extents starts = spec_.integers("starts");
    Extents ends = spec_.integers("ends", ""), steps = spec_.integers("steps", "");
    if (starts.size() != axes.size()) throw std::invalid_argument("each axis needs a start");
    steps.resize(axes.size(), 1);
    while (ends.size() < axes.size()) ends.push_back(steps[ends.size()] > 0 ? kNoLimit : -kNoLimit);

    const Tensor data = samples_.uniform(type(), shape);
    const int64_t element_bytes = dtype_size(data.type());
    std::vector<Extents> picked_offsets(shape.size());
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      const auto wrapped = [&](int64_t at) { return at < 0 ? at + shape[axis] : at; };
      int64_t at = 0, end = shape[axis], step = 1;
      for (std::size_t cut = 0; cut < axes.size(); ++cut)
        if (checked_axis(axes[cut], shape) == axis)
          at = wrapped(starts[cut]), end = wrapped(ends[cut]), step = steps[cut];
      for (; at >= 0 && at < shape[axis] && (step > 0 ? at < end : step < 0 && at > end);
           at += step)
        picked_offsets[axis].push_back(at * product(shape, axis + 1, data.rank()) * element_bytes);
    }
    Sectors sectors(data);
    if (!blank_) touch_slice(picked_offsets, 0, 0, element_bytes, sectors);
    graph_.output("y",
                  graph_.slice(input("data", data, sectors.bytes()), starts, ends, axes, steps));
  }

  void elementwise() {
    const std::string& op = spec_.family();
    const DType element = type();
    const auto operand = [&](const std::string& name, int64_t bound) {
      const Extents shape = spec_.shape(name);
      if (element == kFloat || element == DType::kFloat16)
        return input(name, samples_.uniform(element, shape));
      return input(name, samples_.integers(element, shape, 0, element == DType::kBool ? 2 : bound));
    };
    const bool shifts = op == "BitShift";
    Exprs operands = {operand("a", shifts ? int64_t{1} << 31 : 100)};
    if (!op.ends_with("Not"))
      operands.push_back(operand("b", shifts ? 8 * dtype_size(element) : 100));
    graph_.output(
        "y", graph_.op(op, operands, shifts ? NamedExprs{{"direction", "RIGHT"}} : NamedExprs{}));
  }

  void tail(const Exprs& operands, const NamedExprs& options) {
    for (const auto& [name, result] : add_recipe(graph_, spec_.family(), operands, options))
      graph_.output(name, result);
    workload_.tolerance = {.relative = 1e-4, .absolute = 1e-5};
  }

  void yolo() {
    const SceneSize size = scene_size();
    const Scene scene = samples_.scene(size, true);
    Tensor head = samples_.zeros(kFloat, {size.batch, 4 + size.classes, size.boxes});
    float* to = head.mutable_values<float>().data();
    for (int64_t image = 0; image < size.batch; ++image) {
      for (int64_t number = 0; number < 4; ++number)
        for (int64_t box = 0; box < size.boxes; ++box)
          *to++ = scene.boxes.values<float>()[(image * size.boxes + box) * 4 + number];
      const int64_t scores = size.classes * size.boxes;
      to = std::copy_n(scene.scores.values<float>().data() + image * scores, scores, to);
    }
    tail({input("head", head)}, {{"layout", "v8"},
                                 {"max_detections", spec_.count("limit", "100")},
                                 {"score_threshold", spec_.real("score", "0.25")},
                                 {"iou_threshold", spec_.real("iou", "0.45")}});
  }

  void detr() {
    const int64_t batch = spec_.count("batch"), queries = spec_.count("queries");
    tail({input("logits", samples_.logits(kFloat, {batch, queries, spec_.count("classes")})),
          input("boxes", samples_.uniform(kFloat, {batch, queries, 4})),
          input("sizes", samples_.integers(kIndex, {batch, 2}, 480, 1334))},
         {{"activation", "sigmoid"},
          {"max_detections", spec_.count("limit", "100")},
          {"score_threshold", spec_.real("score", "0.25")}});
  }

  void sample() {
    const int64_t batch = spec_.count("batch");
    tail({input("logits", samples_.logits(kFloat, {batch, spec_.count("vocabulary")})),
          input("uniform", samples_.uniform(kFloat, {batch}))},
         {{"k", spec_.integer("k", "50")},
          {"p", spec_.real("p", "0.9")},
          {"temperature", spec_.real("temperature", "0.8")}});
  }

  Spec spec_;
  Samples samples_;
  bool blank_;
  Workload& workload_;
  GraphBuilder graph_{kOpset};
};

}  // namespace

Workload::Workload(const std::string& words, bool blank) { Maker(words, blank, *this).make(); }

const std::vector<Value>& Workload::expected() {
  if (expected_.empty())
    expected_ =
        Session::from_bytes(model, {.device = "cpu", .reference_kernels = true}).run(inputs);
  return expected_;
}

int64_t Workload::compulsory_bytes(bool on_gpu) {
  if (on_gpu && in_place_bytes > 0) return in_place_bytes;
  int64_t bytes = read_bytes;
  for (const Value& output : expected()) bytes += output.tensor().bytes();
  return bytes;
}

}  // namespace winnow::benchmarks
