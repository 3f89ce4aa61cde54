// The bridge from the public op functions to the builder: literals become constants, nodes get the
// caller's source line, and the first error stays in the graph.
#pragma once

#include <initializer_list>
#include <source_location>
#include <span>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "graph/builder.h"

namespace pullback::internal {

using Operands = std::vector<Operand>;
using BuildBody = absl::FunctionRef<OneOrMore<Values>(Builder&)>;

// The user's call that is being served.
struct Site {
  std::string_view op;
  std::source_location where;
  std::string_view name = {};
};

// Runs `body` on behalf of the user's call. After an error, now or earlier, it returns
// `result_count` failed values. Within another call or a rule it lets errors through.
Values Build(Builder* builder, const Site& site, size_t result_count, BuildBody body);

// The same for a call that finds its graph and source line in `operands`, and has one result.
Value Build(std::string_view op, const Operands& operands, BuildBody body);

// The graph of the first operand that has one, or null.
Builder* BuilderOf(const Operands& operands);

Operands ToOperands(const Values& values, std::source_location where);

// A literal operand as a float64, int64 or bool scalar.
Tensor LiteralTensor(const Operand& operand);

// The operand as a value: a literal becomes a scalar constant of `dtype`, which must hold it.
Value Resolve(Builder& builder, const Operand& operand, DType dtype);

// The operands of `op` as values, each literal with the dtype of the value beside it.
Values Resolve(Builder& builder, const OpDef& op, const Operands& operands);

// An axis in [-rank, rank) as one in [0, rank).
int64_t NormalizeAxis(int64_t axis, const Shape& shape);

}  // namespace pullback::internal
