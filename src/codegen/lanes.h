// Between vectors and their lanes.
#pragma once

#include <span>

#include "codegen/code_builder.h"

namespace pullback::internal::codegen {

// Names a lane. A scalar is each of its lanes.
Expr Extract(Expr x, int lane);
// A named lane as a value of its own. Anything else stays as it is.
Expr Materialize(Expr x);
// A scalar or a named lane in every lane.
Expr Widen(Expr x);

// A vector that begins with these elements, or a scalar if they are all one.
Expr Pack(std::span<const Expr> elements);
// About how many instructions that takes.
double CostToPack(std::span<const Expr> elements);
Expr JoinScalars(std::span<const Expr> scalars);

// x in the first `count` lanes, and `rest` in the others.
Expr FirstLanes(Expr x, int count, Expr rest);
// The reduction of the first `count` lanes.
Expr ReduceLanes(Primitive reduction, Expr x, int count);

}  // namespace pullback::internal::codegen
