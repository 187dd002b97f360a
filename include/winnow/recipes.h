// Ready-made pieces of graph, in plain ONNX: post-processing, and tensor routines that ONNX lacks.
#pragma once

#include <string>
#include <vector>

#include "winnow/builder.h"

namespace winnow {

struct RecipeParameter {
  std::string name;
  std::string help;
  bool required = false;
  std::string fallback;  // Its default as the command line spells it; empty where it has none.

  // What attach_recipe() declares where it makes this an input of the model; else kNone.
  ValueType input_type;
};

struct Recipe {
  std::string name;
  std::string summary;
  std::vector<RecipeParameter> parameters;
};

WINNOW_API std::vector<Recipe> list_recipes();

// Adds a recipe's nodes and gives its results. `arguments` fill the parameters in order.
WINNOW_API NamedExprs add_recipe(GraphBuilder& graph, const std::string& recipe,
                                 const Exprs& arguments, const NamedExprs& named = {});

struct AttachOptions {
  // Constants, or the names of the model's tensors. A required parameter that is not given takes an
  // output with its name in it; else it becomes an input if it can; else it takes the next output.
  NamedExprs arguments;

  // Parameters to make inputs of the model, such as a threshold that changes from run to run.
  std::vector<std::string> inputs;

  // Outputs that the recipe does not read are always kept; this keeps the others too.
  bool keep_outputs = false;

  // For 0, the model's own, raised to the first that can express the recipe.
  int opset = 0;
};

// The model, followed by the recipe, whose results come first among the outputs.
WINNOW_API OnnxModel attach_recipe(const OnnxModel& model, const std::string& recipe,
                                   const AttachOptions& options = {});

}  // namespace winnow
