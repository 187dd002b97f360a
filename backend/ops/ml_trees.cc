// The three tree ensemble ops. Each node's attributes become a Forest once.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "backend/ops/ml.h"
#include "core/elements.h"
#include "core/fault.h"
#include "cpu_kernels/reference/forest.h"

namespace winnow {
namespace {

struct Ensemble {
  Forest forest;
  int64_t features = 0;
  std::vector<double> base;  // Added to the scores. Empty, or one for each target.

  void score(Features sample, Scores scores) const {
    forest.score(sample, scores);
    for (std::size_t target = 0; target < base.size(); ++target) scores[target] += base[target];
  }
};

struct Classifier : Ensemble {
  Tensor labels;

  // Whether the forest has one target, the second class's score, and whether it is a probability.
  bool has_one_score = false;
  bool is_probability = false;
};

const std::vector<int64_t>& column(const Node& node, const std::string& name, int64_t entries) {
  expect_entries(name, node.integers(name).size(), entries);
  return node.integers(name);
}

// An attribute that holds floats, or has a twin that holds a tensor.
std::vector<double> reals_or_tensor(const Node& node, const std::string& name) {
  if (node.has(name + "_as_tensor")) return to_doubles(node.tensor(name + "_as_tensor"));
  return {node.reals(name).begin(), node.reals(name).end()};
}

std::vector<int64_t> nan_passes(const Node& node, int64_t nodes) {
  const std::string name = "nodes_missing_value_tracks_true";
  return node.integers(name).empty() ? std::vector<int64_t>(nodes) : column(node, name, nodes);
}

// The older ops list branches and leaves together, and name each by its tree and node ids.
class ListedNodes {
 public:
  // Gives `forest` its roots, and room for its leaves. A tree's root is its first listed node.
  ListedNodes(const Node& node, Forest& forest) {
    const std::vector<std::string>& modes = node.texts("nodes_modes");
    const auto& trees = column(node, "nodes_treeids", std::ssize(modes));
    const auto& ids = column(node, "nodes_nodeids", std::ssize(modes));
    std::set<int64_t> seen_trees;
    int64_t branches = 0;
    int64_t leaves = 0;
    for (std::size_t i = 0; i < modes.size(); ++i) {
      const Forest::Link link = modes[i] == "LEAF" ? ~leaves++ : branches++;
      if (!links_.try_emplace({trees[i], ids[i]}, link).second)
        throw invalid("tree {} has node {} twice", trees[i], ids[i]);
      if (seen_trees.insert(trees[i]).second) forest.roots.push_back(link);
    }
    forest.leaves.resize(leaves);
  }

  Forest::Link link(int64_t tree, int64_t id) const {
    const auto entry = links_.find({tree, id});
    if (entry == links_.end()) throw invalid("tree {} has no node {}", tree, id);
    return entry->second;
  }

