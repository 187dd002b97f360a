// CudnnDescriptors also runs on the real library, which answers without a card.
#include <cudnn.h>

#include <algorithm>
#include <cmath>

#include "tests/gpusim/tests/support.h"

namespace gpusim {
namespace {

using Ints = std::vector<int>;
using Floats = std::vector<float>;

cudnnStatus_t describe(cudnnTensorDescriptor_t& tensor, const Ints& extents, int spare = 0) {
  Ints strides(extents.size(), 1);
  int64_t stride = std::max(extents[1], 1) + spare;
  for (std::size_t axis = extents.size() - 1; axis >= 2; --axis) {
    strides[axis] = static_cast<int>(stride);
    stride *= std::max(extents[axis], 1);
  }
  strides[0] = static_cast<int>(stride);
  cudnnCreateTensorDescriptor(&tensor);
  return cudnnSetTensorNdDescriptor(tensor, CUDNN_DATA_FLOAT, static_cast<int>(extents.size()),
                                    extents.data(), strides.data());
}

struct Shapes {
  Ints image{1, 4, 5, 5}, filter{2, 4, 3, 3};
  Ints padding{0, 0}, strides{1, 1}, dilations{1, 1};
  int groups = 1;
  cudnnDataType_t sums = CUDNN_DATA_FLOAT;
};

// It stops at the first call that fails.
struct Described {
  explicit Described(const Shapes& shapes) : places(shapes.image.size()) {
    const auto rank = [](const Ints& values) { return static_cast<int>(values.size()); };
    const auto fails = [&](cudnnStatus_t result) {
      return (status = result) != CUDNN_STATUS_SUCCESS;
    };
    cudnnCreateFilterDescriptor(&filter);
    cudnnCreateConvolutionDescriptor(&window);
    if (fails(describe(x, shapes.image)) ||
        fails(cudnnSetFilterNdDescriptor(filter, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NHWC,
                                         rank(shapes.filter), shapes.filter.data())) ||
        fails(cudnnSetConvolutionNdDescriptor(window, rank(shapes.padding), shapes.padding.data(),
                                              shapes.strides.data(), shapes.dilations.data(),
                                              CUDNN_CROSS_CORRELATION, shapes.sums)) ||
        fails(cudnnSetConvolutionGroupCount(window, shapes.groups)) ||
        fails(
            cudnnGetConvolutionNdForwardOutputDim(window, x, filter, rank(places), places.data())))
      return;
    status = describe(y, places);
  }

  cudnnTensorDescriptor_t x = nullptr, y = nullptr;
  cudnnFilterDescriptor_t filter = nullptr;
  cudnnConvolutionDescriptor_t window = nullptr;
  Ints places;
  cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
};

TEST(CudnnDescriptors, GiveTheResultsShape) {
  EXPECT_EQ(Described({}).places, (Ints{1, 2, 3, 3}));
  EXPECT_EQ(Described({.padding = {9, 1}, .strides = {2, 3}}).places, (Ints{1, 2, 11, 2}));
  EXPECT_EQ(Described({.filter = {6, 2, 3, 1}, .dilations = {2, 7}, .groups = 2}).places,
            (Ints{1, 6, 1, 5}));
  EXPECT_EQ(Described({{3, 4, 5, 6, 7}, {2, 4, 1, 2, 3}, {0, 1, 1}, {2, 2, 2}, {1, 1, 1}}).places,
            (Ints{3, 2, 3, 4, 4}));
}

TEST(CudnnDescriptors, RefuseWhatCannotBeConvolved) {
  const std::vector<Shapes> bad = {{.image = {0, 4, 5, 5}},
                                   {.image = {1, 4, -1, 5}},
                                   {.image = {1, 4, 2, 5}},
                                   {.filter = {0, 4, 3, 3}},
                                   {.filter = {2, 4}},
                                   {.filter = {2, 3, 3, 3}},
                                   {.filter = {2, 4, 3, 3, 3}},
                                   {.padding = {-1, 0}},
                                   {.strides = {1, 0}},
                                   {.dilations = {0, 1}},
                                   {.groups = 0},
                                   {.groups = 2},
                                   {.sums = CUDNN_DATA_BFLOAT16}};
  for (std::size_t i = 0; i < bad.size(); ++i) {
    EXPECT_EQ(Described(bad[i]).status, CUDNN_STATUS_BAD_PARAM) << "case " << i;
  }
  EXPECT_EQ(Described({.image = Ints(9, 1)}).status, CUDNN_STATUS_NOT_SUPPORTED);
  EXPECT_EQ(Described({.image = {2, 4, 1 << 14, 1 << 14}}).status, CUDNN_STATUS_NOT_SUPPORTED);
  EXPECT_EQ(Described({.image = {1, 4, 1 << 14, (1 << 15) - 1}}).status, CUDNN_STATUS_SUCCESS);
}

// Two filters of 1 x 2, over a row of three pixels with two channels.
struct Layer : Described {
  explicit Layer(int batch = 1) : Described({.image = {batch, 2, 1, 3}, .filter = {2, 2, 1, 2}}) {
    EXPECT_EQ(cudnnCreate(&handle), CUDNN_STATUS_SUCCESS);
    cudnnSetConvolutionMathType(window, CUDNN_FMA_MATH);
  }

