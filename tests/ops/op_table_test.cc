#include <set>

#include "base/strided.h"
#include "ops/table/instance.h"

namespace pullback::table {

namespace {

std::string OpOf(const Row& row) { return row.name.substr(0, row.name.find('_')); }

class OpTable : public testing::TestWithParam<Row> {};

TEST_P(OpTable, MatchesItsFormula) {
  const Row& row = GetParam();
  for (const DType dtype : {kFloat32, kFloat64}) {
    const Instance instance(row, dtype);
    ASSERT_TRUE(instance.graph.CountOps().contains(OpOf(row)));
    const Numbers expected = Collect(ElementCount(row.shape), [&](int64_t k) {
      return row.expected(instance.arrays, internal::IndexAt(k, row.shape));
    });
    const double tolerance =
        dtype == kFloat32 || instance.result.dtype() == kFloat32 ? 2e-5 : row.float64_tolerance;
    const Tensor plain = ComputePlainly(instance.graph, {instance.result}, instance.feeds, true)[0];
    EXPECT_EQ(plain.shape(), row.shape);
    EXPECT_TRUE(Near(plain, expected, tolerance)) << DTypeName(dtype);
    for (const std::string& set : InstructionSets()) {
      for (const bool fuse : {true, false}) {
        EXPECT_TRUE(Near(instance.Run(instance.graph, {instance.result},
                                      {.instruction_set = set, .fuse = fuse})[0],
                         expected, tolerance))
            << DTypeName(dtype) << (fuse ? ", fused on " : ", unfused on ") << set;
      }
    }
  }
}

TEST_P(OpTable, Gradcheck) {
  const Instance instance(GetParam(), kFloat64);
  if (instance.differentiable.empty()) {
    EXPECT_THAT(CheckGradients(instance.graph, {instance.result}, instance.feeds),
                FailsWith("no float output depends"));
    return;
  }
  // The sum keeps an op that ignores its inputs' values under test: its derivative must be 0.
  const GradientReport report = Ok(CheckGradients(
      instance.graph, {instance.result, Sum(instance.differentiable[0])}, instance.feeds));
  EXPECT_TRUE(report.passed) << report.ToString();
  EXPECT_GT(report.comparisons, 0);
}

TEST_P(OpTable, SurvivesBothFileFormsWithItsDerivatives) {
  const Instance fixed(GetParam(), kFloat32);
  const std::vector<Tensor> expected = fixed.Run(fixed.graph, fixed.WithDerivatives());
  Instance instance(GetParam(), kFloat32, GetParam().named_dims);
  for (int i = 0; const Value value : instance.WithDerivatives()) {
    instance.graph.Output("y" + std::to_string(i++), value);
  }
  const TempFolder folder;
  for (const char* name : {"graph.pb", "graph.pbtxt"}) {
    Ok(Save(instance.graph, folder / name));
    const Graph loaded = Ok(Load(folder / name));
    Values outputs;
    for (const NamedValue& output : loaded.outputs()) outputs.push_back(output.value);
    const std::vector<Tensor> actual = instance.Run(loaded, outputs);
    ASSERT_EQ(actual.size(), expected.size());
    for (size_t i = 0; i < actual.size(); ++i) {
      EXPECT_EQ(actual[i].shape(), expected[i].shape());
      EXPECT_TRUE(Near(actual[i], expected[i].ToDoubles(), 1e-5)) << name << ", output " << i;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Ops, OpTable, testing::ValuesIn(AllRows()),
                         [](const auto& info) { return info.param.name; });

TEST(OpTableGradcheck, EveryRegisteredOpHasARow) {
  std::set<std::string> covered = {"Argument"};  // It exists only inside a subgraph.
  for (const Row& row : AllRows()) covered.insert(OpOf(row));
  for (const internal::OpDef* op : StandardOps()->All()) {
    EXPECT_TRUE(covered.contains(op->name)) << op->name;
  }
}

}  // namespace
}  // namespace pullback::table
