// Detectors' tails. Their results have fixed shapes, so no size has to reach the host.
#include "graph/authoring/recipes/recipe.h"

namespace winnow::exprs {
namespace {

constexpr DType kFloat = DType::kFloat32;
constexpr int kBoxNumbers = 4;

void expect_boxes(const Expr& boxes, const Expr& scores) {
  if (const int64_t numbers = known_length(boxes, -1); numbers >= 0 && numbers != kBoxNumbers)
    throw invalid("boxes are {}, but their last axis must have length 4", to_string(boxes.type()));
  for (int axis = 0; axis + 1 < rank_of(boxes); ++axis) {
    const int64_t ours = known_length(boxes, axis), theirs = known_length(scores, axis);
    if (ours >= 0 && theirs >= 0 && ours != theirs)
      throw invalid("boxes of {} and scores of {} do not describe the same boxes",
                    to_string(boxes.type()), to_string(scores.type()));
  }
}

Expr center_to_corners(const Expr& boxes) {
  const Expr centers = slice(boxes, -1, 0, 2), halves = slice(boxes, -1, 2, 4) * 0.5;
  return concat({centers - halves, centers + halves}, -1);
}

// The best `count` of each row of scores, where -infinity marks what is no candidate.
struct Ranking {
  Expr scores;
  Expr is_valid;
  Expr positions;  // Negative where it is not valid.
};

Ranking rank_candidates(const Expr& scores, int64_t count) {
  // Padding in front wins the ties with non-candidates, and lets a short row fill its places.
  const Exprs top = greatest(pad_axis(scores, 1, count, 0, -kInfinity), count);
  const Expr is_valid = top[1] >= count;
  return {where(is_valid, top[0], 0), is_valid, top[1] - count};
}

// Rows of boxes or of integers, counted from 1. Row 0 is padding, there even where `x` is empty.
Expr pick_rows(const Expr& x, const Expr& rows) {
  const Extents extents = rank_of(x) == 1 ? Extents{1} : Extents{1, kBoxNumbers};
  const Expr zeros = Expr::literal(Tensor::of(extents, Extents(extents.back(), 0)));
  return gather(concat({zeros, x}, 0), rows);
}

struct Detections {
  Expr boxes;
  Expr classes;
  Expr indices;
};

// As TensorRT's EfficientNMS has them, then each detection's source. `like` gives the batch axis
// and the float type.
NamedExprs results(const Ranking& ranking, const Detections& found, int64_t count,
                   const Expr& like) {
  const AxisLength batch = declared_shape(like)[0];
  const DType type = like.type().element;
  const Expr valid = ranking.is_valid;
  const auto narrowed = [&](const Expr& values, int padding) {
    return cast(where(valid, values, padding), DType::kInt32).with_shape({batch, count});
  };
  return {{"num_detections",
           reduce("ReduceSum", cast(valid, DType::kInt32), 1, true).with_shape({batch, 1})},
          {"detection_boxes", cast(where(unsqueeze(valid, 2), found.boxes, 0), type)
                                  .with_shape({batch, count, kBoxNumbers})},
          {"detection_scores", cast(ranking.scores, type).with_shape({batch, count})},
          {"detection_classes", narrowed(found.classes, 0)},
          {"detection_indices", narrowed(found.indices, -1)}};
}

struct Candidates {
  Expr boxes;   // float [batch, boxes, 4], or [batch, boxes, classes, 4]
  Expr scores;  // float [batch, classes, boxes]
  bool are_centered;
};

// The rows that survive suppression, in order of image.
struct Survivors {
  Expr images;
  Expr scores;
  Expr classes;
  Expr indices;
  Expr boxes;  // Positions in `all_boxes`, of which only the few that are picked are read.
  Expr all_boxes;
  Expr most_per_image;
};

Survivors suppress(Arguments& in, const Candidates& candidates, int64_t count) {
  Expr boxes = candidates.boxes, scores = candidates.scores;
  const Expr classes = length(scores, 1), box_count = length(scores, 2);
  const bool is_agnostic = in.flag("class_agnostic"), has_own_boxes = rank_of(boxes) == 4;
  if (is_agnostic && has_own_boxes) throw invalid("class_agnostic needs boxes that classes share");
  const Expr best = apply("ArgMax", {scores}, {{"axis", 1}});
  if (is_agnostic) {
    scores = reduce("ReduceMax", scores, 1, true);
  } else if (in.flag("best_class_only")) {
    scores = where(equal(best, unsqueeze(iota(classes), 1)), scores, -kInfinity);
  }
  if (has_own_boxes) {  // Each class of each image is then a batch of its own.
    const Expr lists = length(scores, 0) * classes;
    boxes = reshape(transpose(boxes, {0, 2, 1, 3}), {lists, box_count, kBoxNumbers});
    scores = reshape(scores, {lists, 1, box_count});
  }

  const int64_t per_class = in.has("max_per_class") ? in.integer("max_per_class", 1) : count;
  const Expr iou = in.scalar(kFloat, "iou_threshold");
  if (const Tensor* given = constant_of(iou))
    if (const float value = given->values<float>()[0]; !(value >= 0 && value <= 1))
      throw invalid("iou_threshold {} is outside [0, 1]", value);
  const Expr rows =
      apply("NonMaxSuppression",
            {boxes, scores, std::min(per_class, count), iou, in.scalar(kFloat, "score_threshold")},
            {{"center_point_box", candidates.are_centered}})
          .with_shape({-1, 3});

  const Expr most_per_class = minimum(box_count, std::min(per_class, count));
  const auto column = [&](int at) { return squeeze(slice(rows, 1, at, at + 1), 1); };
  const Expr list = column(0), label = column(1), box = column(2);
  const Expr flat_box = list * box_count + box;
  return {.images = has_own_boxes ? list / classes : list,
          .scores = gather(ravel(scores), (list * length(scores, 1) + label) * box_count + box),
          .classes = has_own_boxes ? list % classes
                     : is_agnostic ? gather(ravel(best), flat_box)
                                   : label,
          .indices = box,
          .boxes = flat_box,
          .all_boxes = apply("Flatten", {boxes}, {{"axis", 2}}),
          .most_per_image = is_agnostic ? most_per_class : classes * most_per_class};
}

// Each image's survivors as a row of scores, and the position of its first among them all.
struct ImageRows {
  Expr scores;
  Expr starts;
};

ImageRows group_by_image(const Survivors& kept, const Expr& like) {
  // For a few images, a masked copy of all the rows for each takes the fewest launches.
  constexpr int64_t kMostMaskedCopies = 8;
  const int64_t known = known_length(like, 0);
  if (known == 1) return {unsqueeze(kept.scores, 0), 0};
  const Expr batch = length(like, 0);
  if (known >= 0 && known <= kMostMaskedCopies)
    return {where(equal(unsqueeze(iota(batch), 1), kept.images), kept.scores, -kInfinity), 0};

  // Where the image changes, the position is one's end and the next one's start. The table has the
  // starts and then the ends, each with a spare place for all other positions.
  const Expr total = length(kept.images, 0), spare = unsqueeze(batch, 0);
  const Expr before = concat({spare, kept.images}, 0), after = concat({kept.images, spare}, 0);
  const Expr is_inside = equal(before, after), positions = iota(total + 1);
  const Expr places =
      concat({where(is_inside, batch, after), where(is_inside, batch, before) + (batch + 1)}, 0);
  const Expr table = apply("ScatterElements",
                           {filled({batch * 2 + 2}, 0), places, concat({positions, positions}, 0)});
  const Expr starts = unsqueeze(slice(table, 0, 0, batch), 1);
  const Expr ends = unsqueeze(slice(table, 0, batch + 1, -1), 1);

  const Expr window = starts + iota(minimum(kept.most_per_image, total));
  const Expr is_its_own = window < ends;
  return {where(is_its_own, gather(kept.scores, where(is_its_own, window, 0)), -kInfinity), starts};
}

NamedExprs detect(Arguments& in, const Candidates& candidates, const Expr& like) {
  const int64_t count = in.integer("max_detections", 1);
  const Survivors kept = suppress(in, candidates, count);
  const ImageRows images = group_by_image(kept, like);
  const Ranking ranking = rank_candidates(images.scores, count);

  const Expr rows = where(ranking.is_valid, ranking.positions + images.starts + 1, 0);
  const Expr boxes = pick_rows(kept.all_boxes, pick_rows(kept.boxes + 1, rows));
  return results(ranking,
                 {candidates.are_centered ? center_to_corners(boxes) : boxes,
                  pick_rows(kept.classes, rows), pick_rows(kept.indices, rows)},
                 count, like);
}

NamedExprs combined_nms(Arguments& in) {
  Expr boxes = in.as(kFloat, "boxes", {3, 4});
  if (rank_of(boxes) == 4 && known_length(boxes, 2) == 1) boxes = squeeze(boxes, 2);
  const Expr scores = in.as(kFloat, "scores", {3});
  expect_boxes(boxes, scores);
  const bool are_centered = in.choice("box_format", {"corners", "center"}) == "center";
  return detect(in, {boxes, transpose(scores, {0, 2, 1}), are_centered}, in.tensor("scores", {3}));
}

// Whether some image size gives so many boxes. Grids of strides 8, 16 and 32 have 21 cells for each
// of the coarsest, or 85 with a fourth stride; v5 has three boxes in a cell, and its tiny models
// two strides.
bool fits_grids(int64_t boxes, bool is_v5) {
  if (is_v5) return boxes % (3 * 21) == 0 || boxes % (3 * 5) == 0;
  return boxes % 21 == 0 || (boxes % 85 == 0 && boxes > 85);
}

// Whether a head surely has `channels` and `boxes` this way round. Either may be -1, for free.
bool is_evident(int64_t channels, int64_t boxes, bool is_v5) {
  constexpr int64_t kManyChannels = 500, kClearRatio = 3, kSureRatio = 16;
  if (channels < 0) return false;
  const bool could_be_boxes = fits_grids(channels, !is_v5);
  if (boxes < 0) return channels < kManyChannels || !could_be_boxes;
  if (could_be_boxes) return fits_grids(boxes, is_v5) && boxes / kSureRatio >= channels;
  return boxes / kClearRatio >= channels || (boxes > channels && fits_grids(boxes, is_v5));
}

bool has_v5_layout(const Arguments& in, const Expr& head) {
  const std::string layout = in.choice("layout", {"auto", "v5", "v8"});
  if (layout != "auto") return layout == "v5";
  const int64_t second = known_length(head, 1), third = known_length(head, 2);
  if (is_evident(third, second, true)) return true;
  if (is_evident(second, third, false)) return false;
  throw invalid(
      "either axis could count boxes, so the layout of a head of {} is not evident; give v5 or v8",
      to_string(head.type()));
}

struct Head {
  Expr boxes;   // Centred, [batch, boxes, 4].
  Expr scores;  // With the classes on `class_axis`.
  int class_axis;
};

Head read_head(const Arguments& in) {
  const Expr head = in.as(kFloat, "head", {3});
  const bool is_v5 = has_v5_layout(in, head);
  const int axis = is_v5 ? 2 : 1, first_class = is_v5 ? kBoxNumbers + 1 : kBoxNumbers;
  const int64_t classes = in.has("classes") ? in.integer("classes", 1) : 0;
  const int64_t channels = known_length(head, axis);
  if (channels >= 0 && channels - first_class < std::max<int64_t>(classes, 1))
    throw invalid("a {} head of {} has too few channels", is_v5 ? "v5" : "v8",
                  to_string(head.type()));
  const Expr boxes = slice(head, axis, 0, kBoxNumbers);
  const Expr scores = slice(head, axis, first_class, classes > 0 ? first_class + classes : kToEnd);
  if (is_v5) return {boxes, scores * slice(head, axis, kBoxNumbers, first_class), axis};
  return {transpose(boxes, {0, 2, 1}), scores, axis};
}

NamedExprs yolo_decode(Arguments& in) {
  const auto [boxes, scores, class_axis] = read_head(in);
  const DType type = in.tensor("head").type().element;
  return {{"boxes", cast(center_to_corners(boxes), type)},
          {"scores", cast(class_axis == 2 ? scores : transpose(scores, {0, 2, 1}), type)}};
}

NamedExprs yolo(Arguments& in) {
  const auto [boxes, scores, class_axis] = read_head(in);
  return detect(in, {boxes, class_axis == 1 ? scores : transpose(scores, {0, 2, 1}), true},
                in.tensor("head", {3}));
}

NamedExprs detr(Arguments& in) {
  const Expr logits = in.as(kFloat, "logits", {3});
  Expr boxes = in.as(kFloat, "boxes", {3});
  expect_boxes(boxes, logits);
  const int64_t count = in.integer("max_detections", 1);
  const bool is_softmax = in.choice("activation", {"softmax", "sigmoid"}) == "softmax";
  const Expr by_class =
      is_softmax ? slice(apply("Softmax", {logits}), 2, 0, -1) : apply("Sigmoid", {logits});
  const Expr scores = is_softmax ? reduce("ReduceMax", by_class, 2) : apply("Flatten", {by_class});
  const Ranking ranking = rank_candidates(
      where(scores > in.scalar(kFloat, "score_threshold"), scores, -kInfinity), count);

  const Expr class_count = length(logits, 2);
  const Expr queries = is_softmax ? ranking.positions : ranking.positions / class_count;
  const Expr starts = unsqueeze(iota(length(logits, 0)) * length(logits, 1), 1);
  const Expr rows = where(ranking.is_valid, starts + queries + 1, 0);
  boxes = center_to_corners(pick_rows(apply("Flatten", {boxes}, {{"axis", 2}}), rows));
  if (in.has("image_sizes")) {
    const Expr sizes = in.as(kFloat, "image_sizes", {1, 2});
    boxes = boxes * unsqueeze(gather(sizes, {1, 0, 1, 0}, -1), -2);
  }
  const Expr best = apply("ArgMax", {by_class}, {{"axis", 2}});
  const Expr classes =
      is_softmax ? pick_rows(ravel(best), rows) : ranking.positions - queries * class_count;
  return results(ranking, {boxes, classes, queries}, count, in.tensor("logits", {3}));
}

std::vector<Parameter> joined(std::vector<Parameter> first, const std::vector<Parameter>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

RecipeTable detection_recipes() {
  const ValueType number = tensor_type(kFloat, {});
  const Parameter count = option("max_detections", "Places for each image", 100);
  const Parameter threshold =
      option("score_threshold", "Only higher scores are kept", 0.25, number);
  const std::vector<Parameter> suppression = {
      count,
      threshold,
      option("iou_threshold", "A greater overlap suppresses", 0.45, number),
      option("max_per_class", "The most that one class of an image keeps"),
      option("best_class_only", "A box competes only in its best class", false),
      option("class_agnostic", "Likewise, and suppresses boxes of every class", false)};
  const std::vector<Parameter> head = {
      required("head", "[batch, boxes, 5 + classes] (v5) or [batch, 4 + classes, boxes] (v8)"),
      option("layout", "v5, v8, or auto to go by the shape", "auto"),
      option("classes", "Their number, where other channels follow them")};
  return {
      {{"combined_nms", "Per-class suppression, then each image's best detections, padded",
        joined({required("boxes", "[batch, boxes, 4] or [batch, boxes, classes, 4]"),
                required("scores", "[batch, boxes, classes]"),
                option("box_format", "corners or center; results are corners", "corners")},
               suppression)},
       combined_nms},
      {{"yolo_decode", "A YOLO head as corner boxes and class scores", head}, yolo_decode},
      {{"yolo", "yolo_decode and combined_nms in one", joined(head, suppression)}, yolo},
      {{"detr",
        "Each image's best queries, padded, as combined_nms gives them",
        {required("logits", "[batch, queries, classes]"),
         required("boxes", "[batch, queries, 4]: centre and size"),
         option("image_sizes", "Height and width to scale boxes by: [2] or [batch, 2]", {},
                tensor_type(DType::kInt64, {-1, 2})),
         option("activation", "softmax, whose last class is no object, or sigmoid", "softmax"),
         count, threshold}},
       detr},
  };
}

}  // namespace winnow::exprs
