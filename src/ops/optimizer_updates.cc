// Each op maps a parameter, its gradient and the optimizer's state to their next values.
#include "ops/families.h"
#include "ops/rules.h"
#include "pullback/ops/math.h"

namespace pullback::internal {
namespace {

// The first `count` operands have the parameter's shape, and the others are scalars.
void RequireOperandShapes(const Call& call, size_t count) {
  SharedDType(call.operands.first(count), Domain::kFloats);
  for (size_t i = 1; i < call.size(); ++i) {
    const Shape expected = i < count ? call[0].shape() : Shape();
    Require(call.Equal(call[i].shape(), expected), "input ", i, " must have the shape ", expected,
            ", not ", call[i].shape());
  }
}

double Decay(const Call& call, const char* name) {
  const double beta = call.attributes.Float(name);
  Require(beta >= 0 && beta < 1, name, " is ", beta, ", outside [0, 1)");
  return beta;
}

Value ExpandSgd(const Call& call) {
  RequireOperandShapes(call, 2);
  return call[0] - CastIfNeeded(call[2], call[0].dtype()) * call[1];
}

Values ExpandAdam(const Call& call) {
  RequireOperandShapes(call, 4);
  const double beta1 = Decay(call, "beta1");
  const double beta2 = Decay(call, "beta2");
  const Value gradient = call[1];
  const Value mean = beta1 * call[2] + (1 - beta1) * gradient;
  const Value square = beta2 * call[3] + (1 - beta2) * Square(gradient);
  // Both bias corrections are folded into two scalars, in float64 because 1 − βᵗ cancels.
  const Value step = CastIfNeeded(call[4], kFloat64);
  const Value unbias = Sqrt(1 - Pow(beta2, step));
  const Value rate =
      Cast(CastIfNeeded(call[5], kFloat64) * unbias / (1 - Pow(beta1, step)), mean.dtype());
  const Value epsilon = Cast(call.attributes.Float("epsilon") * unbias, mean.dtype());
  return {call[0] - rate * (mean / (Sqrt(square) + epsilon)), mean, square};
}

}  // namespace

void RegisterOptimizerUpdates(OpRegistry& ops) {
  ops.Add({.name = "SgdUpdate",
           .summary = "From a parameter, its gradient and a learning rate, the next parameter.",
           .arity = 3,
           .expand = ExpandSgd});
  ops.Add({.name = "AdamUpdate",
           .summary = "From a parameter, its gradient, both moments, the step (from 1) and a "
                      "learning rate, the next parameter and moments.",
           .arity = 6,
           .attributes = {{"beta1", 0.9}, {"beta2", 0.999}, {"epsilon", 1e-8}},
           .expand = ExpandAdam});
}

}  // namespace pullback::internal
