// Each case is compared with the same convolution in float64, which is computed directly.
#include <random>

#include "support/plans.h"
#include "support/testing.h"

namespace pullback {
namespace {

struct Sizes {
  int64_t images;
  int64_t height;
  int64_t width;
  int64_t inputs;
  int64_t outputs;
};

// Small ones, on which both ways are exact.
Tensor Integers(const Extents& shape, uint64_t seed) {
  return MakeTensor(shape, RandomTensor(shape, seed, kInt64, -3, 4).ToDoubles());
}

class Winograd : public GraphTest {
 protected:
  void Fill(const Sizes& s, bool padded = true) {
    const int64_t margin = padded ? 0 : 2;
    x = Integers({s.images, s.height + margin, s.width + margin, s.inputs}, 1);
    filters = Integers({3, 3, s.inputs, s.outputs}, 2);
    upstream = Integers({s.images, s.height, s.width, s.outputs}, 3);
    options.padding.same = padded;
  }

  // The outputs, and the gradients of the images and of the filters.
  Values Convolve(DType dtype) {
    const Value images = Cast(Data(x), dtype);
    const Value weights = Cast(Data(filters), dtype);
    const Value y = Conv(images, weights, options);
    const auto [of_images, of_weights] =
        Grad(Sum(y * Cast(Data(upstream), dtype)), images, weights);
    return {Cast(y, kFloat32), Cast(of_images, kFloat32), Cast(of_weights, kFloat32)};
  }

  int64_t CountInPlan(const Value& value) {
    return Count(Ok(Ok(Compile(graph, {value})).Summarize()), "Winograd");
  }

  void ExpectTheDirectResults(double tolerance) {
    const Values narrow = Convolve(kFloat32);
    const std::vector<Tensor> expected = Compute(graph, Convolve(kFloat64));
    EXPECT_EQ(CountInPlan(narrow[0]), 1);
    EXPECT_EQ(CountInPlan(narrow[2]), 1);
    for (const std::string& set : InstructionSets()) {
      const std::vector<Tensor> actual = Compute(graph, narrow, {}, {.instruction_set = set});
      for (size_t i = 0; i < actual.size(); ++i) {
        EXPECT_TRUE(Near(actual[i], expected[i].ToDoubles(), tolerance)) << i << " on " << set;
      }
    }
  }

