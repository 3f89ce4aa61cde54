#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>

#include <thread>

#include "support/classifier.h"

namespace pullback {
namespace {

class Threads : public testing::Test {
 private:
  // Without this, TBB starts no more threads than there are cores.
  tbb::global_control allowance_{tbb::global_control::max_allowed_parallelism, 8};
};

TEST_F(Threads, OneTwoAndEightGiveTheSameBits) {
  const std::vector<Tensor> expected = Classifier().Train({.threads = 1});
  for (const int threads : {2, 8}) {
    EXPECT_TRUE(SameBits(Classifier().Train({.threads = threads}), expected)) << threads;
  }
}

void ExpectEightCanShareAProgramAndItsPlanCache(int threads_of_each) {
  const Classifier model;
  const Program program =
      Ok(Compile(model.graph, {model.loss}, {.threads = threads_of_each, .cache_bytes = 100'000}));
  const auto loss_of = [&](int64_t batch) {
    return Ok(program.Run(Classifier(batch).feeds()))[0].item();
  };
  const std::vector<double> expected = {loss_of(300), loss_of(600), loss_of(900)};
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 8; ++thread) {
    threads.emplace_back([&, thread] {
      for (int run = thread; run < thread + 6; ++run) {
        EXPECT_EQ(loss_of(int64_t{300} * (1 + run % 3)), expected[run % 3]);
      }
    });
  }
}

TEST_F(Threads, ManyCanShareAProgramAndItsWorkers) {
  ExpectEightCanShareAProgramAndItsPlanCache(0);
}

// ThreadSanitizer runs these two. It cannot see oneTBB's own synchronization, so they use none.
TEST(PlainThreads, CanShareAProgramAndItsPlanCache) {
  ExpectEightCanShareAProgramAndItsPlanCache(1);
}

TEST(PlainThreads, CanTrainEvaluateAndCopyOneState) {
  const Classifier model(40);
  const Program step = Ok(Compile(model.graph, {model.step}, {.threads = 1}));
  const Program loss = Ok(Compile(model.graph, {model.loss}, {.threads = 1}));
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 8; ++thread) {
    threads.emplace_back([&] {
      Ok(step.Run(model.feeds()));
      const State clone = Ok(model.graph.state().Clone());
      Ok(loss.Run(model.feeds()));
      Ok(step.Run(model.feeds(), {.state = &clone}));
    });
  }
  threads.clear();
  const std::vector<Tensor> in_sequence = Classifier(40).Train({.threads = 1}, 8);
  EXPECT_TRUE(SameBits(model.Train({}, 0), {in_sequence.begin() + 8, in_sequence.end()}));
}

TEST_F(Threads, StepsFromInsideTheCallersTasksTakeTurns) {
  const Classifier model;
  const Program program = Ok(Compile(model.graph, {model.step}));
  tbb::parallel_for(0, 16, [&](int) { Ok(program.Run(model.feeds())); });
  EXPECT_TRUE(SameBits(model.Train({}, 0), [] {
    std::vector<Tensor> in_sequence = Classifier().Train({}, 16);
    in_sequence.erase(in_sequence.begin(), in_sequence.begin() + 16);
    return in_sequence;
  }()));
}

}  // namespace
}  // namespace pullback
