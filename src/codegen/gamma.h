// ln Γ and its derivative for positive finite arguments, which likelihoods are full of.
#pragma once

#include "codegen/code_builder.h"

namespace pullback::internal::codegen {

Expr LogGammaOfPositive(Expr x);
Expr DigammaOfPositive(Expr x);

}  // namespace pullback::internal::codegen