 private:
  std::map<std::pair<int64_t, int64_t>, Forest::Link> links_;
};

void add_listed_branches(const Node& node, const ListedNodes& listed, Forest& forest) {
  const std::vector<std::string>& modes = node.texts("nodes_modes");
  const int64_t count = std::ssize(modes);
  const auto& trees = node.integers("nodes_treeids");
  const auto& features = column(node, "nodes_featureids", count);
  const auto& passed = column(node, "nodes_truenodeids", count);
  const auto& failed = column(node, "nodes_falsenodeids", count);
  const std::vector<int64_t> on_nan = nan_passes(node, count);
  const std::vector<double> thresholds = reals_or_tensor(node, "nodes_values");
  expect_entries("nodes_values", thresholds.size(), count);
  for (int64_t i = 0; i < count; ++i) {
    if (modes[i] == "LEAF") continue;
    const int test = choice_of(
        "nodes_modes", modes[i],
        {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"});
    forest.branches.push_back({static_cast<Forest::Test>(test), on_nan[i] != 0, features[i],
                               thresholds[i], listed.link(trees[i], passed[i]),
                               listed.link(trees[i], failed[i])});
  }
}

// `prefix` starts the names of the attributes that hold the leaves' weights.
Forest listed_forest(const Node& node, const std::string& prefix, int64_t targets) {
  Forest forest{.targets = targets};
  const ListedNodes listed(node, forest);
  add_listed_branches(node, listed, forest);
  const std::vector<double> weights = reals_or_tensor(node, prefix + "_weights");
  const auto& trees = column(node, prefix + "_treeids", std::ssize(weights));
  const auto& ids = column(node, prefix + "_nodeids", std::ssize(weights));
  const auto& target_ids = column(node, prefix + "_ids", std::ssize(weights));
  // Some converters give weights to branches too, where no sample ends.
  for (std::size_t i = 0; i < weights.size(); ++i)
    if (const Forest::Link link = listed.link(trees[i], ids[i]); link < 0)
      forest.leaves[~link].push_back({target_ids[i], weights[i]});
  return forest;
}

Ensemble make_regressor(const Node& node) {
  Ensemble model{.forest = listed_forest(node, "target", node.integer("n_targets", 1)),
                 .base = reals_or_tensor(node, "base_values")};
  model.forest.aggregate = static_cast<Forest::Aggregate>(choice_of(
      "aggregate_function", node.text("aggregate_function"), {"AVERAGE", "SUM", "MIN", "MAX"}));
  return model;
}

// Converters give a forest for two classes one score, under either class's id.
void keep_one_score(Classifier& model, int64_t class_id, ScoreTransform transform) {
  model.has_one_score = true;
  model.is_probability = transform == ScoreTransform::kNone || transform == ScoreTransform::kProbit;
  model.forest.targets = 1;
  for (std::vector<Forest::Weight>& leaf : model.forest.leaves) {
    for (Forest::Weight& weight : leaf) {
      weight.target = 0;
      if (weight.value < 0) model.is_probability = false;
    }
  }
  if (model.base.size() == 2) model.base = {model.base[class_id]};
}

Classifier make_classifier(const Node& node) {
  Classifier model;
  model.labels = first_attribute(node, {"classlabels_strings", "classlabels_int64s"});
  model.forest = listed_forest(node, "class", model.labels.size());
  model.base = reals_or_tensor(node, "base_values");
  const std::set<int64_t> scored(node.integers("class_ids").begin(),
                                 node.integers("class_ids").end());
  if (model.labels.size() == 2 && scored.size() == 1 && in_range(*scored.begin(), 2))
    keep_one_score(model, *scored.begin(), post_transform(node));
  return model;
}

template <typename Enum>
Enum numbered(std::string_view attribute, int64_t code, Enum last) {
  if (code < 0 || code > static_cast<int64_t>(last))
    throw invalid("{} {} is outside [0, {}]", attribute, code, static_cast<int>(last));
  return static_cast<Enum>(code);
}

// Each set ends at a NaN, or at the end.
std::vector<std::vector<double>> member_sets(const Node& node) {
  std::vector<std::vector<double>> sets;
  if (!node.has("membership_values")) return sets;
  sets.emplace_back();
  for (const double value : to_doubles(node.tensor("membership_values"))) {
    if (std::isnan(value)) {
      sets.emplace_back();
    } else {
      sets.back().push_back(value);
    }
  }
  if (sets.back().empty()) sets.pop_back();
  for (std::vector<double>& set : sets) std::sort(set.begin(), set.end());
  return sets;
}

Forest::Link indexed_link(int64_t position, bool is_leaf) {
  if (position < 0) throw invalid("a tree refers to position {}", position);
  return is_leaf ? ~position : position;
}

void add_indexed_branches(const Node& node, Forest& forest) {
  const std::vector<int64_t> modes = to_int64s(node.tensor("nodes_modes"));
  const int64_t count = std::ssize(modes);
  const auto& features = column(node, "nodes_featureids", count);
  const auto& passed = column(node, "nodes_truenodeids", count);
  const auto& passed_is_leaf = column(node, "nodes_trueleafs", count);
  const auto& failed = column(node, "nodes_falsenodeids", count);
  const auto& failed_is_leaf = column(node, "nodes_falseleafs", count);
  const std::vector<int64_t> on_nan = nan_passes(node, count);
  const std::vector<double> thresholds = to_doubles(node.tensor("nodes_splits"));
  expect_entries("nodes_splits", thresholds.size(), count);
  int64_t sets = 0;
  for (int64_t i = 0; i < count; ++i) {
    const Forest::Test test = numbered("nodes_modes", modes[i], Forest::Test::kMember);
    forest.branches.push_back({test, on_nan[i] != 0, features[i], thresholds[i],
                               indexed_link(passed[i], passed_is_leaf[i] != 0),
                               indexed_link(failed[i], failed_is_leaf[i] != 0), sets});
    if (test == Forest::Test::kMember) ++sets;
  }
  if (sets > std::ssize(forest.member_sets))
    throw invalid("{} nodes test membership, but membership_values has {} sets", sets,
                  forest.member_sets.size());
}

Ensemble make_ensemble(const Node& node) {
  Forest forest{.member_sets = member_sets(node),
                .targets = node.integer("n_targets", 1),
                .aggregate = numbered("aggregate_function", node.integer("aggregate_function"),
                                      Forest::Aggregate::kMax)};
  for (const int64_t root : node.integers("tree_roots"))
    forest.roots.push_back(indexed_link(root, false));
  add_indexed_branches(node, forest);
  const std::vector<double> weights = to_doubles(node.tensor("leaf_weights"));
  const auto& targets = column(node, "leaf_targetids", std::ssize(weights));
  for (std::size_t i = 0; i < weights.size(); ++i)
    forest.leaves.push_back({{targets[i], weights[i]}});
  return {std::move(forest)};
}

// The node's model, checked against itself once and against this run's input.
template <typename Trees>
const Trees& prepared_trees(CpuCall& call, Trees (*make)(const Node&)) {
  const Trees& model = call.prepared<Trees>([&] {
    auto made = std::make_shared<Trees>(make(call.node()));
    made->features = made->forest.validate();
    if (!made->base.empty()) expect_entries("base_values", made->base.size(), made->forest.targets);
    return made;
  });
  if (const int64_t given = sample_shape(call.input(0)).features; given < model.features)
    throw invalid("the trees test {} features, but the input has {}", model.features, given);
  return model;
}

void regress_by(CpuCall& call, const Ensemble& model, DType type, ScoreTransform transform) {
  regress(call, type, model.forest.targets, transform,
          [&](Features sample, Scores scores) { model.score(sample, scores); });
}

void tree_ensemble(CpuCall& call) {
  regress_by(
      call, prepared_trees(call, make_ensemble), call.type(0),
      numbered("post_transform", call.node().integer("post_transform"), ScoreTransform::kProbit));
}

void tree_regressor(CpuCall& call) {
  regress_by(call, prepared_trees(call, make_regressor), DType::kFloat32,
             post_transform(call.node()));
}

void tree_classifier(CpuCall& call) {
  const Classifier& model = prepared_trees(call, make_classifier);
  classify(call, model.labels, model.labels.size(), post_transform(call.node()),
           [&](Features sample, Scores scores) {
             model.score(sample, scores);
             return model.has_one_score ? score_two_classes(scores[0], model.is_probability, scores)
                                        : best_score(scores);
           });
}

}  // namespace

void register_ml_trees(OpTable& table) {
  table.add(ml_op("TreeEnsemble", tree_ensemble, rows::samples));
  table.add(ml_op("TreeEnsembleRegressor", tree_regressor, rows::samples));
  table.add(ml_op("TreeEnsembleClassifier", tree_classifier, rows::samples));
}

}  // namespace winnow
