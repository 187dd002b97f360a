// The GPU's pools, resizing, sampling and normalisations against the reference, within the bounds
// of docs/numerics.md.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <limits>

#include "core/errors.h"
#include "tests/support/harness.h"

namespace winnow::test {
namespace {

using enum DType;

constexpr DType kPixelTypes[] = {kFloat32, kFloat16, kBFloat16};
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

Tensor noise(Extents extents, DType type = kFloat32, uint64_t seed = 1) {
  return random_real(type, std::move(extents), -1, 1, seed);
}

// For results of at most a few terms of size 1: their rounding in float, and one of the type's.
Tolerance bound(DType type = kFloat32) {
  if (type == kFloat64) return {1e-13, 1e-13};
  return {.relative = type == kFloat16    ? 0x1p-10
                      : type == kBFloat16 ? 0x1p-7
                                          : 1e-6,
          .absolute = 4e-6};
}

// Runs it on all of the batch, and on counts that only the device knows, with no wait for them.
testing::AssertionResult agrees_on_any_batch(Op op, const std::vector<Tensor>& inputs,
                                             Tolerance tolerance = {},
                                             const std::vector<int>& batched = {0}) {
  if (auto result = devices_agree(op, inputs, tolerance); !result) return result;
  for (const int64_t keep : {inputs[batched[0]].extents()[0] - 1, int64_t{0}}) {
    op.device_sized.clear();
    for (const int input : batched) op.device_sized.push_back({input, 0, keep});
    if (auto result = devices_agree(op, inputs, tolerance); !result)
      return result << " for a batch of " << keep;
  }
  if (WINNOW_HAS_CUDA && launches_of(op, inputs).waits != 1)
    return testing::AssertionFailure() << "it waits for the batch's size";
  return testing::AssertionSuccess();
}

// `nodes` reads `a`, which a convolution by ones has given the channels last, and the further
// inputs that `declared` lists. `kernel` must be among its launches.
testing::AssertionResult agrees_with_channels_last(const std::string& nodes,
                                                   const std::string& kernel,
                                                   const std::vector<Tensor>& inputs,
                                                   const std::string& declared = "") {
  const DType type = inputs[0].type();
  const int64_t channels = inputs[0].extents()[1];
  const int one = type == kFloat16 ? 0x3c00 : type == kBFloat16 ? 0x3f80 : 1;
  const auto model = [&](const std::string& first) {
    return Text{fmt::format(R"(<ir_version: 10, opset_import: ["": 22]>
        g ({0}[?,?,?,?] x {1}) => (y) <{0}[{2},1,1,1] ones = {{{3}}}> {{ a = {4}  {5} }})",
                            type, declared, channels, fmt::join(std::vector(channels, one), ","),
                            first, nodes),
                {{"max_host_bytes", -1}}};
  };
  const Text text = model(fmt::format("Conv<group = {}>(x, ones)", channels));
  if (WINNOW_HAS_CUDA && !kernel.empty() && !launches_of(text, inputs).has(kernel))
    return testing::AssertionFailure()
           << fmt::format("{} launches {}", nodes, launches_of(text, inputs).names);
  const Tensor expected = run(Target::kReference, model("Identity(x)"), inputs)[0];
  for (const Target target : {Target::kReference, Target::kCpu, Target::kCuda}) {
    if (target == Target::kCuda && !has_gpu()) continue;
    if (auto result = same(run(target, text, inputs)[0], expected, bound(type)); !result)
      return result << " in " << nodes << " on target " << static_cast<int>(target);
  }
  return testing::AssertionSuccess();
}

constexpr const char* kWindows[] = {
    "kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]",
    "kernel_shape = [5, 5], pads = [2, 2, 2, 2]",
    "kernel_shape = [3, 2], strides = [3, 4], ceil_mode = 1, pads = [1, 0, 0, 1]",
    "kernel_shape = [2, 4], dilations = [3, 2], pads = [1, 3, 2, 2]",
    "kernel_shape = [2, 2], pads = [3, 0, 0, 3]",
    "kernel_shape = [7, 9]"};

TEST(PoolKernels, MatchTheReferenceForEachWindow) {
  const Tensor x = noise({2, 5, 7, 9}), with_ties = random_whole(kFloat32, {2, 5, 7, 9}, -2, 2);
  for (const std::string window : kWindows) {
    SCOPED_TRACE(window);
    EXPECT_TRUE(devices_agree({"MaxPool", window}, {x}));
    EXPECT_TRUE(devices_agree({"MaxPool", window, 2}, {with_ties}));
    EXPECT_TRUE(devices_agree({"AveragePool", window}, {x}, bound()));
    EXPECT_TRUE(devices_agree({"AveragePool", window + ", count_include_pad = 1"}, {x}, bound()));
    EXPECT_TRUE(devices_agree({"LpPool", window}, {x}, bound()));
  }
}

TEST(PoolKernels, TakeEachTypeAndRankAndAnyBatch) {
  for (const DType type : kPixelTypes) {
    const Tensor line = noise({3, 2, 11}, type), volume = noise({2, 5, 4, 3, 5}, type);
    EXPECT_TRUE(agrees_on_any_batch({"MaxPool", "kernel_shape = [4]"}, {line}));
    EXPECT_TRUE(agrees_on_any_batch({"MaxPool", "kernel_shape = [2, 2, 3], storage_order = 1", 2},
                                    {volume}));
    EXPECT_TRUE(
        devices_agree({"AveragePool", "kernel_shape = [3, 2, 2], pads = [1, 0, 1, 1, 1, 0]"},
                      {volume}, bound(type)));
    EXPECT_TRUE(devices_agree({"LpPool", "kernel_shape = [3], p = 3"}, {line}, bound(type)));
    EXPECT_TRUE(agrees_on_any_batch({"GlobalAveragePool"}, {volume}, bound(type)));
    EXPECT_TRUE(devices_agree(Op{"GlobalMaxPool"}, {volume}));
  }
  for (const char* order : {"p = 1", "p = 2", "p = 3"})
    EXPECT_TRUE(devices_agree({"GlobalLpPool", order}, {noise({2, 3, 4, 5})}, bound()));
  EXPECT_TRUE(devices_agree({"MaxPool", "kernel_shape = [2]"}, {noise({0, 3, 4})}));
  EXPECT_TRUE(gives({"GlobalAveragePool"}, {noise({1, 1, 0})}, {floats({1, 1, 1}, {0})}));
}

TEST(PoolKernels, TheFirstOfEqualsWinsAndNanBeatsAll) {
  const Tensor x = floats({1, 1, 8}, {-0.0F, 0, 1, kNan, kNan, 2, -kInfinity, -kInfinity});
  const Tensor y = floats({1, 1, 4}, {-0.0F, kNan, kNan, -kInfinity});
  const std::string window = "kernel_shape = [2], strides = [2]";
  EXPECT_TRUE(gives({"MaxPool", window}, {x}, {y}));
  EXPECT_TRUE(gives({"MaxPool", window, 2}, {x}, {y, ints({1, 1, 4}, {0, 3, 4, 6})}));
  EXPECT_TRUE(devices_agree({"MaxPool", kWindows[1]}, {random_bits(kFloat32, {1, 8, 24, 24})}));
}

TEST(PoolKernels, TakeChannelsLast) {
  for (const std::string window : kWindows) {
    const bool is_global = window == kWindows[5];
    const std::vector x{noise({2, 20, 7, 9})};
    EXPECT_TRUE(agrees_with_channels_last("y = MaxPool<" + window + ">(a)", "max_pool_vectors", x));
    EXPECT_TRUE(
        agrees_with_channels_last("y = AveragePool<count_include_pad = 1," + window + ">(a)",
                                  is_global ? "" : "average_pool_vectors", x));
  }
  const std::vector odd{noise({2, 7, 5, 4})};
  EXPECT_TRUE(agrees_with_channels_last("y = MaxPool<kernel_shape = [2, 2]>(a)", "max_pool", odd));
  EXPECT_TRUE(agrees_with_channels_last("y = LpPool<kernel_shape = [2, 2]>(a)", "norm_pool", odd));
  EXPECT_TRUE(agrees_with_channels_last("y = GlobalAveragePool(a)", "reduce_columns", odd));
}

TEST(MaxUnpool, TheLastOfEqualIndicesWins) {
  const Op op{"MaxUnpool", "kernel_shape = [2], strides = [2]"};
  for (const DType type : kPixelTypes)
    EXPECT_TRUE(gives(op, {make(type, {1, 1, 3}, {1, 2, 3}), ints({1, 1, 3}, {5, 0, 5})},
                      {make(type, {1, 1, 6}, {2, 0, 0, 0, 0, 3})}));
  EXPECT_TRUE(fails_with(op, {noise({1, 1, 3}), ints({1, 1, 3}, {1, -1, 6})}, "-1"));
  EXPECT_TRUE(agrees_on_any_batch(op, {noise({3, 2, 60}), random_whole(kInt64, {3, 2, 60}, 0, 200)},
                                  {}, {0, 1}));
}

Op resize(const std::string& attributes) {
  return {.name = "Resize", .attributes = attributes, .constants = {1, 2, 3}};
}

TEST(ResizeKernels, MatchTheReferenceInEachMode) {
  const Tensor x = noise({1, 5, 6, 7}), scales = floats({4}, {1, 1, 1.7F, 0.6F});
  for (const std::string mapping : {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                    "align_corners", "asymmetric", "tf_crop_and_resize"}) {
    const std::string common = fmt::format(
        R"(coordinate_transformation_mode = "{}", extrapolation_value = 1.5, )", mapping);
    const std::vector inputs{x, floats({8}, {0, 0, -0.2F, 0.1F, 1, 1, 0.9F, 1.3F}), scales};
    for (const char* rounding : {"round_prefer_floor", "ceil"})
      EXPECT_TRUE(
          devices_agree(resize(common + fmt::format(R"(nearest_mode = "{}")", rounding)), inputs))
          << mapping;
    for (const char* mode : {R"(mode = "linear")", R"(mode = "linear", antialias = 1)",
                             R"(mode = "cubic", antialias = 1, exclude_outside = 1)"})
      EXPECT_TRUE(devices_agree(resize(common + mode), inputs, bound())) << mapping << mode;
  }
}

TEST(ResizeKernels, TakeAnyAxes) {
  const Tensor x = noise({3, 4, 3, 5, 4});
  for (const Extents& sizes : std::vector<Extents>{{3, 4, 5, 2, 9},
                                                   {3, 7, 5, 5, 4},
                                                   {5, 4, 3, 5, 4},
                                                   {3, 2, 3, 8, 4},
                                                   {2, 5, 3, 5, 7},
                                                   {3, 4, 0, 5, 4},
                                                   {3, 4, 3, 5, 4}}) {
    EXPECT_TRUE(devices_agree(resize(""), {x, {}, {}, list(sizes)})) << to_string(sizes);
    EXPECT_TRUE(devices_agree(resize(R"(mode = "cubic")"), {x, {}, {}, list(sizes)}, bound()))
        << to_string(sizes);
  }
}

TEST(ResizeKernels, TakeEachTypeInBothLayoutsAndAnyBatch) {
  const Tensor scales = floats({2}, {2, 1.5});
  for (const auto& [axes, extents] : {std::pair{"axes = [2, 3]", Extents{2, 3, 3, 4}},
                                      {"axes = [1, 2]", {2, 3, 4, 16}},
                                      {"axes = [1, 2]", {2, 3, 4, 3}}}) {
    const Op linear = resize(axes + std::string(R"(, mode = "linear")"));
    for (const DType type : {kUint8, kFloat16, kFloat32, kInt64})
      EXPECT_TRUE(devices_agree(resize(axes), {random_bits(type, extents), {}, scales}));
    for (const DType type : {kFloat32, kFloat16, kBFloat16, kFloat64})
      EXPECT_TRUE(devices_agree(linear, {noise(extents, type), {}, scales}, bound(type)));
    EXPECT_TRUE(devices_agree(linear, {random_whole(kUint8, extents, 0, 255), {}, scales}));
    EXPECT_TRUE(agrees_on_any_batch(linear, {noise(extents), {}, scales}, bound()));
  }
  Op shifted = resize("axes = [1, 2]");
  const std::vector<Tensor> inputs{noise({1, 3, 4, 8}), {}, scales};
  shifted.misaligned = {0};
  EXPECT_TRUE(devices_agree(shifted, inputs));
  if (!WINNOW_HAS_CUDA) return;
  EXPECT_TRUE(launches_of(shifted, inputs).has("resize_nearest"));
  EXPECT_TRUE(launches_of(resize("axes = [1, 2]"), inputs).has("resize_nearest_vectors"));
}

TEST(ResizeKernels, SizesMayRepeatABatchThatOnlyTheDeviceKnows) {
  const Text text{R"(<ir_version: 10, opset_import: ["": 22]>
      g (float[4, 2, 3, 3] x, bool[4] keep) => (y) <int64[2] sides = {5, 4}> {
        some = Compress<axis = 0>(x, keep)  leading = Shape<end = 2>(some)
        sizes = Concat<axis = 0>(leading, sides)  y = Resize<mode = "linear">(some, "", "", sizes) })",
                  {{"max_host_bytes", 64}}};
  const std::vector inputs{noise({4, 2, 3, 3}), make(kBool, {4}, {1, 0, 1, 0})};
  EXPECT_TRUE(devices_agree(text, inputs, bound()));
  if (!WINNOW_HAS_CUDA) return;
  EXPECT_EQ(launches_of(text, inputs).waits, 1);
  EXPECT_TRUE(launches_of(text, inputs).has("resize_filtered"));
}

