// A product with a constant 0 is 0 unless the other factor is infinite or NaN. Hopeful code leaves
// such products out and checks those factors instead, which takes far fewer statements. If a check
// fails, code that makes no such assumption has to run in its place.
#pragma once

#include <utility>
#include <vector>

#include "codegen/code_builder.h"

namespace pullback::internal::codegen {

// Whether the product can be left out of a sum. If so it is assumed to be 0.
bool Vanishes(Expr a, Expr b);

// Adds checks that the first lanes of these values, as many as given, are finite.
void CheckFinite(std::vector<std::pair<Expr, int>> assumed);

}  // namespace pullback::internal::codegen