  cudnnStatus_t forward() const {
    return cudnnConvolutionForward(handle, &alpha, x, image, filter, weights, window, algorithm,
                                   workspace, workspace_bytes, &beta, y, result);
  }

  cudnnHandle_t handle = nullptr;
  float* image = upload<float>({1, 2, 3, 4, 5, 6});
  float* weights = upload<float>({1, 0, 0, 10, 0, 1, 100, 0});
  float* result = upload<float>({NAN, NAN, NAN, NAN});
  float alpha = 1, beta = 0;
  cudnnConvolutionFwdAlgo_t algorithm = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
  std::size_t workspace_bytes = 1 << 20;
  void* workspace = allocate<char>(workspace_bytes);
};

TEST(Cudnn, ConvolvesInBothDirections) {
  Layer layer;
  ASSERT_EQ(layer.forward(), CUDNN_STATUS_SUCCESS);
  EXPECT_EQ(download(layer.result, 4), (Floats{41, 302, 63, 504}));
  layer.alpha = 2;
  layer.beta = -1;
  ASSERT_EQ(layer.forward(), CUDNN_STATUS_SUCCESS);
  EXPECT_EQ(download(layer.result, 4), (Floats{41, 302, 63, 504}));
  layer.beta = 0;
  ASSERT_EQ(cudnnConvolutionBackwardData(layer.handle, &layer.alpha, layer.filter, layer.weights,
                                         layer.y, upload<float>({1, 2, 3, 4}), layer.window,
                                         CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, layer.workspace,
                                         layer.workspace_bytes, &layer.beta, layer.x, layer.image),
            CUDNN_STATUS_SUCCESS);
  EXPECT_EQ(download(layer.image, 6), (Floats{2, 4, 406, 28, 800, 60}));
}

TEST(Cudnn, LosesPrecisionByDefault) {
  GPUSIM_REQUIRE();
  Layer layer;
  const float precise = 1 + 0x1p-20F;
  layer.image = upload<float>({precise, 0, 0, 0, 0, 0});
  layer.forward();
  EXPECT_EQ(download(layer.result, 1)[0], precise);
  cudnnSetConvolutionMathType(layer.window, CUDNN_DEFAULT_MATH);
  layer.forward();
  EXPECT_EQ(download(layer.result, 1)[0], 1);
}

TEST(Cudnn, RefusesACallThatDoesNotFit) {
  GPUSIM_REQUIRE();
  const auto status_with = [](auto change) {
    Layer layer;
    change(layer);
    return CUDNN_STATUS_CATEGORY(layer.forward());
  };
  EXPECT_EQ(status_with([](Layer& l) { l.workspace_bytes = 1; }), CUDNN_STATUS_BAD_PARAM);
  EXPECT_EQ(status_with([](Layer& l) { l.image = nullptr; }), CUDNN_STATUS_BAD_PARAM);
  EXPECT_EQ(status_with([](Layer& l) { describe(l.y, {1, 2, 1, 3}); }), CUDNN_STATUS_BAD_PARAM);
  EXPECT_EQ(status_with([](Layer& l) { describe(l.y, l.places, 1); }), CUDNN_STATUS_NOT_SUPPORTED);
  EXPECT_EQ(status_with([](Layer& l) { l.algorithm = CUDNN_CONVOLUTION_FWD_ALGO_FFT; }),
            CUDNN_STATUS_NOT_SUPPORTED);
}

TEST(Cudnn, ChecksItsMemory) {
  const auto check = [](const char* pattern, void (*plant)(Layer&)) {
    expect_fault_only_if_planted(pattern, [&](bool planted) {
      Layer layer;
      if (planted) plant(layer);
      EXPECT_EQ(layer.forward(), CUDNN_STATUS_SUCCESS);
    });
  };
  check("out-of-bounds read", [](Layer& l) { ++l.image; });
  check("out-of-bounds write", [](Layer& l) { ++l.result; });
  check("workspace: out-of-bounds", [](Layer& l) { l.workspace = allocate<char>(16); });
  check("output overlaps", [](Layer& l) { l.result = l.image; });
  check("uninitialised", [](Layer& l) { l.weights = allocate<float>(8); });
}

TEST(Cudnn, RunsInItsStreamsOrder) {
  expect_fault_only_if_planted("cudnnConvolutionForward", [](bool planted) {
    Layer layer;
    cudaStream_t writer = new_stream();
    cudnnSetStream(layer.handle, planted ? new_stream() : writer);
    ok(cudaMemsetAsync(layer.image, 0, sizeof(float), writer));
    layer.forward();
  });
}

TEST(Cudnn, AnUnwrittenImageLeavesItsResultUnwritten) {
  expect_fault_only_if_planted("uninitialised", [](bool planted) {
    Layer layer(4), reader;
    layer.image = allocate<float>(24);
    layer.result = allocate<float>(16);
    ok(cudaMemset(layer.image, 0, 12 * sizeof(float)));
    layer.forward();
    reader.weights = layer.result + (planted ? 8 : 0);
    reader.forward();
  });
}

}  // namespace
}  // namespace gpusim
