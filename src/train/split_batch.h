// The values of one large batch, from minibatches that are seen one at a time. Each sum over the
// examples is cut in two: the part that one minibatch gives, and a variable that holds the total.
// All of this adds nodes to the graph of the values, and throws Error.
#pragma once

#include "graph/builder.h"
#include "pullback/ops/identity.h"

namespace pullback::internal {

// Both are float64.
struct BatchSum {
  Value part;
  Value total;
};

struct SplitBatch {
  // Makes a sum of `part`, and returns its total in the same dtype.
  Value Total(Value part);

  // For each sum, how many passes over the minibatches before the end it must be taken: 1 for the
  // last pass, and 0 if nothing needs it. `afterwards` is computed once all passes are over, and
  // `in_last_pass` for each minibatch of the last.
  std::vector<int> Deadlines(const Values& afterwards, const Values& in_last_pass) const;

  // Unless it is empty, the values cannot be had from minibatches, for this cause.
  std::string mixing;
  // Whether the graph takes minibatches of only one size.
  bool has_fixed_size = false;

  Values losses;  // Float64 scalars, of the totals and the state alone.
  Values rows;    // Those of one minibatch.
  std::vector<BatchSum> sums;
  std::vector<Update> updates;               // Like the losses, these need no minibatch.
  std::vector<Update> updates_by_minibatch;  // Such as those of batch normalization.
  Value is_first;  // Empty, or a bool input that tells the first minibatch of the batch.
  // If the size is fixed, an empty input whose first axis names it.
  std::optional<std::pair<Value, Tensor>> size_input;
};

// `rows` are values with a row for each example.
SplitBatch SplitOverMinibatches(const Values& losses, const Values& rows, bool training);

// The same without looking for sums: each loss is the mean of those of the minibatches.
SplitBatch AverageOverMinibatches(const Values& losses, const Values& rows, bool training);

// A loss's gradient is the sum of `by_minibatch` over the minibatches, and `direct`.
struct SplitGradients {
  Values by_minibatch;
  Values direct;
};
// For the first loss. It adds a sum where a gradient must pass through a total that rows read.
SplitGradients Differentiate(SplitBatch& split, const Values& parameters);

}  // namespace pullback::internal
