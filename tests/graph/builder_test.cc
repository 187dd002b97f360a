// The builder's C++ face. tests/python covers each op and recipe.
#include "winnow/builder.h"

#include <gmock/gmock.h>

#include "winnow/error.h"
#include "winnow/recipes.h"
#include "winnow/session.h"

namespace winnow {
namespace {

using testing::ElementsAre;

std::vector<Value> run(const OnnxModel& model, const std::vector<float>& row) {
  return Session::from_bytes(model.bytes(), {.device = "cpu"})
      .run({{"x", Tensor::of({1, std::ssize(row)}, row)}});
}

TEST(GraphBuilder, ShorthandsMeanTheSameAtEveryOpset) {
  for (int opset = 9; opset <= 29; ++opset) {
    GraphBuilder graph(opset);
    const Expr x = graph.input("x", DType::kFloat32, {"batch", 4});
    const Expr padded = graph.pad(graph.clip(x * 2 - 1, 0, 6), {0, 1}, 4, 1);  // 1, 0, 6, 5, 4
    const Exprs top = graph.topk(graph.squeeze(graph.slice(padded, 0, 1, 0), 0), 3);
    const Exprs parts = graph.split(graph.cast(top[1], DType::kInt32), {1, 2});
    const Expr doubled = graph.resize(graph.unsqueeze(top[0], {0, 1, 2}),
                                      {{"scales", std::vector{1.0, 1.0, 1.0, 2.0}},
                                       {"coordinate_transformation_mode", "asymmetric"},
                                       {"nearest_mode", "floor"}});
    graph.output("rest", parts[1]);
    graph.output("low", graph.less_or_equal(doubled, 5));
    graph.output("high", graph.greater_or_equal(top[0], 5));

    const std::vector<Value> outputs = run(graph.build(), {1, -1, 9, 3});
    EXPECT_THAT(outputs[0].tensor().values<std::int32_t>(), ElementsAre(3, 4)) << opset;
    EXPECT_THAT(outputs[1].tensor().values<bool>(), ElementsAre(0, 0, 1, 1, 1, 1)) << opset;
    EXPECT_THAT(outputs[2].tensor().values<bool>(), ElementsAre(1, 1, 0)) << opset;
  }
}

TEST(GraphBuilder, NamesTheFirstOpsetThatCanExpressARecipe) {
  GraphBuilder graph(9);
  const Expr x = graph.input("x", DType::kFloat32, {1, 4});
  try {
    add_recipe(graph, "moe_route", {x});
    FAIL() << "opset 9 has no ascending sort of integers";
  } catch (const InvalidArgument& failure) {
    EXPECT_EQ(failure.value(), 11);
  }
  graph.output("logits", x / 2);
  const OnnxModel model = attach_recipe(graph.build(), "moe_route", {.arguments = {{"k", 3}}});
  EXPECT_EQ(model.opset(), 11);
  EXPECT_THAT(run(model, {1, -1, 9, 3})[1].tensor().values<std::int64_t>(), ElementsAre(2, 3, 0));
}

}  // namespace
}  // namespace winnow
