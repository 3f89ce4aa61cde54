// Loops and branches. A body is a lambda that is called once, while the graph is built. It may use
// outer values, and must return whatever is needed after it. Bodies nest, and have derivatives.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <source_location>

#include "pullback/value.h"

namespace pullback {

// What one step of a Scan gives, and what the whole Scan gives.
struct ScanResult {
  Values carries;
  Values outputs = {};  // Of the whole Scan, each step's along a new first axis.
};

struct ScanOptions {
  std::optional<Dim> length = {};  // Needed when there are no sequences.
  bool reverse = false;            // Runs from the last row to the first. Outputs keep their rows.
  // A gradient keeps the carries of only one step in this many, and recomputes the others. The
  // square root of the length takes the least memory. 0 keeps them all.
  int64_t checkpoint_every = 0;
};

// Runs `step` on each row of the sequences in turn, handing the carries on. Random ops draw afresh
// in each step.
ScanResult Scan(const Values& carries, const Values& sequences,
                const std::function<ScanResult(const Values& carries, const Values& rows)>& step,
                const ScanOptions& options = {},
                std::source_location where = std::source_location::current());

// Runs only the branch that the bool scalar `predicate` picks. Both give the same types.
Values Cond(Operand predicate, const std::function<Values()>& if_true,
            const std::function<Values()>& if_false);

struct WhileOptions {
  // A loop that would run longer fails the run. The time and memory of a derivative follow the
  // iterations that are taken, with or without it.
  std::optional<int64_t> max_iterations = {};
};

// Replaces the carries by body(carries) for as long as condition(carries), a bool scalar, holds.
Values While(const Values& carries, const std::function<Value(const Values&)>& condition,
             const std::function<Values(const Values&)>& body, const WhileOptions& options = {},
             std::source_location where = std::source_location::current());

// region(inputs). A gradient does not keep the values inside it, but computes them again,
// with the same random draws.
Values Checkpoint(const Values& inputs, const std::function<Values(const Values&)>& region,
                  std::source_location where = std::source_location::current());

}  // namespace pullback
