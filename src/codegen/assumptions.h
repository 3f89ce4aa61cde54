// A product with a constant 0 is 0 unless the other factor is infinite or NaN. Hopeful code leaves
// such products out and checks those factors instead, which takes far fewer statements. It does
// likewise with the choices of ops/hopes.h. If a check fails, code that makes no such assumption
// has to run in its place.
#pragma once

#include <vector>

#include "codegen/code_builder.h"

namespace pullback::internal::codegen {

// Whether the product can be left out of a sum. If so it is assumed to be 0.
bool Vanishes(Expr a, Expr b);

// What the elementwise node is assumed to give for these operands, if anything.
Expr Hoped(const Node& node, Expr a, Expr b, Expr c);

// Adds the checks, of which there is one at least. The `needed` statements will be computed in any
// case, and no block lies between those from `first` on.
void CheckFinite(std::vector<Assumed> assumed, std::span<const int> needed, int first);

}  // namespace pullback::internal::codegen