TEST(GridSampleKernels, MatchTheReferenceInEachMode) {
  const Tensor x = noise({2, 5, 4, 6});
  Tensor grid = random_real(kFloat32, {2, 3, 7, 2}, -2.5, 2.5);
  std::ranges::copy(std::vector{kNan, 0.0F, kInfinity, -1e30F, -1.0F, 1.0F},
                    grid.mutable_values<float>().begin());
  for (const char* mode : {"nearest", "linear", "cubic"})
    for (const char* padding : {"zeros", "border", "reflection"})
      for (const int aligned : {0, 1}) {
        const Op op{"GridSample",
                    fmt::format(R"(mode = "{}", padding_mode = "{}", align_corners = {})", mode,
                                padding, aligned)};
        EXPECT_TRUE(devices_agree(op, {x, grid}, bound())) << op.attributes;
      }
}

TEST(GridSampleKernels, TakeEachTypeRankAndLayoutAndAnyBatch) {
  for (const DType type : kPixelTypes) {
    EXPECT_TRUE(agrees_on_any_batch(
        {"GridSample"}, {noise({3, 2, 3, 4, 5}, type), noise({3, 2, 2, 3, 3}, kFloat16)},
        bound(type), {0, 1}));
    EXPECT_TRUE(devices_agree({"GridSample", R"(mode = "cubic")"},
                              {noise({1, 2, 9}, type), noise({1, 5, 1})}, bound(type)));
  }
  for (const auto& [channels, kernel] : {std::pair{8, "grid_sample_vectors"}, {3, "grid_sample"}})
    EXPECT_TRUE(agrees_with_channels_last("y = GridSample(a, grid)", kernel,
                                          {noise({2, channels, 4, 5}), noise({2, 3, 6, 2})},
                                          ", float[?,?,?,?] grid"));
}

