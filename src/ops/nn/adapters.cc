#include "ops/nn/adapters.h"

#include "ops/rules.h"
#include "pullback/ops/matrix.h"

namespace pullback::internal {
namespace {

// The scale goes on the narrow array between the two products.
Value ExpandAddLowRank(const Call& call) {
  const Value narrow = MatMul(call[1], call[2], {.transpose_b = true});
  return call[0] + MatMul(narrow * call.attributes.Float("scale"), call[3], {.transpose_b = true});
}

}  // namespace

void RegisterAdapters(OpRegistry& ops) {
  ops.Add({.name = "AddLowRank",
           .summary = "y + scale·x·aᵀ·bᵀ, for the inputs y, x, a and b.",
           .arity = 4,
           .attributes = {{"scale", 1.0}},
           .expand = ExpandAddLowRank});
  ops.Add(Unary("Frozen", "x, a variable that is a parameter again once adapters are merged.",
                [](Value x) { return x; }),
          {Trait::kFreezes});
}

}  // namespace pullback::internal
