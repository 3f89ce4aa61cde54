// The attributes of the loop primitives, by name. A subgraph's last arguments are the outer values
// that it uses, and they are the node's last operands.
#pragma once

#include <cstdint>
#include <optional>
#include <stop_token>

#include "base/error.h"
#include "base/philox.h"
#include "graph/node.h"
#include "graph/op_def.h"

namespace pullback::internal {

// From the random key outside a loop to the one inside. It goes by position and not by order, so a
// reversed loop draws what the forward one drew.
struct KeyStep {
  // No stream has the number that is folded in.
  static KeyStep OfIteration(uint64_t position) { return {position, uint64_t{1} << 62}; }

  uint64_t From(uint64_t outer) const {
    return fold == 0 ? outer + advance : FoldKey(outer + advance, fold);
  }
  bool operator==(const KeyStep&) const = default;

  uint64_t advance;
  uint64_t fold = 0;
};

inline size_t CarryCount(const OpDef& op, const Attributes& attributes, const Types& results) {
  if (op.primitive == Primitive::kScan) return attributes.Int("carries");
  return op.primitive == Primitive::kWhile ? results.size() : 0;
}

inline void RequireNotStopped(const std::stop_token& stop) {
  if (stop.stop_requested()) throw Error("the run was stopped", absl::StatusCode::kCancelled);
}

// The operands are the first carries, the sequences and the captures. The body maps carries, one
// row of each sequence and the captures to the next carries and one row of each stacked result.
struct ScanForm {
  explicit ScanForm(const Attributes& attributes)
      : body(attributes.Get<FunctionPtr>("body")),
        carries(attributes.Int("carries")),
        sequences(attributes.Int("sequences")),
        length(attributes.Get<Dim>("length")),
        reverse(attributes.Bool("reverse")),
        first_step(attributes.Get<Dim>("first_step")) {
    if (attributes.Has("steps_per_row")) steps_per_row = attributes.Int("steps_per_row");
  }

  // A loop that is cut into runs draws what the whole one would: the loop over the runs only
  // advances the position, by `steps_per_row`.
  KeyStep StepAt(uint64_t position) const {
    return steps_per_row ? KeyStep{position * *steps_per_row}
                         : KeyStep::OfIteration(first_step.size() + position);
  }

  FunctionPtr body;
  size_t carries;
  size_t sequences;
  Dim length;
  bool reverse;
  Dim first_step;
  std::optional<int64_t> steps_per_row;
};

// The operands are the first carries and the captures. Both subgraphs take them all.
struct WhileForm {
  explicit WhileForm(const Attributes& attributes)
      : condition(attributes.Get<FunctionPtr>("condition")),
        body(attributes.Get<FunctionPtr>("body")) {
    if (attributes.Has("max_iterations")) max_iterations = attributes.Int("max_iterations");
  }

  // For an iteration that is about to start, counted from 0.
  void RequireWithinBound(int64_t iteration) const {
    if (max_iterations && iteration >= *max_iterations) Fail(BoundPassed());
  }
  std::string BoundPassed() const {
    return Text("the loop has not ended after its max_iterations of ", max_iterations.value_or(0));
  }

  FunctionPtr condition;
  FunctionPtr body;
  std::optional<int64_t> max_iterations;
};

}  // namespace pullback::internal
