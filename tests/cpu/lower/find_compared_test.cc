// Which of a network's convolutions may go by Winograd's method, given what is compared after them.
#include "support/plans.h"
#include "support/testing.h"

namespace pullback {
namespace {

class FindCompared : public GraphTest {
 protected:
  static constexpr int64_t kChannels = 32;

  Value Random(const Extents& shape) { return Data(RandomTensor(shape, ++seed_)); }
  Value Layer(Value x) { return Relu(Conv(x, Random({3, 3, kChannels, kChannels}))); }
  // Of two convolutions: [images, 12, 12, channels].
  Value Features(int64_t images = 8) { return Layer(Layer(Random({images, 16, 16, kChannels}))); }
  Value Scores(Value rows, int64_t classes = 10) {
    return MatMul(rows, Random({rows.dim(-1).size(), classes})) + Random({classes});
  }

  int64_t ByWinograd(Value result) {
    return Count(Ok(Ok(Compile(graph, {result})).Summarize()), "Winograd");
  }

 private:
  uint64_t seed_ = 0;
};

// The fewest scores are searched by code of their own.
TEST_F(FindCompared, ASearchOverClassesLeavesEveryConvolutionToWinograd) {
  for (const int64_t images : {1, 2, 8}) {
    for (const int64_t classes : {2, 10, 100}) {
      const Value scores = Scores(Flatten(Features(images)), classes);
      const Value best = ArgMax(scores, {{-1}});
      const Value labels = Data(Tensor(kInt64, {images}));
      for (int i = 0;
           const Value result : {best, ArgMin(scores, {{-1}}), ArgMax(Softmax(scores), {{-1}}),
                                 TopK(scores, 2).indices, Mean(Cast(best == labels, kFloat32))}) {
        EXPECT_EQ(ByWinograd(result), 2) << images << " x " << classes << ", result " << i;
        ++i;
      }
    }
  }
}

TEST_F(FindCompared, SoDoesOneAtEachPixel) {
  EXPECT_EQ(ByWinograd(ArgMax(Scores(Features()), {{-1}})), 2);
}

TEST_F(FindCompared, ASearchOverItsOwnChannelsTakesOnlyTheLastConvolution) {
  EXPECT_EQ(ByWinograd(ArgMax(Features(), {{-1}})), 1);
  EXPECT_EQ(ByWinograd(ArgMax(Mean(Features(), {{1, 2}}), {{-1}})), 1);
}

TEST_F(FindCompared, AComparisonAcrossPixelsTakesAllBeforeIt) {
  const Value features = Features();
  const Value scores = Scores(features);
  EXPECT_EQ(ByWinograd(ArgMax(scores, {{2}})), 0);
  EXPECT_EQ(ByWinograd(ArgMax(Flatten(scores), {{-1}})), 0);
  EXPECT_EQ(ByWinograd(ArgMax(Transpose(scores, {0, 1, 3, 2}), {{-1}})), 0);
  EXPECT_EQ(ByWinograd(ArgMax(Max(features, {{1, 2}}), {{-1}})), 0);
  EXPECT_EQ(ByWinograd(ArgSort(Flatten(scores))), 0);
  // The maxima of one pixel after another meet the channels of all.
  const Value square = Scores(features, 12);
  EXPECT_EQ(ByWinograd(square == Unsqueeze(Max(square, {{-1}}), 2)), 0);
  const Value left = Scores(Select(features, 2, 0));
  EXPECT_EQ(ByWinograd(ArgMax(Concat({left, Scores(Select(features, 2, 1))}, -1), {{-1}})), 0);
}

// The windows along each diagonal are equal, at even and at odd positions.
TEST_F(FindCompared, EqualWindowsStillTieAfterFurtherLayers) {
  const Value diagonal = Unsqueeze(graph.Iota(16), 1) + graph.Iota(16);
  const Value images = Data(Compute(graph, {Gather(Random({8, 31, kChannels}), diagonal, 1)})[0]);
  const Value best = ArgMax(Reshape(Scores(Layer(Layer(images))), {8, 144, 10}), {{1}});
  EXPECT_TRUE(Gives(best, ComputePlainly(graph, {best})[0].ToDoubles(), 0));
}

}  // namespace
}  // namespace pullback