TEST(RoiAlignKernels, GiveTheReferencesBitsInBothLayouts) {
  const Tensor rois = random_real(kFloat32, {6, 4}, -4, 14),
               images = random_whole(kInt64, {6}, 0, 1);
  for (const std::string mode :
       {R"(mode = "avg", sampling_ratio = 2)", R"(mode = "avg")", R"(mode = "max")"}) {
    const std::string attributes = mode + ", output_height = 3, output_width = 2";
    for (const int64_t channels : {3, 36}) {
      const std::vector inputs{noise({2, channels, 9, 11}), rois, images};
      EXPECT_TRUE(agrees_on_any_batch({"RoiAlign", attributes}, inputs, {}, {1, 2}));
      EXPECT_TRUE(agrees_with_channels_last("y = RoiAlign<" + attributes + ">(a, rois, images)",
                                            channels == 3 ? "roi_align" : "roi_align_vectors",
                                            inputs, ", float[?,4] rois, int64[?] images"));
    }
  }
}

TEST(DeformConvKernels, MatchTheReference) {
  const Op op{
      "DeformConv",
      "group = 2, offset_group = 3, strides = [2, 1], pads = [1, 0, 0, 1], dilations = [1, 2]"};
  for (const DType type : kPixelTypes) {
    // The columns are rounded to the type too, and 18 of them make a result.
    const double rounding = bound(type).relative;
    EXPECT_TRUE(devices_agree(
        op,
        {noise({2, 6, 5, 6}, type), noise({4, 3, 2, 3}, type, 2),
         random_real(type, {2, 36, 3, 3}, -3, 3), noise({4}, type), noise({2, 18, 3, 3}, type, 3)},
        {rounding, 4 * rounding}));
  }
  EXPECT_TRUE(devices_agree(
      Op{"DeformConv"}, {noise({1, 5, 3, 3, 4}), noise({2, 5, 2, 2, 2}), noise({1, 24, 2, 2, 3})},
      bound()));
  EXPECT_TRUE(devices_agree(Op{"DeformConv"},
                            {noise({0, 1, 3, 3}), noise({1, 1, 2, 2}), noise({0, 8, 2, 2})}));
}

