#include "support/plans.h"
#include "support/testing.h"

namespace pullback {
namespace {

class ScanRows : public GraphTest {
 protected:
  using Step = std::function<Value(Value carry, Value row)>;

  // The last carry, all the carries, and the gradients of the first carry and the sequence.
  Values Loop(const Step& step, const ScanOptions& options = {}) const {
    const auto body = [&](const Values& carries, const Values& rows) {
      const Value next = step(carries[0], rows[0]);
      return ScanResult{{next}, {next}};
    };
    const ScanResult result = Scan({first}, {sequence}, body, options);
    const auto [of_first, of_sequence] = Grad(Sum(Square(result.outputs[0])), first, sequence);
    return {result.carries[0], result.outputs[0], of_first, of_sequence};
  }

  int64_t TasksOfTheLoop(const Values& results) const {
    for (const GroupSummary& group :
         Ok(Ok(Compile(graph, {results[0]}, {.training = true})).Summarize()).groups) {
      if (Count(group, "Scan") > 0) return group.tasks;
    }
    return 0;
  }

  void ExpectThePlainResults(const Values& results) const {
    const std::vector<Tensor> expected = ComputePlainly(graph, results, {}, true);
    const auto run = [&](int threads) {
      State state = Ok(graph.state().Clone());
      const Program program = Ok(Compile(graph, results, {.training = true, .threads = threads}));
      return Ok(program.Run({}, {.state = &state}));
    };
    const std::vector<Tensor> actual = run(8);
    EXPECT_TRUE(SameBits(actual, run(1)));
    for (size_t i = 0; i < actual.size(); ++i) {
      EXPECT_TRUE(Near(actual[i], expected[i].ToDoubles(), 1e-10)) << "result " << i;
    }
  }

  Value first = Data(RandomTensor({70, 70}, 1, kFloat64));
  Value sequence = Data(RandomTensor({9, 70, 70}, 2, kFloat64));
  Value weights = Data(RandomTensor({70, 70}, 3, kFloat64, -0.2, 0.2));
};

TEST_F(ScanRows, RunAheadAloneWhenTheyNeverMeet) {
  const std::vector<Step> steps = {[&](Value h, Value x) { return Tanh(MatMul(h, weights) + x); },
                                   [](Value h, Value x) { return Softmax(h) + Sin(Reverse(x, 0)); },
                                   [](Value h, Value x) { return Dropout(Sin(h)) + x; }};
  for (const Step& step : steps) {
    for (const bool reverse : {false, true}) {
      const Values results = Loop(step, {.reverse = reverse});
      EXPECT_GT(TasksOfTheLoop(results), 1) << &step - steps.data();
      ExpectThePlainResults(results);
    }
  }
}

TEST_F(ScanRows, WaitForEachOtherWhenTheyMeet) {
  const std::vector<Step> steps = {[](Value h, Value x) { return Sin(Reverse(h, 0)) + x; },
                                   [](Value h, Value x) { return Sin(Transpose(h)) + x; },
                                   [](Value h, Value x) { return Sin(h - Mean(h, {{0}})) + x; },
                                   [](Value h, Value x) { return Sin(h + Select(h, 0, 69)) + x; },
                                   [](Value h, Value x) { return Reverse(Sin(h) + x, 0); },
                                   [&](Value h, Value x) { return Tanh(MatMul(weights, h) + x); }};
  for (const Step& step : steps) {
    const Values results = Loop(step);
    EXPECT_EQ(TasksOfTheLoop(results), 1) << &step - steps.data();
    ExpectThePlainResults(results);
  }
}

TEST_F(ScanRows, FailTheRunFromAnyTask) {
  Tensor indices = RandomTensor({9, 70}, 4, kInt64, 0, 70);
  indices.values<int64_t>().back() = 70;
  const auto body = [&](const Values& h, const Values& rows) {
    return ScanResult{{Sin(h[0]) + Gather(weights, rows[0])}};
  };
  const Value last = Scan({first}, {Data(indices)}, body).carries[0];
  EXPECT_GT(TasksOfTheLoop({last}), 1);
  EXPECT_THAT(RunStatus(last), FailsWith("Gather"));
}

}  // namespace
}  // namespace pullback