  Tensor x;
  Tensor filters;
  Tensor upstream;
  ConvOptions options;
};

// Even and odd sizes and ragged channels, cut by images, by bands and by either kind of channel.
constexpr std::array<Sizes, 8> kSizes = {{{9, 4, 6, 16, 32},
                                          {8, 7, 5, 21, 70},
                                          {1, 12, 13, 33, 17},
                                          {3, 8, 20, 70, 16},
                                          {2, 9, 9, 24, 24},
                                          {40, 2, 2, 20, 20},
                                          {1, 11, 12, 130, 150},
                                          {2, 8, 8, 150, 130}}};

TEST_F(Winograd, IsExactOnSmallIntegers) {
  for (const Sizes& sizes : kSizes) {
    for (const bool padded : {true, false}) {
      SCOPED_TRACE(testing::Message() << sizes.images << " x " << sizes.height << ", " << padded);
      Fill(sizes, padded);
      ExpectTheDirectResults(0);
      graph = Graph();
    }
  }
}

// Strides alone decide what is taken for 3×3 windows, so other convolutions come close to them.
TEST_F(Winograd, IsNeverMistakenAboutOtherWindows) {
  std::mt19937 random(1);
  const auto pick = [&](std::initializer_list<int64_t> choices) {
    return choices.begin()[random() % choices.size()];
  };
  for (int i = 0; i < 150; ++i) {
    options = {.stride = {pick({1, 1, 2}), pick({1, 1, 2})},
               .padding = {.before = {pick({0, 1, 2}), pick({0, 1})}},
               .dilation = {pick({1, 1, 2}), pick({1, 1, 1, 2})}};
    x = Integers({pick({1, 3, 8}), pick({11, 12, 16}), pick({12, 15}), pick({16, 19})}, i);
    filters = Integers({pick({2, 3, 3, 3}), pick({3, 3, 6}), x.shape()[3], pick({20, 130})}, i);
    upstream = Integers({1}, i + 1);
    const std::vector<Tensor> actual = Compute(graph, Convolve(kFloat32));
    for (size_t k = 0; const Tensor& expected : Compute(graph, Convolve(kFloat64))) {
      EXPECT_TRUE(Near(actual[k++], expected.ToDoubles(), 0)) << "case " << i;
    }
    graph = Graph();
  }
}

TEST_F(Winograd, RoundsLikeASumOfProducts) {
  Fill({8, 8, 8, 64, 64});
  for (uint64_t seed = 0; Tensor * tensor : {&x, &filters, &upstream}) {
    *tensor = RandomTensor(tensor->shape(), ++seed);
  }
  ExpectTheDirectResults(2e-5);
}

TEST_F(Winograd, KeepsInfinitiesAndNansWhereTheyBelong) {
  for (const Sizes& sizes : {kSizes[1], kSizes[3], kSizes[7]}) {
    for (Tensor* tensor : {&x, &filters, &upstream}) {
      Fill(sizes);
      tensor->values<float>()[tensor->size() / 2 + 1] = std::numeric_limits<float>::infinity();
      tensor->values<float>().back() = std::numeric_limits<float>::quiet_NaN();
      ExpectTheDirectResults(0);
      graph = Graph();
    }
  }
}

TEST_F(Winograd, DoesNotOverflowEarly) {
  Fill(kSizes[0]);
  std::ranges::fill(x.values<float>(), 0x1p127F);
  for (Tensor* tensor : {&filters, &upstream}) {
    for (float& element : tensor->values<float>()) element *= 0x1p-20F;
  }
  ExpectTheDirectResults(0);
}

// Max pooling gives the gradient to the first of equals, so a flat background has to stay flat.
TEST_F(Winograd, KeepsAFlatImageFlat) {
  const Value flat = Broadcast(Data(RandomTensor({32}, 1)), {8, 9, 10, 32});
  const Value y = Conv(Data(Compute(graph, {flat})[0]), Data(RandomTensor({3, 3, 32, 32}, 2)));
  const Value spread = Max(Max(y, {{0, 1, 2}}) - Min(y, {{0, 1, 2}}));
  EXPECT_EQ(CountInPlan(spread), 1);
  EXPECT_TRUE(Gives(spread, {0}, 0));
}

// The windows along each diagonal are equal, at even and at odd positions.
TEST_F(Winograd, BreaksNoTieBetweenEqualWindows) {
  const Value diagonal = Unsqueeze(graph.Iota(12), 1) + graph.Iota(12);
  const Value stripes = Gather(Data(RandomTensor({8, 23, 32}, 1)), diagonal, 1);
  const Value images = Data(Compute(graph, {stripes})[0]);
  const Value y = Conv(images, Data(RandomTensor({3, 3, 32, 32}, 2)));
  const Value pooled = Grad(Sum(MaxPool(y)), images);
  EXPECT_EQ(CountInPlan(pooled), 1);  // The gradient's own convolution, which nothing compares.
  for (const Value result :
       {pooled, Grad(Sum(Max(y, {{1, 2}})), images), ArgMax(Reshape(y, {8, 100, 32}), {{1}})}) {
    EXPECT_TRUE(Gives(result, ComputePlainly(graph, {result})[0].ToDoubles(), 2e-5));
  }
}

TEST_F(Winograd, ReadsStridedArraysAndFollowsChangedFilters) {
  const Value images = Narrow(Reverse(Data(RandomTensor({8, 9, 12, 32}, 1)), 0), 2, 1, 10);
  const Value wide = graph.Parameter("filters", RandomTensor({3, 3, 32, 50}, 2));
  const Value y = Conv(images, Narrow(wide, 3, 5, 40));
  ASSERT_EQ(CountInPlan(y), 1);
  const Program program = Ok(Compile(graph, {y}));
  for (const uint64_t seed : {3, 4}) {
    EXPECT_TRUE(Near(Ok(program.Run())[0], ComputePlainly(graph, {y})[0].ToDoubles(), 2e-5));
    Ok(graph.state().Set("filters", RandomTensor({3, 3, 32, 50}, seed)));
  }
}

TEST_F(Winograd, GivesTheSameBitsOnAnyNumberOfThreads) {
  Fill({32, 8, 8, 32, 32});
  x = RandomTensor(x.shape(), 1);
  const Values results = Convolve(kFloat32);
  EXPECT_TRUE(SameBits(Compute(graph, results, {}, {.threads = 1}),
                       Compute(graph, results, {}, {.threads = 8})));
}

}  // namespace
}  // namespace pullback
