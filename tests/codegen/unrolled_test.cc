// Small arrays, with their loops and branches, as one piece of code.
#include <random>

#include "support/emitting.h"
#include "support/seeds.h"

namespace pullback {
namespace {

class Unrolled : public EmitterTest {
 protected:
  // More than any bank of registers holds.
  Values ManyValues(const Extents& shape, DType dtype) {
    Values values;
    for (int i = 0; i < 45; ++i) values.push_back(Data(RandomTensor(shape, i, dtype)));
    return values;
  }
  static Value Repeat(int64_t length, Value first, const std::function<Value(Value)>& step) {
    const auto body = [&](const Values& now, const Values&) { return ScanResult{{step(now[0])}}; };
    return Scan({first}, {}, body, {.length = length}).carries[0];
  }
};

TEST_F(Unrolled, CarriesCanChangePlacesInAnyCycles) {
  for (const uint64_t seed : Seeds(12)) {
    std::mt19937_64 random(seed);
    Values carries = ManyValues(seed % 2 == 0 ? Extents{} : Extents{8}, kFloat64);
    carries.resize(2 + random() % 44);
    const auto step = [&](Values now, const Values&) {
      std::ranges::shuffle(now, random);
      now[random() % now.size()] = now[0];
      now.back() = now.back() + 1;
      return ScanResult{now};
    };
    EXPECT_TRUE(MatchesThePlainEvaluator(Scan(carries, {}, step, {.length = 19}).carries, 0))
        << "seed " << seed;
  }
}

TEST_F(Unrolled, LiveValuesSurviveCallsAndColdPaths) {
  const std::vector<std::function<Value(Value)>> detours = {
      [](Value x) { return Sin(Floor(x * 4) * 0x1p40); },
      [](Value x) { return Tanh(Expm1(Floor(x * 4) * 20)); }, [](Value x) { return Asinh(x); },
      [&](Value x) { return x * RandomUniform(graph, x.shape(), {.dtype = x.dtype()}); }};
  for (const Extents& shape : {Extents{}, Extents{7}, Extents{16}}) {
    for (const DType dtype : {kFloat32, kFloat64}) {
      Values outputs;
      for (const auto& detour : detours) {
        const auto step = [&](const Values& now, const Values&) {
          Values next;
          for (size_t i = 0; i < now.size(); ++i) {
            const Value other = now[(i + 7) % now.size()];
            next.push_back(i % 9 == 0 ? Where(now[i] < other, detour(other), -other) : other);
          }
          return ScanResult{next};
        };
        outputs.push_back(Stack(Scan(ManyValues(shape, dtype), {}, step, {.length = 17}).carries));
      }
      EXPECT_TRUE(MatchesThePlainEvaluator(outputs, 1e-5)) << DTypeName(dtype) << shape.size();
    }
  }
}

// Long enough for the loop to ask many times whether it should stop.
TEST_F(Unrolled, LiveValuesSurvivePolls) {
  const auto step = [](Values now, const Values&) {
    std::ranges::rotate(now, now.begin() + 1);
    now[0] = now[0] + 1;
    return ScanResult{now};
  };
  const Values last = Scan(ManyValues({8}, kFloat64), {}, step, {.length = 45 * 1000}).carries;
  const Values first = ManyValues({8}, kFloat64);
  for (const std::string& set : EmittingSets()) {
    EXPECT_TRUE(Near(Emitted({Stack(last) - Stack(first)}, set)[0], Numbers(360, 1000), 1e-12));
  }
}

TEST_F(Unrolled, ABranchThatIsNotTakenCannotFail) {
  const Value table = Vector({1, 2, 3});
  const Value far = Scalar(1e15, kInt64);
  const Value zero = Scalar(0, kInt64);
  const auto fails = [&] { return Values{Gather(table, far) + Cast(far / zero, kFloat32)}; };
  const Value skipped = Repeat(
      20, Scalar(1), [&](Value x) { return Cond(x < 0, fails, [&] { return Values{x + 1}; })[0]; });
  const Value never = While(
      {Scalar(1)}, [](const Values& x) { return x[0] < 0; },
      [&](const Values& x) { return Values{x[0] + fails()[0]}; })[0];
  EXPECT_TRUE(Gives(Stack({skipped, never}), {21, 1}));
}

TEST_F(Unrolled, GradientsOfNestedLoopsMatchOnBothSidesOfSixteenSteps) {
  for (const int64_t length : {1, 16, 17}) {
    const Value start = Data(RandomTensor({3}, 1, kFloat64));
    const Value matrix = Data(RandomTensor({3, 3}, 2, kFloat64));
    const Value end = Sum(Repeat(length, start, [&](Value x) {
      return Repeat(length, x, [&](Value y) {
        return Cond(
            Sum(y) > 0, [&] { return Values{Tanh(MatMul(matrix, y)) * 0.5}; },
            [&] { return Values{y + 0.1 * Cos(x)}; })[0];
      });
    }));
    EXPECT_TRUE(MatchesThePlainEvaluator({end, Grad(end, start), Grad(end, matrix)}, 1e-9));
  }
}

TEST_F(Unrolled, AHopeThatFailsChangesNoResult) {
  const Value x = graph.Variable("x", Tensor(kFloat64, {3}));
  const Value matrix = Unsqueeze(x, 1) * x + DiagonalMatrix(x);
  const Value roots = Repeat(20, x, [](Value y) { return Sqrt(y) * y + y / 2; });
  const Values outputs = {Norm2(x), Grad(Norm2(x), x), Jacobian(roots, x), Cholesky(matrix),
                          Jacobian(Solve(matrix, x), x, JacobianMode::kReverse)};
  for (const Numbers& point : {Numbers{0.1, 0.2, 0.15}, Numbers{0, 0.1, 0.2}, Numbers{0, 0, 0},
                               Numbers{3e-200, 4e-200, 0}, Numbers{NAN, 0.1, 0.2}}) {
    Ok(graph.state().Set("x", MakeTensor({3}, point, kFloat64)));
    for (const Value output : outputs) {
      EXPECT_TRUE(MatchesThePlainEvaluator({output}, 1e-9)) << testing::PrintToString(point);
    }
  }
}

TEST_F(Unrolled, AFailureInALoopNamesItsLineAndLeavesTheState) {
  const Value table = Vector({1, 2, 3});
  const Value count = graph.Variable("count", {}, Zeros());
  const auto expect_fails = [&](int line, const std::string& cause,
                                const std::function<Value(Value)>& use) {
    const auto step = [&](const Values& now, const Values&) {
      return ScanResult{{now[0] + 1, now[1] + Cast(use(now[0]), kFloat32)}};
    };
    const Value total = Scan({Scalar(0, kInt64), count}, {}, step, {.length = 30}).carries[1];
    for (const std::string& set : EmittingSets()) {
      EXPECT_THAT(
          RunStatus(WithUpdates(total, {{count, total}}), {.instruction_set = set}),
          testing::AllOf(FailsWith("unrolled_test.cc:" + std::to_string(line)), FailsWith(cause)));
    }
  };
  expect_fails(__LINE__, "out of range", [&](Value i) { return Gather(table, i); });
  expect_fails(__LINE__, "division by", [&](Value i) { return 100 / (i - 20); });
  expect_fails(__LINE__, "too late", [&](Value i) { return Check(i, i < 29, "too late"); });
  EXPECT_EQ(Ok(graph.state().Get("count")).item(), 0);
}

}  // namespace
}  // namespace pullback
