// Runs that are long, many or large.
#include <malloc.h>

#include <thread>

#include "support/testing.h"

namespace pullback {
namespace {

class Stopping : public GraphTest {
 protected:
  // Were the request not seen, the run would take minutes at least.
  void ExpectStopsAndLeavesTheState(Value endless) {
    const Value count = graph.Variable("count", {}, Zeros());
    const Program program = Ok(Compile(graph, {WithUpdates(endless, {{count, count + endless}})}));
    std::stop_source source;
    const std::jthread stopper([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      source.request_stop();
    });
    EXPECT_EQ(program.Run({}, {.stop = source.get_token()}).status().code(),
              absl::StatusCode::kCancelled);
    float result = 0;
    EXPECT_THAT(Ok(program.Prepare({}, {&result})).Run(source.get_token()),
                FailsWith("the run was stopped"));
    EXPECT_EQ(Ok(graph.state().Get("count")).item(), 0);
  }
};

TEST_F(Stopping, EndsALoopThatNeverWould) {
  ExpectStopsAndLeavesTheState(While(
      {Scalar(1)}, [](const Values& x) { return x[0] > 0; }, [](const Values& x) { return x; })[0]);
}

TEST_F(Stopping, EndsALongScan) {
  const auto step = [](const Values& x, const Values&) { return ScanResult{{Sin(x[0])}}; };
  ExpectStopsAndLeavesTheState(
      Scan({Scalar(1)}, {}, step, {.length = int64_t{1} << 43}).carries[0]);
}

TEST_F(Stopping, EndsShortLoopsInsideOneAnother) {
  const std::function<Value(Value, int)> nested = [&](Value first, int depth) {
    const auto step = [&](const Values& x, const Values&) {
      return ScanResult{{depth == 0 ? Sin(x[0]) : nested(x[0], depth - 1)}};
    };
    return Scan({first}, {}, step, {.length = 20}).carries[0];
  };
  ExpectStopsAndLeavesTheState(nested(Scalar(1), 9));
}

TEST_F(Stopping, EndsOneLongGroup) {
  const Value x = Data(RandomTensor({1 << 20}, 1));
  ExpectStopsAndLeavesTheState(Sum(Sin(Unsqueeze(x, 1) + Unsqueeze(x, 0))));
}

class LongRuns : public GraphTest {
 protected:
  static int64_t BytesInUse() {
    return static_cast<int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd);
  }

  Value x = graph.Input("x", kFloat32, {"batch", 2});
  Value step = Minimize(Mean(Square(Dropout(layers::Dense("dense", x, 1)) - 1)), Sgd());
};

TEST_F(LongRuns, AMillionStepsLeaveMemoryFlat) {
  const Program program = Ok(Compile(graph, {step}));
  const Tensor data = RandomTensor({4, 2}, 1);
  Ok(program.Run({{x, data}}));
  const int64_t before = BytesInUse();
  for (int i = 0; i < 1'000'000; ++i) Ok(program.Run({{x, data}}));
  EXPECT_LT(BytesInUse() - before, 10'000);
}

TEST_F(LongRuns, TenThousandBatchSizesStayWithinTheCachesBudget) {
  constexpr int64_t kBudget = 4 << 20;
  const Program program = Ok(Compile(graph, {step}, {.cache_bytes = kBudget}));
  const Tensor data = RandomTensor({10'000, 2}, 1);
  const int64_t before = BytesInUse();
  for (int64_t batch = 1; batch <= 10'000; ++batch) {
    Ok(program.Run({{x, {data.values<float>().data(), {batch, 2}}}}));
    if (batch % 100 != 0) continue;
    ASSERT_LT(BytesInUse() - before, 2 * kBudget) << batch;
  }
}

TEST(LargeTensors, OfMoreThanTwoToThe31ElementsGiveRightResults) {
  constexpr int64_t kRows = (1 << 21) + 1;
  constexpr int64_t kLast = kRows * 1024 - 1;
  Tensor data(kUint8, {kRows, 1024});
  data.values<uint8_t>()[5] = 3;
  data.values<uint8_t>()[kLast] = 200;
  Graph graph;
  const Value x = graph.Input("x", kUint8, {kRows, 1024});
  const Value wide = Cast(x, kFloat32);
  const std::vector<Tensor> results = Compute(
      graph,
      {Cast(wide + 1, kUint8), Sum(wide), Select(MatMul(wide, graph.Iota(1024, kFloat32)), 0, -1),
       Gather(Flatten(x, 0), graph.Variable("at", Tensor::Scalar(kLast)))},
      {{x, data}});
  EXPECT_THAT(results[0].values<uint8_t>().last(2), testing::ElementsAre(1, 201));
  EXPECT_EQ(results[1].item(), 203);
  EXPECT_EQ(results[2].item(), 200 * 1023);
  EXPECT_EQ(results[3].item(), 200);
}

}  // namespace
}  // namespace pullback
