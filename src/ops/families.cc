#include "ops/families.h"

#include "pullback/graph.h"

namespace pullback {
namespace internal {
namespace {

OpRegistry MakeStandardOps() {
  OpRegistry ops;
  for (const auto family :
       {RegisterActivations, RegisterArithmetic, RegisterCumulative, RegisterDistance,
        RegisterDropout,     RegisterEinsum,     RegisterIdentity,   RegisterIndex,
        RegisterJoin,        RegisterLeaves,     RegisterLogic,      RegisterLossReduction,
        RegisterLosses,      RegisterMath,       RegisterMatrix,     RegisterOptimizerUpdates,
        RegisterRandom,      RegisterReduce,     RegisterRounding,   RegisterSearch,
        RegisterShape,       RegisterSlice}) {
    family(ops);
  }
  return ops;
}

}  // namespace
}  // namespace internal

std::shared_ptr<const OpRegistry> StandardOps() {
  static const auto kOps = std::make_shared<const OpRegistry>(internal::MakeStandardOps());
  return kOps;
}

}  // namespace pullback
