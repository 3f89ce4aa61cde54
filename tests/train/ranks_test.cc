// The sums of the gradients, with threads in place of processes as the ranks.
#include <barrier>
#include <cstring>
#include <semaphore>
#include <thread>

#include "support/regression.h"

namespace pullback {
namespace {

// What the ranks share.
struct Meeting {
  explicit Meeting(int size) : barrier(size), arrays(size) {}

  std::barrier<> barrier;
  std::vector<void*> arrays;
  std::counting_semaphore<> large_sums{0};  // Each rank releases it when it begins one.
};

class ThreadRank : public Communicator {
 public:
  ThreadRank(Meeting& meeting, int rank) : meeting_(meeting), rank_(rank) {}

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(meeting_.arrays.size()); }
  bool allows_any_thread() const override { return true; }

  absl::Status Sum(Tensor& array) override {
    if (array.size() > 1000) meeting_.large_sums.release();
    Tensor sum(kFloat64, array.shape());
    Meet(array.data(), [&] {
      for (const void* other : meeting_.arrays) {
        std::transform(sum.values<double>().begin(), sum.values<double>().end(),
                       static_cast<const double*>(other), sum.values<double>().begin(),
                       std::plus());
      }
    });
    std::memcpy(array.data(), sum.data(), sum.byte_size());
    return absl::OkStatus();
  }

  absl::Status Broadcast(std::span<std::byte> bytes) override {
    Meet(bytes.data(), [&] {
      if (rank_ != 0) std::memcpy(bytes.data(), meeting_.arrays[0], bytes.size());
    });
    return absl::OkStatus();
  }

 private:
  void Meet(void* own, absl::FunctionRef<void()> read) {
    meeting_.arrays[rank_] = own;
    meeting_.barrier.arrive_and_wait();
    read();
    meeting_.barrier.arrive_and_wait();
  }

  Meeting& meeting_;
  int rank_;
};

void OnEachRank(Meeting& meeting, const std::function<void(Communicator&)>& work) {
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < std::ssize(meeting.arrays); ++rank) {
    threads.emplace_back([&, rank] {
      ThreadRank communicator(meeting, rank);
      work(communicator);
    });
  }
}

// Each layer's gradient fills a bucket. `probe` runs when the backward pass reaches the first
// layer.
struct Deep {
  static constexpr int64_t kWidth = 192;

  explicit Deep(const std::function<absl::Status()>& probe = absl::OkStatus,
                bool normalizes = false)
      : graph(State(), OpsWith(probe)) {
    const Value x = graph.Input("x", kFloat64, {"batch", kWidth});
    Value h = CustomGradient(
        {layers::Dense("first", x, kWidth)}, [](const Values& same) { return same; },
        [](const Values&, const Values&, const Values& upstream) {
          return CallOp("Probe", upstream);
        })[0];
    if (normalizes) h = layers::BatchNorm("norm", h);
    for (const char* name : {"second", "third"}) h = layers::Dense(name, Tanh(h), kWidth);
    loss = SquaredError(Dropout(h, {.rate = 0.1}), x);
  }

  static std::shared_ptr<const OpRegistry> OpsWith(const std::function<absl::Status()>& probe) {
    const auto copy = [=](absl::Span<const TensorView> in,
                          absl::Span<const MutableTensorView> out) {
      std::memcpy(out[0].data(), in[0].data(), in[0].size() * sizeof(double));
      return probe();
    };
    return Ok(
        ExtendOps({{"Probe", [](const std::vector<ArrayType>& types) { return types; }, copy}}));
  }

  absl::Status Train(int64_t examples, TrainOptions options) const {
    options.batch.size = 4;
    options.show_progress = false;
    options.compile.threads = 1;
    const Dataset data = Ok(TensorDataset({{"x", RandomTensor({examples, kWidth}, 1, kFloat64)}}));
    return pullback::Train(graph, {{loss, Sgd{0.1}}}, data, options).status();
  }

  Graph graph;
  Value loss;
};

Numbers ContentsOf(const State& state) {
  Numbers all;
  for (const std::string& name : state.Names()) {
    std::ranges::copy(Ok(state.Get(name)).ToDoubles(), std::back_inserter(all));
  }
  return all;
}

// The last step has a short minibatch for the first rank, and none for the second.
TEST(Ranks, TakeTheStepsOfOneProcessBucketByBucket) {
  const Deep alone;
  Ok(alone.Train(35, {.accumulate = 4}));
  for (const auto& [ranks, accumulate] : {std::pair(4, 1), std::pair(2, 2)}) {
    Meeting meeting(ranks);
    OnEachRank(meeting, [&, accumulate = accumulate](Communicator& rank) {
      const Deep model;
      Ok(model.Train(35, {.accumulate = accumulate, .communicator = &rank}));
      EXPECT_TRUE(Near(WeightsOf(model.graph), WeightsOf(alone.graph), 1e-12));
    });
  }
}

TEST(Ranks, SumTheLastLayersWhileTheBackwardPassGoesOn) {
  Meeting meeting(2);
  const auto await_a_sum = [&] {
    return meeting.large_sums.try_acquire_for(std::chrono::seconds(30))
               ? absl::OkStatus()
               : absl::DeadlineExceededError("no sum has begun");
  };
  OnEachRank(meeting,
             [&](Communicator& rank) { Ok(Deep(await_a_sum).Train(8, {.communicator = &rank})); });
}

TEST(Ranks, AllKeepTheirStateWhenOneFailsBetweenBuckets) {
  Meeting meeting(2);
  OnEachRank(meeting, [](Communicator& rank) {
    Numbers before;
    const Deep model(
        [&] {
          return before.empty() || rank.rank() == 0 ? absl::OkStatus()
                                                    : absl::DataLossError("gone");
        },
        true);
    const auto on_step = [&](const TrainReport&) {
      return before = ContentsOf(model.graph.state()), true;
    };
    EXPECT_THAT(model.Train(16, {.on_step = on_step, .communicator = &rank}),
                testing::AllOf(FailsWith("step 2: "),
                               FailsWith(rank.rank() == 0 ? "another rank" : "gone")));
    EXPECT_EQ(ContentsOf(model.graph.state()), before);
  });
}

}  // namespace
}  // namespace pullback