TEST(NormKernels, BatchNormalizationGivesTheReferencesBits) {
  for (const DType type : kPixelTypes) {
    const Tensor variance = random_real(kFloat32, {5}, 0, 2);
    EXPECT_TRUE(agrees_on_any_batch({"BatchNormalization"},
                                    {random_bits(type, {3, 5, 4, 3}), noise({5}, type),
                                     noise({5}, type, 2), noise({5}), variance}));
  }
  const Tensor one = floats({1}, {1}), four = floats({1}, {4});
  EXPECT_TRUE(gives({"BatchNormalization", "epsilon = 0.0"},
                    {floats({2}, {3, 5}), four, one, one, four}, {floats({2}, {5, 9})}));
}

TEST(NormKernels, InstancesAndGroupsMatchTheReference) {
  for (const DType type : {kFloat32, kFloat16, kBFloat16, kFloat64}) {
    const std::vector inputs{noise({3, 6, 5, 7}, type), noise({6}, type, 2), noise({6}, type, 3)};
    EXPECT_TRUE(agrees_on_any_batch({"InstanceNormalization"}, inputs, bound(type)));
    EXPECT_TRUE(devices_agree({"GroupNormalization", "num_groups = 2"}, inputs, bound(type)));
  }
  EXPECT_TRUE(gives(
      {.name = "GroupNormalization", .attributes = "num_groups = 2, epsilon = 0.0", .opset = 18},
      {floats({1, 4}, {1, 3, 10, 20}), floats({2}, {1, 2}), floats({2}, {0, 5})},
      {floats({1, 4}, {-1, 1, 3, 7})}));
  EXPECT_TRUE(fails_with({"GroupNormalization", "num_groups = 4"},
                         {noise({1, 6, 2}), noise({6}), noise({6})}, "6 channels do not split"));
  for (const char* op : {"InstanceNormalization", "GroupNormalization<num_groups = 4>"})
    EXPECT_TRUE(agrees_with_channels_last(fmt::format("y = {}(a, s, s)", op), "group_statistics",
                                          {noise({2, 20, 5, 4}), noise({20})}, ", float[?] s"));
}

