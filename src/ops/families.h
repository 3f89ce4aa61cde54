// Each family of ops is defined in the file of its name.
#pragma once

#include "graph/op_def.h"

namespace pullback::internal {

void RegisterActivations(OpRegistry& ops);
void RegisterArithmetic(OpRegistry& ops);
void RegisterAttention(OpRegistry& ops);
void RegisterCheckpoint(OpRegistry& ops);
void RegisterCond(OpRegistry& ops);
void RegisterConvolution(OpRegistry& ops);
void RegisterCumulative(OpRegistry& ops);
void RegisterCustom(OpRegistry& ops);
void RegisterDensities(OpRegistry& ops);
void RegisterDistance(OpRegistry& ops);
void RegisterDropout(OpRegistry& ops);
void RegisterEinsum(OpRegistry& ops);
void RegisterFourier(OpRegistry& ops);
void RegisterGammaDraws(OpRegistry& ops);
void RegisterHiding(OpRegistry& ops);
void RegisterIdentity(OpRegistry& ops);
void RegisterIncomplete(OpRegistry& ops);
void RegisterIndex(OpRegistry& ops);
void RegisterInterpolation(OpRegistry& ops);
void RegisterJoin(OpRegistry& ops);
void RegisterLeaves(OpRegistry& ops);
void RegisterLinearAlgebra(OpRegistry& ops);
void RegisterLogic(OpRegistry& ops);
void RegisterLossReduction(OpRegistry& ops);
void RegisterLosses(OpRegistry& ops);
void RegisterMath(OpRegistry& ops);
void RegisterMatrix(OpRegistry& ops);
void RegisterNormalization(OpRegistry& ops);
void RegisterOptimizerUpdates(OpRegistry& ops);
void RegisterPooling(OpRegistry& ops);
void RegisterPrint(OpRegistry& ops);
void RegisterRandom(OpRegistry& ops);
void RegisterReduce(OpRegistry& ops);
void RegisterRotation(OpRegistry& ops);
void RegisterRounding(OpRegistry& ops);
void RegisterScan(OpRegistry& ops);
void RegisterSearch(OpRegistry& ops);
void RegisterShape(OpRegistry& ops);
void RegisterSlice(OpRegistry& ops);
void RegisterSpecial(OpRegistry& ops);
void RegisterWhile(OpRegistry& ops);
void RegisterWindows(OpRegistry& ops);

struct Family {
  const char* title;
  void (*add_to)(OpRegistry&);
};

// In the order of docs/ops.md.
std::span<const Family> Families();

}  // namespace pullback::internal
