// What generated C computes, and the form that it takes.
#include <deque>

#include "codegen/c/built_c.h"

namespace pullback {
namespace {

using testing::HasSubstr;
using testing::Not;

class GeneratedC : public testing::Test {
 protected:
  Value Input(const Tensor& tensor) {
    const Value input = graph.Input("x" + std::to_string(data.size()), tensor.dtype(),
                                    Shape(tensor.shape().begin(), tensor.shape().end()));
    feeds.emplace_back(input, data.emplace_back(tensor));
    return input;
  }
  Value Random(const Extents& shape) { return Input(RandomTensor(shape, data.size())); }

  // Those that follow the constants.
  static int64_t LinesOfCode(const BuiltC& built) {
    const std::string source = built.source();
    return std::ranges::count(source.substr(source.find("static int compute")), '\n');
  }

  Graph graph;
  std::deque<Tensor> data;
  std::vector<Feed> feeds;
};

TEST_F(GeneratedC, DenseLayersAreLoopsOverConstantArrays) {
  const Value hidden = Relu(layers::Dense("hidden", Random({1, 784}), 128));
  graph.Output("chances", Softmax(layers::Dense("last", hidden, 10)));
  const BuiltC built(graph, {}, "-O2");
  ExpectLikeTheLibrary(built, graph, feeds, 1e-5);
  EXPECT_THAT(built.source(),
              testing::ContainsRegex("static const float constant_hidden_[a-z]*.100352"));
  EXPECT_THAT(built.source(), Not(HasSubstr("double")));
  EXPECT_LT(LinesOfCode(built), 150);
  EXPECT_LE(built.workspace_bytes(), 4 * (128 + 2 * 10));
}

TEST_F(GeneratedC, AConvolutionReadsItsWindowsInPlace) {
  Value x = Random({1, 16, 16, 4});
  for (const char* name : {"first", "second"}) {
    const NameScope scope(graph, name);
    x = MaxPool(Relu(layers::BatchNorm("norm", layers::Conv("conv", x, 8, {3, 3}))));
  }
  graph.Output("class", ArgMax(layers::Dense("last", Reshape(x, {1, 32}), 5)));
  graph.Output("features", x);
  const BuiltC built(graph, {}, kTrapping);
  ExpectLikeTheLibrary(built, graph, feeds, 1e-5);
  EXPECT_THAT(built.header(), Not(HasSubstr("model_state")));
  EXPECT_LT(LinesOfCode(built), 300);
  EXPECT_LT(built.workspace_bytes(), 4 * 14 * 14 * 3 * 3 * 4 / 2);
}

TEST_F(GeneratedC, RecurrentLayersAndAttentionDoNotGrowWithTheSequence) {
  const Value x = Transpose(
      layers::Lstm("lstm", graph.Input("x", kFloat32, {"time", 2, 6}), 12).outputs, {1, 0, 2});
  const Value attended = layers::LayerNorm("norm", x + layers::SelfAttention("attention", x, 2));
  graph.Output("y", layers::Gru("gru", Transpose(attended, {1, 0, 2}), 10).hidden);
  const BuiltC few(graph, {.dims = {{"time", 5}}}, kTrapping);
  const BuiltC many(graph, {.dims = {{"time", 100}}});
  ExpectLikeTheLibrary(few, graph, {{"x", RandomTensor({5, 2, 6}, 1)}}, 1e-4);
  ExpectLikeTheLibrary(many, graph, {{"x", RandomTensor({100, 2, 6}, 1)}}, 1e-4);
  EXPECT_LT(LinesOfCode(many), 600);
  EXPECT_LE(LinesOfCode(many), LinesOfCode(few) + 20);
}

TEST_F(GeneratedC, ManyRowsOfSmallArraysShareOneLoop) {
  const Value rows = Input(RandomTensor({400, 3}, 1, kFloat64));
  const Value gains = Input(RandomTensor({3, 3}, 2, kFloat64));
  const Value shared = Exp(Sum(gains));
  const Values mapped = Vmap({rows}, [&](const Values& row) {
    Value y = row[0];
    for (int i = 0; i < 4; ++i) y = Sin(MatMul(gains, y)) * shared + Cos(Reverse(y, 0));
    return Values{y, Jacobian(y, row[0])};
  });
  DeclareOutputs(graph, {mapped[1], mapped[0] - Mean(mapped[0], {{0}, true}), Sum(mapped[1])});
  const BuiltC built(graph, {}, kTrapping);
  ExpectLikeTheLibrary(built, graph, feeds, 1e-10);
  EXPECT_LT(built.workspace_bytes(), 8 * 400 * 16);
}

TEST_F(GeneratedC, SmallFactorizationsOfFloatsNeedNoDouble) {
  const Value a = Random({4, 4});
  const Value positive = MatMul(a, a, {.transpose_b = true}) + graph.Eye(4);
  DeclareOutputs(graph, {Cholesky(positive), Solve(positive, Random({4})), Determinant(a),
                         Cholesky(-positive), CumSum(a)});
  const BuiltC built(graph);
  ExpectLikeTheLibrary(built, graph, feeds, 1e-5);
  EXPECT_THAT(built.source(), Not(HasSubstr("double")));
}

TEST_F(GeneratedC, DropoutDrawsWhatTheLibraryDrawsStepAfterStep) {
  graph.state().set_seed(0xFEDCBA9876543210);
  graph.state().set_step(41);
  const Value x = Random({3, 100});
  const auto step = [](const Values&, const Values& rows) {
    return ScanResult{{}, {Dropout(rows[0], {.rate = 0.5})}};
  };
  DeclareOutputs(graph,
                 {Dropout(x, {.rate = 0.5}), Scan({}, {x}, step, {.reverse = true}).outputs[0]});
  ExpectLikeTheLibrary(BuiltC(graph, {.training = true}, kTrapping), graph, feeds, 0, 3, true);
  EXPECT_THAT(BuiltC(graph).source(), Not(HasSubstr("philox")));
}

TEST_F(GeneratedC, ATrainingStepCarriesItsParametersInTheState) {
  const Value loss =
      Mean(Square(layers::Dense("layer", Dropout(Random({8, 5}), {.rate = 0.25}), 6) - 1));
  std::vector<Update> updates;
  for (const auto& [name, weights] : graph.parameters()) {
    updates.push_back({weights, weights - 0.1 * Grad(loss, weights)});
  }
  graph.Output("loss", WithUpdates(loss, updates));
  ExpectLikeTheLibrary(BuiltC(graph), graph, feeds, 1e-5, 5);
}

TEST_F(GeneratedC, AFailedRunNamesItsCauseAndLeavesTheStateWhole) {
  const Value n = graph.Input("n", kInt64, {});
  const Value runs = graph.Variable("runs", Tensor::Scalar(int64_t{0}));
  const Value table = graph.Constant(RandomTensor({30}, 1));
  const auto is_short = [&](const Values& x) { return x[0] < n; };
  const auto lengthen = [](const Values& x) { return Values{x[0] + 1}; };
  DeclareOutputs(graph, {WithUpdates(runs, {{runs, runs + 1}}), Gather(table, n, 0), 60 / n,
                         Check(n, n != 7, "seven */ is \"unlucky\"?\?/"),
                         While({n * 0}, is_short, lengthen, {.max_iterations = 20})[0]});
  const BuiltC built(graph, {}, kTrapping);
  const auto run = [&](int64_t given) { return built.Run({{"n", Tensor::Scalar(given)}}); };
  EXPECT_THAT(run(0), FailsWith("Div: integer division by 0"));
  EXPECT_THAT(run(-31), FailsWith("an index is out of range for an axis of size 30"));
  EXPECT_THAT(run(INT64_MIN), FailsWith("out of range"));
  EXPECT_THAT(run(7), FailsWith("seven */ is \"unlucky\"?\?/"));
  EXPECT_THAT(run(21), FailsWith("max_iterations of 20"));
  EXPECT_THAT(built.header(),
              testing::ContainsRegex("Status .: behaviour_test.cc:.*division by 0"));
  ExpectLikeTheLibrary(built, graph, {{"n", Tensor::Scalar(int64_t{-30})}}, 0, 2);
}

TEST_F(GeneratedC, IntegersWrapAndCastsSaturateWithoutUndefinedBehaviour) {
  const Numbers extremes = {kNan, kInf, -kInf, 0x1p63, -0x1p63, 0x1p31, -0x1p31, 300, -1.5, -1, 3};
  const Value wide = Input(MakeTensor({11}, extremes, kFloat64));
  const Value narrow = Input(MakeTensor({11}, extremes));
  for (const DType dtype : {kInt32, kInt64}) {
    const Value x = Cast(wide, dtype);
    const Value y = Unsqueeze(Where(x == 0, 5, x), 1);
    for (const Value exact : {x + y, x - y, x * y, x / y, Mod(x, y), Pow(x, y), -x, Abs(x)}) {
      DeclareOutputs(graph, {exact, Mod(exact, 1000)});
    }
  }
  for (const DType dtype : {kInt8, kUint8, kInt32, kInt64, kBool}) {
    for (const Value x :
         {wide, narrow, Cast(wide, kInt64), Cast(narrow, kUint8), Cast(wide, kInt8)}) {
      DeclareOutputs(graph, {Cast(x, dtype)});
    }
  }
  const Value column = Unsqueeze(narrow, 1);
  DeclareOutputs(graph, {Maximum(narrow, column), Minimum(narrow, column), Relu(narrow),
                         Max(narrow * column, {{0}}), narrow - narrow});
  ExpectLikeTheLibrary(BuiltC(graph, {}, kTrapping), graph, feeds, 0);
}

TEST_F(GeneratedC, AProductWithZeroKeepsItsNan) {
  const Value x = graph.Input("x", kFloat64, {6});
  graph.Output("y", MatMul(graph.Eye(6, kFloat64) * 2, x));
  const BuiltC built(graph, {}, "-O2");
  EXPECT_THAT(built.source(), HasSubstr("compute_carefully"));
  for (const double last : {6.0, kInf, kNan}) {
    ExpectLikeTheLibrary(built, graph, {{x, MakeTensor({6}, {1, 2, 3, 4, 5, last}, kFloat64)}}, 0);
  }
}

TEST_F(GeneratedC, LongRunningSumsAndProductsAreLoops) {
  const Value x = Random({2, 40, 3});
  const Value products = CumProd(1 + x / 4, {.axis = 1, .reverse = true});
  DeclareOutputs(graph, {CumSum(x, {.axis = 1}), products, Grad(Sum(products), x)});
  const BuiltC built(graph, {}, kTrapping);
  ExpectLikeTheLibrary(built, graph, feeds, 1e-5);
  EXPECT_THAT(built.source(), Not(HasSubstr("double")));
}

TEST_F(GeneratedC, LongSumsStayAccurate) {
  constexpr int64_t kCount = 3'000'001;
  const Value tenths = Input(MakeTensor({kCount}, Numbers(kCount, 0.1)));
  DeclareOutputs(graph, {Sum(tenths) / kCount, MatMul(tenths, tenths) / kCount * 10});
  for (const Tensor& mean : Ok(BuiltC(graph).Run(feeds))) EXPECT_TRUE(Near(mean, {0.1}, 2e-6));
}

TEST_F(GeneratedC, LargeCarriesMaySwapAndTranspose) {
  const auto step = [](const Values& x, const Values&) {
    return ScanResult{{x[1], Transpose(x[0]), x[2], x[3] + Transpose(x[3])}, {x[0]}};
  };
  const ScanResult last =
      Scan({Random({5, 5}), Random({5, 5}), Random({20}), Random({6, 6})}, {}, step, {.length = 3});
  DeclareOutputs(graph, last.carries);
  DeclareOutputs(graph, {last.outputs[0], last.carries[0], Transpose(last.carries[1])});
  ExpectLikeTheLibrary(BuiltC(graph, {}, kTrapping), graph, feeds, 0);
}

}  // namespace
}  // namespace pullback