TEST(NormKernels, ALargeMeanDoesNotSwampTheVarianceOfALongChannel) {
  const Op op{.name = "InstanceNormalization", .tuning = {{"reduce_min_segment_per_thread", 2}}};
  const std::vector inputs{random_real(kFloat32, {1, 2, 3000}, 999, 1001), floats({2}, {1, 1}),
                           floats({2}, {0, 0})};
  EXPECT_TRUE(devices_agree(op, inputs, {.relative = 1e-4, .absolute = 3e-4}));
  if (!WINNOW_HAS_CUDA) return;
  EXPECT_TRUE(launches_of(op, inputs).has("channel_moments_segments"));
}

TEST(NormKernels, LrnMatchesTheReference) {
  for (const char* size : {"size = 1", "size = 4", "size = 5", "size = 40"})
    for (const DType type : kPixelTypes)
      EXPECT_TRUE(devices_agree({"LRN", size + std::string(", alpha = 0.7")},
                                {noise({2, 11, 3, 2}, type)}, bound(type)));
  EXPECT_TRUE(agrees_on_any_batch({"LRN", "size = 3"}, {noise({3, 5, 2, 2})}, bound()));
  EXPECT_TRUE(agrees_with_channels_last("y = LRN<size = 5, alpha = 0.7>(a)", "lrn",
                                        {noise({2, 10, 3, 2})}));
}

TEST(ImageKernels, TakeImagesWithNoChannelsAndEmptyResults) {
  const Tensor none = noise({2, 0, 3, 3});
  EXPECT_TRUE(devices_agree({"AveragePool", "kernel_shape = [2, 2]"}, {none}));
  EXPECT_TRUE(devices_agree(Op{"GlobalAveragePool"}, {none}));
  EXPECT_TRUE(devices_agree({"LRN", "size = 3"}, {none}));
  EXPECT_TRUE(devices_agree(Op{"InstanceNormalization"}, {none, noise({0}), noise({0})}));
  EXPECT_TRUE(devices_agree(Op{"GridSample"}, {noise({1, 2, 3, 3}), noise({1, 0, 2, 2})}));
  EXPECT_TRUE(devices_agree(Op{"GridSample"}, {noise({1, 2, 0, 3}), noise({1, 2, 2, 2})}));
}

TEST(BlockMoves, TakeChannelsLast) {
  for (const char* nodes :
       {"y = DepthToSpace<blocksize = 2>(a)", "y = SpaceToDepth<blocksize = 2>(a)",
        R"(y = DepthToSpace<blocksize = 2, mode = "CRD">(a))"})
    EXPECT_TRUE(agrees_with_channels_last(nodes, "", {noise({2, 12, 4, 6})}));
}

}  // namespace
}  // namespace winnow::test
