#include <set>

#include "base/error.h"
#include "ops/table/instance.h"

namespace pullback::table {
namespace {

// Empty for a row of the op table that must export.
std::string RefusalOf(const std::string& row) {
  const std::set<std::string> random = {"RandomBernoulli", "RandomBeta", "RandomDirichlet",
                                        "RandomGamma",     "RandomKey",  "RandomNormal",
                                        "RandomUniform",   "StreamKey"};
  const std::set<std::string> formless = {"BatchCholesky",
                                          "BatchCofactorSlope",
                                          "BatchCofactors",
                                          "BatchDeterminant",
                                          "BatchSolve",
                                          "BatchSymmetricEigen",
                                          "BetaLogDensity",
                                          "Betainc",
                                          "BetaincSlope",
                                          "Betaincc",
                                          "BinomialLogDensity",
                                          "Cholesky",
                                          "CumProd",
                                          "CumProd_exclusive_reverse",
                                          "Determinant",
                                          "Digamma",
                                          "Digamma_negative",
                                          "DirichletLogDensity",
                                          "FoldKey",
                                          "GammaLogDensity",
                                          "Gammainc",
                                          "GammaincInv",
                                          "GammaincSlope",
                                          "Gammaincc",
                                          "Inverse",
                                          "InverseGammaLogDensity",
                                          "Lbeta",
                                          "Lgamma",
                                          "LinearRecurrence",
                                          "LogDeterminant",
                                          "MultivariateNormalLogDensity",
                                          "NegativeBinomialLogDensity",
                                          "PlainProd",
                                          "PoissonLogDensity",
                                          "Polygamma",
                                          "Prod",
                                          "RecurRows",
                                          "Solve",
                                          "Solve_vector",
                                          "StudentTLogDensity",
                                          "SymmetricEigen",
                                          "TriangularSolve",
                                          "TriangularSolve_lower",
                                          "UniformDraws"};
  const auto is_row = [&](const Row& other) { return other.name == row; };
  if (std::ranges::any_of(DecompositionRows(), is_row) && !row.starts_with("SparseMatMul")) {
    return "which ONNX has no form of";
  }
  if (random.contains(row)) return "same random draws";
  return formless.contains(row) ? "which ONNX has no form of" : "";
}

class OnnxExport : public testing::TestWithParam<Row> {};

// With PULLBACK_KEEP_EXPORTS set to a folder, the models and their arrays stay there for ONNX
// Runtime.
TEST_P(OnnxExport, SurvivesOnnxWithItsDerivatives) {
  Instance instance(GetParam(), kFloat32, GetParam().named_dims);
  for (int i = 0; const Value value : instance.WithDerivatives()) {
    instance.graph.Output("y" + std::to_string(i++), value);
  }
  const TempFolder temporary;
  const char* kept = std::getenv("PULLBACK_KEEP_EXPORTS");  // NOLINT(*-mt-unsafe)
  std::filesystem::path path =
      (kept != nullptr ? kept : temporary / "") / (GetParam().name + ".onnx");
  const absl::Status saved = Save(instance.graph, path);
  if (const std::string cause = RefusalOf(GetParam().name); !cause.empty()) {
    EXPECT_THAT(saved, FailsWith(cause));
    return;
  }
  Ok(saved);
  NamedTensors arrays;
  for (const Feed& feed : instance.feeds) arrays.emplace(feed.name, feed.data);
  const std::vector<Tensor> expected = Ok(Ok(CompileOutputs(instance.graph)).Run(instance.feeds));
  const Graph loaded = Ok(Load(path));
  std::erase_if(instance.feeds, [&](const Feed& feed) { return !loaded.Find(feed.name).ok(); });
  const std::vector<Tensor> actual = Ok(Ok(CompileOutputs(loaded)).Run(instance.feeds));
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_EQ(actual[i].shape(), expected[i].shape());
    EXPECT_TRUE(Near(actual[i], expected[i].ToDoubles(), 2e-4)) << "output " << i;
    arrays.emplace("y" + std::to_string(i), expected[i]);
  }
  Ok(SaveNpz(arrays, path.replace_extension(".npz")));
}

INSTANTIATE_TEST_SUITE_P(Ops, OnnxExport, testing::ValuesIn(AllRows()),
                         [](const auto& info) { return info.param.name; });

class OnnxRoundTrip : public testing::Test {
 protected:
  Graph Reloaded() const {
    Ok(Save(graph, folder / "model.onnx"));
    return Ok(Load(folder / "model.onnx"));
  }

