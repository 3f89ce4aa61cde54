// The forward algorithm of Graves and others, "Connectionist temporal classification" (2006), in
// logarithms, as a Scan over time. It is declared in ops/sequence.h.
#include <limits>

#include "ops/rules.h"
#include "pullback/ops/activations.h"
#include "pullback/ops/control_flow.h"
#include "pullback/ops/index.h"
#include "pullback/ops/losses.h"
#include "pullback/ops/sequence.h"
#include "pullback/ops/slice.h"

namespace pullback {
namespace internal {
namespace {

constexpr double kImpossible = -std::numeric_limits<double>::infinity();

// Moves each row `count` places on.
Value Shifted(Value rows, int64_t count, const Operand& fill) {
  return Narrow(Pad(rows, {0, count}, {0, 0}, {.fill = fill}), 1, 0, rows.dim(1));
}

Value Places(Value rows) { return Unsqueeze(Iota(*rows.builder(), rows.dim(1)), 0); }

// The class of each state of an alignment: blank, label, blank, ..., label, blank.
Value StateClasses(Value labels, Value lengths, const Dim& classes, int64_t blank) {
  const Value in_use = Places(labels) < lengths;
  Value used = CheckedIndices(Where(in_use, AsIndices(labels), blank), classes, "a label");
  used = Check(used, Not(in_use) | (used != blank), "a label is the blank");
  const Value blanks = Full(*labels.builder(), TypeOf(used), static_cast<double>(blank));
  return Pad(Flatten(Stack({blanks, used}, 2)), {0, 0}, {0, 1}, {.fill = blank});
}

Value NegativeLogLikelihood(Builder& builder, Value logits, Value labels, Value logit_lengths,
                            Value label_lengths, int64_t blank) {
  Require(logits.rank() == 3 && labels.rank() == 2 && logit_lengths.rank() == 1 &&
              label_lengths.rank() == 1,
          "needs logits [time, batch, classes], labels [batch, longest] and two lengths [batch]");
  const Dim last_class = logits.dim(2) - 1 - blank;
  Require(blank >= 0 && (!last_class.is_known() || last_class.size() >= 0), "the blank ", blank,
          " is not one of ", logits.dim(2), " classes");
  const auto column = [&](Value lengths, const Dim& most) {
    return Reshape(CheckedIndices(lengths, most + 1, "a length"), {logits.dim(1), 1});
  };
  logit_lengths = column(logit_lengths, logits.dim(0));
  label_lengths = column(label_lengths, labels.dim(1));
  const Value classes = StateClasses(labels, label_lengths, logits.dim(2), blank);
  const Value may_skip = (classes != blank) & (classes != Shifted(classes, 2, blank));
  const Value state = Broadcast(Places(classes), classes.shape());

  const auto step = [&](const Values& carries, const Values& rows) {
    const Value before = carries[0];
    const Value ways = Stack({before, Shifted(before, 1, kImpossible),
                              Where(may_skip, Shifted(before, 2, kImpossible), kImpossible)});
    const Value after =
        LogSumExp(ways, {.axes = {0}}) + GatherAlong(LogSoftmax(rows[0]), classes, 1);
    return ScanResult{{Where(rows[1] < logit_lengths, after, before)}};
  };
  const Value start = Where(state == 0, ScalarLike(logits, 0), kImpossible);
  const Value end = Scan({start}, {logits, Iota(builder, logits.dim(0))}, step).carries[0];
  const Value is_final = (state == 2 * label_lengths) | (state == 2 * label_lengths - 1);
  return -LogSumExp(Where(is_final, end, kImpossible), {.axes = {1}});
}

}  // namespace
}  // namespace internal

Value CtcLoss(Operand logits, Operand labels, Operand logit_lengths, Operand label_lengths,
              const CtcOptions& options) {
  return internal::Build(
      "CtcLoss", {logits, labels, logit_lengths, label_lengths}, [&](internal::Builder& builder) {
        return ReduceLoss(internal::NegativeLogLikelihood(builder, logits.value(), labels.value(),
                                                          logit_lengths.value(),
                                                          label_lengths.value(), options.blank),
                          {options.weights, options.reduce});
      });
}

}  // namespace pullback
