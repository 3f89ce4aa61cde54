#include "train/validation.h"

#include "base/error.h"
#include "base/strided.h"
#include "base/type.h"
#include "train/prefetcher.h"

namespace pullback {
namespace internal {
namespace {

void ForEachMinibatch(const Dataset& data, int64_t batch_size,
                      absl::FunctionRef<void(const Minibatch&, const NamedTensors&)> take) {
  Require(data.size > 0 && data.read && batch_size > 0,
          "it needs some examples, a way to read them and a positive batch size");
  const std::vector<Minibatch> batches =
      OrderMinibatches(data, {.size = batch_size, .shuffle = false}, 0);
  Prefetcher prefetcher(data, batches, 2);
  for (const Minibatch& batch : batches) take(batch, Unwrap(prefetcher.Next()));
}

// Puts the rows of `part` at their examples' places in `whole`, which it makes at first.
void Collect(const Minibatch& examples, const Tensor& part, int64_t size, Tensor& whole) {
  Require(part.rank() > 0 && part.shape()[0] == std::ssize(examples), "a value of the shape ",
          part.shape(), " does not have a row for each of ", examples.size(), " examples");
  Extents shape = part.shape();
  shape[0] = size;
  if (whole.shape()[0] == 0) whole = Tensor(part.dtype(), shape);
  Require(whole.shape() == shape,
          "the shape of a value differs between minibatches: ", whole.shape(), " and ", shape);
  for (int64_t row = 0; const int64_t example : examples) {
    CopyElements(RowOf(part, row++), RowOf(whole, example));
  }
}

}  // namespace

Validator::Validator(TrainingGraph& training, CompileOptions options) : training_(training) {
  options.training = false;
  Values losses;
  Values rows;
  for (const Goal& goal : training.goals) losses.push_back(goal.loss);
  for (const Metric& metric : training.metrics) {
    rows.insert(rows.end(), {metric.predictions, metric.labels});
  }
  training.AddFor(training.goals[0], [&] {
    SplitBatch split = SplitOverMinibatches(losses, rows, false);
    if (!split.mixing.empty()) {
      // A graph for minibatches of one size has no loss of a larger batch to be exact to.
      needs_one_batch_ = !split.has_fixed_size;
      split = AverageOverMinibatches(losses, rows, false);
    }
    passes_.emplace(training.graph, split, split.losses, split.rows);
    for (size_t pass = 0; pass <= passes_->last(); ++pass) {
      Values outputs = pass == passes_->last() ? split.rows : Values();
      outputs.push_back(passes_->Adding(pass));
      programs_.push_back(Unwrap(Compile(training.graph, outputs, options)));
    }
    losses_ = Unwrap(Compile(training.graph, split.losses, options));
  });
}

Scores Validator::Score(const Dataset& data, int64_t batch_size) {
  const Dataset read = {data.size, data.read, needs_one_batch_ ? nullptr : data.bucket};
  State state = training_.graph.state();
  const int64_t first_random_step = state.step();
  std::vector<Tensor> collected(2 * training_.metrics.size());
  for (size_t pass = 0; pass <= passes_->last(); ++pass) {
    int64_t random_step = first_random_step;  // Every pass draws the same.
    const auto take = [&](const Minibatch& examples, const NamedTensors& batch) {
      const std::vector<Feed> feeds = passes_->Feeds(batch, random_step == first_random_step);
      state.set_step(random_step++);
      const std::vector<Tensor> results = Unwrap(programs_[pass].Run(feeds));
      for (size_t i = 0; i + 1 < results.size(); ++i) {
        Collect(examples, results[i], data.size, collected[i]);
      }
    };
    ForEachMinibatch(read, needs_one_batch_ ? data.size : batch_size, take);
  }
  Scores scores;
  for (size_t i = 0; const Tensor& loss : Unwrap(losses_->Run(passes_->Feeds()))) {
    scores["validation/" + training_.goals[i++].name] = loss.item();
  }
  for (size_t i = 0; const Metric& metric : training_.metrics) {
    scores["validation/" + metric.name] =
        Within([&] { return Text("metric \"", metric.name, "\""); },
               [&] { return Unwrap(metric.score(collected[i], collected[i + 1])); });
    i += 2;
  }
  return scores;
}

}  // namespace internal

absl::StatusOr<std::vector<Tensor>> Predict(const Graph& graph, const Values& values,
                                            const Dataset& data, int64_t batch_size,
                                            const CompileOptions& options) {
  return internal::CatchErrors([&] {
    CompileOptions in_inference = options;
    in_inference.training = options.training.value_or(false);
    const Program program = internal::Unwrap(Compile(graph, values, in_inference));
    const std::vector<NamedValue> inputs = graph.inputs();
    std::vector<Tensor> all(values.size());
    internal::ForEachMinibatch(
        data, batch_size, [&](const Minibatch& examples, const NamedTensors& batch) {
          const auto results = internal::Unwrap(program.Run(internal::FeedsFor(inputs, batch)));
          for (size_t i = 0; i < all.size(); ++i) {
            internal::Collect(examples, results[i], data.size, all[i]);
          }
        });
    return all;
  });
}

}  // namespace pullback