  // ONNX's own casts between integers wrap, and so do the imported ones.
  void ExpectSameResults(const Tensor& x) const {
    const auto expected = Ok(Ok(CompileOutputs(graph)).Run({{"x", x}}));
    const auto actual = Ok(Ok(CompileOutputs(Reloaded())).Run({{"x", x}}));
    for (size_t i = 0; const NamedValue& output : graph.outputs()) {
      EXPECT_TRUE(Near(actual[i], expected[i].ToDoubles())) << output.name;
      ++i;
    }
  }

  Graph graph;
  TempFolder folder;
};

TEST_F(OnnxRoundTrip, AnInputStaysOnlyForItsValuesOrForASizeThatNoOtherHas) {
  const Value labels = graph.Input("labels", kFloat32, {"batch"});
  graph.Input("sized", kFloat32, {"count"});
  const Value x = graph.Input("x", kFloat32, {"batch"});
  graph.Output("y", Check(x, labels > 0, "bad") * graph.DimValue(Dim("batch") * "count", kFloat32));
  EXPECT_THAT(Reloaded().inputs(), testing::ElementsAre(testing::Field(&NamedValue::name, "sized"),
                                                        testing::Field(&NamedValue::name, "x")));
}

TEST_F(OnnxRoundTrip, CastsStillSaturate) {
  const Value x = graph.Input("x", kFloat64, {8});
  const std::array integers = {kInt64, kInt32, kInt8, kUint8};
  for (const DType from : integers) {
    for (const DType to : integers) {
      graph.Output(internal::Text(from, " to ", to), Cast(Cast(x, from), to));
    }
  }
  ExpectSameResults(MakeTensor({8}, {kNan, kInf, -1e30, 3e9, -300, 200, -1, 2.5}, kFloat64));
}

TEST_F(OnnxRoundTrip, ComposedFunctionsKeepTheirValuesAtTheEdges) {
  const Value x = graph.Input("x", kFloat32, {7});
  graph.Output("Log1p", Log1p(x));
  graph.Output("Expm1", Expm1(x));
  graph.Output("Atan2", Atan2(Unsqueeze(x, 0), Unsqueeze(x, 1)));
  ExpectSameResults(MakeTensor({7}, {kNan, kInf, -kInf, 0, -0.0, 1, -1}));
}

// Runtimes pass over NaN in ReduceMax and ReduceMin.
TEST_F(OnnxRoundTrip, MaxAndMinLookForNanThemselves) {
  const Value x = graph.Input("x", kFloat32, {2, 2});
  graph.Output("max", Max(x, {{1}}));
  graph.Output("min", Min(x, {{1}}));
  EXPECT_EQ(Reloaded().CountOps()["IsNan"], 2);
  ExpectSameResults(MakeTensor({2, 2}, {1, kNan, kInf, -kInf}));
}

TEST_F(OnnxRoundTrip, OnlyTheParametersAreTrainedAfterwards) {
  const Value large = graph.Constant(RandomTensor({1 << 19}, 1));
  graph.Output(
      "y", large * graph.Parameter("scalar", {}, Ones()) + graph.Variable("table", {1}, Ones()));
  const Graph again = Reloaded();
  EXPECT_THAT(again.parameters(),
              testing::ElementsAre(testing::Field(&NamedValue::name, "scalar")));
  EXPECT_THAT(again.variables(), testing::ElementsAre(testing::Field(&NamedValue::name, "table")));
}

}  // namespace
}  // namespace pullback::table
