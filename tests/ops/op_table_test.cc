#include <set>

#include "graph/strided.h"
#include "ops/table/table.h"

namespace pullback::table {

void PrintTo(const Row& row, std::ostream* out) {
  *out << row.name;
}  // NOLINT(misc-use-internal-linkage)

namespace {

std::string OpOf(const Row& row) { return row.name.substr(0, row.name.find('_')); }

// A row's graph and data.
struct Instance {
  Instance(const Row& row, DType float_dtype, bool named_dims = false) {
    data.reserve(row.inputs.size());
    for (const Draw& draw : row.inputs) {
      const DType dtype = IsFloat(draw.dtype) ? float_dtype : draw.dtype;
      const Tensor& tensor =
          data.emplace_back(RandomTensor(draw.shape, 1 + data.size(), dtype, draw.low, draw.high));
      Shape shape;
      for (const int64_t size : draw.shape)
        shape.push_back(named_dims && size > 1 ? Dim("n" + std::to_string(size)) : Dim(size));
      inputs.push_back(graph.Input("x" + std::to_string(inputs.size()), dtype, shape));
      feeds.emplace_back(inputs.back(), tensor);
      arrays.push_back({draw.shape, tensor.ToDoubles()});
    }
    result = row.build(inputs);
    Ok(graph.status());
    for (const Value input : inputs) {
      if (IsFloat(input.dtype()) && IsFloat(result.dtype())) differentiable.push_back(input);
    }
  }

  // The result, and its derivatives in both modes.
  Values WithDerivatives() const {
    Values all = {result};
    if (differentiable.empty()) return all;
    all.push_back(Jvp({result}, differentiable, differentiable)[0]);
    std::ranges::copy(Grad(result, differentiable, {.upstream = result, .zeros_if_unused = true}),
                      std::back_inserter(all));
    return all;
  }

  std::vector<Tensor> Run(const Graph& on, const Values& outputs,
                          CompileOptions options = {}) const {
    options.training = true;
    on.state().set_step(0);
    return Compute(on, outputs, feeds, options);
  }

  Graph graph;
  Values inputs;
  Values differentiable;
  Value result;
  std::vector<Tensor> data;
  std::vector<Feed> feeds;
  std::vector<Array> arrays;
};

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
  for (int i = 0; const Value value : instance.WithDerivatives())
    instance.graph.Output("y" + std::to_string(i++), value);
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
  for (const internal::OpDef* op : StandardOps()->All())
    EXPECT_TRUE(covered.contains(op->name)) << op->name;
}

}  // namespace
}  // namespace pullback::table
