#pragma once

#include <span>

#include "backend/tools/diff/contract.h"

namespace winnow::diff {

// Matches two sets of detections by overlap, class and score, whatever their order.
class DetectionMatcher {
 public:
  // Throws InvalidArgument where DiffOptions::detections does not fit the outputs.
  DetectionMatcher(const DiffOptions& options, std::span<const PortInfo> outputs);

  bool covers(std::size_t output) const;

  // Both hold all of the model's outputs. `elements` counts the expected detections.
  Difference match(std::span<const Value> actual, std::span<const Value> expected) const;

 private:
  struct Field {
    std::string name;
    std::size_t output;
    std::optional<int64_t> column;
  };
  struct Detection;

  std::vector<std::vector<Detection>> read(std::span<const Value> outputs) const;

  const DiffOptions& options_;
  std::vector<Field> fields_;  // Boxes, scores, classes.
};

}  // namespace winnow::diff
