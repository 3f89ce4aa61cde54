#pragma once

#include "pullback/io.h"
#include "train/split_batch.h"
#include "train/team.h"
#include "train/transients.h"

namespace pullback::internal {

// Takes the sums of a split batch, in as few passes over the minibatches as they allow. Each is
// taken as late as it can be, so an ordinary loss runs the model in the last pass alone. The caller
// compiles and runs the passes, the last with work of its own. Throws Error.
class Passes {
 public:
  // `afterwards` and `in_last_pass` are what the caller will compute from the totals.
  Passes(const Graph& graph, const SplitBatch& split, const Values& afterwards,
         const Values& in_last_pass);

  size_t last() const { return sums_.size() - 1; }
  // A float64 scalar whose updates add a minibatch to the totals of a pass.
  Value Adding(size_t pass) const;
  // `total` + `part`, or `part` alone for the minibatch that starts a pass.
  Value Added(Value total, Value part) const;

  // What any program that reads the totals needs.
  std::vector<Feed> Feeds() const;
  // With those arrays of a minibatch that are inputs. Of all ranks' minibatches, the batch begins
  // with the one that starts the first rank's pass.
  std::vector<Feed> Feeds(const NamedTensors& batch, bool starts, int rank = 0) const;

  // Sums the totals of a pass over the ranks, and returns the sum of `examples`. A rank without any
  // has no totals. If `status` is an error on any rank, they all throw.
  double SumOverRanks(size_t pass, const Team& team, double examples, absl::Status status);

 private:
  State state_;
  Transients totals_;
  std::vector<NamedValue> inputs_;
  std::optional<std::pair<Value, Tensor>> size_input_;
  Value is_first_;
  Value starts_;
  std::vector<std::vector<BatchSum>> sums_;  // For each pass.
};

}  // namespace pullback::internal
