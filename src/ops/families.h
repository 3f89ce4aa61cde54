// Each family of ops is defined in the file of its name.
#pragma once

#include "graph/op_def.h"

namespace pullback::internal {

void RegisterActivations(OpRegistry& ops);
void RegisterArithmetic(OpRegistry& ops);
void RegisterCumulative(OpRegistry& ops);
void RegisterDistance(OpRegistry& ops);
void RegisterDropout(OpRegistry& ops);
void RegisterEinsum(OpRegistry& ops);
void RegisterIdentity(OpRegistry& ops);
void RegisterIndex(OpRegistry& ops);
void RegisterJoin(OpRegistry& ops);
void RegisterLeaves(OpRegistry& ops);
void RegisterLogic(OpRegistry& ops);
void RegisterLossReduction(OpRegistry& ops);
void RegisterLosses(OpRegistry& ops);
void RegisterMath(OpRegistry& ops);
void RegisterMatrix(OpRegistry& ops);
void RegisterOptimizerUpdates(OpRegistry& ops);
void RegisterRandom(OpRegistry& ops);
void RegisterReduce(OpRegistry& ops);
void RegisterRounding(OpRegistry& ops);
void RegisterSearch(OpRegistry& ops);
void RegisterShape(OpRegistry& ops);
void RegisterSlice(OpRegistry& ops);

}  // namespace pullback::internal
