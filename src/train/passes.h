#pragma once

#include "pullback/io.h"
#include "train/split_batch.h"

namespace pullback::internal {

// Takes the sums of a split batch, in as few passes over the minibatches as they allow. Each is
// taken as late as it can be, so an ordinary loss runs the model in the last pass alone. The caller
// runs that pass, with work of its own. Throws Error.
class Passes {
 public:
  // `afterwards` and `in_last_pass` are what the caller will compute from the totals.
  Passes(const Graph& graph, const SplitBatch& split, const Values& afterwards,
         const Values& in_last_pass, const CompileOptions& options);
  Passes(const Passes&) = delete;
  Passes& operator=(const Passes&) = delete;

  size_t last() const { return early_.size(); }
  // One float64 vector, for the caller's program to compute.
  Value last_parts() const { return last_parts_; }

  void Clear();
  // Runs a pass before the last on one minibatch.
  void RunEarly(size_t pass, const std::vector<Feed>& feeds);
  void AddParts(size_t pass, std::span<const double> parts);
  std::span<double> totals(size_t pass) { return totals_[pass]; }

  // The totals. With a minibatch, also those of its arrays that are inputs.
  const std::vector<Feed>& Feeds() const { return feeds_; }
  std::vector<Feed> Feeds(const NamedTensors& batch, bool is_first) const;

 private:
  std::vector<NamedValue> inputs_;
  std::optional<std::pair<Value, Tensor>> size_input_;
  Value is_first_;
  std::vector<Program> early_;
  Value last_parts_;
  std::vector<std::vector<double>> totals_;  // For each pass.
  std::vector<Feed> feeds_;
};

}  // namespace pullback::internal
