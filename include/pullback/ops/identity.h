// Ops that hand a value on, or take only its type.
#pragma once

#include <string>
#include <vector>

#include "pullback/value.h"

namespace pullback {

Value Copy(Operand x);
// x, with a derivative of zero.
Value StopGradient(Operand x);
Value ZerosLike(Operand x);
Value OnesLike(Operand x);

// x, unless `condition`, which broadcasts to x, is false somewhere: then the run fails with
// `message`.
Value Check(Operand x, Operand condition, std::string message);

// x. A run that computes it, or a derivative through it, writes the label and x as one line to
// stderr. Lines come in the order of the calls, and of a loop's steps.
Value Print(Operand x, std::string label = "");

struct Update {
  Value target;  // A parameter or a variable.
  Value value;
};

// x. A program that computes it also stores each update in the state when it ends, so that
// everything in a run reads the state from before that run.
Value WithUpdates(Operand x, const std::vector<Update>& updates);

}  // namespace pullback
