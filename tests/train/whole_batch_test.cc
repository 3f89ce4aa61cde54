// Accumulated minibatches and validation against one batch of all the examples.
#include "support/regression.h"
#include "train/passes.h"

namespace pullback {
namespace {

constexpr int64_t kExamples = 24;

// What a loss is made of. The examples' axis has a name, or else a size.
struct Parts {
  explicit Parts(const Dim& batch)
      : batch(batch),
        x(graph.Input("x", kFloat64, {batch, 4})),
        y(graph.Input("y", kFloat64, {batch})),
        labels(graph.Input("labels", kInt64, {batch})) {}

  Graph graph;
  Dim batch;
  Value x;
  Value y;
  Value labels;
  Value w = graph.Parameter("w", {4, 3}, GlorotUniform(), kFloat64);
  Value logits = MatMul(x, w);
  Value p = Tanh(Select(logits, 1, 0));
};

struct Case {
  std::string name;
  std::function<Value(Parts&)> loss;
  std::string refusal = {};
  std::vector<int64_t> fixed_sizes = {1, 4};  // At the others it is refused.
};

void PrintTo(const Case& test, std::ostream* out) { *out << test.name; }

Dataset Examples() {
  return Ok(TensorDataset({{"x", RandomTensor({kExamples, 4}, 1, kFloat64)},
                           {"y", RandomTensor({kExamples}, 2, kFloat64)},
                           {"labels", RandomTensor({kExamples}, 3, kInt64, 0, 3)}}));
}

// The losses of two epochs, in training and in validation, and then the weights.
absl::StatusOr<Numbers> Trained(const Case& test, const Dim& batch, int64_t size,
                                int64_t accumulate, double rate = 0.05) {
  Parts parts(batch);
  const Value loss = test.loss(parts);
  const auto reports = Train(parts.graph, {{loss, Sgd{rate}}}, Examples(),
                             {.epochs = 2,
                              .batch = {.size = size, .shuffle = false},
                              .accumulate = accumulate,
                              .validation = Examples(),
                              .show_progress = false});
  if (!reports.ok()) return reports.status();
  Numbers numbers;
  for (const TrainReport& report : *reports) {
    numbers.insert(numbers.end(), {report.scores.at("loss"), report.scores.at("validation/loss")});
  }
  std::ranges::copy(WeightsOf(parts.graph), std::back_inserter(numbers));
  return numbers;
}

// By a program of its own, which owes nothing to the trainer.
double LossOfOneBatch(const Case& test) {
  Parts parts("batch");
  const Value loss = test.loss(parts);
  const NamedTensors all =
      Ok(Examples().read(OrderMinibatches(Examples(), {kExamples, false}, 0)[0]));
  return Compute(parts.graph, {loss},
                 {{"x", all.at("x")}, {"y", all.at("y")}, {"labels", all.at("labels")}},
                 {.training = false})[0]
      .item();
}

Value Penalty(Parts& m) { return 0.5 * L2Loss(m.w); }

std::vector<Case> Cases() {
  return {
      {"MeanAndPenalty", [](Parts& m) { return SquaredError(m.p, m.y) + Penalty(m); }},
      {"SumAndPenalty", [](Parts& m) { return Sum(Square(m.p - m.y)) + Sum(Abs(m.w)); }},
      {"DotProduct", [](Parts& m) { return MatMul(m.p - m.y, m.p - m.y); }},
      {"InsideCheckpoint",
       [](Parts& m) {
         return Checkpoint({m.p}, [&](const Values& p) {
           return Values{SquaredError(p[0], m.y, {Abs(m.y), LossReduce::kMeanByWeight}) +
                         SquaredError(p[0], m.y, {.reduce = LossReduce::kSum})};
         })[0];
       }},
      {"MaskedMeanByHand",
       [](Parts& m) {
         const Value mask = Cast(m.labels != 0, kFloat64);
         return Sum(mask * Square(m.p - m.y)) / Sum(mask);
       }},
      {"WeightsFromTheModel",
       [](Parts& m) { return SquaredError(m.p, m.y, {Exp(m.p), LossReduce::kMeanByWeight}); }},
      {"RootOfAMean", [](Parts& m) { return Sqrt(SquaredError(m.p, m.y)); }},
      {"LearnedScale",
       [](Parts& m) {
         const Value scale = m.graph.Parameter("scale", {}, Ones(), kFloat64);
         return Exp(-scale) * SquaredError(m.p, m.y) + scale;
       }},
      {"DiceByClass",
       [](Parts& m) {
         const Value p = Softmax(m.logits);
         const Value y = OneHot(m.labels, 3, kFloat64);
         return 1 - Mean(2 * Sum(p * y, {{0}}) / Sum(p + y, {{0}}));
       }},
      {"SumsByLabel", [](Parts& m) { return Sum(Square(SegmentSum(m.p, m.labels, 3))); }},
      {"Variance", [](Parts& m) { return Var(m.p - m.y); }, "", {4}},
      {"Skewness", [](Parts& m) { return Mean(Pow(Standardize(m.p, {{0}}), 3)); }, "", {4}},
      {"AboutTheFirst",
       [](Parts& m) { return Mean(Square(m.p - Sum(Narrow(m.p, 0, 0, MinDim(m.batch, 1))))); },
       "",
       {}},
      {"TimeFirst",
       [](Parts& m) {
         const Value rows = Reshape(Transpose(m.x), {4 * m.batch, 1});
         const Value heads = Reshape(MatMul(rows, Reshape(m.w, {1, 12})), {4, m.batch * 2, 6});
         const Value by_head = MoveAxis(heads, 1, 0);
         return Mean(Tanh(MatMul(by_head, by_head, {.transpose_b = true})));
       }},
      {"Flattened",
       [](Parts& m) { return Mean(Square(Reshape(m.logits, {m.batch * 3}))) + Penalty(m); }},
      {"JoinedAndSplit",
       [](Parts& m) {
         const Value both = MatMul(Concat({m.x, Square(m.x)}, 0), m.w);
         const Values halves = Split(both, 0, {m.batch, m.batch});
         return Sum(Square(halves[0] - halves[1])) + Mean(both);
       },
       "",
       {}},
      {"PickedByPosition",
       [](Parts& m) {
         const Value places = Stack({m.graph.Iota(m.batch), m.labels}, 1);
         return -Mean(GatherNd(LogSoftmax(m.logits), places));
       },
       "",
       {}},
      {"SlopeInTheLoss", [](Parts& m) { return Mean(Square(Grad(Sum(m.p), m.x))); }},
      {"Layers",
       [](Parts& m) {
         Value h = Reshape(m.x, {m.batch, 2, 2, 1});
         h = MaxPool(layers::Conv("conv", h, 4, {3}, {.padding = SamePadding()}), {{1, 2}});
         h = layers::LayerNorm("norm", Reshape(h, {m.batch, 2, 4}));
         h = MoveAxis(layers::SelfAttention("attention", h, 2), 1, 0);
         h = MoveAxis(layers::Lstm("lstm", h, 3).outputs, 0, 1);
         h = Sort(CumSum(h, {.axis = 1})) +
             Unsqueeze(layers::Embedding("e", m.labels, 3, 3, kFloat64), 1);
         return SparseSoftmaxCrossEntropy(Sum(h, {{1}}), m.labels, {.reduce = LossReduce::kSum});
       }},
      {"LoopsAndBranches",
       [](Parts& m) {
         const Value each = Vmap(m.p, [](Value p) {
           return Cond(p > 0, [&] { return Values{Exp(p)}; }, [&] { return Values{p}; })[0];
         });
         const Value inner = Checkpoint({m.logits}, [&](const Values& logits) {
           return Values{Sum(Sin(Reshape(logits[0], {m.batch, 1, 3})), {{1, 2}})};
         })[0];
         return Mean(each * inner);
       }},
      {"OnlyInTraining",
       [](Parts& m) { return Where(m.graph.IsTraining(), Sum(Square(m.p)), Mean(Abs(m.p))); }},

      {"WorstExample", [](Parts& m) { return Max(Square(m.p - m.y)); },
       "another way than by a sum"},
      {"Contrastive",
       [](Parts& m) { return Mean(Exp(MatMul(m.logits, m.logits, {.transpose_b = true}))); },
       "pairs examples"},
      {"Reversed", [](Parts& m) { return SquaredError(m.p, Reverse(m.y, 0)); }, "moves elements"},
      {"Scrambled",
       [](Parts& m) { return Sum(Square(Sum(Reshape(m.logits, {3, m.batch}), {{0}}))); },
       "moves elements"},
      {"Misaligned",
       [](Parts& m) { return Sum(Flatten(m.logits, 0) * Flatten(Transpose(m.logits), 0)); },
       "rows of different examples"},
      {"Running", [](Parts& m) { return Mean(Square(CumSum(m.p))); }, "along the examples"},
      {"ByPosition", [](Parts& m) { return Mean(m.p * m.graph.Iota(m.batch, kFloat64)); },
       "order of the examples"},
      {"InsideACustomGradient",
       [](Parts& m) {
         return CustomGradient(
             {m.p}, [](const Values& p) { return Values{Mean(p[0])}; },
             [](const Values& p, const Values&, const Values& up) {
               return Values{up[0] * p[0]};
             })[0];
       },
       "combines the examples inside"},
      {"InsideALoop",
       [](Parts& m) {
         return Scan({m.graph.Full({}, 0, kFloat64)}, {Transpose(m.logits)},
                     [&](const Values& sum, const Values& rows) {
                       return ScanResult{{sum[0] + SquaredError(rows[0], m.y)}};
                     })
             .carries[0];
       },
       "sum over the examples inside"},
  };
}

class WholeBatch : public testing::TestWithParam<Case> {};

TEST_P(WholeBatch, IsWhatAccumulationGivesOrItIsRefused) {
  const Case& test = GetParam();
  if (!test.refusal.empty()) {
    EXPECT_THAT(Trained(test, "batch", 5, 5),
                testing::AllOf(FailsWith(test.refusal), FailsWith("whole_batch_test.cc")));
    return;
  }
  const Numbers expected = Ok(Trained(test, "batch", kExamples, 1));
  EXPECT_TRUE(Near(Ok(Trained(test, "batch", 5, 5)), expected, 1e-11));
  for (const int64_t size : {1, 4}) {
    const absl::StatusOr<Numbers> actual = Trained(test, size, size, kExamples / size);
    if (std::ranges::count(test.fixed_sizes, size) > 0) {
      EXPECT_TRUE(Near(Ok(actual), expected, 1e-11)) << size;
    } else {
      EXPECT_THAT(actual, FailsWith("a name in place of a size")) << size;
    }
  }
}

TEST_P(WholeBatch, IsWhatValidationGives) {
  EXPECT_NEAR(Ok(Trained(GetParam(), "batch", 5, 1, 0))[1], LossOfOneBatch(GetParam()), 1e-11);
}

INSTANTIATE_TEST_SUITE_P(Losses, WholeBatch, testing::ValuesIn(Cases()),
                         [](const auto& info) { return info.param.name; });

TEST(Accumulation, CountsAPenaltyOnce) {
  Graph graph;
  const Value w = graph.Parameter("w", {}, Zeros());
  const Value loss =
      SquaredError(w * graph.Input("x", kFloat32, {"n"}), graph.Input("y", kFloat32, {"n"})) +
      0.5 * L2Loss(w);
  const Dataset data = Ok(TensorDataset(
      {{"x", MakeTensor({16}, Numbers(16, 1))}, {"y", MakeTensor({16}, Numbers(16, 2))}}));
  const auto reports = Ok(Train(
      graph, {{loss, Sgd{0.3}}}, data,
      {.epochs = 20, .batch = {2}, .accumulate = 8, .validation = data, .show_progress = false}));
  EXPECT_TRUE(Near(WeightsOf(graph), {1.6}));
  EXPECT_NEAR(reports.back().scores.at("validation/loss"), 0.8, 1e-6);
}

TEST(Accumulation, RunsTheModelOnceForAnOrdinaryLoss) {
  Parts m("batch");
  const Value weights = Where(m.labels == 0, 0, OnesLike(m.p));
  const Value loss = SquaredError(m.p, m.y, {weights, LossReduce::kMeanByWeight}) +
                     SparseSoftmaxCrossEntropy(m.logits, m.labels) + Mean(m.p) + Penalty(m);
  const internal::Override origin(m.graph.builder().context.origin, internal::NodeOf(loss).origin);
  internal::SplitBatch split = internal::SplitOverMinibatches({loss}, {}, true);
  const Values gradients = Differentiate(split, {m.w}).by_minibatch;
  const std::vector<int> deadlines = split.Deadlines(split.losses, gradients);
  ASSERT_EQ(std::ranges::max(deadlines), 2);
  for (size_t i = 0; i < deadlines.size(); ++i) {
    if (deadlines[i] < 2) continue;
    const Program early = Ok(Compile(m.graph, {split.sums[i].part}));
    for (const GroupSummary& group : Ok(early.Summarize({{"batch", 8}})).groups) {
      EXPECT_THAT(group.ops, testing::Each(testing::Not(testing::HasSubstr("MatMul"))));
    }
  }
}

TEST(Accumulation, UpdatesStatisticsOnceForEachMinibatchAndTotalsOnceForEachStep) {
  Parts m("batch");
  const Value count = m.graph.Variable("count", {}, Zeros(), kFloat64);
  const Value normal = layers::BatchNorm("norm", OnesLike(m.logits), {.momentum = 0.5});
  const Value loss = WithUpdates(Sqrt(Mean(Square(normal + m.logits))),
                                 {{count, count + Sum(OnesLike(m.y)) + 100}});
  Ok(Train(m.graph, {{loss}}, Examples(),
           {.batch = {8}, .accumulate = 3, .validation = Examples(), .show_progress = false}));
  EXPECT_TRUE(Near(Ok(m.graph.state().Get("norm/mean")), Numbers(3, 1 - 0.125)));
  EXPECT_EQ(Ok(m.graph.state().Get("count")).item(), 100 + kExamples);
}

TEST(Validation, GivesMetricsTheRowsOfOneBatch) {
  for (const bool by_a_sum : {true, false}) {
    Parts m("batch");
    const Value centred = m.y - (by_a_sum ? Mean(m.y) : Max(m.y));
    const auto scored = [&](int64_t size) {
      return Ok(Train(m.graph, {{Mean(m.p), Sgd{0}}}, Examples(),
                      {.batch = {size},
                       .validation = Examples(),
                       .metrics = {{"error", centred, m.y, MeanSquaredError}},
                       .show_progress = false}))[0]
          .scores.at("validation/error");
    };
    EXPECT_NEAR(scored(5), scored(kExamples), 1e-12);
  }
}

TEST(Validation, OfAFixedSizeThatCannotBeSummedIsTheMeanOfItsMinibatches) {
  const Case worst = {"", [](Parts& m) { return Max(m.y) + 0 * Sum(m.w); }};
  const Numbers y = RandomTensor({kExamples}, 2, kFloat64).ToDoubles();
  const auto middle = y.begin() + kExamples / 2;
  EXPECT_NEAR(Ok(Trained(worst, kExamples / 2, kExamples / 2, 1))[1],
              (*std::max_element(y.begin(), middle) + *std::max_element(middle, y.end())) / 2,
              1e-12);
}

TEST(Validation, WeighsPaddedExamplesByTheirLengthsAndTakesScalarInputs) {
  Graph graph;
  const Value x = graph.Input("x", kFloat64, {"batch", "length"});
  const Value mask = graph.Input("mask", kFloat64, {"batch", "length"});
  const Value loss = graph.Input("scale", kFloat64, {}) *
                     ReduceLoss(x * graph.Parameter("w", {}, Ones(), kFloat64), {mask});
  Dataset data = Ok(PaddedDataset(
      {{{"x", MakeTensor({1}, {8}, kFloat64)}}, {{"x", MakeTensor({3}, {1, 1, 2}, kFloat64)}}},
      {.padded = {"x"}, .mask_dtype = kFloat64, .multiple = 2}));
  data.read = [read = data.read](const Minibatch& examples) {
    NamedTensors batch = Ok(read(examples));
    batch["scale"] = Tensor::Scalar(2.0);
    return batch;
  };
  const Scores scores = Ok(Train(graph, {{loss, Sgd{0.5}}}, data,
                                 {.accumulate = 2, .validation = data, .show_progress = false}))[0]
                            .scores;
  EXPECT_EQ(scores.at("loss"), 6);
  EXPECT_EQ(scores.at("validation/loss"), 6 * (1 - 0.5 * 6));
}

}  // namespace
}  // namespace pullback
