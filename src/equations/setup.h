// What a solver does with the functions and options that it is given.
#pragma once

#include <optional>

#include "ops/control/subgraphs.h"
#include "pullback/ops/equations.h"

namespace pullback::internal {

// Calls the user's functions on behalf of one op. Make it before Build, as AsCalledFromHere.
class Caller {
 public:
  Caller(const char* op, const Operand& operand);

  // What `function` gives, which must have the type of `like`. `what` names it in errors.
  Value Call(const char* what, Value like, absl::FunctionRef<Value()> function) const;

  // Calls `function` once, on arguments of these types, and gives one that adds the same nodes
  // again and may be handed to the user. The result has the type of the last argument.
  Body Traced(const char* what, const std::vector<Type>& types, const Body& function) const;
  ArrayFunction Traced(const char* what, Value like, const ArrayFunction& function) const;

 private:
  const char* op_;
  Builder* builder_;
  bool is_from_user_;
};

// The tolerance, or else the default for the dtype of `like`.
double ToleranceOr(std::optional<double> tolerance, Value like, double in_float32,
                   double in_float64);
void RequirePositive(const char* name, int64_t count);

}  // namespace pullback::internal
