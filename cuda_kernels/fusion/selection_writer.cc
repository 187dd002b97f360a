#include "cuda_kernels/fusion/selection_writer.h"

#include <fmt/ranges.h>

#include "cuda_kernels/select/select_layout.h"

namespace winnow {
namespace {

class SelectionWriter {
 public:
  SelectionWriter(const FusedNode& selection, int node, ElementWriter& elements, KernelText& text)
      : selection_(selection), node_(node), elements_(elements), text_(text) {}

  template <typename Key>
  LaunchBounds write(const TopKPlan& plan, const TopKLayout& layout) {
    const std::string_view key = word_type(sizeof(Key));
    const Expression rows = define_rows(
        0, key,
        fmt::format("StoredRows<{}, {}>", key, kStoredTileBytesBeforeTail / 4 / sizeof(Key)));
    const Expression sizes = dims({plan.outer, plan.length, plan.inner, plan.k, plan.requested});
    const auto [order, element_bytes, index_bits] =
        entry_format<Key>(plan.type, plan.largest, plan.length.capacity());
    text_.line("const TopKProblem<{}> problem{{{}, {{{{{:#x}, {:#x}, {:#x}, {:#x}}}, {}, {}}}}};",
               key, sizes, order.is_float, order.offset, order.ceiling, order.flip, element_bytes,
               value("index bits", "int32_t", index_bits));

    const auto& others = selection_.form->others;
    std::vector<Expression> arguments = {"problem", rows};
    if (layout.regime == TopKLayout::Regime::kWarps) {
      arguments.push_back(value("lanes", "int32_t", layout.lanes));
    } else {
      const Expression sharing[] = {
          value("segments", "uint32_t", layout.segments),
          value("capacity", "int32_t", layout.queue_capacity),
          text_.writable(others[TopKRefs::kFinalists], fmt::format("EntryOf<{}>", key)),
          text_.writable(others[TopKRefs::kArrivals], "ArrivalCounter")};
      arguments.push_back(fmt::format("{{{}}}", fmt::join(sharing, ", ")));
    }
    const Expression outputs[] = {text_.writable(selection_.form->output, "void"),
                                  text_.writable(others[TopKRefs::kIndices], "int64_t")};
    arguments.insert(arguments.end(),
                     {fmt::format("{{{}}}", fmt::join(outputs, ", ")), elements_.run(node_)});
    text_.launch().name = "fused_topk";
    text_.launch().grid = layout.grid;
    if (layout.regime == TopKLayout::Regime::kWarps) {
      text_.line("topk_in_warps({});", fmt::join(arguments, ", "));
      return {kWarpRowThreads, 1};
    }
    text_.line("topk_in_blocks<true>({});", fmt::join(arguments, ", "));
    return {kMaxSelectThreads, sizeof(Key) == sizeof(uint32_t) ? 2 : 1};
  }

  LaunchBounds write(const CountedNmsPlan& plan, const NmsLayout& layout) {
    text_.open("const auto boxes = [&](uint32_t i)");
    text_.line("return bits_as<float>({});", elements_.input(node_, NmsRefs::kBoxes, "i"));
    text_.close(";");
    const Expression scores = define_rows(NmsRefs::kScores, "uint32_t", "nms::StoredScores");
    const Expression threshold =
        selection_.form->inputs[NmsRefs::kThreshold]
            ? "bits_as<float>(" + elements_.input(node_, NmsRefs::kThreshold, "0u") + ")"
            : value("score threshold", "float", plan.rule.score_threshold);

    const Expression sizes = dims({plan.batches, plan.classes, plan.boxes, plan.limit});
    const Expression iou = value("iou threshold", "float", plan.rule.iou_threshold);
    const Expression count = value("count", "Dim", plan.count);
    text_.line("const nms::Problem problem{{{{{}, {{{}, 0, {}, {}}}}}, {}, {}}};", sizes, iou,
               plan.rule.has_score_threshold, plan.rule.center_point_box, count,
               value("index bits", "int32_t", index_bits_for(plan.boxes.capacity())));

    const auto& others = selection_.form->others;
    const Expression scratch[] = {text_.writable(others[NmsRefs::kSync], "nms::BlockListsSync"),
                                  text_.writable(others[NmsRefs::kOverflow], "Box"),
                                  text_.writable(others[NmsRefs::kKeptIndices], "uint32_t")};
    const Expression round = value("round", "int32_t", layout.round);
    const Expression selected = text_.writable(selection_.form->output, "int64_t");
    text_.line("nms::suppress_in_blocks(problem, {}, boxes, {}, {}, {{{}}}, {}, {});", round,
               scores, threshold, fmt::join(scratch, ", "), selected, elements_.run(node_));
    text_.launch().name = "fused_nms";
    text_.launch().grid = layout.grid;
    return {kMaxSelectThreads, 2};
  }

 private:
  template <typename T>
  Expression value(std::string_view what, std::string_view type, const T& value,
                   std::size_t which = 0) {
    return text_.parameter({node_, what, which}, type, &value, sizeof(value));
  }

  Expression dims(const Shape& sizes) {
    std::vector<Expression> names;
    for (const Dim& size : sizes) names.push_back(value("size", "Dim", size, names.size()));
    return fmt::to_string(fmt::join(names, ", "));
  }

  // An input in memory keeps the tuned kernel's vector loads.
  Expression define_rows(int k, std::string_view key, std::string_view stored_type) {
    if (selection_.producers[k] < 0)
      return fmt::format("{}{{{}}}", stored_type,
                         text_.pointer(selection_.form->inputs[k],
                                       selection_.facts->inputs[k].element_bytes, false));
    text_.open("const auto element = [&](uint32_t i)");
    text_.line("return {};", elements_.input(node_, k, "i"));
    text_.close(";");
    return fmt::format("ComputedRows<{}, decltype(element)>{{element}}", key);
  }

  const FusedNode& selection_;
  int node_;
  ElementWriter& elements_;
  KernelText& text_;
};

}  // namespace

LaunchBounds write_selection(std::span<const FusedNode> nodes, int node, bool has_tail,
                             ElementWriter& elements, KernelText& text, const Recorder& recorder) {
  const Fusable& form = *nodes[node].form;
  text.include("selections.cuh");
  SelectionWriter writer(nodes[node], node, elements, text);
  LaunchBounds bounds{};
  if (const auto* plan = std::get_if<TopKPlan>(&form.plan)) {
    const TopKLayout layout =
        topk_layout(*plan, {nodes[node].producers[0] >= 0, has_tail}, recorder);
    bounds = dtype_size(plan->type) == sizeof(uint64_t) ? writer.write<uint64_t>(*plan, layout)
                                                        : writer.write<uint32_t>(*plan, layout);
  } else {
    const auto& nms = std::get<CountedNmsPlan>(form.plan);
    bounds = writer.write(nms, nms_layout(nms, recorder));
  }
  if (has_tail)
    text.line("if (!{}->block_is_last(gridDim.x)) return;",
              text.writable(form.others.back(), "ArrivalCounter"));
  return bounds;
}

}  // namespace winnow
