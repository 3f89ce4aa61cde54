#include "train/validation.h"

#include "base/error.h"
#include "base/strided.h"
#include "base/type.h"
#include "train/prefetcher.h"

namespace pullback {
namespace internal {
namespace {

// Runs the program on every minibatch.
void ForEachResult(const Graph& graph, const Program& program, const Dataset& data,
                   int64_t batch_size,
                   absl::FunctionRef<void(const Minibatch&, std::span<const Tensor>)> take) {
  Require(data.size > 0 && data.read && batch_size > 0,
          "it needs some examples, a way to read them and a positive batch size");
  const std::vector<Minibatch> batches =
      OrderMinibatches(data, {.size = batch_size, .shuffle = false}, 0);
  const std::vector<NamedValue> inputs = graph.inputs();
  Prefetcher prefetcher(data, batches, 2);
  for (const Minibatch& batch : batches) {
    take(batch, Unwrap(program.Run(FeedsFor(inputs, Unwrap(prefetcher.Next())))));
  }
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

// A goal's loss over many minibatches. Each gives its loss, and then two numbers for each term.
class LossTotal {
 public:
  explicit LossTotal(const std::vector<LossTerm>& terms)
      : terms_(terms), numerators_(terms.size()), denominators_(terms.size()) {}

  void Add(double share, std::span<const Tensor>& results) {
    rest_ += share * results[0].item();
    for (size_t k = 0; k < terms_.size(); ++k) {
      const double contribution = results[1 + 2 * k].item();
      const double denominator = terms_[k].denominator.ok() ? results[2 + 2 * k].item() : 1;
      rest_ -= share * contribution;
      numerators_[k] += contribution * denominator;
      denominators_[k] += denominator;
    }
    results = results.subspan(1 + 2 * terms_.size());
  }

  double Total() const {
    double total = rest_;
    for (size_t k = 0; k < terms_.size(); ++k) {
      total += numerators_[k] * TermWeight(terms_[k], 1, denominators_[k]);
    }
    return total;
  }

 private:
  const std::vector<LossTerm>& terms_;
  std::vector<double> numerators_;
  std::vector<double> denominators_;
  double rest_ = 0;
};

}  // namespace

Validator::Validator(const TrainingGraph& training, CompileOptions options) : training_(training) {
  Values outputs;
  for (size_t i = 0; i < training.goals.size(); ++i) {
    outputs.push_back(training.goals[i].loss);
    for (const LossTerm& term : training.terms[i]) {
      outputs.insert(outputs.end(), {term.contribution,
                                     term.denominator.ok() ? term.denominator : term.contribution});
    }
  }
  for (const Metric& metric : training.metrics) {
    outputs.insert(outputs.end(), {metric.predictions, metric.labels});
  }
  options.training = false;
  program_ = Unwrap(Compile(training.graph, outputs, options));
}

Scores Validator::Score(const Dataset& data, int64_t batch_size) const {
  std::vector<LossTotal> losses(training_.terms.begin(), training_.terms.end());
  std::vector<Tensor> collected(2 * training_.metrics.size());
  ForEachResult(training_.graph, *program_, data, batch_size,
                [&](const Minibatch& examples, std::span<const Tensor> results) {
                  for (LossTotal& loss : losses) {
                    loss.Add(static_cast<double>(examples.size()) / static_cast<double>(data.size),
                             results);
                  }
                  for (size_t i = 0; i < collected.size(); ++i) {
                    Collect(examples, results[i], data.size, collected[i]);
                  }
                });
  Scores scores;
  for (size_t i = 0; const Goal& goal : training_.goals) {
    scores["validation/" + goal.name] = losses[i++].Total();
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
    std::vector<Tensor> all(values.size());
    internal::ForEachResult(graph, internal::Unwrap(Compile(graph, values, options)), data,
                            batch_size,
                            [&](const Minibatch& examples, std::span<const Tensor> results) {
                              for (size_t i = 0; i < all.size(); ++i) {
                                internal::Collect(examples, results[i], data.size, all[i]);
                              }
                            });
    return all;
  });
}

}  // namespace pullback
