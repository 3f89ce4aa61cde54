#include "support/testing.h"

namespace pullback {
namespace {

using ControlFlow = GraphTest;

Values Doubled(const Values& now) { return {2 * now[0]}; }
ScanResult DoublingStep(const Values& carries, const Values& /*rows*/) {
  return {Doubled(carries), carries};
}

TEST_F(ControlFlow, ThePlanOfAScanDoesNotGrowWithItsSteps) {
  const Value x = Scalar(1);
  const auto size_of = [&](int64_t steps) {
    const Value y = Scan({x}, {}, DoublingStep, {.length = steps}).carries[0];
    return Ok(Ok(Compile(graph, {y, Grad(y, x)})).Summarize()).groups.size();
  };
  EXPECT_EQ(size_of(1'000'000'000), size_of(100'000));
}

TEST_F(ControlFlow, AScanKeepsNoHistoryUnlessADerivativeNeedsIt) {
  const Value y = Scan({Scalar(1)}, {}, DoublingStep, {.length = 1'000'000}).carries[0];
  const PlanSummary plan = Ok(Ok(Compile(graph, {y})).Summarize());
  EXPECT_LT(plan.arena_bytes + plan.scratch_bytes, 1000);
}

TEST_F(ControlFlow, AScanOfAnyLengthHandsItsCarriesOn) {
  const Value x = Vector({1, 3});
  for (const int64_t steps : {0, 1, 2, 3}) {
    const ScanResult scanned = Scan({x}, {}, DoublingStep, {.length = steps});
    const double scale = 1 << steps;
    EXPECT_TRUE(Gives(scanned.carries[0], {scale, 3 * scale}));
    EXPECT_TRUE(Gives(Sum(scanned.outputs[0]), {4 * (scale - 1)}));
    EXPECT_TRUE(Gives(Grad(Sum(scanned.carries[0]), x), {scale, scale}));
  }
}

TEST_F(ControlFlow, CarriesCanSwapPlaces) {
  const auto fibonacci = [](const Values& pair, const Values&) {
    return ScanResult{{pair[1], pair[0] + pair[1]}};
  };
  EXPECT_TRUE(Gives(Scan({Scalar(0), Scalar(1)}, {}, fibonacci, {.length = 10}).carries[0], {55}));
}

TEST_F(ControlFlow, CondRunsOnlyTheBranchTaken) {
  const Value table = Vector({7, 8});
  const auto guarded = [&](Value index) {
    return Cond(
        index < 2, [&] { return Values{Gather(table, index)}; },
        [&] { return Values{Sum(table)}; })[0];
  };
  EXPECT_TRUE(Gives(guarded(Scalar(1, kInt64)), {8}));
  EXPECT_TRUE(Gives(guarded(Scalar(5, kInt64)), {15}));
  EXPECT_TRUE(Gives(Grad(guarded(Scalar(5, kInt64)), table), {1, 1}));
}

TEST_F(ControlFlow, PassingTheBoundOfAWhileFailsItAndItsDerivatives) {
  const Value x = Scalar(1);
  const auto loop = [&](int64_t bound) {
    return While({x}, [](const Values& now) { return now[0] < 100; }, Doubled, {bound})[0];
  };
  EXPECT_TRUE(Gives(loop(7), {128}));
  EXPECT_TRUE(Gives(Grad(loop(7), x), {128}));
  for (const Value value : {loop(6), Grad(loop(6), x), Jvp(loop(6), x, x)}) {
    EXPECT_THAT(RunStatus(value),
                FailsWith("While: the loop has not ended after its max_iterations of 6"));
  }
}

TEST_F(ControlFlow, DropoutInALoopDrawsAfreshAndBackpropSeesTheSameMasks) {
  const Value x = graph.Variable("x", {200}, Ones());
  const auto drop = [&](const Values& carries, const Values&) {
    return ScanResult{carries, {Dropout(x)}};
  };
  const Value rows = Scan({x}, {}, drop, {.length = 2}).outputs[0];
  const Value total = While(
      {ZerosLike(x), Scalar(0)}, [](const Values& now) { return now[1] < 5; },
      [&](const Values& now) { return Values{now[0] + Dropout(x), now[1] + 1}; }, {9})[0];
  const Values outputs = {
      Select(rows, 0, 0), Select(rows, 0, 1), Sum(rows, {.axes = {0}}), Grad(Sum(rows), x), total,
      Grad(Sum(total), x)};
  const std::vector<Tensor> expected = ComputePlainly(graph, outputs, {}, true);
  const std::vector<Tensor> results = Compute(graph, outputs, {}, {.training = true});
  EXPECT_TRUE(SameBits(results, expected));
  EXPECT_FALSE(SameBits({results[0]}, {results[1]}));
  EXPECT_TRUE(SameBits({results[2], results[4]}, {results[3], results[5]}));
  EXPECT_THAT(results[4].ToDoubles(), testing::Contains(4));
}

TEST_F(ControlFlow, ABodyCanDeclareParametersAndTakeGradients) {
  const auto descend = [&](const Values& carries, const Values&) {
    const Value goal = graph.Parameter("goal", {}, FillWith(8));
    return ScanResult{{carries[0] - 0.25 * Grad(Square(carries[0] - goal), carries[0])}};
  };
  const Value end = Scan({Scalar(0)}, {}, descend, {.length = 3}).carries[0];
  EXPECT_TRUE(Gives(end, {7}));
  EXPECT_TRUE(Gives(Grad(end, Ok(graph.Find("goal"))), {0.875}));
}

TEST_F(ControlFlow, CapturesThatDependOnEachOtherAreCountedOnce) {
  const Value a = Scalar(2);
  const Value b = 3 * a;
  const Value y = Scan({Scalar(0)}, {},
                       [&](const Values& c, const Values&) { return ScanResult{{c[0] + a * b}}; },
                       {.length = 2})
                      .carries[0];
  EXPECT_TRUE(Gives(Grad(y, a), {24}));
  EXPECT_TRUE(Gives(Jvp(y, a, Scalar(1)), {24}));
}

TEST_F(ControlFlow, AnErrorInABodyNamesItsOwnLineAndLeavesTheResultsUsable) {
  int line = 0;
  const ScanResult scanned =
      Scan({Vector({1, 2})}, {},
           [&](const Values& carries, const Values&) {
             line = static_cast<int>(std::source_location::current().line()) + 1;
             const Value bad = carries[0] + Vector({1, 2, 3});
             return ScanResult{{bad}, {bad, bad}};
           },
           {.length = 2});
  EXPECT_THAT(graph.status(), FailsWith("control_flow_test.cc:" + std::to_string(line) +
                                        ": Add: shapes do not broadcast"));
  EXPECT_EQ(scanned.outputs.size(), 2);
  EXPECT_EQ(Scan(scanned.carries, {}, DoublingStep).outputs.size(), 1);
  EXPECT_EQ(
      Cond(
          scanned.carries[0], [&] { return scanned.outputs; }, [&] { return scanned.outputs; })
          .size(),
      2);
}

TEST_F(ControlFlow, ACarryMustKeepItsType) {
  Scan({Scalar(0)}, {Data({2, 2}, {1, 2, 3, 4})},
       [](const Values& c, const Values& rows) { return ScanResult{{c[0] + rows[0]}}; });
  EXPECT_THAT(graph.status(),
              FailsWith("Scan: value 0 of the next carries must be float32[], not float32[2]"));
}

TEST_F(ControlFlow, AValueCannotEscapeItsBody) {
  Value inner;
  const auto branch = [&] { return Values{inner = Scalar(1) + 1}; };
  Cond(Scalar(1, kBool), branch, branch);
  Exp(inner);
  EXPECT_THAT(graph.status(), FailsWith("used outside the loop body or branch"));
}

TEST(AHandWrittenScan, HasADerivativeToo) {
  const TempFolder folder;
  const Graph graph = Ok(Load(folder.Write("product.pbtxt", R"(format_version: 1 graph {
    parameter { name: "x" shape: "3" values: [2, 3, 4] }
    node { name: "product" op: "Scan" input: ["1", "x"]
      attr { name: "carries" int: 1 } attr { name: "sequences" int: 1 } attr { name: "length" int: 3 }
      attr { name: "body" graph {
        argument { name: "so_far" } argument { name: "factor" }
        node { name: "next" op: "Mul" input: ["so_far", "factor"] }
        result: "next" } } } })")));
  EXPECT_TRUE(
      Near(Compute(graph, {Grad(Ok(graph.Find("product")), Ok(graph.Find("x")))})[0], {12, 8, 6}));
}

}  // namespace
}  // namespace pullback
