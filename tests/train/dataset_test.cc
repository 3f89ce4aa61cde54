#include <numeric>

#include "support/testing.h"

namespace pullback {
namespace {

TEST(Minibatches, HoldEveryExampleOnceWithShortOnesLastInTheirOrder) {
  const Dataset data = {.size = 23, .bucket = [](int64_t example) { return example % 3; }};
  std::vector<Minibatch> unsorted =
      OrderMinibatches(data, {.size = 3, .seed = 5, .largest_first = false}, 0);
  const std::vector<Minibatch> sorted = OrderMinibatches(data, {.size = 3, .seed = 5}, 0);
  std::ranges::stable_sort(unsorted, std::greater(), &Minibatch::size);
  EXPECT_EQ(sorted, unsorted);
  Minibatch all;
  for (const Minibatch& batch : sorted) {
    for (const int64_t example : batch) EXPECT_EQ(all.emplace_back(example) % 3, batch[0] % 3);
  }
  Minibatch each(23);
  std::iota(each.begin(), each.end(), 0);
  EXPECT_THAT(all, testing::UnorderedElementsAreArray(each));
  EXPECT_EQ(sorted.back().size(), 1);
  EXPECT_NE(sorted, OrderMinibatches(data, {.size = 3, .seed = 5}, 1));
  EXPECT_NE(sorted, OrderMinibatches(data, {.size = 3, .seed = 6}, 0));
}

TEST(Datasets, MappedFilesReadLikeTensors) {
  const NamedTensors arrays = {{"x", RandomTensor({9, 2, 3}, 1)},
                               {"y", RandomTensor({9}, 2, kInt64, 0, 5)}};
  const TempFolder folder;
  for (const auto& [name, array] : arrays) Ok(SaveNpy(array, folder / name));
  const NamedTensors mapped =
      Ok(Ok(MappedDataset({{"x", folder / "x"}, {"y", folder / "y"}})).Part(2, 9).read({6, 0}));
  const NamedTensors held = Ok(Ok(TensorDataset(arrays)).read({8, 2}));
  EXPECT_TRUE(SameBits({mapped.at("x"), mapped.at("y")}, {held.at("x"), held.at("y")}));
  EXPECT_EQ(held.at("x").values<float>()[0], arrays.at("x").values<float>()[48]);
  EXPECT_THAT(Ok(TensorDataset(arrays)).read({9}), FailsWith("no example 9"));
}

TEST(Datasets, ArraysMustAgreeInTheirExamples) {
  EXPECT_THAT(TensorDataset({{"x", Tensor(kFloat32, {3})}, {"y", Tensor(kFloat32, {4})}}),
              FailsWith("\"y\" has 4 examples, but \"x\" has 3"));
}

TEST(Datasets, VaryingLengthsAreBucketedPaddedAndMasked) {
  const auto example = [](const Numbers& words) {
    return NamedTensors{{"words", MakeTensor({std::ssize(words)}, words)},
                        {"label", Tensor::Scalar(words[0])}};
  };
  const Dataset data = Ok(PaddedDataset({example({1}), example({2, 3, 4}), example({5, 6})},
                                        {.padded = {"words"}, .multiple = 2}));
  EXPECT_EQ(OrderMinibatches(data, {.shuffle = false}, 0), std::vector<Minibatch>({{0, 2}, {1}}));
  const NamedTensors batch = Ok(data.read({0, 2}));
  EXPECT_TRUE(Near(batch.at("words"), {1, 0, 5, 6}));
  EXPECT_TRUE(Near(batch.at("mask"), {1, 0, 1, 1}));
  EXPECT_TRUE(Near(batch.at("label"), {1, 5}));
  EXPECT_THAT(PaddedDataset({example({1}), {{"words", Tensor()}}}, {.padded = {"words"}}),
              FailsWith("example 1: its arrays differ"));
}

TEST(Datasets, ArePaddedWithAValueThatFits) {
  const auto padded = [](const std::string& name, double fill) {
    return PaddedDataset({{{"labels", MakeTensor({1}, {4}, kInt8)}}},
                         {.padded = {"labels"}, .multiple = 3, .fill = {{name, fill}}});
  };
  EXPECT_TRUE(Near(Ok(Ok(padded("labels", -100)).read({0})).at("labels"), {4, -100, -100}));
  EXPECT_THAT(padded("labels", 300), FailsWith("300, which does not fit int8"));
  EXPECT_THAT(padded("label", 1), FailsWith("not among the padded arrays"));
}

TEST(Metrics, ForClasses) {
  const Tensor scores = MakeTensor({4, 3}, {5, 1, 0, 0, 2, 1, 0, 9, 1, 0, 1, 3});
  const ConfusionMatrix matrix =
      Ok(ConfusionMatrix::Of(scores, MakeTensor({4}, {0, 1, 2, 2}, kInt64)));
  EXPECT_EQ(matrix.Count(2, 1), 1);
  EXPECT_TRUE(Near(
      {matrix.Accuracy(), matrix.Precision(1), matrix.Recall(2), matrix.F1(1), matrix.MacroF1()},
      {0.75, 0.5, 0.5, 2.0 / 3, 7.0 / 9}));
  EXPECT_EQ(Ok(Accuracy(scores, MakeTensor({4}, {0, -100, 2, -100}))), 0.5);
  EXPECT_THAT(Accuracy(scores, MakeTensor({3}, {0, 1, 2})), FailsWith("do not match"));
  EXPECT_EQ(Ok(RocAuc(MakeTensor({4}, {0.1, 0.4, 0.4, 0.8}), MakeTensor({4}, {0, 0, 1, 1}))),
            0.875);
}

TEST(Metrics, ForNumbers) {
  const Tensor predictions = MakeTensor({3}, {1, 2, 5});
  const Tensor labels = MakeTensor({3}, {0, 2, 7});
  EXPECT_TRUE(
      Near({Ok(MeanAbsoluteError(predictions, labels)), Ok(MeanSquaredError(predictions, labels)),
            Ok(RootMeanSquaredError(predictions, labels)), Ok(RSquared(predictions, labels))},
           {1, 5.0 / 3, std::sqrt(5.0 / 3), 21.0 / 26}));
}

}  // namespace
}  // namespace pullback
