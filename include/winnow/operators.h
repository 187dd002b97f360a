#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "winnow/dtype.h"

namespace winnow {

enum class Implementation : std::uint8_t {
  kNone,
  kKernel,    // Its own CPU kernel, and a CUDA kernel for the types that say so.
  kPlanner,   // Constants, shapes and control flow, which need no kernel on any device.
  kRewrite,   // Other ops stand for it, and each is placed by itself.
  kFunction,  // Likewise, from the body that ONNX defines.
};

// What an op does in a model, for deciding which runtime should take it.
enum class OperatorRole : std::uint8_t {
  kUnknown,     // It has no definition of its own, or it runs other nodes.
  kShape,       // Reads only its input's shape.
  kLight,       // About one pass over its tensors.
  kFilter,      // Likewise, and it compares, masks or cuts.
  kLookup,      // Copies the elements that its second input names.
  kSelection,   // Ranks, suppresses, scans or scatters.
  kHeavy,       // Products, convolutions and recurrent layers.
  kImageLayer,  // Pools, resizes or normalises images, in the layout of the convolutions around it.
};

struct OperatorType {
  DType type = DType::kUndefined;
  int first_opset = 1;
  bool has_cuda_kernel = false;
};

struct OperatorInfo {
  std::string domain;  // Such as "ai.onnx".
  std::string name;
  int first_opset = 1;
  int last_opset = 1;
  Implementation implementation = Implementation::kNone;

  // The element types of its data. Empty for an op that ONNX does not define.
  std::vector<OperatorType> types;

  OperatorRole role = OperatorRole::kUnknown;
  bool random = false;         // It may give other results for the same inputs.
  bool sized_by_data = false;  // Its data decides the shape of a result.
};

// Every op that ONNX defines or that this build knows, sorted by domain and name.
WINNOW_API std::vector<OperatorInfo> operators();

}  // namespace winnow
